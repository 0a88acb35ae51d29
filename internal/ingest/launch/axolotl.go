package launch

import (
	"strconv"
	"strings"
)

const axolotlName = "axolotl"

// axolotl of July 2026: utils/schemas/ for the keys and their defaults, utils/config/__init__.py
// and loaders/model.py for the types, and core/builders/ for what reaches Trainer.
var axolotl = tool{
	name:  axolotlName,
	marks: "base_model micro_batch_size sequence_len",
	read:  (*reader).readAxolotl,
	harmless: trainerHarmless + ` strict model_type type_of_model tokenizer_* processor_* cls_model_config *datasets *_dataset *_prepared_path
		special_tokens tokens added_tokens_overrides default_system_message val_set_size train_on_inputs sample_packing_* *_watchdog_* cosine_*
		use_wandb use_mlflow use_comet use_tensorboard use_ray use_otel_metrics use_swanlab otel_* resources_per_worker hf_* auto_resume_* is_* total_* bench_*
		resize_token_embeddings_to_32x mean_resizing_embeddings shrink_embeddings reinit_weights embeddings_skip_upcast pad_to_multiple_of
		min_sample_len max_prompt_len curriculum_sampling multipack_real_batches pretrain* streaming_* shuffle_* num_dataset_* preprocess_*
		flex_attn_compile_kwargs torch_compile_options liger_layer_norm liger_rms_norm_gated lora_embedding_kernel lora_fan_in_fan_out lora_alpha_pattern
		peft_init_lora_weights peft_ensure_weight_tying peft_layers_pattern qlora_sharded_model_loading lora_on_cpu merge_* relora* jagged_* generat* num_generation_*
		rl_beta dpo_label_smoothing dpo_use_weighting dpo_loss_* fsdp_final_state_dict_type device device_map world_size ddp max_memory gpu_memory_limit
		experimental_skip_move_to_device freeze_mm_modules image_* heads_k_stride ring_attn_func chunked_cross_entropy_num_chunks
		model_config.output_router_logits model_config.router_aux_loss_coef overrides_of_model_config.output_router_logits bnb_config_kwargs.* lm_eval_*`,
	levers: levers{
		batch: "micro_batch_size", accumulate: "gradient_accumulation_steps", seq: "sequence_len",
		checkpoints:  "gradient_checkpointing: true",
		loss:         "plugins: [axolotl.integrations.liger.LigerPlugin]; liger_fused_linear_cross_entropy: true",
		attention:    "attn_implementation: flash_attention_2",
		offload:      "gradient_checkpointing: true; activation_offloading: hidden_states",
		optimizer:    "optimizer: paged_adamw_8bit",
		syncEach:     syncEachBatch,
		lora:         "adapter: lora; lora_r: 16; lora_alpha: 32; lora_target_linear: true",
		quantize:     "adapter: qlora; load_in_4bit: true",
		stateOffload: "fsdp_config.offload_params fsdp_config.fsdp_offload_params: true",
		shard:        "fsdp_version: 2; fsdp_config.auto_wrap_policy: TRANSFORMER_BASED_WRAP",
	},
}

var axolotlGaps = []gap{
	{keys: "gptq", what: "GPTQ", option: "quantize"},
	{keys: "model_quantization_config use_onebitllms", what: "this quantization", option: "quantize"},
	{keys: "quantize_moe_experts", what: "quantizing stacked experts", effect: needsLess + "; --transformers 4.46 comes close"},
	{keys: "qat", what: "quantization-aware training"},
	{keys: "reward_model process_reward_model", what: "training a reward model"},
	{keys: "kd_trainer", what: "distillation"},
	{keys: "trainer_cls", what: "a trainer of your own", effect: differs},
	{keys: "lora_modules_to_save peft_trainable_token_indices", what: "training whole layers beside the adapters", effect: needsMore},
	{keys: "peft_use_dora", what: "DoRA", effect: needsMore},
	{keys: "lora_target_parameters lora_rank_pattern peft_layers_to_transform peft_layer_replication peft", what: "this choice of adapters", effect: differs},
	{keys: "unfrozen_parameters lisa_n_layers spectrum_top_fraction", what: "freezing some parameters", effect: needsLess},
	{keys: "tiled_mlp layer_offloading", what: "this way to save memory", effect: needsLess},
	{keys: "selective_checkpointing fp32_norms", what: "this", effect: "the real step needs more memory"},
	{keys: "precompute_ref_log_probs dpo_use_liger_kernel dpo_padding_free", what: "this form of DPO", effect: "the real step needs less memory and time"},
	{keys: "flash_attn_cross_entropy flash_attn_fuse_mlp fused_attn_kernel use_kernels experts_implementation deepcompile", what: "this kernel", effect: differs},
	{keys: "unsloth_lora_mlp unsloth_lora_qkv unsloth_lora_o unsloth_cross_entropy_loss unsloth_rms_norm unsloth_rope", what: "this key of an older axolotl", effect: differs},
	{keys: "auto_find_batch_size", what: "the search for a batch that fits", effect: "the real batch may be smaller"},
}

