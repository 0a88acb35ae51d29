package rank

import (
	"cmp"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/topology"
)

// fsdp is fully_shard, applied to each block and then to the root, with its
// defaults (torch/distributed/fsdp/_fully_shard).
//
// In a pipeline the weights stay gathered from the first micro-step to the last,
// and gradients are reduced once at the end: torch.distributed.pipelining turns
// off gradient sync and resharding after backward, and torchtitan resharding
// after forward.
type fsdp struct {
	*rank
	root      *group // nil if the blocks have all the weights
	blocks    []*group
	pipelined bool
	// deferred says that whole gradients add up until the last micro-step, as under
	// set_requires_gradient_sync(False).
	deferred bool

	// allowed is the compute stream's operator after which the next all-gather
	// may start. It keeps FSDP one group ahead, however far ahead the host is.
	allowed int
	// One reduce-scatter's input is alive at a time, until the next is made.
	reduced, reduceInput int
	averaged             int // the last operator of the latest reduction
	// averaging are the inputs of the replicas' all-reduces, which AllReduceState holds until backward ends.
	averaging []int
}

// group is the weights that are gathered together.
type group struct {
	pass.Block
	*peers
	kept    []graph.Tensor // as they are kept
	sent    []graph.Tensor // as they are gathered
	trained []int
	stays   bool // gathered from its forward pass to its backward pass

	// While it is gathered: the all-gather and the copy out of its output, and the
	// storages of that output and of the whole weights.
	gathered, copied, output, weights int
}

func newFSDP(r *rank) *fsdp {
	f := &fsdp{rank: r, pipelined: r.mesh.PP > 1 && r.t.Trains(), reduced: graph.None, reduceInput: graph.None, averaged: graph.None}
	f.deferred = f.pipelined || r.config.Accumulate > 1 && !r.config.SyncsEveryStep()
	first, root, last := f.splitEnds()
	f.root, f.blocks = f.newGroup(root), []*group{f.newGroup(first)}
	for _, b := range r.part.Blocks {
		experts := b
		b.Params, experts.Params = r.byPeers(b.Params)
		if len(experts.Params) > 0 { // a group of their own, gathered while attention runs
			firstUse := b.Forward.End
			for _, p := range experts.Params {
				firstUse = min(firstUse, r.t.Parameters[p].FirstUse)
			}
			experts.Forward.First = max(b.Forward.First, firstUse)
		}
		f.blocks = append(f.blocks, f.newGroup(b), f.newGroup(experts))
	}
	if head := f.newGroup(last); head != nil {
		head.stays, f.blocks = true, append(f.blocks, head)
	}
	f.blocks = slices.DeleteFunc(f.blocks, func(g *group) bool { return g == nil })
	if f.root != nil && !r.t.Trains() { // only backward reshards the root
		f.readFrom(f.root, f.hold(graph.Parameters, f.buffer(f.root).Bytes(), graph.None))
		f.root = nil
	}
	return f
}

func (f *fsdp) newGroup(b pass.Block) *group {
	g := &group{Block: b, peers: f.densePeers}
	for _, p := range b.Params {
		if !pass.Sharded(f.t.Parameters[p]) {
			continue
		}
		shard := f.resident(p)
		g.peers = f.peersOf(p)
		g.kept = append(g.kept, flat(shard.DType, shard.Elements()))
		g.sent = append(g.sent, flat(cmp.Or(f.config.AutocastDType(), shard.DType), shard.Elements()))
		if pass.GatheredInFP8(f.t.Graph, f.t.Parameters[p]) {
			g.sent[len(g.sent)-1].DType = graph.Float8
		}
		if f.t.Ready[p] != graph.None && !f.part.Backward.Empty() {
			g.trained = append(g.trained, p)
		}
	}
	if len(g.kept) == 0 {
		return nil
	}
	return g
}

// buffer returns the output of a group's all-gather. Mixed types go as bytes.
func (f *fsdp) buffer(g *group) graph.Tensor {
	dtype, bytes := g.sent[0].DType, int64(0)
	for _, t := range g.sent {
		if bytes += t.Bytes(); t.DType != dtype {
			dtype = graph.UInt8
		}
	}
	return flat(dtype, bytes/int64(dtype.Size())*int64(g.shards))
}

func (f *fsdp) hook(m microStep) func() {
	if !f.pipelined || m.first {
		f.hookForward()
	}
	if f.deferred {
		f.accumulateAfter(slices.Sorted(slices.Values(f.trained)), f.summed(), m, f.reduceDType)
	}
	if f.pipelined {
		return func() {}
	}
	f.hookBackward(m)
	return func() {
		if f.root != nil {
			f.free(f.root.weights)
			f.endBackward(f.root, m)
		}
		f.awaitReductions()
		f.keepInputs()
	}
}

