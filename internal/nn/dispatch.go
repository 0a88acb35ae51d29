package nn

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/spare"
)

// op is a call being put together, with the tensors that it takes. Only one is
// open at a time: compute every argument before calling State.op.
type op struct {
	s    *State
	call graph.Call
	uses []*Tensor
}

// op starts a call. An argument is a *Tensor, a list of them, a graph.Arg or a
// plain Go value; a nil *Tensor is None.
func (s *State) op(name string, args ...any) *op {
	o := &s.open
	o.s, o.uses = s, o.uses[:0]
	o.call.Name, o.call.Variant, o.call.Args = name, "", o.call.Args[:0]
	for _, a := range args {
		o.add(a)
	}
	return o
}

// add appends an argument, and returns it. Most are tensors, which it writes in place.
func (o *op) add(value any) *graph.Arg {
	o.call.Args = append(o.call.Args, graph.Arg{})
	a := &o.call.Args[len(o.call.Args)-1]
	if t, ok := value.(*Tensor); !ok {
		*a = o.arg(value)
	} else if t != nil {
		o.uses, a.Kind, a.Tensor = append(o.uses, t), graph.KindTensor, t.desc
	}
	return a
}

func (o *op) arg(value any) graph.Arg {
	switch v := value.(type) {
	case nil:
		return graph.Arg{}
	case []*Tensor:
		for _, t := range v {
			if t != nil {
				o.uses = append(o.uses, t)
			}
		}
		return graph.ListArg(o.s.listOf(v)...)
	case int:
		return graph.IntArg(v)
	case float64:
		return graph.FloatArg(v)
	case bool:
		return graph.BoolArg(v)
	case []int:
		return graph.IntsArg(v...)
	case []bool:
		items := make([]graph.Arg, len(v))
		for i, b := range v {
			items[i] = graph.BoolArg(b)
		}
		return graph.ListArg(items...)
	case graph.DType:
		return graph.DTypeArg(v)
	case graph.Arg:
		return v
	}
	panic("nn: an argument has a type that no call can take")
}

// listOf returns the arguments that stand for some tensors. An optimizer's long lists are
// nearly all alike, so they share one.
func (s *State) listOf(tensors []*Tensor) []graph.Arg {
	same := len(s.list) == len(tensors)
	for i := 0; same && i < len(tensors); i++ {
		a, t := &s.list[i].Tensor, tensors[i]
		same = t != nil && a.DType == t.desc.DType && a.Host == t.desc.Host && slices.Equal(a.Shape, t.desc.Shape) && slices.Equal(a.Strides, t.desc.Strides)
	}
	if same {
		return s.list
	}
	s.list = make([]graph.Arg, len(tensors))
	for i, t := range tensors {
		if t != nil {
			s.list[i].Kind, s.list[i].Tensor = graph.KindTensor, t.desc
		}
	}
	return s.list
}

// with adds a keyword argument.
func (o *op) with(keyword string, value any) *op {
	o.add(value).Keyword = keyword
	return o
}

// tf32 lets an fp32 call use tensor cores.
func (o *op) tf32(allowed bool) *op {
	if allowed && o.s.CUDA() && o.uses[0].desc.DType == graph.Float32 {
		o.call.Variant = graph.VariantTF32
	}
	return o
}

// makes dispatches a call that returns one new tensor.
func (o *op) makes(result graph.Tensor) *Tensor {
	if o.selects() {
		return o.selected(result)[0]
	}
	o.run(result)
	return o.s.allocate(result)
}

// makesAll dispatches a call that returns several new tensors. A zero
// description stands for a result that wasn't asked for, and gives nil.
func (o *op) makesAll(results ...graph.Tensor) []*Tensor {
	if o.selects() {
		return o.selected(results...)
	}
	return o.dispatchAll(results)
}

func (o *op) dispatchAll(results []graph.Tensor) []*Tensor {
	o.run(results...)
	made := make([]*Tensor, len(results))
	for i, r := range results {
		if r.DType != 0 {
			made[i] = o.s.allocate(r)
		}
	}
	return made
}

// overwrites dispatches a call that changes x in place, and returns x's successor.
func (o *op) overwrites(x *Tensor) *Tensor {
	out := o.views(x, x.desc)
	out.isView = x.isView
	return out
}

// views dispatches a call that returns a view of base.
func (o *op) views(base *Tensor, result graph.Tensor) *Tensor {
	o.run(result)
	return base.alias(result)
}

