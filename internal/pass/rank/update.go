package rank

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/topology"
)

// writeUpdate appends what follows the last backward pass: clipping and the optimizer.
// A rank that holds a part of the weights runs the replica's operators on that part.
func (r *rank) writeUpdate() {
	for _, p := range r.params {
		r.place(r.t.Parameters[p].Storage, r.weights[p])
		r.place(r.t.Parameters[p].Gradient, r.gradients[p])
	}
	u, norm := r.newUpdater(), r.totalNorm()
	r.born = r.born[:0]
	for i := r.t.Update.First; i < r.t.Update.End; i++ {
		if r.divided() {
			u.write(i)
		} else {
			r.copyOp(i)
		}
		if r.t.copies[i] = r.now(); i == norm {
			r.phase = r.t.Ops[i].Phase
			r.sumNorms()
		}
	}
	for _, b := range r.born {
		s := &r.out.Storages[b.own]
		if s.Last = r.t.Storages[b.storage].Last; s.Last != graph.None {
			s.Last = r.t.copies[s.Last]
			s.Held = s.Last
		}
	}
}

// updater fits the operators of the replica's update to a rank.
type updater struct {
	*rank
	// An operator of no parameter, such as the read of a step counter, still runs once
	// for each. Of every all runs of its call, the rank takes own.
	own, all int
	runs     map[int]int // by the replica's call
	fitted   map[int]int // likewise, the rank's call for an operator of one parameter or none
	lists    []fittedList
}

func (r *rank) newUpdater() *updater {
	u := &updater{rank: r, own: len(r.trained), runs: map[int]int{}, fitted: map[int]int{}}
	for _, ready := range r.t.Ready {
		if ready != graph.None {
			u.all++
		}
	}
	u.all = max(u.all, 1)
	return u
}

// write appends the rank's share of an operator, if it has any.
func (u *updater) write(i int) {
	op, owners := u.t.Ops[i], u.t.findOwners().ofOp(i)
	c := &u.t.Calls[op.Call]
	takes := func(item int) bool { return owners.of(item) == graph.None || u.updates(owners.of(item)) }
	switch {
	case owners.items != nil:
		if !slices.ContainsFunc(owners.items, func(p int32) bool { return p == graph.None || u.updates(int(p)) }) {
			return
		}
		op.Inputs, op.Outputs = takenInputs(c, op.Inputs, len(owners.items), takes), taken(op.Outputs, len(owners.items), takes)
		op.Call = u.calls.Index(u.fit(c, owners, takes))
	case !takes(0):
		return
	default:
		if u.runs[op.Call]++; owners.one == graph.None && (u.runs[op.Call]-1)%u.all >= u.own {
			return
		}
		if _, known := u.fitted[op.Call]; !known {
			u.fitted[op.Call] = u.calls.Index(u.fit(c, owners, takes))
		}
		op.Call = u.fitted[op.Call]
	}
	op.Inputs = u.carry(op.Inputs, false)
	at := u.append(op, false)
	born := u.t.bornAt(i)
	for item, s := range born {
		storage := u.t.Storages[s]
		if len(born) == len(c.Results) {
			if len(born) == len(owners.items) && !takes(item) {
				continue
			}
			if whole := c.Results[item]; whole.Bytes() > 0 {
				storage.Bytes += u.tensor(whole, owners.of(item)).Bytes() - whole.Bytes()
			}
		}
		storage.First, storage.Bytes = at, max(storage.Bytes, 0)
		own := u.store(storage)
		u.place(int(s), own)
		u.born = append(u.born, birth{int(s), own})
	}
	u.out.Ops[at].Outputs = u.carry(op.Outputs, true)
	if u.config.Optimizer == "adafactor" {
		u.keepMeansWhole(&u.out.Ops[at])
	}
}

// keepMeansWhole gives the state that an operator updates its full size. A mean over the
// dimension that is cut doesn't shrink with the weight.
func (u *updater) keepMeansWhole(op *graph.Op) {
	results := u.calls.List[op.Call].Results
	for i, v := range op.Outputs[:min(len(op.Outputs), len(results))] {
		if at := u.out.Values[v].Storage; at != graph.None && u.out.Storages[at].Kind == graph.OptimizerState {
			u.out.Storages[at].Bytes = max(u.out.Storages[at].Bytes, results[i].Bytes())
		}
	}
}

// fit returns a call with the items that the rank takes, each cut to its shard.
func (u *updater) fit(c *graph.Call, owners opOwners, takes func(item int) bool) graph.Call {
	out := graph.Call{Name: c.Name, Variant: c.Variant, Args: slices.Clone(c.Args)}
	for i := range out.Args {
		a := &out.Args[i]
		a.Tensor, a.List = u.tensor(a.Tensor, owners.one), u.fitList(a.List, owners, takes)
	}
	out.Results = slices.Grow(out.Results, len(c.Results)*u.own/u.all)
	for item, t := range c.Results {
		if len(c.Results) != len(owners.items) || takes(item) {
			out.Results = append(out.Results, u.tensor(t, owners.of(item)))
		}
	}
	return out
}

