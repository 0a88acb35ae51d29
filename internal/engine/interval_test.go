package engine

import (
	"math"
	"testing"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/internal/kernel/bundle"
	"github.com/stepcast/stepcast/internal/kernel/calibration"
	"github.com/stepcast/stepcast/internal/kernel/features"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/sim/interval"
)

func TestTheIntervalFollowsTheKernelsErrors(t *testing.T) {
	sure, unsure := must(predict(graphOf(product), h100(), flat(1, 0))), must(predict(graphOf(product), h100(), flat(1, 0.3)))
	for side, reach := range []float64{math.Log(unsure.Seconds / unsure.LowSeconds), math.Log(unsure.HighSeconds / unsure.Seconds)} {
		if got := unsure.Doubts[side].Terms[interval.KernelError]; !near(got, math.Hypot(0.3, calibration.WholeStepLogError), 1e-3) {
			t.Errorf("side %d: the kernels' error is %v", side, got)
		}
		if want := interval.Fitted.Quantiles[0][side] * interval.Fitted.Sigma(unsure.Doubts[side]); !near(reach, want, 1e-3) {
			t.Errorf("side %d reaches %v, want %v", side, reach, want)
		}
	}
	if sure.LowSeconds <= unsure.LowSeconds || sure.HighSeconds >= unsure.HighSeconds {
		t.Errorf("exact kernels give %v to %v, and doubtful ones %v to %v", sure.LowSeconds, sure.HighSeconds, unsure.LowSeconds, unsure.HighSeconds)
	}
}

func TestAGPUsErrorNeitherCancelsNorIsFittedAway(t *testing.T) {
	r := must(predict(graphOf(product, scale), h100(), timing.Model(func(features.Kernel, gpu.Spec) bundle.Estimate {
		return bundle.Estimate{Seconds: 1, GPULogError: 0.3}
	})))
	if got, want := r.Doubts[0].Assumed, 1.645*0.3; !near(got, want, 1e-3) || math.Log(r.Seconds/r.LowSeconds) < want {
		t.Errorf("%v is assumed, want %v; the interval starts at %v of %v", got, want, r.LowSeconds, r.Seconds)
	}
}

func TestAStepThatIsMostlyAnalyticSaysSo(t *testing.T) {
	for seconds, want := range map[float64]bool{1: false, 9: true} {
		r := must(predict(graphOf(product, scale), h100(), timing.Model(func(k features.Kernel, _ gpu.Spec) bundle.Estimate {
			if k.Matmul != nil {
				return bundle.Estimate{Seconds: 1, Basis: bundle.BasisLearned}
			}
			return bundle.Estimate{Seconds: seconds, Basis: bundle.BasisAnalytic}
		})))
		if warns(r, "physical model alone: mul.Scalar") != want {
			t.Errorf("with %v analytic seconds: %q", seconds, r.Warnings)
		}
	}
}

func TestALimitedGPUIsLessSure(t *testing.T) {
	doubts := func(watts, mhz float64) interval.Doubts {
		g := graphOf(product)
		g.Config.PowerWatts, g.Config.ClockMHz = watts, mhz
		return must(predict(g, must(gpu.Lookup("H100")), timing.Model(func(features.Kernel, gpu.Spec) bundle.Estimate {
			return bundle.Estimate{Seconds: 1, Basis: bundle.BasisLearned}
		}))).Doubts
	}
	stock, capped, locked := doubts(0, 0), doubts(200, 0), doubts(0, 1200)
	if capped[1].Terms[interval.Throttled] <= stock[1].Terms[interval.Throttled] || capped[0].Terms[interval.Throttled] != 0 {
		t.Errorf("a power limit should widen the slow side alone: %v without it, and %v with it", stock, capped)
	}
	if stock[0].Terms[interval.Unprofiled] != 0 || locked[0].Terms[interval.Unprofiled] != 1 {
		t.Errorf("no timing covers a locked clock: %v without it, and %v with it", stock, locked)
	}
}
