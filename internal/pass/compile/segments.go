package compile

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/framework"
	"github.com/stepcast/stepcast/internal/kernel/features"
	"github.com/stepcast/stepcast/internal/pass"
)

// A region is what one call of torch.compile covers: a block, by its module, or one of these.
const (
	eager = -1 - iota
	modelRegion
	lossRegion
)

// segment is a run of operators of one region and phase. A compiled one is one graph of Inductor's.
type segment struct {
	region     int
	phase      graph.Phase
	first, end int // in the sequence
	firstNode  id
	endNode    id
	// forward is, in backward, the region's last forward segment, or none.
	forward int32
}

func (s *segment) compiled() bool { return s.region != eager }

// layout divides a step into segments.
type layout struct {
	segments []segment
	// sequence is the operators in the order in which they run, and position its inverse.
	sequence, position []int32
	segmentOf          []int32 // by operator
	lastBackward       int     // the operator, or None
}

// scopeOf returns what the options compile.
func scopeOf(c graph.Config) string {
	return cmp.Or(c.CompileScope, framework.Of(c).Defaults.CompileScope, "model+loss")
}

// findSegments leaves the optimizer eager. Where that steps inside a compiled backward
// pass, it has to wait for the pass to end.
func (c *compiler) findSegments() error {
	regions, err := regionsOf(c.g)
	if err != nil {
		return err
	}
	n := len(c.g.Ops)
	c.sequence, c.position, c.segmentOf, c.lastBackward = make([]int32, 0, n), make([]int32, n), make([]int32, n), graph.None
	var waiting []int32
	var ready map[int]int // by gradient, the operator that completes it
	if c.g.Config.OptimizerImpl == "in-backward" {
		ready = map[int]int{}
		for _, p := range c.g.Parameters {
			ready[p.Gradient] = p.GradientReady
		}
	}
	flush := func() {
		for _, op := range waiting {
			c.place(op, eager)
		}
		waiting = waiting[:0]
	}
	for i := range c.g.Ops {
		phase := c.g.Ops[i].Phase
		if phase == graph.Backward {
			c.lastBackward = i
		}
		if phase == graph.Optimizer || ready != nil && phase == graph.Backward && c.updates(i, ready) {
			waiting = append(waiting, int32(i))
			continue
		}
		if !c.continues(regions[i], phase) || regions[i] == eager {
			flush()
		}
		c.place(int32(i), regions[i])
	}
	flush()
	latest := map[int]int32{}
	for i := range c.segments {
		s := &c.segments[i]
		if s.forward = none; s.phase == graph.Forward {
			latest[s.region] = int32(i)
		} else if forward, found := latest[s.region]; found && s.compiled() {
			s.forward = forward
		}
	}
	return nil
}

// updates reports whether an operator of backward is the optimizer's.
func (c *compiler) updates(i int, ready map[int]int) bool {
	op := &c.g.Ops[i]
	return slices.ContainsFunc(slices.Concat(op.Inputs, op.Outputs), func(v int) bool {
		storage := c.storageOf(v)
		complete, isGradient := ready[storage]
		return storage != graph.None && (isGradient && i > complete || c.g.Storages[storage].Kind == graph.OptimizerState)
	})
}

func (c *compiler) continues(region int, phase graph.Phase) bool {
	last := len(c.segments) - 1
	return last >= 0 && c.segments[last].region == region && c.segments[last].phase == phase
}

func (c *compiler) place(op int32, region int) {
	if phase := c.g.Ops[op].Phase; !c.continues(region, phase) {
		c.segments = append(c.segments, segment{region: region, phase: phase, first: len(c.sequence)})
	}
	c.position[op], c.segmentOf[op] = int32(len(c.sequence)), int32(len(c.segments)-1)
	c.sequence = append(c.sequence, op)
	c.segments[len(c.segments)-1].end = len(c.sequence)
}

func (c *compiler) lastOp(s int32) int32 { return c.sequence[c.segments[s].end-1] }

