package engine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/bundle"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/sim/interval"
)

const (
	// hostBoundShare is the share of a step spent waiting for the host from which
	// the user's CPU matters as much as the error of the kernels' times.
	hostBoundShare = 0.1
	// nominalShare is the share of a CPU's time that may rest on the nominal core without a warning.
	nominalShare = 0.25
	// analyticShare is the share of the kernels' time from which the physical model decides the answer.
	analyticShare = 0.75
	// unfusedShare is the share of the kernels' time in unfused attention's softmax from
	// which all of that attention takes about 1%.
	unfusedShare = 0.002
	// namedOperators is how many operators a warning names.
	namedOperators = 4
)

func warnings(g *graph.Graph, spec gpu.Spec, calls []timing.Call, r *Result) []string {
	var found []string
	add := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }

	if g.Target != spec.Target() {
		add("the graph was built for %s, but %s has %s, where PyTorch may pick other kernels", describe(g.Target), spec.Name, describe(spec.Target()))
	}
	if names, share := operators(calls, (*timing.Call).Guessed); names != "" {
		add("no cost model for %s: costed by bytes alone as %.2g%% of the kernels' time, which may be far too low", names, 100*share)
	}
	if names, share := operators(calls, func(c *timing.Call) bool { return c.Unmeasured }); names != "" {
		add("no measurement for calls of %s: predicted instead, as %.3g%% of the kernels' time", names, 100*share)
	}
	// Even on one GPU, ZeRO changes the weights' type under amp, and how an offloaded optimizer runs.
	if c := &g.Config; c.Zero > 0 && c.Degrees().GPUs() == 1 && !c.HalfWeights() && !c.Offloads("optimizer") {
		add("zero=%d shards nothing on one GPU; it needs several, as in --mesh dp=8", c.Zero)
	}
	if spec.IsCPU() {
		return append(found, cpuWarnings(calls, r)...)
	}
	for _, path := range interval.Untested {
		if _, share := operators(calls, path.Doubts); share > 0 {
			add("%s", path.Warning)
		}
	}
	// A GPU that lacks the step's type has a warning of its own, which explains both of the next two.
	emulated := spec.SM < ampereSM && strings.Contains(g.Config.Precision, "bf16")
	if _, share := operators(calls, func(c *timing.Call) bool { return c.Call.Name == "_safe_softmax" }); share >= unfusedShare && !emulated {
		add("attention falls back to PyTorch's unfused math, which takes quadratic memory: %s", whyUnfused(g.Config, spec))
	}
	// With nothing but the physical model, the mode or the GPU says so already. So do the links of their collectives.
	analytic := func(c *timing.Call) bool { return c.Basis == bundle.BasisAnalytic && c.Kernel.Collective == nil }
	if names, share := operators(calls, analytic); share >= analyticShare && r.Coverage.Measured+r.Coverage.Learned > 0 && !emulated {
		add("%.0f%% of the kernels' time rests on the physical model alone: %s", 100*share, names)
	}
	if idle := r.HostWaitSeconds / r.Seconds; idle >= hostBoundShare {
		add("the step is host-bound: the GPU waits for launches %.0f%% of the time, so your CPU decides its speed", 100*idle)
	}
	if r.MFU > 1 {
		add("MFU passes 100%% because it counts causal attention in full, while the fused kernel skips the masked half")
	}
	if r.Fit.Verdict == Close {
		add("whether the step fits is too close to call: it depends on the order of its allocations, or on %.0f%% of the GPU's memory", 100*doubtShare)
	}
	return found
}

// whyUnfused gives the usual reason why no fused kernel of SDPA takes a call.
func whyUnfused(config graph.Config, spec gpu.Spec) string {
	const others = "grouped KV heads or T5's position bias, as transformers 5 passes them"
	switch {
	case spec.SM < ampereSM:
		return spec.Name + " has no flash kernel, and the memory-efficient one doesn't take " + others
	case config.Precision == "fp32" || config.Precision == "tf32":
		return "in fp32, no fused kernel takes " + others
	}
	return "no fused kernel takes its inputs, such as T5's position bias in transformers 5"
}

// cpuWarnings say where the time of a step on a CPU has little behind it.
func cpuWarnings(calls []timing.Call, r *Result) (found []string) {
	if r.Coverage.Analytic > nominalShare {
		found = append(found, fmt.Sprintf("%.0f%% of the time is that of one nominal core, not of your CPU; "+
			"run stepcast profile --device cpu at this precision, train, and give --predictor", 100*r.Coverage.Analytic))
	}
	if slices.ContainsFunc(calls, func(c timing.Call) bool { return c.Kernel.DType == graph.Float16 && c.Basis != timing.BasisMeasured }) {
		found = append(found, "most CPUs have no fp16 arithmetic, and run such matmuls a hundred times slower; did you mean --precision fp32?")
	}
	return found
}

func describe(t graph.Target) string {
	if t.Device == graph.CPU {
		return "a CPU"
	}
	return fmt.Sprintf("compute capability %d.%d", t.SM/10, t.SM%10)
}

// operators names the costliest operators among the calls that match, and
// returns their share of the kernels' time.
func operators(calls []timing.Call, match func(*timing.Call) bool) (names string, share float64) {
	seconds := map[string]float64{}
	var matched, total float64
	for i := range calls {
		c := &calls[i]
		total += c.StepSeconds()
		if match(c) {
			seconds[c.Call.Name] += c.StepSeconds()
			matched += c.StepSeconds()
		}
	}
	var listed []string
	for _, part := range ranked(seconds) {
		listed = append(listed, part.Name)
	}
	if more := len(listed) - namedOperators; more > 1 {
		listed = append(listed[:namedOperators], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(listed, ", "), matched / total
}
