package launch

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// What axolotl, LLaMA-Factory and TRL share: the TrainingArguments of transformers 5.17
// (training_args.py), and peft.

// trainerOptimizers gives the optimizer, and the implementation if it has several, for each
// name of OptimizerNames that we model.
var trainerOptimizers = map[string]string{
	"adamw_torch": "adamw foreach", "adamw_torch_fused": "adamw fused", "adamw_apex_fused": "adamw fused", "adamw_hf": "adamw loop",
	"adamw_bnb_8bit": "adamw-8bit", "adamw_8bit": "adamw-8bit", "adamw_torch_8bit": "adamw-8bit", "ao_adamw_8bit": "adamw-8bit",
	"paged_adamw_32bit": "paged-adamw", "paged_adamw_8bit": "paged-adamw-8bit",
	"adafactor": "adafactor loop", "sgd": "sgd foreach", "muon": "muon",
}

func (r *reader) readOptimizer(e entry) {
	name := strings.ToLower(e.word("adamw_torch_fused"))
	if known, ok := trainerOptimizers[name]; ok {
		r.setOptimizer(e, known)
	} else {
		r.refuse("optimizer", e, "this optimizer")
	}
	if name == "sgd" && !r.overridden("optimizer") {
		e.warn("SGD is predicted with momentum, which Trainer's lacks, so %s", needsLess)
	}
}

// setOptimizer takes a value of trainerOptimizers. Another optimizer, from a flag, keeps the
// implementation only if it has the same ones.
func (r *reader) setOptimizer(cause entry, value string) {
	name, implementation, _ := strings.Cut(value, " ")
	r.set("optimizer", name, cause)
	if !r.overridden("optimizer_impl") {
		r.Config.OptimizerImpl = ""
	}
	if chosen := r.Config.Optimizer; implementation != "" && (chosen == name || slices.Contains([]string{"adam", "adamw", "sgd"}, chosen)) {
		r.set("optimizer_impl", implementation, cause)
	}
}

func (r *reader) readClipping() {
	if norm := r.key("max_grad_norm"); norm.number(1) > 0 {
		r.set("clip_grad", "true", norm)
	}
}

// readTrainingArguments reads the keys that TRL and LLaMA-Factory hand to Trainer as they are.
func (r *reader) readTrainingArguments() {
	r.setCount("batch", r.key("per_device_train_batch_size"), 8)
	r.setCount("accumulate", r.key("gradient_accumulation_steps"), 1)
	r.readOptimizer(r.key("optim"))
	r.readClipping()
	backend, mode := r.key("torch_compile_backend"), r.key("torch_compile_mode")
	if on := r.key("torch_compile"); on.on() || backend.given() || mode.given() {
		r.compile(on.or(backend).or(mode), backend, mode)
	}
	if cache := r.key("use_cache"); cache.on() {
		r.set("kv_cache", "true", cache)
	}
	section{r: r, doc: r.main}.report([]gap{
		{keys: "auto_find_batch_size", what: "the search for a batch that fits", effect: "the real batch may be smaller"},
		{keys: "label_smoothing_factor", what: "Trainer's label smoothing", effect: needsMore},
		{keys: "use_cpu no_cuda", what: "training on the CPU"},
	})
}

// checkpoint turns on transformers' checkpointing of each layer.
func (r *reader) checkpoint(cause, reentrant entry, byDefault bool) {
	if r.set("ac", "full", cause); r.Config.AC != "none" {
		r.set("ac_reentrant", strconv.FormatBool(reentrant.switched(byDefault)), reentrant)
	}
}

func (r *reader) compile(cause, backend, mode entry) {
	if backend.given() && !backend.is("inductor") {
		r.refuse("compile", backend, "this back end of torch.compile")
	}
	cause.note("")
	if mode.note(""); mode.is("reduce-overhead", "max-autotune") {
		r.set("compile", "cuda-graphs", cause)
	} else {
		r.set("compile", "true", cause)
	}
}

// readFP8 is for the tools that hand FP8 to torchao through accelerate, whose recipe is tensorwise.
func (r *reader) readFP8() {
	gather, launcher := r.key("fp8_enable_fsdp_float8_all_gather"), r.accelerate.key("mixed_precision")
	if on := r.key("fp8"); on.on() || launcher.is("fp8") {
		r.set("fp8", "tensorwise", on.or(launcher))
		if gather.on() && r.Config.Degrees().FSDP > 1 && r.Config.Get("fp8") == "tensorwise" {
			r.set("fp8_all_gather", "true", gather)
		}
	}
}

// readAttention takes a value of attn_implementation.
func (r *reader) readAttention(e entry, name string) {
	switch {
	case name == "":
	case name == "eager", name == "sdpa":
		r.set("attention", name, e)
	case name == "flash_attention_3", strings.Contains(name, "flash-attn3"):
		r.set("attention", "flash3", e)
	case name == "flash_attention_2", strings.Contains(name, "flash-attn"):
		r.set("attention", "flash2", e)
	case name == "flex_attention", name == "xformers":
		if r.set("attention", "flash2", e); !r.overridden("attention") {
			e.warn("this kernel is predicted as FlashAttention 2, which needs as much memory and may be faster")
		}
	default:
		r.refuse("attention", e, "this attention kernel")
	}
}

