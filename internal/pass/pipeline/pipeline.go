// Package pipeline deals a replica's layers out to the stages of a pipeline, and
// knows in which order the stages run their passes.
package pipeline

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
)

// Split takes the program's graph apart, and gives each stage its part. What
// comes before and after the blocks goes to the outer stages.
//
// It does nothing where one GPU runs the graph as it is.
func Split(p *pass.Program) (err error) {
	mesh := p.Graph.Config.Degrees()
	if pass.AsItIs(p.Graph) {
		return nil
	}
	if p.Replica, err = pass.NewReplica(p.Graph); err != nil {
		return err
	}
	if mesh.GPUs() > 1 && len(p.Graph.Parameters) == 0 {
		return errors.New("a mesh needs the model's parameters, which this graph doesn't list")
	}
	blocks := p.Replica.Blocks()
	if err := Check(p.Graph.Config, len(blocks)); err != nil {
		return err
	}
	// Megatron and torchtitan can count the embedding and the head as a layer each.
	counted := p.Graph.Config.Framework == "megatron" || p.Graph.Config.Framework == "torchtitan"
	if n, chunks := len(blocks), Chunks(p.Graph.Config); n%(mesh.PP*chunks) != 0 && (!counted || (n+2)%(mesh.PP*chunks) != 0) {
		advice := ""
		if below, above := nearestDivisors(n, mesh.PP); chunks == 1 && below > 1 {
			advice = fmt.Sprintf("; pp=%d or pp=%d would", below, above)
		}
		p.Warn("the %d layers don't divide evenly among %d stages, so some stages wait for others%s", n, mesh.PP*chunks, advice)
	}
	p.Parts = partition(p.Replica, blocks, Deal(len(blocks), mesh.PP, Chunks(p.Graph.Config)))
	connect(p.Replica, p.Parts)
	return nil
}

// Check says why the pipeline of c can't run a model of that many layers, or returns nil.
func Check(c graph.Config, layers int) error {
	stages, chunks := c.Degrees().PP, Chunks(c)
	switch {
	case stages == 1:
	case layers < 2:
		return fmt.Errorf("pp=%d needs a list of layers to divide, such as a ModuleList, and the model has none; use pp=1", stages)
	case stages > layers:
		return fmt.Errorf("pp=%d needs a layer for each stage, and the model has %d; use pp=%d or less", stages, layers, layers)
	case stages*chunks > layers+2:
		return fmt.Errorf("pp=%d with %d virtual stages makes %d chunks, and the model has %d layers, an embedding and a head; use fewer",
			stages, chunks, stages*chunks, layers)
	case chunks > 1 && microStepCount(c)%round(c) != 0:
		return fmt.Errorf("the interleaved schedule can't run %d micro-steps in %d equal rounds; make accumulate a multiple of pp=%d",
			microStepCount(c), microStepCount(c)/stages, stages)
	}
	return nil
}

// Deal returns how many layers each chunk of each stage gets. Where they don't divide, the
// chunk with the head is the last to get one more, and that with the embedding the last but one.
func Deal(layers, stages, chunks int) [][]int {
	all := stages * chunks
	counts := make([][]int, stages)
	for i := range all {
		turn := i - 1 // in the order of the model, each stage has one chunk after another
		switch i {
		case all - 1:
			turn = i
		case 0:
			turn = all - 2
		}
		counts[i%stages] = append(counts[i%stages], (layers+all-1-turn)/all)
	}
	return counts
}

// Whole returns the one part of a replica that isn't cut into stages.
func Whole(r *pass.Replica) pass.Part { return partition(r, nil, Deal(0, 1, 1))[0] }

// ByLayer returns a part for each layer, or one for a model that has none. The first has what
// comes before the layers, and the last what follows. They say nothing of what they send.
func ByLayer(r *pass.Replica) []pass.Part {
	blocks := r.Blocks()
	return partition(r, blocks, Deal(len(blocks), max(len(blocks), 1), 1))
}

func partition(r *pass.Replica, blocks []pass.Block, counts [][]int) []pass.Part {
	parts := make([]pass.Part, len(counts))
	dealt, start := 0, pass.Cut{Forward: r.Forward.First, Backward: r.Backward.End}
	// cut returns the place after the blocks dealt so far, given the place before them.
	cut := func(before pass.Cut) pass.Cut {
		if dealt == len(blocks) {
			last := blocks[dealt-1]
			return pass.Cut{Forward: last.Forward.End, Backward: min(before.Backward, max(last.Backward.First, r.Backward.First))}
		}
		if next := blocks[dealt]; !next.Backward.Empty() { // else no gradient comes this far
			before.Backward = min(before.Backward, next.Backward.End)
		}
		return pass.Cut{Forward: blocks[dealt].Forward.First, Backward: before.Backward}
	}
	for s := range parts {
		p, first, end := &parts[s], dealt, start
		for c, count := range counts[s] {
			switch dealt += count; {
			case c < len(counts[s])-1:
				end = cut(end)
				p.Cuts = append(p.Cuts, end)
			case s < len(parts)-1:
				end = cut(end)
			default:
				end = pass.Cut{Forward: r.Forward.End, Backward: r.Backward.First}
			}
		}
		p.Stage, p.Blocks = s, blocks[first:dealt]
		p.Forward, p.Backward = pass.Span{First: start.Forward, End: end.Forward}, pass.Span{First: end.Backward, End: start.Backward}
		start = end
	}
	placeLoose(r, parts, blocks)
	return parts
}

func nearestDivisors(n, near int) (below, above int) {
	below, above = near, near
	for n%below != 0 {
		below--
	}
	for n%above != 0 {
		above++
	}
	return below, above
}

// placeLoose gives each parameter outside the blocks to the stages that use it.
func placeLoose(r *pass.Replica, parts []pass.Part, blocks []pass.Block) {
	placed := make([]bool, len(r.Parameters))
	for _, b := range blocks {
		for _, p := range b.Params {
			placed[p] = true
		}
	}
	stageOf := func(op int) int {
		return max(0, slices.IndexFunc(parts, func(p pass.Part) bool { return p.Forward.Has(op) }))
	}
	copies := map[int]int{}
	for i, p := range r.Parameters {
		if placed[i] {
			continue
		}
		users := []int{stageOf(p.FirstUse)}
		for _, m := range pass.TiedModules(r.Graph, p) {
			if op := slices.IndexFunc(r.Ops[:r.Forward.End], func(o graph.Op) bool { return o.Module == m }); op >= 0 {
				users = append(users, stageOf(op))
			}
		}
		slices.Sort(users)
		if users = slices.Compact(users); len(users) > 1 {
			copies[i] = len(users)
		}
		for _, s := range users {
			parts[s].Loose, parts[s].Copies = append(parts[s].Loose, i), copies
		}
	}
}
