package nn

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/topology"
)

// cudnnAttention is cuDNN's kernel, called by a library other than PyTorch.
const cudnnAttention = "cudnn::attention"

// engineKernels are Transformer Engine's (transformer_engine/pytorch, release 2).
type engineKernels struct{ Kernels }

func withEngine(below Kernels, c graph.Config) Kernels {
	if c.Kernels == "te" {
		return engineKernels{below}
	}
	return below
}

// InEngine reports whether Transformer Engine replaces a part, and notes that it is there.
func (s *State) InEngine(part string) bool {
	c := &s.g.Config
	if c.Kernels != "te" || len(c.FusedOps) > 0 && !slices.Contains(c.FusedOps, part) {
		return false
	}
	s.needGPU("kernels", ampere)
	s.Honour("kernels")
	s.Honour("fused " + part)
	return true
}

// engineUsesCuDNN is get_attention_backend's choice: cuDNN from Hopper on, and flash-attn before.
func (s *State) engineUsesCuDNN() bool { return s.Config().Kernels == "te" && s.g.Target.SM >= hopper }

func (k engineKernels) Norm(n Norm) *Tensor {
	if !n.X.s.InEngine("norm") {
		return k.Kernels.Norm(n)
	}
	return n.X.FusedRMSNorm(n.Weight)
}

func (k engineKernels) Rotary(r Rotary) (query, key *Tensor) {
	if !r.Query.s.InEngine("rope") {
		return k.Kernels.Rotary(r)
	}
	rotate := func(x *Tensor) *Tensor { return x.Transpose(1, 2).FusedRotary().Transpose(1, 2) }
	return rotate(r.Query), rotate(r.Key)
}

func (k engineKernels) Gated(g Gated) *Tensor {
	s := g.X.s
	if !s.InEngine("mlp") {
		return k.Kernels.Gated(g)
	}
	gate, up := g.Gate.Forward(g.X), g.Up.Forward(g.X)
	n := s.record(gate, up)
	out := s.op("te::glu", gate, up).makes(dense(gate))
	savedGate, savedUp := n.save(gate), n.save(up)
	return n.define(out, func(g *Tensor) grads {
		return s.op("te::glu_backward", g, savedGate.get(), savedUp.get()).makesAll(dense(gate), dense(up))
	})
}

// Linear leaves the head alone, as the library's users do.
func (k engineKernels) Linear(m *Module, p Projection) func(*Tensor) *Tensor {
	if m.s.g.Modules[m.index].Parent == 0 || m.s.frozen || quantizes(m.s.Config()) || !m.s.InEngine("linear") {
		return k.Kernels.Linear(m, p)
	}
	l := newFusedLinear(m, p)
	l.split = Whole // the layer's owner adds the collectives
	return l.forward
}

// Attention is DotProductAttention, which only Megatron's layers call.
func (k engineKernels) Attention(a Attention) *Tensor {
	s := a.Query.s
	c := s.Config()
	if c.Framework != "megatron" || s.FlashAttention() || !a.Query.DType().IsHalf() {
		return k.Kernels.Attention(a)
	}
	if s.Honour("attention"); !s.training {
		a.Dropout = 0
	}
	if s.engineUsesCuDNN() || c.Attention == "cudnn" {
		return a.skipping(cudnnAttention, s.patterns[a.Mask])
	}
	return a.skipping("flash_attn::attention", s.patterns[a.Mask])
}

func (k engineKernels) Loss(l LanguageLoss) *Tensor {
	if !l.Hidden.s.InEngine("loss") {
		return k.Kernels.Loss(l)
	}
	logits := l.Logits(l.Hidden)
	_, labels := shifted(logits, l.Labels, false)
	return engineCrossEntropy(logits, labels).MeanAll()
}

// engineCrossEntropy is parallel_cross_entropy, the loss of each position. Forward writes the
// gradient over the logits, and backward scales that.
func engineCrossEntropy(logits, labels *Tensor) *Tensor {
	s := logits.s
	n := s.record(logits)
	statistics := s.op("te::online_softmax", logits, labels).makes(graph.Dense(graph.Float32, 3*int(labels.desc.Elements())))
	if s.splitLogits {
		statistics = exchange{kind: graph.AllGather, axis: topology.TP}.run(statistics)
	}
	losses := s.Zeros(graph.Float32, labels.Shape()...)
	gradient := n.save(s.op("te::cross_entropy_", logits, statistics, losses).overwrites(logits))
	return n.define(losses, func(g *Tensor) grads {
		return grads{s.op("te::scale_rows_", gradient.get(), g).overwrites(gradient.get())}
	})
}

// FusedRMSNorm is one kernel each way, which keeps only its input and a scale for each row.
func (x *Tensor) FusedRMSNorm(weight *Tensor) *Tensor {
	s := x.s
	s.InEngine("norm")
	x = x.Contiguous()
	n := s.record(x, weight)
	out := s.op("te::rms_norm", x, weight).makesAll(dense(x), graph.Dense(graph.Float32, x.ShapeWith(1)...))
	savedX, scale := n.save(x), n.save(out[1])
	return n.define(out[0], func(g *Tensor) grads {
		g = g.Contiguous()
		return s.op("te::rms_norm_backward", g, savedX.get(), weight, scale.get()).makesAll(dense(x), dense(weight))
	})
}

// FusedRotary rotates x in one kernel, which reads any layout and keeps nothing.
func (x *Tensor) FusedRotary() *Tensor {
	x.s.InEngine("rope")
	turn := func(x *Tensor) *Tensor { return x.s.op("te::rope", x).makes(dense(x)) }
	return x.s.record(x).define(turn(x), func(g *Tensor) grads { return grads{turn(g)} })
}

// Permuted copies each row of a matrix to its places among that many rows, or sums the copies
// back into fewer (permutation.py).
func (x *Tensor) Permuted(rows int) *Tensor {
	move := func(x *Tensor, rows int) *Tensor {
		return x.s.op("te::permute", x, rows).makes(graph.Dense(x.DType(), rows, x.Size(1)))
	}
	return x.s.record(x).define(move(x, rows), func(g *Tensor) grads { return grads{move(g, x.Size(0))} })
}
