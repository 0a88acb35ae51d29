package search

import "github.com/stepcast/stepcast/graph"

// Remedy returns the figures of a step, without flags, or nil if it doesn't fit.
func (s Subject) Remedy(c graph.Config) *Remedy {
	t, err := s.Try(c)
	if err != nil {
		return nil
	}
	defer t.Release()
	return t.remedy()
}

func (t Trial) remedy() *Remedy {
	if !t.Fits {
		return nil
	}
	seconds, err := t.Seconds()
	if err != nil {
		return nil
	}
	return &Remedy{Seconds: seconds, SamplesPerSecond: t.SamplesPerSecond(seconds), PeakBytes: t.Memory.PeakBytes}
}

// OnLargerGPU returns the smallest built-in GPU that holds the step, or nil.
func (s Subject) OnLargerGPU(c graph.Config) *Remedy {
	return adviser{Subject: s, asked: c}.largerGPU()
}

// The remedies of fine-tuning. Each applies where it changes the step, and a library runs the result.

func (a adviser) syncedEachStep() *Remedy {
	if a.asked.GradSync != "last" {
		return nil
	}
	return a.try(graph.Config{GradSync: "every"})
}

func (a adviser) fusedLoss() *Remedy {
	if !a.trains() || a.asked.Image > 0 || a.asked.Loss == "fused" || a.hopeless() {
		return nil
	}
	return a.try(graph.Config{Loss: "fused"})
}

func (a adviser) offloadedActivations() *Remedy {
	if a.asked.AC != "full" || len(a.asked.Offload) > 0 || a.hopeless() {
		return nil
	}
	return a.try(graph.Config{Offload: []string{"activations"}})
}

func (a adviser) shardedOptimizer() *Remedy {
	if !a.trains() || a.asked.Degrees().DP == 1 || a.asked.Zero > 0 {
		return nil
	}
	return a.try(graph.Config{Zero: 1})
}

// narrowed gives adapters 4-bit weights to stand on, and a whole model 8-bit optimizer state.
func (a adviser) narrowed() *Remedy {
	switch {
	case a.asked.LoRA > 0:
		return a.try(graph.Config{Quantize: "nf4"})
	case a.asked.Optimizer == "adam" || a.asked.Optimizer == "adamw":
		// Its two moments still take a byte each.
		state := a.peak.ByKind.Of(graph.OptimizerState)
		if left := min(state, 2*a.trained/int64(a.asked.Degrees().GPUs())); a.peak.PeakBytes-state+left > a.budget(a.asked.Degrees()) {
			return nil
		}
		return a.try(graph.Config{Optimizer: "adamw-8bit"})
	}
	return nil
}

// WithExpandableSegments returns the remedy for a step that only fragmentation keeps from
// fitting, or nil.
func (s Subject) WithExpandableSegments(c graph.Config) *Remedy {
	return adviser{Subject: s, asked: c}.expandable()
}
