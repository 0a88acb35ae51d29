package rank

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/calls"
	"github.com/stepcast/stepcast/internal/pass/spare"
)

// writer appends operators, storages and values to a stage. It writes no values if the
// replica has none.
type writer struct {
	out   pass.Stage
	t     *template
	calls *calls.Table
	// The next operators' phase and module.
	phase  graph.Phase
	module int

	// storages and values hold the stage's latest counterparts of the replica's, plus 1.
	storages, values []int32
	edges            []int // room for those of the next operators
}

// now returns the latest operator.
func (w *writer) now() int { return len(w.out.Ops) - 1 }

func (w *writer) append(op graph.Op, overhead bool) int {
	w.out.Ops, w.out.Overhead = append(w.out.Ops, op), append(w.out.Overhead, overhead)
	return w.now()
}

// run appends an operator that only a mesh needs. Waits that are None don't count.
func (w *writer) run(stream int, c graph.Call, waits ...int) int {
	waits = slices.DeleteFunc(waits, func(op int) bool { return op == graph.None })
	return w.append(graph.Op{Call: w.calls.Index(c), Phase: w.phase, Module: w.module, Stream: stream, Waits: waits}, true)
}

// event marks the compute stream's place, after it has waited for other streams.
func (w *writer) event(waits ...int) int {
	return w.run(pass.ComputeStream, graph.Call{Name: "cuda::event"}, waits...)
}

// hold adds a storage that lives from operator first on, and returns it. If only a
// mesh needs that operator, the storage is among its outputs.
func (w *writer) hold(kind graph.StorageKind, bytes int64, first int) int {
	s := w.store(graph.Storage{Bytes: bytes, Kind: kind, Module: w.module, First: first, Last: graph.None})
	if first != graph.None && w.hasEdges() && w.out.Overhead[first] {
		w.out.Ops[first].Outputs = append(w.out.Ops[first].Outputs, w.newValue(s))
	}
	return s
}

func (w *writer) store(s graph.Storage) int {
	s.Held = 0
	w.out.Storages = append(w.out.Storages, s)
	return len(w.out.Storages) - 1
}

// free ends the storages, other than None, with the latest operator.
func (w *writer) free(storages ...int) {
	for _, s := range storages {
		if s != graph.None {
			w.out.Storages[s].Last, w.out.Storages[s].Held = w.now(), w.now()
		}
	}
}

// reads adds a tensor in each of the storages, which may be None, to the inputs of the
// latest operator.
func (w *writer) reads(storages ...int) {
	for _, s := range storages {
		if s != graph.None {
			w.out.Storages[s].Held = w.now()
		}
		if op := &w.out.Ops[w.now()]; w.hasEdges() {
			op.Inputs = append(op.Inputs, w.newValue(s))
		}
	}
}

func (w *writer) hasEdges() bool { return len(w.t.Values) > 0 }

func (w *writer) newValue(storage int) int {
	w.out.Values = append(w.out.Values, graph.Value{Storage: storage})
	return len(w.out.Values) - 1
}

// place says that the operators to come find what the replica has in one storage in own.
func (w *writer) place(storage, own int) {
	if storage != graph.None {
		w.storages[storage] = int32(own + 1)
	}
}

// placed returns the stage's storage for one of the replica's, or None if it has none.
func (w *writer) placed(storage int) int {
	if storage == graph.None {
		return graph.None
	}
	return int(w.storages[storage]) - 1
}

// carry returns the stage's values for some of the replica's. They are new ones if an
// operator makes them, or if their storage has moved, as a gathered weight's does.
func (w *writer) carry(values []int, makes bool) []int {
	if len(values) == 0 || !w.hasEdges() {
		return nil
	}
	if len(values) > len(w.edges) {
		room := spare.Edges.Get(max(len(values), 4096))
		w.edges, w.out.Edges = room[:cap(room)], append(w.out.Edges, room)
	}
	own := w.edges[:len(values):len(values)]
	w.edges = w.edges[len(values):]
	for i, v := range values {
		if own[i] = graph.None; v == graph.None {
			continue
		}
		storage := w.placed(w.t.Values[v].Storage)
		if own[i] = int(w.values[v]) - 1; makes || own[i] == graph.None || w.out.Values[own[i]].Storage != storage {
			own[i] = w.newValue(storage)
			w.values[v] = int32(own[i] + 1)
		}
	}
	return own
}

func call(name string, args ...graph.Arg) graph.Call { return graph.Call{Name: name, Args: args} }

func tensor(t graph.Tensor) graph.Arg { return graph.TensorArg(t) }

// list returns the argument for some tensors. Layers are alike, so it mostly has one already.
func (w *writer) list(tensors []graph.Tensor) graph.Arg {
	const kept = 16
	lists := &w.t.lists
	for _, args := range slices.Backward((*lists)[max(len(*lists)-kept, 0):]) {
		if slices.EqualFunc(args, tensors, func(a graph.Arg, t graph.Tensor) bool { return calls.EqualTensors(&a.Tensor, &t) }) {
			return graph.ListArg(args...)
		}
	}
	args := make([]graph.Arg, len(tensors))
	for i, t := range tensors {
		args[i] = tensor(t)
	}
	*lists = append(*lists, args)
	return graph.ListArg(args...)
}

func flat(dtype graph.DType, elements int64) graph.Tensor { return graph.Dense(dtype, int(elements)) }

// as returns t in another type.
func as(t graph.Tensor, dtype graph.DType) graph.Tensor {
	t.DType = dtype
	return t
}

func cast(t graph.Tensor, dtype graph.DType) graph.Call {
	return call("_to_copy", tensor(t), graph.DTypeArg(dtype).Named("dtype"))
}

// reduceDType returns the type in which gradients of that type cross GPUs.
func reduceDType(c graph.Config, computed graph.DType) graph.DType {
	switch c.ReduceDType {
	case "fp32":
		return graph.Float32
	case "bf16":
		return graph.BFloat16
	case "fp16":
		return graph.Float16
	}
	return computed
}
