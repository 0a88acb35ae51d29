package stepcast_test

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
)

var combinations = flag.Int("combinations", 240, "how many random combinations of options to predict")

// launchable gives each option the percentage of steps that set it, and its values.
var launchable = map[string]struct {
	percent int
	values  string
}{
	"task": {4, "eval"}, "precision": {90, "bf16 amp-bf16 bf16-amp amp-fp16 tf32"}, "accumulate": {40, "2 4"}, "batching": {10, "longest packed"},
	"padding_mask": {10, "true"}, "lengths": {10, "20,300"}, "attention": {25, "eager flash2 flash3 cudnn"}, "kernels": {25, "liger unsloth te"},
	"compile": {30, "true true cuda-graphs"}, "compile_scope": {10, "blocks model blocks+loss"}, "fp8": {10, "tensorwise rowwise"},
	"optimizer": {40, "adamw sgd adamw-8bit paged-adamw paged-adamw-8bit adafactor muon"}, "optimizer_impl": {15, "fused loop in-backward"},
	"clip_grad": {15, "true"}, "ema": {10, "true"}, "ac": {45, "full full selective every-2"}, "kv_cache": {8, "true"}, "allocator": {10, "expandable"},
	"loss": {15, "no-upcast chunked fused"}, "ac_reentrant": {10, "true"}, "offload": {15, "activations optimizer optimizer,parameters"},
	"transformers": {10, "4.46"}, "framework": {20, "torchtune torchtitan megatron"}, "lora": {35, "8"}, "lora_modules": {30, "all-linear"},
	"quantize": {12, "nf4 nf4 int8"}, "lora_dropout": {10, "0.05"}, "objective": {8, "dpo"}, "schedule": {10, "gpipe interleaved"},
	"mesh": {60, "dp=8 fsdp=8 fsdp=8 dp=2,fsdp=8 fsdp=4,tp=2 dp=2,pp=2 fsdp=2,cp=2 fsdp=8,ep=4 dp=4,tp=2,pp=2"}, "zero": {10, "1 2"},
	"grad_sync": {10, "last every"}, "sequence_parallel": {10, "true"}, "dp_overlap": {10, "false"}, "fsdp_ends": {10, "root apart"},
}

// Each pass is checked as it runs, and a fault of ours shows as a panic or as an operator's error.
func TestAnyCombinationOfOptionsIsSoundOrRefusedInWords(t *testing.T) {
	const sizes = `"num_hidden_layers": 4, "hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2,
		"head_dim": 64, "vocab_size": 1024, "num_local_experts": 8, "num_experts": 8, "moe_intermediate_size": 128`
	types := strings.Fields("llama qwen3 qwen3_moe mixtral gemma3_text phi3 gpt_oss bert vit")
	var models []string
	for _, name := range types {
		models = append(models, configFile(t, fmt.Sprintf(`{"model_type": %q, %s}`, name, sizes)))
	}
	random, predicted := rand.New(rand.NewPCG(1, 2)), 0
	for range *combinations {
		model, config := random.IntN(len(models)), graph.Config{Batch: 2, Seq: 256}
		step := types[model]
		for _, key := range slices.Sorted(maps.Keys(launchable)) {
			if o := launchable[key]; random.IntN(100) < o.percent {
				values := strings.Fields(o.values)
				if err := config.Set(key, values[random.IntN(len(values))]); err != nil {
					t.Fatal(err)
				}
				step += " " + key + "=" + config.Get(key)
			}
		}
		func() {
			defer func() {
				if fault := recover(); fault != nil {
					t.Errorf("%s: %v", step, fault)
				}
			}()
			if p, err := stepcast.Predict(models[model], config, stepcast.Options{}); err == nil {
				predicted++
				checkSound(t, step, p)
				if predicted%4 == 0 && config.Lengths == "" {
					checkThroughAFile(t, step, models[model], p)
				}
			} else if strings.Contains(err.Error(), ": operator ") {
				t.Errorf("%s: %v", step, err)
			}
		}()
	}
	if predicted < *combinations/3 {
		t.Errorf("only %d steps were predicted", predicted)
	}
}

func checkSound(t *testing.T, step string, p *stepcast.Prediction) {
	t.Helper()
	m := p.MemoryBytes
	for fault, found := range map[string]bool{
		"the interval misses the step":   !(p.IntervalMS[0] < p.StepMS && p.StepMS < p.IntervalMS[1]),
		"the phases don't add up":        !addsUp(p.PhasesMS, p.StepMS),
		"the FLOPs don't add up":         !addsUp(p.FLOPsByPhase, p.FLOPs) || !addsUp(p.FLOPsByLayer, p.FLOPs),
		"the kinds don't add up":         m.Parameters+m.Gradients+m.Optimizer+m.Activations+m.Other != p.PeakMemoryBytes,
		"less is reserved than is taken": p.ReservedMemoryBytes < p.PeakMemoryBytes,
		"an operator has no cost model":  mentions(p, "no cost model"),
	} {
		if found {
			t.Errorf("%s: %s", step, fault)
		}
	}
}

// checkThroughAFile saves the graph with all the options, and with only those that a file has fixed.
func checkThroughAFile(t *testing.T, step, model string, want *stepcast.Prediction) {
	t.Helper()
	config := want.Assumptions.Config
	fixed := config.Filter(func(o graph.Option) bool {
		mesh := config.Degrees()
		return !o.Pass || o.Key == "mesh" && (mesh.TP > 1 || mesh.CP > 1 || mesh.EP > 1)
	})
	tolerance := 1e-9
	if config.Compile != "" { // a file has its micro-steps written out, and its losses as they run eagerly
		tolerance = 0.03
	}
	for options, built := range map[string]graph.Config{"all": config, "the fixed": fixed} {
		path := filepath.Join(t.TempDir(), "step.graph")
		g, err := stepcast.Build(model, built, stepcast.Options{})
		if err == nil {
			err = writeGraphFile(path, g)
		}
		if err != nil {
			t.Errorf("%s: %v", step, err)
			return
		}
		got, err := stepcast.Predict(path, config, stepcast.Options{})
		if err != nil {
			t.Errorf("%s, from a file with %s options: %v", step, options, err)
		} else if math.Abs(got.StepMS/want.StepMS-1) > tolerance || math.Abs(float64(got.PeakMemoryBytes)/float64(want.PeakMemoryBytes)-1) > tolerance {
			t.Errorf("%s: a file with %s options gives %v ms and %d bytes, and the model %v and %d",
				step, options, got.StepMS, got.PeakMemoryBytes, want.StepMS, want.PeakMemoryBytes)
		}
	}
}

func addsUp[K comparable](parts map[K]float64, whole float64) bool {
	sum := 0.0
	for _, part := range parts {
		sum += part
	}
	return math.Abs(sum/whole-1) < 1e-6
}
