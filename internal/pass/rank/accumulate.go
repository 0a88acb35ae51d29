package rank

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
)

// holdGradient returns the storage of the gradient that this micro-step computes, which
// then lives until it is freed.
func (r *rank) holdGradient(p int, kind graph.StorageKind) int {
	entry := r.t.Parameters[p]
	s := r.placed(entry.Gradient)
	made := r.t.Storages[entry.Gradient].First // in forward, by a loss that is fused with the head
	if !r.part.Forward.Has(made) && !r.part.Backward.Has(made) || made > r.ready(p) || s == graph.None {
		// It is tied to a weight of another stage, which the replica's storage goes to.
		s = r.store(graph.Storage{Bytes: entry.Tensor.Bytes(), First: r.t.copies[r.ready(p)]})
	}
	storage := &r.out.Storages[s]
	storage.Kind, storage.Module, storage.Last = kind, entry.Module, graph.None
	return s
}

// accumulate hooks in the sums of the gradients, which are kept in the type that
// sumDType gives for their own.
func (r *rank) accumulate(m microStep, sumDType func(graph.DType) graph.DType) {
	r.accumulateAfter(r.trained, r.ready, m, sumDType)
}

// accumulateAfter adds each parameter's gradient after the replica's operator that at gives.
func (r *rank) accumulateAfter(params []int, at func(p int) int, m microStep, sumDType func(graph.DType) graph.DType) {
	for _, p := range params {
		entry := r.t.Parameters[p]
		gradient := entry.Tensor
		sum := as(gradient, sumDType(gradient.DType))
		made := r.t.Storages[entry.Gradient].First
		copied := !m.first && r.t.copiesGradient(p) && r.part.Backward.Has(made)
		if copied { // only the first gradient needs the parameter's layout
			if r.skipped == nil {
				r.skipped = map[int]bool{}
			}
			r.skipped[made], r.skipped[made+1] = true, true
		}
		r.after(at(p), func() {
			storage := r.sums[p].storage
			switch {
			case made == graph.None: // never freed, so the replica adds to it already
				if m.first {
					storage = r.hold(graph.Gradients, sum.Bytes(), graph.None)
					r.place(entry.Gradient, storage)
				}
			case copied:
				r.addInto(storage, sum, r.placed(r.t.copySource(made+1)), r.t.Calls[r.t.Ops[made+1].Call].Arg(1).Tensor)
			case !m.first:
				own := r.holdGradient(p, graph.Activations)
				r.addInto(storage, sum, own, gradient)
				r.free(own)
			case sum.DType != gradient.DType:
				own := r.holdGradient(p, graph.Gradients)
				storage = r.hold(graph.Gradients, sum.Bytes(), r.run(pass.ComputeStream, cast(gradient, sum.DType)))
				r.reads(own)
				r.free(own)
			default:
				storage = r.holdGradient(p, graph.Gradients)
			}
			r.sums[p], r.gradients[p] = gradientSum{storage, r.now()}, storage
		})
	}
}

// addition returns the call of sum += addend. It lists its result, since an optimizer's
// operator that has one may share the call.
func addition(sum, addend graph.Tensor) graph.Call {
	add := call("add_.Tensor", tensor(sum), tensor(addend))
	add.Results = []graph.Tensor{sum}
	return add
}

// addInto appends sum += gradient, which lie in the storages into and from.
func (r *rank) addInto(into int, sum graph.Tensor, from int, gradient graph.Tensor) {
	op := r.append(graph.Op{Call: r.calls.Index(addition(sum, gradient)), Phase: r.phase, Module: r.module}, false)
	if sum.DType != gradient.DType && r.t.Target.Device == graph.CPU { // a CUDA kernel casts as it reads
		r.free(r.store(graph.Storage{Bytes: sum.Bytes(), Kind: graph.Activations, Module: r.module, First: op}))
	}
	if r.reads(into, from); r.hasEdges() {
		r.out.Ops[op].Outputs = []int{r.newValue(into)}
	}
}

func sameDType(d graph.DType) graph.DType { return d }

// alone is no data parallelism.
type alone struct{ *rank }

func (a alone) hook(m microStep) func() {
	if a.config.OptimizerImpl != "in-backward" { // which frees each gradient as the replica does
		a.accumulate(m, sameDType)
	}
	return func() {}
}

func (alone) finish() {}
