package zoo

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/features"
)

func llamaWith(keys string) parityCase {
	return small("llama", "LlamaForCausalLM", smallDecoder+keys)
}

func built(t *testing.T, c parityCase, step string) *graph.Graph {
	t.Helper()
	g, err := buildCase(t, c, step)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestKeysThatChangeTheStepAreFollowed(t *testing.T) {
	const bnb = `"quantization_config": {"quant_method": "bitsandbytes", `
	for _, c := range []struct{ keys, flags, same string }{
		{`"attn_implementation": "eager"`, "", "attention=eager"},
		{`"_attn_implementation": "eager"`, "", "attention=eager"},
		{`"_attn_implementation": {"text_config": "eager"}`, "", "attention=eager"},
		{`"output_attentions": true`, "", "attention=eager"},
		{`"attn_implementation": "eager"`, "attention=sdpa", "attention=sdpa"},
		{`"attn_implementation": "flex_attention"`, "attention=sdpa", "attention=sdpa"},
		{`"gradient_checkpointing": true`, "", "ac=full"},
		{`"gradient_checkpointing": true`, "ac=none", ""},
		{bnb + `"load_in_4bit": true}`, "lora=4", "lora=4 quantize=nf4"},
		{bnb + `"load_in_8bit": true, "llm_int8_skip_modules": ["lm_head"]}`, "task=eval", "task=eval quantize=int8"},
		{bnb + `"load_in_4bit": true}`, "lora=4 quantize=none", "lora=4 quantize=none"},
		{bnb + `"load_in_4bit": true}`, "", ""},
		{bnb + `"load_in_4bit": true, "llm_int8_skip_modules": ["model.layers.1.mlp"]}`, "lora=4", "lora=4"},
		{`"quantization_config": {"quant_method": "hqq", "load_in_4bit": true}`, "lora=4", "lora=4"},
		{`"limits": [-Infinity, Infinity, NaN], "note": "NaN"`, "", ""},
	} {
		got, want := built(t, llamaWith(", "+c.keys), c.flags), built(t, llamaWith(""), c.same)
		if !slices.Equal(products(got), products(want)) || got.Config.AC != want.Config.AC || got.Config.Attention != want.Config.Attention ||
			got.Config.Quantize != want.Config.Quantize {
			t.Errorf("%s with %q isn't the step of %q", c.keys, c.flags, c.same)
		}
	}
}

func TestKeysMakeADecoderBidirectional(t *testing.T) {
	for modelType, key := range map[string]string{"llama": `"is_causal": false`, "gemma": `"use_bidirectional_attention": true`} {
		for keys, causal := range map[string]bool{"": true, ", " + key: false} {
			g := built(t, hfCase("c.json", `{"num_hidden_layers": 1, "model_type": "`+modelType+`"`+keys+`}`), "")
			at := slices.IndexFunc(g.Calls, func(c graph.Call) bool { return strings.HasPrefix(c.Name, "_scaled_dot_product") })
			if k, err := features.Describe(g.Calls[at]); err != nil || k.Attention.Causal != causal {
				t.Errorf("%s%s runs %s: %v", modelType, keys, g.Calls[at], err)
			}
		}
	}
}

func TestAnotherModelIsNoSpelling(t *testing.T) {
	for name, offered := range map[string]bool{"gptj": false, "mt5": false, "gemma4": false, "phi": false, "ministral": false, "mistrl": true, "Llama": true} {
		if _, err := FromConfig("c.json", []byte(`{"model_type": "`+name+`"}`)); err == nil || strings.Contains(err.Error(), "did you mean") != offered {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestKeysThatCantBeFollowedAreRefused(t *testing.T) {
	for keys, want := range map[string]string{
		`"attn_implementation": "flex_attention"`:             `"flex_attention", is not modelled; choose another with --attention`,
		`"experts_implementation": "batched_mm"`:              `experts_implementation "batched_mm" is not modelled`,
		`"chunk_size_feed_forward": 8`:                        "chunk_size_feed_forward is not modelled",
		`"per_layer_config": {"1": {"intermediate_size": 8}}`: "per_layer_config is not modelled",
	} {
		model, err := llamaWith(", " + keys).model()
		if err == nil {
			_, err = model.Build(parseStep(t, ""))
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}

func TestMPTWarnsOfClippingOnlyIfItIsOn(t *testing.T) {
	for value, want := range map[string]bool{"null": false, "6": true} {
		model, err := FromConfig("mpt", []byte(`{"model_type": "mpt", "n_layers": 1, "attn_config": {"clip_qkv": `+value+`}}`))
		if err != nil {
			t.Fatal(err)
		}
		g, err := model.Build(graph.Config{}, graph.Target{Device: graph.CUDA, SM: 90})
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Contains(strings.Join(g.Warnings, "\n"), "clip_qkv"); got != want {
			t.Errorf("clip_qkv %s gives the warnings %q", value, g.Warnings)
		}
	}
}

func TestMistralFollowsLayerTypes(t *testing.T) {
	masked := func(types string) int {
		g := built(t, small("mistral", "MistralForCausalLM", smallDecoder+`, "sliding_window": 8`+types), "task=eval precision=bf16")
		count := 0
		for _, op := range g.Ops {
			if c := g.Calls[op.Call]; strings.Contains(c.Name, "attention") && len(c.Tensors()) > 3 {
				count++
			}
		}
		return count
	}
	if all, one := masked(""), masked(`, "layer_types": ["full_attention", "sliding_attention"]`); all != 2 || one != 1 {
		t.Errorf("%d layers have a mask, and %d with layer_types; want 2 and 1", all, one)
	}
}

func TestQwen3VLIsTiedOnlyByItsOwnKey(t *testing.T) {
	for _, modelType := range []string{"qwen3_vl", "qwen3_5"} {
		parameters := func(top, text bool) int64 {
			config := fmt.Sprintf(`{"model_type": %q, "tie_word_embeddings": %t, "vision_config": {"depth": 1, "out_hidden_size": 4096, "deepstack_visual_indexes": []},
				"text_config": {"num_hidden_layers": 1, "tie_word_embeddings": %t}}`, modelType, top, text)
			count, _ := built(t, hfCase("c.json", config), "task=eval").CountParameters()
			return count
		}
		if untied := parameters(false, false); parameters(false, true) != untied || parameters(true, false) >= untied {
			t.Errorf("%s follows the key in text_config", modelType)
		}
	}
}

func TestOnlySoundConfigsAreLeftToTheTracer(t *testing.T) {
	for config, want := range map[string]bool{
		`{"model_type": "bloom"}`:                     true,
		`{"model_type": "gpt2", "is_causal": false}`:  true,
		`{"model_type": "falcon", "alibi": true}`:     true,
		`{"model_type": "llama", "hidden_size": "x"}`: false,
	} {
		if _, err := FromConfig("c.json", []byte(config)); err == nil || errors.Is(err, errors.ErrUnsupported) != want {
			t.Errorf("%s: %v", config, err)
		}
	}
}

// 17 tokens give 136 rows, which 128 experts don't share evenly.
func TestExpertsFLOPsFollowTheTokens(t *testing.T) {
	c := hfCase("c.json", `{"model_type": "qwen3_moe", "num_hidden_layers": 2}`)
	flops := func(seq string) float64 { return modelFLOPs(built(t, c, "task=eval batch=1 seq="+seq)) }
	if ratio := flops("17") / flops("16"); ratio < 17.0/16 || ratio > 17.01/16 {
		t.Errorf("17 tokens take %.3f times the FLOPs of 16", ratio)
	}
}

func TestT5CheckpointsWholeBlocks(t *testing.T) {
	c := small("t5", "T5ForConditionalGeneration", smallT5)
	if !slices.Equal(products(built(t, c, "ac=full")), products(built(t, c, "ac_modules=T5Block"))) {
		t.Error("ac=full isn't ac_modules=T5Block")
	}
	if !slices.Equal(products(mustBuild(t, "hf_T5", "ac=full")), products(mustBuild(t, "hf_T5", "ac_modules=T5LayerFF,T5LayerNorm"))) {
		t.Error("hf_T5 has lost its own set")
	}
}
