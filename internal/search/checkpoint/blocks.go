package checkpoint

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
)

// The passes, as indices. Memory that a checkpoint drops is saved in both, except
// for what autocast's cache of weights holds until the forward pass ends.
const (
	forward = iota
	backward
)

// bytesByPass holds an amount of memory for each pass.
type bytesByPass [2]int64

// block is a module that full checkpointing wraps, such as a decoder layer.
type block struct {
	module int
	path   string
	kind   *kind
	plain  usage // without any checkpoint
	// around is the peak in the gap between the block and the next.
	around bytesByPass
}

// kind is what the blocks that run the same calls have in common.
type kind struct {
	parts   []string // the inner modules worth a checkpoint, by their path in the block
	recipes []recipe // measured
}

// recipe is one way to checkpoint a block, and what that changes.
type recipe struct {
	parts []string // "" is the block itself
	nanos int64    // of recomputation; whole, so that equal sums are equal
	saved bytesByPass
	rise  bytesByPass // of the block's own peak, over the memory at which it starts
}

func (b block) paths(r recipe) []string {
	paths := make([]string, len(r.parts))
	for i, part := range r.parts {
		paths[i] = b.path + part
	}
	return paths
}

// span is the operators first to last, and empty if last is below first.
type span struct{ first, last int }

// usage is what one block does to memory and time in one graph.
type usage struct {
	spans      [2]span
	held       bytesByPass // what its forward pass leaves behind
	start, top bytesByPass
	nanos      int64
}

// layout is a graph seen as blocks, in the last micro-step: that one holds the
// gradients from its start.
type layout struct {
	*graph.Graph
	start, turn int   // the first operator of the forward and of the backward pass
	owner       []int // for each module, the index of its block or graph.None
	during      []int64
	usages      []usage
}

// recomputedModules returns the modules that a graph checkpoints, in the order of
// their forward passes: for each run of recomputed operators, the innermost module that
// holds them all and can be called.
func recomputedModules(g *graph.Graph) []int {
	var found []int
	for i := 0; i < len(g.Ops); i++ {
		if !g.Ops[i].Recompute {
			continue
		}
		m := g.Ops[i].Module
		for ; i < len(g.Ops) && g.Ops[i].Recompute; i++ {
			for other := g.Ops[i].Module; other != m; { // parents come before their children
				m, other = min(m, other), g.Modules[max(m, other)].Parent
			}
		}
		for m != graph.None && strings.HasPrefix(g.Modules[m].Class, "Module") { // ModuleList, ModuleDict
			m = g.Modules[m].Parent
		}
		if m != graph.None && g.Modules[m].Path != "" && !slices.Contains(found, m) {
			found = append(found, m)
		}
	}
	slices.Reverse(found)
	return slices.DeleteFunc(slices.Clone(found), func(m int) bool {
		return slices.ContainsFunc(found, func(outer int) bool { return inside(g.Modules[m].Path, g.Modules[outer].Path) })
	})
}

// inside reports whether a module lies below another.
func inside(path, outer string) bool {
	return len(path) > len(outer) && path[len(outer)] == '.' && strings.HasPrefix(path, outer)
}

// newLayout measures the blocks with the given modules. times may be nil.
func newLayout(replica *engine.Replica, modules []int, times func(op int) (host, device float64)) layout {
	g := replica.Graph
	l := layout{Graph: g, owner: slices.Repeat([]int{graph.None}, len(g.Modules)), usages: make([]usage, len(modules))}
	for b, m := range modules {
		l.owner[m] = b
		l.usages[b].spans = [2]span{{0, -1}, {0, -1}}
	}
	for i, m := range g.Modules {
		if l.owner[i] == graph.None && m.Parent != graph.None {
			l.owner[i] = l.owner[m.Parent]
		}
	}
	for i := 1; i < len(g.Ops); i++ {
		switch g.Ops[i].Phase {
		case g.Ops[i-1].Phase:
		case graph.Forward:
			l.start = i
		case graph.Backward:
			l.turn = i
		}
	}
	end := l.findSpans(times)

	before := replica.Before()
	l.during = replica.During()
	for b := range l.usages {
		u := &l.usages[b]
		for pass, s := range u.spans {
			u.start[pass], u.top[pass] = before[s.first], l.peak(s)
			u.held[pass] = before[u.spans[forward].last+1] - before[u.spans[forward].first]
		}
	}
	for _, s := range g.Storages {
		if b := l.blockOf(s.Module); b != graph.None && s.First >= l.start && end < s.Last && s.Last < l.turn {
			l.usages[b].held[backward] -= s.Bytes
		}
	}
	return l
}

