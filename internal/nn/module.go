package nn

import (
	"strconv"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/spare"
)

// Module is a node in the tree of torch.nn.Modules. A layer embeds one.
type Module struct {
	s          *State
	index      int
	checkpoint bool
	traits     []any   // see Vary
	borrows    bool    // it has another module's parameter
	defined    *extent // for an item of a [List], all that was made for it
}

// parameter is the state of a parameter or buffer.
type parameter struct {
	index   int     // in graph.Parameters
	waiting int     // uses whose gradient has yet to arrive
	arrived *Tensor // the sum of those that have
	grad    *Tensor
	split   Split          // Columns for a vocabulary that the ranks share
	unpack  func() *Tensor // expands a quantized weight
}

// Root creates the outermost module.
func (s *State) Root(class string) *Module {
	return s.newModule(graph.Module{Class: class, Parent: graph.None})
}

func (s *State) newModule(entry graph.Module) *Module {
	m := s.instances.one()
	m.s, m.index = s, len(s.modules)
	s.modules, s.g.Modules = append(roomy(s.modules), m), append(roomy(s.g.Modules), entry)
	return m
}

// Child creates a submodule.
func (m *Module) Child(name, class string) *Module {
	return m.s.newModule(graph.Module{Path: m.path(name), Class: class, Parent: m.index})
}

// List creates a ModuleList of count modules, which item makes under the list
// with the name that it is given.
func List[T any](parent *Module, name string, count int, item func(list *Module, name string, i int) T) []T {
	return Items(parent.Child(name, "ModuleList"), count, item)
}

// Items is [List] under a module that exists, such as a Sequential.
func Items[T any](list *Module, count int, item func(list *Module, name string, i int) T) []T {
	items := make([]T, count)
	for i := range items {
		start := list.s.mark()
		items[i] = item(list, strconv.Itoa(i), i)
		if made := list.s.modules[start.modules:]; len(made) > 0 {
			made[0].defined = &extent{start, list.s.mark()}
		}
	}
	return items
}

// State returns the state of the build that m belongs to.
func (m *Module) State() *State { return m.s }

func (m *Module) path(name string) string {
	if parent := m.s.g.Modules[m.index].Path; parent != "" {
		return parent + "." + name
	}
	return name
}

// Parameter creates a trainable weight in the step's type and memory format.
func (m *Module) Parameter(name string, shape ...int) *Tensor {
	return m.register(name, formatted(m.s.DType(), shape, m.s.g.Config.ChannelsLast), graph.Parameter{Trainable: true})
}

// Buffer creates a buffer that is part of the state_dict.
func (m *Module) Buffer(name string, dtype graph.DType, shape ...int) *Tensor {
	return m.register(name, graph.Dense(dtype, shape...), graph.Parameter{Buffer: true})
}

// TransientBuffer creates a buffer with persistent=False.
func (m *Module) TransientBuffer(name string, dtype graph.DType, shape ...int) *Tensor {
	return m.register(name, graph.Dense(dtype, shape...), graph.Parameter{Buffer: true, Transient: true})
}

func (m *Module) register(name string, desc graph.Tensor, entry graph.Parameter) *Tensor {
	s := m.s
	kind := graph.Parameters
	if entry.Buffer {
		kind = graph.Other
	}
	t := s.resident(desc, kind, m.index)
	t.param = s.weights.one()
	t.param.index = len(s.params)
	entry.Path, entry.Tensor, entry.Module, entry.Storage = m.path(name), desc, m.index, t.storage
	entry.FirstUse, entry.Gradient, entry.GradientReady = graph.None, graph.None, graph.None
	s.params, s.g.Parameters = append(roomy(s.params), t), append(spare.Parameters.Grow(s.g.Parameters, 1), entry)
	return t
}

// Tie makes another module's parameter one of m's too, and returns it.
func (m *Module) Tie(name string, weight *Tensor) *Tensor {
	entry := &m.s.g.Parameters[weight.param.index]
	entry.Ties, m.borrows = append(entry.Ties, m.path(name)), true
	return weight
}

// Call runs forward on x as the module's forward method, under a checkpoint if
// the module has one. others are the method's further tensor arguments, which
// forward captures. All arguments stay in memory until it returns.
//
// forward runs again during recomputation, so it must not assign to what it captures.
func Call[T any](m *Module, x *Tensor, forward func(x *Tensor) T, others ...*Tensor) T {
	s := m.s
	caller := s.module
	s.module = m.index
	var result T
	if m.checkpoint && s.grad {
		result = checkpointed(m, x, forward, others)
	} else {
		result = forward(x)
	}
	Keep(x)
	Keep(others...)
	s.module = caller
	return result
}
