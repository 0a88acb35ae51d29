package rank

import (
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/pipeline"
)

// updatesOnHost reports whether the optimizer's state and step are on the host. Weights that
// live there are updated there too, as under FSDP's CPUOffloadPolicy.
func (r *rank) updatesOnHost() bool {
	return (r.config.Offloads("optimizer") || r.config.Offloads("parameters")) && r.t.Trains()
}

// weightsOnHost reports whether the rank's shards of all weights are in the host's memory.
func (r *rank) weightsOnHost() bool { return r.config.Offloads("parameters") && r.t.Trains() }

func onHost(t graph.Tensor) graph.Tensor {
	t.Host = true
	return t
}

// toHost and toDevice are copies over PCIe, with pinned memory on the host's side.
func toHost(t graph.Tensor) graph.Call   { return call("host::copy", tensor(onHost(t)), tensor(t)) }
func toDevice(t graph.Tensor) graph.Call { return call("host::copy", tensor(t), tensor(onHost(t))) }

// sendGradients hands DeepSpeed's shard of a bucket to the host. Micro-steps add up there by
// way of the GPU, and the last sends the sum in the optimizer's type.
func (r *rank) sendGradients(stream int, shard graph.Tensor, m microStep, master graph.Tensor) {
	if filled := r.now(); !m.first {
		r.run(stream, toDevice(shard), filled)
		r.run(stream, addition(shard, shard))
	}
	if m.last {
		shard = master
	}
	r.run(stream, toHost(shard), r.now())
}

// The tensors of a weight's size that an optimizer reads or writes on a CPU.
const (
	// fusedAdamSweeps reads weight, gradient and two moments, and writes all but the gradient.
	fusedAdamSweeps = 7
	// loopAdamSweeps are those of torch.optim's _single_tensor_adam: mul_, lerp_, mul_, addcmul_,
	// sqrt, div, add_ and addcdiv_.
	loopAdamSweeps = 2 + 3 + 2 + 3 + 2 + 2 + 2 + 4
	momentumSweeps = 2 + 3 + 3 // mul_, add_ and add_
	clipSweeps     = 3         // the norm, and the scaling in place
)

// hostOptimizer returns the tensors of a weight's size that the optimizer keeps, and those
// that its step moves. Optimizers that only run on a GPU give way to DeepSpeed's CPU Adam.
func hostOptimizer(c graph.Config) (state, sweeps int) {
	switch {
	case c.Optimizer == "none":
		return 0, 0
	case c.Optimizer == "sgd":
		return 1, momentumSweeps
	case c.OptimizerImpl == "fused" || c.Zero > 0 || !slices.Contains([]string{"adam", "adamw"}, c.Optimizer):
		return 2, fusedAdamSweeps
	}
	return 2, loopAdamSweeps
}

// writeHostUpdate takes the place of the replica's update. The GPU waits meanwhile.
func (r *rank) writeHostUpdate() {
	r.phase, r.module = graph.Optimizer, graph.None
	var masterBytes, weightBytes, unsentBytes int64
	var unsent []int
	for _, p := range r.trained {
		master := r.held(p)
		masterBytes, weightBytes = masterBytes+master.Bytes(), weightBytes+as(master, r.t.Parameters[p].Tensor.DType).Bytes()
		if r.gradients[p] != graph.None {
			unsent, unsentBytes = append(unsent, r.gradients[p]), unsentBytes+master.Bytes()
		}
	}
	if unsentBytes > 0 {
		r.run(pass.ComputeStream, toHost(flat(graph.UInt8, unsentBytes)))
		r.free(slices.DeleteFunc(unsent, func(s int) bool { return r.out.Storages[s].First == graph.None })...)
	}
	state, sweeps := hostOptimizer(r.config)
	if r.config.ClipGrad {
		sweeps += clipSweeps
		r.sumNorms()
	}
	if sweeps > 0 && masterBytes > 0 {
		r.out.Ops[r.run(pass.ComputeStream, call("host::optimizer_step", tensor(onHost(flat(graph.UInt8, masterBytes))), graph.IntArg(sweeps)))].Sync = true
	}
	r.out.HostBytes += masterBytes * int64(1+state) // the gradients and the state
	if !r.weightsOnHost() && weightBytes > 0 {
		r.out.HostBytes += masterBytes
		r.run(pass.ComputeStream, toDevice(flat(graph.UInt8, weightBytes)))
	}
}

// From torchtune's training/_activation_offloading.py, which TRL and axolotl have taken over.
const (
	smallestOffloaded = 1024 // bytes
	// stashed is how many tensors stay on the GPU while their copies are under way.
	stashed = 5
)

// saved is an activation that waits on the host between its last use in forward and its
// first in backward.
type saved struct{ storage, lastUse, nextUse int }

