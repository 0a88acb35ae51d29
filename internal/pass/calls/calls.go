// Package calls keeps the distinct calls of a graph that is being written.
package calls

import (
	"math"
	"slices"

	"github.com/stepcast/stepcast/graph"
)

// Table numbers distinct calls. Two are the same if their canonical strings are, but
// it never formats them. The zero Table is empty.
type Table struct {
	List []graph.Call

	latest  map[uint64]int // by hash, the last call that has it
	earlier []int          // for each call from base on, the one before it with its hash
	base    int
	hash    uint64 // of the call that Find was last given
}

// After returns a table that appends to a copy of known, and finds only what it adds.
func After(known []graph.Call) *Table {
	return &Table{List: slices.Clip(known), base: len(known)}
}

// Find returns the index of c, or None.
func (t *Table) Find(c *graph.Call) int {
	t.hash = Hash(c)
	i, seen := t.latest[t.hash]
	if !seen {
		return graph.None
	}
	for i != graph.None && !Equal(&t.List[i], c) {
		i = t.earlier[i-t.base]
	}
	return i
}

// Add appends the call that [Table.Find] has just missed, and returns its index.
func (t *Table) Add(c graph.Call) int {
	if t.latest == nil {
		const usual = 192 // a transformer's step has about as many
		t.latest, t.List = make(map[uint64]int, usual), slices.Grow(t.List, usual)
	}
	before, seen := t.latest[t.hash]
	if !seen {
		before = graph.None
	}
	t.latest[t.hash], t.earlier, t.List = len(t.List), append(t.earlier, before), append(t.List, c)
	return len(t.List) - 1
}

// Index returns the index of c. If it is new, it adds it with a copy of its list of arguments.
func (t *Table) Index(c graph.Call) int {
	if i := t.Find(&c); i != graph.None {
		return i
	}
	return t.Add(graph.Call{Name: c.Name, Args: slices.Clone(c.Args), Variant: c.Variant, Results: c.Results})
}

const hashedItems = 12

// Hash returns a number that equal calls share.
func Hash(c *graph.Call) uint64 {
	var h uint64
	for i := range len(c.Name) {
		h = h*31 + uint64(c.Name[i])
	}
	return hashArgs(h, c.Args)
}

// mix is a step of FNV-1a over whole words, with the high bits folded back.
func mix(h uint64, word int) uint64 {
	h = (h ^ uint64(word)) * 0x100000001b3
	return h ^ h>>32
}

func hashArgs(h uint64, args []graph.Arg) uint64 {
	for i := range args {
		a := &args[i]
		h = mix(h, a.Int+int(a.Tensor.DType)<<8+int(math.Float64bits(a.Float)>>20))
		for _, size := range a.Tensor.Shape {
			h = mix(h, size)
		}
		if !a.Tensor.Contiguous() { // as the canonical string has it
			h = mix(h, a.Tensor.Strides[0]+a.Tensor.Strides[len(a.Tensor.Strides)-1]<<32)
		}
		for _, n := range a.Ints {
			h = mix(h, n)
		}
		if len(a.List) > 0 { // an optimizer's lists are long, and their first items tell them apart
			h = hashArgs(mix(h, len(a.List)), a.List[:min(len(a.List), hashedItems)])
		}
	}
	return h
}

// Equal reports whether two calls have the same canonical string.
func Equal(a, b *graph.Call) bool {
	return a.Name == b.Name && a.Variant == b.Variant && equalArgs(a.Args, b.Args)
}

func equalArgs(as, bs []graph.Arg) bool {
	if len(as) != len(bs) {
		return false
	}
	if len(as) > 0 && &as[0] == &bs[0] {
		return true
	}
	for i := range as {
		a, b := &as[i], &bs[i]
		switch {
		case a.Keyword != b.Keyword:
			return false
		case a.Kind == graph.KindTensor && b.Kind == graph.KindTensor:
			if !EqualTensors(&a.Tensor, &b.Tensor) {
				return false
			}
		case a.Kind != b.Kind || a.Int != b.Int || math.Float64bits(a.Float) != math.Float64bits(b.Float) || a.Text != b.Text ||
			a.Tensor.DType != b.Tensor.DType || !slices.Equal(a.Ints, b.Ints) || !equalArgs(a.List, b.List):
			return false
		}
	}
	return true
}

// EqualTensors is [Equal] for tensors.
func EqualTensors(a, b *graph.Tensor) bool {
	return a.DType == b.DType && a.Host == b.Host && slices.Equal(a.Shape, b.Shape) &&
		(slices.Equal(a.Strides, b.Strides) || a.Contiguous() && b.Contiguous())
}
