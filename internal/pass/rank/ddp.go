package rank

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/topology"
)

// DistributedDataParallel's defaults (nn/parallel/distributed.py). The first
// bucket is small so that the first all-reduce starts early.
const (
	firstBucketBytes     = 1 << 20
	bucketBytes          = 25 << 20
	broadcastBucketBytes = 250 << 20
)

// ddp is DistributedDataParallel with its defaults, and with no_sync on all
// micro-steps but the last, unless grad_sync is every.
type ddp struct {
	*rank
	buckets, buffers []bucket
}

// bucket is tensors of one type that cross the GPUs as one.
type bucket struct {
	params []int
	buffer graph.Tensor
}

func newDDP(r *rank) *ddp {
	var buffers []int
	for _, p := range r.params {
		if entry := r.t.Parameters[p]; entry.Buffer && !entry.Auxiliary {
			buffers = append(buffers, p)
		}
	}
	// After its first step the reducer sorts the gradients by when they were ready.
	dense, experts := r.byPeers(r.trained)
	if r.expertPeers.replicas == 1 {
		experts = nil
	}
	buckets := append(r.fillBuckets(dense, firstBucketBytes, bucketBytes), r.fillBuckets(experts, bucketBytes, bucketBytes)...)
	d := &ddp{r, buckets, r.fillBuckets(buffers, broadcastBucketBytes, broadcastBucketBytes)}
	for _, b := range d.buckets {
		r.hold(graph.Gradients, b.buffer.Bytes(), graph.None)
	}
	return d
}

// fillBuckets is compute_bucket_assignment_by_size: a bucket closes with the
// tensor that brings it to its limit, and each type has its own buckets.
func (r *rank) fillBuckets(params []int, firstLimit, limit int64) (buckets []bucket) {
	type filling struct {
		params         []int
		elements, room int64
	}
	open := map[graph.DType]*filling{}
	var order []graph.DType
	for _, p := range params {
		t := r.t.Parameters[p].Tensor
		f := open[t.DType]
		if f == nil {
			f = &filling{room: firstLimit}
			open[t.DType], order = f, append(order, t.DType)
		}
		f.params, f.elements = append(f.params, p), f.elements+t.Elements()
		if buffer := flat(t.DType, f.elements); buffer.Bytes() >= f.room {
			buckets, *f = append(buckets, bucket{f.params, buffer}), filling{room: limit}
		}
	}
	for _, dtype := range order {
		if f := open[dtype]; len(f.params) > 0 {
			buckets = append(buckets, bucket{f.params, flat(dtype, f.elements)})
		}
	}
	return buckets
}

func (d *ddp) hook(m microStep) func() {
	every := d.config.SyncsEveryStep()
	if m.first || every { // a forward pass syncs the buffers if the one before it synced gradients
		d.before(d.part.Forward.First, d.broadcastBuffers)
	}
	d.accumulate(m, sameDType)
	if !m.last && !every {
		return func() {}
	}
	reduced := make([]int, len(d.buckets))
	for i, b := range d.buckets {
		for j, p := range b.params {
			d.after(d.ready(p), func() {
				if copied := d.copyIn(p); j == len(b.params)-1 {
					reduced[i] = d.allReduce(b, copied)
				}
			})
		}
	}
	return func() {
		for i, b := range d.buckets {
			d.event(reduced[i])
			d.copyOut(b)
		}
	}
}

func (*ddp) finish() {}

// copyIn moves a gradient into its bucket, and divides it by the ranks on the way.
func (d *ddp) copyIn(p int) int {
	op := d.run(pass.ComputeStream, call("mul.Tensor", tensor(d.t.Parameters[p].Tensor), graph.FloatArg(1/float64(d.mesh.DP))))
	d.reads(d.sums[p].storage)
	return op
}

func (d *ddp) copyOut(b bucket) {
	for _, p := range b.params {
		t := tensor(d.t.Parameters[p].Tensor)
		d.run(pass.ComputeStream, call("copy_", t, t))
	}
}

// allReduce returns the operator after which the bucket holds the mean. Another
// type than the bucket's own goes through a copy, as under bf16_compress_hook.
func (d *ddp) allReduce(b bucket, filled int) int {
	d.module = graph.None
	buffer, axis, stream := b.buffer, d.peersOf(b.params[0]).dp, d.stream(pass.ReplicaStream)
	sent := as(buffer, reduceDType(d.config, buffer.DType))
	if sent.DType == buffer.DType {
		return d.exchange(stream, graph.AllReduce, axis, sent, filled)
	}
	converted := d.run(pass.ComputeStream, cast(buffer, sent.DType))
	storage := d.hold(graph.Gradients, sent.Bytes(), converted)
	d.exchange(stream, graph.AllReduce, axis, sent, converted)
	d.run(stream, call("copy_", tensor(buffer), tensor(sent)))
	d.free(storage)
	return d.now()
}

// broadcastBuffers is _broadcast_coalesced, which forward waits for.
func (d *ddp) broadcastBuffers() {
	d.module = graph.None
	for _, b := range d.buffers {
		pieces := make([]graph.Tensor, len(b.params))
		for i, p := range b.params {
			pieces[i] = flat(b.buffer.DType, d.t.Parameters[p].Tensor.Elements())
		}
		storage := d.hold(graph.Other, b.buffer.Bytes(), d.run(pass.ComputeStream, call("cat", d.list(pieces))))
		d.run(pass.ComputeStream, topology.Collective(d.config, graph.Broadcast, topology.DP, b.buffer.DType, b.buffer.Elements()).Call())
		d.copyOut(b)
		d.free(storage)
	}
}