// findSpans fills in each block's operators, and returns the last that any has in
// the forward pass.
func (l layout) findSpans(times func(op int) (host, device float64)) (end int) {
	for i := l.start; i < len(l.Ops); i++ {
		op := &l.Ops[i]
		b := l.blockOf(op.Module)
		if b == graph.None || op.Phase == graph.Optimizer {
			continue
		}
		u := &l.usages[b]
		s := &u.spans[backward]
		if i < l.turn {
			s, end = &u.spans[forward], i
		}
		if s.last < s.first {
			s.first = i
		}
		s.last = i
		if op.Recompute && times != nil {
			host, device := times(i) // it adds about the longer of the two to a step
			u.nanos += int64(max(host, device) * 1e9)
		}
	}
	return end
}

func (l layout) blockOf(module int) int {
	if module == graph.None {
		return graph.None
	}
	return l.owner[module]
}

func (l layout) peak(s span) int64 {
	if s.last < s.first {
		return 0
	}
	return slices.Max(l.during[s.first : s.last+1])
}

// findBlocks describes the blocks of a graph without checkpoints. floor is its
// peak before the first block and after the backward pass, which no checkpoint lowers.
func findBlocks(replica *engine.Replica, modules []int) (blocks []block, floor int64) {
	g, l := replica.Graph, newLayout(replica, modules, nil)
	worth := l.worthwhile()
	kinds := map[string]*kind{}
	for b, m := range modules {
		u, path := l.usages[b], g.Modules[m].Path
		var parts []string
		for inner, owner := range l.owner {
			if owner == b && inner != m && worth[inner] {
				parts = append(parts, g.Modules[inner].Path[len(path):])
			}
		}
		key := []byte(strings.Join(parts, " "))
		for _, op := range g.Ops[u.spans[forward].first : u.spans[forward].last+1] {
			key = binary.AppendUvarint(key, uint64(op.Call))
		}
		if kinds[string(key)] == nil {
			kinds[string(key)] = &kind{parts: parts}
		}
		next := [2]span{{first: l.turn}, {last: l.turn - 1}}
		if b+1 < len(modules) {
			next = l.usages[b+1].spans
		}
		blocks = append(blocks, block{module: m, path: path, kind: kinds[string(key)], plain: u, around: bytesByPass{
			l.peak(span{u.spans[forward].last + 1, next[forward].first - 1}),
			l.peak(span{next[backward].last + 1, u.spans[backward].first - 1}),
		}})
	}
	first := l.usages[0].spans
	return blocks, max(l.peak(span{l.start, first[forward].first - 1}), l.peak(span{first[backward].last + 1, len(g.Ops) - 1}))
}

// worthwhile marks the modules that may have something to drop: they make tensors
// that live until the backward pass. A module without children must make two,
// since one is its result. That rules out those that work in place, which PyTorch
// can't checkpoint.
func (l layout) worthwhile() []bool {
	kept, parents := make([]int, len(l.Modules)), make([]bool, len(l.Modules))
	for _, s := range l.Storages {
		if s.Module != graph.None && l.start <= s.First && s.First < l.turn && s.Last >= l.turn {
			kept[s.Module]++
		}
	}
	worth := make([]bool, len(l.Modules))
	for i, m := range slices.Backward(l.Modules) {
		worth[i] = (kept[i] > 1 || kept[i] > 0 && parents[i]) && !strings.HasPrefix(m.Class, "Module")
		if m.Parent != graph.None {
			kept[m.Parent] += kept[i]
			parents[m.Parent] = true
		}
	}
	return worth
}