func (f *fsdp) finish() {
	if !f.pipelined {
		return
	}
	for _, g := range append([]*group{f.root}, f.blocks...) {
		if g != nil {
			f.free(g.weights)
			f.reduce(g, true)
		}
	}
	f.awaitReductions()
}

// hookForward has no explicit prefetch: a block's all-gather overlaps the block
// before it because the host runs ahead of the GPU.
func (f *fsdp) hookForward() {
	var previous *group
	release := func() { // an all-gather's output lives until the next one has been copied out
		if previous != nil {
			f.allowed = previous.copied
			f.free(previous.output)
		}
	}
	unshard := func(g *group) {
		f.gather(g)
		f.copyOut(g)
		release()
		previous = g
	}
	f.before(f.part.Forward.First, func() {
		f.allowed = f.event() // the optimizer must have written the shards
		if f.root != nil {
			unshard(f.root)
		}
	})
	for _, g := range f.blocks {
		f.before(g.Forward.First, func() { unshard(g) })
		if !f.pipelined && !g.stays {
			f.after(g.Forward.End-1, func() { f.free(g.weights) })
		}
		if !g.Reference.Empty() {
			f.before(g.Reference.First, func() { unshard(g) })
			f.after(g.Reference.End-1, func() { f.free(g.weights) })
		}
	}
	f.after(f.part.Forward.End-1, release)
}

// hookBackward gathers each block while the one after it computes its gradients.
func (f *fsdp) hookBackward(m microStep) {
	order := slices.DeleteFunc(slices.Clone(f.blocks), func(g *group) bool { return g.Backward.Empty() })
	slices.SortFunc(order, func(a, b *group) int {
		return cmp.Or(cmp.Compare(a.Backward.First, b.Backward.First), cmp.Compare(b.Forward.First, a.Forward.First))
	})
	if len(order) > 0 && !order[0].stays {
		f.before(f.part.Backward.First, func() { f.gather(order[0]) })
	}
	for i, g := range order {
		f.before(g.Backward.First, func() {
			if g.stays {
				f.allowed = f.event()
			} else {
				f.copyOut(g)
				f.free(g.output)
				f.allowed = g.copied
			}
			if i+1 < len(order) {
				f.gather(order[i+1])
			}
		})
		f.after(g.Backward.End-1, func() {
			f.free(g.weights)
			f.endBackward(g, m)
		})
	}
}

// summed returns what gives the operator after which a whole gradient joins its sum. Autograd
// adds it at once, but one that has to change its type waits for its group's backward to end.
func (f *fsdp) summed() func(p int) int {
	ends := map[int]int{}
	for _, g := range f.blocks {
		for _, p := range g.trained {
			ends[p] = g.Backward.End
		}
	}
	return func(p int) int {
		if own := f.t.Parameters[p].Tensor.DType; f.reduceDType(own) == own {
			return f.ready(p)
		}
		return max(f.ready(p), cmp.Or(ends[p], f.part.Backward.End)-1)
	}
}

func (f *fsdp) endBackward(g *group, m microStep) {
	if !f.deferred || m.last {
		f.reduce(g, m.first || f.deferred)
	}
}

// gather copies the rank's shards into their place in one buffer, and fills the rest.
func (f *fsdp) gather(g *group) {
	f.module = g.Module
	if f.weightsOnHost() {
		var bytes int64
		for _, t := range g.kept {
			bytes += t.Bytes()
		}
		loaded := f.hold(graph.Parameters, bytes, f.run(pass.CopyStream, toDevice(flat(graph.UInt8, bytes)), f.allowed))
		defer f.free(loaded)
	}
	if g.sent[0].DType != g.kept[0].DType {
		f.run(pass.CopyStream, call("_foreach_copy_", f.list(g.sent), f.list(g.kept)), f.allowed)
	}
	copied := f.run(pass.CopyStream, call("_foreach_copy_", f.list(g.sent), f.list(g.sent)), f.allowed)
	buffer := f.buffer(g)
	g.output = f.hold(graph.Parameters, buffer.Bytes(), copied)
	if g.gathered = copied; g.shards == 1 {
		return
	}
	g.gathered = f.run(f.stream(pass.ShardStream), topology.Collective(f.config, graph.AllGather, g.fsdp, buffer.DType, buffer.Elements()).Call(), copied)
	f.reads(g.output)
}

// copyOut sorts the all-gather's output, which is in the order of the ranks, into weights.
func (f *fsdp) copyOut(g *group) {
	f.module = g.Module
	buffer, ranks := f.buffer(g), g.shards
	sizes, weights := make([]int, len(g.sent)), make([]graph.Tensor, len(g.sent))
	for i, t := range g.sent {
		sizes[i] = int(t.Bytes()) / buffer.DType.Size()
		weights[i] = graph.Dense(buffer.DType, ranks, sizes[i])
	}
	rows := graph.Dense(buffer.DType, ranks, int(buffer.Elements())/ranks)
	split := call("fsdp::split_with_sizes_copy", tensor(rows), graph.IntsArg(sizes...), graph.IntArg(1), f.list(weights).Named("out"))
	g.copied = f.run(pass.ComputeStream, split, g.gathered)
	f.reads(g.output)
	g.weights = f.hold(graph.Parameters, buffer.Bytes(), g.copied)
	f.readFrom(g, g.weights)
}

