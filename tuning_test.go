package stepcast_test

import (
	"math"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
)

func TestTheLogitsAreNamedAmongTheActivations(t *testing.T) {
	const logits = 4 * 2048 * 128256 // of llama_v3_1b
	for _, c := range []struct {
		model  string
		config graph.Config
		want   int64
	}{
		{"llama_v3_1b", graph.Config{Batch: 4, Seq: 2048, LoRA: 8, AC: "full"}, 12 * logits},
		{"llama_v3_1b", graph.Config{Batch: 4, Seq: 2048, LoRA: 8, AC: "full", Loss: "no-upcast"}, 6 * logits},
		{"llama_v3_1b", graph.Config{Batch: 4, Seq: 2048, AC: "full", Mesh: "fsdp=4,tp=2"}, 16 * logits / 2}, // loss_parallel has four fp32 tensors at once
		{"llama_v3_1b", graph.Config{Batch: 4, Seq: 2048, LoRA: 8, AC: "full", Loss: "fused"}, 0},
		{"timm_vit", graph.Config{}, 0},
	} {
		p, err := stepcast.Predict(c.model, c.config, stepcast.Options{})
		if err != nil {
			t.Fatal(err)
		}
		m := p.MemoryBytes
		if p.LogitsMemoryBytes != c.want || m.Parameters+m.Gradients+m.Optimizer+m.Activations+m.Other != p.PeakMemoryBytes {
			t.Errorf("%+v: %d bytes of logits, want %d; %+v of %d", c.config, p.LogitsMemoryBytes, c.want, m, p.PeakMemoryBytes)
		}
	}
}

func TestThePickedAttentionKernelIsNamed(t *testing.T) {
	for _, c := range []struct {
		model, gpu string
		config     graph.Config
		want       string
	}{
		{"llama_v3_1b", "H100", graph.Config{}, "cudnn"},
		{"llama_v3_1b", "A100", graph.Config{}, "flash"},
		{"llama_v3_1b", "A100", graph.Config{PaddingMask: true}, "efficient"},
		{"llama_v3_1b", "A100", graph.Config{Precision: "fp32"}, "math"},
		{"llama_v3_1b", "A100", graph.Config{Attention: "eager"}, "eager"},
		{"llama_v3_1b", "H100", graph.Config{Attention: "flash3", Mesh: "fsdp=2"}, "flash3"},
		{"llama_v3_1b", "H100", graph.Config{Framework: "torchtune", Batching: "packed"}, "flex"},
		{"resnet18", "H100", graph.Config{}, ""},
	} {
		p, err := stepcast.Predict(c.model, c.config, stepcast.Options{GPU: c.gpu})
		if err != nil {
			t.Fatal(err)
		}
		if got := p.Assumptions.AttentionKernel; got != c.want {
			t.Errorf("%s on %s, %+v: kernel %q, want %q", c.model, c.gpu, c.config, got, c.want)
		}
	}
}

func TestCompileLeavesTorchtunesPlainLossMoreLogitsThanItsChunkedOne(t *testing.T) {
	const logits = 4 * 2048 * 128256
	for _, c := range []struct {
		lora int
		loss string
		want float64 // bytes for each logit
	}{{0, "plain", 12}, {8, "plain", 8}, {8, "chunked", 2}} {
		config := graph.Config{Framework: "torchtune", Batch: 4, Seq: 2048, AC: "full", Compile: "true", LoRA: c.lora, Loss: c.loss}
		p, err := stepcast.Predict("llama_v3_1b", config, stepcast.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got := float64(p.LogitsMemoryBytes) / logits; got != c.want {
			t.Errorf("lora %d, %s loss: %.2f bytes for each logit, want %v", c.lora, c.loss, got, c.want)
		}
	}
}

// Adafactor's means of a filter or of stacked experts keep the dimension that FSDP cuts.
func TestAdafactorTakesShardsOfAnyRank(t *testing.T) {
	experts := configFile(t, `{"model_type": "qwen3_moe", "num_hidden_layers": 1, "vocab_size": 1024}`)
	for _, model := range []string{"resnet18", experts} {
		for _, impl := range []string{"loop", "foreach"} {
			config := graph.Config{Optimizer: "adafactor", OptimizerImpl: impl}
			one, eight := predict(t, model, config), predict(t, model, graph.Config{Mesh: "fsdp=8"}.Over(config))
			if eight.FLOPsByPhase[graph.Forward] != 8*one.FLOPsByPhase[graph.Forward] || eight.PhasesMS[graph.Optimizer] <= 0 {
				t.Errorf("%s, %s: one GPU has the FLOPs %v, and eight have %v in %v", model, impl, one.FLOPsByPhase, eight.FLOPsByPhase, eight.PhasesMS)
			}
		}
	}
}

func TestMuonsMatmulsDontCountInMFU(t *testing.T) {
	useful := func(optimizer string) float64 {
		p := predict(t, "gpt2", graph.Config{Precision: "tf32", Optimizer: optimizer})
		return p.Detail.MFU * p.StepMS
	}
	if muon, adam := useful("muon"), useful("adam"); math.Abs(muon/adam-1) > 1e-6 {
		t.Errorf("the model's FLOPs take %v ms at the peak with Muon, and %v with Adam", muon, adam)
	}
}
