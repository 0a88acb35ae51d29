package stepcast

import (
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/search"
)

// Remedy is a change with which a step fits, as it was predicted.
type Remedy struct {
	Flags            string  `json:"flags"` // of stepcast predict
	StepMS           float64 `json:"step_ms"`
	SamplesPerSecond float64 `json:"samples_per_second"`
	PeakMemoryBytes  int64   `json:"peak_memory_bytes"`

	// Environment is what the change sets there, if anything.
	Environment string `json:"environment,omitempty"`

	// These two are set only for a launch file. Edit is the same change as keys to write in it,
	// and then the flags that no key stands for, with "; " between them. AddedTimePercent is how
	// much longer the same tokens take than in the step that was asked for, had that fitted.
	Edit             string  `json:"edit,omitempty"`
	AddedTimePercent float64 `json:"added_time_percent,omitempty"`
}

// Advise returns changes that each make a step fit its GPU and the memory budget,
// those that leave the training as it is first. It joins changes only if no single
// one on this GPU is enough. The arguments are those of [Predict], but nothing is timed live.
//
// For a step of over 100,000 operators it tries only full checkpointing, a batch of
// 1, the fused optimizer and FSDP, and returns nil if they aren't enough.
func Advise(model string, config graph.Config, opts Options) ([]Remedy, error) {
	f, err := newForecaster(opts)
	if err != nil {
		return nil, err
	}
	if opts.isLaunch(model) {
		s, run, err := launched(model, config, opts.Launch, opts.GPU, f.subject)
		if err != nil {
			return nil, err
		}
		p, err := s.searching().predictRun(run)
		if err != nil {
			return nil, err
		}
		return s.refit(run, p), nil
	}
	s, err := f.subject(model, opts.GPU)
	if err != nil {
		return nil, err
	}
	remedies, _, err := s.advise(config)
	return remedies, err
}

// searching returns s for a search, which keeps no playback and times nothing live.
func (s subject) searching() subject {
	if s.Engine.Playback = false; s.forecaster.live != nil {
		s.Engine.Source, s.forecaster = s.forecaster.withoutTiming, new(*s.forecaster)
		s.forecaster.live = nil
	}
	return s
}

func (s subject) advise(config graph.Config) (remedies []Remedy, warning string, err error) {
	if config, err = config.Canonical(); err != nil {
		return nil, "", err
	}
	s = s.searching()
	if s.Model, err = s.model.Settled(config, s.Engine.GPU.Target()); err != nil {
		return nil, "", err
	}
	found, warning, err := s.Advise(config)
	switch {
	case s.model.Traced():
		warning = "only the changes that need no new trace were tried to make the step fit; stepcast plan also tries smaller batches and checkpointing"
	case s.model.Finished() && len(found) == 0:
		warning = "a graph file's batch and checkpointing are fixed, so no change to them was tried to make the step fit"
	case found != nil:
		remedies = []Remedy{}
	}
	for _, r := range found {
		remedies = append(remedies, remedyOf(r))
	}
	return remedies, warning, err
}

func remedyOf(r search.Remedy) Remedy {
	remedy := Remedy{Flags: r.Flags, StepMS: r.Seconds * msPerSecond, SamplesPerSecond: r.SamplesPerSecond, PeakMemoryBytes: r.PeakBytes}
	if strings.Contains(r.Flags, "--allocator expandable") {
		remedy.Environment = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
	}
	return remedy
}