// readFrom has the operators to come find a group's weights in storage.
func (f *fsdp) readFrom(g *group, storage int) {
	for _, p := range g.Params {
		if entry := &f.t.Parameters[p]; pass.Sharded(*entry) {
			f.place(entry.Storage, storage)
		}
	}
}

func (f *fsdp) reduceDType(computed graph.DType) graph.DType {
	return reduceDType(f.config, cmp.Or(f.config.AutocastDType(), computed))
}

// reduce turns a group's whole gradients into shards of their mean. Unless they
// are the step's first, it adds them to the shards that are there.
func (f *fsdp) reduce(g *group, first bool) {
	if len(g.trained) == 0 {
		return
	}
	f.module = g.Module
	for _, p := range g.trained {
		if f.partial(p) {
			f.exchange(pass.ComputeStream, graph.AllReduce, topology.TP, f.t.Parameters[p].Tensor)
		}
	}
	packed, part := f.pack(g)
	whole := flat(part.DType, part.Elements()*int64(g.shards))
	// fp16 could overflow in a sum or underflow in a mean, so it is divided in two halves.
	divide := func(stream int, t graph.Tensor) {
		if t.DType == graph.Float16 {
			f.run(stream, call("div_.Tensor", tensor(t), graph.IntArg(2)), packed)
		}
	}
	stream := f.stream(pass.ShardStream)
	divide(stream, whole)
	scatter := call("copy_", tensor(part), tensor(whole))
	if g.shards > 1 {
		scatter = topology.Collective(f.config, graph.ReduceScatter, g.fsdp, whole.DType, whole.Elements()).Call()
	}
	f.reduced = f.run(stream, scatter, packed)
	f.reads(f.reduceInput)
	storage := f.hold(graph.Gradients, part.Bytes(), f.reduced)
	release := f.free
	if summed := storage; g.replicas > 1 {
		release = func(s ...int) {
			if s[0] == summed {
				f.averaging = append(f.averaging, summed)
			} else {
				f.free(s...)
			}
		}
		stream = f.stream(pass.ReplicaStream)
		f.run(stream, topology.Collective(f.config, graph.AllReduce, g.dp, part.DType, part.Elements()).Call(), f.reduced)
	}
	divide(stream, part)
	if kept := as(part, f.held(g.trained[0]).DType); kept.DType != part.DType {
		f.run(stream, cast(part, kept.DType))
		release(storage)
		storage = f.hold(graph.Gradients, kept.Bytes(), f.now())
	}
	if f.updatesOnHost() {
		// The copy of a later micro-step blocks, since the host adds it to the sum.
		f.out.Ops[f.run(stream, toHost(as(part, f.held(g.trained[0]).DType)))].Sync = !first
		release(storage)
		for _, p := range g.trained {
			f.gradients[p] = graph.None
		}
	} else if !first {
		for _, p := range g.trained {
			f.run(stream, addition(f.held(p), f.held(p)))
		}
		release(storage)
	} else {
		for _, p := range g.trained {
			f.gradients[p] = storage
		}
	}
	f.averaged = f.now()
}

// pack copies a group's gradients into the reduce-scatter's input, a rank's part
// after another's, and frees them. It returns that copy and one rank's part.
func (f *fsdp) pack(g *group) (op int, part graph.Tensor) {
	gradients := make([]graph.Tensor, len(g.trained))
	var elements int64
	for i, p := range g.trained {
		if gradients[i] = f.t.Parameters[p].Tensor; f.deferred {
			gradients[i].DType = f.reduceDType(gradients[i].DType)
		}
		elements += f.held(p).Elements()
	}
	part = flat(f.reduceDType(gradients[0].DType), elements)
	rows := graph.Dense(part.DType, g.shards, int(elements))

	f.free(f.reduceInput)
	op = f.run(pass.ComputeStream, call("fsdp::chunk_cat", f.list(gradients), graph.IntArg(0), graph.IntArg(g.shards), tensor(rows).Named("out")), f.reduced)
	f.reduceInput = f.hold(graph.Gradients, rows.Bytes(), op)
	for _, p := range g.trained {
		whole := f.sums[p].storage
		if !f.deferred {
			whole = f.holdGradient(p, graph.Gradients)
		}
		f.reads(whole)
		f.free(whole)
	}
	return op, part
}

func (f *fsdp) awaitReductions() {
	f.module = graph.None
	f.event(f.averaged)
	f.free(append(f.averaging, f.reduceInput)...)
	f.reduced, f.reduceInput, f.averaged, f.averaging = graph.None, graph.None, graph.None, nil
}
