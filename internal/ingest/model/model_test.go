package model

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/dev/testenv"
	"github.com/stepcast/stepcast/internal/pytorch"
)

var hopper = graph.Target{Device: graph.CUDA, SM: 90}

const (
	tinyLlama = `{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": 2, "hidden_size": 64,
		"intermediate_size": 128, "num_attention_heads": 4, "vocab_size": 100}`
	tinyBloom = `{"model_type": "bloom", "architectures": ["BloomForCausalLM"], "n_layer": 1, "hidden_size": 64, "n_head": 4, "vocab_size": 100}`
)

// inFolder runs a test offline, in a new folder that holds the files.
func inFolder(t testing.TB, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", "cache")
	t.Setenv(pythonVariable, "")
	for path, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func graphOf(t *testing.T, name string, c graph.Config) *graph.Graph {
	t.Helper()
	m, err := Open(name)
	if err != nil {
		t.Fatal(err)
	}
	g, _, err := m.Graph(c, hopper)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func warns(g *graph.Graph, text string) bool {
	return slices.ContainsFunc(g.Warnings, func(w string) bool { return strings.Contains(w, text) })
}

func TestKnownNamesWorkOffline(t *testing.T) {
	const repository = "cache/models--Qwen--Qwen3-8B/"
	inFolder(t, map[string]string{repository + "refs/main": "abc", repository + "snapshots/abc/config.json": tinyLlama})
	const warning = "list of well-known checkpoints"
	g := graphOf(t, "meta-llama/Llama-3.1-8B-Instruct", graph.Config{})
	if count, _ := g.CountParameters(); count != 8_030_261_248 || !warns(g, warning) {
		t.Errorf("got %d parameters and the warnings %q", count, g.Warnings)
	}
	if g := graphOf(t, "roberta-base", graph.Config{}); !warns(g, warning) {
		t.Errorf("a bare name has the warnings %q", g.Warnings)
	}
	if g := graphOf(t, "Qwen/Qwen3-8B", graph.Config{}); warns(g, warning) {
		t.Error("the list was preferred to the cache")
	}
	for _, name := range []string{"meta-llama/Llama-3.1-9B", "meta-llama/Llama-3.1-8B@v2"} {
		if _, err := Open(name); err == nil {
			t.Errorf("%s was found", name)
		}
	}
}

func TestAdapterFolder(t *testing.T) {
	inFolder(t, map[string]string{"base/config.json": tinyLlama, "run/" + adapterFile: `{"base_model_name_or_path": "base",
		"peft_type": "LORA", "r": 4, "target_modules": ["q_proj", "down_proj"], "lora_dropout": 0.05, "rank_pattern": {}, "use_dora": false}`})
	for rank, asked := range map[int64]graph.Config{4: {}, 16: {LoRA: 16}} {
		g := graphOf(t, "run", asked)
		_, trained := g.CountParameters()
		if want := 2 * rank * (64 + 64 + 128 + 64); trained != want || g.Config.Get("lora_dropout") != "0.05" {
			t.Errorf("rank %d trains %d parameters, want %d; its options are %+v", rank, trained, want, g.Config)
		}
	}
	if _, err := OpenArchitecture("run"); err == nil {
		t.Error("the adapter was dropped for its base model")
	}
}

func TestRefusals(t *testing.T) {
	adapter := func(keys string) string { return `{"base_model_name_or_path": "base", ` + keys + `}` }
	for _, c := range []struct{ file, text, want string }{
		{adapterFile, adapter(`"use_dora": true`), "use_dora is not modelled"},
		{adapterFile, adapter(`"peft_type": "IA3"`), `peft_type "IA3" is not modelled`},
		{adapterFile, adapter(`"target_modules": ".*proj"`), "only as a list of names"},
		{adapterFile, adapter(`"modules_to_save": ["lm_head"]`), "modules_to_save"},
		{adapterFile, adapter(`"r": -1`), "lora"},
		{adapterFile, `{"base_model_name_or_path": "m"}`, "is an adapter too"},
		{adapterFile, `{"base_model_name_or_path": "acme/gone"}`, "its base model: acme/gone"},
		{adapterFile, `{}`, "there is no base_model_name_or_path"},
		{pipelineFile, `{}`, "has neither transformer/config.json nor unet/config.json"},
		{configFile, `{"_class_name": "UNet2DConditionModel"}`, "set STEPCAST_PYTHON to a Python that has diffusers"},
		{configFile, `{"architecture": "resnet50", "num_classes": 1000}`, "name that as timm:resnet50"},
		{configFile, tinyBloom, "set STEPCAST_PYTHON to a Python that has transformers"},
	} {
		inFolder(t, map[string]string{"base/config.json": tinyLlama, "m/" + c.file: c.text})
		if _, err := Open("m"); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.text, err, c.want)
		}
	}
}

