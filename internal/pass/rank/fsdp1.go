package rank

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/framework"
	"github.com/stepcast/stepcast/internal/pass"
)

// This file has where FullyShardedDataParallel, or FSDP 1, holds more than fully_shard.

// warnOfReentrancy speaks up where a step may well run with the library's default, and has not
// been built with it.
func warnOfReentrancy(p *pass.Program) {
	if framework.MayBeReentrant(p.Graph.Config) {
		p.Warn("the checkpoints are taken as non-reentrant; Trainer's in transformers 4 are reentrant, and FSDP 1 then holds twice their memory: give --ac-reentrant if this run's are")
	}
}

// keepInputs ends each checkpointed block's input, and its gradient, only now that backward ends.
// FSDP 1 learns when to reshard frozen weights from a hook on the input's gradient
// (_register_post_backward_reshard_only_hook). A reentrant checkpoint has made that input a leaf,
// which owns its gradient, and the hook refers to it until _finalize_params.
func (f *fsdp) keepInputs() {
	if !f.config.Reentrant() || !framework.KeepsInputs(f.config) {
		return
	}
	for i, block := range f.part.Blocks {
		if !recomputes(f.t.Ops[block.Backward.First:block.Backward.End]) {
			continue
		}
		var bytes int64
		for _, b := range f.born {
			if s := &f.t.Storages[b.storage]; s.First < block.Forward.First && block.Backward.Has(s.Last) {
				bytes = max(bytes, s.Bytes)
				f.free(b.own)
			}
		}
		// The replica has the gradient for as long as the block below runs, which adds to it in place.
		if i > 0 && !f.part.Blocks[i-1].Backward.Empty() {
			first := min(f.t.copies[f.part.Blocks[i-1].Backward.End-1]+1, f.now())
			f.free(f.store(graph.Storage{Bytes: bytes, Kind: graph.Activations, Module: block.Module, First: first}))
		}
	}
}

func recomputes(ops []graph.Op) bool {
	return slices.ContainsFunc(ops, func(op graph.Op) bool { return op.Recompute })
}
