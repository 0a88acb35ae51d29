package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// clipEncoder is the stack of layers that both of CLIP's towers have.
type clipEncoder struct {
	prefix                            string // of the class names
	width, mlpWidth, layers, headSize int
	activation                        activation
	attentionDropout                  float64
}

func (c config) clipEncoder(width, mlpWidth, layers, heads int) clipEncoder {
	e := clipEncoder{
		prefix: "CLIP",
		width:  c.Size("hidden_size", width), mlpWidth: c.Size("intermediate_size", mlpWidth),
		layers: c.Layers("num_hidden_layers", layers), activation: c.activation("hidden_act", "quick_gelu"),
		attentionDropout: c.Probability("attention_dropout", 0),
	}
	e.headSize = c.Quotient("hidden_size", e.width, "num_attention_heads", c.Size("num_attention_heads", heads))
	return e
}

// clipMasks holds the additive masks. 4.46 keeps the two apart, and adds them in every layer.
type clipMasks struct {
	causal          bool
	future, padding *nn.Tensor
}

func (e clipEncoder) new(parent *nn.Module) func(*nn.Tensor, clipMasks) encoded {
	m := parent.Child("encoder", e.prefix+"Encoder")
	layers := nn.List(m, "layers", e.layers, e.newLayer)
	return func(x *nn.Tensor, masks clipMasks) encoded {
		return nn.Call(m, x, func(x *nn.Tensor) encoded {
			states := []*nn.Tensor{x}
			for _, layer := range layers {
				x = layer(x, masks)
				states = append(states, x)
			}
			return encoded{hidden: x, states: states}
		}, masks.future, masks.padding)
	}
}

func (e clipEncoder) newLayer(list *nn.Module, name string, _ int) func(*nn.Tensor, clipMasks) *nn.Tensor {
	m := list.Child(name, e.prefix+"EncoderLayer")
	attention, firstNorm := newKeyFirstAttention(m, e.prefix, e.width, e.headSize, true), m.LayerNorm("layer_norm1", e.width)
	mlp, secondNorm := newPlainMLP(m, e.prefix+"MLP", e.width, e.mlpWidth, e.activation), m.LayerNorm("layer_norm2", e.width)
	return func(x *nn.Tensor, masks clipMasks) *nn.Tensor {
		return nn.Block(m, x, func(x *nn.Tensor) *nn.Tensor {
			first := nn.Call(attention.module, firstNorm.Forward(x), func(x *nn.Tensor) attended { return e.attend(attention, x, masks) })
			defer nn.Keep(first.weights)
			x = x.Add(first.out)
			return x.Add(mlp.Forward(secondNorm.Forward(x)))
		}, masks.future, masks.padding)
	}
}

func (e clipEncoder) attend(a selfAttention, x *nn.Tensor, masks clipMasks) attended {
	call := nn.Attention{Mask: masks.future, Dropout: e.attentionDropout, Causal: masks.causal}
	if s := x.State(); !legacy(s) || !eager(s) {
		if masks.padding != nil {
			call.Mask = masks.padding.Add(masks.future)
		}
		call.Query, call.Key, call.Value = a.heads(x)
		return attentionStyle{floatSoftmax: true}.attend(call, a.out)
	}
	call.Query = splitHeads(a.query.Forward(x).MulScalar(1/float64(e.headSize)), e.headSize)
	call.Key, call.Value = splitHeads(a.key.Forward(x), e.headSize).Contiguous(), splitHeads(a.value.Forward(x), e.headSize).Contiguous()
	var addMasks func(*nn.Tensor) *nn.Tensor
	if masks.causal {
		addMasks = func(scores *nn.Tensor) *nn.Tensor {
			if scores = scores.Add(masks.future); masks.padding != nil {
				scores = scores.Add(masks.padding)
			}
			return scores
		}
	}
	return attended{out: a.out.Forward(flatAttention(call, addMasks, func(scores *nn.Tensor) *nn.Tensor { return scores.Softmax(-1) }))}
}

// towerClass returns the class of the module that holds a tower's layers; kind is "Text" or "Vision".
func towerClass(s *nn.State, kind string) string {
	if legacy(s) {
		return "CLIP" + kind + "Transformer"
	}
	return "CLIP" + kind + "Model"
}

// ownTower returns the module for the layers of a model that is one tower. 4.46 nests it.
func ownTower(m *nn.Module, name, kind string) *nn.Module {
	if legacy(m.State()) {
		return m.Child(name, towerClass(m.State(), kind))
	}
	return m
}

