package diffusion

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// rotation holds the rotary embedding, as [tokens, head size] in fp32.
type rotation struct{ cos, sin *nn.Tensor }

// rotation computes the angles of each token's coordinates, in fp64.
func (f Flux) rotation(ids *nn.Tensor) rotation {
	var cos, sin []*nn.Tensor
	coordinates := ids.Float()
	for axis, size := range f.Axes {
		rates := ids.State().Ramp(graph.Float64, size/2).DivScalar(float64(size)).InversePower(maxPeriod).DivScalar(1)
		angles := coordinates.Index(nn.All, nn.At(axis)).View(-1, 1).Mul(rates)
		cos, sin = append(cos, angles.Cos().RepeatEach(2).Float()), append(sin, angles.Sin().RepeatEach(2).Float())
	}
	return rotation{nn.Cat(-1, cos...), nn.Cat(-1, sin...)}
}

// apply rotates the pairs of neighbours in x, which is [batch, tokens, heads, head size].
func (r rotation) apply(x *nn.Tensor) *nn.Tensor {
	cos, sin := r.cos.Index(nn.NewAxis, nn.All, nn.NewAxis, nn.All), r.sin.Index(nn.NewAxis, nn.All, nn.NewAxis, nn.All)
	parts := x.Reshape(x.ShapeWith(-1, 2)...).Unbind(-1)
	turned := nn.Stack(-1, parts[1].Neg(), parts[0]).Flatten(3)
	defer nn.Keep(x, turned)
	return x.Float().Mul(cos).Add(turned.Float().Mul(sin)).To(x.DType())
}

// attend rotates t's query and key, and returns attention's result as [batch, tokens, width].
func (r rotation) attend(t *qkv) *nn.Tensor {
	t[0], t[1] = r.apply(t[0]), r.apply(t[1])
	swap := func(x *nn.Tensor) *nn.Tensor { return x.Permute(0, 2, 1, 3) }
	return swap(t.each(swap).attend()).Flatten(2).To(t[0].DType())
}

// newHeadNorms returns the function that splits the heads off and normalises query and key.
func (f Flux) newHeadNorms(m *nn.Module, prefix string) func(qkv) qkv {
	query, key := m.RMSNorm(prefix+"q", f.headSize()), m.RMSNorm(prefix+"k", f.headSize())
	return func(t qkv) qkv {
		t = t.each(func(x *nn.Tensor) *nn.Tensor { return x.View(x.ShapeWith(f.Heads, -1)...) })
		return qkv{query.Forward(t[0]), key.Forward(t[1]), t[2]}
	}
}

// finite clips fp16 to its largest value.
func finite(x *nn.Tensor) *nn.Tensor {
	const largest = 65504
	if x.DType() != graph.Float16 {
		return x
	}
	return x.Clip(-largest, largest)
}

// A fluxBlock advances both streams, given the embedded timestep and pooled text.
type fluxBlock func(x streams, condition *nn.Tensor, r rotation) streams

// newDoubleBlock creates a block in which each stream has its own weights.
func (f Flux) newDoubleBlock(list *nn.Module, name string, _ int) fluxBlock {
	m, width := list.Child(name, "FluxTransformerBlock"), f.width()
	imageNorm, textNorm := newStreamNorm(m, "norm1", width), newStreamNorm(m, "norm1_context", width)
	attention, imageMLP, textMLP := f.newDoubleAttention(m), newStreamMLP(m, "", width), newStreamMLP(m, "_context", width)
	return func(x streams, condition *nn.Tensor, r rotation) streams {
		return jointBlock(m, x, func(x streams) streams {
			image, text := imageNorm(x.image, condition), textNorm(x.text, condition)
			attended := attention(streams{image.normed, text.normed}, r)
			imageOut, imageHeld := imageMLP.forwardImage(x.image, attended.image, image)
			textOut, textHeld := textMLP.forwardText(x.text, attended.text, text)
			defer nn.Keep(append(append(imageHeld, textHeld...), attended.image, attended.text)...)
			return streams{imageOut, finite(textOut)}
		}, condition, r.cos, r.sin)
	}
}

func (f Flux) newDoubleAttention(block *nn.Module) func(streams, rotation) streams {
	m, width := block.Child("attn", "FluxAttention"), f.width()
	imageHeads, imageIn, imageOut := f.newHeadNorms(m, "norm_"), newProjections(m, width, width, true), newOutput(m, width)
	textHeads, textIn, textOut := f.newHeadNorms(m, "norm_added_"), newTextProjections(m, width), m.Linear("to_add_out", width, width, true)
	return func(x streams, r rotation) streams {
		return jointLayer(m, x, func(x streams) streams {
			image, text := imageIn.forward(x.image, x.image), textIn.forward(x.text, x.text)
			image, text = imageHeads(image), textHeads(text)
			both := text.joined(1, image)
			parts := r.attend(&both).SplitSizes([]int{x.text.Size(1), x.image.Size(1)}, 1)
			defer nn.Keep(append(both[:], text[:]...)...)
			return streams{imageOut.Forward(parts[1]), textOut.Forward(parts[0])}
		}, r.cos, r.sin)
	}
}

// newSingleBlock creates a block that runs attention and an MLP side by side on the joined streams.
func (f Flux) newSingleBlock(list *nn.Module, name string, _ int) fluxBlock {
	m, width := list.Child(name, "FluxSingleTransformerBlock"), f.width()
	norm := newAdaptiveNorm(m.Child("norm", "AdaLayerNormZeroSingle"), width, 1)
	up, activation := m.Linear("proj_mlp", width, mlpRatio*width, true), m.Child("act_mlp", "GELU").Layer((*nn.Tensor).GELUTanh)
	out, attention := m.Linear("proj_out", (1+mlpRatio)*width, width, true), f.newSingleAttention(m)
	return func(x streams, condition *nn.Tensor, r rotation) streams {
		return jointBlock(m, x, func(x streams) streams {
			all, length := nn.Cat(1, x.text, x.image), x.text.Size(1)
			n := norm(all, condition)
			fed := activation.Forward(up.Forward(n.normed))
			attended := attention(n.normed, r)
			defer nn.Keep(all, n.normed, n.gate, fed, attended)
			h := nn.Cat(2, attended, fed)
			rebind(&h, n.gate.Unsqueeze(1).Mul(out.Forward(h)))
			h = finite(all.Add(h))
			text := h.Index(nn.All, nn.Span(0, length))
			return streams{h.Index(nn.All, nn.Span(length, nn.End)), text}
		}, condition, r.cos, r.sin)
	}
}

func (f Flux) newSingleAttention(block *nn.Module) func(*nn.Tensor, rotation) *nn.Tensor {
	m := block.Child("attn", "FluxAttention")
	heads, in := f.newHeadNorms(m, "norm_"), newProjections(m, f.width(), f.width(), true)
	return func(x *nn.Tensor, r rotation) *nn.Tensor {
		return nn.Call(m, x, func(x *nn.Tensor) *nn.Tensor {
			t := heads(in.forward(x, x))
			out := r.attend(&t)
			nn.Keep(t[:]...)
			return out
		}, r.cos, r.sin)
	}
}
