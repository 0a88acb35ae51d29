package vision

import (
	"cmp"
	"math"

	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

// mlpRatio is how much wider than its input the MLP of a timm block is.
const mlpRatio = 4

// ViT holds the sizes of timm's vision transformer.
type ViT struct {
	Image, Patch, Width, Layers, Heads int
	MLP                                int // its width, unless that is the usual multiple
	// Plain is the original design. CLIP's has a norm before the blocks, and no bias on the patches.
	Plain bool
}

// ViTHuge returns the sizes of vit_huge_patch14_clip_224.
func ViTHuge() ViT { return ViT{Image: 224, Patch: 14, Width: 1280, Layers: 32, Heads: 16} }

// Model returns the workload.
func (v ViT) Model() spec.Model {
	class := "vit_huge_patch14_clip_224"
	if v.Plain {
		class = "vit_base_patch16_224"
	}
	v.MLP = cmp.Or(v.MLP, mlpRatio*v.Width)
	model := classifier(spec.Network{Library: "timm", Class: class, Config: map[string]any{
		"img_size": v.Image, "patch_size": v.Patch, "embed_dim": v.Width, "depth": v.Layers, "num_heads": v.Heads,
		"mlp_ratio": (float64(v.MLP) + 0.5) / float64(v.Width), // timm rounds the product down
	}}, "Block", v.define)
	model.Defaults.Image = v.Image
	return model
}

func (v ViT) define(s *nn.State) nn.Layer {
	if image := s.Config().Image; image != v.Image {
		nn.Fail("image must be %d, the size that the model's learned positions cover, not %d", v.Image, image)
	}
	m, side := s.Root("VisionTransformer"), v.Image/v.Patch
	classToken, positions := m.Parameter("cls_token", 1, 1, v.Width), m.Parameter("pos_embed", 1, 1+side*side, v.Width)
	patches := v.newPatchEmbed(m)
	var layers []nn.Layer
	if !v.Plain {
		layers = append(layers, m.LayerNorm("norm_pre", v.Width))
	}
	blocks := nn.Sequence(append(layers, sequence(m, "blocks", v.Layers, v.newBlock))...)
	lastNorm, head := m.LayerNorm("norm", v.Width), m.Linear("head", v.Width, classes, true)
	return m.Layer(func(images *nn.Tensor) *nn.Tensor {
		embedded := patches.Forward(images)
		x := nn.Cat(1, classToken.Expand(images.Size(0), -1, -1), embedded).Add(positions)
		nn.Keep(embedded)
		x = lastNorm.Forward(blocks(x))
		return head.Forward(x.Index(nn.All, nn.At(0)))
	})
}

func (v ViT) newPatchEmbed(root *nn.Module) nn.Layer {
	m := root.Child("patch_embed", "PatchEmbed")
	project := m.Conv2d("proj", nn.Conv{In: colors, Out: v.Width, Kernel: v.Patch, Stride: v.Patch, Bias: v.Plain})
	return m.Layer(func(x *nn.Tensor) *nn.Tensor { return project.Forward(x).Flatten(2).Transpose(1, 2) })
}

func (v ViT) newBlock(blocks *nn.Module, name string, _ int) nn.Layer {
	m := blocks.Child(name, "Block")
	firstNorm, attention := m.LayerNorm("norm1", v.Width), v.newAttention(m)
	secondNorm, mlp := m.LayerNorm("norm2", v.Width), newMLP(m, v.Width, v.MLP)
	return m.Block(func(x *nn.Tensor) *nn.Tensor {
		x = x.Add(attention.Forward(firstNorm.Forward(x)))
		return x.Add(mlp.Forward(secondNorm.Forward(x)))
	})
}

func newMLP(block *nn.Module, width, hidden int) nn.Layer {
	m := block.Child("mlp", "Mlp")
	return m.Sequential(m.Linear("fc1", width, hidden, true), gelu(m), m.Linear("fc2", hidden, width, true))
}

// packedHeads splits [batch, length, 3·width] into three of [batch, heads, length, head size].
func packedHeads(x *nn.Tensor, heads int) (query, key, value *nn.Tensor) {
	qkv := x.Reshape(x.ShapeWith(3, heads, -1)...).Permute(2, 0, 3, 1, 4).Unbind(0)
	return qkv[0], qkv[1], qkv[2]
}

func (v ViT) newAttention(block *nn.Module) nn.Layer {
	m, headSize := block.Child("attn", "Attention"), v.Width/v.Heads
	in, out := m.Linear("qkv", v.Width, 3*v.Width, true), m.Linear("proj", v.Width, v.Width, true)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		batch, length := x.Size(0), x.Size(1)
		query, key, value := packedHeads(in.Forward(x), v.Heads)
		var weights *nn.Tensor
		if m.State().Config().Attention == "eager" {
			query = query.MulScalar(1 / math.Sqrt(float64(headSize)))
			weights = query.MatMul(key.Transpose(-2, -1)).Softmax(-1)
			x = weights.MatMul(value)
		} else {
			x = nn.Attention{Query: query, Key: key, Value: value}.Forward()
		}
		defer nn.Keep(query, key, weights)
		return out.Forward(x.Transpose(1, 2).Reshape(batch, length, v.Width))
	})
}
