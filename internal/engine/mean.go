package engine

import "github.com/stepcast/stepcast/graph"

// TakeTimes gives r the mean times and FLOPs of steps that occur with those shares. Its
// memory, warnings and playback stay its own.
func (r *Result) TakeTimes(steps []*Result, shares []float64) {
	mean := func(of func(*Result) float64) (sum float64) {
		for i, step := range steps {
			sum += shares[i] * of(step)
		}
		return sum
	}
	samples := r.SamplesPerSecond * r.Seconds
	r.Seconds = mean(func(s *Result) float64 { return s.Seconds })
	r.SamplesPerSecond = samples / r.Seconds
	// overTime is the mean of a figure that is a share of its step's time.
	overTime := func(of func(*Result) float64) float64 {
		return mean(func(s *Result) float64 { return of(s) * s.Seconds }) / r.Seconds
	}
	r.LowSeconds = mean(func(s *Result) float64 { return s.LowSeconds })
	r.HighSeconds = mean(func(s *Result) float64 { return s.HighSeconds })
	r.HostWaitSeconds = mean(func(s *Result) float64 { return s.HostWaitSeconds })
	r.ModelFLOPs = mean(func(s *Result) float64 { return s.ModelFLOPs })
	r.MFU = overTime(func(s *Result) float64 { return s.MFU })
	r.Coverage = Coverage{
		Measured:     overTime(func(s *Result) float64 { return s.Coverage.Measured }),
		Learned:      overTime(func(s *Result) float64 { return s.Coverage.Learned }),
		Extrapolated: overTime(func(s *Result) float64 { return s.Coverage.Extrapolated }),
		Analytic:     overTime(func(s *Result) float64 { return s.Coverage.Analytic }),
	}
	if m := r.Mesh; m != nil {
		m.ExposedSeconds = mean(func(s *Result) float64 { return s.Mesh.ExposedSeconds })
		m.HiddenSeconds = mean(func(s *Result) float64 { return s.Mesh.HiddenSeconds })
		m.BubbleSeconds = mean(func(s *Result) float64 { return s.Mesh.BubbleSeconds })
		m.Efficiency = overTime(func(s *Result) float64 { return s.Mesh.Efficiency })
	}
	r.PhaseSeconds = map[graph.Phase]float64{}
	phaseFLOPs, layerFLOPs := map[graph.Phase]float64{}, map[string]float64{}
	families, modules := map[string]float64{}, map[string]float64{}
	for i, step := range steps {
		for phase, seconds := range step.PhaseSeconds {
			r.PhaseSeconds[phase] += shares[i] * seconds
		}
		for phase, flops := range step.PhaseFLOPs {
			phaseFLOPs[phase] += shares[i] * flops
		}
		for layer, flops := range step.LayerFLOPs {
			layerFLOPs[layer] += shares[i] * flops
		}
		for _, part := range step.Families {
			families[part.Name] += shares[i] * part.Seconds
		}
		for _, part := range step.Modules {
			modules[part.Name] += shares[i] * part.Seconds
		}
	}
	r.Families, r.Modules, r.PhaseFLOPs, r.LayerFLOPs = ranked(families), ranked(modules), phaseFLOPs, layerFLOPs
}
