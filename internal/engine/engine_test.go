package engine

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/bundle"
	"github.com/stepcast/stepcast/internal/kernel/calibration"
	"github.com/stepcast/stepcast/internal/kernel/features"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/sim/interval"
)

const (
	product = "mm(f16[4096,4096], f16[4096,4096])"
	scale   = "mul.Scalar(f16[4096,4096], 2.0)"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func near(got, want, relative float64) bool { return math.Abs(got-want) <= relative*math.Abs(want) }

func predict(g *graph.Graph, spec gpu.Spec, source timing.Source) (*Result, error) {
	return Engine{GPU: spec, Source: source, Playback: true}.Predict(g)
}

// h100 has no power limit to speak of, so a call's time doesn't depend on the others.
func h100() gpu.Spec {
	spec := must(gpu.Lookup("H100"))
	spec.PowerWatts *= 10
	return spec
}

func TestGEMMsThrottleLessAmongMemoryBoundKernels(t *testing.T) {
	gemmSeconds := func(calls ...string) float64 {
		r := must(predict(graphOf(calls...), must(gpu.Lookup("H100")), flat(1, 0)))
		return r.Families[slices.IndexFunc(r.Families, func(p Part) bool { return p.Name == "gemm" })].Seconds
	}
	if alone, mixed := gemmSeconds(product), gemmSeconds(product, scale, scale); !near(mixed, 1, 1e-3) || alone < 1.03 {
		t.Errorf("%v s alone, and %v s among others", alone, mixed)
	}
}

// graphOf returns a forward pass that makes each call once.
func graphOf(calls ...string) *graph.Graph {
	g := &graph.Graph{Header: graph.Header{Target: h100().Target()}, Modules: []graph.Module{{Parent: graph.None}}}
	for i, text := range calls {
		g.Calls = append(g.Calls, must(graph.ParseCall(text)))
		g.Ops = append(g.Ops, graph.Op{Call: i, Phase: graph.Forward, Module: graph.None})
	}
	return g
}

// flat is a made-up model under which every call takes the same time.
func flat(seconds, logError float64) timing.Model {
	return func(features.Kernel, gpu.Spec) bundle.Estimate {
		return bundle.Estimate{Seconds: seconds, Basis: bundle.BasisLearned, LogError: logError}
	}
}

func warns(r *Result, text string) bool {
	return slices.ContainsFunc(r.Warnings, func(w string) bool { return strings.Contains(w, text) })
}

func TestStepCostsEachCallOnce(t *testing.T) {
	g := graphOf(product, "t(f16[4,4])", scale)
	g.Ops = append(g.Ops, graph.Op{Phase: graph.Backward, Module: graph.None, Recompute: true})
	g.Repeats = []graph.Repeat{{First: 0, Last: 1, Count: 8}}
	asked := 0
	r := must(predict(g, h100(), timing.Model(func(k features.Kernel, spec gpu.Spec) bundle.Estimate {
		asked++
		return flat(1, 0)(k, spec)
	})))
	if asked != 2 {
		t.Errorf("the model was asked %d times, want 2", asked)
	}
	if !near(r.Seconds, 10, 1e-4) || !near(r.PhaseSeconds[graph.Backward], 1, 1e-4) || r.HostWaitSeconds > 1e-9 {
		t.Errorf("the step takes %v as %v, and waits %v; want 10, of which 1 backward", r.Seconds, r.PhaseSeconds, r.HostWaitSeconds)
	}
	if want := 8 * 2.0 * 4096 * 4096 * 4096; r.ModelFLOPs != want || !near(r.MFU, want/10/989.4e12, 0.01) {
		t.Errorf("%g FLOPs at MFU %g, want %g of the datasheet's 989.4 TFLOP/s", r.ModelFLOPs, r.MFU, want)
	}
	if r.Families[0].Name != "gemm" || !near(r.Families[0].Seconds, 9, 1e-4) || r.Coverage != (Coverage{Learned: 1}) || len(r.Warnings) > 0 {
		t.Errorf("families %v, coverage %+v, warnings %q", r.Families, r.Coverage, r.Warnings)
	}
}

func TestStepRefusesWhatItCannotCost(t *testing.T) {
	for name, tc := range map[string]struct {
		call  string
		model timing.Model
	}{
		"no kernel":        {"t(f16[4,4])", flat(1, 0)},
		"wrong arguments":  {"mm(3)", flat(1, 0)},
		"an infinite time": {product, flat(math.Inf(1), 0)},
		"no time":          {product, flat(math.NaN(), 0)},
	} {
		if r, err := predict(graphOf(tc.call), h100(), tc.model); err == nil {
			t.Errorf("%s: got %v seconds, want an error", name, r.Seconds)
		}
	}
}

func TestErrorsCancelOnlyAcrossFamilies(t *testing.T) {
	sigma := func(calls ...string) float64 {
		r := must(predict(graphOf(calls...), h100(), flat(1, 0.3)))
		return r.Doubts[0].Terms[interval.KernelError]
	}
	if got, want := sigma(product, "mm(f16[512,512], f16[512,512])"), math.Hypot(0.3, calibration.WholeStepLogError); !near(got, want, 1e-3) {
		t.Errorf("one family: σ = %v, want %v", got, want)
	}
	if got, want := sigma(product, scale), math.Hypot(0.3/math.Sqrt2, calibration.WholeStepLogError); !near(got, want, 1e-3) {
		t.Errorf("two families: σ = %v, want %v", got, want)
	}
}

func TestHostBoundStepSaysSoAndIsUnsure(t *testing.T) {
	r := must(predict(graphOf(scale), h100(), flat(1e-6, 0)))
	if !near(r.Seconds, 12e-6, 1e-6) || !warns(r, "host-bound") ||
		!near(r.Doubts[0].Assumed, math.Log(calibration.HostSpread), 1e-2) || r.HighSeconds/r.LowSeconds < 1.5 {
		t.Errorf("%v s, from %v to %v, with warnings %q", r.Seconds, r.LowSeconds, r.HighSeconds, r.Warnings)
	}
}

func TestUnfusedAttentionWarns(t *testing.T) {
	if r := must(predict(graphOf("_safe_softmax(f32[64,64], -1)"), h100(), flat(1, 0))); !warns(r, "quadratic memory") {
		t.Errorf("warnings %q", r.Warnings)
	}
}

func TestDoubtfulOperatorsWarnAndWiden(t *testing.T) {
	sure := must(predict(graphOf(product), h100(), flat(1, 0)))
	for call, want := range map[string]string{
		"mine::fused_thing(f16[4096,4096])":                "no cost model for mine::fused_thing",
		"_grouped_mm(bf16[512,64], bf16[8,64,64], i32[8])": "equal shares",
	} {
		if r := must(predict(graphOf(call), h100(), flat(1, 0))); !warns(r, want) || r.HighSeconds < 1.1*sure.HighSeconds {
			t.Errorf("%s: up to %v s, with warnings %q", call, r.HighSeconds, r.Warnings)
		}
	}
}

func TestMemoryLedger(t *testing.T) {
	g := graphOf(product, scale, product, scale)
	g.Ops[2].Phase, g.Ops[3].Phase = graph.Backward, graph.Optimizer
	g.Ops[2].WorkspaceBytes = 2000
	g.Storages = []graph.Storage{
		{Bytes: 1, Kind: graph.Parameters, First: graph.None, Last: graph.None},
		{Bytes: 0, Kind: graph.Other, First: graph.None, Last: graph.None},
		{Bytes: 2048, Kind: graph.Activations, First: 0, Last: 1},
		{Bytes: 513, Kind: graph.Activations, First: 1, Last: 2},
		{Bytes: 512, Kind: graph.Gradients, First: 2, Last: 3},
		{Bytes: 3000, Kind: graph.OptimizerState, First: 3, Last: 3},
	}
	// PyTorch's notes on cuBLAS give the workspaces as :4096:8 on Hopper, else :4096:2:16:8.
	for name, workspace := range map[string]int64{"H100": 33554432, "A100": 8519680} {
		m := must(predict(g, must(gpu.Lookup(name)), flat(1, 0))).Memory
		want := map[graph.StorageKind]int64{graph.Parameters: 512, graph.Activations: 1024, graph.Gradients: 512, graph.Other: 2048 + 2*workspace}
		got := map[graph.StorageKind]int64{}
		for kind := range want {
			got[kind] = m.ByKind.Of(kind)
		}
		if !maps.Equal(got, want) || m.PeakBytes != 4096+2*workspace || m.Phase != graph.Backward {
			t.Errorf("%s: %+v, want %v", name, m, want)
		}
	}
	if m := must(predict(graphOf(product, product), h100(), flat(1, 0))).Memory; m.PeakBytes != 32<<20 {
		t.Errorf("a forward pass holds %d bytes, want one workspace", m.PeakBytes)
	}
}

func TestCloseFitWarns(t *testing.T) {
	for gib, want := range map[int64]string{60: Fits, 77: Close, 79: Close, 90: OutOfMemory} {
		g := graphOf(scale)
		g.Storages = []graph.Storage{{Bytes: gib << 30, Kind: graph.Activations}}
		if r := must(predict(g, h100(), flat(1, 0))); r.Fit.Verdict != want || r.Fit.Runs != (gib < 79) || warns(r, "too close") != (want == Close) {
			t.Errorf("%d GiB: %+v, and the warnings %q", gib, r.Fit, r.Warnings)
		}
	}
}

func TestModuleGroup(t *testing.T) {
	for path, want := range map[string]string{
		"":                            "(top level)",
		"lm_head":                     "lm_head",
		"model.layers.11":             "model.layers.*",
		"model.layers.3.mlp.up_proj":  "model.layers.*.mlp",
		"stages.2.blocks.26.mlp.fc1":  "stages.*.blocks.*.mlp",
		"transformer.h.0.ln_1":        "transformer.h.*.ln_1",
		"vision_model.embeddings.pos": "vision_model.embeddings.pos",
	} {
		if got := moduleGroup(graph.Module{Path: path}); got != want {
			t.Errorf("%q is in %q, want %q", path, got, want)
		}
	}
}

func row(call, gpuName string, seconds float64) datasets.Row {
	return datasets.Row{Call: must(graph.ParseCall(call)), GPU: gpuName, TimeUS: seconds * 1e6, Clock: datasets.ClockKernel, Status: datasets.StatusOK}
}

func TestBenchmarkLooksUpCallThenKernel(t *testing.T) {
	name := h100().Name
	const otherScalar = "mul.Scalar(f16[4096,4096], 3.0)"
	failed := row(product, name, 0)
	failed.Status = "oom"
	for label, tc := range map[string]struct {
		rows     []datasets.Row
		seconds  float64
		measured float64
	}{
		"the median of the call": {[]datasets.Row{row(scale, name, 1), row(scale, name, 2), row(scale, name, 9), row(otherScalar, name, 50), row(product, name, 3)}, 5, 1},
		"the same kernel":        {[]datasets.Row{row(otherScalar, name, 50), row(product, name, 3)}, 53, 1},
		"no other GPU's rows":    {[]datasets.Row{row(scale, name, 25), row(product, "A100-SXM-80GB", 3), failed}, 125, 0.2},
	} {
		r := must(predict(graphOf(product, scale), h100(), timing.NewBenchmark(tc.rows, nil, flat(100, 0))))
		if !near(r.Seconds, tc.seconds, 1e-4) || !near(r.Coverage.Measured, tc.measured, 1e-4) || warns(r, "no measurement for calls of mm") != (tc.measured < 1) {
			t.Errorf("%s: %v s, coverage %+v, warnings %q", label, r.Seconds, r.Coverage, r.Warnings)
		}
	}
	_, err := predict(graphOf(product), h100(), timing.NewBenchmark([]datasets.Row{row(product, "A100-SXM-80GB", 3)}, nil, flat(1, 0)))
	if err == nil || !strings.Contains(err.Error(), "only on A100-SXM-80GB") {
		t.Errorf("profiles of another GPU: %v", err)
	}
}

type fakeTimer struct {
	asked []string
	err   error
}

func (f *fakeTimer) Measure(calls []graph.Call, spec gpu.Spec) (rows []datasets.Row, err error) {
	for _, c := range calls {
		f.asked = append(f.asked, c.String())
		rows = append(rows, row(c.String(), spec.Name, 7))
	}
	return rows, f.err
}

func TestBenchmarkTimesOnlyWhatItLacks(t *testing.T) {
	timer := &fakeTimer{}
	source := timing.NewBenchmark([]datasets.Row{row(product, h100().Name, 3)}, timer, flat(100, 0))
	for range 2 {
		if r := must(predict(graphOf(product, scale, "t(f16[4,4])"), h100(), source)); !near(r.Seconds, 10, 1e-4) {
			t.Errorf("the step takes %v, want 10", r.Seconds)
		}
	}
	if !slices.Equal(timer.asked, []string{scale}) {
		t.Errorf("the timer was asked for %q", timer.asked)
	}
	timer.err = errors.New("the driver is gone")
	if _, err := predict(graphOf("neg(f32[8])"), h100(), source); !errors.Is(err, timer.err) {
		t.Errorf("error %v, want the timer's", err)
	}
}

func TestFusedFP32AttentionHasOnePeak(t *testing.T) {
	const qkv = "f32[8,16,1024,64]"
	r := must(predict(graphOf("_scaled_dot_product_efficient_attention("+qkv+", "+qkv+", "+qkv+", None, False)"), h100(), flat(1, 0)))
	if got, want := r.Playback.Calls[0].PeakFLOPS, h100().FLOPS.TF32; got != want || !near(r.MFU*want, r.ModelFLOPs/r.Seconds, 1e-9) {
		t.Errorf("a peak of %v FLOP/s and an MFU of %v, want both by %v", got, r.MFU, want)
	}
}
