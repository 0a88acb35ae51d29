package launch

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// How transformers' Trainer spreads a run over GPUs. It follows accelerate 1.13
// (commands/launch.py, utils/dataclasses.py), transformers 5.17 (training_args.py,
// trainer.py, integrations/deepspeed.py) and DeepSpeed's runtime/zero/config.py.

// nodeGPUs is assumed of a run that shards, where nothing says how many GPUs it has.
const nodeGPUs = 8

// launcherKind names the launcher whose config the document is, or returns "".
func (d *document) launcherKind() string {
	switch {
	case d.hasAny("base_model model_name_or_path"):
		return ""
	case d.hasAny("compute_environment num_processes") || d.hasAny("distributed_type") && !d.hasAny("per_device_train_batch_size"):
		return "an accelerate"
	case d.hasAny("zero_optimization train_micro_batch_size_per_gpu"):
		return "a DeepSpeed"
	}
	return ""
}

func (r *reader) addLauncher(file Text) error {
	d, err := r.parse(file)
	switch {
	case err != nil:
		return err
	case r.Tool == torchtune.name || r.Tool == torchtitan.name:
		return fmt.Errorf("%s: %s takes no accelerate or DeepSpeed config; give its GPUs with --gpus", file.Name, r.Tool)
	case d.launcherKind() == "an accelerate":
		r.accelerate = section{r: r, doc: d}
	case d.launcherKind() != "" || d.hasAny("train_batch_size bf16.enabled fp16.enabled"):
		r.deepspeed = section{r: r, doc: d}
	default:
		return fmt.Errorf("%s: is neither an accelerate config nor a DeepSpeed one", file.Name)
	}
	return nil
}

// gpus returns how many GPUs the run starts on. sharding is the key that makes sense only
// on several, if it is given, and least what its degrees need.
func (r *reader) gpus(sharding entry, least int) int {
	processes := r.accelerate.key("num_processes")
	switch {
	case r.overridden("mesh"):
		return r.flags.Degrees().GPUs()
	case r.request.GPUs > 0:
		return r.request.GPUs
	case processes.given():
		return processes.count(1)
	case !sharding.given() && least == 1:
		return 1
	}
	n := least
	if nodeGPUs%least == 0 {
		n = nodeGPUs
	}
	r.Warnings = append(r.Warnings, fmt.Sprintf("%s: no key says how many GPUs the run starts on, so %d are assumed; give --gpus", r.File, n))
	return n
}

// degrees are a mesh as a file gives it. A degree of 0 takes the GPUs that are left.
type degrees struct{ dp, fsdp, cp, tp, pp, ep int }

// fixed returns the GPUs that the given degrees take, or more than any mesh has.
func (d degrees) fixed() int {
	n := 1
	for _, degree := range []int{d.dp, d.fsdp, d.cp, d.tp, d.pp} {
		n = min(n*max(degree, 1), maxCount)
	}
	return n
}

// setMesh spreads the degrees over the GPUs.
func (r *reader) setMesh(d degrees, gpus int, cause entry) {
	if r.overridden("mesh") {
		return
	}
	left := gpus / d.fixed()
	if gpus%d.fixed() != 0 || left > 1 && d.dp > 0 && d.fsdp > 0 {
		if r.err == nil {
			r.err = fmt.Errorf("%s: its degrees of parallelism multiply to %d, which doesn't suit %d GPUs; change them or --gpus", r.File, d.fixed(), gpus)
		}
		return
	}
	if d.fsdp == 0 {
		d.fsdp = left
	} else if d.dp == 0 {
		d.dp = left
	}
	var parts []string
	for i, degree := range []int{d.dp, d.fsdp, d.cp, d.tp, d.pp, d.ep} {
		if degree > 1 {
			parts = append(parts, []string{"dp", "fsdp", "cp", "tp", "pp", "ep"}[i]+"="+strconv.Itoa(degree))
		}
	}
	r.set("mesh", strings.Join(parts, ","), cause)
}

