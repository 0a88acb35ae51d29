package vision

import (
	"math"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

// Swin holds the sizes of timm's Swin transformer. Each stage halves the side and doubles the width.
type Swin struct {
	Image, Window, Width int
	Depths               [4]int
}

const (
	swinPatch    = 4
	swinHeadSize = 32
	swinDropPath = 0.1 // timm's default: the share of samples that skip the last block
)

// Model returns the workload.
func (w Swin) Model() spec.Model {
	heads := w.Width / swinHeadSize
	model := classifier(spec.Network{Library: "timm", Class: "swin_tiny_patch4_window7_224", Config: map[string]any{
		"img_size": w.Image, "window_size": w.Window, "embed_dim": w.Width, "depths": w.Depths,
		"num_heads": []int{heads, 2 * heads, 4 * heads, 8 * heads},
	}}, "SwinTransformerBlock", w.define)
	model.Defaults.Image = w.Image
	return model
}

func (w Swin) define(s *nn.State) nn.Layer {
	if image := s.Config().Image; image != w.Image {
		nn.Fail("image must be %d, the size that the model's windows tile, not %d", w.Image, image)
	}
	m := s.Root("SwinTransformer")
	embed := m.Child("patch_embed", "PatchEmbed")
	project := embed.Conv2d("proj", nn.Conv{In: colors, Out: w.Width, Kernel: swinPatch, Stride: swinPatch, Bias: true})
	firstNorm := embed.LayerNorm("norm", w.Width)
	patches := embed.Layer(func(x *nn.Tensor) *nn.Tensor { return firstNorm.Forward(project.Forward(x).Permute(0, 2, 3, 1)) })
	stages, width := sequence(m, "layers", len(w.Depths), w.newStage), w.Width<<(len(w.Depths)-1)
	norm, head := m.LayerNorm("norm", width), m.Child("head", "ClassifierHead")
	classify := head.Linear("fc", width, classes, true)
	return m.Sequential(patches, stages, norm, head.Layer(func(x *nn.Tensor) *nn.Tensor { return classify.Forward(x.Mean(false, 1, 2)) }))
}

func (w Swin) newStage(stages *nn.Module, name string, stage int) nn.Layer {
	m := stages.Child(name, "SwinTransformerStage")
	side, width := w.Image/swinPatch>>stage, w.Width<<stage
	var layers []nn.Layer
	if stage > 0 {
		layers = append(layers, patchMerging(m, width/2))
	}
	return m.Sequential(append(layers, sequence(m, "blocks", w.Depths[stage], func(blocks *nn.Module, name string, i int) nn.Layer {
		b := swinBlock{side: side, width: width, window: min(w.Window, side), shifted: i%2 == 1 && side > w.Window}
		if stage > 0 || i > 0 { // the rate rises from 0 along the blocks
			b.dropPath = swinDropPath
		}
		return b.fill(blocks.Child(name, "SwinTransformerBlock"))
	}))...)
}

// patchMerging joins each square of four tokens.
func patchMerging(stage *nn.Module, width int) nn.Layer {
	m := stage.Child("downsample", "PatchMerging")
	reduce := nn.Sequence(m.LayerNorm("norm", 4*width), m.Linear("reduction", 4*width, 2*width, false))
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		half := x.Size(1) / 2
		return reduce(x.Pad(0, 0, 0, 0, 0, 0).Reshape(x.Size(0), half, 2, half, 2, width).Permute(0, 1, 3, 4, 2, 5).Flatten(3))
	})
}

type swinBlock struct {
	side, width, window int
	shifted             bool
	dropPath            float64
}

func (b swinBlock) fill(m *nn.Module) nn.Layer {
	var mask *nn.Tensor
	if across, area := b.side/b.window, b.window*b.window; b.shifted {
		mask = m.TransientBuffer("attn_mask", m.State().DType(), across*across, area, area)
	}
	firstNorm, attention := m.LayerNorm("norm1", b.width), b.newAttention(m, mask)
	mlp := nn.Sequence(m.LayerNorm("norm2", b.width), newMLP(m, b.width, mlpRatio*b.width))
	m.Vary(b)
	return m.Block(func(x *nn.Tensor) *nn.Tensor {
		flat := x.Add(b.inWindows(attention, firstNorm.Forward(x)).DropPath(b.dropPath)).Reshape(x.Size(0), -1, b.width)
		return flat.Add(mlp(flat).DropPath(b.dropPath)).Reshape(x.Shape()...)
	})
}

// inWindows cuts [batch, side, side, width] into windows, attends in each and joins them again.
// timm pads even where there is nothing to add, which copies.
func (b swinBlock) inWindows(attention nn.Layer, x *nn.Tensor) *nn.Tensor {
	across, roll := b.side/b.window, func(x *nn.Tensor) *nn.Tensor {
		if b.shifted {
			return x.Roll(b.window/2, 1, 2)
		}
		return x
	}
	padded := roll(x).Pad(0, 0, 0, 0, 0, 0)
	windows := padded.View(-1, across, b.window, across, b.window, b.width).Permute(0, 1, 3, 2, 4, 5).Contiguous().View(-1, b.window*b.window, b.width)
	attended := attention.Forward(windows)
	joined := attended.View(-1, across, across, b.window, b.window, b.width).Permute(0, 1, 3, 2, 4, 5).Contiguous().View(x.Shape()...)
	nn.Keep(padded)
	defer nn.Keep(x, windows, attended)
	return roll(joined)
}

// newAttention is eager unless sdpa is asked for by name, since timm counts its fused path as experimental.
func (b swinBlock) newAttention(block *nn.Module, mask *nn.Tensor) nn.Layer {
	m, heads, area := block.Child("attn", "WindowAttention"), b.width/swinHeadSize, b.window*b.window
	table := m.Parameter("relative_position_bias_table", (2*b.window-1)*(2*b.window-1), heads)
	index := m.TransientBuffer("relative_position_index", graph.Int64, area, area)
	in, out := m.Linear("qkv", b.width, 3*b.width, true), m.Linear("proj", b.width, b.width, true)
	bias := func() *nn.Tensor {
		return table.Take(index.View(-1)).View(area, area, -1).Permute(2, 0, 1).Contiguous().Unsqueeze(0)
	}
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		query, key, value := packedHeads(in.Forward(x), heads)
		var scores, mixed *nn.Tensor
		if kind := m.State().Config().Attention; kind == "auto" || kind == "eager" {
			query = query.MulScalar(1 / math.Sqrt(swinHeadSize))
			if scores = query.MatMul(key.Transpose(-2, -1)).Add(bias()); mask != nil {
				scores = scores.View(-1, mask.Size(0), heads, area, area).Add(mask.Unsqueeze(1).Unsqueeze(0)).View(scores.Shape()...)
			}
			scores = scores.Softmax(-1)
			mixed = scores.MatMul(value)
		} else {
			if scores = bias(); mask != nil {
				spread := mask.View(1, -1, 1, area, area).Expand(x.Size(0)/mask.Size(0), -1, heads, -1, -1)
				scores = scores.Add(spread.Reshape(-1, heads, area, area))
			}
			mixed = nn.Attention{Query: query, Key: key, Value: value, Mask: scores}.Forward()
		}
		defer nn.Keep(query, key, scores)
		return out.Forward(mixed.Transpose(1, 2).Reshape(x.Shape()...))
	})
}
