package graph

import (
	"slices"
	"strings"

	"github.com/stepcast/stepcast/internal/names"
)

// Config holds the options that a graph is built with. A zero field is unset,
// and takes its default when the graph is built. The JSON keys are also the
// columns of a steps table and, with dashes, the command line's flags.
//
// A field and its tags are the whole definition of an option; [Option] says what
// the tags mean.
type Config struct {
	Task          string   `json:"task,omitempty" values:"train,eval" default:"train" topic:"step" help:"{TASK} is train, or eval: one forward pass without gradients"`
	Batch         int      `json:"batch,omitempty" default:"2" topic:"step" help:"{N} samples in one micro-step"`
	Seq           int      `json:"seq,omitempty" default:"128" topic:"step" help:"{N} tokens in one sample"`
	Image         int      `json:"image,omitempty" default:"224" topic:"step" help:"side of an image in {PIXELS}"`
	Precision     string   `json:"precision,omitempty" values:"fp16,fp32,amp-fp16,tf32,bf16,amp-bf16,bf16-amp" aliases:"FP=fp32,HP=fp16,MP=amp-fp16" default:"fp16" topic:"step" help:"{TYPE} is fp16 (HP), bf16, fp32 (FP), tf32, amp-fp16 (MP), amp-bf16, or bf16-amp: bf16 weights under autocast"`
	Attention     string   `json:"attention,omitempty" values:"auto,sdpa,eager,flash2,flash3,cudnn" default:"auto" topic:"kernels" help:"{KIND} is auto (what the library picks), sdpa, eager, flash2, flash3 or cudnn"`
	Optimizer     string   `json:"optimizer,omitempty" values:"adam,adamw,sgd,none,adamw-8bit,paged-adamw,paged-adamw-8bit,adafactor,muon" default:"adam" needs:"training" topic:"optimizer" help:"{NAME} is adam, adamw, sgd (with momentum), adamw-8bit, paged-adamw, paged-adamw-8bit, adafactor, muon or none"`
	OptimizerImpl string   `json:"optimizer_impl,omitempty" values:"foreach,fused,loop,in-backward" default:"foreach" needs:"training" topic:"optimizer" help:"{KIND} is foreach, fused, loop, or in-backward: each parameter steps once its gradient is ready"`
	AC            string   `json:"ac,omitempty" values:"none,full,auto,selective,attention" syntax:"ac" default:"none" needs:"training" topic:"memory" help:"activation checkpointing: {HOW} is none, full, selective (keeps attention and every second matmul), every-N (blocks), attention (its core alone), or auto: the least that fits"`
	ACModules     []string `json:"ac_modules,omitempty" needs:"training,checkpoints" topic:"memory" help:"{CLASSES} or paths to checkpoint, with commas, in place of the model's default set"`
	Transformers  string   `json:"transformers,omitempty" syntax:"transformers" default:"5" topic:"software" help:"whose model code to follow: {VERSION} is 5 or 4.46"`
	Torch         string   `json:"torch,omitempty" syntax:"torch" default:"2.13" topic:"software" help:"PyTorch {VERSION} whose choice of kernels to follow"`
	KVCache       bool     `json:"kv_cache,omitempty" topic:"memory" help:"keep keys and values, as use_cache=True does"`
	Allocator     string   `json:"allocator,omitempty" values:"default,expandable" by:"pass" topic:"memory" help:"{KIND} is default, or expandable as under PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"`
	ClipGrad      bool     `json:"clip_grad,omitempty" needs:"training" topic:"optimizer" help:"clip gradients by their global norm"`
	ChannelsLast  bool     `json:"channels_last,omitempty" topic:"kernels" help:"lay images and convolution weights out as NHWC"`
	Accumulate    int      `json:"accumulate,omitempty" max:"65536" default:"1" needs:"training" by:"pass" topic:"step" help:"{N} micro-steps in one optimizer step"`
	LoRA          int      `json:"lora,omitempty" topic:"fine-tuning" help:"freeze the model, and train adapters of this {RANK}"`
	LoRAModules   []string `json:"lora_modules,omitempty" needs:"adapters" topic:"fine-tuning" help:"{NAMES} of the linear layers to adapt, with commas, or all-linear (default: query and value)"`
	EMA           bool     `json:"ema,omitempty" needs:"training" topic:"optimizer" help:"keep a moving average of the trained weights"`

	Framework   string   `json:"framework,omitempty" values:"transformers,torchtune,torchtitan,megatron" topic:"software" help:"whose model code and training loop: {NAME} is transformers, torchtune, megatron or torchtitan (default transformers)"`
	Kernels     string   `json:"kernels,omitempty" values:"torch,liger,unsloth,te" topic:"kernels" help:"whose fused kernels: {NAME} is torch, liger, unsloth or te: Transformer Engine (default torch)"`
	FusedOps    []string `json:"fused_ops,omitempty" values:"norm,rope,mlp,loss,lora,linear" needs:"kernels" topic:"kernels" help:"{PARTS} that those kernels replace, with commas: norm, rope, mlp, loss, lora, linear (default all that they offer)"`
	Loss        string   `json:"loss,omitempty" values:"plain,no-upcast,chunked,fused" needs:"training" topic:"memory" help:"{KIND} is plain (on an fp32 copy of the logits), no-upcast, chunked, or fused with the head (default the framework's own)"`
	Quantize    string   `json:"quantize,omitempty" values:"none,nf4,int8" topic:"fine-tuning" help:"{TYPE} of the frozen linear weights: none, nf4 or int8 (default none)"`
	LoRADropout float64  `json:"lora_dropout,omitempty" min:"0" max:"0.99" needs:"training,adapters" topic:"fine-tuning" help:"drop the adapters' inputs with probability {P}"`
	LoRADType   string   `json:"lora_dtype,omitempty" values:"fp32,bf16" needs:"adapters" topic:"fine-tuning" help:"{TYPE} of the adapters: fp32 or bf16 (default the framework's own)"`
	Objective   string   `json:"objective,omitempty" values:"sft,dpo" needs:"training" topic:"fine-tuning" help:"{NAME} is sft (the model's own loss), or dpo: a sample is a pair, with a reference pass (default sft)"`
	Batching    string   `json:"batching,omitempty" values:"padded,longest,packed" topic:"step" help:"{HOW} samples fill a batch: padded to seq, padded to the longest, or packed (default padded)"`
	Document    int      `json:"document,omitempty" needs:"packing" topic:"step" help:"{N} tokens in the packed document of a typical token (default from lengths, or else 512)"`
	ACReentrant *bool    `json:"ac_reentrant,omitempty" values:"true,false" needs:"training,checkpoints" topic:"memory" help:"checkpoint as use_reentrant=True does, which recomputes each module to its end (default: in Megatron, and for LoRA under FSDP 1 with autocast in transformers 4.46)"`
	PaddingMask bool     `json:"padding_mask,omitempty" topic:"step" help:"the model gets an attention mask with padding in it"`
	Lengths     string   `json:"lengths,omitempty" topic:"step" help:"a {FILE} of the samples' token counts, one a line, or the counts with commas: time is then a typical batch's, and memory the worst one's"`
	Offload     []string `json:"offload,omitempty" values:"none,activations,optimizer,parameters" needs:"training" by:"pass" topic:"memory" help:"{WHAT} to keep in the host's memory, with commas: activations, optimizer, parameters (default none)"`

	Compile      string `json:"compile,omitempty" values:"true,cuda-graphs" aliases:"false=,off=" by:"pass" topic:"kernels" help:"run under torch.compile; --compile=cuda-graphs is its mode reduce-overhead"`
	CompileScope string `json:"compile_scope,omitempty" values:"model,blocks,model+loss,blocks+loss" needs:"compiled" by:"pass" topic:"kernels" help:"{WHAT} is compiled: model, blocks (each on its own), model+loss or blocks+loss (default the framework's own)"`
	FP8          string `json:"fp8,omitempty" values:"tensorwise,rowwise,mxfp8" aliases:"false=,off=" topic:"kernels" help:"multiply in FP8 in the linear layers, as torchao does: {RECIPE} is tensorwise, rowwise or mxfp8 (default off)"`
	FP8AllGather bool   `json:"fp8_all_gather,omitempty" needs:"fp8,shards" topic:"many GPUs" help:"FSDP gathers those layers' weights in FP8"`

	Mesh        string  `json:"mesh,omitempty" syntax:"mesh" by:"pass" topic:"many GPUs" help:"{DEGREES} of dp, fsdp, tp, cp, ep and pp, with commas, as in fsdp=8,tp=2 (default one GPU)"`
	Schedule    string  `json:"schedule,omitempty" values:"1f1b,gpipe,interleaved" needs:"pipeline" by:"pass" topic:"many GPUs" help:"order of a pipeline's micro-steps: {NAME} is 1f1b, gpipe or interleaved (default 1f1b)"`
	GPUsPerNode int     `json:"gpus_per_node,omitempty" needs:"mesh" by:"pass" topic:"many GPUs" help:"{N} GPUs in one node (default 8, or the GPU's NVLink domain)"`
	NetworkGbps float64 `json:"network_gbps,omitempty" min:"0.001" needs:"mesh" by:"pass" topic:"many GPUs" help:"one node's bandwidth to the others in {GBPS} (default that of the GPU's usual cluster)"`
	ReduceDType string  `json:"reduce_dtype,omitempty" values:"fp32,bf16,fp16" needs:"training,replicas" by:"pass" topic:"many GPUs" help:"{TYPE} in which gradients cross GPUs: fp32, bf16 or fp16 (default as they are computed)"`
	Wrapper     string  `json:"wrapper,omitempty" values:"ddp,DataParallel" needs:"replicas" by:"pass" topic:"many GPUs" help:"how dp is run: {NAME} is ddp, or DataParallel from one process (default ddp)"`
	FSDPEnds    string  `json:"fsdp_ends,omitempty" values:"root,apart" needs:"training,shards" by:"pass" topic:"many GPUs" help:"{WHERE} FSDP keeps the embedding and the head: in the root, or apart in groups of their own (default the framework's own)"`
	FSDPVersion string  `json:"fsdp_version,omitempty" values:"1,2" needs:"training,shards" by:"pass" topic:"many GPUs" help:"{N} is 1 (FullyShardedDataParallel) or 2 (fully_shard) (default 2, but 1 for transformers before PyTorch 2.6)"`
	Zero        int     `json:"zero,omitempty" min:"0" max:"3" needs:"training" by:"pass" topic:"many GPUs" help:"ZeRO {STAGE} over dp: 1 shards the optimizer's state, and 2 the gradients too. Stage 3 is fsdp"`
	GradSync    string  `json:"grad_sync,omitempty" values:"every,last" needs:"training,replicas" by:"pass" topic:"many GPUs" help:"{WHEN} gradients are reduced: at every micro-step, or the last (default last, but every for fsdp and zero 2)"`

	SequenceParallel bool   `json:"sequence_parallel,omitempty" needs:"tp" topic:"many GPUs" help:"split norms and residuals along the sequence over the tp ranks"`
	TPOverlap        bool   `json:"tp_overlap,omitempty" needs:"tp" by:"pass" topic:"many GPUs" help:"run tp's collectives beside the matmuls"`
	CPComm           string `json:"cp_comm,omitempty" values:"ring,all-gather,all-to-all" needs:"cp" topic:"many GPUs" help:"{HOW} the cp ranks share keys and values: ring, all-gather or all-to-all (default the framework's own)"`
	VirtualStages    int    `json:"virtual_stages,omitempty" max:"128" needs:"pipeline" by:"pass" topic:"many GPUs" help:"{N} chunks of layers on each rank of an interleaved pipeline (default 2)"`
	DPOverlap        *bool  `json:"dp_overlap,omitempty" values:"true,false" needs:"training,replicas" by:"pass" topic:"many GPUs" help:"reduce gradients and gather weights beside compute; on unless set to false"`

	PowerWatts float64 `json:"power_watts,omitempty" by:"pass" topic:"hardware" help:"the GPU's power limit in {WATTS}, as nvidia-smi -pl sets it (default the board's own)"`
	ClockMHz   float64 `json:"clock_mhz,omitempty" by:"pass" topic:"hardware" help:"the clock in {MHZ} at which the GPU's SMs are locked, as by nvidia-smi -lgc (default their highest)"`
}

