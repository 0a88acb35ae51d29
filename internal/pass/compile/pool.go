package compile

import "github.com/stepcast/stepcast/graph"

// poolMemory gives CUDA graphs their private pool. It holds the most that their tensors
// ever need together, and eager code can't borrow from it in between. Gradients lie in
// the pool too, but keep their own storages, which later passes need.
func poolMemory(g *graph.Graph) {
	pooled := make([]bool, len(g.Storages))
	change := make([]int64, len(g.Ops)+1)
	var gradients, live, peak int64
	for i, s := range g.Storages {
		if s.Last == graph.None && s.Kind == graph.Gradients { // as a graph has them whose micro-steps were taken out
			s.Last = len(g.Ops) - 1
		}
		if s.First == graph.None || s.Last == graph.None || g.Ops[s.First].Launch != graph.Replayed {
			continue
		}
		change[s.First] += s.Bytes
		change[s.Last+1] -= s.Bytes
		if pooled[i] = s.Kind != graph.Gradients; !pooled[i] {
			gradients += s.Bytes
		}
	}
	for _, bytes := range change {
		live += bytes
		peak = max(peak, live)
	}
	pool := graph.Storage{Bytes: max(peak-gradients, 0), Kind: graph.Activations, Module: graph.None, First: graph.None, Last: graph.None}
	index, kept := make([]int, len(g.Storages)), g.Storages[:0]
	for i, s := range g.Storages {
		if index[i] = graph.None; !pooled[i] {
			index[i], kept = len(kept), append(kept, s)
		}
	}
	g.Storages = append(kept, pool)
	move := func(storage *int) {
		if *storage != graph.None {
			*storage = index[*storage]
		}
	}
	for i := range g.Values {
		move(&g.Values[i].Storage)
	}
	for i := range g.Parameters {
		move(&g.Parameters[i].Storage)
		move(&g.Parameters[i].Gradient)
	}
}
