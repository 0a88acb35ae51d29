package model

import (
	"context"
	"fmt"
	"sync"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pytorch"
)

// maxPlanTraces bounds the steps that one plan traces. Each takes seconds.
const maxPlanTraces = 40

// planTraces traces the steps of one plan, one after another in one Python.
type planTraces struct {
	ctx   context.Context
	limit int

	mu     sync.Mutex
	tracer pytorch.Tracer
	asked  int
}

// Traced reports whether only the tracer builds m.
func (m *Model) Traced() bool { return m.foreign != nil }

// Planning returns m for a plan, which changes its batch. The caller must call done at the
// end, and drop the plan if that fails: the search has then taken steps for impossible that
// were only left untraced.
func (m *Model) Planning(ctx context.Context) (_ *Model, done func() error, _ error) {
	return m.planning(ctx, maxPlanTraces)
}

func (m *Model) planning(ctx context.Context, limit int) (_ *Model, done func() error, _ error) {
	switch {
	case m.Zoo != nil:
		return m, func() error { return nil }, nil
	case m.foreign == nil:
		return nil, nil, fmt.Errorf("%s: a plan changes the batch, but %w; give the model itself", m.path, ErrFixedOption)
	}
	f := *m.foreign
	f.plan = &planTraces{ctx: ctx, limit: limit}
	planned := f.model()
	planned.defaults, planned.notes = m.defaults, m.notes
	return planned, f.plan.close, nil
}

// trace asks Python for a step. A nil p starts a Python for this step alone.
func (p *planTraces) trace(python string, request pytorch.Request) (*graph.Graph, error) {
	if p == nil {
		return pytorch.TraceWhole(context.Background(), python, request)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.asked++; p.asked > p.limit {
		return nil, p.exceeded()
	}
	p.tracer.Python = python
	return p.tracer.Whole(p.ctx, request)
}

func (p *planTraces) exceeded() error {
	if p.asked <= p.limit {
		return nil
	}
	return fmt.Errorf("a plan traces at most %d steps, and this one needs more; they are cached, so the same command goes on from there, and --ac or --batch narrows it", p.limit)
}

func (p *planTraces) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tracer.Close()
	return p.exceeded()
}
