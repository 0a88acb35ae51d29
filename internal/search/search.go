// Package search asks the engine about many steps to answer one question: which modules
// to checkpoint, the largest batch, the best mesh, and what makes a step fit. It has no
// model of time or memory, and prunes only by bounds that the engine and the passes give.
package search

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
	"github.com/stepcast/stepcast/internal/search/checkpoint"
)

// Model gives the graphs of a model's steps. It must be safe for concurrent use.
type Model interface {
	// Resolve returns the options with their defaults, less what doesn't apply.
	Resolve(graph.Config) (graph.Config, error)
	// Graph returns a graph for the engine, which nobody may change. After done, the
	// model may use its lists for another. To call that is optional.
	Graph(graph.Config, graph.Target) (g *graph.Graph, done func(), err error)
	// Finished reports whether it is one graph, which takes only the passes' options.
	Finished() bool
}

// Subject is one model on one GPU.
type Subject struct {
	Model  Model
	Engine engine.Engine
	// BudgetBytes, if not 0, bounds the peak. A step must fit the GPU too.
	BudgetBytes int64
	// Lengths returns the sorted token counts that a value of that option stands for.
	Lengths func(option string) ([]int32, error)
	// Context, if not nil, fails every step that is started after it has ended.
	Context context.Context
	// Runs, if not nil, leaves a search for meshes only those that the user's trainer can run.
	Runs func(graph.Mesh) bool

	// A [Market] sets these. bestOnly has a mesh search stop at its one fastest choice.
	bestOnly bool
	bounds   *knownBounds
}

// Outcome is a predicted step.
type Outcome struct {
	*engine.Result
	Checkpoints *Checkpoints // set if the options left them to the search
}

// Checkpoints are the modules that automatic checkpointing chose.
type Checkpoints struct {
	Modules      []string
	AddedSeconds float64 // to the step without any
	Snippet      string  // Python that applies them
}

// Trial is a step whose memory is known, and whose time may follow.
type Trial struct {
	*engine.Forecast
	Fits bool // the budget, and the GPU with no close call

	// These are set if the checkpoints were chosen.
	paths    []string
	plain    *engine.Forecast
	warnings []string

	uneven *uneven // set if the samples have lengths of their own
}

// auto is the value of the option ac that leaves the checkpoints to [Subject.Try].
const auto = "auto"

// Predict returns the time and memory of a step.
func (s Subject) Predict(c graph.Config) (Outcome, error) {
	t, err := s.Try(c)
	if err != nil {
		return Outcome{}, err
	}
	defer t.Release()
	return t.Outcome()
}

// Try builds a step and finds its memory. It is the one place that chooses checkpoints.
func (s Subject) Try(c graph.Config) (t Trial, err error) {
	if c, err = c.Canonical(); err != nil {
		return t, err
	}
	if c.Lengths != "" {
		return s.tryUneven(c)
	}
	if s.chooses(c) {
		return s.chooseCheckpoints(c)
	}
	if t.Forecast, err = s.start(c); err != nil {
		return t, err
	}
	t.Fits = s.fits(t.Forecast)
	return t, nil
}

// Release ends the use of all but the trial's memory and verdict, as [engine.Forecast.Release] does.
func (t Trial) Release() {
	t.Forecast.Release()
	t.plain.Release()
}

// Graph returns the graph that [Subject.Predict] would give the engine.
func (s Subject) Graph(c graph.Config) (g *graph.Graph, err error) {
	if c, err = c.Canonical(); err != nil {
		return nil, err
	}
	if c, err = s.worst(c); err != nil {
		return nil, err
	}
	if !s.chooses(c) {
		g, _, err = s.graph(c)
		return g, err
	}
	t, err := s.chooseCheckpoints(c)
	if err != nil {
		return nil, err
	}
	g = new(*t.Graph)
	g.Warnings = slices.Concat(g.Warnings, t.warnings)
	return g, nil
}

func (s Subject) chooses(c graph.Config) bool {
	return c.AC == auto && c.Task != "eval" && !s.Model.Finished()
}

func (s Subject) graph(c graph.Config) (g *graph.Graph, done func(), err error) {
	if err := s.ended(); err != nil {
		return nil, nil, err
	}
	if c, err = s.worst(c); err != nil {
		return nil, nil, err
	}
	return s.Model.Graph(c, s.Engine.GPU.Target())
}

// ended returns the error of a context that is done.
func (s Subject) ended() error {
	if s.Context == nil {
		return nil
	}
	return s.Context.Err()
}

