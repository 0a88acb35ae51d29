package stepcast

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
	"github.com/stepcast/stepcast/internal/names"
	"github.com/stepcast/stepcast/models"
	"github.com/stepcast/stepcast/zoo"
)

// DefaultGPU is the GPU that is assumed where none is named.
const DefaultGPU = "H100"

// Mode says where the operators' times come from.
type Mode string

// The modes.
const (
	// Learned asks regressors that were trained on measured operators.
	Learned Mode = "learned"
	// Benchmark looks each operator up in [Options.Profiles], or has [Options.Live] time
	// it. One that is still missing is costed as in learned mode, and named in a warning.
	Benchmark Mode = "benchmark"
	// Analytic asks a physical model, which needs only the GPU's specification.
	Analytic Mode = "analytic"
)

// ErrNoProfiles reports benchmark mode with nothing to take times from.
var ErrNoProfiles = errors.New("benchmark mode needs measured operators; give them with --profiles, or predict on a machine that has the GPU")

// ParseMode returns the mode of that name, in any letter case. It also knows the
// names that PyTorch's own runtime estimator has for the three modes.
func ParseMode(name string) (Mode, error) {
	known := []string{
		string(Learned), string(Benchmark), string(Analytic),
		"operator-level-learned-model", "operator-level-benchmark", "operator-level-cost-model",
	}
	found, err := names.Find("mode", name, known)
	if err != nil {
		return "", err
	}
	return Mode(known[slices.Index(known, found)%3]), nil
}

// Options say how to predict. The zero value asks the embedded predictor about an H100.
type Options struct {
	GPU       string // a name or a YAML file, as [gpu.Lookup] takes it
	Mode      Mode
	Predictor *models.Predictor
	// Uncalibrated predicts from operator data alone. Only learned mode is ever calibrated.
	Uncalibrated bool
	Profiles     []datasets.Row // for benchmark mode
	Live         Timer          // for benchmark mode: it times what Profiles lack

	// MemoryBudgetBytes, if not 0, bounds the peak for automatic checkpointing, plans
	// and advice. The step must fit the GPU too.
	MemoryBudgetBytes int64
	// Advise has [Predict] add [Prediction.Remedies] to a step that isn't within budget, or is a close call.
	Advise bool

	// Model, if set, is the model whatever a call names, so that no file or hub is asked.
	Model *zoo.Model
	// Launch serves a model that is a launch file.
	Launch LaunchOptions
	// Context, if set, ends a search: once it is done, no further step is predicted.
	Context context.Context

	playbackWish
}

// Timer times calls on a real device, as profiler.Live does. It may leave some
// out. torch is the release for which the calls were made.
type Timer interface {
	Time(ctx context.Context, calls []graph.Call, spec gpu.Spec, torch string) (rows []datasets.Row, warnings []string, err error)
}

// The reports ask for a step's playback, and get it, through these.
type (
	playbackWish = engine.PlaybackWish
	keptPlayback = engine.KeptPlayback
)

// Predict returns the time and memory of one step. model and config are as for [Build].
func Predict(model string, config graph.Config, opts Options) (*Prediction, error) {
	f, err := newForecaster(opts)
	if err != nil {
		return nil, err
	}
	if opts.isLaunch(model) {
		return f.predictLaunch(model, config, opts)
	}
	s, err := f.subject(model, opts.GPU)
	if err != nil {
		return nil, err
	}
	defer s.model.Forget()
	p, err := s.predict(config)
	if err != nil || !opts.Advise || p.settled() {
		return p, err
	}
	remedies, warning, err := s.advise(config)
	if p.Remedies = remedies; warning != "" {
		p.Warnings = append(p.Warnings, warning)
	}
	return p, cmp.Or(f.ctx.Err(), err)
}

// PredictGraph is [Predict] for a graph in memory.
func PredictGraph(g *graph.Graph, opts Options) (*Prediction, error) {
	if err := g.Validate(); err != nil {
		return nil, err
	}
	spec, err := lookupGPU(opts.GPU)
	if err != nil {
		return nil, err
	}
	f, err := newForecaster(opts)
	if err != nil {
		return nil, err
	}
	return f.predictGraph(g, spec)
}
