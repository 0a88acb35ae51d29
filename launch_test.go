package stepcast_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/dev/testenv"
)

// small is a model of two layers with a large vocabulary, which is quick to predict.
func small(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "config.json")
	const text = `{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": 2, "hidden_size": 2048,
		"intermediate_size": 8192, "num_attention_heads": 16, "vocab_size": 32000, "max_position_embeddings": 8192}`
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func predicted(t *testing.T, model string, config graph.Config, opts stepcast.Options) *stepcast.Prediction {
	t.Helper()
	p, err := stepcast.Predict(model, config, opts)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// configOf reads flags as a prediction prints them.
func configOf(t *testing.T, flags string) (c graph.Config, off []string) {
	for flag := range strings.SplitSeq(strings.TrimPrefix(flags, "--"), " --") {
		key, value, found := strings.Cut(strings.Replace(flag, " ", "=", 1), "=")
		if !found {
			value = "true"
		}
		if err := c.Set(key, value); err != nil {
			t.Fatal(err)
		}
		if c.Get(key) == "" {
			off = append(off, strings.ReplaceAll(key, "-", "_"))
		}
	}
	return c, off
}

func TestALaunchFileIsItsFlagsAndItsRemediesFit(t *testing.T) {
	const text = "base_model: a/b\nflash_attention: true\nmicro_batch_size: 8\nsequence_len: 2048\ngradient_accumulation_steps: 2\n"
	opts := stepcast.Options{Advise: true, MemoryBudgetBytes: 8 << 30, Launch: stepcast.LaunchOptions{Text: []byte(text), Model: small(t)}}
	p := predicted(t, "pasted", graph.Config{}, opts)
	config, _ := configOf(t, p.Launch.Flags)
	if same := predicted(t, opts.Launch.Model, config, stepcast.Options{}); same.StepMS != p.StepMS || same.PeakMemoryBytes != p.PeakMemoryBytes {
		t.Errorf("%s gives another step than the file", p.Launch.Flags)
	}
	if !slices.ContainsFunc(p.Remedies, func(r stepcast.Remedy) bool { return strings.Contains(r.Edit, "micro_batch_size: ") }) {
		t.Errorf("no remedy names the batch's key: %+v", p.Remedies)
	}
	for _, r := range p.Remedies {
		config, opts.Launch.Off = configOf(t, r.Flags)
		q := predicted(t, "pasted", config, opts)
		added := 100 * (p.Detail.TokensPerSecond/q.Detail.TokensPerSecond - 1)
		if !q.WithinBudget() || q.StepMS != r.StepMS || math.Abs(added-r.AddedTimePercent) > 1e-6 {
			t.Errorf("%+v takes %v ms, %v%% more, and %d bytes", r, q.StepMS, added, q.PeakMemoryBytes)
		}
	}
}

func TestAPlanKeepsTheFilesSamplesInAStep(t *testing.T) {
	const text = "base_model: a/b\nflash_attention: true\nmicro_batch_size: 1\ngradient_accumulation_steps: 4\n" +
		"sample_packing: true\nadapter: lora\nlora_r: 8\ngradient_checkpointing: true\n"
	opts := stepcast.Options{Launch: stepcast.LaunchOptions{Text: []byte(text), Model: small(t), GPUs: 2}}
	plan, err := stepcast.PlanMarket("pasted", graph.Config{}, stepcast.Goal{}, stepcast.Market{Try: []string{"kernels"}}, opts)
	if err != nil || len(plan.Choices) < 2 {
		t.Fatalf("got %+v, %v", plan, err)
	}
	for _, c := range plan.Choices {
		if a := c.Prediction.Assumptions; a.Batch*a.Accumulate != 4 || a.Mesh != "dp=2" || a.Attention != "flash2" {
			t.Errorf("a choice assumes %+v", a.Config)
		}
		if config, _ := configOf(t, c.Flags); predicted(t, "pasted", config, opts).StepMS != c.Prediction.StepMS {
			t.Errorf("the file with %s is another step than the choice", c.Flags)
		}
	}
}

func TestPricesKeepTheFilesSamplesInAStep(t *testing.T) {
	const text = "base_model: a/b\nflash_attention: true\nmicro_batch_size: 1\ngradient_accumulation_steps: 6\n"
	opts := stepcast.Options{Launch: stepcast.LaunchOptions{Text: []byte(text), Model: small(t)}}
	market := stepcast.Market{Offers: []stepcast.Offer{{GPU: "A100", Price: 1.3, Available: 2}}}
	for asked, want := range map[int]int{0: 6, 4: 4} {
		plan, err := stepcast.PlanMarket("pasted", graph.Config{}, stepcast.Goal{Tokens: 1e8, GlobalBatch: asked}, market, opts)
		if err != nil || len(plan.Choices) != 2 || plan.Question.GlobalBatch != want {
			t.Fatalf("got %+v, %v", plan, err)
		}
		for _, c := range plan.Choices {
			if a := c.Prediction.Assumptions; a.Batch*a.Accumulate*a.Degrees().Replicas() != want {
				t.Errorf("a choice for %d samples assumes %+v", want, a.Config)
			}
		}
	}
}

// With one sample in a step, a second GPU can only take a part of the model.
func TestAPlanOffersOnlyMeshesThatTheFilesToolRuns(t *testing.T) {
	for text, want := range map[string][]string{
		"base_model: a/b\nmicro_batch_size: 1\n":                                                       {"", "tp=2"},
		"model_name_or_path: a/b\nstage: sft\nfinetuning_type: full\nper_device_train_batch_size: 1\n": {""},
	} {
		opts := stepcast.Options{Launch: stepcast.LaunchOptions{Text: []byte(text), Model: small(t)}}
		market := stepcast.Market{Offers: []stepcast.Offer{{GPU: "A100", Price: 1.3, Available: 2}}}
		plan, err := stepcast.PlanMarket("pasted", graph.Config{}, stepcast.Goal{Tokens: 1e8, GlobalBatch: 1}, market, opts)
		if err != nil {
			t.Fatal(err)
		}
		var meshes []string
		for _, c := range plan.Choices {
			meshes = append(meshes, c.Prediction.Assumptions.Mesh)
		}
		if !slices.Equal(meshes, want) {
			t.Errorf("%q is offered %q, want %q", text, meshes, want)
		}
	}
}

// With two lengths, the chance of each batch is known in closed form.
func TestRealLengthsGiveTheMeanTimeAndTheWorstMemory(t *testing.T) {
	model, base := small(t), graph.Config{Batch: 2, Seq: 2048, Batching: "longest", PaddingMask: true}
	at := func(c graph.Config) *stepcast.Prediction {
		return predicted(t, model, c.Over(base), stepcast.Options{})
	}
	for mesh, shortShare := range map[string]float64{"": 1.0 / 4, "dp=2": 1.0 / 16} {
		p, short, long := at(graph.Config{Mesh: mesh, Lengths: "512,9000"}), at(graph.Config{Mesh: mesh, Seq: 512}), at(graph.Config{Mesh: mesh})
		want := shortShare*short.StepMS + (1-shortShare)*long.StepMS
		if math.Abs(p.StepMS/want-1) > 0.01 || p.PeakMemoryBytes != long.PeakMemoryBytes || p.Assumptions.Seq != 2048 {
			t.Errorf("mesh %q: %v ms and %d bytes, want %v and %d", mesh, p.StepMS, p.PeakMemoryBytes, want, long.PeakMemoryBytes)
		}
		if tokens := p.Detail.TokensPerSecond / p.Detail.SamplesPerSecond; math.Abs(tokens-(512+2048)/2) > 1e-6 {
			t.Errorf("a sample has %v tokens", tokens)
		}
	}
	base.PaddingMask = false
	if a := at(graph.Config{Lengths: "100,300"}).Assumptions; !a.PaddingMask || at(graph.Config{Lengths: "300,300"}).Assumptions.PaddingMask {
		t.Error("only uneven samples bring a mask")
	}
	// The mean token lies in a document of (100² + 300²) / 400 tokens.
	if a := at(graph.Config{Lengths: "100,300", Batching: "packed"}).Assumptions; a.Document != 250 || a.Seq != 2048 {
		t.Errorf("packing assumes %+v", a.Config)
	}
}

func TestOffloadTradesMemoryForTimeAndHostMemory(t *testing.T) {
	model, base := small(t), graph.Config{Seq: 1024, Precision: "bf16", Optimizer: "adamw", OptimizerImpl: "fused"}
	plain := predicted(t, model, base, stepcast.Options{})
	for what, perWeight := range map[string]float64{"activations": 0, "optimizer": 8, "optimizer,parameters": 8} {
		p := predicted(t, model, graph.Config{Offload: strings.Split(what, ",")}.Over(base), stepcast.Options{})
		if p.PeakMemoryBytes >= plain.PeakMemoryBytes || p.StepMS <= plain.StepMS || p.HostMemoryBytes == 0 || plain.HostMemoryBytes != 0 {
			t.Errorf("%s: %v ms, %d bytes, and %d on the host", what, p.StepMS, p.PeakMemoryBytes, p.HostMemoryBytes)
		}
		if want := int64(perWeight) * p.Parameters; want > 0 && p.HostMemoryBytes != want {
			t.Errorf("%s: the host holds %d bytes, want %d", what, p.HostMemoryBytes, want)
		}
	}
}

func TestReportedCasesOfDataParallelism(t *testing.T) {
	path := testenv.Data(t, "..", "cases", "reported.csv")
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(string(text), "\n")
	rows := slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		return !strings.HasPrefix(line, "fsdp-deferred-gradient-sync,") && !strings.HasPrefix(line, "single-process-data-parallel,")
	})
	table := strings.ReplaceAll(lines[0]+"\n"+strings.Join(rows, "\n"), "../data/configs", testenv.Data(t, "configs"))
	if e := evaluateText(t, table, graph.Config{}, ""); e.Fits != (stepcast.Verdicts{Rows: 3}) {
		t.Errorf("got %+v", e.Fits)
	}
}
