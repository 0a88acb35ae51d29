package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// mamba2 has one block in each layer: a state-space mixer, and no MLP.
func mamba2(c config) []class {
	d := &decoder{
		prefix: "Mamba2", layerClass: "Mamba2Block", names: decoderNames{model: "backbone", embeddings: "embeddings", layers: "layers", norm: "norm_f"},
		vocabulary: c.Size("vocab_size", 32768), width: c.Size("hidden_size", 4096), layers: c.Layers("num_hidden_layers", 64),
		tied: c.Flag("tie_word_embeddings", false), embeddings: plainEmbeddings, norm: rmsNorm(llamaNorm), logits: (*nn.Tensor).Float,
		mlp: func(*nn.Module, *decoder, int) nn.Layer { return nil },
	}
	d.setWindow(0)
	m := mamba{
		sizes: nn.StateSpace{
			Heads: c.Size("num_heads", 128), HeadSize: c.Size("head_dim", 64), Groups: c.Size("n_groups", 8),
			StateSize: c.Size("state_size", 128), Chunk: c.Size("chunk_size", 256),
		},
		taps: c.Size("conv_kernel", 4), bias: c.Flag("use_bias", false), convBias: c.Flag("use_conv_bias", true),
	}
	if inner := int(c.ratio("expand", 2) * float64(d.width)); inner != m.sizes.Heads*m.sizes.HeadSize {
		c.Fail("num_heads", "num_heads × head_dim must be expand × hidden_size, which is %d", inner)
	}
	if name := c.Text("hidden_act", "silu"); name != "silu" && name != "swish" {
		c.Unmodelled("hidden_act", "Mamba 2 is modelled only with silu")
	}
	c.Quotient("num_heads", m.sizes.Heads, "n_groups", m.sizes.Groups)
	d.mixer, d.wiring = m.mixer, mambaWiring(c.Flag("residual_in_fp32", true))
	lm := d.languageModel()
	lm.backbone = func(m *nn.Module) backbone { // the head takes its input in the weights' type
		b := d.backbone(m)
		return backbone{b.embeddings, func(ids *nn.Tensor, cache *kvCache) *nn.Tensor { return b.forward(ids, cache).To(m.State().DType()) }}
	}
	classes := lm.classes(c)[:2] // the library has no classifier on it
	for i := range classes {
		classes[i].model.Unused = append(classes[i].model.Unused, "kv_cache")
	}
	return classes
}

func mambaWiring(floatResidual bool) wiring {
	return func(layer *nn.Module, d *decoder, mix mixer, _ nn.Layer) layerBody {
		norm := d.newNorm(layer, "norm", d.width)
		return func(x *nn.Tensor, p pass) *nn.Tensor {
			normed := norm.Forward(x.To(x.State().DType()))
			if floatResidual {
				x = x.Float()
			}
			return x.Add(mix(normed, p).out)
		}
	}
}

type mamba struct {
	sizes          nn.StateSpace
	taps           int
	bias, convBias bool
}

func (a mamba) mixer(layer *nn.Module, d *decoder, _ int) mixer {
	m, space := layer.Child("mixer", "Mamba2Mixer"), a.sizes
	s, inner := m.State(), space.Heads*space.HeadSize
	channels := inner + 2*space.Groups*space.StateSize
	filter := newShortFilter(m, "conv1d", channels, a.taps, a.convBias)
	in := m.SplitLinear("in_proj", d.width, inner+channels+space.Heads, a.bias, nn.Columns)
	perHead := func(name string) *nn.Tensor { return m.Parameter(name, space.Heads).Sharded(0) }
	rate, norm := perHead("A_log"), m.Child("norm", "MambaRMSNormGated")
	space.StepBias, space.Skip, space.NormWeight = perHead("dt_bias"), perHead("D"), norm.Parameter("weight", inner).Sharded(0)
	// The fused kernel takes the output's weight itself, so no adapter or other kernel can wrap that layer.
	projection := m.Child("out_proj", "Linear")
	if space.OutWeight = projection.Parameter("weight", d.width, inner).Sharded(1); a.bias {
		space.OutBias = projection.Parameter("bias", d.width)
	}
	out := projection.AsLinear(space.OutWeight, space.OutBias)
	space.Heads, space.Groups = s.Share("state-space heads", space.Heads), s.Share("state-space groups", space.Groups)
	return mixerOf(m.Layer(func(x *nn.Tensor) *nn.Tensor {
		projected, space := in.Forward(x), space
		space.Decay, space.ConvWeight, space.ConvBias = rate.Float().Exp().Neg(), filter.weight.Squeeze(1), filter.bias
		if s.Training() && !plainRecurrence(s) {
			return space.Fused(projected).Summed()
		}
		var scanned *nn.Tensor
		parts := space.Split(projected)
		if plainRecurrence(s) {
			filtered := filter.withSiLU(parts[1].Transpose(1, 2)).Transpose(1, 2)
			defer nn.Keep(filtered)
			scanned = plainScan(space, space.Parts(filtered), parts[2])
		} else {
			scanned = space.Scan(parts[1], parts[2])
		}
		normed := nn.Call(norm, scanned, func(y *nn.Tensor) *nn.Tensor {
			return space.NormWeight.Mul(normalised(y.Float().Mul(parts[0].Float().SiLU())).To(y.DType()))
		}, parts[0])
		defer nn.Keep(projected, normed)
		return out.Forward(normed.To(x.DType())).Summed()
	}))
}

