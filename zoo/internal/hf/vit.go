package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

// patchGrid describes how a vision transformer cuts up its image.
type patchGrid struct{ image, patch, channels int }

func (c config) patchGrid(image, patch int) patchGrid {
	g := patchGrid{c.side("image_size", image), c.side("patch_size", patch), c.Size("num_channels", 3)}
	if g.patch > g.image {
		c.Fail("patch_size", "patch_size (%d) is larger than image_size (%d)", g.patch, g.image)
	}
	return g
}

// side reads the side of a square, which may be written as [height, width].
func (c config) side(key string, fallback int) int {
	pair, ok := c.Value(key).([]any)
	if !ok || len(pair) != 2 {
		return c.Size(key, fallback)
	}
	read := func(value any) int { return c.Only(key, value).Size(key, fallback) }
	height, width := read(pair[0]), read(pair[1])
	if height != width {
		c.Unmodelled(key, "%s is %d by %d, and only squares are modelled", key, height, width)
	}
	return height
}

// tokens counts the patches and the class token.
func (g patchGrid) tokens() int { return (g.image/g.patch)*(g.image/g.patch) + 1 }

func (g patchGrid) convolution(width int, bias bool) nn.Conv {
	return nn.Conv{In: g.channels, Out: width, Kernel: g.patch, Stride: g.patch, Bias: bias}
}

func (g patchGrid) images(s *nn.State) *nn.Tensor {
	if side := s.Config().Image; side != g.image {
		nn.Fail("the model's position embeddings are for images of %d pixels, not %d", g.image, side)
	}
	return s.Images(g.channels, g.image)
}

// model returns what the classes of a model that takes only images share.
func (g patchGrid) model(checkpoint string) spec.Model {
	return spec.Model{Checkpoint: []string{checkpoint}, Unused: []string{"seq", "kv_cache"}, Defaults: graph.Config{Image: g.image}}
}

type vitConfig struct {
	grid                      patchGrid
	width, mlpWidth           int
	layers, heads, headSize   int
	activation                activation
	dropout, attentionDropout float64
	qkvBias                   bool
}

func vit(c config) []class {
	v := &vitConfig{
		grid:             c.patchGrid(224, 16),
		width:            c.Size("hidden_size", 768),
		mlpWidth:         c.Size("intermediate_size", 3072),
		layers:           c.Layers("num_hidden_layers", 12),
		heads:            c.Size("num_attention_heads", 12),
		activation:       c.activation("hidden_act", "gelu"),
		dropout:          c.Probability("hidden_dropout_prob", 0),
		attentionDropout: c.Probability("attention_probs_dropout_prob", 0),
		qkvBias:          c.Flag("qkv_bias", true),
	}
	if v.headSize = c.Size("head_dim", 0); v.headSize == 0 {
		v.headSize = c.Quotient("hidden_size", v.width, "num_attention_heads", v.heads)
	}
	base, labels := v.grid.model("ViTLayer"), c.labels()
	pooledWidth, poolerActivation := c.Size("pooler_output_size", v.width), c.activation("pooler_act", "tanh")
	return []class{
		newClass("ViTForImageClassification", "image-classification", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			s, body := root.State(), v.newBody(root.Child("vit", "ViTModel"))
			head, loss := root.Linear("classifier", v.width, labels, true), classifierLoss(s, labels)
			return v.grid.images(s), func(images *nn.Tensor) *nn.Tensor {
				return loss(head.Forward(body.Forward(images).Index(nn.All, nn.At(0), nn.All)))
			}
		}),
		headless("ViTModel", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			body, pooler := v.newBody(root), newPooler(root, "ViTPooler", v.width, pooledWidth, poolerActivation)
			return v.grid.images(root.State()), func(images *nn.Tensor) *nn.Tensor {
				hidden := body.Forward(images)
				pooler.Forward(hidden)
				return hidden
			}
		}),
	}
}

func (v *vitConfig) newBody(m *nn.Module) nn.Layer {
	embed := v.newEmbeddings(m)
	layers := nn.Sequence(nn.List(m, "layers", v.layers, v.newLayer)...)
	norm := m.LayerNorm("layernorm", v.width)
	return m.Layer(func(images *nn.Tensor) *nn.Tensor {
		x := embed.Forward(images)
		defer nn.Keep(x)
		return norm.Forward(layers(x))
	})
}

func (v *vitConfig) newEmbeddings(parent *nn.Module) nn.Layer {
	m := parent.Child("embeddings", "ViTEmbeddings")
	classToken, places := m.Parameter("cls_token", 1, 1, v.width), m.Parameter("position_embeddings", 1, v.grid.tokens(), v.width)
	inner := m.Child("patch_embeddings", "ViTPatchEmbeddings")
	project := inner.Conv2d("projection", v.grid.convolution(v.width, true))
	patches := inner.Layer(func(images *nn.Tensor) *nn.Tensor { return project.Forward(images).Flatten(2).Transpose(1, 2) })
	dropout := m.Dropout("dropout", v.dropout)
	return m.Layer(func(images *nn.Tensor) *nn.Tensor {
		x := patches.Forward(images)
		return dropout.Forward(nn.Cat(1, classToken.Expand(x.Size(0), -1, -1), x).Add(places))
	})
}

func (v *vitConfig) newLayer(list *nn.Module, name string, _ int) nn.Layer {
	m := list.Child(name, "ViTLayer")
	inner, attention := v.heads*v.headSize, m.Child("attention", "ViTAttention")
	shareHeads(attention, v.heads)
	a := selfAttention{
		headSize: v.headSize, query: attention.SplitLinear("q_proj", v.width, inner, v.qkvBias, nn.Columns), key: attention.SplitLinear("k_proj", v.width, inner, v.qkvBias, nn.Columns),
		value: attention.SplitLinear("v_proj", v.width, inner, v.qkvBias, nn.Columns), out: attention.SplitLinear("o_proj", inner, v.width, true, nn.Rows),
	}
	attend := func(x *nn.Tensor) attended {
		query, key, value := a.heads(x)
		return attentionStyle{floatSoftmax: true}.attend(nn.Attention{Query: query, Key: key, Value: value, Dropout: v.attentionDropout}, a.out)
	}
	before, after := m.LayerNorm("layernorm_before", v.width), m.LayerNorm("layernorm_after", v.width)
	mlp, dropout := newPlainMLP(m, "ViTMLP", v.width, v.mlpWidth, v.activation), m.Dropout("dropout", v.dropout)
	return m.Block(func(x *nn.Tensor) *nn.Tensor {
		first := nn.Call(attention, before.Forward(x), attend)
		defer nn.Keep(first.weights)
		x = dropout.Forward(first.out).Add(x)
		return dropout.Forward(mlp.Forward(after.Forward(x))).Add(x)
	})
}

func newPlainMLP(layer *nn.Module, class string, width, inner int, a activation) nn.Layer {
	m := layer.Child("mlp", class)
	return m.Layer(nn.Sequence(m.SplitLinear("fc1", width, inner, true, nn.Columns), a.layer(m, "activation_fn"), m.SplitLinear("fc2", inner, width, true, nn.Rows)))
}
