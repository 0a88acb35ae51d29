// Package rank writes what one rank of each stage runs: the replica's micro-step as
// often as gradients accumulate, with the collectives of DDP or FSDP hooked in, and
// then the update of the weights that the rank holds.
package rank

import (
	"cmp"
	"errors"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/calls"
	"github.com/stepcast/stepcast/internal/pass/pipeline"
	"github.com/stepcast/stepcast/internal/pass/spare"
	"github.com/stepcast/stepcast/internal/pass/topology"
)

// Write fills in the program's stages from its parts.
func Write(p *pass.Program) error {
	if p.Replica == nil {
		p.Stages = []pass.Stage{{Graph: p.Graph}}
		return nil
	}
	c := p.Graph.Config
	if c.Offloads("activations") || c.Offloads("optimizer") || c.Offloads("parameters") {
		if p.Graph.Target.Device == graph.CPU {
			return errors.New("offload needs a GPU to offload from")
		}
		if err := pass.NeedEdges(p.Graph, "offload"); err != nil {
			return err
		}
	}
	if c.TPOverlap && c.Degrees().TP > 1 {
		if err := pass.NeedEdges(p.Graph, "tp_overlap"); err != nil {
			return err
		}
	}
	t := newTemplate(p.Replica)
	defer t.release()
	table := t.placeCalls()
	if c.HalfWeights() && t.dropWeightCasts() {
		p.Warn("the graph was recorded under autocast, so it keeps fp32 activations that FSDP's 16-bit weights would avoid; time and memory are on the high side")
	}
	if c.Wrapper == "DataParallel" {
		p.Warn("DataParallel's threads share one Python interpreter, which is not modelled, so the real step is slower")
	}
	warnOfReentrancy(p)
	for _, part := range p.Parts {
		p.Stages = append(p.Stages, newRank(t, part, table).write())
	}
	for _, s := range p.Stages {
		s.Calls = table.List
	}
	return nil
}

// Accumulate returns the graph of one replica with count micro-steps, given that with
// any number of them.
func Accumulate(g *graph.Graph, count int) (*graph.Graph, error) {
	replica, err := pass.NewReplica(g)
	switch {
	case err != nil:
		return nil, err
	case !replica.Trains():
		return nil, errors.New("accumulate needs a backward pass, and the step has none")
	}
	more, had := *g, int64(max(g.Config.Accumulate, 1))
	more.Config = graph.Config{Accumulate: count} // what else the passes do is still to come
	more.Samples, more.Tokens = g.Samples/had*int64(count), g.Tokens/had*int64(count)
	replica.Graph = &more
	table := calls.After(g.Calls)
	out := newRank(newTemplate(replica), pipeline.Whole(replica), table).write().Graph
	out.Calls, out.Config, out.HalfWeights, out.CacheBytes = table.List, g.Config, g.HalfWeights, g.CacheBytes
	out.Config.Accumulate = count
	return out, nil
}

// rank writes the step of one stage's rank. It copies the replica's micro-step,
// and a strategy hooks its operators into it.
type rank struct {
	writer
	part                    pass.Part
	config                  graph.Config
	mesh                    graph.Mesh // as the weights see it
	densePeers, expertPeers *peers
	// masters says that the optimizer has fp32 copies of 16-bit weights.
	masters bool

	params  []int               // that it holds
	trained []int               // those with a gradient, in the order in which that is ready
	sums    map[int]gradientSum // by parameter
	hooks   []hook

	weights   []int        // by parameter, the storage of what the rank keeps of it, or None
	gradients []int        // likewise, of the gradient that the optimizer reads
	born      []birth      // the storages that the micro-step being written has made
	skipped   map[int]bool // the replica's operators that it leaves out

	buffers    int         // the storage in which it receives from other stages, or None
	sending    int         // the latest send beside the compute stream, or None
	travelling map[int]int // by the storage of its result, the latest asynchronous collective
	gathering  [2]int      // the replica's matmul that an all-gather runs beside, and that collective
}

// gradientSum is where a parameter's gradients add up, and the operator that
// last wrote there.
type gradientSum struct{ storage, ready int }

// birth is a storage of the replica's micro-step, with its copy.
type birth struct{ storage, own int }

// hook adds operators before the replica's operator place/2 if place is even,
// and after it if odd.
type hook struct {
	place int
	run   func()
}

