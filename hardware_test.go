package stepcast_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
)

func onGPU(t *testing.T, model, gpu string, config graph.Config) *stepcast.Prediction {
	t.Helper()
	p, err := stepcast.Predict(model, config, stepcast.Options{GPU: gpu})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestLimitsSlowAStepByLessThanTheyFall(t *testing.T) {
	step := graph.Config{Batch: 4, Seq: 2048, Precision: "bf16"}
	free := onGPU(t, "llama_v3_1b", "H100", step).StepMS
	for _, limit := range []graph.Config{{PowerWatts: 350}, {ClockMHz: 990}} {
		if ratio := onGPU(t, "llama_v3_1b", "H100", limit.Over(step)).StepMS / free; ratio < 1.15 || ratio > 2 {
			t.Errorf("at %v W and %v MHz, half of its own, an H100 takes %.2f times as long", limit.PowerWatts, limit.ClockMHz, ratio)
		}
	}
	if own := onGPU(t, "llama_v3_1b", "H100", graph.Config{PowerWatts: 700, ClockMHz: 1980}.Over(step)).StepMS; own != free {
		t.Errorf("its own limits change %v ms to %v", free, own)
	}
	if _, err := stepcast.Predict("gpt2", graph.Config{PowerWatts: 7000}, stepcast.Options{}); err == nil || !strings.Contains(err.Error(), "700 W board") {
		t.Errorf("got %v", err)
	}
}

func TestAnNVLinkDomainIsOneNode(t *testing.T) {
	for _, c := range []struct {
		gpu, mesh string
		perNode   int
		network   bool
	}{{"GB200", "fsdp=64", 72, false}, {"GB200", "fsdp=128", 64, true}, {"B200", "fsdp=64", 8, true}, {"GH200", "fsdp=8", 4, true}} {
		p := onGPU(t, "gpt2", c.gpu, graph.Config{Mesh: c.mesh})
		if p.Assumptions.GPUsPerNode != c.perNode || mentions(p, "network") != c.network {
			t.Errorf("%+v: %d GPUs in a node, and warnings %q", c, p.Assumptions.GPUsPerNode, p.Warnings)
		}
	}
}

func TestATypeThatTheGPULacksRunsAsInPyTorch(t *testing.T) {
	step := graph.Config{Batch: 8, Seq: 512}
	at := func(gpu, precision string) *stepcast.Prediction {
		step.Precision = precision
		return onGPU(t, "gpt2", gpu, step)
	}
	if tf32, fp32 := at("V100", "tf32"), at("V100", "fp32"); tf32.StepMS != fp32.StepMS || !mentions(tf32, "has no TF32") || mentions(fp32, "TF32") {
		t.Errorf("on a V100, tf32 takes %v ms and warns %q, and fp32 takes %v ms", tf32.StepMS, tf32.Warnings, fp32.StepMS)
	}
	if bf16, fp16 := at("T4", "bf16"), at("T4", "fp16"); bf16.StepMS < 2*fp16.StepMS || bf16.PeakMemoryBytes <= fp16.PeakMemoryBytes || !mentions(bf16, "no bf16 tensor cores") {
		t.Errorf("on a T4, bf16 takes %v ms and warns %q, and fp16 takes %v ms", bf16.StepMS, bf16.Warnings, fp16.StepMS)
	}
}

func TestARateThatTheSpecificationLacksIsNamed(t *testing.T) {
	mine := madeUpGPU(t, 9.0, 756)
	for key, step := range map[string]graph.Config{
		"tf32": {Precision: "tf32"}, "bf16": {Precision: "bf16"}, "fp8": {Precision: "bf16", FP8: "tensorwise"},
	} {
		step.Batch, step.Seq = 1, 512
		if p := onGPU(t, "llama_v3_1b", mine, step); !mentions(p, "lacks tflops."+key) || mentions(p, "has no") {
			t.Errorf("without a rate for %s, it warns %q", key, p.Warnings)
		}
		if p := onGPU(t, "llama_v3_1b", "H100", step); mentions(p, "lacks tflops") {
			t.Errorf("with a rate for %s, it warns %q", key, p.Warnings)
		}
	}
}

func TestAMostlyExtrapolatedStepSaysSo(t *testing.T) {
	for seq, want := range map[int]bool{2048: false, 262144: true} {
		if p := onGPU(t, "llama_v3_1b", "H100", graph.Config{Batch: 1, Seq: seq, Precision: "bf16"}); mentions(p, "is extrapolated") != want {
			t.Errorf("at length %d: %+v, %q", seq, p.Coverage, p.Warnings)
		}
	}
}

func TestPCIeMachinesDontInheritOneBoard(t *testing.T) {
	step := func(mesh string) *stepcast.Prediction {
		return onGPU(t, "llama_v3_1b", "L40S", graph.Config{Precision: "bf16", Seq: 1024, Mesh: mesh})
	}
	four, eight := step("dp=4"), step("dp=8")
	if eight.StepMS < four.StepMS || eight.StepMS > 1.25*four.StepMS || !mentions(eight, "the board's topology") {
		t.Errorf("4 GPUs take %v ms, and 8 take %v and warn %q", four.StepMS, eight.StepMS, eight.Warnings)
	}
}

func TestMachinesThatDontExistAreNamed(t *testing.T) {
	for _, c := range []struct {
		gpu     string
		config  graph.Config
		warning string
		want    bool
	}{
		{"B200", graph.Config{Torch: "2.6"}, "only from 2.7 on", true},
		{"B200", graph.Config{Torch: "2.7"}, "only from", false},
		{"H100", graph.Config{Torch: "1.13"}, "only from 2.0 on", true},
		{"A100", graph.Config{Torch: "1.13"}, "only from", false},
		{"H100", graph.Config{Mesh: "dp=64", GPUsPerNode: 64}, "no machine joins more than 16", true},
		{"A100", graph.Config{Mesh: "dp=64", GPUsPerNode: 16}, "no machine joins", false},
		{"GB200", graph.Config{Mesh: "dp=64", GPUsPerNode: 64}, "no machine joins", false},
	} {
		if p := onGPU(t, "gpt2", c.gpu, c.config); mentions(p, c.warning) != c.want {
			t.Errorf("%s with %+v warns %q", c.gpu, c.config, p.Warnings)
		}
	}
}

func TestOneCauseGetsOneWarning(t *testing.T) {
	for _, c := range []struct {
		model, gpu string
		config     graph.Config
		want       []string
	}{
		{"gpt2", "T4", graph.Config{Precision: "bf16"}, []string{"no bf16 tensor cores"}},
		{"llama_v3_1b", "T4", graph.Config{Batch: 1, Seq: 1024, LoRA: 8}, []string{"T4 has no flash kernel"}},
		{"llama_v3_1b", "H100", graph.Config{Seq: 1024, Precision: "tf32"}, []string{"in fp32, no fused kernel"}},
		{"llama_v3_1b", "L40S", graph.Config{Seq: 1024, Precision: "bf16", Mesh: "dp=8"}, []string{"the board's topology"}},
		{"llama_v3_1b", "H100", graph.Config{Batch: 4, Seq: 2048, Accumulate: 64, Mesh: "dp=16", NetworkGbps: 3200}, nil},
	} {
		if p := onGPU(t, c.model, c.gpu, c.config); !slices.EqualFunc(p.Warnings, c.want, strings.Contains) {
			t.Errorf("%s on %s warns %q, want %q", c.model, c.gpu, p.Warnings, c.want)
		}
	}
}
