package graph

import (
	"fmt"
	"slices"
	"strings"
)

// rule is a combination of options that no library runs.
type rule struct {
	keys   string // the options that take part, with commas; the error gives their values
	broken func(Config) bool
	reason string // and what to do instead
}

var rules = []rule{
	{"tp_overlap", func(c Config) bool { return c.TPOverlap && c.Degrees().TP > 1 && !c.SequenceParallel },
		"only the collectives of sequence parallelism can run beside their matmuls; give sequence_parallel too"},
	{"ac", func(c Config) bool { return c.AC == "attention" && c.Framework != "megatron" },
		"only Megatron recomputes the core of attention alone; give framework megatron, or use selective"},
	{"framework,mesh", func(c Config) bool { return c.Framework == "megatron" && c.Degrees().FSDP > 1 },
		"Megatron's own FSDP is not modelled; use dp with zero 1, its distributed optimizer"},
	{"framework", func(c Config) bool {
		return c.Framework == "megatron" && (c.LoRA > 0 || c.Zero == 2 || c.Compile != "" || c.KVCache || c.Loss != "" || c.AC == "selective" ||
			oneOf(c.Kernels, "liger", "unsloth") || c.OptimizerImpl == "in-backward" || c.Offloads("parameters") || c.Wrapper == "DataParallel")
	}, "it is modelled with its own layers, loss and optimizer, so without lora, compile, kv_cache, loss, zero 2, ac selective, Triton kernels or offloaded parameters"},
	{"fp8,kernels", func(c Config) bool { return c.Kernels == "te" && c.FP8 == "rowwise" },
		"Transformer Engine has no such recipe; use tensorwise or mxfp8"},
	{"fp8,framework", func(c Config) bool { return c.Framework == "megatron" && c.FP8 != "" && c.Kernels != "te" },
		"Megatron has FP8 only through Transformer Engine; give kernels te"},
	{"mesh", func(c Config) bool {
		return c.Degrees().CP > 1 && (c.Objective == "dpo" || c.Lengths != "" || c.KVCache)
	},
		"context parallelism is modelled only for samples of one length, without dpo or a KV cache"},
	{"wrapper,mesh", func(c Config) bool { return c.Wrapper == "DataParallel" && c.Degrees().EP > 1 }, "DataParallel only copies the whole model; use ddp"},
	{"virtual_stages", func(c Config) bool { return c.VirtualStages > 1 && c.Degrees().PP > 1 && c.Schedule != "interleaved" },
		"only the interleaved schedule has several chunks on a rank; give schedule interleaved"},
	{"quantize", func(c Config) bool { return c.quantized() && c.Task != "eval" && c.LoRA == 0 },
		"quantized weights are frozen, so nothing would train; give lora a rank"},
	{"quantize,mesh", func(c Config) bool { return c.quantized() && c.Degrees().TP > 1 },
		"tensor parallelism can't split a quantized weight; use fsdp or dp"},
	{"quantize,mesh", func(c Config) bool { return c.Quantize == "int8" && c.Degrees().FSDP > 1 },
		"FSDP can't shard int8 weights; use nf4"},
	{"attention,precision", func(c Config) bool {
		return oneOf(c.Attention, "flash2", "flash3", "cudnn") && oneOf(c.Precision, "fp32", "tf32")
	}, "this kernel takes only fp16 and bf16; use a 16-bit precision, or sdpa"},
	{"optimizer_impl,accumulate", func(c Config) bool { return c.OptimizerImpl == "in-backward" && c.Accumulate > 1 },
		"a step inside backward frees each gradient at once, so none can accumulate"},
	{"optimizer_impl,clip_grad", func(c Config) bool { return c.OptimizerImpl == "in-backward" && c.ClipGrad },
		"clipping needs all gradients at once, and a step inside backward frees each as it comes"},
	{"optimizer_impl,mesh", func(c Config) bool { return c.OptimizerImpl == "in-backward" && c.Degrees().PP > 1 },
		"a pipeline accumulates gradients, and a step inside backward frees each at once"},
	{"optimizer,optimizer_impl", func(c Config) bool { return oneOf(c.Optimizer, "adafactor", "muon") && c.OptimizerImpl == "fused" },
		"PyTorch has no fused form of this optimizer"},
	{"framework,precision", func(c Config) bool {
		return c.Framework == "torchtune" && !oneOf(c.Precision, "", "bf16", "fp32", "tf32")
	},
		"torchtune has neither fp16 nor autocast; use bf16 or fp32"},
	{"framework,quantize", func(c Config) bool { return c.Framework == "torchtune" && c.Quantize == "int8" },
		"torchtune quantizes only to nf4"},
	{"framework,attention", func(c Config) bool { return c.Framework == "torchtune" && oneOf(c.Attention, "flash2", "flash3") },
		"torchtune runs SDPA, or FlexAttention on packed samples; use sdpa"},
	{"optimizer_impl,mesh", func(c Config) bool { return c.OptimizerImpl == "in-backward" && c.Degrees().Replicas() > 1 },
		"a step inside backward is modelled only without replicas; use fused"},
	{"optimizer,mesh", func(c Config) bool { return c.Optimizer == "muon" && (c.Degrees().FSDP > 1 || c.Degrees().TP > 1) },
		"Muon needs each matrix whole, and gathering them is not modelled; use dp"},
	{"optimizer,zero", func(c Config) bool { return oneOf(c.Optimizer, "muon", "adafactor") && c.Zero > 0 },
		"ZeRO's flat shards hide the matrices that this optimizer needs"},
	{"objective,loss", func(c Config) bool { return c.Objective == "dpo" && oneOf(c.Loss, "chunked", "fused") },
		"DPO is modelled on whole logits; use plain or no-upcast"},
	{"objective,mesh", func(c Config) bool { return c.Objective == "dpo" && (c.Degrees().PP > 1 || c.Degrees().TP > 1) },
		"TRL runs DPO only on replicas; use dp or fsdp"},
	{"loss,mesh", func(c Config) bool { return c.Loss == "fused" && c.Degrees().TP > 1 },
		"the fused loss needs the whole vocabulary, which tensor parallelism splits"},
	{"fp8,fp8_all_gather", func(c Config) bool { return c.FP8AllGather && c.FP8 != "tensorwise" },
		"only a weight with one scale can be gathered in FP8; use tensorwise"},
	{"fp8,quantize", func(c Config) bool { return c.FP8 != "" && c.quantized() }, "both replace the linear layers; give one of them"},
	{"fp8,precision", func(c Config) bool {
		return oneOf(c.FP8, "rowwise", "mxfp8") && oneOf(c.Precision, "fp16", "amp-fp16", "fp32", "tf32")
	}, "this recipe's matmuls give only bf16; use bf16 or amp-bf16"},
	{"framework,precision", func(c Config) bool { return c.Framework == "torchtitan" && oneOf(c.Precision, "fp16", "amp-fp16") },
		"torchtitan has no fp16; use amp-bf16"},
	{"compile,mesh", func(c Config) bool { return c.Compile == "cuda-graphs" && (c.Degrees().FSDP > 1 || c.Degrees().PP > 1) },
		"CUDA graphs need tensors that stay in place, and fsdp and pp move them; use --compile"},
	{"compile,offload", func(c Config) bool {
		return c.Compile == "cuda-graphs" && (c.Offloads("activations") || c.Offloads("parameters"))
	},
		"CUDA graphs need tensors that stay in place; use --compile"},
	{"ac,ac_reentrant", func(c Config) bool { return c.AC == "selective" && c.Reentrant() }, "PyTorch selects operators only without reentrancy"},
	{"zero", func(c Config) bool { return c.Zero == 3 }, "stage 3 is written as a mesh, such as fsdp=8"},
	{"zero,mesh", func(c Config) bool { return c.Zero > 0 && c.Degrees().FSDP > 1 }, "fsdp shards all that ZeRO does; give one of them"},
	{"zero,offload", func(c Config) bool { return c.Zero > 0 && c.Offloads("parameters") },
		"stages 1 and 2 keep whole weights on the GPU; offload the optimizer alone, or use fsdp in place of zero"},
	{"grad_sync,mesh", func(c Config) bool { return c.GradSync == "every" && c.Degrees().PP > 1 },
		"a pipeline reduces its gradients once, after the last micro-step"},
	{"grad_sync,wrapper", func(c Config) bool { return c.GradSync == "last" && c.Wrapper == "DataParallel" },
		"DataParallel sums its gradients in every backward pass; use ddp"},
	{"zero,optimizer_impl", func(c Config) bool { return c.Zero > 0 && c.OptimizerImpl == "in-backward" },
		"ZeRO updates flat shards once backward has ended"},
	{"wrapper,mesh", func(c Config) bool { return c.Wrapper == "DataParallel" && c.Degrees().GPUs() != c.Degrees().DP },
		"DataParallel only copies the whole model; use a mesh of dp alone"},
	{"wrapper,mesh", func(c Config) bool { return c.Wrapper == "DataParallel" && c.Degrees().DP > c.NodeSize() },
		"DataParallel is one process, so it stays within a node; use ddp"},
	{"wrapper", func(c Config) bool {
		return c.Wrapper == "DataParallel" && (c.Zero > 0 || c.Offloads("optimizer") || c.Offloads("parameters") || c.OptimizerImpl == "in-backward")
	}, "ZeRO, offloaded state and a step inside backward need a process for each GPU; use ddp"},
	{"offload", func(c Config) bool { return c.Offloads("none") && len(c.Offload) > 1 }, "none goes with nothing else"},
	{"offload,optimizer_impl", func(c Config) bool {
		return (c.Offloads("optimizer") || c.Offloads("parameters")) && c.OptimizerImpl == "in-backward"
	}, "the host's optimizer steps once backward has ended"},
}

// Check refuses a combination of options that no library runs, and says why. The
// options must be in their canonical spelling.
func (c Config) Check() error {
	for _, r := range rules {
		if !r.broken(c) {
			continue
		}
		var named []string
		for key := range strings.SplitSeq(r.keys, ",") {
			named = append(named, key+" "+c.Get(key))
		}
		return fmt.Errorf("%s: %s", strings.Join(named, " with "), r.reason)
	}
	return nil
}

func (c Config) quantized() bool { return c.Quantize != "" && c.Quantize != "none" }

func oneOf(value string, values ...string) bool { return slices.Contains(values, value) }