// regionsOf returns each operator's region. FSDP's hooks break a model's graph at each
// block, also where they only offload, and a pipeline compiles its stages apart.
func regionsOf(g *graph.Graph) ([]int, error) {
	scope, withLoss := strings.CutSuffix(scopeOf(g.Config), "+loss")
	if c := g.Config; framework.Of(c).DropsCompiledLoss && scope == "blocks" && c.LoRA == 0 && c.Loss != "chunked" && c.Loss != "fused" {
		withLoss = false
	}
	mesh, rest, loss := g.Config.Degrees(), modelRegion, eager
	var owners []int
	if scope == "blocks" || mesh.FSDP > 1 || mesh.PP > 1 || g.Config.Offloads("parameters") {
		owners = pass.BlockOwners(g)
	}
	switch {
	case scope == "model" && withLoss:
		loss = modelRegion
	case withLoss:
		loss = lossRegion
	}
	if scope == "blocks" {
		if rest = eager; !slices.ContainsFunc(owners, func(m int) bool { return m != graph.None }) {
			return nil, errors.New("compile_scope blocks needs a list of layers, such as a ModuleList, and the model has none; use model")
		}
	}
	regions, inLoss, chunks := make([]int, len(g.Ops)), lossOf(g), fusedLossOf(g)
	for i := range g.Ops {
		switch op := &g.Ops[i]; {
		case op.Phase == graph.Backward && i > 0 && g.Ops[i-1].Phase == graph.Forward && g.Calls[op.Call].Name == "ones_like":
			regions[i] = eager // backward's seed
		case chunks.Has(i):
			regions[i] = eager
		case owners != nil && op.Module != graph.None && owners[op.Module] != graph.None:
			regions[i] = owners[op.Module]
		case inLoss.Has(i):
			regions[i] = loss
		default:
			regions[i] = rest
		}
	}
	return regions, nil
}

// fusedLossOf returns the forward operators of Liger's loss, with or without the head. It reads
// its count of labels on the host, which Dynamo can't trace, so it runs as it is.
func fusedLossOf(g *graph.Graph) (loss pass.Span) {
	first := slices.IndexFunc(g.Ops, func(op graph.Op) bool { return g.Calls[op.Call].Name == "liger::cross_entropy_" })
	if first < 0 {
		return loss
	}
	for loss.First = first; loss.First > 0 && !g.Ops[loss.First].Sync && g.Ops[loss.First-1].Module == g.Ops[first].Module; {
		loss.First--
	}
	for loss.End = first; loss.End < len(g.Ops) && g.Ops[loss.End].Phase == graph.Forward; {
		loss.End++
	}
	return loss
}

// lossOf returns the operators of the loss: those around the start of backward that
// neither multiply matrices nor read a weight.
func lossOf(g *graph.Graph) pass.Span {
	turn := slices.IndexFunc(g.Ops, func(op graph.Op) bool { return op.Phase == graph.Backward })
	if turn < 0 {
		return pass.Span{}
	}
	inModel := func(op *graph.Op) bool {
		return op.Recompute || features.ModelFLOPs(g.Calls[op.Call]) > 0 || slices.ContainsFunc(op.Inputs, func(v int) bool {
			return v != graph.None && g.Values[v].Storage != graph.None && g.Storages[g.Values[v].Storage].Kind == graph.Parameters
		})
	}
	loss := pass.Span{First: turn, End: turn}
	for loss.First > 0 && !inModel(&g.Ops[loss.First-1]) {
		loss.First--
	}
	for loss.End < len(g.Ops) && g.Ops[loss.End].Phase == graph.Backward && !inModel(&g.Ops[loss.End]) {
		loss.End++
	}
	// The head's own operators, such as its views, lie next to its matmul.
	sameModule := func(op, head int) bool {
		m := g.Ops[head].Module
		return m != graph.None && g.Modules[m].Parent != graph.None && g.Ops[op].Module == m
	}
	for head := loss.First - 1; head >= 0 && loss.First < turn && sameModule(loss.First, head); {
		loss.First++
	}
	for head := loss.End; head < len(g.Ops) && loss.End > turn && sameModule(loss.End-1, head); {
		loss.End--
	}
	return loss
}
