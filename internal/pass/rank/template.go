package rank

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/spare"
)

// template is a replica, with what the ranks look up while they copy from it.
type template struct {
	*pass.Replica
	dropped map[int]bool // operators that no rank runs
	// roles has one for each call, or is nil where the collectives stay on the compute stream.
	roles    []role
	overlaps map[int]int // under tp_overlap, the matmul that a collective runs beside
	// births lists the storages by the operator that makes them: those of operator i
	// are births[firstBirth[i]:firstBirth[i+1]].
	births, firstBirth []int32
	owners             *owners // found when the first rank needs them

	// The ranks are written one after another, and share these.
	copies           []int // for each operator, its latest copy in the rank
	storages, values []int32
	held             []graph.Tensor // by parameter, once a rank has asked
	lists            [][]graph.Arg  // see writer.list
}

func newTemplate(r *pass.Replica) *template {
	t := &template{
		Replica: r, copies: spare.Edges.Zeros(len(r.Ops)), firstBirth: spare.Indices.Zeros(len(r.Ops) + 2), births: spare.Indices.Zeros(len(r.Storages)),
		storages: spare.Indices.Zeros(len(r.Storages)), values: spare.Indices.Zeros(len(r.Values)), held: make([]graph.Tensor, len(r.Parameters)),
	}
	for i := range r.Storages { // a counting sort, in which firstBirth ends up one place earlier
		if first := r.Storages[i].First; first != graph.None {
			t.firstBirth[first+2]++
		}
	}
	for i := 2; i < len(t.firstBirth); i++ {
		t.firstBirth[i] += t.firstBirth[i-1]
	}
	for i := range r.Storages {
		if first := r.Storages[i].First; first != graph.None {
			t.births[t.firstBirth[first+1]] = int32(i)
			t.firstBirth[first+1]++
		}
	}
	return t
}

// release ends the use of t.
func (t *template) release() {
	spare.Edges.Put(t.copies)
	for _, list := range [][]int32{t.firstBirth, t.births, t.storages, t.values} {
		spare.Indices.Put(list)
	}
	*t = template{}
}

// bornAt returns the storages that an operator makes.
func (t *template) bornAt(op int) []int32 { return t.births[t.firstBirth[op]:t.firstBirth[op+1]] }

// argument returns a parameter's place in the call that first takes it. Without edges,
// its shape has to tell.
func (t *template) argument(p int) int {
	entry := &t.Parameters[p]
	switch {
	case entry.FirstUse == graph.None:
		return 0
	case len(t.Values) > 0:
		return slices.IndexFunc(t.Ops[entry.FirstUse].Inputs, func(v int) bool { return t.StorageOf(v) == entry.Storage })
	}
	return slices.IndexFunc(t.Calls[t.Ops[entry.FirstUse].Call].Args, func(a graph.Arg) bool { return slices.Equal(a.Tensor.Shape, entry.Tensor.Shape) })
}

// copiesGradient reports whether autograd copies a parameter's gradient into a new
// tensor, as it does where their layouts differ.
func (t *template) copiesGradient(p int) bool {
	made := t.Storages[t.Parameters[p].Gradient].First
	return t.Backward.Has(made) && t.Ready[p] == made+1 &&
		t.Calls[t.Ops[made].Call].Name == "new_empty_strided" && t.Calls[t.Ops[made+1].Call].Name == "copy_" && t.copySource(made+1) != graph.None
}

// copySource returns the storage that a copy_ reads, or None if the graph doesn't say.
func (t *template) copySource(op int) int {
	if inputs := t.Ops[op].Inputs; len(inputs) == 2 {
		return t.StorageOf(inputs[1])
	}
	return graph.None
}

// dropWeightCasts leaves out the casts of weights in a graph that ran under autocast,
// since FSDP gathers them in 16 bits. It reports whether there were any.
func (t *template) dropWeightCasts() bool {
	half := t.Config.AutocastDType()
	if half == 0 {
		return false
	}
	// Without edges, a cast is known again by its call and its module.
	type cast struct{ call, module, storage int }
	castOf := func(op *graph.Op) cast {
		if len(op.Inputs) == 0 {
			return cast{op.Call, op.Module, graph.None}
		}
		return cast{op.Call, graph.None, t.StorageOf(op.Inputs[0])}
	}
	casts := map[cast]bool{}
	for _, p := range t.Parameters {
		if !pass.Sharded(p) || p.FirstUse == graph.None || p.Tensor.DType != graph.Float32 {
			continue
		}
		if op := &t.Ops[p.FirstUse]; t.Calls[op.Call].Name == "_to_copy" && t.Calls[op.Call].Keyword("dtype").Tensor.DType == half {
			casts[castOf(op)] = true
		}
	}
	if len(casts) == 0 {
		return false
	}
	t.dropped = map[int]bool{}
	for i := range t.Ops[:t.Backward.End] {
		if casts[castOf(&t.Ops[i])] {
			t.dropped[i] = true
		}
	}
	return true
}
