package engine

import (
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/pass"
)

// splitFLOPs splits [Result.ModelFLOPs] by phase, and by [layerOf] the operator's module.
// updateSeconds is how long those of the optimizer would take at the GPU's peak.
func (f *Forecast) splitFLOPs() (byPhase map[graph.Phase]float64, byLayer map[string]float64, updateSeconds float64) {
	g, mesh := f.program.Graph, f.mesh()
	flops := make([]float64, len(f.calls))
	for i := range f.calls {
		if f.calls[i].ModelRuns > 0 {
			flops[i] = f.calls[i].ModelFLOPs() * float64(mesh.Replicas()*mesh.Contexts())
		}
	}
	var split []float64
	if mesh.GPUs() > 1 {
		split = pass.SplitFactors(g)
	}
	byPhase, byLayer = map[graph.Phase]float64{}, map[string]float64{}
	for _, stage := range f.program.Stages {
		runs := timing.Runs(stage.Graph)
		for i := range stage.Ops {
			op := &stage.Ops[i]
			if flops[op.Call] == 0 || op.Recompute {
				continue
			}
			all, layer := runs(i)*flops[op.Call], "(no module)"
			if op.Module != graph.None {
				if layer = layerOf(g.Modules[op.Module].Path); split != nil {
					all *= split[op.Module]
				}
			}
			byPhase[op.Phase] += all
			if byLayer[layer] += all; op.Phase == graph.Optimizer {
				updateSeconds += all / f.calls[op.Call].PeakFLOPS(f.engine.GPU)
			}
		}
	}
	return byPhase, byLayer, updateSeconds
}

// layerOf ends a path at its first index, so model.layers.3.mlp belongs to model.layers.3.
func layerOf(path string) string {
	if path == "" {
		return "(top level)"
	}
	end := -1
	for segment := range strings.SplitSeq(path, ".") {
		if end += 1 + len(segment); segment != "" && '0' <= segment[0] && segment[0] <= '9' {
			break
		}
	}
	return path[:end]
}
