package hf

import (
	"math"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// maxLlama4Tiles is how many tiles along a side the processor cuts an image into at most.
const maxLlama4Tiles = 4

// llama4Vision takes tiles of a fixed size. It merges squares of their patches at the end.
type llama4Vision struct {
	clipEncoder
	grid                     patchGrid
	merge                    int
	adapterWidth, adapterOut int
	out                      int
}

func llama4(c config) []class {
	vision := c.object("vision_config")
	v := llama4Vision{
		clipEncoder: vision.clipEncoder(768, 5632, 34, 16), grid: vision.patchGrid(448, 14), out: vision.Size("vision_output_dim", 7680),
		merge:        max(int(math.Round(1/vision.ratio("pixel_shuffle_ratio", 0.5))), 1),
		adapterWidth: vision.Size("projector_input_dim", 4096), adapterOut: vision.Size("projector_output_dim", 4096),
	}
	if vision.Probability("projector_dropout", 0) > 0 {
		c.Unmodelled("projector_dropout", "projector_dropout is not modelled")
	}
	model := visionLanguage{decoder: llama4Text(c.object("text_config")), towerLayer: "Llama4VisionEncoderLayer"}
	base := textModel(0, model.decoder.classOfLayers())
	return model.takingImages([]class{newClass("Llama4ForConditionalGeneration", "causal-lm", base,
		func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			t, lm := v.new(root, model.decoder.width), model.decoder.languageModel()
			lm.backbone = func(m *nn.Module) backbone { return model.backbone(t, m) }
			return lm.causal(root.Child("language_model", "Llama4ForCausalLM"))
		})})
}

// tiles returns the tiles of the batch. An image of several has one more, which shows all of it.
func (v llama4Vision) tiles(s *nn.State) *nn.Tensor {
	across := min((s.Config().Image+v.grid.image-1)/v.grid.image, maxLlama4Tiles)
	count := across * across
	if count > 1 {
		count++
	}
	return s.Input(s.DType(), s.Config().Batch*count, v.grid.channels, v.grid.image, v.grid.image)
}

func (v llama4Vision) new(root *nn.Module, decoderWidth int) tower {
	m := root.Child("vision_model", "Llama4VisionModel")
	classToken, places := m.Parameter("class_embedding", v.width), m.Parameter("positional_embedding_vlm", v.grid.tokens(), v.width)
	embed := m.Child("patch_embedding", "Llama4UnfoldConvolution").Linear("linear", v.grid.channels*v.grid.patch*v.grid.patch, v.width, false)
	table := m.Child("rotary_embedding", "Llama4VisionRotaryEmbedding").TransientBuffer("freqs_ci", graph.Complex64, 1, v.grid.tokens(), v.headSize/2)
	before, after := m.LayerNorm("layernorm_pre", v.width), m.LayerNorm("layernorm_post", v.width)
	layers := nn.Sequence(nn.List(m.Child("model", "Llama4VisionEncoder"), "layers", v.layers, func(list *nn.Module, name string, _ int) nn.Layer {
		return v.newLayer(list.Child(name, "Llama4VisionEncoderLayer"), table)
	})...)
	adapter := v.newAdapter(m)
	project := root.Child("multi_modal_projector", "Llama4MultiModalProjector").Linear("linear_1", v.out, decoderWidth, false)
	encode := m.Layer(func(tiles *nn.Tensor) *nn.Tensor {
		x := embed.Forward(tiles.Patches(v.grid.patch).Permute(0, 2, 1))
		x = nn.Cat(1, x, classToken.Expand(x.Size(0), 1, v.width))
		x = layers(before.Forward(x.Add(places.To(x.DType()))))
		defer nn.Keep(x)
		return adapter.Forward(after.Forward(x).Slice(1, 0, -1))
	})
	return tower{v.tiles, func(tiles *nn.Tensor) pictured {
		features := encode.Forward(tiles)
		return pictured{tokens: project.Forward(features.View(-1, features.Size(-1))), held: []*nn.Tensor{features}}
	}}
}

func (v llama4Vision) newLayer(m *nn.Module, table *nn.Tensor) nn.Layer {
	inner := m.Child("self_attn", "Llama4VisionAttention")
	a := newSelfAttention(inner, [4]string{"q_proj", "k_proj", "v_proj", "o_proj"}, v.width, v.headSize)
	attend := func(x *nn.Tensor, _ pass) attended {
		return nn.Call(inner, x, func(x *nn.Tensor) attended {
			query, key, value := a.heads(x)
			query, key = rotateComplex(nn.Rotary{Query: query, Key: key, Cos: table})
			return attentionStyle{}.attend(nn.Attention{Query: query, Key: key, Value: value, Dropout: v.attentionDropout}, a.out)
		})
	}
	mlp := newPlainMLP(m, "Llama4VisionMLP", v.width, v.mlpWidth, activations["gelu"])
	body := serial{beforeMixer: m.LayerNorm("input_layernorm", v.width), beforeMLP: m.LayerNorm("post_attention_layernorm", v.width)}.join(attend, mlp)
	return function(func(x *nn.Tensor) *nn.Tensor { return asLayer(m, body)(x, pass{rotary: rotary{cos: table}}) })
}

func (v llama4Vision) newAdapter(tower *nn.Module) nn.Layer {
	m := tower.Child("vision_adapter", "Llama4VisionPixelShuffleMLP")
	inner, gelu, across := m.Child("mlp", "Llama4VisionMLP2"), function((*nn.Tensor).GELU), v.grid.image/v.grid.patch
	mlp := inner.Sequential(inner.Linear("fc1", v.mlpWidth, v.adapterWidth, false), gelu, inner.Linear("fc2", v.adapterOut, v.adapterOut, false), gelu)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		tiles, merged := x.Size(0), across/v.merge
		rows := x.View(tiles, across, merged, -1).Permute(0, 2, 1, 3).Contiguous()
		return mlp.Forward(rows.View(tiles, merged, merged, -1).Permute(0, 2, 1, 3).Contiguous().View(tiles, merged*merged, -1))
	})
}
