package diffusion

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

// MMDiT holds the sizes of Stable Diffusion 3's transformer, which trains alone
// on random latents and text embeddings.
type MMDiT struct {
	Layers, Heads, HeadSize, Latents, TextWidth, PooledWidth int
	Positions                                                int // the most patches along one side
}

const (
	patch       = 2 // latents along the side of one token
	mmditStride = 8 // pixels for each latent along one side
)

// MMDiTMedium returns the sizes of Stable Diffusion 3 medium.
func MMDiTMedium() MMDiT {
	return MMDiT{Layers: 24, Heads: 24, HeadSize: 64, Latents: 16, TextWidth: 4096, PooledWidth: 2048, Positions: 192}
}

func (d MMDiT) width() int { return d.Heads * d.HeadSize }

// Model returns the workload.
func (d MMDiT) Model() spec.Model {
	return spec.Model{
		Define: d.define, Defaults: graph.Config{Image: usualImage}, Unused: []string{"kv_cache", "transformers"},
		Checkpoint: []string{"JointTransformerBlock"}, WeightDecay: spec.WeightDecay,
		Step: "mmdit", Networks: []spec.Network{{Library: "diffusers", Class: "SD3Transformer2DModel", Config: map[string]any{
			"num_layers": d.Layers, "num_attention_heads": d.Heads, "attention_head_dim": d.HeadSize,
			"in_channels": d.Latents, "out_channels": d.Latents, "joint_attention_dim": d.TextWidth,
			"caption_projection_dim": d.width(), "pooled_projection_dim": d.PooledWidth, "pos_embed_max_size": d.Positions,
		}}},
	}
}

func (d MMDiT) define(s *nn.State) func() *nn.Tensor {
	batch, side := s.Config().Batch, sideIn(s, mmditStride*patch)
	if side > d.Positions {
		nn.Fail("image must be at most %d, the size that the model's positions cover, not %d",
			d.Positions*mmditStride*patch, s.Config().Image)
	}
	m := s.Root("SD3Transformer2DModel")
	embedPatches, embedCondition := d.newPatchEmbed(m, side), newCondition(m, d.PooledWidth, d.width())
	embedText := m.Linear("context_embedder", d.TextWidth, d.width(), true)
	blocks := nn.List(m, "transformer_blocks", d.Layers, d.newBlock)
	norm, out := newFinalNorm(m, "norm_out", d.width()), m.Linear("proj_out", d.width(), patch*patch*d.Latents, true)

	latents, target := s.Images(d.Latents, patch*side), s.Images(d.Latents, patch*side)
	text, pooled := sampleInput(s, s.DType(), s.Config().Seq, d.TextWidth), sampleInput(s, s.DType(), d.PooledWidth)
	timesteps := sampleInput(s, graph.Int64)
	model := m.Layer(func(latents *nn.Tensor) *nn.Tensor {
		image, condition := embedPatches.Forward(latents), embedCondition(timesteps, pooled)
		x := streams{image, embedText.Forward(text)}
		for _, block := range blocks {
			x = block(x, condition)
		}
		defer nn.Keep(condition)
		patches := out.Forward(norm(x.image, condition)).Reshape(batch, side, side, patch, patch, d.Latents)
		return patches.Permute(0, 5, 1, 3, 2, 4).Reshape(latents.Shape()...)
	})
	return func() *nn.Tensor { return loss(model.Forward(latents), target) }
}

// newPatchEmbed adds to side² patches the middle of a fixed table of positions.
func (d MMDiT) newPatchEmbed(root *nn.Module, side int) nn.Layer {
	m := root.Child("pos_embed", "PatchEmbed")
	table := m.Buffer("pos_embed", m.State().DType(), 1, d.Positions*d.Positions, d.width())
	project := m.Conv2d("proj", nn.Conv{In: d.Latents, Out: d.width(), Kernel: patch, Stride: patch, Bias: true})
	margin := (d.Positions - side) / 2
	middle := nn.Span(margin, margin+side)
	return m.Layer(func(latents *nn.Tensor) *nn.Tensor {
		x := project.Forward(latents).Flatten(2).Transpose(1, 2)
		positions := table.Reshape(1, d.Positions, d.Positions, -1).Index(nn.All, middle, middle, nn.All).Reshape(1, -1, d.width())
		defer nn.Keep(x, positions)
		return x.Add(positions).To(x.DType())
	})
}

func (d MMDiT) newBlock(list *nn.Module, name string, i int) func(x streams, condition *nn.Tensor) streams {
	m, last := list.Child(name, "JointTransformerBlock"), i == d.Layers-1 // the last block drops the text
	imageNorm := newStreamNorm(m, "norm1", d.width())
	var textNorm adaptiveNorm
	if last {
		norm := newFinalNorm(m, "norm1_context", d.width())
		textNorm = func(x, condition *nn.Tensor) modulated { return modulated{normed: norm(x, condition)} }
	} else {
		textNorm = newStreamNorm(m, "norm1_context", d.width())
	}
	attention, imageMLP := d.newAttention(m, last), newStreamMLP(m, "", d.width())
	var textMLP streamMLP
	if !last {
		textMLP = newStreamMLP(m, "_context", d.width())
	}
	return func(x streams, condition *nn.Tensor) streams {
		return jointBlock(m, x, func(x streams) (out streams) {
			image, text := imageNorm(x.image, condition), textNorm(x.text, condition)
			attended := attention(streams{image.normed, text.normed})
			var held []*nn.Tensor
			out.image, held = imageMLP.forwardImage(x.image, attended.image, image)
			defer nn.Keep(held...)
			if last {
				nn.Keep(text.normed, attended.text)
				return out
			}
			out.text, held = textMLP.forwardText(x.text, attended.text, text)
			nn.Keep(held...)
			return out
		}, condition)
	}
}

func (d MMDiT) newAttention(block *nn.Module, dropsText bool) func(streams) streams {
	m, width := block.Child("attn", "Attention"), d.width()
	imageIn, textIn, imageOut := newProjections(m, width, width, true), newTextProjections(m, width), newOutput(m, width)
	var textOut nn.Layer
	if !dropsText {
		textOut = m.Linear("to_add_out", width, width, true)
	}
	return func(x streams) streams {
		return jointLayer(m, x, func(x streams) streams {
			image := imageIn.forward(x.image, x.image).splitHeads(d.Heads)
			text := textIn.forward(x.text, x.text).splitHeads(d.Heads)
			both := image.joined(2, text)
			defer nn.Keep(append(both[:], text[:]...)...)
			all, length := mergeHeads(both.attend()), x.image.Size(1)
			out := streams{all.Index(nn.All, nn.Span(0, length)), all.Index(nn.All, nn.Span(length, nn.End))}
			if !dropsText {
				out.text = textOut.Forward(out.text)
			}
			out.image = imageOut.Forward(out.image)
			return out
		})
	}
}
