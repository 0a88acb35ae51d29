// Package model finds what a model's name stands for, an architecture or a finished
// graph, and gives the engine the graphs of its steps.
package model

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/precision"
	"github.com/stepcast/stepcast/internal/pass/rank"
	"github.com/stepcast/stepcast/internal/pass/spare"
	"github.com/stepcast/stepcast/internal/search/cache"
	"github.com/stepcast/stepcast/zoo"
)

// The errors of a request that can't be right, whatever the files hold.
var (
	ErrUnknown     = errors.New("unknown model")
	ErrFixedOption = errors.New("a graph file's options are fixed")
)

// Model is an architecture or a finished graph. It is safe for concurrent use.
type Model struct {
	Zoo *zoo.Model // nil for a finished graph, and for a model that only the tracer builds

	graph    *graph.Graph
	path     string // of the graph's file
	foreign  *foreign
	original *foreign // the config of a zoo model, for when its library must read it
	replicas *cache.Recent[replicaKey, *graph.Graph]

	defaults graph.Config // an adapter's settings
	notes    []string     // warnings about how the model was found
}

type replicaKey struct {
	options string
	target  graph.Target
}

// Of returns the model of an architecture.
func Of(architecture *zoo.Model) *Model {
	const keptReplicas, keptOps = 4, 120_000
	replicas := cache.New[replicaKey](keptReplicas, keptOps, func(g *graph.Graph) int { return len(g.Ops) })
	replicas.Recycle = spare.Graph
	return &Model{Zoo: architecture, replicas: replicas}
}

// Forget drops the graphs that m keeps, so that those of other models can have their memory.
func (m *Model) Forget() {
	if m.replicas != nil {
		m.replicas.Clear()
	}
}

// Finished reports whether m is one graph, which takes only the passes' options. So is a
// traced model to any search but a plan, since each other change takes a trace.
func (m *Model) Finished() bool { return m.Zoo == nil }

// Resolve returns the options with their defaults, less what doesn't apply.
func (m *Model) Resolve(c graph.Config) (graph.Config, error) {
	switch c = c.Over(m.defaults); {
	case m.Zoo != nil:
		return m.Zoo.Resolve(c)
	case m.foreign != nil:
		return withCommonDefaults(c), nil
	}
	g, _, err := m.Graph(c, graph.Target{})
	if err != nil {
		return c, err
	}
	return g.Config, nil
}

// Graph returns a step's graph for the engine. What the passes carry out is only in its
// options, so steps that differ in nothing else share their operators. The caller may call
// done when nothing refers to the graph's lists any more.
func (m *Model) Graph(c graph.Config, target graph.Target) (g *graph.Graph, done func(), err error) {
	if c, done = c.Over(m.defaults), func() {}; m.Zoo != nil {
		g, done, err = m.build(c, target)
	} else {
		g, err = m.finished(c, target)
	}
	if err == nil && len(m.notes) > 0 {
		g.Warnings = slices.Concat(m.notes, g.Warnings)
	}
	return g, done, err
}

// finished returns a graph whose header is the caller's to change.
func (m *Model) finished(c graph.Config, target graph.Target) (*graph.Graph, error) {
	if m.foreign != nil {
		return m.traced(c, target)
	}
	g, err := Retarget(m.graph, c)
	if err == nil {
		err = checkFixed(c, g.Config)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.path, err)
	}
	return g, nil
}

// build returns the architecture's graph, with a header that is the caller's to change.
func (m *Model) build(c graph.Config, target graph.Target) (*graph.Graph, func(), error) {
	header, err := m.Zoo.Header(c)
	if err != nil {
		return nil, nil, err
	}
	replica, done, err := m.replicas.Borrow(replicaKey{pass.ReplicaKey(header.Config), target}, func() (*graph.Graph, error) {
		one := header.Config // which has no option to warn of
		one.Accumulate = min(one.Accumulate, 1)
		return m.Zoo.Build(one, target)
	})
	if err != nil {
		done()
		return nil, nil, err
	}
	g := *replica
	header.Target, header.Warnings = target, append(header.Warnings, replica.Warnings...)
	g.Header = header
	return &g, done, nil
}

// Whole returns a graph of m's as it is handed out or saved: with its micro-steps, and with
// the twin that lets it take FSDP later.
func (m *Model) Whole(g *graph.Graph) (whole *graph.Graph, err error) {
	whole = new(*g)
	if half, wanted := precision.Twin(g.Config); wanted && m.Zoo != nil {
		asked := half
		if half.LoRA > 0 { // only FSDP casts the adapters too, and its offload goes with any mesh
			asked.Precision, asked.Offload = g.Config.Precision, []string{"parameters"}
		}
		if twin, err := m.Zoo.Build(asked, g.Target); err == nil { // else the options rule 16-bit weights out, so FSDP will too
			twin.Config.Precision, twin.Config.Offload, whole.HalfWeights = half.Precision, nil, twin
		}
	}
	if pass.LacksMicroSteps(whole) {
		return rank.Accumulate(whole, whole.Config.Accumulate)
	}
	return whole, nil
}
