package graph

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/stepcast/stepcast/internal/names"
)

// maxCount bounds a number that has no bound of its own, far above any real step's.
const maxCount = 1 << 24

// Option describes one field of [Config], as that field's tags define it. Flags, table
// columns, sweep axes and graph files all follow from these. Its slices are shared,
// and must not be changed.
//
// Besides those named below, the tag aliases gives other spellings as OTHER=value, min
// and max bound a number, syntax names a parser of the value, and needs names the
// conditions behind [Option.Ignored].
type Option struct {
	Key     string   // the json tag
	Values  []string // the values tag: all that a choice takes, or the items of a list
	Default string   // the default tag; empty where unset is the default
	Topic   string   // the topic tag, which groups the options in the help
	// Help is the help tag. Placeholder is its word in braces, which stands for the
	// value; an option without one is a switch, and naming it means "true".
	Help, Placeholder string
	// Pass is the tag by:"pass". A pass over the finished graph carries the option
	// out, so a graph file takes it too.
	Pass bool

	index       int
	aliases     map[string]string
	least, most float64
	syntax      func(string) (string, error)
	needs       []condition
}

// condition is what an option needs in order to have any effect.
type condition struct {
	holds     func(Config) bool
	otherwise string
}

var conditions = map[string]condition{
	"training":    {func(c Config) bool { return c.Task != "eval" }, "the eval task doesn't train"},
	"checkpoints": {func(c Config) bool { return c.AC != "none" }, "checkpointing is off"},
	"adapters":    {func(c Config) bool { return c.LoRA > 0 }, "lora gives no rank"},
	"packing":     {func(c Config) bool { return c.Batching == "packed" }, "samples aren't packed"},
	"kernels":     {func(c Config) bool { return c.Kernels != "" && c.Kernels != "torch" }, "kernels names no library"},
	"compiled":    {func(c Config) bool { return c.Compile != "" }, "compile is off"},
	"fp8":         {func(c Config) bool { return c.FP8 != "" }, "fp8 is off"},
	"shards":      {func(c Config) bool { return c.Degrees().FSDP > 1 }, "the mesh has no fsdp"},
	"mesh":        {func(c Config) bool { return c.Mesh != "" }, "there is one GPU"},
	"pipeline":    {func(c Config) bool { return c.Degrees().PP > 1 }, "the mesh has no pp"},
	"replicas":    {func(c Config) bool { return c.Degrees().Replicas()*c.Degrees().Contexts() > 1 }, "the mesh has neither dp nor fsdp"},
	"tp":          {func(c Config) bool { return c.Degrees().TP > 1 }, "the mesh has no tp"},
	"cp":          {func(c Config) bool { return c.Degrees().CP > 1 }, "the mesh has no cp"},
}

// syntaxes check a value and return its canonical spelling.
var syntaxes = map[string]func(string) (string, error){
	"ac": canonicalAC, "mesh": canonicalMesh, "torch": torchRelease, "transformers": transformersRelease,
}

var options, optionIndex, defaults = readOptions()

// Options describes the fields of [Config], in their order.
func Options() []Option { return slices.Clone(options) }

// Ignored says why the option has no effect on the step that c describes, or returns
// "" if it has one.
func (o Option) Ignored(c Config) string {
	for _, need := range o.needs {
		if !need.holds(c) {
			return need.otherwise
		}
	}
	return ""
}

// readOptions panics on a malformed tag, which any test then shows.
func readOptions() (all []Option, index map[string]int, defaults Config) {
	index = map[string]int{}
	for field := range reflect.TypeFor[Config]().Fields() {
		o := readOption(field)
		index[o.Key], index[strings.ReplaceAll(o.Key, "_", "-")] = len(all), len(all)
		all = append(all, o)
		if o.Default != "" {
			if err := o.set(&defaults, o.Default); err != nil {
				panic(err)
			}
		}
	}
	return all, index, defaults
}

