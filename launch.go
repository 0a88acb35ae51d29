package stepcast

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/ingest/launch"
	"github.com/stepcast/stepcast/internal/search"
)

// LaunchOptions go with a model that is a launch file: a config of axolotl, LLaMA-Factory,
// TRL, torchtune or torchtitan. The options that a call's config sets override the file.
type LaunchOptions struct {
	Model    string // replaces the model that the file names
	Launcher string // the path of an accelerate or DeepSpeed config
	Tool     string // whose file it is, where its keys don't say
	GPUs     int    // that the run starts on
	// Off names options that stay unset whatever the file says, as a switch set to false does.
	Off []string
	// Text, if not nil, is the file itself, and LauncherText the launcher's. The names then
	// only label them, and no path in them is opened.
	Text, LauncherText []byte
}

// Launch says what was read from a launch file.
type Launch struct {
	File  string      `json:"file"`
	Tool  string      `json:"tool"`
	Model string      `json:"model"` // as [Predict] takes it
	Keys  []LaunchKey `json:"keys"`
	// Flags and Config are the same step as flags of stepcast predict, and as options.
	Flags    string       `json:"flags"`
	Config   graph.Config `json:"-"`
	Warnings []string     `json:"-"`
}

// LaunchKey is a key that decides the step.
type LaunchKey struct {
	Name  string `json:"key"`
	Value string `json:"value"`
	// File and Line are empty for a key that is absent, whose value is the tool's default.
	File       string `json:"file,omitempty"`
	Line       int    `json:"line,omitempty"`
	Overridden bool   `json:"overridden,omitempty"`
}

// ReadLaunch returns the step that a launch file describes, with config over it. [Predict]
// and the like take the file as their model, and need no call of this.
func ReadLaunch(path string, config graph.Config, opts LaunchOptions) (*Launch, error) {
	run, err := opts.read(path, config)
	if err != nil {
		return nil, err
	}
	return launchOf(run), nil
}

// isLaunch reports whether the model is a launch file. Beside a model in memory, it looks for no file.
func (o Options) isLaunch(model string) bool {
	return o.Launch.Text != nil || o.Model == nil && (o.Launch.Tool != "" || launch.IsFile(model))
}

func (l LaunchOptions) read(path string, config graph.Config) (run *launch.Run, err error) {
	request := launch.Request{
		Tool: l.Tool, Model: l.Model, GPUs: l.GPUs, Launcher: launch.Text{Name: l.Launcher, Data: l.LauncherText}, Flags: config, Off: l.Off,
	}
	if l.Text != nil {
		return launch.Parse(launch.Text{Name: path, Data: l.Text}, request)
	}
	if run, err = launch.Read(path, request); err == nil && launch.IsFile(run.Model) {
		return nil, fmt.Errorf("%s: its model, %s, is a launch file too; give a config.json with --model", path, run.Model)
	}
	return run, err
}

func launchOf(run *launch.Run) *Launch {
	l := &Launch{File: run.File, Tool: run.Tool, Model: run.Model, Flags: strings.Join(run.Flags(), " "), Config: run.Config, Warnings: run.Warnings}
	for _, key := range run.Keys {
		l.Keys = append(l.Keys, LaunchKey(key))
	}
	return l
}

// launched reads a launch file, and opens its model with open.
func launched(path string, config graph.Config, opts LaunchOptions, gpuName string, open func(model, gpuName string) (subject, error)) (subject, *launch.Run, error) {
	run, err := opts.read(path, config)
	if err != nil {
		return subject{}, nil, err
	}
	if _, err := lookupGPU(gpuName); err != nil {
		return subject{}, nil, err
	}
	s, err := open(run.Model, gpuName)
	if err != nil && opts.Model == "" {
		err = fmt.Errorf("%s: its model can't be read; give a config.json with --model: %s", path, err.Error())
	}
	return s, run, err
}

// predictRun predicts a launch file's step.
func (s subject) predictRun(run *launch.Run) (*Prediction, error) {
	p, err := s.predict(run.Config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", run.File, err)
	}
	p.Launch, p.Warnings = launchOf(run), slices.Insert(p.Warnings, 0, run.Warnings...)
	return p, nil
}

