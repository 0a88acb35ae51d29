package launch

import (
	"slices"
	"strconv"
)

// torchtitan 0.2.1: config/job_config.py for the keys and their defaults, train.py for the
// batches, and run_train.sh for the allocator. The second spellings are those of 0.1 and before.
var torchtitan = tool{
	name:         "torchtitan",
	hasPipelines: true,
	marks:        "model.flavor training.seq_len training.local_batch_size parallelism.data_parallel_shard_degree job.dump_folder",
	read:         (*reader).readTorchtitan,
	harmless: `job profiling metrics lr_scheduler checkpoint comm memory_estimation validation debug model.hf_assets_path model.tokenizer_path
		model.print_after_conversion optimizer.lr optimizer.beta? optimizer.eps optimizer.weight_decay training.data* training.*steps training.max_norm
		training.gc_* training.seed *.precompute_float8_dynamic_scale_for_fsdp *.filter_fqns quantize.linear.mx quantize.grouped_mm
		parallelism.pipeline_parallel_*_less_layers parallelism.pipeline_parallel_expert_parallel_overlap activation_checkpoint.*`,
	levers: levers{
		batch: "training.local_batch_size training.batch_size", seq: "training.seq_len",
		checkpoints: `activation_checkpoint.mode: "full"`,
		halfWeights: `training.dtype: "bfloat16"`,
	},
}

var torchtitanGaps = []gap{
	{keys: "parallelism.disable_loss_parallel", what: "gathering the logits", effect: needsMore},
	{keys: "parallelism.module_fqns_per_model_part parallelism.pipeline_parallel_schedule_csv", what: "a pipeline of your own", effect: differs},
	{keys: "fault_tolerance.enable", what: "fault tolerance", effect: differs},
	{keys: "experimental.custom_import", what: "code of your own", effect: differs},
}

func (r *reader) readTorchtitan() {
	section{r: r, doc: r.main}.report(torchtitanGaps)
	r.imply("framework", "torchtitan")
	name, flavor := r.key("model.name"), r.key("model.flavor")
	if model := torchtitanPrefix + name.word("llama3") + "/" + flavor.word("debugmodel"); r.replacedModel(flavor) {
		r.replacedModel(name)
	} else if r.Model = model; shapeOf(model) == "" {
		flavor.fail("stepcast doesn't know the sizes of %s; give the model's config.json with --model", shown(model))
	}
	r.setCount("seq", r.key("training.seq_len"), 2048)
	r.torchtitanMesh()
	r.torchtitanBatches()
	r.torchtitanTypes()

	optimizer, implementation := r.key("optimizer.name"), r.key("optimizer.implementation")
	kinds := map[string]string{"AdamW": "adamw", "Adam": "adam", "fused": " fused", "foreach": " foreach", "for-loop": " loop"}
	r.setOptimizer(optimizer, kinds[optimizer.choice("AdamW", "AdamW", "Adam")]+kinds[implementation.choice("fused", "fused", "foreach", "for-loop")])
	if early := r.key("optimizer.early_step_in_backward"); early.on() {
		r.set("optimizer_impl", "in-backward", early)
	} else {
		r.imply("clip_grad", "true")
	}
	if offload := r.key("training.enable_cpu_offload"); offload.on() {
		r.add("offload", "optimizer,parameters", offload)
	}
	mode, option := r.key("activation_checkpoint.mode"), r.key("activation_checkpoint.selective_ac_option")
	switch how := mode.choice("selective", "selective", "full", "none", "memory_budget"); {
	case how == "memory_budget":
		r.refuse("ac", mode, "the compiler's choice of checkpoints")
	case how == "selective" && option.word("2") != "op":
		r.everyNth(option, 2)
	default:
		r.set("ac", how, mode)
	}
	r.torchtitanCompile()
	r.imply("allocator", "expandable")
}

// everyNth checkpoints the blocks at the interval that the key gives.
func (r *reader) everyNth(e entry, otherwise int) {
	if n := e.count(otherwise); n > 1 {
		r.set("ac", "every-"+strconv.Itoa(n), e)
	} else {
		r.set("ac", "full", e)
	}
}

// rest is a degree for which -1 or no key means the GPUs that are left, and gives 0.
func (e entry) rest() int {
	if !e.given() || e.number(-1) == -1 {
		return 0
	}
	return e.count(1)
}

func (r *reader) parallelism(name string) entry {
	return r.key("parallelism."+name, "training."+name, "experimental."+name)
}

