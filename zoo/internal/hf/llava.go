package hf

import (
	"maps"
	"math"
	"slices"

	"github.com/stepcast/stepcast/internal/names"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/settings"
)

// nestedDecoders are the language models that LLaVA's config can hold.
var nestedDecoders = map[string]func(config) *decoder{
	"cohere2": cohere2, "gemma": gemma, "gemma2": gemma2, "granite": granite, "llama": llama, "mistral": mistral, "mixtral": mixtral,
	"phi3": phi3, "qwen2": qwen2, "qwen3": qwen3, "qwen3_moe": qwen3MoE,
}

// llavaTower is a vision model whose layers' outputs LLaVA chooses from.
type llavaTower struct {
	class, layerClass string
	width, layers     int
	grid              patchGrid
	// fill returns the input of the first layer and the output of each; or nil, if the tower can't run.
	fill func(m *nn.Module) func(images *nn.Tensor) []*nn.Tensor
}

func llava(c config) []class {
	text := c.object("text_config")
	kind := text.Text("model_type", "llama")
	read, ok := nestedDecoders[kind]
	if !ok {
		c.Unmodelled("text_config", "%v", names.Unknown("text_config's model_type", kind, slices.Sorted(maps.Keys(nestedDecoders))))
		read = llama
	}
	d, t := read(text), c.llavaTower()
	picked, skipped := c.featureLayers(t.layers), 0
	if c.Text("vision_feature_select_strategy", "default") == "default" {
		skipped = 1 // the class token
	}
	bias, activation := c.Flag("multimodal_projector_bias", true), c.activation("projector_hidden_act", "gelu")
	return visionLanguage{prefix: "Llava", decoder: d, towerLayer: t.layerClass, tower: func(parent *nn.Module) tower {
		states, m := t.fill(parent.Child("vision_tower", t.class)), parent.Child("multi_modal_projector", "LlavaMultiModalProjector")
		project := m.Sequential(m.Linear("linear_1", len(picked)*t.width, d.width, bias), activation.layer(m, "act"), m.Linear("linear_2", d.width, d.width, bias))
		return tower{t.grid.resized, func(images *nn.Tensor) pictured {
			if states == nil {
				nn.Fail("images are not modelled for a %s; %s", t.class, settings.TraceHint)
			}
			all, features := states(images), make([]*nn.Tensor, len(picked))
			for i, layer := range picked {
				features[i] = all[layer].Index(nn.All, nn.Span(skipped, nn.End))
			}
			if len(features) > 1 {
				features[0] = nn.Cat(-1, features...)
			}
			tokens := project.Forward(features[0])
			nn.Keep(all...)
			return pictured{tokens: nn.Cat(0, tokens.Unbind(0)...)}
		}}
	}}.classes(c)
}

// featureLayers reads vision_feature_layer, which is a number or a list, as indices from 0 to layers.
func (c config) featureLayers(layers int) []int {
	const key = "vision_feature_layer"
	var numbers []float64
	if _, several := c.Value(key).([]any); several {
		numbers = c.Numbers(key, "layer numbers")
	}
	if len(numbers) == 0 {
		numbers = []float64{c.Number(key, -2.0, "a layer's number", nil)}
	}
	picked := make([]int, len(numbers))
	for i, number := range numbers {
		if number < 0 {
			number += float64(layers + 1)
		}
		if number < 0 || number > float64(layers) || number != math.Trunc(number) {
			c.Fail(key, "%s names no layer of the tower's %d", key, layers)
			continue
		}
		picked[i] = int(number)
	}
	return picked
}

func (c config) llavaTower() llavaTower {
	vision := c.object("vision_config")
	if c.Value("vision_config") == nil {
		return clipVision{vision.clipEncoder(1024, 4096, 24, 16), vision.patchGrid(336, 14)}.llavaTower()
	}
	switch kind := vision.Text("model_type", "clip_vision_model"); kind {
	case "clip_vision_model":
	case "siglip_vision_model":
		v := vision.siglipVision()
		return llavaTower{"SiglipVisionModel", siglipLayer, v.width, v.layers, v.grid, statesOf(v.fill)}
	case "pixtral":
		return vision.pixtralTower()
	default:
		c.Unmodelled("vision_config", "a vision tower of type %q is not modelled, only CLIP's, SigLIP's and Pixtral's", kind)
	}
	return vision.clipVision().llavaTower()
}

func (v clipVision) llavaTower() llavaTower {
	return llavaTower{"CLIPVisionModel", clipLayer, v.width, v.layers, v.grid, statesOf(func(m *nn.Module) func(*nn.Tensor) encoded {
		return v.fill(ownTower(m, "vision_model", "Vision"))
	})}
}

func statesOf(fill func(*nn.Module) func(*nn.Tensor) encoded) func(*nn.Module) func(*nn.Tensor) []*nn.Tensor {
	return func(m *nn.Module) func(*nn.Tensor) []*nn.Tensor {
		encode := fill(m)
		return func(images *nn.Tensor) []*nn.Tensor { return encode(images).states }
	}
}

// pixtralTower has Llama's layers, without biases or learned positions. Only its weights are modelled.
func (c config) pixtralTower() llavaTower {
	e, grid := c.clipEncoder(1024, 4096, 24, 16), c.patchGrid(1024, 16)
	norm := func(parent *nn.Module, name string) {
		parent.Child(name, "PixtralRMSNorm").Parameter("weight", e.width)
	}
	return llavaTower{"PixtralVisionModel", "", e.width, e.layers, grid, func(m *nn.Module) func(*nn.Tensor) []*nn.Tensor {
		m.Conv2d("patch_conv", grid.convolution(e.width, false))
		norm(m, "ln_pre")
		nn.List(m.Child("transformer", "PixtralTransformer"), "layers", e.layers, func(list *nn.Module, name string, _ int) *nn.Module {
			layer := list.Child(name, "PixtralAttentionLayer")
			norm(layer, "attention_norm")
			mlp := layer.Child("feed_forward", "PixtralMLP")
			mlp.Linear("gate_proj", e.width, e.mlpWidth, false)
			mlp.Linear("up_proj", e.width, e.mlpWidth, false)
			mlp.Linear("down_proj", e.mlpWidth, e.width, false)
			attention := layer.Child("attention", "PixtralAttention")
			for _, projection := range []string{"k_proj", "v_proj", "q_proj", "o_proj"} {
				attention.Linear(projection, e.width, e.width, false)
			}
			norm(layer, "ffn_norm")
			return layer
		})
		return nil
	}}
}
