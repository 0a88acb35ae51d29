// Package prices reads a list of the GPUs that can be rented.
package prices

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/internal/ingest/table"
)

const (
	// DefaultAvailable is how many GPUs of a kind are to be had where the list doesn't say.
	DefaultAvailable = 64
	// MaxAvailable is the size of the largest mesh.
	MaxAvailable = 1 << 20
	// MaxRows bounds a list.
	MaxRows = 1000

	version  = 1
	maxBytes = 1 << 20
	maxPrice = 1e9
)

// Row is one offer.
type Row struct {
	GPU       string // a built-in GPU's own name, or the path of a specification
	Name      string // the GPU's own name
	Price     float64
	Available int
}

// Read returns the offers of the wanted GPUs, each of which must have one, or else all
// offers. A row of an unknown GPU is an error only then.
func Read(path string, wanted ...string) (rows []Row, warnings []string, _ error) {
	text, err := table.ReadText(path, maxBytes)
	if err != nil {
		return nil, nil, err
	}
	if text, err = withoutCurrency(text); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	t, err := table.Parse(path, text, "gpu", "price", "available")
	if err != nil {
		return nil, nil, err
	}
	ignored, misspelt := t.Unknown([]string{"available"}, "gpu", "price")
	switch err := cmp.Or(t.CheckVersion(version), t.Require("gpu", "price"), misspelt); {
	case err != nil:
		return nil, nil, err
	case len(t.Rows) == 0 || len(t.Rows) > MaxRows:
		return nil, nil, t.Errorf("a price list has 1 to %d rows, and this has %d", MaxRows, len(t.Rows))
	case len(ignored) > 0:
		warnings = append(warnings, fmt.Sprintf("%s: these columns have no effect: %s", path, strings.Join(ignored, ", ")))
	}
	repeated := map[string]bool{}
	for i := range t.Rows {
		row := &t.Rows[i]
		r := Row{GPU: table.Beside(path, row.Text("gpu")), Price: row.Positive("price"), Available: DefaultAvailable}
		if row.Filled("available") {
			r.Available = row.Int("available", 0, MaxAvailable)
		}
		if err := row.Err(); err != nil {
			return nil, nil, err
		} else if r.Price > maxPrice {
			return nil, nil, row.Errorf("price is that of one GPU for an hour, and at most %g", float64(maxPrice))
		}
		spec, err := gpu.Lookup(r.GPU)
		switch {
		case err != nil && len(wanted) == 0:
			return nil, nil, row.Errorf("%w; or name the GPUs to compare with --gpu", err)
		case err != nil:
			continue
		case !table.IsYAML(r.GPU):
			r.GPU = spec.Name
		}
		if r.Name = spec.Name; !repeated[r.Name] && slices.ContainsFunc(rows, func(old Row) bool { return old.Name == r.Name && old.Available == r.Available }) {
			repeated[r.Name] = true
			warnings = append(warnings, row.Errorf("%s is listed again, and its lowest price counts", r.Name).Error())
		}
		rows = append(rows, r)
	}
	if len(wanted) > 0 {
		rows, err = only(path, rows, wanted)
	}
	return rows, warnings, err
}

// withoutCurrency drops the sign in prices such as $2.50, which must be one sign throughout.
func withoutCurrency(text []byte) ([]byte, error) {
	isSign := func(r rune) bool { return unicode.Is(unicode.Sc, r) }
	first := bytes.IndexFunc(text, isSign)
	if first < 0 {
		return text, nil
	}
	sign, _ := utf8.DecodeRune(text[first:])
	if text = bytes.ReplaceAll(text, []byte(string(sign)), nil); bytes.ContainsFunc(text, isSign) {
		return nil, fmt.Errorf("has prices in %c and in another currency; convert them to one", sign)
	}
	return text, nil
}

func only(path string, all []Row, wanted []string) (rows []Row, _ error) {
	for _, name := range wanted {
		if spec, err := gpu.Lookup(name); err == nil { // else it may be the name in a specification
			name = spec.Name
		}
		before := len(rows)
		for _, r := range all {
			if r.Name == name {
				rows = append(rows, r)
			}
		}
		if len(rows) == before {
			return nil, fmt.Errorf("%s: has no price for %s", path, name)
		}
	}
	return rows, nil
}