func (r *reader) torchtitanMesh() {
	degree := func(axis string) int { return r.parallelism(axis + "_degree").degree() }
	shards := r.parallelism("data_parallel_shard_degree")
	d := degrees{
		dp: degree("data_parallel_replicate"), fsdp: shards.rest(),
		tp: degree("tensor_parallel"), pp: degree("pipeline_parallel"), cp: degree("context_parallel"), ep: degree("expert_parallel"),
	}
	gpus := d.fixed()
	if d.fsdp == 0 || r.request.GPUs > 0 {
		gpus = r.gpus(entry{node: r.main.root}, d.fixed()) // every job shards
	}
	r.setMesh(d, gpus, shards)
	mesh, overlap := r.Config.Degrees(), r.parallelism("enable_async_tensor_parallel")
	if mesh.TP > 1 {
		r.imply("sequence_parallel", "true")
		if overlap.on() {
			r.set("tp_overlap", "true", overlap)
		}
	}
	if rotate := r.parallelism("context_parallel_rotate_method"); d.cp > 1 {
		// PyTorch's "alltoall" passes the keys and values round a ring.
		r.set("cp_comm", map[string]string{"allgather": "all-gather", "alltoall": "ring"}[rotate.choice("allgather", "allgather", "alltoall")], rotate)
	}
	if experts := r.parallelism("expert_tensor_parallel_degree"); experts.degree() > 1 {
		experts.warn("splitting each expert is not modelled, so %s", differs)
	}
	if reshard := r.parallelism("fsdp_reshard_after_forward"); reshard.is("never") && mesh.PP == 1 {
		reshard.warn("keeping the gathered weights is not modelled, so the real step needs up to a whole model's more memory")
	}
	schedule, layers := r.parallelism("pipeline_parallel_schedule"), r.parallelism("pipeline_parallel_layers_per_stage")
	switch {
	case mesh.PP == 1:
	case !schedule.given() || schedule.is("1F1B", "GPipe"):
		r.set("schedule", schedule.word("1F1B"), schedule)
	case schedule.is("Interleaved1F1B"):
		schedule.note("")
		r.set("schedule", "interleaved", schedule)
		if r.imply("virtual_stages", "2"); layers.given() && !r.overridden("virtual_stages") {
			layers.warn("two stages on each rank are assumed; give their number with --virtual-stages")
		}
	default:
		r.refuse("schedule", schedule, "this schedule")
	}
}

func (r *reader) torchtitanBatches() {
	local, global := r.key("training.local_batch_size", "training.batch_size"), r.key("training.global_batch_size")
	micro, mesh := r.parallelism("pipeline_parallel_microbatch_size"), r.Config.Degrees()
	batch, steps := local.count(8), 1
	if total, each := global.rest(), batch*mesh.Replicas(); total%each != 0 {
		global.fail("this must be a multiple of %d, the local batch times the data-parallel ranks", each)
	} else if total > 0 {
		steps = total / each
	}
	if mesh.PP > 1 {
		if steps > 1 {
			global.warn("the %d passes of the pipeline are predicted as one long one, so the real step is slower", steps)
		}
		size := micro.count(1)
		if batch%size != 0 {
			micro.fail("this must divide the local batch of %d", batch)
			return
		}
		batch, steps = size, steps*batch/size
	}
	r.set("batch", strconv.Itoa(batch), local)
	r.set("accumulate", strconv.Itoa(steps), global)
}

func (r *reader) torchtitanTypes() {
	weights, compute, reduce := r.key("training.dtype"), r.key("training.mixed_precision_param"), r.key("training.mixed_precision_reduce")
	switch {
	case weights.choice("float32", "float32", "bfloat16") == "bfloat16":
		r.set("precision", "bf16", weights)
	case compute.choice("bfloat16", "float32", "bfloat16") == "bfloat16":
		r.set("precision", "amp-bf16", compute)
	default:
		r.set("precision", "fp32", compute)
	}
	if mesh := r.Config.Degrees(); mesh.GPUs() > mesh.TP*mesh.PP {
		r.set("reduce_dtype", map[string]string{"float32": "fp32", "bfloat16": "bf16"}[reduce.choice("float32", "float32", "bfloat16")], reduce)
	}
}

func (r *reader) torchtitanCompile() {
	on, components, backend := r.key("compile.enable", "training.compile"), r.key("compile.components"), r.key("compile.backend")
	if on.on() {
		if backend.given() && !backend.is("inductor") {
			r.refuse("compile", backend, "this back end of torch.compile")
		}
		switch parts := components.list(); {
		case !components.given() || slices.Contains(parts, "model") && slices.Contains(parts, "loss"):
			r.compileParts(on, "blocks+loss")
		case slices.Contains(parts, "model"):
			r.compileParts(on, "blocks")
		default:
			components.warn("compiling the loss alone is not modelled, so %s", needsLess)
		}
	}
	converters, float8 := r.key("model.converters"), r.key("quantize.linear.float8", "float8").inside()
	recipe, gather := float8.key("recipe_name"), float8.key("enable_fsdp_float8_all_gather")
	for _, converter := range converters.list() {
		switch converter {
		case "float8", "quantize.linear.float8":
			r.float8(converters, recipe, gather.on())
		case "mx", "quantize.linear.mx":
			r.set("fp8", "mxfp8", converters)
		default:
			converters.warn("%s is not modelled, so %s", shown(converter), differs)
		}
	}
}