// plainScan is the library's own code, which forms every product of a chunk before it sums them.
func plainScan(space nn.StateSpace, parts []*nn.Tensor, steps *nn.Tensor) *nn.Tensor {
	batch, length := steps.Size(0), steps.Size(1)
	extra := (space.Chunk - length%space.Chunk) % space.Chunk
	pad := func(x *nn.Tensor) *nn.Tensor { return x.Pad(0, 0, 0, 0, 0, extra) }
	chunked := func(x *nn.Tensor) *nn.Tensor { return pad(x).Reshape(batch, -1, space.Chunk, x.Size(2), x.Size(3)) }
	matrix := func(x *nn.Tensor) *nn.Tensor {
		return repeatEachHead(x.View(batch, length, space.Groups, -1).Float(), space.Heads/space.Groups)
	}
	steps = steps.Add(space.StepBias.To(steps.DType())).Softplus().Clip(0, 1)
	x, write, read := parts[0].View(batch, length, space.Heads, -1).Float(), matrix(parts[1]), matrix(parts[2])
	skipped := space.Skip.Unsqueeze(-1).Mul(pad(x))
	x = x.Mul(steps.Unsqueeze(-1).Float())
	rates := space.Decay.Mul(steps.Float()).Pad(0, 0, 0, extra).Reshape(batch, -1, space.Chunk, space.Heads).Permute(0, 3, 1, 2)
	x, write, read = chunked(x), chunked(write), chunked(read)
	decay, within := rates.RunningSum(-1), segmentSums(rates).Exp()
	scores := read.Unsqueeze(3).Mul(write.Unsqueeze(2)).Sum(false, -1)
	weights := scores.Unsqueeze(-1).Mul(within.Permute(0, 2, 3, 4, 1).Unsqueeze(-1)).Sum(false, -1)
	near := weights.Unsqueeze(-1).Mul(x.Unsqueeze(2)).Sum(false, 3)
	decayed := write.Mul(decay.Slice(3, -1, nn.End).Sub(decay).Exp().Permute(0, 2, 3, 1).Unsqueeze(-1))
	states := decayed.Unsqueeze(-2).Mul(x.Unsqueeze(-1)).Sum(false, 2)
	states = nn.Cat(1, states.Slice(1, 0, 1).ZerosLike(), states)
	across := segmentSums(decay.Select(3, -1).Pad(1, 0)).Exp().Transpose(1, 3)
	states = across.Unsqueeze(-1).Unsqueeze(-1).Mul(states.Unsqueeze(2)).Sum(false, 1).Slice(1, 0, -1)
	growth, products := decay.Exp(), read.Unsqueeze(-2).Mul(states.Unsqueeze(2))
	far := products.Sum(false, -1).Mul(growth.Permute(0, 2, 3, 1).Unsqueeze(-1))
	defer nn.Keep(x, write, read, skipped, within, scores, weights, near, decayed, states, products, far)
	out := near.Add(far).Reshape(batch, -1, space.Heads, space.HeadSize).Add(skipped)
	return out.Index(nn.All, nn.Span(0, length)).Reshape(batch, length, -1)
}

// segmentSums returns, for each pair of positions of the last dimension, the sum of what lies between them.
func segmentSums(x *nn.Tensor) *nn.Tensor {
	size := x.Size(-1)
	outside := func() *nn.Tensor { return x.State().Ones(graph.Bool, size, size).Tril().Not() }
	return x.Unsqueeze(-1).Expand(x.ShapeWith(size, size)...).MaskedFill(outside(), 0).RunningSum(-2).MaskedFill(outside(), lowest)
}
