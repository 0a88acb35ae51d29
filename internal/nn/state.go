// Package nn runs a model's forward pass on tensors that have shapes, strides
// and storages but no values, and records what eager PyTorch would dispatch.
// Backward, autocast, checkpointing and the optimizer follow from that pass.
//
// A storage lives until its last use. Python frees a tensor only when the last
// variable lets go of it, so a model calls [Keep] where that is later.
package nn

import (
	"fmt"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/calls"
	"github.com/stepcast/stepcast/internal/pass/lifetime"
	"github.com/stepcast/stepcast/internal/pass/spare"
)

const (
	// maxOps bounds the time and memory of a build. The largest real models need a
	// tenth of it.
	maxOps = 1_000_000
	// maxAllocatedBytes bounds the sum of all storages, so that no ledger overflows.
	maxAllocatedBytes = 1 << 56
)

// Workload is a network with its inputs and its loss.
type Workload struct {
	// Define creates the modules and inputs, and returns the forward pass. In
	// training that returns the loss.
	Define func(s *State) (forward func() *Tensor)
	// Checkpoint lists the classes or paths of the modules to checkpoint.
	Checkpoint  []string
	WeightDecay float64
	// WriteOut has [Block] run every layer, which gives the same graph more slowly.
	WriteOut bool
}

// State is what PyTorch knows while it runs a step, with the graph recorded so far. It is not safe for concurrent use.
type State struct {
	g       *graph.Graph
	calls   calls.Table
	bytes   int64 // of all storages
	open    op
	modules []*Module
	params  []*Tensor // in the order of g.Parameters

	kernels Kernels
	tuning

	*scratch
	edges slab[int]
	list  []graph.Arg // the latest list of tensors, which the next may share

	layers  []*layerKind
	layer   *recording // of the layer's pass that is running, if later ones may copy it
	inBlock bool
	copies  bool // whether [Block] may copy

	frozen   bool      // a network beside the trained one is being defined
	linears  []string  // the paths of the layers that LoRA could adapt
	adapters []*Tensor // LoRA's weights

	ranks        int // of tensor parallelism
	divisors     []divisor
	splitLogits  bool
	placeholders [][2]int // see holdPlaceholders

	phase  graph.Phase
	module int
	kind   graph.StorageKind // of new storages

	training bool
	grad     bool // whether autograd records
	tape     []*node
	holders  map[int]int // by storage; see hold
	autocast autocast
	region   *region // the innermost checkpoint
	replays  int     // how many recomputations are under way
	stopped  bool    // a recomputation has all that it needs, and only unwinds
}

// failure is the panic that carries a definition's error out to Build.
type failure struct{ error }

// Fail ends the build with an error.
func Fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

// Build records one micro-step and the update of the step that header describes. Its
// Config must be resolved. Further micro-steps are a pass's to add.
func Build(header graph.Header, w Workload) (g *graph.Graph, err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			g, err = nil, r.error
		default:
			panic(r)
		}
	}()
	s := &State{
		g:        &graph.Graph{Header: header},
		copies:   !w.WriteOut,
		kernels:  kernelsFor(header.Config),
		tuning:   tuning{weightDecay: w.WeightDecay},
		module:   graph.None,
		kind:     graph.Activations,
		ranks:    header.Config.Degrees().TP,
		training: header.Config.Task == "train",
	}
	s.scratch = scratches.Get().(*scratch)
	defer s.release()
	const usualParameters = 256
	s.g.Parameters, s.g.Storages, s.g.Values = spare.Parameters.Get(usualParameters), spare.Storages.Get(usualParameters), spare.Values.Get(usualParameters)
	restoreSequence := s.shareSequence()
	forward := w.Define(s)
	s.holdPlaceholders()
	s.checkShares()
	s.freezeBase()
	s.narrowTables()
	s.markCheckpoints(w.Checkpoint)
	s.makeRoom()
	if s.training {
		s.train(forward)
	} else {
		Keep(s.forward(forward))
	}
	restoreSequence()
	s.checkAxes()
	s.checkHonoured()
	s.g.Calls = s.calls.List
	for i, op := range s.held {
		s.g.Storages[i].Held = op
	}
	lifetime.Assign(s.g)
	return s.g, nil
}

// makeRoom sizes the graph's lists for a usual transformer, so that they seldom have to grow.
func (s *State) makeRoom() {
	// Operators for each module: in forward, in backward, and for autocast's casts or unfused attention.
	const forward, backward, casts = 6, 11, 4
	ops, config := forward*len(s.modules), &s.g.Config
	if s.training {
		ops += backward * len(s.modules)
	}
	if s.DType() == graph.Float32 || autocastDType(*config) != 0 {
		ops += ops * casts / (forward + backward)
	}
	if s.training && config.AC != "none" {
		ops += forward * len(s.modules)
	}
	ops = min(ops, maxOps)
	s.g.Ops = spare.Ops.Grow(s.g.Ops, ops)
	storages := append(spare.Storages.Get(len(s.g.Storages)+ops*11/20+3*len(s.params)), s.g.Storages...)
	spare.Storages.Put(s.g.Storages)
	s.g.Storages, s.g.Values = storages, spare.Values.Grow(s.g.Values, ops+3*len(s.params))
}

func (s *State) forward(pass func() *Tensor) *Tensor {
	s.phase, s.grad = graph.Forward, s.training
	leave := s.enterAutocast(autocastDType(s.Config()))
	defer leave()
	return pass()
}

func (s *State) train(forward func() *Tensor) {
	loss := s.forward(forward)
	s.backward(loss)
	Keep(loss)
	s.optimize()
}

// Config returns the resolved build options.
func (s *State) Config() graph.Config { return s.g.Config }

// Training reports whether modules are in training mode.
func (s *State) Training() bool { return s.training }

// CUDA reports whether the graph is for a GPU.
func (s *State) CUDA() bool { return s.g.Target.Device == graph.CUDA }

// DType returns the type of the weights.
func (s *State) DType() graph.DType {
	switch s.g.Config.Precision {
	case "fp16":
		return graph.Float16
	case "bf16", "bf16-amp":
		return graph.BFloat16
	}
	return graph.Float32
}

// Warn tells the user what the graph assumes or leaves out, once.
func (s *State) Warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(s.g.Warnings, warning) {
		s.g.Warnings = append(s.g.Warnings, warning)
	}
}

// NoGrad runs body as under torch.no_grad.
func (s *State) NoGrad(body func()) {
	before := s.grad
	s.grad = false
	body()
	s.grad = before
}

// Input returns a tensor that is on the device before the step starts.
func (s *State) Input(dtype graph.DType, shape ...int) *Tensor {
	return s.resident(graph.Dense(dtype, shape...), graph.Other, graph.None)
}
