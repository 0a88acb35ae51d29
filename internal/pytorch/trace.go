package pytorch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/precision"
)

// Request names a step: either a recipe, or a function in a user's file.
// docs/tracing.md describes both.
type Request struct {
	Model  string          `json:"model"` // for the graph's header; Script if empty
	Recipe json.RawMessage `json:"recipe,omitempty"`
	Script string          `json:"script,omitempty"` // "file.py:build"
	// Config goes into the header, with the installed releases in place of its
	// own. An unset option has its usual default.
	Config graph.Config `json:"config"`
	Target graph.Target `json:"target"`
	// Limit, unless it is 0, is the time after which a trace is given up.
	Limit time.Duration `json:"-"`
}

// choices are a request's options as the worker takes them. It refuses one that it
// doesn't know, unless that is at its default.
type choices struct {
	Options  graph.Config `json:"options"`
	Defaults graph.Config `json:"defaults"`
}

func (r Request) choices() choices { return choices{r.Config, graph.DefaultConfig()} }

// Result is the outcome of one request: a graph or an error.
type Result struct {
	Graph *graph.Graph
	Err   error
}

// Trace returns the graph of the step as the interpreter's PyTorch would run it
// on the target. It needs no GPU and allocates no weights.
func Trace(ctx context.Context, python string, req Request) (*graph.Graph, error) {
	result := TraceAll(ctx, python, []Request{req})[0]
	return result.Graph, result.Err
}

// TraceWhole is [Trace] that gives a step under autocast its [graph.Graph.HalfWeights],
// unless the user's code chooses its own precision or fails with 16-bit weights.
func TraceWhole(ctx context.Context, python string, req Request) (*graph.Graph, error) {
	t := Tracer{Python: python}
	defer t.Close()
	return t.Whole(ctx, req)
}

// Whole is [TraceWhole] in t's process.
func (t *Tracer) Whole(ctx context.Context, req Request) (*graph.Graph, error) {
	g, err := t.trace(ctx, req)
	if half, wanted := precision.Twin(req.Config); err == nil && wanted {
		req.Config = half
		if twin, err := t.trace(ctx, req); err == nil && twin.Config.Precision == half.Precision {
			g.HalfWeights = twin
		}
	}
	return g, err
}

// TraceAll is [Trace] for many requests, in one process, since importing PyTorch
// takes seconds. A request that fails, kills the process or passes its limit spoils no other.
func TraceAll(ctx context.Context, python string, reqs []Request) []Result {
	t := Tracer{Python: python}
	defer t.Close()
	results := make([]Result, len(reqs))
	for i, req := range reqs {
		results[i].Graph, results[i].Err = t.trace(ctx, req)
	}
	return results
}

// noGPUs makes code that looks for a GPU take the same path on every machine, and
// keeps a trace from taking memory on a GPU that is in use.
const noGPUs = "CUDA_VISIBLE_DEVICES=-1"

// Tracer starts Python when it is first needed, and again after it dies. It traces one step at a time.
type Tracer struct {
	Python string
	worker *worker
}

// Close ends the process.
func (t *Tracer) Close() {
	if t.worker != nil {
		t.worker.close()
		t.worker = nil
	}
}

func (t *Tracer) trace(ctx context.Context, req Request) (*graph.Graph, error) {
	req, err := req.checked()
	if err != nil {
		return nil, err
	}
	data, err := t.ask(ctx, req.Limit, struct {
		Request
		choices
	}{req, req.choices()})
	if err != nil {
		return nil, err
	}
	return graph.Parse("the trace of "+req.Model, data)
}

func (t *Tracer) ask(ctx context.Context, limit time.Duration, request any) (data json.RawMessage, err error) {
	if t.Python == Caller {
		return askCaller(os.Stdout, os.Stdin, request)
	}
	if t.worker == nil {
		if t.worker, err = start(ctx, t.Python, noGPUs); err != nil {
			return nil, err
		}
	}
	within, cancel := ctx, context.CancelFunc(func() {})
	if limit > 0 {
		within, cancel = context.WithTimeoutCause(ctx, limit, fmt.Errorf("the trace took over %v; trace fewer layers or experts, or allow it longer", limit))
	}
	defer cancel()
	err = t.worker.ask(within, "trace.trace", request, &data)
	if within.Err() != nil || errors.Is(err, errExited) {
		t.Close()
	}
	if err != nil && within.Err() != nil {
		err = context.Cause(within)
	}
	return data, err
}

// checked returns r in canonical form, or a fault that needs no Python to find.
func (r Request) checked() (_ Request, err error) {
	switch {
	case (r.Script == "") == (len(r.Recipe) == 0):
		return r, errors.New("a trace needs either a recipe or a script")
	case r.Target.Device != graph.CUDA && r.Target.Device != graph.CPU:
		return r, fmt.Errorf("device %q is neither %s nor %s", r.Target.Device, graph.CUDA, graph.CPU)
	case r.Target.Device == graph.CUDA && r.Target.SM <= 0:
		return r, errors.New("a CUDA target needs its compute capability")
	}
	r.Model = cmp.Or(r.Model, r.Script)
	if r.Script != "" {
		colon := strings.LastIndexByte(r.Script, ':')
		if colon < 1 || colon == len(r.Script)-1 || strings.ContainsAny(r.Script[colon:], `/\`) {
			return r, fmt.Errorf("%s names no function; write it as file.py:build", r.Script)
		}
		if _, err := os.Stat(r.Script[:colon]); err != nil {
			return r, fmt.Errorf("%s: %w", r.Script[:colon], errors.Unwrap(err))
		}
	}
	if r.Config, err = r.Config.Canonical(); r.Config.AC == "auto" {
		err = errors.New("a trace can't choose its checkpoints; use --ac full, or name them with --ac-modules")
	}
	return r, err
}