// Set parses value into the option that key names, and stores it in its
// canonical spelling: "MP" becomes "amp-fp16". Letter case doesn't matter.
func (c *Config) Set(key, value string) error {
	o := optionNamed(key)
	if o == nil {
		found, err := names.Find("option", strings.ReplaceAll(key, "-", "_"), ConfigKeys())
		if err != nil {
			return err
		}
		o = optionNamed(found)
	}
	return o.set(c, strings.TrimSpace(value))
}

// Get returns the option that key names as [Config.Set] reads it, or "" if the
// option is unset or unknown.
func (c Config) Get(key string) string {
	if o := optionNamed(key); o != nil {
		return o.get(&c)
	}
	return ""
}

// Canonical checks the options that are set, and returns them in their
// canonical spelling.
func (c Config) Canonical() (Config, error) {
	for i := range options {
		if value := options[i].get(&c); value != "" {
			if err := options[i].set(&c, value); err != nil {
				return Config{}, err
			}
		}
	}
	return c, nil
}

// Over returns c with each unset option taken from base.
func (c Config) Over(base Config) Config {
	for i := range options {
		if o := &options[i]; !o.isSet(&c) {
			o.field(&c).Set(o.field(&base))
		}
	}
	return c
}

// Filter returns c with only the options that keep accepts. It is asked about
// those that are set.
func (c Config) Filter(keep func(Option) bool) Config {
	for i := range options {
		if o := &options[i]; o.isSet(&c) && !keep(*o) {
			o.field(&c).SetZero()
		}
	}
	return c
}

// DefaultConfig returns the defaults that hold unless a model has its own.
func DefaultConfig() Config { return defaults }

// ConfigKeys returns the names of the options, in the order of [Config].
func ConfigKeys() []string {
	keys := make([]string, len(options))
	for i := range options {
		keys[i] = options[i].Key
	}
	return keys
}

// AutocastDType returns the 16-bit type in which mixed precision computes with fp32
// weights, or 0 without it. The weights of bf16-amp aren't fp32, so it has none.
func (c Config) AutocastDType() DType {
	switch c.Precision {
	case "amp-fp16":
		return Float16
	case "amp-bf16":
		return BFloat16
	}
	return 0
}

// Offloads reports whether activations, optimizer or parameters are kept in the host's memory.
func (c Config) Offloads(what string) bool { return slices.Contains(c.Offload, what) }

// Reentrant reports whether checkpoints run as with use_reentrant=True.
func (c Config) Reentrant() bool { return c.ACReentrant != nil && *c.ACReentrant }

// OverlapsDP reports whether gradients are reduced and weights gathered beside compute.
func (c Config) OverlapsDP() bool { return c.DPOverlap == nil || *c.DPOverlap }
