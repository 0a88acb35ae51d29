package nn

import (
	"cmp"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/spare"
)

// recording is one pass of a layer, for [Block] to copy. Its operators, storages and
// values are those of its extent in the graph.
type recording struct {
	extent
	call    *layerCall
	holds   []held
	results []*Tensor // the outputs, or the arguments' gradients; any may be nil

	casts []int // in forward, the storages that autocast keeps
	// In backward, the gradients that came in, and how many nodes were waiting with each one's storage.
	incoming []*Tensor
	holders  []int
}

// held says that a storage was still referred to during an operator.
type held struct{ storage, op int }

func (s *State) recording(c *layerCall, pass func() []*Tensor) *recording {
	r := &recording{call: c, extent: extent{start: s.mark()}}
	first := len(s.holds)
	s.layer = r
	r.results = snapshot(pass())
	s.layer, r.end = nil, s.mark()
	// Only the last hold of a storage counts.
	holds := s.holds[first:]
	slices.SortFunc(holds, func(a, b held) int { return cmp.Or(a.storage-b.storage, b.op-a.op) })
	r.holds = slices.CompactFunc(holds, func(a, b held) bool { return a.storage == b.storage })
	s.holds = s.holds[:first+len(r.holds)]
	return r
}

// shift moves the indices from first up to end by an offset.
type shift struct{ first, end, offset int }

// shifts turn indices of one layer into those of another. The first that has an index
// decides, and one that none has belongs to neither layer.
type shifts []shift

func (s shifts) of(i int) int {
	for j := range s {
		if s[j].first <= i && i < s[j].end {
			return i + s[j].offset
		}
	}
	return i
}

// renumbering turns a recording's indices into those of its copy.
type renumbering struct {
	storages, values shifts
	ops, modules     int // offsets
}

// renumbering returns that for a copy at the end of the graph, as a pass of c. incoming are
// the gradients that come into a backward pass.
func (r *recording) renumbering(c *layerCall, incoming []*Tensor) *renumbering {
	from, now := r.call, c.module.s.mark()
	to := &renumbering{ops: now.ops - r.start.ops, modules: c.module.index - from.module.index}
	const usual = 6
	to.storages, to.values = make(shifts, 0, usual), make(shifts, 0, usual)
	lists := func(old extent, start mark) {
		to.storages = append(to.storages, shift{old.start.storages, old.end.storages, start.storages - old.start.storages})
		to.values = append(to.values, shift{old.start.values, old.end.values, start.values - old.start.values})
	}
	each := func(olds, tensors []*Tensor) {
		for i, t := range tensors {
			if old := olds[i]; t != nil {
				to.storages = append(to.storages, shift{old.storage, old.storage + 1, t.storage - old.storage})
				to.values = append(to.values, shift{old.value, old.value + 1, t.value - old.value})
			}
		}
	}
	lists(r.extent, now)
	lists(from.extent, c.start)
	lists(*from.module.defined, c.module.defined.start)
	each(from.pair(), c.pair())
	each(r.incoming, incoming)
	return to
}

func (to *renumbering) tensor(t *Tensor) *Tensor {
	if t == nil {
		return nil
	}
	t = t.detached()
	t.storage, t.value = to.storages.of(t.storage), to.values.of(t.value)
	return t
}

// copy appends the recording to the graph, and returns the copies of its results.
func (r *recording) copy(to *renumbering) []*Tensor {
	s := r.call.module.s
	g := s.g
	s.checkRoom(r.end.ops - r.start.ops)
	first := len(g.Ops)
	g.Ops = append(spare.Ops.Grow(g.Ops, r.end.ops-r.start.ops), g.Ops[r.start.ops:r.end.ops]...)
	values := func(old []int) []int {
		moved := s.edges.many(len(old))
		for i, v := range old {
			moved[i] = to.values.of(v)
		}
		return moved
	}
	for i := first; i < len(g.Ops); i++ {
		op := &g.Ops[i]
		op.Module, op.Inputs, op.Outputs = op.Module+to.modules, values(op.Inputs), values(op.Outputs)
	}
	first = len(g.Storages)
	g.Storages = append(spare.Storages.Grow(g.Storages, r.end.storages-r.start.storages), g.Storages[r.start.storages:r.end.storages]...)
	for i := first; i < len(g.Storages); i++ {
		storage := &g.Storages[i]
		if storage.Module != graph.None {
			storage.Module += to.modules
		}
		if storage.First != graph.None {
			storage.First, storage.Last = storage.First+to.ops, storage.Last+to.ops
		}
		s.count(storage.Bytes)
		s.held = append(s.held, 0)
	}
	for _, v := range g.Values[r.start.values:r.end.values] {
		g.Values = append(spare.Values.Grow(g.Values, 1), graph.Value{Storage: to.storages.of(v.Storage)})
	}
	for _, h := range r.holds {
		s.holdUntil(to.storages.of(h.storage), h.op+to.ops)
	}
	results := s.pointers.many(len(r.results))
	for i, t := range r.results {
		results[i] = to.tensor(t)
	}
	return results
}
