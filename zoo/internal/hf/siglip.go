package hf

import (
	"math"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

const siglipLayer = "SiglipEncoderLayer"

func siglip(c config) []class {
	words, vision := c.object("text_config"), c.object("vision_config").siglipVision()
	text := clipText{words.siglipEncoder(), words.Size("vocab_size", 32000), words.Size("max_position_embeddings", 64)}
	shared, labels := words.Size("projection_size", text.width), c.labels()
	both := spec.Model{
		Checkpoint: []string{siglipLayer}, Unused: []string{"kv_cache"}, Defaults: graph.Config{Seq: text.positions, Image: vision.grid.image},
	}
	return []class{
		newClass("SiglipModel", "clip", both, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			if !vision.pools || shared != vision.width {
				nn.Fail("SiglipModel needs a vision tower with a head, as wide as the text's projection")
			}
			return pairwiseSigmoid(root, text.siglip(root.Child("text_model", "SiglipTextModel"), shared), vision)
		}),
		newClass("SiglipForImageClassification", "image-classification", vision.grid.model(siglipLayer),
			func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
				s, tower := root.State(), vision.fill(root.Child("vision_model", "SiglipVisionModel"))
				head, loss := root.Linear("classifier", vision.width, labels, true), classifierLoss(s, labels)
				return vision.grid.images(s), func(images *nn.Tensor) *nn.Tensor {
					out := tower(images)
					defer nn.Keep(out.hidden, out.pooled)
					return loss(head.Forward(out.hidden.Mean(false, 1)))
				}
			}),
	}
}

func siglipVisionOnly(c config) []class {
	v := c.siglipVision()
	return []class{headless("SiglipVisionModel", v.grid.model(siglipLayer), func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
		tower := v.fill(root)
		return v.grid.images(root.State()), func(images *nn.Tensor) *nn.Tensor { return tower(images).hidden }
	})}
}

func (c config) siglipEncoder() clipEncoder {
	e := c.clipEncoder(768, 3072, 12, 12)
	e.prefix, e.activation = "Siglip", c.activation("hidden_act", "gelu_pytorch_tanh")
	return e
}

// pairwiseSigmoid scores every text of the batch against every image, each pair by itself.
func pairwiseSigmoid(root *nn.Module, text func(ids *nn.Tensor) encoded, vision siglipVision) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
	s, tower := root.State(), vision.fill(root.Child("vision_model", "SiglipVisionModel"))
	temperature, bias, ids := root.Parameter("logit_scale", 1), root.Parameter("logit_bias", 1), tokens(s)
	unit := func(x *nn.Tensor) *nn.Tensor { return x.Div(x.Norm(true, -1)) }
	return vision.grid.images(s), func(pixels *nn.Tensor) *nn.Tensor {
		images, texts := tower(pixels), text(ids)
		defer nn.Keep(images.hidden, images.pooled, texts.hidden)
		imageVectors := unit(images.pooled)
		logits := unit(texts.pooled).MatMul(imageVectors.T()).Mul(temperature.Exp()).Add(bias)
		if !s.Training() {
			return logits
		}
		return s.Ones(graph.Float32, logits.Shape()...).Mul(logits).LogSigmoid().Sum(false, -1).Neg().MeanAll()
	}
}

// siglip fills m with a text tower that attends both ways, and stands for a sample by its last token.
func (t clipText) siglip(m *nn.Module, shared int) func(ids *nn.Tensor) encoded {
	checkLength(m.State(), t.positions)
	embed, encode := t.newEmbeddings(m), t.new(m)
	norm, head := m.LayerNorm("final_layer_norm", t.width), m.Linear("head", t.width, shared, true)
	return func(ids *nn.Tensor) encoded {
		return nn.Call(m, ids, func(ids *nn.Tensor) encoded {
			x := embed.Forward(ids)
			last := encode(x, clipMasks{}).hidden
			defer nn.Keep(x, last)
			hidden := norm.Forward(last)
			return encoded{hidden: hidden, pooled: head.Forward(hidden.Index(nn.All, nn.At(-1), nn.All))}
		})
	}
}

// siglipVision has CLIP's layers, no class token, and a head that pools by attention.
type siglipVision struct {
	clipEncoder
	grid  patchGrid
	pools bool
}

func (c config) siglipVision() siglipVision {
	return siglipVision{c.siglipEncoder(), c.patchGrid(224, 16), c.Flag("vision_use_head", true)}
}

