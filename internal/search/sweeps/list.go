package sweeps

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stepcast/stepcast/internal/ingest/table"
	"github.com/stepcast/stepcast/internal/names"
	"github.com/stepcast/stepcast/zoo"
)

// maxYAMLBytes holds some 50,000 entries. The decoder needs a hundred times as much memory.
const maxYAMLBytes = 2 << 20

// ReadList reads a YAML or CSV list of configurations, and the base that it gives
// them. An unknown column, or a fault in the base, fails the file. An entry with a
// fault comes back with Err set. ignored are the columns of a table that are no options.
func ReadList(path string) (entries []Grid, base Grid, ignored []string, err error) {
	if table.IsYAML(path) || table.Ext(path) == ".json" {
		entries, base, err = readYAML(path)
	} else {
		entries, ignored, err = readTable(path)
	}
	if err == nil && len(entries) == 0 {
		err = fmt.Errorf("%s: lists no configuration", path)
	}
	return entries, base, ignored, err
}

func readTable(path string) (entries []Grid, ignored []string, err error) {
	keys := Keys()
	t, err := table.Read(path, keys...)
	if err == nil {
		err = t.CheckVersion(table.Version)
	}
	if err != nil {
		return nil, nil, err
	}
	if ignored, err = t.Unknown(keys, "mode"); err != nil {
		return nil, nil, err
	}
	if t.Has("mode") { // a log has it, and it is no slip for model
		ignored = append(ignored, "mode")
	}
	if len(t.Rows) > maxPoints {
		return nil, nil, t.Errorf("the list has more than %d configurations", maxPoints)
	}
	entries = make([]Grid, len(t.Rows))
	for i := range t.Rows {
		row, g := &t.Rows[i], &entries[i]
		g.Source = fmt.Sprintf("%s:%d", path, row.Line)
		for _, key := range keys {
			if !row.Filled(key) {
				continue
			}
			text, err := row.Spelling(key, func(text string) error { return new(Point).set(key, text) })
			if err == nil {
				err = g.Add(key, beside(path, key, text))
			}
			g.Err = cmp.Or(g.Err, err)
		}
	}
	return entries, ignored, nil
}

// beside makes the path of a model or a GPU relative to the list that names it.
func beside(list, key, value string) string {
	switch key {
	case ModelKey:
		return table.ModelBeside(list, value, zoo.Lookup)
	case GPUKey:
		return table.Beside(list, value)
	}
	return value
}

// readYAML reads a list of entries, or a mapping of base and configs.
func readYAML(path string) (entries []Grid, base Grid, err error) {
	text, err := table.ReadText(path, maxYAMLBytes)
	if err != nil {
		return nil, base, err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, base, table.YAMLError(path, text, err)
	}
	if len(document.Content) == 0 {
		return nil, base, nil
	}
	list := document.Content[0]
	if top := list; top.Kind == yaml.MappingNode {
		if err := checkVersion(path, top); err != nil {
			return nil, base, err
		}
		list = &yaml.Node{Kind: yaml.SequenceNode}
		for pair := range slices.Chunk(top.Content, 2) {
			switch part, err := names.Find("section", pair[0].Value, []string{"base", "configs", "version"}); {
			case err != nil:
				return nil, base, fmt.Errorf("%s:%d: %w", path, pair[0].Line, err)
			case part == "base":
				base = yamlGrid(path, pair[1])
			case part == "configs":
				list = followed(pair[1])
			}
		}
	}
	if base.Err != nil {
		return nil, base, fmt.Errorf("%s: %w", base.Source, base.Err)
	}
	if list.Kind != yaml.SequenceNode {
		return nil, base, fmt.Errorf("%s:%d: this must be a list of configurations, such as - {batch: 4}", path, list.Line)
	}
	values := 0 // an alias repeats them at no cost in text
	for _, entry := range list.Content {
		g := yamlGrid(path, entry)
		for _, axis := range g.Axes {
			values += len(axis.Values)
		}
		if entries = append(entries, g); values > maxPoints {
			return nil, base, fmt.Errorf("%s:%d: the list has more than %d values", path, entry.Line, maxPoints)
		}
	}
	return entries, base, nil
}

// yamlVersion needs no step for a new option, since a list in YAML refuses an unknown one.
const yamlVersion = 1

// checkVersion comes before the rest, since a newer list may have sections that we don't know.
func checkVersion(path string, top *yaml.Node) error {
	for pair := range slices.Chunk(top.Content, 2) {
		if !strings.EqualFold(strings.TrimSpace(pair[0].Value), "version") {
			continue
		}
		switch version, err := strconv.Atoi(followed(pair[1]).Value); {
		case err != nil || version < 1:
			return fmt.Errorf("%s:%d: version must be %d", path, pair[0].Line, yamlVersion)
		case version > yamlVersion:
			return fmt.Errorf("%s:%d: list version %d is newer than this stepcast's %d; upgrade stepcast", path, pair[0].Line, version, yamlVersion)
		}
	}
	return nil
}

// yamlValue reads YAML 1.1, which PyYAML writes and Python users type: yes, no, on
// and off are truth values, and 1_024 is a number.
func yamlValue(key, text string) string {
	readings := []string{text}
	if strings.Trim(text, "0123456789_") == "" {
		readings = append(readings, strings.ReplaceAll(text, "_", ""))
	}
	if on, ok := table.ParseBool(text); ok {
		readings = append(readings, strconv.FormatBool(on))
	}
	for _, reading := range readings {
		if new(Point).set(key, reading) == nil {
			return reading
		}
	}
	return text
}

func followed(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

// yamlGrid reads a mapping of options, each with a value or a list of them.
func yamlGrid(path string, n *yaml.Node) Grid {
	g := Grid{Source: fmt.Sprintf("%s:%d", path, n.Line)}
	if n = followed(n); n.Kind != yaml.MappingNode {
		g.Err = errors.New("a configuration must give options, as in {batch: 4}")
		return g
	}
	for pair := range slices.Chunk(n.Content, 2) {
		key, err := names.Find("option", strings.ReplaceAll(pair[0].Value, "-", "_"), Keys())
		items := []*yaml.Node{followed(pair[1])}
		if items[0].Kind == yaml.SequenceNode && len(items[0].Content) > 0 {
			items = items[0].Content
		}
		if err == nil && g.index(key) >= 0 {
			err = fmt.Errorf("%s is given twice", key)
		}
		for _, item := range items {
			if item = followed(item); err == nil && (item.Kind != yaml.ScalarNode || item.Tag == "!!null") {
				err = fmt.Errorf("%s must have a value, or a list of values", key)
			} else if err == nil {
				err = g.Add(key, beside(path, key, yamlValue(key, item.Value)))
			}
		}
		if err != nil && g.Err == nil {
			g.Source, g.Err = fmt.Sprintf("%s:%d", path, pair[0].Line), err
		}
	}
	return g
}