func readOption(field reflect.StructField) Option {
	tag := field.Tag.Get
	items := func(name string) []string {
		return strings.FieldsFunc(tag(name), func(r rune) bool { return r == ',' })
	}
	o := Option{
		Values: items("values"), Default: tag("default"), Topic: tag("topic"), Help: tag("help"), Pass: tag("by") == "pass",
		index: field.Index[0], syntax: syntaxes[tag("syntax")], aliases: map[string]string{},
	}
	o.Key, _, _ = strings.Cut(tag("json"), ",")
	if before, rest, found := strings.Cut(o.Help, "{"); found {
		word, after, _ := strings.Cut(rest, "}")
		o.Placeholder, o.Help = word, before+word+after
	}
	for _, pair := range items("aliases") {
		alias, value, _ := strings.Cut(pair, "=")
		o.aliases[alias] = value
	}
	var errLeast, errMost error
	o.least, errLeast = strconv.ParseFloat(cmp.Or(tag("min"), "1"), 64)
	o.most, errMost = strconv.ParseFloat(cmp.Or(tag("max"), strconv.Itoa(maxCount)), 64)
	wellFormed := errLeast == nil && errMost == nil && (o.syntax != nil) == (tag("syntax") != "") && o.Help != "" && o.Topic != ""
	for _, name := range items("needs") {
		o.needs, wellFormed = append(o.needs, conditions[name]), wellFormed && conditions[name].holds != nil
	}
	if !wellFormed {
		panic("graph: the tags of Config." + field.Name + " are malformed")
	}
	return o
}

func optionNamed(key string) *Option {
	if i, ok := optionIndex[key]; ok {
		return &options[i]
	}
	return nil
}

func (o *Option) field(c *Config) reflect.Value { return reflect.ValueOf(c).Elem().Field(o.index) }

func (o *Option) isSet(c *Config) bool {
	field := o.field(c)
	return !field.IsZero() && (field.Kind() != reflect.Slice || field.Len() > 0)
}

// get returns the text that set reads, or "" if the option is unset.
func (o *Option) get(c *Config) string {
	if !o.isSet(c) {
		return ""
	}
	switch field := o.field(c); field.Kind() {
	case reflect.Bool:
		return "true"
	case reflect.Pointer:
		return strconv.FormatBool(field.Elem().Bool())
	case reflect.Int:
		return strconv.FormatInt(field.Int(), 10)
	case reflect.Float64:
		return strconv.FormatFloat(field.Float(), 'f', -1, 64)
	case reflect.Slice:
		items := make([]string, field.Len())
		for i := range items {
			items[i] = field.Index(i).String()
		}
		return strings.Join(items, ",")
	default:
		return field.String()
	}
}

// set leaves c as it is if text is no value of the option.
func (o *Option) set(c *Config, text string) error {
	switch field := o.field(c); field.Kind() {
	case reflect.Bool, reflect.Pointer: // a pointer is a switch that may be on unless it is set
		on, err := strconv.ParseBool(strings.ToLower(text))
		if err != nil {
			return fmt.Errorf("%s must be true or false, not %q", o.Key, text)
		}
		if field.Kind() == reflect.Pointer {
			field.Set(reflect.ValueOf(&on))
		} else {
			field.SetBool(on)
		}
	case reflect.Int:
		n, err := strconv.Atoi(text)
		if err != nil || float64(n) < o.least || float64(n) > o.most {
			return fmt.Errorf("%s must be a whole number from %.0f to %.0f, not %q", o.Key, o.least, o.most, text)
		}
		field.SetInt(int64(n))
	case reflect.Float64:
		v, err := strconv.ParseFloat(text, 64)
		if err != nil || !(v >= o.least && v <= o.most) {
			return fmt.Errorf("%s must be a number from %v to %s, not %q", o.Key, o.least, strconv.FormatFloat(o.most, 'f', -1, 64), text)
		}
		field.SetFloat(v)
	case reflect.Slice:
		items, err := o.list(text)
		if err != nil {
			return err
		}
		field.Set(reflect.ValueOf(items))
	default:
		word, err := o.word(text)
		if err != nil {
			return err
		}
		field.SetString(word)
	}
	return nil
}

func (o *Option) list(text string) (items []string, err error) {
	items = strings.Split(text, ",")
	for i, item := range items {
		if item = strings.TrimSpace(item); item == "" {
			return nil, fmt.Errorf("%s %q has an empty name", o.Key, text)
		}
		if items[i], err = o.word(item); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// word returns the canonical spelling of a value, or of one item of a list.
func (o *Option) word(text string) (string, error) {
	switch {
	case o.syntax != nil:
		return o.syntax(text)
	case len(o.Values) == 0 || slices.Contains(o.Values, text):
		return text, nil
	}
	found, err := names.Find(o.Key, text, slices.Concat(o.Values, slices.Sorted(maps.Keys(o.aliases))))
	if value, isAlias := o.aliases[found]; isAlias {
		found = value
	}
	return found, err
}
