package rank

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/topology"
)

// coalescedBytes is the buffer_size of broadcast_coalesced and reduce_add_coalesced.
const coalescedBytes = 10 << 20

// maxCacheBytes is beyond any GPU, and keeps a graph file's figure from overflowing.
const maxCacheBytes = 1 << 40

// dataParallel is the first GPU under nn.DataParallel (nn/parallel/data_parallel.py), which is
// the fullest. Each micro-step sends the weights out, gathers all that the replicas return,
// and sums their gradients once backward has ended. Nothing overlaps.
type dataParallel struct {
	*rank
	weights, buckets []bucket
}

func newDataParallel(r *rank) *dataParallel {
	return &dataParallel{r, r.fillBuckets(r.params, coalescedBytes, coalescedBytes), r.fillBuckets(r.trained, coalescedBytes, coalescedBytes)}
}

// broadcast also stands for the reduction to one GPU that sends as much the other way.
func (d *dataParallel) broadcast(b bucket) {
	d.run(pass.ComputeStream, topology.Collective(d.config, graph.Broadcast, topology.DP, b.buffer.DType, b.buffer.Elements()).Call())
}

func (d *dataParallel) hook(m microStep) func() {
	d.before(d.part.Forward.First, func() {
		for _, b := range d.weights {
			d.broadcast(b)
		}
	})
	d.after(d.part.Forward.End-1, d.gatherOutputs)
	own := make([]int, 0, len(d.trained))
	for _, p := range d.trained {
		d.after(d.ready(p), func() { own = append(own, d.holdGradient(p, graph.Gradients)) })
	}
	return func() {
		d.module = graph.None
		sums := make([]int, len(d.buckets))
		for i, b := range d.buckets {
			d.broadcast(b)
			sums[i] = d.hold(graph.Gradients, b.buffer.Bytes(), d.now())
		}
		d.free(own...)
		for i, b := range d.buckets {
			if !m.first {
				d.run(pass.ComputeStream, addition(b.buffer, b.buffer))
				d.free(sums[i])
				continue
			}
			for _, p := range b.params {
				d.gradients[p] = sums[i]
			}
		}
	}
}

func (*dataParallel) finish() {}

// gatherOutputs joins the replicas' logits and caches, while the first GPU still has its own.
// They go when Trainer has taken the loss.
func (d *dataParallel) gatherOutputs() {
	last := d.part.Forward.End - 1
	var logitBytes int64 // the largest tensor that lives just until the model returns
	var ending []int
	for _, b := range d.born {
		if s := d.t.Storages[b.storage]; s.Last == last {
			logitBytes, ending = max(logitBytes, s.Bytes), append(ending, b.own)
		}
	}
	output := flat(graph.UInt8, logitBytes+min(max(d.t.CacheBytes, 0), maxCacheBytes))
	if d.module = graph.None; output.Bytes() == 0 {
		return
	}
	gathered := d.hold(graph.Activations, output.Bytes()*int64(d.mesh.DP), d.run(pass.ComputeStream, call("copy_", tensor(output), tensor(output))))
	for range d.mesh.DP - 1 {
		d.run(pass.ComputeStream, graph.Collective{Kind: graph.SendRecv, DType: output.DType, Elements: output.Elements(), Ranks: 2, Nodes: 1}.Call())
	}
	d.reads(ending...)
	d.free(gathered)
}
