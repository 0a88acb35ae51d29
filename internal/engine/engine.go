// Package engine predicts one step from its graph: it runs the passes, costs each distinct
// call once, and simulates the ranks' time and memory. It reads no file, opens no
// connection and starts no process.
package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/compile"
	"github.com/stepcast/stepcast/internal/pass/pipeline"
	"github.com/stepcast/stepcast/internal/pass/precision"
	"github.com/stepcast/stepcast/internal/pass/rank"
	"github.com/stepcast/stepcast/internal/pass/tensor"
	"github.com/stepcast/stepcast/internal/sim/ledger"
)

// passes turn the graph of one replica into what the ranks of its mesh run, in this
// order. One that rewrites the replica's graph goes before "pipeline".
var passes = []struct {
	name  string
	apply func(*pass.Program) error
}{
	{"precision", precision.Gathered},
	{"tensor", tensor.Split},
	{"compile", compile.Fuse},
	{"pipeline", pipeline.Split},
	{"ranks", rank.Write},
}

// Checking has the checker run after every pass. Tests set it, before they predict.
var Checking bool

// Lower runs the passes on a valid graph, and leaves that as it is.
func Lower(g *graph.Graph) (*pass.Program, error) { return lower(g, "") }

// lower stops before the pass of that name.
func lower(g *graph.Graph, until string) (*pass.Program, error) {
	p := &pass.Program{Graph: g}
	for _, step := range passes {
		if step.name == until {
			break
		}
		if err := step.apply(p); err != nil {
			return nil, err
		}
		if Checking {
			if err := p.Check(); err != nil {
				panic(fmt.Sprintf("%s, after the pass %s: %v", g.Model, step.name, err))
			}
		}
	}
	return p, nil
}

// Engine predicts steps on one GPU. It is safe for concurrent use if its source is.
type Engine struct {
	GPU    gpu.Spec
	Source timing.Source
	// Memo, if not nil, keeps the costs of calls from one step to the next.
	Memo *timing.Memo
	// Playback has each result keep its playback.
	Playback bool
}

// Predict returns the time and memory of a valid graph's step.
func (e Engine) Predict(g *graph.Graph) (*Result, error) {
	f, err := e.Start(g)
	if err != nil {
		return nil, err
	}
	return f.Finish()
}

// Forecast is a prediction under way. Its memory is known, which takes a fraction of
// the work, so a search can drop a step that doesn't fit. It isn't safe for concurrent use.
type Forecast struct {
	Graph  *graph.Graph // that it was started on
	Memory Memory
	// Released, if not nil, is called when the forecast no longer needs Graph.
	Released func()

	engine   Engine
	program  *pass.Program
	calls    []timing.Call   // with their runs in all stages together
	ledgers  []ledger.Ledger // of each stage
	peaks    []int64         // likewise
	replayed []*replay       // nil until the allocator is asked
	safe     *bool           // nil until it is known
	ranks    []*player       // nil until the calls are costed
	// The seconds of the step, and of each rank by its phases, once they have been played.
	step   float64
	phases [][]float64
	// The share of time that a mesh's deeper throttling adds, or would add: see [timing.Crowd].
	crowded, uncrowded float64
}

// Start runs the passes on a valid graph, and finds the step's memory.
func (e Engine) Start(g *graph.Graph) (f *Forecast, err error) {
	if e.GPU.IsCPU() && g.Config.Degrees().GPUs() > 1 {
		return nil, errors.New("a mesh is modelled only for GPUs; leave out --mesh")
	}
	f = &Forecast{Graph: g}
	if f.engine, g, err = e.installed(g); err != nil {
		return nil, err
	}
	if f.program, err = Lower(g); err != nil {
		return nil, err
	}
	if err := f.describe(); err != nil {
		return nil, err
	}
	// Paged state has what the step leaves of the GPU.
	if f.Memory = f.fullest(); rank.Page(f.program, f.engine.capacity(f.mesh(), 0)-f.Memory.PeakBytes) {
		err = f.describe()
	}
	return f, err
}

func (f *Forecast) describe() (err error) {
	graphs := make([]*graph.Graph, len(f.program.Stages))
	for i, stage := range f.program.Stages {
		graphs[i] = stage.Graph
	}
	if f.calls, err = timing.Describe(f.engine.Memo, graphs...); err != nil {
		return err
	}
	f.ledgers = make([]ledger.Ledger, len(graphs))
	for i, g := range graphs {
		f.ledgers[i] = ledger.New(g, f.calls, f.engine.GPU)
	}
	return nil
}

// Release ends the use of all but f's Memory and its graph's header, so that the next step can
// have its lists. Results stay whole. It is optional, and does nothing on an engine that keeps playbacks.
func (f *Forecast) Release() {
	if f == nil || f.program == nil || f.engine.Playback {
		return
	}
	for _, r := range f.ranks {
		spareTasks.Put(r.Tasks)
	}
	for _, r := range f.replayed {
		r.script.Release()
	}
	timing.Release(f.calls)
	f.program.Release()
	if f.Released != nil {
		f.Released()
	}
	*f = Forecast{Graph: &graph.Graph{Header: f.Graph.Header}, Memory: f.Memory}
}

var errNoKernels = errors.New("no operator of the step runs on the GPU")

// cost gives the calls their times, and lays each stage out for the timeline.
func (f *Forecast) cost() error {
	if f.ranks != nil {
		return nil
	}
	spec := f.engine.GPU
	if err := timing.Cost(f.calls, spec, f.engine.Source); err != nil {
		return err
	}
	if !slices.ContainsFunc(f.calls, func(c timing.Call) bool { return c.DeviceSeconds > 0 }) {
		return errNoKernels
	}
	f.crowded, f.uncrowded = timing.Crowd(f.calls, f.mesh().GPUs(), spec, f.engine.Source)
	drags := dragsOf(f.calls, spec)
	for _, stage := range f.program.Stages {
		f.ranks = append(f.ranks, newPlayer(stage, spec, f.calls, drags))
	}
	return nil
}

func (f *Forecast) mesh() graph.Mesh { return f.program.Graph.Config.Degrees() }

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}