func (v siglipVision) fill(m *nn.Module) func(images *nn.Tensor) encoded {
	inner, patches := m.Child("embeddings", "SiglipVisionEmbeddings"), v.grid.tokens()-1
	project := inner.Conv2d("patch_embedding", v.grid.convolution(v.width, true))
	embedPositions, _ := inner.Embedding("position_embedding", patches, v.width)
	positions := inner.TransientBuffer("position_ids", graph.Int64, 1, patches)
	embed := inner.Layer(func(images *nn.Tensor) *nn.Tensor {
		return project.Forward(images).Flatten(2).Transpose(1, 2).Add(embedPositions.Forward(positions))
	})
	encode, norm := v.new(m), m.LayerNorm("post_layernorm", v.width)
	var pool nn.Layer
	if v.pools {
		pool = v.newPooling(m)
	}
	return func(images *nn.Tensor) encoded {
		return nn.Call(m, images, func(images *nn.Tensor) encoded {
			x := embed.Forward(images)
			out := encode(x, clipMasks{})
			defer nn.Keep(x, out.hidden)
			if out.hidden = norm.Forward(out.hidden); v.pools {
				out.pooled = pool.Forward(out.hidden)
			}
			return out
		})
	}
}

// newPooling attends from one learned query, in torch.nn.MultiheadAttention's unfused path.
func (v siglipVision) newPooling(tower *nn.Module) nn.Layer {
	m := tower.Child("head", "SiglipMultiheadAttentionPoolingHead")
	probe, attention := m.Parameter("probe", 1, 1, v.width), m.Child("attention", "MultiheadAttention")
	weight, bias := attention.Parameter("in_proj_weight", 3*v.width, v.width), attention.Parameter("in_proj_bias", 3*v.width)
	projection := attention.Child("out_proj", "NonDynamicallyQuantizableLinear")
	outWeight, outBias := projection.Parameter("weight", v.width, v.width), projection.Parameter("bias", v.width)
	mlp := nn.Sequence(m.LayerNorm("layernorm", v.width), newPlainMLP(m, "SiglipMLP", v.width, v.mlpWidth, v.activation))
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		batch, query := x.Size(0), probe.Repeat(x.Size(0))
		x = nn.Call(attention, x, func(x *nn.Tensor) *nn.Tensor {
			weights, biases := weight.SplitSizes([]int{v.width, 2 * v.width}, 0), bias.SplitSizes([]int{v.width, 2 * v.width}, 0)
			query := nn.Linear(query.Transpose(1, 0), weights[0], biases[0])
			pair := nn.Linear(x.Transpose(1, 0), weights[1], biases[1]).View(x.Size(1), batch, 2, v.width).Permute(2, 0, 1, 3).Contiguous()
			heads := func(t *nn.Tensor) *nn.Tensor { return t.View(t.Size(0), -1, v.headSize).Transpose(0, 1) }
			key, value := heads(pair.Select(0, 0)), heads(pair.Select(0, 1))
			mixed := heads(query).MulScalar(1 / math.Sqrt(float64(v.headSize))).BMM(key.Transpose(-2, -1)).Softmax(-1).BMM(value)
			return nn.Linear(mixed.View(batch, v.width), outWeight, outBias).Unsqueeze(1)
		})
		return x.Add(mlp(x)).Index(nn.All, nn.At(0))
	})
}

// gemma3 averages squares of SigLIP's patches into a fixed number of tokens.
func gemma3(c config) []class {
	d, vision := gemma3Text(c.object("text_config")), c.object("vision_config").siglipVision()
	d.tied = c.Flag("tie_word_embeddings", true)
	across := vision.grid.image / vision.grid.patch
	square := across / int(math.Sqrt(float64(c.Size("mm_tokens_per_image", 256))))
	return visionLanguage{prefix: "Gemma3", decoder: d, towerLayer: siglipLayer, blockMask: true, tower: func(parent *nn.Module) tower {
		encode, m := vision.fill(parent.Child("vision_tower", "SiglipVisionModel")), parent.Child("multi_modal_projector", "Gemma3MultiModalProjector")
		weight, norm := m.Parameter("mm_input_projection_weight", vision.width, d.width), d.newNorm(m, "mm_soft_emb_norm", vision.width)
		project := m.Layer(func(x *nn.Tensor) *nn.Tensor {
			if square == 0 {
				nn.Fail("mm_tokens_per_image is more than the tower's %d patches", across*across)
			}
			pooled := x.Transpose(1, 2).Reshape(x.Size(0), vision.width, across, across).Contiguous().AveragePool(square)
			return norm.Forward(pooled.Flatten(2).Transpose(1, 2)).MatMul(weight).To(x.DType())
		})
		return tower{vision.grid.resized, func(images *nn.Tensor) pictured { return pictured{tokens: project.Forward(encode(images).hidden)} }}
	}}.classes(c)
}
