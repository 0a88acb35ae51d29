package stepcast_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// randomCluster draws a small model with a framework's options, and says whether it has experts.
func randomCluster(r *rand.Rand) (model string, base graph.Config, experts bool) {
	width := pick(r, 512, 2048, 4096)
	model = fmt.Sprintf(`"num_hidden_layers": %d, "hidden_size": %d, "intermediate_size": %d, "num_attention_heads": 8,
		"num_key_value_heads": %d, "vocab_size": %d}`, pick(r, 2, 3, 4), width, 3*width, pick(r, 2, 4), pick(r, 8192, 131072))
	base = pick(r,
		graph.Config{Precision: "bf16"}, graph.Config{Precision: "amp-bf16", Schedule: "gpipe"},
		graph.Config{Framework: "torchtitan", SequenceParallel: true, TPOverlap: true},
		graph.Config{Framework: "megatron", Kernels: "te", Zero: 1, SequenceParallel: true},
		graph.Config{Framework: "megatron", Schedule: "interleaved", ClipGrad: true})
	base.Seq, base.NetworkGbps, base.GPUsPerNode = pick(r, 512, 8192), pick(r, 10, 100, 3200.0), pick(r, 2, 4)
	if r.IntN(3) == 0 {
		return `{"model_type": "mixtral", "num_local_experts": 4, ` + model, base, true
	}
	return `{"model_type": "llama", ` + model, base, false
}

// everyLayout adds cp and ep to the configs, where a plan searches those.
func everyLayout(base graph.Config, gpus, globalBatch int, experts bool) (all []graph.Config) {
	contexts, groups := []int{1}, []int{1}
	if base.Framework != "" && base.Seq == 8192 {
		contexts = []int{1, 2}
	}
	if base.Framework != "" && experts {
		groups = []int{1, 2, 4}
	}
	for _, cp := range contexts {
		for _, c := range meshConfigs(base, gpus/cp, globalBatch) {
			mesh := c.Degrees()
			for _, ep := range groups {
				if mesh.CP, mesh.EP = cp, ep; gpus/mesh.PP%ep == 0 && (mesh.TP <= base.GPUsPerNode) {
					c.Mesh = mesh.String()
					all = append(all, c)
				}
			}
		}
	}
	return all
}

func TestPlansAreWithinOnePercentOfExhaustiveSearch(t *testing.T) {
	r := rand.New(rand.NewPCG(16, 1))
	for range 8 {
		text, base, experts := randomCluster(r)
		model, goal := configFile(t, text), stepcast.Goal{GPUs: pick(r, 4, 4, 8), GlobalBatch: 8}
		var cases []stepcast.Case
		for _, c := range everyLayout(base, goal.GPUs, goal.GlobalBatch, experts) {
			cases = append(cases, stepcast.Case{Model: model, Config: c})
		}
		outcomes, err := stepcast.Sweep(slices.Values(cases), stepcast.Options{})
		if err != nil {
			t.Fatal(err)
		}
		all := slices.DeleteFunc(slices.Collect(outcomes), func(o stepcast.Outcome) bool { return o.Err != nil || o.Prediction.Verdict != "fits" })
		// A budget that one step just meets leaves no slack for a wrong bound on memory.
		for _, budget := range []int64{70 << 30, pick(r, all...).Prediction.PeakMemoryBytes} {
			best := &stepcast.Prediction{StepMS: math.Inf(1)}
			for _, o := range all {
				if o.Prediction.PeakMemoryBytes <= budget && o.Prediction.StepMS < best.StepMS {
					best = o.Prediction
				}
			}
			p, err := stepcast.MakePlan(model, base, goal, stepcast.Options{MemoryBudgetBytes: budget})
			if err != nil || len(p.Choices) == 0 {
				t.Fatalf("%s, %+v: no plan, %v", text, base, err)
			}
			if found := p.Choices[0]; found.Prediction.StepMS > 1.01*best.StepMS {
				t.Errorf("%s under %q: %s takes %.1f ms, and the best of %d, mesh %s at batch %d, takes %.1f", text, base.Framework,
					found.Flags, found.Prediction.StepMS, len(all), best.Assumptions.Mesh, best.Assumptions.Batch, best.StepMS)
			}
		}
	}
}