// predictCase predicts a case whose model is a launch file.
func predictCase(c Case, opts LaunchOptions, open func(model, gpuName string) (subject, error)) (*Prediction, error) {
	if opts.Off = slices.Concat(opts.Off, c.Off); c.GPUs > 0 {
		opts.GPUs = c.GPUs
	}
	s, run, err := launched(c.Model, c.Config, opts, c.GPU, open)
	if err != nil {
		return nil, err
	}
	return s.predictRun(run)
}

// predictLaunch is [Predict] for a launch file.
func (f *forecaster) predictLaunch(path string, config graph.Config, opts Options) (*Prediction, error) {
	s, run, err := launched(path, config, opts.Launch, opts.GPU, f.subject)
	if err != nil {
		return nil, err
	}
	p, err := s.predictRun(run)
	if err == nil && opts.Advise && !p.settled() {
		p.Remedies = s.refit(run, p)
	}
	return p, cmp.Or(f.ctx.Err(), err)
}

// refit returns the edits of a launch file with which its step fits, and a larger GPU.
func (s subject) refit(run *launch.Run, asked *Prediction) []Remedy {
	s, remedies := s.searching(), []Remedy{}
	add := func(found *search.Remedy, seq int, edit, flags string) {
		tokens := found.SamplesPerSecond * float64(max(seq, 1)) / float64(max(run.Config.Seq, 1))
		r := remedyOf(*found)
		r.Edit, r.Flags, r.AddedTimePercent = edit, flags, 100*(asked.Detail.SamplesPerSecond/tokens-1)
		remedies = append(remedies, r)
	}
	if found := s.WithExpandableSegments(run.Config); found != nil {
		add(found, run.Config.Seq, remedyOf(*found).Environment, found.Flags)
	}
	for _, changed := range launch.Refit(run, func(r *launch.Run) bool {
		t, err := s.Try(r.Config)
		t.Release()
		return err == nil && t.Fits
	}) {
		if found := s.Remedy(changed.Config); found != nil {
			edit, flags := changed.Since(run)
			add(found, changed.Config.Seq, edit, flags)
		}
	}
	if found := s.OnLargerGPU(run.Config); found != nil {
		add(found, run.Config.Seq, found.Flags, found.Flags)
	}
	return remedies
}

// planLaunch is [PlanMarket] for a launch file. It searches the micro-batch and the
// checkpoints, and keeps the file's samples in a step and its way to use the GPUs. Where
// prices decide on their number, the mesh is any that the file's tool can run.
func planLaunch(path string, config graph.Config, goal Goal, market Market, opts Options) (*Plan, error) {
	if goal.GPUs > 0 {
		opts.Launch.GPUs = goal.GPUs
	}
	run, err := opts.Launch.read(path, config)
	if err != nil {
		return nil, err
	}
	own, open := run.Config, run.Open().Config
	if len(market.Offers) > 0 && market.Offers[0].Price > 0 && opts.Launch.GPUs == 0 && config.Mesh == "" {
		open.Mesh, open.Zero, open.GradSync, open.Wrapper = "", config.Zero, config.GradSync, config.Wrapper
	}
	if goal.GlobalBatch == 0 {
		goal.GlobalBatch = own.Batch * max(own.Accumulate, 1) * own.Degrees().Replicas()
	}
	open.Accumulate = 0
	var tried []string // the file's value is one among the others
	for _, word := range market.Try {
		key, _, _ := strings.Cut(strings.ReplaceAll(strings.ToLower(word), "-", "_"), "=")
		if tried = append(tried, key); key == "kernels" {
			tried = append(tried, "fused_ops")
		}
	}
	open = open.Filter(func(o graph.Option) bool { return !slices.Contains(tried, o.Key) || config.Get(o.Key) != "" })
	opts.Launch = LaunchOptions{}
	p, err := planMarket(run.Model, open, goal, market, opts, run.ToolRuns)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, choices := range [][]Choice{p.Choices, p.BeyondLimits} {
		for i := range choices {
			step := choices[i].Prediction
			choices[i].Flags = strings.Join(append([]string{choices[i].Flags}, run.Resets(step.Assumptions.Config, tried)...), " ")
			// The file's way to checkpoint is no fault of a choice without checkpoints.
			kept := slices.DeleteFunc(step.Warnings, func(w string) bool { return strings.HasPrefix(w, "ac_reentrant=") })
			step.Warnings = append(kept, run.Warnings...)
		}
	}
	p.Launch = launchOf(run)
	return p, nil
}
