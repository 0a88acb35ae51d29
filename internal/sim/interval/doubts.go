package interval

import (
	"math"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/bundle"
	"github.com/stepcast/stepcast/internal/kernel/calibration"
	"github.com/stepcast/stepcast/internal/kernel/timing"
)

// Term is one thing that a prediction rests on, and that widens its interval.
type Term int

// The terms. The first two are in log time, and the others are shares from 0 to 1.
const (
	KernelError Term = iota // the kernels' held-out errors, by [calibration.Fit.LogError]
	Throttled               // what the power limit adds on one GPU; a hot one loses more
	Unprofiled              // the kernels' time that no timing of this GPU at this clock covers
	Compiled
	Mesh
	Terms // their number
)

// Doubts say how much a prediction rests on each term, for the fast and the slow side.
type Doubts [2]Side

// Side holds the doubts in one direction.
type Side struct {
	Terms [Terms]float64
	// Assumed is the reach in log time of what no measured step stands for, such as the user's
	// host and links, or an operator without a cost model. Measured steps never narrow it.
	Assumed float64
	// Omitted is a slowdown in log time that the prediction is known to leave out.
	Omitted float64
}

// Widths turn doubts into an interval. They are fitted to measured steps.
type Widths struct {
	// Weights make a standard deviation of each term.
	Weights [Terms]float64
	// Quantiles are how many standard deviations each side reaches, for each [Doubts.Group].
	Quantiles [2][2]float64
}

// Group is 0 for an eager step on one GPU, and 1 for the others, whose errors have longer tails.
func (d Doubts) Group() int {
	if d[0].Terms[Compiled]+d[0].Terms[Mesh] > 0 {
		return 1
	}
	return 0
}

// Sigma returns the standard deviation of a step's log time, as far as it is fitted.
func (w Widths) Sigma(s Side) float64 {
	var variance float64
	for t, size := range s.Terms {
		variance += w.Weights[t] * size * w.Weights[t] * size
	}
	return math.Sqrt(variance)
}

// Around returns the 90% interval of a step's seconds.
func (w Widths) Around(seconds float64, d Doubts) (low, high float64) {
	reach := func(side int) float64 {
		return math.Exp(math.Hypot(w.Quantiles[d.Group()][side]*w.Sigma(d[side]), d[side].Assumed) + d[side].Omitted)
	}
	return seconds / reach(0), seconds * reach(1)
}

// Step is what [DoubtsOf] needs to know of a prediction.
type Step struct {
	Config graph.Config
	GPU    gpu.Spec
	// Ends are the step's seconds with the host at both ends of [calibration.HostSpread], and
	// the collectives at those of [LinkLogError].
	Seconds float64
	Ends    [2]float64
	Calls   []timing.Call // without the collectives
	// Omitted is the second result of [timing.Crowd].
	Omitted float64
}

// DoubtsOf returns those of a step.
func DoubtsOf(s Step) (d Doubts) {
	fit := s.Calls[0].Fit
	whole := fit.LogError(Kernels(s.Calls), s.Seconds)
	var common Side
	var assumed, throttled float64
	if s.GPU.IsCPU() { // no table has a CPU
		assumed = whole
	} else {
		tested := fit.LogError(kernels(s.Calls, false), s.Seconds)
		assumed = math.Sqrt(max(0, whole*whole-tested*tested) + fit.Unexplained())
		common.Terms[KernelError] = tested
		if fit == nil {
			common.Terms[Unprofiled] = unprofiledShare(s.Calls, s.GPU.ClockHz != s.GPU.Unlimited().ClockHz)
			throttled = timing.Throttling(s.Calls)
		}
		if s.Config.Compile != "" {
			common.Terms[Compiled] = 1
		}
	}
	if s.Config.Degrees().GPUs() > 1 { // whose throttling is learned from steps
		common.Terms[Mesh], throttled = 1, 0
	}
	for side := range d {
		d[side] = common
		d[side].Assumed = math.Hypot(calibration.Quantile95*assumed, math.Log(s.Ends[side]/s.Seconds))
	}
	d[1].Terms[Throttled] = throttled
	d[1].Omitted = math.Log1p(s.Omitted)
	return d
}

func unprofiledShare(calls []timing.Call, lockedClock bool) float64 {
	var unprofiled, total float64
	for i := range calls {
		c := &calls[i]
		profiled := c.Basis == timing.BasisMeasured || c.Basis == bundle.BasisLearned && !lockedClock
		if total += c.StepSeconds(); !profiled {
			unprofiled += c.StepSeconds()
		}
	}
	return unprofiled / total
}