// microStep says which of the micro-steps are being written.
type microStep struct {
	index, count int
	first, last  bool
}

// strategy is a kind of data parallelism.
type strategy interface {
	// hook prepares a micro-step, and returns what ends its backward pass.
	hook(m microStep) (finish func())
	// finish runs between the last micro-step and the optimizer.
	finish()
}

func newRank(t *template, p pass.Part, table *calls.Table) *rank {
	r := &rank{part: p, config: t.Config, mesh: topology.OfWeights(t.Config), masters: t.Config.HalfWeights(), params: slices.Clone(p.Loose), sums: map[int]gradientSum{}}
	r.densePeers, r.expertPeers = newPeers(r.config, topology.DP, topology.FSDP), newPeers(r.config, topology.ExpertDP, topology.ExpertFSDP)
	r.travelling, r.sending = map[int]int{}, graph.None
	for _, b := range p.Blocks {
		r.params = append(r.params, b.Params...)
	}
	slices.Sort(r.params)
	r.weights, r.gradients = slices.Repeat([]int{graph.None}, len(t.Parameters)), slices.Repeat([]int{graph.None}, len(t.Parameters))
	r.writer = writer{
		out: pass.Stage{Graph: &graph.Graph{Header: t.Header, Modules: t.Modules}}, t: t, calls: table, module: graph.None,
		storages: t.storages, values: t.values,
	}
	clear(r.storages)
	clear(r.values)
	r.trained = slices.DeleteFunc(slices.Clone(r.params), func(p int) bool { return t.Ready[p] == graph.None || r.part.Backward.Empty() })
	slices.SortStableFunc(r.trained, func(a, b int) int {
		if r.ready(a) == r.ready(b) { // one node's gradients arrive in the order of its arguments
			return cmp.Compare(t.argument(a), t.argument(b))
		}
		return cmp.Compare(r.ready(a), r.ready(b))
	})
	return r
}

func (r *rank) write() pass.Stage {
	steps := r.microSteps()
	// The mesh adds a few operators for each parameter.
	ops := len(steps)*(r.part.Forward.Len()+r.part.Backward.Len()+3*len(r.params)) + r.t.Update.Len()/r.mesh.PP
	r.out.Ops, r.out.Overhead, r.out.Storages = spare.Ops.Get(ops), make([]bool, 0, ops), spare.Storages.Get(ops*2/3)
	r.out.Parameters = spare.Parameters.Get(len(r.params))
	if r.hasEdges() {
		r.out.Values = spare.Values.Get(ops + ops/2)
	}
	r.holdResidents()
	r.holdReceiveBuffers()
	var s strategy = alone{r}
	switch {
	case r.gathers():
		s = newFSDP(r)
	case r.config.Wrapper == "DataParallel" && r.mesh.DP > 1:
		s = newDataParallel(r)
	case !r.t.Trains():
	case r.config.Framework == "megatron":
		s = newMegatron(r)
	case r.config.Zero > 0:
		s = newZero(r)
	case r.mesh.DP > 1:
		s = newDDP(r)
	}
	for _, m := range steps {
		r.writeMicroStep(m, s)
	}
	r.phase, r.module = graph.Backward, graph.None
	s.finish()
	if !r.gathers() {
		r.sumPartialGradients()
	}
	r.sumTiedGradients()
	if r.updatesOnHost() {
		r.writeHostUpdate()
	} else {
		r.writeUpdate()
	}
	if z, ok := s.(interface{ updated() }); ok {
		z.updated()
	}
	return r.out
}

// gathers reports whether the rank keeps shards of the weights, and gathers each block's to use them.
func (r *rank) gathers() bool { return r.mesh.FSDP > 1 || r.weightsOnHost() }

// microSteps returns the distinct micro-steps: the first makes the gradients, the
// others add to them, and the last may be the only one to reduce them.
func (r *rank) microSteps() []microStep {
	n := max(r.config.Accumulate, 1)
	starts := []int{0, 1, n}
	if r.mesh.Replicas() > 1 && !r.config.SyncsEveryStep() && (r.mesh.FSDP == 1 || r.mesh.PP == 1) || r.config.Zero > 0 {
		starts = []int{0, 1, max(n-1, 1), n}
	}
	starts = slices.Compact(starts)
	steps := make([]microStep, len(starts)-1)
	for i := range steps {
		steps[i] = microStep{index: starts[i], count: starts[i+1] - starts[i], first: i == 0, last: i == len(steps)-1}
	}
	return steps
}

