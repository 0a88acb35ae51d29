package nn

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/topology"
)

// This file has the layers and fused kernels of Megatron Core (tensor_parallel/ and fusions/).
// Its activations are [length, batch, width].

// ParallelLinear creates a ColumnParallelLinear, a RowParallelLinear or a plain linear layer.
func (m *Module) ParallelLinear(name string, p Projection) Layer {
	l := m.Child(name, [...]string{Whole: "Linear", Columns: "ColumnParallelLinear", Rows: "RowParallelLinear"}[p.Split])
	return newFusedLinear(l, p).inMegatron(l)
}

// GroupedLinear creates one linear layer of all a rank's experts. It takes their rows one
// expert after another, and leaves the collectives to its caller.
func (m *Module) GroupedLinear(name string, experts int, p Projection) Layer {
	child, cut := m.Child(name, "GroupedLinear"), 1
	if p.Split == Rows {
		cut = 2
	}
	l := &fusedLinear{weight: child.Parameter("weight", experts, p.Out, p.In).ShardedExperts(cut)}
	l.chooseRecipe()
	return l.inMegatron(child)
}

// OutputLayer creates the head over a vocabulary that the ranks share. It never runs in FP8.
func (m *Module) OutputLayer(name string, embeddings *Tensor, tied bool) Layer {
	s, child := m.s, m.Child(name, "ColumnParallelLinear")
	l := &fusedLinear{split: Columns}
	if tied {
		l.weight = child.Tie("weight", embeddings)
		return child.Layer(l.forward)
	}
	l.weight = child.Parameter("weight", embeddings.Size(0)*s.ranks, embeddings.Size(1)).ShardedVocabulary()
	if !s.training {
		return child.Layer(l.forward)
	}
	l.main = s.resident(l.weight.desc, graph.Gradients, child.index)
	if s.Config().Kernels != "te" {
		return child.Layer(l.forward)
	}
	placeholder := child.TransientBuffer("dummy_wgrad", s.DType(), l.weight.Shape()...)
	return child.Layer(func(x *Tensor) *Tensor {
		s.op("detach", placeholder).views(placeholder, placeholder.desc) // so that it goes to the head's stage
		return l.forward(x)
	})
}

// SwiGLU gates one half of x's features by the other, in one kernel that keeps only x.
// weights, which may be nil, scale each row.
func (x *Tensor) SwiGLU(weights *Tensor) *Tensor {
	s := x.s
	s.InEngine("mlp")
	n := s.record(x, weights)
	out := s.op("megatron::swiglu", x, weights).makes(graph.Dense(x.DType(), x.ShapeWith(x.Size(-1)/2)...))
	savedX, savedWeights := n.save(x), n.save(weights)
	return n.define(out, func(g *Tensor) grads {
		call := s.op("megatron::swiglu_backward", savedX.get(), g, savedWeights.get())
		if weights == nil {
			return grads{call.makes(dense(x)), nil}
		}
		return call.makesAll(dense(x), dense(weights))
	})
}

// RotaryTables computes the cosines and sines for x, [length, batch, heads, head size], from
// angles that are kept for all steps, and left out of the memory.
func (x *Tensor) RotaryTables() (cos, sin *Tensor) {
	angles := x.s.tensor(graph.Dense(graph.Float32, x.Size(0), 1, 1, x.Size(3)), graph.None)
	return angles.Cos().To(x.DType()), angles.Sin().To(x.DType())
}

// DropoutAdd is residual + dropout(x), in one kernel.
func (x *Tensor) DropoutAdd(p float64, residual *Tensor) *Tensor {
	s := x.s
	if p == 0 || !s.training {
		return residual.Add(x)
	}
	n := s.record(x, residual)
	out := s.op("megatron::bias_dropout_add", x, residual, p).makesAll(dense(x), graph.Dense(graph.Bool, x.Shape()...))
	mask := n.save(out[1])
	return n.define(out[0], func(g *Tensor) grads {
		return grads{s.op("native_dropout_backward", g, mask.get(), 1/(1-p)).makes(dense(g)), g}
	})
}

// CausalSoftmax scales, masks and normalises scores in one kernel. Backward works in place.
func (x *Tensor) CausalSoftmax() *Tensor {
	s := x.s
	n := s.record(x)
	out := s.op("megatron::causal_softmax", x).makes(dense(x))
	savedOut := n.save(out)
	return n.define(out, func(g *Tensor) grads {
		return grads{s.op("megatron::causal_softmax_backward_", g, savedOut.get()).overwrites(g)}
	})
}

// ParallelCrossEntropy returns the loss of each position, from logits whose vocabulary the
// ranks share. Without Transformer Engine's kernel it works in place on an fp32 copy, or before
// release 0.8, which goes with PyTorch 2.4, on a second one.
func ParallelCrossEntropy(logits, labels *Tensor) *Tensor {
	s := logits.s
	if s.InEngine("loss") {
		return engineCrossEntropy(logits, labels)
	}
	shared := func(rows *Tensor) *Tensor {
		if s.ranks == 1 {
			return rows
		}
		return exchange{kind: graph.AllReduce, axis: topology.TP}.run(rows)
	}
	n, x := s.record(logits), logits.detached().Float()
	if largest := shared(x.Max(true)); s.Config().TorchAtLeast(2, 4) {
		x = x.inPlace("sub_.Tensor", largest)
	} else {
		defer Keep(x)
		x = x.Sub(largest)
	}
	predicted := shared(x.Gather(-1, labels.Unsqueeze(-1)))
	x = s.op("exp_", x).overwrites(x)
	sum := shared(x.Sum(true, -1))
	losses := sum.unary("log").Sub(predicted)
	softmax := n.save(x.inPlace("div_.Tensor", sum))
	Keep(logits)
	return n.define(losses, func(g *Tensor) grads { return grads{softmax.get().MulInPlace(g)} })
}

// Reduced is Scattered under sequence parallelism, and otherwise an all-reduce in place.
func (x *Tensor) Reduced() *Tensor {
	if x.s.ranks == 1 || x.s.SplitsSequence() {
		return x.Scattered(0)
	}
	return x.s.record(x).define(exchange{kind: graph.AllReduce, axis: topology.TP}.run(x), unchanged)
}
