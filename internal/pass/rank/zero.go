package rank

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
)

// deepSpeedBucket is reduce_bucket_size and allgather_bucket_size, in elements.
const deepSpeedBucket = 500_000_000

// flatShards keeps whole weights on each rank, and updates a shard of them. The libraries cut
// flat buffers, and the shards of each parameter stand for those.
type flatShards struct {
	*rank
	buckets []bucket
}

// newFlatShards fills buckets of up to limit elements, and adds the optimizer's fp32 copies.
func newFlatShards(r *rank, limit int64) flatShards {
	z := flatShards{rank: r}
	open := map[*peers]int{} // the bucket that is filling
	for _, p := range r.trained {
		t := r.t.Parameters[p].Tensor
		i, ok := open[r.peersOf(p)]
		if !ok || z.buckets[i].buffer.DType != t.DType || z.buckets[i].buffer.Elements()+t.Elements() > limit {
			i, z.buckets = len(z.buckets), append(z.buckets, bucket{buffer: flat(t.DType, 0)})
			open[r.peersOf(p)] = i
		}
		b := &z.buckets[i]
		b.params, b.buffer = append(b.params, p), flat(t.DType, b.buffer.Elements()+t.Elements())
		if master := r.held(p); master.DType != t.DType && !r.updatesOnHost() {
			r.module = r.t.Parameters[p].Module
			r.weights[p] = r.hold(graph.OptimizerState, master.Bytes(), graph.None)
		}
	}
	r.module = graph.None
	return z
}

// zero follows DeepSpeed's stages 1 and 2 (runtime/zero/stage_1_and_2.py).
type zero struct {
	flatShards
	staging int   // the buffers of one bucket each, during backward
	kept    []int // the shard of each bucket's gradients, or None
	pending []int // the last operator of each reduction of this micro-step
}

func newZero(r *rank) *zero {
	z := &zero{flatShards: newFlatShards(r, deepSpeedBucket), staging: graph.None}
	z.kept = slices.Repeat([]int{graph.None}, len(z.buckets))
	return z
}

// sent returns gradients in the type in which they cross GPUs.
func (z *zero) sent(t graph.Tensor) graph.Tensor { return as(t, reduceDType(z.config, t.DType)) }

// shard returns the rank's part of a bucket, in the type of t.
func (z flatShards) shard(b bucket, t graph.Tensor) graph.Tensor {
	var elements int64
	for _, p := range b.params {
		elements += z.held(p).Elements()
	}
	return flat(t.DType, elements)
}

func (z *zero) hook(m microStep) func() {
	reduces := m.last || z.config.SyncsEveryStep()
	// Stage 2 lets a gradient go once it is in its bucket.
	passing := z.config.Zero == 2 && z.config.SyncsEveryStep()
	if !passing {
		z.accumulate(m, sameDType)
	}
	if !reduces {
		return func() {}
	}
	z.pending = z.pending[:0]
	for i, b := range z.buckets {
		for j, p := range b.params {
			z.after(z.ready(p), func() {
				if z.stage(p, passing); j == len(b.params)-1 {
					z.reduce(i, m, passing)
				}
			})
		}
	}
	return func() {
		z.module = graph.None
		z.event(slices.Clone(z.pending)...)
		z.free(z.staging)
		z.staging = graph.None
	}
}

// average reduces a bucket's gradients, which have the type of sent, once operator filled has ended.
func (z flatShards) average(stream int, kind graph.CollectiveKind, b bucket, sent graph.Tensor, filled int) {
	if peers := z.peersOf(b.params[0]); peers.replicas > 1 {
		z.run(stream, call("div_.Tensor", tensor(sent), graph.IntArg(peers.replicas)), filled)
		z.exchange(stream, kind, peers.dp, sent)
	}
}

// gather fills a bucket's weights in from the other ranks' shards.
func (z flatShards) gather(stream int, b bucket, waits ...int) int {
	return z.exchange(stream, graph.AllGather, z.peersOf(b.params[0]).dp, b.buffer, waits...)
}

// stage copies a gradient into DeepSpeed's bucket. With overlap there are two, of which one
// fills while the other is reduced. A model smaller than them is taken to set them smaller.
func (z *zero) stage(p int, passing bool) {
	gradient, from := tensor(z.t.Parameters[p].Tensor), z.sums[p].storage
	if passing {
		from = z.holdGradient(p, graph.Gradients)
	}
	reused := graph.None // the reduction that last had this buffer
	if n := len(z.pending); n >= 2 {
		reused = z.pending[n-2]
	}
	copied := z.run(pass.ComputeStream, call("copy_", gradient, gradient), reused)
	if z.reads(from); passing {
		z.free(from)
	}
	if z.staging != graph.None {
		return
	}
	var elements int64
	for _, b := range z.buckets {
		elements += b.buffer.Elements()
	}
	most := int64(deepSpeedBucket)
	if z.config.OverlapsDP() {
		most *= 2
	}
	z.staging = z.hold(graph.Other, flat(gradient.Tensor.DType, min(elements, most)).Bytes(), copied)
}

// reduce averages all of a bucket on every rank, as use_multi_rank_bucket_allreduce has it.
func (z *zero) reduce(i int, m microStep, passing bool) {
	b, stream := z.buckets[i], z.stream(pass.ReplicaStream)
	z.module = graph.None
	z.average(stream, graph.AllReduce, b, z.sent(b.buffer), z.now())
	if shard := z.shard(b, b.buffer); passing && z.updatesOnHost() {
		z.sendGradients(stream, shard, m, z.shard(b, z.held(b.params[0])))
	} else if passing && m.first {
		z.kept[i] = z.hold(graph.Gradients, shard.Bytes(), z.run(stream, call("copy_", tensor(shard), tensor(shard)), z.now()))
		for _, p := range b.params {
			z.gradients[p] = z.kept[i]
		}
	} else if passing {
		z.run(stream, addition(shard, shard), z.now())
		z.reads(z.kept[i])
	}
	z.pending = append(z.pending, z.now())
}

// finish gives the optimizer gradients of its own type. DeepSpeed flattens its shard for
// that, and frees the rest.
func (z *zero) finish() {
	if z.updatesOnHost() {
		return
	}
	z.phase = graph.Optimizer
	var replaced []int
	for _, b := range z.buckets {
		have, want := z.shard(b, b.buffer), z.shard(b, z.held(b.params[0]))
		own := z.hold(graph.Gradients, want.Bytes(), z.run(pass.ComputeStream, cast(have, want.DType)))
		for _, p := range b.params {
			replaced, z.gradients[p] = append(replaced, z.gradients[p]), own
		}
	}
	z.free(replaced...)
}

func (z *zero) updated() { z.copyBack(true) }

// copyBack copies the new shards into the model's weights, and with gathers fills in the others.
func (z flatShards) copyBack(gathers bool) {
	z.phase, z.module = graph.Optimizer, graph.None
	for _, b := range z.buckets {
		if own, master := z.shard(b, b.buffer), z.shard(b, z.held(b.params[0])); master.DType != own.DType && !z.updatesOnHost() {
			z.run(pass.ComputeStream, call("copy_", tensor(own), tensor(master)))
		}
	}
	for _, b := range z.buckets {
		if gathers && z.shards(b.params[0]) > 1 {
			z.gather(pass.ComputeStream, b)
		}
	}
}