// sharding is how Trainer holds the model across GPUs.
type sharding struct {
	cause entry // the key that asks for FSDP or DeepSpeed, if one does
	// stage is ZeRO's, also for FSDP: 3 shards everything, 2 keeps gathered weights, 0 nothing.
	stage           int
	deepspeed, fsdp bool
	fsdpVersion     int
	version         entry  // the key for that
	withinNodes     bool   // hybrid sharding
	half            string // the 16-bit type that DeepSpeed's own file asks for
}

// spread reads where the run goes. own holds the degrees that the training file gives, and
// ownFSDP its key that turns FSDP on.
func (r *reader) spread(own degrees, ownFSDP entry) sharding {
	kind := r.accelerate.key("distributed_type")
	how := kind.choice("", "NO", "MULTI_GPU", "FSDP", "DEEPSPEED", "MEGATRON_LM", "MULTI_CPU", "MULTI_NPU", "MULTI_XPU", "XLA")
	var s sharding
	switch deepspeed := r.key("deepspeed"); {
	case r.deepspeed.doc != nil:
		s = r.readDeepSpeed(r.deepspeed, r.deepspeed.key("zero_optimization.stage"))
	case deepspeed.active():
		s = r.readDeepSpeed(deepspeed.config("give the DeepSpeed config with --launcher"), deepspeed)
	case how == "DEEPSPEED":
		s = r.readDeepSpeedPlugin(r.accelerate.key("deepspeed_config").inside(), kind)
	case ownFSDP.active():
		s = r.readFSDP(r.key("fsdp_config").config("write its keys under fsdp_config"), ownFSDP)
	case how == "FSDP":
		s = r.readFSDP(r.accelerate.key("fsdp_config").inside(), kind)
	case !slices.Contains([]string{"", "NO", "MULTI_GPU"}, how):
		r.refuse("", kind, "this way to launch")
	}
	r.accelerate.report([]gap{{keys: "use_cpu", what: "training on the CPU"}})
	for _, config := range []entry{r.key("parallelism_config"), r.accelerate.key("parallelism_config")} {
		size := func(axis string) entry { return config.inside().key(axis+"_size", "parallelism_config_"+axis+"_size") }
		own.tp, own.cp = max(own.tp, size("tp").degree()), max(own.cp, size("cp").degree())
		if n := size("dp_replicate").degree(); n > 1 {
			own.dp = n
		}
		if size("sp").degree() > 1 {
			r.refuse("mesh", size("sp"), "DeepSpeed's sequence parallelism")
		}
	}
	gpus := r.gpus(s.cause, own.fixed())
	r.place(s, own, gpus)
	if how == "NO" && gpus > 1 && !s.cause.given() {
		r.set("wrapper", "DataParallel", kind)
	}
	if backend := r.accelerate.key("dynamo_config.dynamo_backend", "dynamo_backend"); backend.active() {
		r.compile(backend, backend, r.accelerate.key("dynamo_config.dynamo_mode"))
	}
	return s
}

