package engine

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/features"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/pass"
)

// Fusion says what torch.compile made of a step.
type Fusion struct {
	Launches int
	// Kernels has the time of the generated kernels, by the operators that they stand for.
	Kernels []Part
	// These are of the same step without compile. They are 0 where that has another graph.
	EagerLaunches  int
	EagerSeconds   float64
	EagerPeakBytes int64
}

// fusion returns nil for a step that isn't compiled. mean are the calls of the mean rank.
func (f *Forecast) fusion(mean []timing.Call) (*Fusion, error) {
	if f.Graph.Config.Compile == "" {
		return nil, nil
	}
	seconds := map[string]float64{}
	for i := range mean {
		if operators, generated := features.FusedOperators(mean[i].Call); generated {
			seconds[operators] += mean[i].StepSeconds()
		}
	}
	found := &Fusion{Launches: f.launches(), Kernels: ranked(seconds)}
	plain := *f.Graph
	if plain.Config.Compile = ""; !sameReplica(plain.Config, f.Graph.Config) {
		return found, nil
	}
	eager, err := f.engine.Start(&plain)
	if err == nil {
		found.EagerSeconds, err = eager.Seconds()
	}
	if err != nil {
		return nil, err
	}
	found.EagerLaunches, found.EagerPeakBytes = eager.launches(), eager.Memory.PeakBytes
	eager.Release()
	return found, nil
}

func sameReplica(a, b graph.Config) bool {
	return a.Framework == "" || pass.ReplicaKey(a) == pass.ReplicaKey(b)
}

// launches counts the kernels of one rank of each stage.
func (f *Forecast) launches() int {
	var count float64
	for i := range f.calls {
		count += f.calls[i].Runs * float64(f.calls[i].Kernel.Launches)
	}
	return int(count)
}
