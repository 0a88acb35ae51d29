package megatron

import "github.com/stepcast/stepcast/internal/nn"

// This file has what Megatron runs where Transformer Engine doesn't. That depends on its
// release, which is taken to be as old as PyTorch's: Megatron Core 0.5 goes with PyTorch 2.2,
// 0.8 with 2.4, and 0.13 with 2.8.

// legacy reports whether the layers are those of megatron/legacy/model/transformer.py, the only
// ones that call flash-attn without Transformer Engine.
func legacy(s *nn.State) bool { return s.FlashAttention() && s.Config().Kernels != "te" }

// rmsNorm is torch.nn.RMSNorm (transformer/torch_norm.py), and before PyTorch had that,
// model/rms_norm.py.
func rmsNorm(m *nn.Module, width int) nn.Layer {
	const epsilon = 1e-5
	s, weight := m.State(), m.Parameter("weight", width)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		switch {
		case s.InEngine("norm"):
			return x.FusedRMSNorm(weight)
		case s.Config().TorchAtLeast(2, 4):
			return x.RMSNorm(weight)
		}
		wide := x.Float()
		return wide.Mul(wide.Pow(2).Mean(true, -1).AddScalar(epsilon).Rsqrt()).To(x.DType()).Mul(weight)
	})
}

// swiGLU is fusions/fused_bias_swiglu.py, which came with release 0.5. Written out, it keeps
// the gate's activation too.
func swiGLU(x *nn.Tensor) *nn.Tensor {
	if s := x.State(); s.InEngine("mlp") || !legacy(s) && s.Config().TorchAtLeast(2, 2) {
		return x.SwiGLU(nil)
	}
	halves := x.Chunk(2, -1)
	return halves[0].SiLU().Mul(halves[1])
}

// rotated is apply_rotary_pos_emb. Releases 0.5 to 0.12 could take the fused kernel from Apex.
func rotated(x *nn.Tensor) *nn.Tensor {
	s := x.State()
	if c := s.Config(); s.InEngine("rope") || c.TorchAtLeast(2, 2) && !c.TorchAtLeast(2, 8) {
		return x.FusedRotary()
	}
	cos, sin := x.RotaryTables()
	halves := x.Chunk(2, -1)
	return x.Mul(cos).Add(nn.Cat(-1, halves[1].Neg(), halves[0]).Mul(sin)).Clone() // a cat with the features that don't rotate
}

// repeated gives each query head its own copy of a key or value, [length, batch, groups, head size].
func repeated(x *nn.Tensor, heads int) *nn.Tensor {
	length, batch, groups, size := x.Size(0), x.Size(1), x.Size(2), x.Size(3)
	return x.Unsqueeze(3).Expand(length, batch, groups, heads/groups, size).Contiguous().View(length, batch, heads, size)
}