// run appends the call to the graph.
func (o *op) run(results ...graph.Tensor) {
	s := o.s
	if s.stopped {
		Keep(o.uses...) // what the call would have taken was in memory when recomputation stopped
		return
	}
	s.checkRoom(1)
	index := s.calls.Find(&o.call)
	if index == graph.None {
		for _, r := range results { // views and host tensors too, which get no storage
			checkSize(r.Shape)
		}
		call := o.call
		call.Args = slices.Clone(call.Args)
		call.Results = slices.DeleteFunc(slices.Clone(results), func(t graph.Tensor) bool { return t.DType == 0 })
		index = s.calls.Add(call)
	}
	inputs := s.edges.many(len(o.uses))
	for i, t := range o.uses {
		inputs[i] = t.value
	}
	s.g.Ops = append(spare.Ops.Grow(s.g.Ops, 1), graph.Op{})
	op := &s.g.Ops[s.now()]
	op.Call, op.Phase, op.Module, op.Recompute = index, s.phase, s.module, s.replays > 0
	op.Inputs, op.Outputs = inputs, s.edges.many(len(s.calls.List[index].Results))[:0]
}

// repeatLatest dispatches the latest operator, which has no result, so many more times.
func (s *State) repeatLatest(times int) {
	s.checkRoom(times)
	s.g.Ops = spare.Ops.Grow(s.g.Ops, times)
	for range times {
		s.g.Ops = append(s.g.Ops, s.g.Ops[s.now()])
	}
}

func (s *State) checkRoom(ops int) {
	if len(s.g.Ops)+ops > maxOps {
		Fail("the step has more than %d operators", maxOps)
	}
}

// awaitsResult reports whether the latest operator has a result that is no tensor yet.
func (s *State) awaitsResult() bool {
	return !s.stopped && s.now() >= 0 && len(s.g.Ops[s.now()].Outputs) < cap(s.g.Ops[s.now()].Outputs)
}

// result makes t the latest operator's next output.
func (s *State) result(t *Tensor) *Tensor {
	if s.awaitsResult() {
		op := &s.g.Ops[s.now()]
		op.Outputs = append(op.Outputs, t.value)
	}
	return t
}

// roomy grows a full list by half. append alone grows a long one by a quarter, and so
// would copy a graph's tables five times over.
func roomy[T any](list []T) []T {
	if len(list) < cap(list) {
		return list
	}
	const first = 256
	return append(make([]T, 0, max(len(list)+len(list)/2, first)), list...)
}

// now returns the index of the latest operator.
func (s *State) now() int { return len(s.g.Ops) - 1 }

// allocate gives the latest operator's result a storage.
func (s *State) allocate(desc graph.Tensor) *Tensor {
	if s.stopped || desc.Host {
		return s.result(s.tensor(desc, graph.None))
	}
	return s.result(s.store(desc, graph.Storage{Kind: s.kind, Module: s.module, First: s.now(), Last: s.now()}))
}

// resident returns a tensor that outlives the step at both ends.
func (s *State) resident(desc graph.Tensor, kind graph.StorageKind, module int) *Tensor {
	return s.store(desc, graph.Storage{Kind: kind, Module: module, First: graph.None, Last: graph.None})
}

func (s *State) store(desc graph.Tensor, storage graph.Storage) *Tensor {
	checkSize(desc.Shape)
	storage.Bytes = desc.Bytes()
	return s.tensor(desc, s.addStorage(storage))
}

func (s *State) addStorage(storage graph.Storage) int {
	s.count(storage.Bytes)
	s.g.Storages = append(spare.Storages.Grow(s.g.Storages, 1), storage)
	if len(s.held) < len(s.g.Storages) { // else a layer is being run again
		s.held = append(roomy(s.held), 0)
	}
	return len(s.g.Storages) - 1
}

func (s *State) count(bytes int64) {
	if s.bytes += bytes; s.bytes > maxAllocatedBytes {
		Fail("the step allocates more than %d PiB in all", maxAllocatedBytes>>50)
	}
}

// checkSize keeps every product of a tensor's sizes within 64 bits. It multiplies
// floats, which can't wrap around.
func checkSize(shape []int) {
	elements := 1.0
	for _, size := range shape {
		elements *= float64(max(size, 1))
	}
	if elements > graph.MaxElements || len(shape) > 0 && slices.Min(shape) < 0 {
		Fail("a tensor of shape %v is too large for any GPU", shape)
	}
}
