package timing

import (
	"math"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/internal/kernel/cost"
)

// sustain moves the calls' times, which hold for each one in a loop of its own, to
// the clock that the step's mix of kernels sustains. A measured time stays as it is.
func sustain(calls []*Call, spec gpu.Spec) {
	if spec.IsCPU() {
		return
	}
	draws, seconds := make([]cost.Draw, len(calls)), make([]float64, len(calls))
	for i, c := range calls {
		if c.Kernel.Collective == nil { // those run beside the rest
			draws[i], seconds[i] = cost.DrawOf(c.Kernel, spec), c.StepSeconds()
		}
	}
	factors, slowdowns := cost.Throttle(draws, seconds, spec)
	for i, factor := range factors {
		calls[i].slowdown = slowdowns[i]
		if c := calls[i]; factor != 1 && c.Basis != BasisMeasured {
			change := max(factor*c.Seconds, cost.Floor(c.Kernel, spec)) - c.Seconds
			c.Seconds, c.DeviceSeconds = c.Seconds+change, c.DeviceSeconds+change
		}
	}
}

// Throttling returns the logarithm of the factor by which the power limit lowers the clock, as
// a mean over the step's time. A measured call counts as none, since its time holds the truth.
func Throttling(calls []Call) float64 {
	var throttled, total float64
	for i := range calls {
		c := &calls[i]
		if total += c.StepSeconds(); c.slowdown > 1 && c.Basis != BasisMeasured {
			throttled += c.StepSeconds() * math.Log(c.slowdown)
		}
	}
	if throttled == 0 {
		return 0
	}
	return throttled / total
}