// place sets the mesh, and what follows from it.
func (r *reader) place(s sharding, d degrees, gpus int) {
	perNode := nodeGPUs
	if processes, machines := r.accelerate.key("num_processes"), r.accelerate.key("num_machines"); processes.given() && machines.degree() > 1 {
		if perNode = processes.count(1) / machines.count(1); perNode*machines.count(1) != processes.count(1) {
			processes.fail("this counts the GPUs of all machines, so num_machines must divide it")
			return
		}
	}
	if s.stage < 3 {
		d.dp, d.fsdp = 0, 1
	} else if s.withinNodes && gpus > perNode {
		d.dp, d.fsdp = 0, perNode
	}
	cause := s.cause
	if cause.r = r; !cause.given() {
		cause.path = "mesh"
	}
	r.setMesh(d, gpus, cause)
	mesh := r.Config.Degrees()
	if perNode != nodeGPUs && mesh.GPUs() > 1 {
		r.imply("gpus_per_node", strconv.Itoa(perNode))
	}
	// On one GPU, stage 3 gathers only what it has offloaded, and is otherwise like stage 2.
	if s.stage > 0 && mesh.FSDP == 1 && !r.Config.Offloads("parameters") && (s.deepspeed || mesh.DP > 1) {
		r.set("zero", strconv.Itoa(min(s.stage, 2)), cause)
	}
	if s.fsdp && mesh.FSDP > 1 {
		r.wrap(s)
	}
	// Trainer runs all but the last micro-step under no_sync, except with DeepSpeed.
	eachBatch := r.key("accelerator_config.gradient_accumulation_kwargs.sync_each_batch")
	if r.Config.Offloads("parameters") && !r.Config.Offloads("optimizer") && !r.overridden("offload") {
		cause.warn("with the weights offloaded, the optimizer is taken to be so too. If it stays on the GPU, the real step needs more memory")
	}
	if r.Config.Accumulate > 1 && mesh.Replicas() > 1 && !s.deepspeed {
		if eachBatch.on() {
			r.set("grad_sync", "every", eachBatch)
		} else if mesh.FSDP > 1 || s.stage > 0 {
			eachBatch.note("false")
			r.set("grad_sync", "last", eachBatch)
		}
	}
}

// wrap says which FSDP runs, and in which groups. From release 1.14, accelerate's fsdp2_prepare_model
// takes the embedding and the head out of the root. axolotl replaces that function with one that doesn't.
func (r *reader) wrap(s sharding) {
	switch {
	case s.fsdpVersion != 2:
		r.set("fsdp_version", strconv.Itoa(s.fsdpVersion), s.version.or(s.cause))
	case r.Tool != axolotlName:
		r.set("fsdp_ends", "apart", s.version.or(s.cause))
	}
}

// readFSDP takes the keys of axolotl, Trainer and accelerate alike.
func (r *reader) readFSDP(config section, cause entry) sharding {
	key := func(names ...string) entry {
		for _, name := range slices.Clone(names) {
			names = append(names, "fsdp_"+name)
		}
		return config.key(names...)
	}
	var words []string
	if !cause.isMapping() {
		words = strings.Fields(strings.ToLower(strings.Join(cause.list(), " ")))
	}
	s := sharding{cause: cause, fsdp: true, stage: 3, version: r.key("fsdp_version").or(key("version"))}
	// accelerate and axolotl default to FSDP 1, and Trainer's own arguments to FSDP 2.
	if s.fsdpVersion = s.version.degree(); !s.version.given() && cause.doc == r.main && r.Tool != axolotlName {
		s.fsdpVersion = 2
	}
	strategy := key("sharding_strategy").or(key("reshard_after_forward"))
	if reshard := key("reshard_after_forward"); s.fsdpVersion == 2 && reshard.given() {
		strategy = reshard
	}
	asked := strings.ToLower(strategy.word(""))
	for _, word := range words {
		if strings.Contains(word, "shard") && !strategy.given() {
			asked, strategy = word, cause
		}
	}
	switch asked { // accelerate also numbers them
	case "", "true", "full_shard", "1":
	case "false", "shard_grad_op", "2", "hybrid_shard_zero2", "5":
		s.stage = 2
		strategy.warn("FSDP that keeps its gathered weights is predicted as ZeRO 2, which holds as much")
	case "no_shard", "3":
		s.stage = 0
	case "hybrid_shard", "4":
		s.withinNodes = true
	default:
		strategy.fail("this is no sharding strategy of FSDP")
	}
	if offload := key("offload_params", "cpu_offload"); offload.on() || slices.Contains(words, "offload") {
		r.add("offload", "optimizer,parameters", offload.or(cause))
	}
	if checkpoints := key("activation_checkpointing"); checkpoints.on() {
		r.set("ac", "full", checkpoints)
	}
	if policy := key("auto_wrap_policy"); policy.given() && !policy.is("TRANSFORMER_BASED_WRAP") {
		policy.warn("only the wrapping of each block is modelled, so the real step may need far more memory")
	}
	return s
}

