package timing

import (
	"fmt"
	"math"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/bundle"
	"github.com/stepcast/stepcast/internal/kernel/calibration"
	"github.com/stepcast/stepcast/internal/kernel/cost"
	"github.com/stepcast/stepcast/internal/kernel/features"
	"github.com/stepcast/stepcast/internal/pass/spare"
)

// Call is a distinct call of a step, with its costs.
type Call struct {
	Query
	Timing
	DeviceSeconds float64          // with the gap before each kernel
	Fit           *calibration.Fit // nil if the GPU has none
	// These are for the whole step. ModelRuns leaves out recomputation.
	Runs, ModelRuns float64

	hostSeconds float64
	slowdown    float64 // of its clock in the step, under the power limit
	known       *known
}

// StepSeconds returns the device's time for all the call's runs.
func (c *Call) StepSeconds() float64 { return c.Runs * c.DeviceSeconds }

// PeakFLOPS is the rate of the units that the call runs on. Fused attention computes
// fp32 on the TF32 units, whatever the precision says.
func (c *Call) PeakFLOPS(spec gpu.Spec) float64 {
	tf32 := c.Call.Variant == graph.VariantTF32 || c.Kernel.Family == features.FP32Attention || c.Kernel.Family == features.FP32AttentionBackward
	return spec.PeakFLOPS(c.Kernel.DType, tf32)
}

// ModelFLOPs returns what one run of the call adds to a model's FLOPs.
func (c *Call) ModelFLOPs() float64 {
	if c.Kernel.FLOPs == 0 {
		return 0
	}
	return features.ModelFLOPsOf(&c.Call, &c.Kernel)
}

// Guessed reports whether neither a cost model nor a measurement knows the call.
func (c *Call) Guessed() bool { return c.Kernel.Unknown && c.Basis != BasisMeasured && !c.Scaled }

// OnUnmeasuredLink reports whether c is a collective that no timing on this GPU covers.
func (c *Call) OnUnmeasuredLink() bool {
	return c.Kernel.Collective != nil && c.Basis != BasisMeasured && c.Basis != bundle.BasisLearned
}

// OnUnmeasuredNetwork reports whether c is such a collective, and crosses nodes.
func (c *Call) OnUnmeasuredNetwork() bool {
	return c.OnUnmeasuredLink() && c.Kernel.Collective.Nodes > 1
}

// Describe returns the calls of some graphs that share one table of them, with their
// kernels and their runs in all the graphs together. A call that never runs stays zero.
// memo may be nil.
func Describe(memo *Memo, graphs ...*graph.Graph) ([]Call, error) {
	table := graphs[0].Calls
	calls := spareCalls.Zeros(len(table))
	for _, g := range graphs {
		runs := Runs(g)
		for i := range g.Ops {
			c, n := &calls[g.Ops[i].Call], runs(i)
			if c.Runs += n; !g.Ops[i].Recompute {
				c.ModelRuns += n
			}
		}
	}
	for i := range calls {
		c := &calls[i]
		if c.Runs == 0 {
			continue
		}
		var err error
		if c.known, err = memo.describe(&table[i], graphs[0].Config.Torch); err != nil {
			return nil, err
		}
		c.Query = Query{table[i], c.known.kernel}
	}
	return calls, nil
}

var spareCalls spare.Lists[Call]

// Release ends the use of the calls that [Describe] returned.
func Release(calls []Call) { spareCalls.Put(calls) }

// Runs returns what gives the number of times that an operator of g runs.
func Runs(g *graph.Graph) func(op int) float64 {
	const few = 4 // a stage has one for each kind of micro-step
	if len(g.Repeats) > few {
		runs := g.Runs()
		return func(op int) float64 { return float64(runs[op]) }
	}
	return func(op int) float64 {
		runs := 1
		for _, r := range g.Repeats {
			if r.First <= op && op <= r.Last {
				runs *= r.Count
			}
		}
		return float64(runs)
	}
}

// Cost fills in the times of a step's described calls.
func Cost(calls []Call, spec gpu.Spec, source Source) error {
	launching := make([]*Call, 0, len(calls))
	for i := range calls {
		c := &calls[i]
		if c.Runs == 0 {
			continue
		}
		if c.hostSeconds = hostSeconds(c.Query); spec.IsCPU() {
			c.hostSeconds = cpuHostSeconds(c.Query)
		}
		if c.Kernel.Launches > 0 {
			launching = append(launching, c)
		}
	}
	if err := ask(source, launching, spec); err != nil {
		return err
	}
	for _, c := range launching {
		if !(c.Seconds > 0) || math.IsInf(c.Seconds, 0) {
			return fmt.Errorf("%s would take %v seconds on %s; check the specification and the predictor", c.Call.Name, c.Seconds, spec.Name)
		}
		if c.DeviceSeconds = c.Seconds; !spec.IsCPU() {
			c.DeviceSeconds += float64(c.Kernel.Launches) * cost.GapSeconds
		}
	}
	sustain(launching, spec)
	fit, _ := CalibrationOf(source, spec)
	calibrate(calls, fit, spec)
	return nil
}

// ask fills in each call's Timing. It asks only about those that no memo has one for.
func ask(source Source, calls []*Call, spec gpu.Spec) error {
	asked := make([]*Call, 0, len(calls))
	for _, c := range calls {
		if t := c.known.timing.Load(); t != nil && t.watts == spec.PowerWatts && t.hz == spec.ClockHz {
			c.Timing = t.Timing
		} else {
			asked = append(asked, c)
		}
	}
	if len(asked) == 0 {
		return nil
	}
	queries := make([]Query, len(asked))
	for i, c := range asked {
		queries[i] = c.Query
	}
	timings, err := source.Time(queries, spec)
	if err != nil {
		return err
	}
	for i, c := range asked {
		c.Timing = timings[i]
		c.known.timing.Store(&limitedTiming{timings[i], spec.PowerWatts, spec.ClockHz})
	}
	return nil
}
