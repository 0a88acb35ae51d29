package compile_test

import (
	"strings"
	"testing"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
	"github.com/stepcast/stepcast/internal/kernel/features"
	"github.com/stepcast/stepcast/zoo"
)

func TestFP8SwapsEveryMatmulButTheHeads(t *testing.T) {
	const layers, linears = 3, 7
	plain := totalsOf(must(build(llama, "")))
	for recipe, family := range map[string]features.Family{"tensorwise": features.GEMMFP8, "rowwise": features.GEMMFP8Rowwise, "mxfp8": features.GEMMFP8} {
		g := must(must(zoo.FromConfig("model", []byte(llama))).Build(graph.Config{Precision: "bf16", FP8: recipe}, graph.Target{Device: graph.CUDA, SM: 100}))
		sum := totalsOf(g)
		if sum.calls["_scaled_mm"] != 3*layers*linears || sum.calls["mm"] != 3 || sum.flops != plain.flops || sum.bytes <= plain.bytes {
			t.Errorf("%s: %d FP8 matmuls, %d others, %g FLOPs of %g", recipe, sum.calls["_scaled_mm"], sum.calls["mm"], sum.flops, plain.flops)
		}
		for _, c := range g.Calls {
			if k := must(features.Describe(c)); k.Unknown || c.Name == "_scaled_mm" && (k.Family != family || k.Matmul.TransA || !k.Matmul.TransB) {
				t.Errorf("%s: %s is %s", recipe, c, k.Family)
			}
		}
	}
}

func TestCompileFusesFP8sCasts(t *testing.T) {
	const options = "fp8=tensorwise batch=4 seq=2048 optimizer=none"
	if eager, fused := totalsOf(must(build(llama, options))), totalsOf(compiled(t, llama, options)); fused.bytes > eager.bytes/3 || fused.calls["clamp"] > 0 {
		t.Errorf("%g bytes became %g", eager.bytes, fused.bytes)
	}
}

func TestFP8IsRefusedWhereItCannotRun(t *testing.T) {
	for want, c := range map[string][2]string{
		"compute capability 10.0": {llama, "fp8=mxfp8"},
		"a multiple of 16 rows":   {llama, "fp8=tensorwise batch=1 seq=100"},
		"not modelled for this":   {"resnet50", "fp8=tensorwise"},
		"use tensorwise":          {llama, "fp8=rowwise fp8_all_gather=true mesh=fsdp=2"},
	} {
		if _, err := build(c[0], c[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", c[1], err, want)
		}
	}
}

func TestAnFP8AllGatherHalvesABlocksBytes(t *testing.T) {
	block := func(options string) (bytes float64) { // the commonest all-gather
		stage, runs := must(engine.Lower(must(build(llama, "fp8=tensorwise mesh=fsdp=4 "+options)))).Stages[0], map[float64]int{}
		for _, op := range stage.Ops {
			if k := must(features.Describe(stage.Calls[op.Call])); k.Family == features.AllGather {
				if runs[float64(k.Collective.Bytes())]++; runs[float64(k.Collective.Bytes())] > runs[bytes] {
					bytes = float64(k.Collective.Bytes())
				}
			}
		}
		return bytes
	}
	if ratio := block("fp8_all_gather=true") / block(""); !(ratio > 0.5 && ratio < 0.501) {
		t.Errorf("it gathers %.4f of the bytes", ratio)
	}
}

func TestSelectiveCheckpointsLieBetweenNoneAndFull(t *testing.T) {
	const options = "batch=4 seq=2048 optimizer=none loss=fused ac="
	none, full := totalsOf(must(build(llama, options+"none"))), totalsOf(must(build(llama, options+"full")))
	// Of a layer's seven matmuls, selective checkpointing repeats k, o and up, and full checkpointing all but the last.
	for ac, want := range map[string][2]int{"selective": {3 * 3, 0}, "every-2": {6, 1}} {
		sum := totalsOf(must(build(llama, options+ac)))
		attention := 0
		for name, count := range sum.calls {
			if strings.HasSuffix(name, "attention") {
				attention += count - none.calls[name]
			}
		}
		if got := [2]int{sum.calls["mm"] - none.calls["mm"], attention}; got != want || sum.peak < full.peak || sum.peak > none.peak {
			t.Errorf("%s repeats %v, want %v; its peak is %d, between %d and %d", ac, got, want, sum.peak, full.peak, none.peak)
		}
	}
}

func TestOlderReleasesSaveFP8WeightsOutsideCheckpoints(t *testing.T) {
	const options = "fp8=tensorwise batch=4 seq=2048 optimizer=none compile_scope=blocks "
	const layerWeights = 2*2048*2048 + 2*2048*512 + 3*2048*8192
	for ac, layers := range map[string]int64{"none": 3, "every-2": 2, "full": 0} {
		more := totalsOf(compiled(t, llama, options+"torch=2.7 ac="+ac)).peak - totalsOf(compiled(t, llama, options+"torch=2.8 ac="+ac)).peak
		if off := more - layers*layerWeights; max(off, -off) > layerWeights/100 {
			t.Errorf("ac=%s: PyTorch 2.7 holds %d more bytes, want %d", ac, more, layers*layerWeights)
		}
	}
}
