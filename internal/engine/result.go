package engine

import (
	"math"
	"slices"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/bundle"
	"github.com/stepcast/stepcast/internal/kernel/calibration"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/pass/pipeline"
	"github.com/stepcast/stepcast/internal/sim/interval"
)

// Result describes one step in a long loop. On a mesh, FLOPs and speeds are those of
// all GPUs, and families and modules those of the mean one.
type Result struct {
	// Header is the graph's, with the defaults that a mesh was taken to have.
	graph.Header
	GPU             gpu.Spec
	AttentionKernel string // empty for a model without attention

	Seconds                 float64
	LowSeconds, HighSeconds float64                 // the 90% interval
	Doubts                  interval.Doubts         // that it follows from
	PhaseSeconds            map[graph.Phase]float64 // adds up to Seconds
	// HostWaitSeconds is how much shorter the step would be if dispatch cost nothing.
	HostWaitSeconds                   float64
	SamplesPerSecond, TokensPerSecond float64

	Parameters, TrainableParameters int64
	// ModelFLOPs leaves out recomputation. MFU is the share of the step that they
	// would take at the GPU's peak for their type.
	ModelFLOPs, MFU float64
	PhaseFLOPs      map[graph.Phase]float64
	LayerFLOPs      map[string]float64

	Families, Modules []Part
	Coverage          Coverage
	Memory            Memory
	Fit               Fit
	// Warnings are the engine's own. The header has those of the graph.
	Warnings []string
	Mesh     *Mesh     // nil on one GPU
	Fusion   *Fusion   // nil unless the step is compiled
	Playback *Playback // nil unless the engine keeps it
}

// Coverage splits the kernels' time by what it rests on. The shares add up to 1.
type Coverage struct{ Measured, Learned, Extrapolated, Analytic float64 }

// Finish plays the step, and returns all that is known of it.
func (f *Forecast) Finish() (*Result, error) {
	seconds, err := f.Seconds()
	if err != nil {
		return nil, err
	}
	g, spec, mesh, phases := f.program.Graph, f.engine.GPU, f.mesh(), f.phases
	r := &Result{Header: g.Header, GPU: spec, Seconds: seconds, PhaseSeconds: map[graph.Phase]float64{}, Memory: f.Memory, Fit: f.fit()}
	r.AttentionKernel = attentionKernel(f.Graph)
	r.Parameters, r.TrainableParameters = g.CountParameters()
	r.SamplesPerSecond = f.SamplesPerSecond(seconds)
	r.TokensPerSecond = float64(g.Tokens) / seconds * float64(mesh.Replicas())

	busiest, busy := 0, 0.0
	for i := range f.ranks {
		if busy += sum(phases[i]); sum(phases[i]) > sum(phases[busiest]) {
			busiest = i
		}
	}
	for i, phase := range f.ranks[busiest].Phases {
		r.PhaseSeconds[phase] += phases[busiest][i]
	}
	r.HostWaitSeconds = max(0, seconds-f.seconds(variant{}))
	r.Doubts = f.doubts(seconds, busy)
	r.LowSeconds, r.HighSeconds = interval.Fitted.Around(seconds, r.Doubts)

	mean := f.calls
	if mesh.GPUs() > 1 {
		mean = f.meanRank()
		f.describeMesh(r, busiest, sum(phases[busiest]))
	}
	r.tally(mean, spec)
	r.Modules = f.byModule()
	var updateSeconds float64 // an optimizer's matmuls, such as Muon's, are none of the model's
	r.PhaseFLOPs, r.LayerFLOPs, updateSeconds = f.splitFLOPs()
	r.MFU = (r.MFU - updateSeconds/r.Seconds) / float64(mesh.GPUs())
	r.Warnings = slices.Concat(f.program.Warnings, warnings(g, spec, mean, r), hardwareWarnings(g.Config, spec, mean), linkWarnings(g.Config, spec, mean))
	if r.Fusion, err = f.fusion(mean); err != nil {
		return nil, err
	}
	if f.engine.Playback {
		r.Playback = f.playback(r, mean)
	}
	return r, nil
}

// play returns the step's seconds, and each rank's by its schedule's phases.
func (f *Forecast) play(v variant, visit func(pipeline.Slot)) (step float64, ranks [][]float64) {
	for _, r := range f.ranks {
		ranks = append(ranks, r.play(v))
	}
	if len(f.ranks) == 1 {
		return sum(ranks[0]), ranks
	}
	times := make([]pipeline.Times, len(f.ranks))
	for i, r := range f.ranks {
		times[i] = r.times(ranks[i])
		ranks[i] = r.withoutScheduled(ranks[i])
	}
	return pipeline.Play(f.program.Stages, times, visit), ranks
}

// Seconds returns the step's time, which is a quarter of the work of [Forecast.Finish].
func (f *Forecast) Seconds() (float64, error) {
	if err := f.cost(); err != nil {
		return 0, err
	}
	if f.phases == nil {
		f.step, f.phases = f.play(variant{hostFactor: 1}, nil)
	}
	return f.step, nil
}

// SamplesPerSecond returns the speed of the whole mesh if its step takes that long.
func (f *Forecast) SamplesPerSecond(seconds float64) float64 {
	return float64(f.program.Graph.Samples) / seconds * float64(f.mesh().Replicas())
}

func (f *Forecast) seconds(v variant) float64 {
	seconds, _ := f.play(v, nil)
	return seconds
}

// doubts plays the collectives at the ends of their error, together with the
// host, since one that is hidden matters only once it outgrows what hides it. The
// other kernels' errors carry over to the bubbles that they cause.
func (f *Forecast) doubts(seconds, busy float64) interval.Doubts {
	end := func(side float64) float64 {
		return f.seconds(variant{math.Pow(calibration.HostSpread, side), scaleCollectives(func(c *timing.Call) float64 {
			return math.Exp(side * calibration.Quantile95 * interval.LinkLogError(c, f.engine.GPU))
		})})
	}
	compute := f.calls
	if f.mesh().GPUs() > 1 {
		compute = slices.Clone(f.calls)
		for i := range compute {
			if compute[i].Runs *= seconds / busy; compute[i].Kernel.Collective != nil {
				compute[i].Runs = 0
			}
		}
	}
	return interval.DoubtsOf(interval.Step{
		Config: f.program.Graph.Config, GPU: f.engine.GPU, Seconds: seconds, Ends: [2]float64{end(-1), end(1)}, Calls: compute, Omitted: f.uncrowded,
	})
}

// tally adds up the calls' FLOPs, families and coverage.
func (r *Result) tally(calls []timing.Call, spec gpu.Spec) {
	families := map[string]float64{}
	bases := map[bundle.Basis]float64{}
	var kernelSeconds float64
	for i := range calls {
		c := &calls[i]
		if c.Runs == 0 && c.ModelRuns == 0 {
			continue
		}
		if flops := c.ModelRuns * c.ModelFLOPs(); flops > 0 {
			r.ModelFLOPs += flops
			r.MFU += flops / c.PeakFLOPS(spec) / r.Seconds
		}
		families[string(c.Kernel.Family)] += c.StepSeconds()
		bases[c.Basis] += c.StepSeconds()
		kernelSeconds += c.StepSeconds()
	}
	r.Families = ranked(families)
	r.Coverage = Coverage{
		Measured: bases[timing.BasisMeasured] / kernelSeconds, Learned: bases[bundle.BasisLearned] / kernelSeconds,
		Extrapolated: bases[bundle.BasisExtrapolated] / kernelSeconds, Analytic: bases[bundle.BasisAnalytic] / kernelSeconds,
	}
}
