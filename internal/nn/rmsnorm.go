package nn

import "github.com/stepcast/stepcast/graph"

// RMSNorm creates a torch.nn.RMSNorm over the last dimension. It is one kernel on
// a GPU from PyTorch 2.9, and a chain of elementwise operators otherwise.
func (m *Module) RMSNorm(name string, width int) Layer {
	l := m.Child(name, "RMSNorm")
	weight := l.Parameter("weight", width)
	return l.Layer(func(x *Tensor) *Tensor { return x.RMSNorm(weight) })
}

// RMSNorm is torch.nn.functional.rms_norm over the last dimension.
func (x *Tensor) RMSNorm(weight *Tensor) *Tensor {
	if x.s.CUDA() && x.s.Config().TorchAtLeast(2, 9) {
		return x.raised().Contiguous().fusedRMSNorm(weight)
	}
	return x.unfusedRMSNorm(weight)
}

func (x *Tensor) fusedRMSNorm(weight *Tensor) *Tensor {
	s, width := x.s, []int{x.Size(-1)}
	n := s.record(x, weight)
	savedX, savedWeight := n.save(x), n.save(weight)
	out := s.op("_fused_rms_norm", x, width, weight, normEpsilon).makesAll(dense(x), graph.Dense(graph.Float32, x.ShapeWith(1)...))
	rstd := n.save(out[1])
	return n.define(out[0], func(g *Tensor) grads {
		mask, results := n.wanted(x, weight)
		return s.op("_fused_rms_norm_backward", g, savedX.get(), width, rstd.get(), savedWeight.get(), mask).makesAll(results...)
	})
}

// unfusedRMSNorm computes in fp32, except up to PyTorch 2.5.
func (x *Tensor) unfusedRMSNorm(weight *Tensor) *Tensor {
	s, wide := x.s, x
	upcasts := s.Config().TorchAtLeast(2, 6)
	if upcasts {
		wide = x.Float()
	}
	squares := wide.Pow(2)
	mean := squares.Mean(true, x.Dim()-1)
	scale := s.record(mean).define(mean.inPlace("add_.Scalar", normEpsilon), unchanged).Rsqrt()
	Keep(squares)
	out := wide.Mul(scale).Mul(weight)
	if upcasts {
		out = out.To(x.DType())
	}
	Keep(wide, scale)
	return out
}
