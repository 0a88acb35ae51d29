package rank

import (
	"math"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
)

// held returns what the rank's optimizer has of a parameter. FSDP cuts the first
// dimension, padded to a multiple of the ranks, and under mixed precision keeps the
// shard in fp32. ZeRO's flat shards are taken to be cut alike.
func (r *rank) held(p int) graph.Tensor {
	if r.t.held[p].DType == 0 { // it is the same in every stage
		r.t.held[p] = r.shardOf(p)
	}
	return r.t.held[p]
}

func (r *rank) shardOf(p int) graph.Tensor {
	entry := r.t.Parameters[p]
	if !r.recut() || !pass.Sharded(entry) {
		return entry.Tensor
	}
	shape, dtype := slices.Clone(entry.Tensor.Shape), entry.Tensor.DType
	if len(shape) > 1 && shape[0]%r.shards(p) != 0 && pass.IsExpert(&entry) { // padding would add whole experts
		shape[1] = (shape[1] + r.shards(p) - 1) / r.shards(p)
	} else if len(shape) > 0 {
		shape[0] = (shape[0] + r.shards(p) - 1) / r.shards(p)
	}
	if r.masters && dtype.IsHalf() {
		dtype = graph.Float32
	}
	return graph.Dense(dtype, shape...)
}

// recut reports whether the optimizer's tensors differ from the replica's in size or type.
func (r *rank) recut() bool {
	return r.masters || r.mesh.FSDP > 1 || r.config.Zero > 0 && r.mesh.Replicas()*r.mesh.Experts() > 1
}

// resident returns what the rank keeps of a parameter for the model to use. Where the
// optimizer is on the host, so is the fp32 copy.
func (r *rank) resident(p int) graph.Tensor {
	whole := r.t.Parameters[p].Tensor
	switch {
	case !r.gathers():
		return whole
	case r.updatesOnHost() && !r.weightsOnHost():
		return as(r.held(p), whole.DType)
	}
	return r.held(p)
}

// holdResidents adds what exists before the step: weights, inputs, and the
// optimizer's state in proportion to the weights that the rank updates.
func (r *rank) holdResidents() {
	for _, p := range r.params {
		entry := r.t.Parameters[p]
		kind := graph.Parameters
		if entry.Buffer {
			kind = graph.Other
		}
		r.module, entry.Tensor = entry.Module, r.resident(p)
		if r.weightsOnHost() && pass.Sharded(entry) {
			r.out.HostBytes += entry.Tensor.Bytes()
			entry.Storage = graph.None
		} else if entry.Storage != graph.None {
			r.weights[p] = r.hold(kind, entry.Tensor.Bytes(), graph.None)
			r.place(entry.Storage, r.weights[p])
			entry.Storage = r.weights[p]
		}
		entry.FirstUse, entry.Gradient, entry.GradientReady = graph.None, graph.None, graph.None
		r.out.Parameters = append(r.out.Parameters, entry)
	}
	r.module = graph.None
	var state int64 // that belongs to no known parameter
	for i, s := range r.t.Storages {
		if s.First != graph.None || r.t.OfParameter[i] || s.Kind == graph.OptimizerState && r.updatesOnHost() {
			continue
		}
		if s.Last = graph.None; s.Kind == graph.OptimizerState && r.divided() {
			p := r.t.findOwners().ofStorage(i)
			if p == graph.None {
				state += s.Bytes
			}
			if p == graph.None || !r.updates(p) {
				continue
			}
			s.Bytes = r.shrunk(s.Bytes, p)
		}
		r.place(i, r.store(s))
	}
	var own, all float64
	for _, p := range r.trained {
		own += float64(r.held(p).Bytes())
	}
	for p, entry := range r.t.Parameters {
		if r.t.Ready[p] != graph.None {
			all += float64(entry.Tensor.Bytes())
		}
	}
	if state > 0 && own > 0 {
		r.hold(graph.OptimizerState, int64(float64(state)*own/all), graph.None)
	}
}

// updates reports whether the rank's optimizer has a parameter.
func (r *rank) updates(p int) bool {
	_, holds := slices.BinarySearch(r.params, p)
	return holds && r.t.Ready[p] != graph.None && !r.part.Backward.Empty()
}

// shrunk returns the bytes that the rank needs of a tensor that goes with a parameter.
func (r *rank) shrunk(bytes int64, p int) int64 {
	whole, held := r.t.Parameters[p].Tensor, r.held(p)
	if !r.recut() || whole.Bytes() == 0 {
		return bytes
	}
	if optimizer := r.config.Optimizer; strings.HasSuffix(optimizer, "8bit") || strings.HasPrefix(optimizer, "paged") {
		held.DType = whole.DType // bitsandbytes' state has its own types, whatever the weight's
	}
	return int64(math.Round(float64(bytes) * (float64(held.Bytes()) / float64(whole.Bytes()))))
}

// divided reports whether the rank updates less than the replica does.
func (r *rank) divided() bool { return r.recut() || r.mesh.PP > 1 }

// holdActivations ends the storages of a micro-step that has just been written, and adds
// those of the other micro-steps whose backward pass is still to come.
func (r *rank) holdActivations(m microStep, step pass.MicroStep, received []int) {
	var saved, inBlocks int64 // from forward until backward
	layersEnd := step.Backward
	if n := len(r.part.Blocks); n > 0 {
		layersEnd = r.t.copies[r.part.Blocks[n-1].Forward.End-1] + 1
	}
	end := func(s *graph.Storage, last int) {
		if s.Last = last; last != graph.None {
			s.Last = max(last, s.Held, s.First)
			s.Held = s.Last
		}
		if s.First < step.Backward && s.Last >= step.Backward {
			if saved += s.Bytes; s.First < layersEnd {
				inBlocks += s.Bytes
			}
		}
	}
	for _, b := range r.born {
		s := &r.out.Storages[b.own]
		if s.Last != unsettled { // a gradient
			continue
		}
		switch last := r.t.Storages[b.storage].Last; {
		case r.part.Forward.Has(last) || r.part.Backward.Has(last):
			end(s, r.t.copies[last])
		case r.t.Forward.Has(last): // a later stage has its own copy
			end(s, step.Backward-1)
		case r.t.Backward.Has(last) && last < r.part.Backward.First: // the output, until its gradient arrives
			end(s, min(step.Backward, step.End-1))
		case m.last && !r.t.Backward.Has(last):
			end(s, graph.None)
		default:
			end(s, step.End-1)
		}
	}
	for _, s := range received {
		end(&r.out.Storages[s], step.End-1)
	}
	r.holdOthers(m, step, saved, inBlocks)
}

// noteParameters points the stage's parameters at the micro-step just written.
func (r *rank) noteParameters(m microStep) {
	for i, p := range r.params {
		entry := &r.out.Parameters[i]
		if use := r.t.Parameters[p].FirstUse; m.first && r.part.Forward.Has(use) {
			entry.FirstUse = r.t.copies[use]
		}
		if sum, ok := r.sums[p]; ok {
			entry.Gradient, entry.GradientReady = sum.storage, sum.ready
		}
	}
}