func FuzzAdapter(f *testing.F) {
	f.Add([]byte(`{"base_model_name_or_path": "gpt2", "r": 4, "target_modules": ["c_attn"], "lora_dropout": 0.1}`))
	f.Add([]byte(`{"target_modules": "all-linear", "modules_to_save": ["score"], "bias": "none"}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		a, err := parseAdapter(text)
		if err != nil {
			return
		}
		if c, err := a.options(); err == nil && c.LoRA < 1 {
			t.Errorf("the rank is %d", c.LoRA)
		}
	})
}

func TestFallbackIsTracedOnce(t *testing.T) {
	python := testenv.Python(t)
	inFolder(t, map[string]string{"a.json": tinyBloom, "b.json": tinyBloom})
	t.Setenv(pythonVariable, python)
	for _, variable := range []string{"XDG_CACHE_HOME", "HOME", "LocalAppData"} {
		t.Setenv(variable, t.TempDir())
	}
	first := graphOf(t, "a.json", graph.Config{Seq: 16})
	second := graphOf(t, "b.json", graph.Config{Seq: 16, Mesh: "fsdp=2"})
	if !warns(first, "traced in transformers with $STEPCAST_PYTHON (now cached)") || !warns(second, "(from the cache)") {
		t.Errorf("got the warnings %q, then %q", first.Warnings, second.Warnings)
	}
	if second.Model != "b.json" || second.Config.Mesh != "fsdp=2" || second.Tokens != first.Tokens || first.Tokens != 16*first.Samples {
		t.Errorf("got the headers %+v, then %+v", first.Header, second.Header)
	}
}

const (
	ownConfig = `{"model_type": "own", "architectures": ["OwnForCausalLM"], "auto_map": {"AutoModelForCausalLM": "own.OwnForCausalLM"}}`
	ownCode   = `import torch, transformers
class OwnConfig(transformers.PretrainedConfig):
    model_type, vocab_size = "own", 10
class OwnForCausalLM(transformers.PreTrainedModel):
    config_class = OwnConfig
    def __init__(self, config):
        super().__init__(config)
        self.table = torch.nn.Embedding(10, 8)
        self.post_init()
    def forward(self, input_ids, labels=None, **_):
        return transformers.modeling_outputs.CausalLMOutput(loss=self.table(input_ids).mean())
`
)

// libraryFiles are small models of each library.
var libraryFiles = map[string]string{
	"sdxl/" + pipelineFile: "{}", "flux-dev/" + pipelineFile: "{}", "wan/" + pipelineFile: "{}",
	"sdxl/unet/config.json": `{"_class_name": "UNet2DConditionModel", "_diffusers_version": "0.19.0", "sample_size": 16, "block_out_channels": [32, 64],
		"down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D", "UpBlock2D"], "layers_per_block": 1,
		"attention_head_dim": [2, 4], "cross_attention_dim": 32, "use_linear_projection": true, "addition_embed_type": "text_time",
		"addition_time_embed_dim": 8, "projection_class_embeddings_input_dim": 80}`,
	"flux-dev/transformer/config.json": `{"_class_name": "FluxTransformer2DModel", "num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2,
		"joint_attention_dim": 32, "pooled_projection_dim": 16, "guidance_embeds": true}`,
	"wan/transformer/config.json": `{"_class_name": "WanTransformer3DModel", "num_layers": 2, "num_attention_heads": 2, "ffn_dim": 64,
		"text_dim": 32, "patch_size": [1, 2, 2]}`,
	"wan/vae/config.json": `{"scale_factor_spatial": 16}`,
	"mamba.json": `{"model_type": "mamba2", "num_hidden_layers": 1, "hidden_size": 64, "num_heads": 2, "n_groups": 1, "vocab_size": 100,
		"time_step_limit": [0.0, {"__float__": "Infinity"}]}`,
	"audio.json": `{"model_type": "audio-spectrogram-transformer", "architectures": ["ASTForAudioClassification"], "num_hidden_layers": 1}`,
	"image.json": `{"model_type": "beit", "architectures": ["BeitForImageClassification"], "num_hidden_layers": 1}`,
	"typo.json":  `{"model_type": "lama"}`,

	"own/config.json": ownConfig, "own/own.py": ownCode,
}

func TestLibrariesBuildWhatTheZooLacks(t *testing.T) {
	python := testenv.Python(t)
	inFolder(t, libraryFiles)
	t.Setenv("HF_MODULES_CACHE", t.TempDir())
	cases := []struct {
		model            string
		options          graph.Config
		trusted          bool
		warning, failure string
	}{
		{model: "sdxl", warning: "the denoiser's alone"},
		{model: "flux-dev", options: graph.Config{Image: 64, LoRA: 4, LoRAModules: []string{"to_q"}}, warning: "the denoiser's alone"},
		{model: "wan", options: graph.Config{Image: 64, AC: "full"}, warning: "81 frames of 4 by 4 latents"},
		{model: "mamba.json", options: graph.Config{Seq: 16}, warning: "slow path is traced"},
		{model: "audio.json"},
		{model: "image.json", options: graph.Config{Seq: 16}, warning: "seq=16 is ignored"},
		{model: "timm:test_efficientnet"},
		{model: "timm:nonesuch", failure: "has no model nonesuch"},
		{model: "typo.json", failure: "has no model_type 'lama'"},
		{model: "own", failure: "--trust-remote-code"},
		{model: "own", trusted: true},
	}
	requests := make([]pytorch.Request, len(cases))
	for i, c := range cases {
		m, err := OpenToTrace(c.model)
		if err == nil {
			requests[i], _, err = m.Request(c.options.Over(graph.Config{Batch: 2, Precision: "bf16", Optimizer: "sgd"}), hopper, c.trusted)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for i, result := range pytorch.TraceAll(t.Context(), python, requests) {
		switch c := cases[i]; {
		case result.Err != nil && (c.failure == "" || !strings.Contains(result.Err.Error(), c.failure)), result.Err == nil && c.failure != "":
			t.Errorf("%s: got the error %v, want %q", c.model, result.Err, c.failure)
		case c.warning != "" && !warns(result.Graph, c.warning):
			t.Errorf("%s: got the warnings %q, want %q", c.model, result.Graph.Warnings, c.warning)
		}
	}
}
