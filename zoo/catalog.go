package zoo

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/stepcast/stepcast/internal/names"
	"github.com/stepcast/stepcast/zoo/internal/diffusion"
	"github.com/stepcast/stepcast/zoo/internal/hf"
	"github.com/stepcast/stepcast/zoo/internal/spec"
	"github.com/stepcast/stepcast/zoo/internal/vision"
)

// Entry describes a model that the zoo knows by name.
type Entry struct {
	Name    string `json:"name"`
	Summary string `json:"summary"`
}

type catalogEntry struct {
	Entry
	define func() (spec.Model, error)
}

var catalog = []catalogEntry{
	transformer("llama_v3_1b", "Llama 3.2 1B, causal language model", `{
		"model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": 16,
		"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8,
		"head_dim": 64, "vocab_size": 128256, "max_position_embeddings": 131072, "tie_word_embeddings": true}`),
	transformer("gemma_2b", "Gemma 2B, causal language model", `{
		"model_type": "gemma", "architectures": ["GemmaForCausalLM"], "num_hidden_layers": 18,
		"hidden_size": 2048, "intermediate_size": 16384, "num_attention_heads": 8, "num_key_value_heads": 1}`),
	transformer("gpt2", "GPT-2 124M, causal language model", `{
		"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}`),
	transformer("gpt2-large", "GPT-2 774M, causal language model", `{
		"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_layer": 36, "n_embd": 1280, "n_head": 20}`),
	transformer("hf_T5", "T5 large, sequence to sequence", `{
		"model_type": "t5", "architectures": ["T5ForConditionalGeneration"], "num_layers": 24, "d_model": 1024,
		"d_ff": 4096, "num_heads": 16}`).with(func(m *spec.Model) { m.Checkpoint = []string{"T5LayerFF", "T5LayerNorm"} }),
	transformer("hf_clip", "CLIP ViT-L/14 at 336 pixels, contrastive", `{
		"model_type": "clip", "architectures": ["CLIPModel"], "projection_dim": 768,
		"text_config": {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12},
		"vision_config": {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16,
			"num_hidden_layers": 24, "image_size": 336, "patch_size": 14}}`).with(func(m *spec.Model) { m.Defaults.Seq = 20 }),
	sized("timm_vit", "timm's ViT-H/14 at 224 pixels, image classifier", vision.ViTHuge),
	sized("timm_convnext_v2", "timm's ConvNeXt V2 Huge, image classifier", vision.ConvNeXtHuge),
	sized("stable_diffusion", "Stable Diffusion 1.5, its UNet behind a frozen CLIP and VAE", diffusion.StableDiffusion15),
	sized("flux", "FLUX.1-schnell, its transformer behind a frozen CLIP, T5-XXL and VAE", diffusion.FluxSchnell),
	sized("stable_diffusion_mmdit", "Stable Diffusion 3 medium, its transformer alone", diffusion.MMDiTMedium),
	sized("resnet18", "torchvision's ResNet-18, image classifier", vision.ResNet18),
	sized("resnet50", "torchvision's ResNet-50, image classifier", vision.ResNet50),
	sized("resnet152", "torchvision's ResNet-152, image classifier", vision.ResNet152),
}

// sized is an entry for a model whose sizes are written in Go.
func sized[T interface{ Model() spec.Model }](name, summary string, sizes func() T) catalogEntry {
	return catalogEntry{Entry{name, summary}, func() (spec.Model, error) { return sizes().Model(), nil }}
}

func transformer(name, summary, config string) catalogEntry {
	return catalogEntry{Entry{name, summary}, sync.OnceValues(func() (spec.Model, error) { return hf.Parse(name, []byte(config)) })}
}

// with changes the entry's model.
func (e catalogEntry) with(change func(*spec.Model)) catalogEntry {
	return catalogEntry{e.Entry, func() (spec.Model, error) {
		model, err := e.define()
		change(&model)
		return model, err
	}}
}

// List returns the models that the zoo knows by name.
func List() []Entry {
	entries := make([]Entry, len(catalog))
	for i, e := range catalog {
		entries[i] = e.Entry
	}
	return entries
}

// Lookup returns the model of that name, in any letter case. timm:NAME is one of timm's
// ResNets, ViTs, ConvNeXts or Swins; for another NAME the error is an [errors.ErrUnsupported].
func Lookup(name string) (*Model, error) {
	if lower := strings.ToLower(name); strings.HasPrefix(lower, timmScheme) {
		return lookupTimm(lower)
	}
	known := make([]string, len(catalog))
	for i, e := range catalog {
		known[i] = e.Name
	}
	name, err := names.Find("model", name, known)
	if err != nil {
		return nil, err
	}
	s, err := catalog[slices.Index(known, name)].define()
	if err != nil {
		return nil, fmt.Errorf("the zoo's definition is broken: %w", err)
	}
	return newModel(name, s), nil
}