func TestPlansOnSlowNetworksShardInsideANode(t *testing.T) {
	for model, c := range map[string]graph.Config{
		"gpt2":     {Precision: "amp-bf16", Seq: 1024, NetworkGbps: 25, Batch: 8},
		"resnet50": {Precision: "amp-fp16", NetworkGbps: 10, Batch: 16},
	} {
		hybrid := predict(t, model, graph.Config{Mesh: "dp=2,fsdp=8"}.Over(c))
		goal := stepcast.Goal{GPUs: 16, GlobalBatch: 16 * c.Batch}
		c.Batch = 0
		if found := makePlan(t, model, c, goal).Choices[0]; found.Prediction.StepMS > hybrid.StepMS {
			t.Errorf("%s: %s takes %.0f ms, and dp=2,fsdp=8 takes %.0f", model, found.Flags, found.Prediction.StepMS, hybrid.StepMS)
		}
	}
}

func TestAPlanGivesTheFrameworksArguments(t *testing.T) {
	model := configFile(t, `{"model_type": "llama", "num_hidden_layers": 6, "hidden_size": 512, "num_attention_heads": 8}`)
	for framework, want := range map[string]string{
		"megatron": "--micro-batch-size 1 --global-batch-size 16 --tensor-model-parallel-size 2 --sequence-parallel --pipeline-model-parallel-size 2 " +
			"--pipeline-model-parallel-layout 'Et*1|t*2|t*2|t*1L' --overlap-grad-reduce",
		"torchtitan": "--training.local_batch_size 8 --training.global_batch_size 16 --parallelism.data_parallel_replicate_degree 2",
	} {
		c := graph.Config{Framework: framework, Mesh: "dp=2,tp=2,pp=2", SequenceParallel: true, Schedule: "interleaved", Batch: 1, AC: "none"}
		if got := makePlan(t, model, c, stepcast.Goal{GlobalBatch: 16}).Choices[0].Arguments; !strings.HasPrefix(got, want) {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func BenchmarkClusterPlan(b *testing.B) {
	megatron := graph.Config{Framework: "megatron", Kernels: "te", Zero: 1, SequenceParallel: true}
	for _, c := range []struct {
		name, model string
		config      graph.Config
		goal        stepcast.Goal
	}{
		{"70B", llama70B, graph.Config{Seq: 8192, Precision: "amp-bf16"}, stepcast.Goal{GPUs: 512, GlobalBatch: 1024}},
		{"Megatron", llama70B, graph.Config{Seq: 8192}.Over(megatron), stepcast.Goal{GPUs: 512, GlobalBatch: 1024}},
		{"DeepSeek", `{"model_type": "deepseek_v3"}`, graph.Config{Seq: 4096}.Over(megatron), stepcast.Goal{GPUs: 2048, GlobalBatch: 8192}},
	} {
		b.Run(c.name, func(b *testing.B) {
			for model := configFile(b, c.model); b.Loop(); {
				makePlan(b, model, c.config, c.goal)
			}
		})
	}
}

func TestAPlanNamesTheOptionThatRulesOutEveryMesh(t *testing.T) {
	config := graph.Config{OptimizerImpl: "in-backward", LoRA: 8}
	_, err := stepcast.MakePlan("gpt2", config, stepcast.Goal{GPUs: 4, GlobalBatch: 16}, stepcast.Options{})
	if err == nil || !strings.Contains(err.Error(), "optimizer_impl in-backward with mesh dp=4") {
		t.Errorf("got %v", err)
	}
}