// start builds a step whose checkpoints are given, and finds its peak.
func (s Subject) start(c graph.Config) (*engine.Forecast, error) {
	g, done, err := s.graph(c)
	if err != nil {
		return nil, err
	}
	f, err := s.Engine.Start(g)
	if err != nil {
		done()
		return nil, fmt.Errorf("%s: %w", g.Model, err)
	}
	f.Released = done
	return f, nil
}

// replica builds one replica of such a step, as [engine.Engine.Replica] describes it.
func (s Subject) replica(c graph.Config, accumulated bool) (*engine.Replica, error) {
	g, done, err := s.graph(c)
	if err != nil {
		return nil, err
	}
	r, err := s.Engine.Replica(g, accumulated)
	if err != nil {
		done()
		return nil, err
	}
	r.Released = done
	return r, nil
}

func (s Subject) fits(f *engine.Forecast) bool {
	return (s.BudgetBytes == 0 || f.Memory.PeakBytes <= s.BudgetBytes) && f.Safe()
}

// budget returns the highest peak that both the GPU and the options allow.
func (s Subject) budget(mesh graph.Mesh) int64 {
	if usable := s.Engine.UsableBytes(mesh); s.BudgetBytes == 0 || usable < s.BudgetBytes {
		return usable
	}
	return s.BudgetBytes
}

// checkpointing returns c with one kind of checkpointing.
func checkpointing(c graph.Config, ac string) graph.Config {
	if c.AC = ac; ac == "none" {
		c.ACModules = nil
	}
	return c
}

// fixed returns c with full checkpointing in place of a choice.
func fixed(c graph.Config) graph.Config {
	if c.AC == auto {
		c.AC = "full"
	}
	return c
}

// withoutUpdate returns c for a search that reads only forward and backward.
func withoutUpdate(c graph.Config) graph.Config {
	if c.OptimizerImpl != "in-backward" {
		c.Optimizer, c.ClipGrad = "none", false
	}
	return c
}

func (s Subject) chooseCheckpoints(c graph.Config) (Trial, error) {
	with := func(paths []string) graph.Config {
		chosen := fixed(c)
		if chosen.ACModules = paths; len(paths) == 0 {
			return checkpointing(c, "none")
		}
		return chosen
	}
	best, plain, err := checkpoint.Choose(checkpoint.Problem{
		Engine: s.Engine, Fits: s.fits, BudgetBytes: s.budget(c.Degrees()),
		Full:    func() (*graph.Graph, func(), error) { return s.graph(withoutUpdate(fixed(c))) },
		Start:   func(paths []string) (*engine.Forecast, error) { return s.start(with(paths)) },
		Replica: func(paths []string) (*engine.Replica, error) { return s.replica(withoutUpdate(with(paths)), true) },
	})
	if err != nil {
		return Trial{}, err
	}
	t := Trial{Forecast: best.Forecast, Fits: best.Fits, paths: best.Paths, plain: plain.Forecast}
	if len(t.paths) > 0 && t.Graph.Config.KVCache {
		t.warnings = append(t.warnings, "PyTorch can't recompute attention that fills a KV cache, so the snippet turns the cache off; leave out --kv-cache")
	}
	if !t.Fits {
		t.warnings = append(t.warnings, "no choice of checkpoints is enough; this one has the lowest peak")
	}
	return t, nil
}

// Outcome finishes the prediction.
func (t Trial) Outcome() (o Outcome, err error) {
	if o.Result, err = t.Finish(); err != nil {
		return o, fmt.Errorf("%s: %w", t.Graph.Model, err)
	}
	if t.plain == nil {
		return o, nil
	}
	o.Header.Warnings = slices.Concat(o.Header.Warnings, t.warnings)
	// Where batches differ, the share that checkpoints add is taken from the worst.
	chosenSeconds, _ := t.Forecast.Seconds() // finished above
	plainSeconds, err := t.plain.Seconds()
	o.Checkpoints = &Checkpoints{Modules: append([]string{}, t.paths...), AddedSeconds: (chosenSeconds - plainSeconds) * (o.Seconds / chosenSeconds)}
	if len(t.paths) > 0 {
		o.Checkpoints.Snippet = checkpoint.Snippet(t.Graph, t.paths)
	}
	return o, err
}

// flagsOf returns the words that give predict the options that keep selects.
func flagsOf(c graph.Config, keep func(key string) bool) (words []string) {
	for _, o := range graph.Options() {
		switch flag, value := "--"+strings.ReplaceAll(o.Key, "_", "-"), c.Get(o.Key); {
		case value == "" || !keep(o.Key):
		case o.Placeholder != "":
			words = append(words, flag, value)
		case value == "true":
			words = append(words, flag)
		default: // a switch takes its value in the same word
			words = append(words, flag+"="+value)
		}
	}
	return words
}
