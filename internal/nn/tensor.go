package nn

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/spare"
)

// Tensor is a torch.Tensor without values. Its methods are named after PyTorch's
// and take negative dimensions as those do. A nil *Tensor is None.
type Tensor struct {
	s       *State
	desc    graph.Tensor
	storage int
	value   int // in the graph
	isView  bool
	param   *parameter // set on a parameter or buffer itself, not on its views
	from    edge       // the autograd node that made it, if any
}

// State returns the state of the build that x belongs to.
func (x *Tensor) State() *State { return x.s }

// DType returns the element type.
func (x *Tensor) DType() graph.DType { return x.desc.DType }

// Shape returns the sizes, which must not be changed.
func (x *Tensor) Shape() []int { return x.desc.Shape }

// Dim returns the number of dimensions.
func (x *Tensor) Dim() int { return len(x.desc.Shape) }

// Size returns the size of one dimension.
func (x *Tensor) Size(dim int) int { return x.desc.Shape[x.axis(dim)] }

func (x *Tensor) axis(dim int) int {
	if dim < 0 {
		return dim + x.Dim()
	}
	return dim
}

// ShapeWith returns x's shape with sizes in place of its last dimension, as
// (*x.shape[:-1], *sizes) does.
func (x *Tensor) ShapeWith(sizes ...int) []int {
	return slices.Concat(x.Shape()[:x.Dim()-1], sizes)
}

// Keep says that Python still refers to the tensors here, so that their memory
// is not free before the next operator.
func Keep(tensors ...*Tensor) {
	for _, t := range tensors {
		if t != nil {
			t.touch()
		}
	}
}

func (x *Tensor) touch() {
	if x.storage != graph.None {
		x.s.holdUntil(x.storage, x.s.now())
	}
}

// holdUntil keeps a storage in memory until an operator has run.
func (s *State) holdUntil(storage, op int) {
	s.held[storage] = max(s.held[storage], op)
	if s.layer != nil {
		s.holds = append(s.holds, held{storage, op})
	}
}

// tensor returns a tensor that is a new value in storage.
func (s *State) tensor(desc graph.Tensor, storage int) *Tensor {
	t := s.tensors.one()
	*t = Tensor{s: s, desc: desc, storage: storage, value: graph.None}
	if !s.stopped {
		t.value = s.newValue(storage)
	}
	return t
}

func (s *State) newValue(storage int) int {
	s.g.Values = append(spare.Values.Grow(s.g.Values, 1), graph.Value{Storage: storage})
	return len(s.g.Values) - 1
}

// alias returns another tensor in x's storage. It is the latest operator's next result
// if that has one left, and else x's own value in another layout.
func (x *Tensor) alias(desc graph.Tensor) *Tensor {
	t := x.detached()
	if t.desc, t.isView = desc, true; x.s.awaitsResult() {
		t.value = x.s.newValue(x.storage)
		x.s.result(t)
	}
	return t
}

// detached returns x's value as a tensor with no history.
func (x *Tensor) detached() *Tensor {
	t := x.s.tensors.one()
	*t = Tensor{s: x.s, desc: x.desc, storage: x.storage, value: x.value, isView: x.isView}
	return t
}

// Item reads a value on the host, which waits for the device to catch up.
func (x *Tensor) Item() {
	x.s.op("_local_scalar_dense", x).run()
	if !x.s.stopped && x.s.CUDA() && !x.desc.Host {
		x.s.g.Ops[x.s.now()].Sync = true
	}
}
