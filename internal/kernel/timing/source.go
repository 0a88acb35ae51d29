// Package timing gives each distinct call of a step its time on the device and on the
// host, from a predictor, from measurements or from the physical model.
package timing

import (
	"slices"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/bundle"
	"github.com/stepcast/stepcast/internal/kernel/features"
)

// BasisMeasured marks a time that was taken rather than predicted.
const BasisMeasured bundle.Basis = "measured"

// Query is a call that launches kernels.
type Query struct {
	Call   graph.Call
	Kernel features.Kernel
}

// Timing is the time of one call's kernels.
type Timing struct {
	bundle.Estimate
	Scaled     bool // it is a measurement on another GPU, scaled to this one
	Unmeasured bool // a measurement was asked for, and a model had to answer
}

// Source gives the times of calls: one for each query, in order.
type Source interface {
	Time(queries []Query, spec gpu.Spec) ([]Timing, error)
}

// Model is the source of learned and analytic mode.
type Model func(features.Kernel, gpu.Spec) bundle.Estimate

// Time asks the model about each kernel that differs from those before it.
func (m Model) Time(queries []Query, spec gpu.Spec) ([]Timing, error) {
	timings, byBytes := make([]Timing, len(queries)), make(map[float64][]int)
	for i := range queries {
		k := &queries[i].Kernel
		earlier := byBytes[k.Bytes]
		if j := slices.IndexFunc(earlier, func(j int) bool { return features.SameWork(k, &queries[j].Kernel) }); j >= 0 {
			timings[i] = timings[earlier[j]]
		} else {
			timings[i].Estimate, byBytes[k.Bytes] = m(*k, spec), append(earlier, i)
		}
	}
	return timings, nil
}