// savedActivations returns those that the blocks make, in the order in which forward is done
// with them. What the head and the loss save is needed at once, and stays.
func (r *rank) savedActivations() (all []saved, end int) {
	end = r.part.Forward.End
	if n := len(r.part.Blocks); n > 0 {
		end = r.part.Blocks[n-1].Forward.End
	}
	uses := map[int]*saved{}
	for i := r.part.Forward.First; i < end; i++ {
		for _, s := range r.t.bornAt(i) {
			if storage := r.t.Storages[s]; storage.Kind == graph.Activations && storage.Bytes >= smallestOffloaded && r.part.Backward.Has(storage.Last) && !r.t.dropped[i] {
				uses[int(s)] = &saved{int(s), i, graph.None}
			}
		}
	}
	for _, span := range []pass.Span{r.part.Forward, r.part.Backward} {
		for i := span.First; i < span.End; i++ {
			for _, v := range r.t.Ops[i].Inputs {
				if u := uses[r.t.StorageOf(v)]; u != nil && span == r.part.Forward {
					u.lastUse = i
				} else if u != nil && u.nextUse == graph.None {
					u.nextUse = i
				}
			}
		}
	}
	for _, u := range uses {
		if u.nextUse != graph.None && u.lastUse < end {
			all = append(all, *u)
		}
	}
	slices.SortFunc(all, func(a, b saved) int { return slices.Compare([]int{a.lastUse, a.storage}, []int{b.lastUse, b.storage}) })
	return all, end
}

// hookActivations copies each saved activation to the host beside the forward pass. It comes
// back while the one that is needed before it is in use.
func (r *rank) hookActivations(m microStep) {
	if !r.config.Offloads("activations") || r.part.Backward.Empty() {
		return
	}
	type leaving struct{ own, copied int }
	var stash []leaving
	release := func(keep int) {
		for ; len(stash) > keep; stash = stash[1:] {
			r.event(stash[0].copied)
			r.free(stash[0].own)
		}
	}
	all, end := r.savedActivations()
	allowed, hostBytes := graph.None, int64(0)
	for _, u := range all {
		storage := r.t.Storages[u.storage]
		bytes := flat(graph.UInt8, storage.Bytes)
		hostBytes += storage.Bytes
		r.after(u.lastUse, func() {
			release(stashed - 1)
			own := r.placed(u.storage)
			stash = append(stash, leaving{own, r.run(pass.OffloadStream, toHost(bytes), r.event())})
			r.reads(own)
			allowed = r.now()
		})
		r.before(u.nextUse, func() {
			copied := r.run(pass.OffloadStream, toDevice(bytes), allowed)
			own := r.hold(storage.Kind, storage.Bytes, copied)
			r.out.Storages[own].Module, r.out.Storages[own].Last = storage.Module, unsettled
			r.place(u.storage, own)
			r.born = append(r.born, birth{u.storage, own})
			allowed = r.event(copied)
		})
	}
	r.after(end-1, func() { release(0) })
	if m.first {
		r.out.HostBytes += hostBytes * int64(min(pipeline.InFlight(r.config, r.part.Stage), max(r.config.Accumulate, 1)))
	}
}

// PagedBytes returns the state of a paged optimizer on a stage. It lies in unified memory,
// which PyTorch's allocator doesn't count.
func PagedBytes(s pass.Stage) (bytes int64) {
	if !strings.HasPrefix(s.Config.Optimizer, "paged") {
		return 0
	}
	for i := range s.Ops {
		c := &s.Calls[s.Ops[i].Call]
		if !strings.HasPrefix(c.Name, "bitsandbytes::optimizer_update") {
			continue
		}
		const firstMoment, moments = 2, 2 // after the gradient and the weight
		tensors := c.Tensors()
		for j, v := range s.Ops[i].Inputs {
			if j >= firstMoment && j < firstMoment+moments && (v == graph.None || s.Values[v].Storage == graph.None) {
				bytes += tensors[j].Bytes()
			}
		}
	}
	return bytes
}

// Page ends each stage's step with the traffic of the paged state that finds no room on the
// GPU: it comes in for the update, and the next passes push it out again. The kernels wait
// for their pages. It changes no stage that has room for all.
func Page(p *pass.Program, roomBytes int64) (paged bool) {
	table := slices.Clip(p.Stages[0].Calls)
	for i := range p.Stages {
		s := &p.Stages[i]
		missing := PagedBytes(*s) - max(roomBytes, 0)
		if missing <= 0 {
			continue
		}
		paged, s.Graph = true, new(*s.Graph)
		for _, c := range []graph.Call{toDevice(flat(graph.UInt8, missing)), toHost(flat(graph.UInt8, missing))} {
			table = append(table, c)
			op := graph.Op{Call: len(table) - 1, Phase: graph.Optimizer, Module: graph.None}
			if len(s.Values) > 0 {
				op.Inputs = []int{graph.None, graph.None} // neither is the allocator's
			}
			s.Ops = append(slices.Clip(s.Ops), op)
			if s.Overhead != nil {
				s.Overhead = append(slices.Clip(s.Overhead), true)
			}
		}
	}
	for i := range p.Stages {
		if s := &p.Stages[i]; paged {
			s.Graph = new(*s.Graph)
			s.Calls = table
		}
	}
	return paged
}