// readAdapters sets LoRA's rank and dropout.
func (r *reader) readAdapters(rank entry, defaultRank int, dropout entry, defaultDropout float64) {
	r.setCount("lora", rank, defaultRank)
	// DPO's trainers turn every dropout off.
	if r.Config.Objective == "dpo" && (r.Tool != "trl" || r.key("disable_dropout").switched(true)) {
		return
	}
	if p := dropout.number(defaultDropout); p != 0 {
		r.set("lora_dropout", strconv.FormatFloat(p, 'f', -1, 64), dropout)
	}
}

// readTargets takes peft's target_modules: a list of names, or one regular expression.
func (r *reader) readTargets(e entry) {
	if !e.given() {
		return
	}
	if len(e.node.Content) > 0 || !strings.ContainsAny(e.word(""), `*|\([`) {
		r.set("lora_modules", strings.Join(e.list(), ","), e)
		return
	}
	var targets []string
	if pattern, err := regexp.Compile("^(?:" + shown(e.word("")) + ")$"); err == nil {
		for layer := range strings.FieldsSeq("self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj mlp.gate_proj mlp.up_proj mlp.down_proj") {
			if pattern.MatchString("model.layers.0."+layer) || pattern.MatchString("model.language_model.layers.0."+layer) {
				targets = append(targets, layer[strings.Index(layer, ".")+1:])
			}
		}
	}
	if targets == nil {
		r.refuse("lora_modules", e, "a pattern that matches no usual linear layer")
		return
	}
	r.set("lora_modules", strings.Join(targets, ","), e)
}

// fuse adds parts to a set of kernels. Liger's set also stands for the fused adapters of others.
func (r *reader) fuse(kernels, parts string, cause entry) {
	if r.Config.Kernels != "liger" {
		r.set("kernels", kernels, cause)
	}
	if !r.overridden("kernels") {
		r.add("fused_ops", parts, cause)
	}
}

// fuseLoss is for Liger's head and loss in one. DPO needs the logits, and goes without.
func (r *reader) fuseLoss(cause entry) {
	if r.Config.Objective != "dpo" && r.Config.Kernels == "liger" {
		r.fuse("liger", "loss", cause)
		r.set("loss", "fused", cause)
	}
}

// padToLongest is for Trainer's collators, whose mask has padding wherever two samples meet.
func (r *reader) padToLongest(limit entry) {
	r.unpadded(limit)
	r.maskPadding()
}

func (r *reader) maskPadding() {
	if r.Config.Batching != "packed" && (r.Config.Batch > 1 || r.Config.Objective == "dpo") {
		r.imply("padding_mask", "true")
	}
}

// halfType returns the 16-bit type that Trainer computes in, or "", and the key that says so.
func (r *reader) halfType(s sharding) (string, entry) {
	bf16, fp16, launcher := r.key("bf16"), r.key("fp16"), r.accelerate.key("mixed_precision")
	switch {
	case bf16.on():
		return "bf16", bf16
	case fp16.on():
		return "fp16", fp16
	case launcher.is("bf16", "fp16"):
		return strings.ToLower(launcher.word("")), launcher
	}
	return s.half, bf16
}

// setPrecision is given the type in which the tool loads the weights, and that of autocast
// or "". FSDP and DeepSpeed keep an fp32 copy of whatever they train.
func (r *reader) setPrecision(weights, half string, s sharding, cause entry) {
	half = cmp.Or(half, s.half)
	adapters, tf32 := r.Config.LoRA > 0, r.key("tf32")
	var precision string
	switch {
	case half == "" && weights == "fp32" && !tf32.is("auto") && tf32.on():
		precision = "tf32"
	case half == "":
		precision = weights
	case s.deepspeed && (!adapters || r.Config.Get("zero") != ""):
		precision = "amp-" + half
	case !s.deepspeed && weights == "fp32", !adapters && (s.fsdp && r.Config.Mesh != "" || r.Config.Degrees().FSDP > 1):
		precision = "amp-" + half
	case half == "bf16":
		precision = "bf16-amp"
	default:
		precision = "fp16"
	}
	if r.set("precision", precision, cause); adapters && s.deepspeed && precision == "amp-bf16" {
		r.imply("lora_dtype", "bf16") // DeepSpeed casts the whole model
	}
}

// trainerHarmless are the keys of TrainingArguments, and their like, that don't change a step.
const trainerHarmless = `*_dir *_steps *_strategy *_seed *_token *_tokens *_epochs *_per_epoch *_timeout *_workers *_rate *_lr *_lr_* *_revision
	adam_* data* ddp_* do_* eval_* *_eval *_eval_* hub_* log_* logging_* lr_* save_* warmup_* wandb_* mlflow_* comet_* swanlab_* trackio_* ray_*
	push_* include_* *template* *profile* accelerator_config accelerator_config.* fsdp_config fsdp_config.* fsdp_version parallelism_config.*
	deepspeed.* gradient_checkpointing_kwargs optim_args seed weight_decay report_to run_name project disable_tqdm debug local_rank
	resume_from_checkpoint load_best_model_at_end metric_for_best_model greater_is_better ignore_data_skip restore_* enable_jit_checkpoint
	remove_unused_columns label_names group_by_length length_column_name skip_memory_metrics prediction_loss_only neftune_noise_alpha
	average_tokens_across_devices trust_remote_code low_cpu_mem_usage early_stopping_* half_precision_backend fp16_* past_index tpu_*
	torchdynamo mp_parameters fsdp_min_num_params fsdp_transformer_layer_cls_to_wrap lora_alpha *use_rslora loraplus_* streaming _*`