func (r *reader) readAxolotl() {
	weights := r.key("base_model")
	r.readCheckpoint(weights)
	r.readModel(r.key("base_model_config").or(weights))
	section{r: r, doc: r.main}.report(axolotlGaps)
	r.key("model_config.output_router_logits", "overrides_of_model_config.output_router_logits") // so that other overrides are named
	if rl := r.key("rl"); rl.is("dpo", "ipo") {
		rl.note("")
		r.set("objective", "dpo", rl)
	} else if rl.active() {
		r.refuse("objective", rl, "this objective")
	}
	micro, accumulate, limit := r.key("micro_batch_size"), r.key("gradient_accumulation_steps"), r.key("sequence_len")
	r.setCount("batch", micro, 1)
	r.setCount("seq", limit, 512)
	if total := r.key("batch_size"); total.given() && !accumulate.given() {
		r.set("accumulate", strconv.Itoa(total.count(1)/micro.count(1)), total)
	} else {
		r.setCount("accumulate", accumulate, 1)
	}
	if packing, pad := r.key("sample_packing", "batch_flattening"), r.key("pad_to_sequence_len"); packing.is("auto") || packing.on() {
		r.set("batching", "packed", packing)
	} else if pad.on() {
		r.set("batching", "padded", pad)
		r.imply("padding_mask", "true")
	} else {
		r.padToLongest(limit)
	}
	r.axolotlAdapters()
	r.axolotlAttention()
	r.axolotlCheckpoints()
	r.readOptimizer(r.key("optimizer"))
	r.readClipping()

	own := degrees{tp: r.key("tensor_parallel_size").degree(), cp: r.key("context_parallel_size", "sequence_parallel_degree").degree()}
	if replicas := r.key("dp_replicate_size"); replicas.degree() > 1 {
		own.dp = replicas.degree()
	}
	if shards := r.key("dp_shard_size"); shards.given() {
		own.fsdp = shards.degree()
	}
	fsdp := r.key("fsdp")
	if !fsdp.active() {
		fsdp = r.key("fsdp_config")
	}
	s := r.spread(own, fsdp)
	r.axolotlPrecision(s)
	r.axolotlKernels()
	r.axolotlFusedAdapters(s)
	backend, mode := r.key("torch_compile_backend"), r.key("torch_compile_mode")
	if on := r.key("torch_compile"); on.is("auto") || on.on() {
		r.compile(on, backend, mode)
	}
	r.readFP8()
	r.imply("allocator", "expandable") // cli/main.py
}

func (r *reader) axolotlAdapters() {
	adapter, four, eight := r.key("adapter"), r.key("load_in_4bit"), r.key("load_in_8bit")
	rank, dropout, linear := r.key("lora_r"), r.key("lora_dropout"), r.key("lora_target_linear")
	targets, upcast := r.key("lora_target_modules"), r.key("peft_autocast_adapter_dtype")
	if !adapter.active() {
		for _, stray := range []entry{four, eight, rank} {
			if stray.active() && !r.overridden("lora") {
				stray.warn("no adapter is named, so the whole model is taken to train unquantized; add adapter: lora or qlora")
				break
			}
		}
		return
	}
	if adapter.note(""); !adapter.is("lora", "qlora") {
		r.refuse("lora", adapter, "this kind of adapter")
	}
	if !rank.given() && !r.overridden("lora") {
		rank.fail("the adapters have no rank; add this key, or give --lora")
	}
	switch {
	case adapter.is("qlora"):
		if r.set("quantize", "nf4", four.or(adapter)); !four.on() {
			adapter.warn("4-bit weights are predicted; axolotl won't start without load_in_4bit: true")
		}
	case eight.on():
		r.set("quantize", "int8", eight)
	case four.on() && !r.overridden("quantize"):
		four.warn("axolotl quantizes to 4 bits only with adapter: qlora, so the weights keep 16")
	}
	r.readAdapters(rank, 8, dropout, 0)
	if linear.on() {
		r.set("lora_modules", "all-linear", linear)
	} else {
		r.readTargets(targets)
	}
	if upcast.given() && !upcast.on() {
		r.set("lora_dtype", "bf16", upcast)
	}
}

func (r *reader) axolotlAttention() {
	chosen := r.key("attn_implementation")
	name := chosen.word("")
	for _, older := range [][2]string{
		{"xformers_attention", "xformers"}, {"sage_attention", "sage"}, {"flex_attention", "flex_attention"},
		{"flash_attention", "flash_attention_2"}, {"sdp_attention", "sdpa"}, {"eager_attention", "eager"},
	} {
		if e := r.key(older[0]); name == "" && e.on() {
			chosen, name = e, older[1]
		}
	}
	r.readAttention(chosen, name)
}

