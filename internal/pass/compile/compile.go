// Package compile rewrites an eager step into the one that torch.compile runs. Like
// AOTAutograd and Inductor, it decomposes operators, chooses what backward recomputes,
// inlines pointwise results, and fuses what is left into kernels.
package compile

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/framework"
	"github.com/stepcast/stepcast/internal/kernel/features"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/rank"
)

// Fuse carries out the options compile and compile_scope.
func Fuse(p *pass.Program) error {
	if p.Graph.Config.Compile == "" {
		return nil
	}
	g, err := oneMicroStep(p.Graph)
	if err != nil {
		return err
	}
	room := scratches.Get().(*scratch)
	c := &compiler{g: g, dataflow: dataflow{nodes: room.nodes[:0]}, schedule: schedule{kernels: room.kernels[:0]}}
	defer func() {
		room.nodes, room.kernels = c.nodes, c.kernels
		scratches.Put(room)
	}()
	if err := c.findSegments(); err != nil {
		return err
	}
	c.lower()
	c.partition()
	c.inline()
	c.fuse()
	p.Graph = c.emit()
	if g.Config.Compile == "cuda-graphs" {
		poolMemory(p.Graph)
	}
	p.Graph.Config.CompileScope = scopeOf(g.Config)
	p.Warn("the time to compile is left out, and the model is taken to have no graph breaks, which would make it slower")
	if losesCausalFlag(g) {
		p.Warn("compiled as a whole, a transformers 5 model gives SDPA a dense mask, and is slower than this; " +
			"predict that with --padding-mask, or avoid it with --compile-scope blocks+loss or --attention flash2")
	}
	return nil
}

// losesCausalFlag reports whether the step relies on a check of the mask's values, which
// transformers skips while it is being compiled (masking_utils.py). Other model code has none.
func losesCausalFlag(g *graph.Graph) bool {
	if g.Config.Transformers != "5" || framework.Of(g.Config).OwnLoop || !strings.HasPrefix(scopeOf(g.Config), "model") {
		return false
	}
	return slices.ContainsFunc(g.Calls, func(c graph.Call) bool {
		if !strings.HasPrefix(c.Name, "_scaled_dot_product_") {
			return false
		}
		k, err := features.Describe(c)
		return err == nil && k.Attention != nil && k.Attention.Causal
	})
}

// scratch is the two largest tables, which a search would otherwise allocate for each step.
type scratch struct {
	nodes   []node
	kernels []kernel
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// compiler holds a step on its way from operators to kernels.
type compiler struct {
	g *graph.Graph
	layout
	dataflow
	schedule
}

// canCompile refuses the devices and releases on which torch.compile generates no kernels.
func canCompile(g *graph.Graph) error {
	const tritonSM, bf16SM = 70, 80
	switch {
	case g.Target.Device != graph.CUDA:
		return errors.New("compile is modelled only on a GPU")
	case g.Config.Torch != "" && !g.Config.TorchAtLeast(2, 0):
		return errors.New("compile needs torch 2.0 or later")
	case g.Target.SM < tritonSM:
		return errors.New("compile needs a GPU of compute capability 7.0 or more, as Triton does")
	case g.Target.SM < bf16SM && strings.Contains(g.Config.Precision, "bf16"): // _check_triton_bf16_support in _inductor/compile_fx.py
		return errors.New("on a GPU without bf16, torch.compile skips the model and runs it eagerly; use fp16 or amp-fp16, or leave compile out")
	}
	return nil
}

// oneMicroStep returns g with a single forward and backward pass, for a later pass to repeat.
func oneMicroStep(g *graph.Graph) (*graph.Graph, error) {
	if err := canCompile(g); err != nil {
		return nil, err
	}
	if err := pass.NeedEdges(g, "compile"); err != nil {
		return nil, err
	}
	if g.Config.Accumulate > 1 && g.Config.Task != "eval" && !pass.LacksMicroSteps(g) {
		one, err := rank.Accumulate(g, 1)
		if err != nil {
			return nil, err
		}
		one.Header, g = g.Header, one
	}
	for i := range g.Ops {
		if op := &g.Ops[i]; op.Stream != 0 || len(op.Waits) > 0 || len(g.Repeats) > 0 {
			return nil, errors.New("compile needs a step that runs on one stream, with no repeats but its micro-steps")
		}
	}
	return g, nil
}
