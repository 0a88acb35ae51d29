package hf

import "github.com/stepcast/stepcast/internal/nn"

// plainRecurrence reports whether linear attention and state-space layers run the library's own code,
// and not the fused kernels that users install.
func plainRecurrence(s *nn.State) bool { return eager(s) || !s.CUDA() }

// mixerOf makes a mixer of a layer that needs neither positions nor a mask.
func mixerOf(l nn.Layer) mixer {
	return func(x *nn.Tensor, _ pass) attended { return attended{out: l.Forward(x)} }
}

// shortFilter is a causal convolution of a few taps along each channel of [batch, channels, length].
type shortFilter struct{ weight, bias *nn.Tensor }

func newShortFilter(parent *nn.Module, name string, channels, taps int, bias bool) shortFilter {
	var f shortFilter
	f.weight, f.bias = nn.Filter{In: channels, Out: channels, Groups: channels, Kernel: []int{taps}, Bias: bias}.Parameters(parent.Child(name, "Conv1d"))
	if f.weight.Sharded(0); bias {
		f.bias.Sharded(0)
	}
	return f
}

// plain pads both ends, and cuts off what lies in the future.
func (f shortFilter) plain(x *nn.Tensor) *nn.Tensor {
	taps := f.weight.Size(2)
	filter := nn.Filter{Groups: f.weight.Size(0), Kernel: []int{taps}, Padding: taps - 1}
	return filter.Apply(x.To(f.weight.DType()), f.weight.Squeeze(1).Unsqueeze(1), f.bias).Slice(2, 0, x.Size(2))
}

func (f shortFilter) withSiLU(x *nn.Tensor) *nn.Tensor {
	if plainRecurrence(x.State()) {
		return f.plain(x).SiLU().To(x.DType())
	}
	return nn.CausalConv(x, f.weight.Squeeze(1), f.bias)
}

// lfm2 has gated short convolutions in place of attention in most layers.
func lfm2(c config) *decoder {
	d := c.decoder(decoder{prefix: "Lfm2", vocabulary: 65536, width: 2560, mlpWidth: 12288, layers: 32, heads: 32, kvHeads: 8, tied: true})
	d.tied, d.mlpWidth = c.Flag("tie_embedding", d.tied), c.Size("block_ff_dim", d.mlpWidth)
	if c.Flag("block_auto_adjust_ff_dim", true) {
		if d.mlpWidth = max(2*d.mlpWidth/3, 1); !c.Null("block_ffn_dim_multiplier") {
			multiple := c.Size("block_multiple_of", 256)
			d.mlpWidth = (int(c.ratio("block_ffn_dim_multiplier", 1)*float64(d.mlpWidth)) + multiple - 1) / multiple * multiple
		}
	}
	d.names.norm, d.names.out, d.projections = "embedding_norm", "out_proj", normedProjections("_layernorm")
	attends := c.listedLayers("full_attn_idxs", not(noLayer))
	d.mixer = either(c.layersOfType("conv", d.layers, not(attends)), gatedConvolution(c.Size("conv_L_cache", 3), c.Flag("conv_bias", false)), rotaryAttention)
	d.mlp = func(layer *nn.Module, d *decoder, _ int) nn.Layer {
		return d.gated(d.mlpWidth).named(layer.Child("feed_forward", "Lfm2MLP"), "w1", "w3", "w2")
	}
	d.wiring = func(layer *nn.Module, d *decoder, mix mixer, mlp nn.Layer) layerBody {
		return serial{beforeMixer: d.newNorm(layer, "operator_norm", d.width), beforeMLP: d.newNorm(layer, "ffn_norm", d.width)}.join(mix, mlp)
	}
	return d
}

func gatedConvolution(taps int, bias bool) mixerPart {
	return func(layer *nn.Module, d *decoder, _ int) mixer {
		m := layer.Child("conv", d.prefix+"ShortConv")
		filter := newShortFilter(m, "conv", d.width, taps, bias)
		in, out := m.SplitLinear("in_proj", d.width, 3*d.width, bias, nn.Columns), m.SplitLinear("out_proj", d.width, d.width, bias, nn.Rows)
		return mixerOf(m.Layer(func(x *nn.Tensor) *nn.Tensor {
			parts := in.Forward(x).Transpose(-1, -2).Chunk(3, -2)
			filtered := filter.plain(parts[0].Mul(parts[2])).To(parts[0].DType())
			defer nn.Keep(parts[0], filtered)
			return out.Forward(parts[1].Mul(filtered).Transpose(-1, -2).Contiguous())
		}))
	}
}

// ratio reads a positive factor.
func (c config) ratio(key string, fallback float64) float64 {
	return c.Number(key, fallback, "a number from 0.01 to 64", func(v float64) bool { return v >= 0.01 && v <= 64 })
}