func (r *reader) axolotlCheckpoints() {
	checkpoints, offload := r.key("gradient_checkpointing"), r.key("activation_offloading")
	older := checkpoints.is("offload", "offload_disk", "unsloth")
	if older {
		offload = checkpoints
	}
	on := older || checkpoints.switched(false)
	if offload.active() {
		offload.note("")
		r.add("offload", "activations", offload)
		// Offloading turns the Trainer's checkpointing off, but the model loader has set up its own:
		// in _configure_embedding_dtypes with adapters, and in _apply_activation_checkpointing without.
		on = on || offload.is("hidden_states")
	}
	if offload.is("disk", "offload_disk") {
		offload.warn("offload to disk is predicted as offload to the host's memory, so the real step is slower")
	}
	if on {
		r.checkpoint(checkpoints, r.key("gradient_checkpointing_kwargs.use_reentrant"), !r.main.hasAny("gradient_checkpointing_kwargs unfrozen_parameters rl"))
	}
}

func (r *reader) axolotlPrecision(s sharding) {
	bf16, fp16, pure16 := r.key("bf16"), r.key("fp16"), r.key("float16")
	bfloat16, _ := r.key("bfloat16"), r.key("float32") // which is what remains
	weights, half, cause := "fp32", "", bf16
	switch auto := !bf16.given() || bf16.is("auto"); {
	case auto && !fp16.on(), !auto && !bf16.is("full") && bf16.on(), bfloat16.on():
		bf16.note("auto")
		weights, half = "bf16", "bf16"
	case bf16.is("full"):
		bf16.note("")
		weights = "bf16"
	case fp16.on():
		weights, half, cause = "fp16", "fp16", fp16
	case pure16.on():
		weights, cause = "fp16", pure16
	}
	r.setPrecision(weights, half, s, cause)
	if c := r.Config; c.LoRA == 0 && c.Precision == "bf16-amp" && !strings.HasPrefix(c.Attention, "flash") && !r.key("cut_cross_entropy").active() {
		r.Warnings = append(r.Warnings, r.File+": without FlashAttention or adapters axolotl keeps embedding, head and norms in fp32. That is not modelled, so the real step needs more memory")
	}
}

func (r *reader) axolotlKernels() {
	plugins := r.key("plugins")
	for _, plugin := range plugins.list() {
		known := func(part string) bool { return strings.Contains(plugin, part) }
		if !known("LigerPlugin") && !known("CutCrossEntropy") && !known("LMEval") && !known("SwanLab") {
			plugins.warn("%s is not modelled, so %s", shown(plugin), differs)
		}
	}
	loaded := func(name string) bool { return strings.Contains(strings.Join(plugins.list(), " "), name) }
	for _, part := range [][2]string{
		{"liger_rms_norm", "norm"}, {"liger_rope", "rope"}, {"liger_glu_activation", "mlp"}, {"liger_swiglu", "mlp"},
		{"liger_cross_entropy", "loss"}, {"liger_fused_linear_cross_entropy", "head"},
	} {
		switch e := r.key(part[0]); {
		case !e.on():
		case !loaded("LigerPlugin"):
			e.warn("this has no effect without axolotl.integrations.liger.LigerPlugin among the plugins")
		case part[1] == "head" && r.Config.Objective != "dpo":
			r.set("kernels", "liger", e)
			r.fuseLoss(e)
		case part[1] != "head":
			r.fuse("liger", part[1], e)
		}
	}
	cut, chunked := r.key("cut_cross_entropy"), r.key("chunked_cross_entropy")
	if !loaded("CutCrossEntropy") && cut.on() {
		cut.warn("this has no effect without axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin among the plugins")
	}
	switch {
	case r.Config.Objective == "dpo":
	case loaded("CutCrossEntropy") && cut.switched(true):
		r.set("loss", "fused", cut)
	case chunked.on():
		r.set("loss", "chunked", chunked)
	}
}

// axolotlFusedAdapters follows check_auto_enable_lora_kernels. The kernels come from Unsloth's.
func (r *reader) axolotlFusedAdapters(s sharding) {
	mlp, qkv, o := r.key("lora_mlp_kernel"), r.key("lora_qkv_kernel"), r.key("lora_o_kernel")
	unasked := !mlp.given() && !qkv.given() && !o.given() && !r.key("lora_embedding_kernel").given() && r.Config.Objective != "dpo" &&
		r.Config.Quantize != "int8" && !r.key("trust_remote_code").active() && (!s.fsdp || s.fsdpVersion == 2 || r.Config.Mesh == "")
	if r.Config.LoRA > 0 && (unasked && mlp.switched(true) || mlp.on() || qkv.on() || o.on()) {
		r.fuse("unsloth", "lora", mlp)
		if unasked || mlp.on() {
			r.fuse("unsloth", "mlp", mlp)
		}
	}
}
