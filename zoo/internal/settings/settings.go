// Package settings reads the keys of a config.json as transformers does, and reports a bad
// value with its file and line.
package settings

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stepcast/stepcast/zoo/internal/spec"
)

// Limits on a config, far above any real model's.
const (
	MaxSize   = 1 << 26
	MaxLayers = 4096
	maxBytes  = 16 << 20 // a classifier that names 22,000 labels has a tenth of it
)

// TraceHint ends the error of a model that the zoo can't build.
const TraceHint = "`stepcast trace` takes any PyTorch model"

// Object reads the keys of a config.json, or of an object nested in one. A key
// that is absent takes the library's default, and so does a null other than a size. The
// first bad value is kept as the error, and reads as its default too.
type Object struct {
	values map[string]any
	file   *configFile
}

type configFile struct {
	name     string
	text     []byte
	err      error
	warnings []string
}

// Parse reads a config.json. Errors start with name.
func Parse(name string, text []byte) (Object, error) {
	if len(text) > maxBytes {
		return Object{}, fmt.Errorf("%s: the config is larger than the limit of %d MiB", name, maxBytes>>20)
	}
	c := Object{file: &configFile{name: name, text: text}}
	err := json.Unmarshal(text, &c.values)
	if err != nil {
		c.file.text = finite(text)
		err = json.Unmarshal(c.file.text, &c.values)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return Object{}, fmt.Errorf("%s:%d: %w", name, c.file.line(int(syntax.Offset)), err)
	}
	if err != nil || c.values == nil {
		return Object{}, fmt.Errorf("%s: a config must be a JSON object", name)
	}
	return c, nil
}