// readDeepSpeed reads DeepSpeed's own JSON.
func (r *reader) readDeepSpeed(config section, cause entry) sharding {
	for _, edit := range r.request.edits {
		if strings.HasPrefix(edit.key, zeroKeys) && config.doc != nil {
			config.doc.put(config.prefix+edit.key, edit.value)
		}
	}
	zero := config.key("zero_optimization").inside()
	s := sharding{cause: cause, deepspeed: true, stage: stageOf(zero.key("stage"), "0")}
	if s.stage > 0 {
		r.offloadTo(zero.key("offload_optimizer.device"), "optimizer")
	}
	if legacy := zero.key("cpu_offload"); legacy.on() {
		r.add("offload", "optimizer", legacy)
	}
	if s.stage == 3 {
		r.offloadTo(zero.key("offload_param.device"), "parameters")
	}
	for _, half := range []string{"fp16", "bf16"} {
		if enabled := config.key(half + ".enabled"); !enabled.is("auto") && enabled.on() {
			s.half = half
		}
	}
	if optimizer := config.key("optimizer.type"); optimizer.is("Adam", "AdamW") {
		r.setOptimizer(optimizer, strings.ToLower(optimizer.word(""))+" fused")
	} else if optimizer.given() {
		r.refuse("optimizer", optimizer, "this optimizer")
	}
	for _, option := range [][2]string{{"train_micro_batch_size_per_gpu", "batch"}, {"gradient_accumulation_steps", "accumulate"}} {
		if e := config.key(option[0]); e.given() && !e.is("auto") && !r.overridden(option[1]) && strconv.Itoa(e.count(1)) != r.Config.Get(option[1]) {
			e.warn(`the training file says %s, which is predicted; Trainer won't start until they agree, or this is "auto"`, r.Config.Get(option[1]))
		}
	}
	if ratio := zero.key("offload_optimizer.ratio"); ratio.given() && ratio.number(1) < 1 {
		ratio.warn("offloading a part of the optimizer is not modelled, so %s", needsMore)
	}
	zero.report([]gap{{keys: "zero_quantized_weights zero_quantized_gradients zero_quantized_nontrainable_weights", what: "ZeRO++", effect: differs}})
	config.report([]gap{
		{keys: "tensor_parallel.autotp_size sequence_parallel_size", what: "DeepSpeed's own model parallelism", option: "mesh"},
		{keys: "compile.deepcompile", what: "DeepCompile", effect: differs},
	})
	if zero.key("zero_hpz_partition_size").degree() > 1 {
		zero.key("zero_hpz_partition_size").warn("a second copy of the shards is not modelled, so the real step needs more memory")
	}
	return s
}

// readDeepSpeedPlugin reads the keys from which accelerate writes DeepSpeed's JSON.
func (r *reader) readDeepSpeedPlugin(config section, cause entry) sharding {
	if file := config.key("deepspeed_config_file"); file.given() {
		return r.readDeepSpeed(file.config("give the DeepSpeed config with --launcher, and the GPUs with --gpus"), cause)
	}
	s := sharding{cause: cause, deepspeed: true, stage: stageOf(config.key("zero_stage"), "2")}
	r.offloadTo(config.key("offload_optimizer_device"), "optimizer")
	if s.stage == 3 {
		r.offloadTo(config.key("offload_param_device"), "parameters")
	}
	return s
}

func stageOf(e entry, otherwise string) int {
	return int(e.choice(otherwise, "0", "1", "2", "3")[0] - '0')
}

func (r *reader) offloadTo(device entry, what string) {
	switch device.choice("", "none", "cpu", "nvme") {
	case "nvme":
		device.warn("offload to NVMe is predicted as offload to the host's memory, so the real step is slower")
		fallthrough
	case "cpu":
		r.add("offload", what, device)
	}
}