// fittedList is a list of the replica's whose items belong to some parameters, with the rank's.
type fittedList struct {
	whole, own []graph.Arg
	owners     []int32
}

// fitList is [updater.fit] for a list among the arguments. An optimizer's calls share a few.
func (u *updater) fitList(list []graph.Arg, owners opOwners, takes func(item int) bool) (own []graph.Arg) {
	listed := len(list) == len(owners.items)
	if len(list) == 0 {
		return nil
	}
	for _, known := range u.lists {
		if listed && &known.whole[0] == &list[0] && slices.Equal(known.owners, owners.items) {
			return known.own
		}
	}
	own = make([]graph.Arg, 0, min(len(list), u.own))
	for item := range list {
		if !listed || takes(item) {
			own = append(own, list[item])
			own[len(own)-1].Tensor = u.tensor(list[item].Tensor, owners.of(item))
		}
	}
	if listed {
		u.lists = append(u.lists, fittedList{list, own, owners.items})
	}
	return own
}

// tensor returns the rank's part of a tensor that goes with parameter p, or with none.
func (u *updater) tensor(t graph.Tensor, p int) graph.Tensor {
	if !u.recut() {
		return t
	}
	if u.masters && t.DType.IsHalf() { // the shards are kept in fp32
		t.DType = graph.Float32
	}
	if p == graph.None || len(t.Shape) == 0 {
		return t
	}
	switch whole, shard := u.t.Parameters[p].Tensor, u.held(p); {
	case slices.Equal(shard.Shape, whole.Shape):
	case slices.Equal(t.Shape, whole.Shape):
		t.Shape, t.Strides = shard.Shape, shard.Strides
	default:
		if shape := factorShape(t.Shape, whole.Shape, shard.Shape); shape != nil {
			t = graph.Dense(t.DType, shape...)
		} else if t.Elements() == whole.Elements() {
			t = flat(t.DType, shard.Elements())
		}
	}
	return t
}

// factorShape returns a shard's part of what Adafactor makes of a weight: its means over some
// dimensions, and those as a batch of matrices. It returns nil for any other shape.
func factorShape(shape, whole, shard []int) []int {
	if len(shard) != len(whole) {
		return nil
	}
	if len(shape) == 3 && len(whole) > 3 {
		batched := func(dims []int) []int {
			for dims = slices.Clone(dims); len(dims) > 3; dims = dims[1:] {
				dims[1] *= dims[0]
			}
			return dims
		}
		whole, shard = batched(whole), batched(shard)
	}
	if !slices.EqualFunc(shape, whole, func(own, full int) bool { return own == full || own == 1 }) {
		return nil
	}
	cut := make([]int, len(shape))
	for d := range cut {
		cut[d] = min(shape[d], shard[d])
	}
	return cut
}

// taken returns the values that the rank takes, if they are one for each of n items.
func taken(values []int, n int, takes func(item int) bool) (kept []int) {
	if len(values) != n {
		return values
	}
	kept = make([]int, 0, n)
	for item, v := range values {
		if takes(item) {
			kept = append(kept, v)
		}
	}
	return kept
}

// takenInputs is [taken] for each list among a call's arguments.
func takenInputs(c *graph.Call, inputs []int, n int, takes func(item int) bool) (kept []int) {
	for arg, values := range byArgument(c, inputs) {
		if len(arg.List) == n {
			values = taken(values, n, takes)
		}
		kept = append(kept, values...)
	}
	return kept
}

// totalNorm returns the operator that gives the norm of all gradients, or None.
func (r *rank) totalNorm() int {
	for i := r.t.Update.End - 1; i >= r.t.Update.First && r.config.ClipGrad; i-- {
		if r.t.Calls[r.t.Ops[i].Call].Name == "linalg_vector_norm" {
			return i
		}
	}
	return graph.None
}

// sumNorms completes each gradient's norm over the ranks that divide it, and then
// the total over the stages.
func (r *rank) sumNorms() {
	sum := func(axis topology.Axis, norms int) {
		if c := topology.Collective(r.config, graph.AllReduce, axis, graph.Float32, int64(norms)); c.Ranks > 1 {
			r.run(pass.ComputeStream, c.Call())
		}
	}
	sum(topology.TP, len(r.trained))
	sum(topology.FSDP, len(r.trained))
	if r.config.Zero > 0 {
		sum(topology.DP, 1)
	}
	sum(topology.PP, 1)
}