// stringsAndSpecials matches JSON's strings, and the words that Python writes for floats that JSON lacks.
var stringsAndSpecials = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\bInfinity\b|\bNaN\b`) })

// finite writes Infinity as the largest float, and NaN as null.
func finite(text []byte) []byte {
	return stringsAndSpecials().ReplaceAllFunc(text, func(match []byte) []byte {
		switch string(match) {
		case "Infinity":
			return []byte("1e308")
		case "NaN":
			return []byte("null")
		}
		return match
	})
}

func (f *configFile) line(offset int) int { return 1 + bytes.Count(f.text[:offset], []byte("\n")) }

// Fail records an error about key, at the first line that has it.
func (c Object) Fail(key, format string, args ...any) {
	if c.file.err != nil {
		return
	}
	where := c.file.name
	if at := bytes.Index(c.file.text, []byte(`"`+key+`"`)); at >= 0 {
		where = fmt.Sprintf("%s:%d", where, c.file.line(at))
	}
	c.file.err = fmt.Errorf("%s: %s", where, fmt.Sprintf(format, args...))
}

// Unmodelled is Fail for a config that is sound, and that only the tracer can run.
// Its error is an [errors.ErrUnsupported].
func (c Object) Unmodelled(key, format string, args ...any) {
	if c.file.err == nil {
		c.Fail(key, format+" ("+TraceHint+")", args...)
		c.file.err = spec.Unsupported(c.file.err)
	}
}

// Warn notes what the step leaves out.
func (c Object) Warn(format string, args ...any) {
	c.file.warnings = append(c.file.warnings, fmt.Sprintf(format, args...))
}

// lookup returns the value of the first of the keys, separated by "|", that has one.
func lookup[T any](c Object, keys string, fallback T, want string, valid func(T) bool) T {
	for key := range strings.SplitSeq(keys, "|") {
		if c.values[key] == nil {
			c.refuseLookalike(key)
			continue
		}
		value, ok := c.values[key].(T)
		if ok && (valid == nil || valid(value)) {
			return value
		}
		text, _ := json.Marshal(c.values[key]) // it was JSON a moment ago
		c.Fail(key, "%s must be %s, not %.40s", key, want, text)
		break
	}
	return fallback
}

// refuseLookalike fails on "Hidden Size" in place of hidden_size, which would
// otherwise leave the default in force without a word.
func (c Object) refuseLookalike(key string) {
	for other := range c.values {
		if other != key && strings.EqualFold(strings.Map(underscore, strings.TrimSpace(other)), key) {
			c.Fail(other, "the key %q is unknown; did you mean %s?", other, key)
		}
	}
}

func underscore(r rune) rune {
	if r == ' ' || r == '-' {
		return '_'
	}
	return r
}

// derivedSizes are those that the libraries work out from the others if they are null.
// Any other null size builds no model there, so it doesn't stand for its default here.
var derivedSizes = []string{
	"ffn_hidden_size", "head_dim", "kv_n_heads", "n_inner", "num_decoder_layers", "num_key_value_heads",
	"num_kv_heads", "num_labels", "num_ln_in_parallel_attn", "pooler_output_size", "projection_size", "word_embed_proj_dim",
}

func (c Object) whole(keys string, fallback, limit int) int {
	want, spellings := fmt.Sprintf("a whole number from 1 to %d", limit), strings.Split(keys, "|")
	if !slices.ContainsFunc(spellings, func(key string) bool { return c.values[key] != nil }) {
		for _, key := range spellings {
			if c.Null(key) && !slices.Contains(derivedSizes, key) {
				c.Fail(key, "%s must be %s, not null", key, want)
			}
		}
	}
	return int(lookup(c, keys, float64(fallback), want, func(v float64) bool {
		return v >= 1 && v <= float64(limit) && v == math.Trunc(v)
	}))
}

// Size reads a whole number of at least 1, under the first of the keys, separated by "|", that has one.
func (c Object) Size(keys string, fallback int) int { return c.whole(keys, fallback, MaxSize) }

// Layers is Size for a number of layers.
func (c Object) Layers(keys string, fallback int) int { return c.whole(keys, fallback, MaxLayers) }

// Optional reads a size that null switches off, and returns 0 for that.
func (c Object) Optional(key string, fallback int) int {
	if c.Null(key) {
		return 0
	}
	return c.Size(key, fallback)
}

// Null reports whether key is written as null.
func (c Object) Null(key string) bool {
	value, present := c.values[key]
	return present && value == nil
}

// Index reads a number that may be 0.
func (c Object) Index(key string, fallback int) int {
	return int(lookup(c, key, float64(fallback), "a whole number", func(v float64) bool {
		return v >= 0 && v <= MaxSize && v == math.Trunc(v)
	}))
}

// Nested returns a nested config, which is empty if the key is absent.
func (c Object) Nested(keys string) Object {
	return Object{lookup(c, keys, map[string]any{}, "an object", nil), c.file}
}

// list reads a list whose items are all of one type.
func list[T any](c Object, key, want string) []T {
	var items []T
	lookup(c, key, nil, "a list of "+want, func(values []any) bool {
		for _, v := range values {
			item, ok := v.(T)
			if !ok {
				return false
			}
			items = append(items, item)
		}
		return true
	})
	return items
}

// Probability reads a rate, such as that of dropout.
func (c Object) Probability(keys string, fallback float64) float64 {
	return lookup(c, keys, fallback, "at least 0 and below 1", func(v float64) bool { return v >= 0 && v < 1 })
}

// Flag reads true or false.
func (c Object) Flag(keys string, fallback bool) bool {
	return lookup(c, keys, fallback, "true or false", nil)
}

// Text reads a string.
func (c Object) Text(keys, fallback string) string { return lookup(c, keys, fallback, "a string", nil) }

// Quotient returns total / parts, which must divide evenly.
func (c Object) Quotient(totalKey string, total int, partsKey string, parts int) int {
	if total%parts != 0 {
		c.Fail(partsKey, "%s (%d) must be a multiple of %s (%d)", totalKey, total, partsKey, parts)
		return 1
	}
	return total / parts
}

// Number reads a number for which valid holds, unless that is nil. want describes those.
func (c Object) Number(keys string, fallback float64, want string, valid func(float64) bool) float64 {
	return lookup(c, keys, fallback, want, valid)
}

// Numbers reads a list, which is nil if it is absent or empty. want describes its items.
func (c Object) Numbers(key, want string) []float64 { return list[float64](c, key, want) }

// Names is Numbers for a list of strings.
func (c Object) Names(key, want string) []string { return list[string](c, key, want) }

// Value returns what stands under key, as encoding/json decodes it, or nil.
func (c Object) Value(key string) any { return c.values[key] }

// Len returns the number of keys.
func (c Object) Len() int { return len(c.values) }

// Only returns an object of the same file that holds nothing but value, under key.
func (c Object) Only(key string, value any) Object { return Object{map[string]any{key: value}, c.file} }

// Err returns the file's first error.
func (c Object) Err() error { return c.file.err }

// Warnings returns what Warn has noted of the file.
func (c Object) Warnings() []string { return c.file.warnings }

// JSON returns the file's text, made valid JSON.
func (c Object) JSON() json.RawMessage { return bytes.ToValidUTF8(c.file.text, []byte("\uFFFD")) }
