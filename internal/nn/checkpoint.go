package nn

import (
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/framework"
	"github.com/stepcast/stepcast/internal/names"
)

// saved is a tensor that backward needs. Inside a checkpoint it is only a
// placeholder, until the region runs again.
type saved struct {
	tensor *Tensor
	region *region
}

// region is one call of a module under checkpointing.
type region struct {
	module   *Module
	input    *saved
	others   []*Tensor
	forward  func(*Tensor) any
	autocast graph.DType
	slots    []*saved
	filled   int // how many slots the recomputation has filled
	replay   bool
	// A reentrant region is recomputed to its end, and holds that result through its backward pass.
	reentrant bool
	result    *Tensor
	selection *selection // nil unless the checkpoint is selective
}

// pack saves t for backward, in the way that the innermost checkpoint demands.
func (s *State) pack(t *Tensor) *saved {
	r := s.region
	switch {
	case r == nil || s.stopped:
		v := s.saves.one()
		v.tensor = t
		return v
	case r.replay:
		// Recomputation stops at the last saved tensor. If that is an input,
		// the operator that takes it doesn't run.
		v := r.slots[r.filled]
		v.tensor = t
		r.filled++
		s.stopped = r.filled == len(r.slots) && !r.reentrant && !s.recomputesWhole()
		return v
	}
	v := s.saves.one()
	v.region = r
	r.slots = append(r.slots, v)
	return v
}

func (s *State) recomputesWhole() bool {
	return s.g.Config.Compile != "" && framework.Of(s.g.Config).CheckpointsCompiled
}

// get returns the saved tensor, or nil if none was saved.
func (v *saved) get() *Tensor {
	if v == nil {
		return nil
	}
	return v.tensor
}

// restore recomputes the region that dropped v, unless that has happened.
func (v *saved) restore() {
	r := v.region
	if r == nil || r.replay {
		return
	}
	r.input.restore()
	s := r.module.s
	outer, module := s.region, s.module
	r.replay, s.region, s.grad, s.module = true, r, true, r.module.index
	s.replays++
	leave := s.enterAutocast(r.autocast)
	if result, ok := r.forward(r.input.tensor).(*Tensor); ok && r.reentrant {
		r.result = result
	}
	leave()
	s.replays--
	s.region, s.grad, s.module, s.stopped = outer, false, module, false
}

// release lets go of v after its node has run. A recomputed tensor went earlier,
// with the node's formula, but its region holds the inputs until the last slot goes.
func (v *saved) release() {
	if v.region == nil {
		Keep(v.tensor)
		return
	}
	Keep(v.region.input.tensor, v.region.result)
	v.region.input.release()
	Keep(v.region.others...)
	v.region.selection.hold()
}

// checkpointed runs forward as torch.utils.checkpoint does.
func checkpointed[T any](m *Module, x *Tensor, forward func(*Tensor) T, others []*Tensor) T {
	s := m.s
	outer, reentrant := s.region, s.Config().Reentrant()
	if reentrant && !x.RequiresGrad() && x.DType().IsFloat() { // trainers have the embeddings' output ask for one
		x = x.detached()
		x.from = edge{node: &node{s: s, outputs: make(grads, 1)}}
	}
	s.region = &region{
		module: m, input: s.pack(x), others: slices.Clone(others), autocast: s.autocast.dtype,
		forward: func(x *Tensor) any { return forward(x) }, reentrant: reentrant,
	}
	if s.g.Config.AC == "selective" {
		s.region.selection = &selection{}
	}
	result := forward(x)
	s.region = outer
	return result
}

// markCheckpoints selects the modules whose class or path is among wanted.
func (s *State) markCheckpoints(wanted []string) {
	if len(wanted) == 0 {
		return
	}
	byPath := make(map[string]*Module, len(s.modules))
	for i, m := range s.g.Modules {
		byPath[m.Path] = s.modules[i]
	}
	most := 0 // modules of one class
	for _, name := range wanted {
		m, found := byPath[name]
		if found {
			m.checkpoint = true
		}
		seen, every := 0, max(s.Config().CheckpointEvery(), 1)
		for i := 0; i < len(s.modules) && !strings.Contains(name, "."); i++ { // a class has no dot
			if strings.EqualFold(s.g.Modules[i].Class, name) {
				if seen, found = seen+1, true; seen%every == 0 {
					s.modules[i].checkpoint = true
				}
			}
		}
		if !found {
			Fail("%w", names.Unknown("module class", name, s.classes()))
		}
		most = max(most, seen)
	}
	if !slices.ContainsFunc(s.modules, func(m *Module) bool { return m.checkpoint }) {
		s.Warn("ac=%s checkpoints nothing: the model has only %d blocks", s.Config().AC, most)
	}
}

func (s *State) classes() []string {
	var classes []string
	for _, m := range s.g.Modules {
		if !slices.Contains(classes, m.Class) {
			classes = append(classes, m.Class)
		}
	}
	return classes
}
