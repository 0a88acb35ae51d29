// Package lifetime derives from a graph's edges when each storage is live.
package lifetime

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/spare"
)

var spareFirsts spare.Lists[struct{ made, read int32 }]

// Assign sets First and Last of g's storages, and FirstUse of its parameters. Whatever
// makes or changes edges calls it last.
//
// A storage lives from the operator that makes it until its last use or until Held,
// whichever is later. An end that is None lies outside the step, and stays so. A
// storage that no operator makes keeps its First.
func Assign(g *graph.Graph) {
	const unseen = -2
	// For each storage, the operator that makes it and the first that reads it.
	first := spareFirsts.Zeros(len(g.Storages))
	defer spareFirsts.Put(first)
	for i := range g.Storages {
		first[i].made, first[i].read = unseen, graph.None
		if s := &g.Storages[i]; s.Last != graph.None {
			s.Last = min(s.Held, len(g.Ops)-1)
		}
	}
	use := func(value, op int) (storage int) {
		if value == graph.None || g.Values[value].Storage == graph.None {
			return graph.None
		}
		storage = g.Values[value].Storage
		if s := &g.Storages[storage]; s.Last != graph.None {
			s.Last = max(s.Last, op)
		}
		return storage
	}
	for i := range g.Ops {
		for _, v := range g.Ops[i].Inputs {
			if s := use(v, i); s != graph.None && first[s].read == graph.None {
				first[s].read = int32(i)
			}
		}
		for _, v := range g.Ops[i].Outputs {
			if s := use(v, i); s != graph.None && first[s].made == unseen && first[s].read == graph.None {
				first[s].made = int32(i)
			}
		}
	}
	for i := range g.Storages {
		s := &g.Storages[i]
		if s.First != graph.None && first[i].made != unseen {
			s.First = int(first[i].made)
		}
		if s.Last == graph.None {
			s.Held = 0
		} else {
			s.Last = max(s.Last, s.First)
		}
	}
	for i := range g.Parameters {
		if p := &g.Parameters[i]; p.Storage != graph.None {
			p.FirstUse = int(first[p.Storage].read)
		}
	}
}
