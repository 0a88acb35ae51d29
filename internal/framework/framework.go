// Package framework says how each training framework's step differs from that of
// transformers. A framework is a row of switches, read from its source, and has no
// constant of its own.
package framework

import (
	"strings"

	"github.com/stepcast/stepcast/graph"
)

// Row holds one framework's switches. The zero value of each is what transformers does.
type Row struct {
	// Defaults take the place of the general ones. They hold "the framework's own"
	// value of an option.
	Defaults graph.Config

	// PairedRotary rotates neighbouring features together, in fp32, where transformers
	// rotates the two halves of a head in the model's type.
	PairedRotary bool
	// ComplexRotary does the same as a product of complex numbers, which Inductor can't fuse.
	ComplexRotary bool
	// TorchNorm uses torch.nn.RMSNorm, in the releases that go with PyTorch 2.8 and later.
	TorchNorm bool
	// RepeatsKV copies keys and values for each query head, whatever the kernel.
	RepeatsKV bool
	// JoinsQKV reports whether one linear layer makes queries, keys and values. They then go
	// to the kernel as they are, whatever RepeatsKV says.
	JoinsQKV func(graph.Config) bool
	// ChunksHead has a fused loss of its own, which calls backward for each chunk of tokens.
	ChunksHead bool
	// FlexAttention runs packed documents under SDPA with that kernel, and no dense mask.
	FlexAttention bool
	// EagerNF4 stores NF4 weights with torchao, which expands them with PyTorch's own
	// operators, in place of bitsandbytes.
	EagerNF4 bool
	// ScalesGradients multiplies each gradient by a number before the optimizer's step.
	ScalesGradients bool
	// FloatLogits casts whole logits to fp32 in the model, and so outside a compiled loss.
	FloatLogits bool
	// DropsCompiledLoss is set where full fine-tuning compiles a loss on whole logits, and
	// then goes on with the eager one.
	DropsCompiledLoss bool
	// CheckpointsCompiled checkpoints around a compiled block, which is then recomputed to
	// its end. Otherwise the compiler sees the checkpoint, and drops what backward doesn't need.
	CheckpointsCompiled bool
	// EndsApart reports whether a step's embedding and head are FSDP groups of their own, unless it says.
	EndsApart func(graph.Config) bool
	// OwnLoop is set where transformers' model code, its Trainer and peft don't run. Adapters
	// then have the model's type.
	OwnLoop bool
	// AllAxes is set where it has context and expert parallelism, which a plan then searches.
	AllAxes bool
	// Checkpointing lists the kinds that its arguments can ask for, if a plan must keep to those.
	Checkpointing []string
}

// rows has a row for each value of the framework option but transformers.
var rows = map[string]Row{
	// megatron/training/arguments.py. Its model is zoo/internal/megatron.
	"megatron": {
		Defaults: graph.Config{Precision: "amp-bf16", Optimizer: "adamw", OptimizerImpl: "fused", ACReentrant: new(true)},
		AllAxes:  true, Checkpointing: []string{"none", "attention", "full"},
		OwnLoop: true,
	},
	// torchtune/modules and recipes/full_finetune_single_device.py, release 0.4.
	"torchtune": {
		Defaults:     graph.Config{Precision: "bf16", CompileScope: "blocks+loss"},
		PairedRotary: true, RepeatsKV: true, FlexAttention: true, EagerNF4: true, ScalesGradients: true, OwnLoop: true,
		CheckpointsCompiled: true,
		FloatLogits:         true, DropsCompiledLoss: true,
		// Its configs for full fine-tuning set custom_sharded_layers.
		EndsApart: func(c graph.Config) bool { return c.LoRA == 0 },
	},
	// models/llama3/model/model.py, train.py and config/job_config.py, release 0.2.
	"torchtitan": {
		Defaults: graph.Config{Precision: "amp-bf16", Optimizer: "adamw", OptimizerImpl: "fused", ReduceDType: "fp32", CompileScope: "blocks+loss"},
		AllAxes:  true, Checkpointing: []string{"none", "selective", "full"},
		ComplexRotary: true, TorchNorm: true, RepeatsKV: true, FlexAttention: true, OwnLoop: true,
		ChunksHead: true,
		// FusedQKVLinear, since June 2026.
		JoinsQKV: func(c graph.Config) bool { return c.TorchAtLeast(2, 14) && c.LoRA == 0 },
		// apply_fsdp, since July 2025.
		EndsApart: func(c graph.Config) bool { return c.TorchAtLeast(2, 9) },
	},
}

// Of returns the row of the framework that c names.
func Of(c graph.Config) Row { return rows[c.Framework] }

// EndsApart reports whether FSDP has the embedding and the head outside its root group.
func EndsApart(c graph.Config) bool {
	own := Of(c).EndsApart
	return c.FSDPEnds == "apart" || c.FSDPEnds == "" && own != nil && own(c)
}

// flatFSDP reports whether the step runs FSDP 1. Trainer had no other before PyTorch 2.6.
func flatFSDP(c graph.Config) bool {
	return c.FSDPVersion == "1" || c.FSDPVersion == "" && !Of(c).OwnLoop && !c.TorchAtLeast(2, 6)
}

// KeepsInputs reports whether a step's frozen blocks hold on to their inputs, provided that
// their checkpoints are reentrant.
func KeepsInputs(c graph.Config) bool { return c.LoRA > 0 && c.Degrees().FSDP > 1 && flatFSDP(c) }

// MayBeReentrant reports whether a step doesn't say how it checkpoints, where that matters.
// Trainer in transformers 4 is reentrant by default, and under [KeepsInputs] that doubles the
// checkpoints' memory. Elsewhere the two kinds differ little.
func MayBeReentrant(c graph.Config) bool {
	return c.ACReentrant == nil && KeepsInputs(c) && c.Transformers == "4.46" && !Of(c).OwnLoop && c.AC == "full" && len(c.ACModules) == 0
}

// TakesReentrant reports whether such a step is taken to be reentrant. One without autocast is as
// likely to have a loop of its own, and gets a warning.
func TakesReentrant(c graph.Config) bool {
	return MayBeReentrant(c) && strings.Contains(c.Precision, "amp")
}

// JoinsQKV reports whether the step's attention has one linear layer for its three inputs.
func JoinsQKV(c graph.Config) bool {
	own := Of(c).JoinsQKV
	return own != nil && own(c)
}
