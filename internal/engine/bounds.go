package engine

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/rank"
	"github.com/stepcast/stepcast/internal/sim/ledger"
)

// Replica is one replica's step, as a search looks at it: after the passes that rewrite
// its graph, and before any mesh.
type Replica struct {
	ledger.Ledger
	// Released, if not nil, is called when it no longer needs the graph that it was made of.
	Released func()

	engine Engine
	calls  []timing.Call
	costed bool
}

// Replica describes the replica of a valid graph. With accumulated, it has the
// micro-steps that the graph's options ask for.
func (e Engine) Replica(g *graph.Graph, accumulated bool) (*Replica, error) {
	e, g, err := e.installed(g)
	if err != nil {
		return nil, err
	}
	p, err := lower(g, "pipeline")
	if err == nil && accumulated && pass.LacksMicroSteps(p.Graph) {
		p.Graph, err = rank.Accumulate(p.Graph, p.Graph.Config.Accumulate)
	}
	if err != nil {
		return nil, err
	}
	calls, err := timing.Describe(e.Memo, p.Graph)
	if err != nil {
		return nil, err
	}
	return &Replica{Ledger: ledger.New(p.Graph, calls, e.GPU), engine: e, calls: calls}, nil
}

// Footprint returns that of the replica of a valid graph.
func Footprint(g *graph.Graph) (rank.Footprint, error) {
	p, err := lower(g, "pipeline")
	if err != nil {
		return rank.Footprint{}, err
	}
	return rank.FootprintOf(p.Graph), nil
}

// Release ends the use of r, so that the next step can have its lists.
func (r *Replica) Release() {
	timing.Release(r.calls)
	if r.Released != nil {
		r.Released()
	}
	*r = Replica{}
}

// Times returns what gives the seconds of one run of an operator, on the host and on the device.
func (r *Replica) Times() (func(op int) (host, device float64), error) {
	if !r.costed {
		if err := timing.Cost(r.calls, r.engine.GPU, r.engine.Source); err != nil {
			return nil, err
		}
		r.costed = true
	}
	return func(op int) (host, device float64) {
		c := &r.calls[r.Ops[op].Call]
		return c.HostSecondsOf(&r.Ops[op]), c.DeviceSeconds
	}, nil
}

// LeastSeconds returns a lower bound on the step's time that takes no timeline: each
// stream of a stage, and its host, does one thing at a time.
func (f *Forecast) LeastSeconds() (least float64, err error) {
	if err := f.cost(); err != nil {
		return 0, err
	}
	var before float64 // the first micro-step's forward passes on the stages so far
	for _, r := range f.ranks {
		runs, streams, host, forward := timing.Runs(r.Graph), make([]float64, r.Streams), 0.0, 0.0
		for i := range r.Tasks {
			t := &r.Tasks[i]
			host, streams[t.Stream] = host+runs(i)*t.HostSeconds, streams[t.Stream]+runs(i)*t.DeviceSeconds
			if r.passes[t.Phase] == r.pieces.of(0, 0, graph.Forward) && r.streams[t.Stream] == pass.ComputeStream {
				forward += t.DeviceSeconds
			}
		}
		least, before = max(least, before+max(host, slices.Max(streams))), before+forward
	}
	return least, nil
}
