package hf

import "github.com/stepcast/stepcast/internal/nn"

// dinov2Config is a vision transformer that scales each block's output by channel, and takes images of any size.
type dinov2Config struct {
	grid                                patchGrid
	width, mlpWidth, layers, headSize   int
	activation                          activation
	gated, qkvBias, hasMaskToken        bool
	dropout, attentionDropout, dropPath float64
}

func dinov2(c config) []class {
	v := &dinov2Config{
		grid: c.patchGrid(224, 14), width: c.Size("hidden_size", 768), layers: c.Layers("num_hidden_layers", 12),
		activation: c.activation("hidden_act", "gelu"), gated: c.Flag("use_swiglu_ffn", false), qkvBias: c.Flag("qkv_bias", true),
		hasMaskToken: c.Flag("use_mask_token", true), dropout: c.Probability("hidden_dropout_prob", 0),
		attentionDropout: c.Probability("attention_probs_dropout_prob", 0), dropPath: c.Probability("drop_path_rate", 0),
	}
	v.headSize = c.Quotient("hidden_size", v.width, "num_attention_heads", c.Size("num_attention_heads", 12))
	if v.mlpWidth = max(int(c.ratio("mlp_ratio", 4)*float64(v.width)), 2); v.gated {
		v.mlpWidth = (v.mlpWidth*2/3 + 7) / 8 * 8
	}
	base, labels := v.grid.model("Dinov2Layer"), c.labels()
	images := func(s *nn.State) *nn.Tensor { return s.Images(v.grid.channels, s.Config().Image) }
	return []class{
		headless("Dinov2Model", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			return images(root.State()), v.fill(root).Forward
		}),
		newClass("Dinov2ForImageClassification", "image-classification", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			body := v.fill(root.Child("dinov2", "Dinov2Model"))
			head, loss := root.Linear("classifier", 2*v.width, labels, true), classifierLoss(root.State(), labels)
			return images(root.State()), func(images *nn.Tensor) *nn.Tensor {
				hidden := body.Forward(images)
				defer nn.Keep(hidden)
				return loss(head.Forward(nn.Cat(1, hidden.Select(1, 0), hidden.Slice(1, 1, nn.End).Mean(false, 1))))
			}
		}),
	}
}

func (v *dinov2Config) fill(m *nn.Module) nn.Layer {
	embed := v.newEmbeddings(m)
	layers := nn.List(m.Child("encoder", "Dinov2Encoder"), "layer", v.layers, v.newLayer)
	norm := m.LayerNorm("layernorm", v.width)
	return m.Layer(func(images *nn.Tensor) *nn.Tensor {
		x := embed.Forward(images)
		defer nn.Keep(x)
		return norm.Forward(runLayers(layers, x, pass{}))
	})
}

func (v *dinov2Config) newEmbeddings(parent *nn.Module) nn.Layer {
	m, learned := parent.Child("embeddings", "Dinov2Embeddings"), v.grid.image/v.grid.patch
	classToken := m.Parameter("cls_token", 1, 1, v.width)
	if v.hasMaskToken {
		m.Parameter("mask_token", 1, v.width)
	}
	table := m.Parameter("position_embeddings", 1, v.grid.tokens(), v.width)
	project := m.Child("patch_embeddings", "Dinov2PatchEmbeddings").Conv2d("projection", v.grid.convolution(v.width, true))
	return m.Layer(func(images *nn.Tensor) *nn.Tensor {
		patches, places := project.Forward(images), table
		x := nn.Cat(1, classToken.Expand(images.Size(0), -1, -1), patches.Flatten(2).Transpose(1, 2))
		if across := patches.Size(2); across != learned {
			square := table.Slice(1, 1, nn.End).Reshape(1, learned, learned, v.width).Permute(0, 3, 1, 2)
			places = nn.Cat(1, table.Slice(1, 0, 1), square.Float().Bicubic(across).To(table.DType()).Permute(0, 2, 3, 1).Reshape(1, -1, v.width))
		}
		return x.Add(places).Dropout(v.dropout)
	})
}

func (v *dinov2Config) newLayer(list *nn.Module, name string, _ int) layerBody {
	m := list.Child(name, "Dinov2Layer")
	scale := func(name string) function {
		factors := m.Child(name, "Dinov2LayerScale").Parameter("lambda1", v.width)
		return func(x *nn.Tensor) *nn.Tensor {
			if x = x.Mul(factors); v.dropPath > 0 && x.State().Training() {
				return x.DivScalar(1 - v.dropPath).DropPath(v.dropPath)
			}
			return x
		}
	}
	firstNorm, attention := m.LayerNorm("norm1", v.width), nn.Sequence(v.newAttention(m), scale("layer_scale1"))
	mlp := nn.Sequence(m.LayerNorm("norm2", v.width), v.newMLP(m), scale("layer_scale2"))
	return asLayer(m, func(x *nn.Tensor, _ pass) *nn.Tensor {
		normed := firstNorm.Forward(x)
		mixed := attention(normed)
		defer nn.Keep(normed, mixed)
		x = mixed.Add(x)
		return mlp(x).Add(x)
	})
}

func (v *dinov2Config) newAttention(layer *nn.Module) nn.Layer {
	m := layer.Child("attention", "Dinov2Attention")
	self := m.Child("attention", "Dinov2SelfAttention")
	shareHeads(self, v.width/v.headSize)
	heads := func(name string) function {
		project := self.SplitLinear(name, v.width, v.width, v.qkvBias, nn.Columns)
		return func(x *nn.Tensor) *nn.Tensor { return splitHeads(project.Forward(x), v.headSize) }
	}
	query, key, value := heads("query"), heads("key"), heads("value")
	out := m.Child("output", "Dinov2SelfOutput").SplitLinear("dense", v.width, v.width, true, nn.Rows)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		mixed := nn.Call(self, x, func(x *nn.Tensor) attended {
			return attentionStyle{}.attend(nn.Attention{Key: key(x), Value: value(x), Query: query(x), Dropout: v.attentionDropout}, nil)
		})
		defer nn.Keep(mixed.weights)
		return out.Forward(mixed.out).Dropout(v.dropout)
	})
}

func (v *dinov2Config) newMLP(layer *nn.Module) nn.Layer {
	if !v.gated {
		return newPlainMLP(layer, "Dinov2MLP", v.width, v.mlpWidth, v.activation)
	}
	m := layer.Child("mlp", "Dinov2SwiGLUFFN")
	return m.Sequential(m.SplitLinear("weights_in", v.width, 2*v.mlpWidth, true, nn.Columns), function(halvesGate(function((*nn.Tensor).SiLU))),
		m.SplitLinear("weights_out", v.mlpWidth, v.width, true, nn.Rows))
}