type clipText struct {
	clipEncoder
	vocabulary, positions int
}

func (c config) clipText() clipText {
	return clipText{c.clipEncoder(512, 2048, 12, 8), c.Size("vocab_size", 49408), c.Size("max_position_embeddings", 77)}
}

func (t clipText) newEmbeddings(tower *nn.Module) nn.Layer {
	inner := tower.Child("embeddings", t.prefix+"TextEmbeddings")
	embedWords, _ := inner.Embedding("token_embedding", t.vocabulary, t.width)
	embedPositions, _ := inner.Embedding("position_embedding", t.positions, t.width)
	positions := inner.TransientBuffer("position_ids", graph.Int64, 1, t.positions)
	return inner.Layer(func(ids *nn.Tensor) *nn.Tensor {
		return embedWords.Forward(ids).Add(embedPositions.Forward(positions.Slice(1, 0, ids.Size(1))))
	})
}

// fill creates the tower in m. Its padding mask may be nil.
func (t clipText) fill(m *nn.Module) func(ids, padding *nn.Tensor) encoded {
	s, embed := m.State(), t.newEmbeddings(m)
	encode, norm := t.new(m), m.LayerNorm("final_layer_norm", t.width)
	return func(ids, padding *nn.Tensor) encoded {
		if ids.Size(1) > t.positions {
			nn.Fail("seq %d is longer than the text encoder's %d learned positions", ids.Size(1), t.positions)
		}
		return nn.Call(m, ids, func(ids *nn.Tensor) encoded {
			x := embed.Forward(ids)
			last := encode(x, textMasks(x, padding)).hidden
			defer nn.Keep(x, last)
			hidden := norm.Forward(last)
			return encoded{hidden: hidden, pooled: hidden.Take(s.Arange(ids.Size(0)), ids.To(graph.Int32).ArgMax())}
		})
	}
}

func textMasks(x, padding *nn.Tensor) clipMasks {
	masks := clipMasks{causal: true}
	switch {
	case legacy(x.State()):
		if masks.future = legacyCausalMask(x, x.Size(1)); padding != nil {
			masks.padding = legacyPaddingMask(padding, x.Size(1), x.DType())
		}
	case padding != nil:
		masks.future = paddedCausalMask(x, padding)
	default:
		masks.future = causalMask(x, nil, nil, 0)
	}
	return masks
}

type clipVision struct {
	clipEncoder
	grid patchGrid
}

func (c config) clipVision() clipVision {
	return clipVision{c.clipEncoder(768, 3072, 12, 12), c.patchGrid(224, 32)}
}

// fill creates the tower in m.
func (v clipVision) fill(m *nn.Module) func(images *nn.Tensor) encoded {
	inner := m.Child("embeddings", "CLIPVisionEmbeddings")
	classToken, project := inner.Parameter("class_embedding", v.width), inner.Conv2d("patch_embedding", v.grid.convolution(v.width, false))
	embedPositions, _ := inner.Embedding("position_embedding", v.grid.tokens(), v.width)
	positions := inner.TransientBuffer("position_ids", graph.Int64, 1, v.grid.tokens())
	embed := nn.Sequence(inner.Layer(func(images *nn.Tensor) *nn.Tensor {
		patches := project.Forward(images).Flatten(2).Transpose(1, 2)
		defer nn.Keep(patches)
		return nn.Cat(1, classToken.Expand(patches.Size(0), 1, -1), patches).Add(embedPositions.Forward(positions))
	}), m.LayerNorm("pre_layrnorm", v.width))
	encode, norm := v.new(m), m.LayerNorm("post_layernorm", v.width)
	return func(images *nn.Tensor) encoded {
		return nn.Call(m, images, func(images *nn.Tensor) encoded {
			out := encode(embed(images), clipMasks{})
			out.pooled = norm.Forward(out.hidden.Index(nn.All, nn.At(0), nn.All))
			return out
		})
	}
}

// CLIPText creates a CLIPTextModel from the keys of its config.json.
func CLIPText(parent *nn.Module, name string, values map[string]any) func(ids *nn.Tensor) (hidden, pooled *nn.Tensor) {
	text := readValues(values, config.clipText).fill(ownTower(parent.Child(name, "CLIPTextModel"), "text_model", "Text"))
	return func(ids *nn.Tensor) (hidden, pooled *nn.Tensor) {
		out := text(ids, nil)
		return out.hidden, out.pooled
	}
}
