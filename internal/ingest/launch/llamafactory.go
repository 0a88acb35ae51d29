package launch

import "cmp"

// LLaMA-Factory of August 2026: hparams/ for the keys and their defaults, model/adapter.py for
// the types, and model/model_utils/ for attention, quantization and Liger.
var llamaFactory = tool{
	name:    "llama-factory",
	lacksTP: true,
	marks: `stage finetuning_type cutoff_len template lora_rank lora_target dataset_dir quantization_bit flash_attn pure_bf16
		enable_liger_kernel use_unsloth neat_packing disable_gradient_checkpointing`,
	read: (*reader).readLLaMAFactory,
	harmless: trainerHarmless + ` adapter_* use_fast_tokenizer resize_vocab *_special_tokens* rope_scaling moe_aux_loss_coef use_reentrant_gc
		gradient_checkpointing train_from_scratch infer_* offload_folder use_kv_cache use_swanlab print_param_status quantization_type double_quantization
		quantization_device_map image_* video_* audio_* crop_to_patches export_* vllm_* sglang_* pissa_* create_new_adapter pref_beta pref_ftx
		pref_bco_weight dpo_label_smoothing ld_alpha ref_model_adapters freeze_vision_tower freeze_multi_modal_projector compute_accuracy disable_shuffling
		plot_loss train_on_prompt mask_history buffer_size interleave_probs overwrite_cache preprocessing_* max_samples ignore_pad_token_for_loss val_size
		tool_format default_system *_thinking tokenized_path master_* fp8_backend predict_with_generate generation_* placement_strategy resources_per_worker
		freeze_trainable_* freeze_extra_modules galore_* apollo_* badam_*`,
	levers: levers{
		batch: "per_device_train_batch_size", accumulate: "gradient_accumulation_steps", seq: "cutoff_len",
		checkpoints:  "disable_gradient_checkpointing: false",
		loss:         "enable_liger_kernel: true",
		attention:    "flash_attn: fa2",
		offload:      "use_unsloth_gc: true",
		optimizer:    "optim: paged_adamw_8bit",
		halfWeights:  "pure_bf16: true",
		syncEach:     syncEachBatch,
		lora:         "finetuning_type: lora",
		quantize:     "quantization_bit: 4",
		stateOffload: "fsdp_config.cpu_offload: true",
		shard:        "fsdp: full_shard auto_wrap",
	},
}

var llamaFactoryGaps = []gap{
	{keys: "use_galore use_apollo use_badam use_adam_mini", what: "this optimizer", option: "optimizer"},
	{keys: "use_mca use_megatron_bridge use_hyper_parallel use_kt", what: "this training back end"},
	{keys: "mixture_of_depths use_llama_pro freeze_language_model", what: "this change to the model"},
	{keys: "additional_target", what: "training whole layers beside the adapters", effect: needsMore},
	{keys: "use_dora", what: "DoRA", effect: needsMore},
	{keys: "upcast_layernorm upcast_lmhead_output", what: "this cast to fp32", effect: needsMore},
	{keys: "use_dft_loss use_asft_loss use_eaft_loss", what: "this loss", effect: needsMore},
	{keys: "ref_model ref_model_quantization_bit", what: "a reference model other than the trained one", effect: differs},
	{keys: "shift_attn use_v1_kernels", what: "this kernel", effect: differs},
}

func (r *reader) readLLaMAFactory() {
	model := r.key("model_name_or_path")
	r.readCheckpoint(model)
	r.readModel(model)
	section{r: r, doc: r.main}.report(llamaFactoryGaps)
	if train := r.key("do_train"); !train.active() && (train.given() || r.main.hasAny("export_dir infer_backend do_predict")) {
		train.fail("the file trains nothing")
	}
	stage, pairs := r.key("stage"), r.key("pref_loss")
	switch stage.choice("sft", "pt", "sft", "rm", "ppo", "dpo", "kto") {
	case "pt", "sft":
	case "dpo":
		if r.set("objective", "dpo", stage); pairs.is("orpo", "simpo") {
			pairs.warn("this loss is predicted as DPO's, but has no reference pass, so the real step needs less memory and time")
		}
	default:
		r.refuse("objective", stage, "this objective")
	}
	r.readTrainingArguments()
	if muon := r.key("use_muon"); muon.on() {
		r.setOptimizer(muon, "muon")
	}
	limit, neat, packing := r.key("cutoff_len"), r.key("neat_packing"), r.key("packing")
	r.setCount("seq", limit, 2048)
	switch {
	case neat.on():
		r.set("batching", "packed", neat)
	case packing.on() || stage.is("pt") && !packing.given(): // full rows, with attention across their documents
		r.set("batching", "padded", packing)
	default:
		r.padToLongest(limit)
	}
	r.llamaFactoryAdapters()
	attention := r.key("flash_attn")
	kernels := map[string]string{"disabled": "eager", "sdpa": "sdpa", "fa2": "flash_attention_2", "fa3": "flash_attention_3"}
	r.readAttention(attention, kernels[attention.choice("auto", "auto", "disabled", "sdpa", "fa2", "fa3")])
	r.llamaFactoryMemory()

	s := r.spread(degrees{}, r.key("fsdp"))
	half, cause := r.halfType(s)
	pure := r.key("pure_bf16")
	weights := cmp.Or(half, "bf16") // without a type, that of the checkpoint
	switch {
	case pure.on() && r.Config.LoRA > 0:
		weights = "bf16"
		r.set("lora_dtype", "bf16", pure)
	case pure.on():
		weights = "bf16"
	case r.Config.LoRA == 0: // whatever trains is cast to fp32
		weights = "fp32"
	}
	r.setPrecision(weights, half, s, cause)
	r.readFP8()
	if r.Config.Mesh != "" && r.accelerate.doc == nil {
		r.imply("allocator", "expandable") // launcher.py, where it starts torchrun
	}
}

func (r *reader) llamaFactoryAdapters() {
	kind, bits, method := r.key("finetuning_type"), r.key("quantization_bit"), r.key("quantization_method")
	rank, dropout, targets := r.key("lora_rank"), r.key("lora_dropout"), r.key("lora_target")
	switch kind.choice("lora", "lora", "full", "freeze", "oft") {
	case "lora":
		r.readAdapters(rank, 8, dropout, 0)
		if targets.note("all"); !targets.given() || targets.is("all") {
			r.set("lora_modules", "all-linear", targets)
		} else {
			r.readTargets(targets)
		}
	case "freeze", "oft":
		r.refuse("lora", kind, "this kind of fine-tuning")
	}
	switch {
	case method.given() && !method.is("bnb", "bitsandbytes") && (bits.active() || !method.is("hqq", "eetq")):
		r.refuse("quantize", method, "this quantization")
	case bits.active() && bits.choice("", "4", "8") == "4":
		r.set("quantize", "nf4", bits)
	case bits.active():
		r.set("quantize", "int8", bits)
	}
}

func (r *reader) llamaFactoryMemory() {
	if off := r.key("disable_gradient_checkpointing"); !off.switched(false) {
		r.checkpoint(off, r.key("use_reentrant_gc"), true)
	}
	if liger := r.key("enable_liger_kernel").or(r.key("use_liger_kernel")); liger.on() {
		r.fuse("liger", "norm,rope,mlp", liger)
		r.fuseLoss(liger)
	}
	unsloth, offload := r.key("use_unsloth"), r.key("use_unsloth_gc")
	if unsloth.on() {
		r.set("kernels", "unsloth", unsloth)
		offload = unsloth // its checkpoints go to the host
	}
	if offload.on() {
		r.add("offload", "activations", offload)
	}
}