func (r *rank) before(op int, run func()) { r.hooks = append(r.hooks, hook{2 * op, run}) }
func (r *rank) after(op int, run func())  { r.hooks = append(r.hooks, hook{2*op + 1, run}) }

func (r *rank) writeMicroStep(m microStep, s strategy) {
	r.hooks, r.born, r.skipped = r.hooks[:0], r.born[:0], nil
	finish := s.hook(m)
	r.hookActivations(m)
	slices.SortStableFunc(r.hooks, func(a, b hook) int { return cmp.Compare(a.place, b.place) })

	step := pass.MicroStep{Forward: len(r.out.Ops), Count: m.count}
	received := r.receive()
	r.copyChunks(r.part.Forward, graph.Forward)
	r.send(r.part.Stage, r.part.Out)
	step.Backward = len(r.out.Ops)
	r.copyChunks(r.part.Backward, graph.Backward)
	if !r.part.Backward.Empty() {
		finish()
		r.module = graph.None
		r.send(r.part.Stage-1, r.part.In)
	}
	step.End = len(r.out.Ops)

	r.out.MicroSteps = append(r.out.MicroSteps, step)
	if !m.first {
		r.out.Repeats = append(r.out.Repeats, graph.Repeat{First: step.Forward, Last: step.End - 1, Count: m.count})
	}
	r.holdActivations(m, step, received)
	r.holdOutputs(m, step)
	r.noteParameters(m)
}

// copyPass appends the replica's operators in span, with their hooks.
func (r *rank) copyPass(span pass.Span, phase graph.Phase) {
	r.phase = phase
	next := 0
	runHooks := func(place int) {
		for ; next < len(r.hooks) && r.hooks[next].place <= place; next++ {
			if r.hooks[next].place == place {
				r.hooks[next].run()
			}
		}
	}
	for i := span.First; i < span.End; i++ {
		runHooks(2 * i)
		if r.t.dropped[i] {
			for _, s := range r.t.bornAt(i) { // the cast's readers take the weight itself
				r.place(int(s), graph.None)
			}
		} else if !r.skipped[i] {
			r.copyOp(i)
		}
		r.t.copies[i], r.module = max(r.now(), 0), r.t.Ops[i].Module
		if r.t.roles != nil && r.t.roles[r.t.Ops[i].Call] != other && r.hasEdges() {
			r.overlap(i)
		}
		runHooks(2*i + 1)
	}
	r.module = graph.None
}

// copyOp appends an operator of the replica, with the storages that it makes. When
// those end is settled once the micro-step is written.
func (r *rank) copyOp(i int) {
	op := &r.out.Ops[r.append(r.t.Ops[i], false)]
	op.Inputs = r.carry(op.Inputs, false)
	for _, s := range r.t.bornAt(i) {
		storage := r.t.Storages[s]
		storage.First, storage.Last = r.now(), unsettled
		own := r.store(storage)
		r.place(int(s), own)
		r.born = append(r.born, birth{int(s), own})
	}
	op.Outputs = r.carry(op.Outputs, true)
}

// unsettled is the Last of a storage whose end is not known yet.
const unsettled = -2

// ready returns the replica's operator after which this stage has its gradient
// of p. A weight that is tied across stages has only one such in the replica.
func (r *rank) ready(p int) int {
	if op := r.t.Ready[p]; r.part.Backward.Has(op) {
		return op
	}
	return r.part.Backward.End - 1
}

// sumTiedGradients adds up the gradients of a weight that several stages hold, as
// Megatron does for a tied embedding and head.
func (r *rank) sumTiedGradients() {
	for _, p := range r.trained {
		if stages := r.part.Copies[p]; stages > 1 {
			gradient := r.held(p)
			c := topology.Collective(r.config, graph.AllReduce, topology.PP, gradient.DType, gradient.Elements())
			if c.Nodes > 1 {
				c.NetworkShare *= float64(c.Nodes) / float64(c.Ranks) // one GPU's
				c.Nodes = min(c.Nodes, stages)
			}
			c.Ranks = stages
			r.run(pass.ComputeStream, c.Call())
			r.out.Tied = true
		}
	}
}
