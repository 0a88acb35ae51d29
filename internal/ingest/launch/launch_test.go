package launch

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/dev/testenv"
	"github.com/stepcast/stepcast/zoo"
)

func parse(t *testing.T, text string, request Request) *Run {
	t.Helper()
	run, err := Parse(Text{"run.yaml", []byte(text)}, request)
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, text)
	}
	return run
}

// options returns a config from pairs such as batch=2. A value may be empty.
func options(t *testing.T, pairs string) (c graph.Config) {
	t.Helper()
	for pair := range strings.FieldsSeq(pairs) {
		if key, value, _ := strings.Cut(pair, "="); value != "" {
			if err := c.Set(key, value); err != nil {
				t.Fatal(err)
			}
		}
	}
	return c
}

func wantExactly(t *testing.T, run *Run, pairs string) {
	t.Helper()
	if want := options(t, pairs); !reflect.DeepEqual(run.Config, want) {
		t.Errorf("got %s\nin place of %s", flagsOf(run.Config, want), flagsOf(want, run.Config))
	}
}

func wantAmong(t *testing.T, run *Run, pairs string) {
	t.Helper()
	for pair := range strings.FieldsSeq(pairs) {
		if key, value, _ := strings.Cut(pair, "="); run.Config.Get(key) != value {
			t.Errorf("%s is %q, want %q", key, run.Config.Get(key), value)
		}
	}
}

const (
	axolotlFile   = "base_model: maker/model\nflash_attention: true\n"
	factoryFile   = "model_name_or_path: maker/model\nstage: sft\n"
	trlFile       = "model_name_or_path: maker/model\ndataset_name: maker/data\n"
	torchtuneFile = "model:\n  _component_: torchtune.models.llama3_2.llama3_2_1b\nbatch_size: 2\n"
	titanFile     = "[model]\nname = \"llama3\"\nflavor = \"8B\"\n"
	fused         = " optimizer=adamw optimizer_impl=fused clip_grad=true "
)

// The values are those of the source that each tool's file cites.
func TestAbsentKeysTakeTheToolsDefaults(t *testing.T) {
	for text, want := range map[string]string{
		"base_model: maker/model": "batch=1 seq=512 accumulate=1 precision=bf16-amp batching=longest allocator=expandable" + fused,
		factoryFile:               "batch=8 seq=2048 accumulate=1 precision=bf16 batching=longest padding_mask=true lora=8 lora_modules=all-linear ac=full ac_reentrant=true" + fused,
		trlFile:                   "batch=8 seq=1024 accumulate=1 precision=amp-bf16 batching=longest padding_mask=true ac=full ac_reentrant=false loss=fused" + fused,
		torchtuneFile:             "framework=torchtune batch=2 seq=2048 accumulate=1 precision=bf16 batching=longest optimizer=adamw optimizer_impl=foreach",
		titanFile: "framework=torchtitan batch=8 seq=2048 accumulate=1 precision=amp-bf16 ac=every-2 mesh=fsdp=8 reduce_dtype=fp32 " +
			"allocator=expandable" + fused,
	} {
		run, err := Parse(Text{"pasted", []byte(text)}, Request{})
		if err != nil {
			t.Error(err)
			continue
		}
		wantExactly(t, run, want)
	}
}

func TestKeysBecomeOptions(t *testing.T) {
	const lora = "adapter: lora\nlora_r: 8\n"
	for _, c := range []struct {
		text string
		gpus int
		want string
	}{
		{axolotlFile + "micro_batch_size: 2\nbatch_size: 16", 0, "batch=2 accumulate=8 padding_mask=true"},
		{axolotlFile + lora, 0, "kernels=unsloth fused_ops=lora,mlp lora_modules="},
		{axolotlFile + lora + "lora_mlp_kernel: false", 0, "kernels= fused_ops="},
		{axolotlFile + lora + `lora_target_modules: 'model.layers.[\d]+.(mlp|self_attn).(up|q)_proj'`, 0, "lora_modules=q_proj,up_proj"},
		{axolotlFile + lora + "gradient_checkpointing: true\nactivation_offloading: true", 0, "ac=full offload=activations"},
		{axolotlFile + lora + "gradient_checkpointing: offload", 0, "ac=full offload=activations"},
		{axolotlFile + "gradient_checkpointing: offload", 0, "ac=full offload=activations"},
		{axolotlFile + lora + "load_in_4bit: true", 0, "quantize="},
		{axolotlFile + "liger_rope: true", 0, "kernels="},
		{axolotlFile + "plugins: [axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin]", 0, "loss=fused"},
		{axolotlFile + "fp16: true\n" + lora, 0, "precision=fp16"},
		{"base_model: a/b\nbf16: false\ntf32: true", 0, "precision=tf32"},
		{axolotlFile, 4, "mesh=dp=4 precision=bf16-amp"},
		{axolotlFile + "fsdp: [full_shard]\ngradient_accumulation_steps: 2", 4, "mesh=fsdp=4 precision=amp-bf16 grad_sync=last"},
		{axolotlFile + "fsdp_version: 2\nfsdp_config: {reshard_after_forward: false}", 4, "mesh=dp=4 zero=2"},
		{axolotlFile + "fsdp: [full_shard]\ngradient_accumulation_steps: 2\n" + nested(syncEachBatch), 4, "grad_sync=every"},
		{axolotlFile + "fsdp_version: 2\nfsdp_config: {offload_params: false}", 4, "mesh=fsdp=4 fsdp_version= fsdp_ends="},
		{axolotlFile + "fsdp: [full_shard]", 4, "mesh=fsdp=4 fsdp_version=1"},
		{trlFile + "fsdp: full_shard auto_wrap", 4, "mesh=fsdp=4 fsdp_version= fsdp_ends=apart"},
		{axolotlFile + "fsdp_config: {offload_params: false}\ntensor_parallel_size: 2", 8, "mesh=fsdp=4,tp=2"},
		{axolotlFile + "deepspeed: {zero_optimization: {stage: 1}}", 2, "mesh=dp=2 zero=1 precision=amp-bf16"},
		{axolotlFile + "deepspeed: {zero_optimization: {stage: 3, offload_param: {device: cpu}}}", 1, "mesh= zero= offload=parameters"},
		{factoryFile + "finetuning_type: full\nbf16: true", 0, "precision=amp-bf16 lora="},
		{factoryFile + "finetuning_type: full\npure_bf16: true", 0, "precision=bf16"},
		{factoryFile + "bf16: true\nlora_target: q_proj,v_proj\nneat_packing: true", 0, "precision=bf16-amp lora_modules=q_proj,v_proj batching=packed padding_mask="},
		{factoryFile + "enable_liger_kernel: true\nflash_attn: fa2\nquantization_bit: 8", 0, "kernels=liger loss=fused attention=flash2 quantize=int8"},
		{trlFile + "use_peft: true\ndtype: bfloat16", 0, "lora=16 lora_dropout=0.05 precision=bf16-amp"},
		{trlFile + "use_peft: true\nbeta: 0.1", 0, "objective=dpo lora_dropout= loss="},
		{trlFile + "fp16: true\nmax_grad_norm: 0\nloss_type: nll\ngradient_checkpointing: no", 0, "precision=amp-fp16 clip_grad= loss= ac="},
		{trlFile + "packing: true\npacking_strategy: wrapped\ntorch_compile_mode: reduce-overhead", 0, "batching=padded compile=cuda-graphs"},
		{torchtuneFile + "n: 4096\ntokenizer:\n  max_seq_len: ${n}\ndataset:\n  - packed: True", 2, "seq=4096 batching=packed mesh=fsdp=2 grad_sync="},
		{"base: &base {micro_batch_size: 4}\n<<: *base\n" + axolotlFile, 0, "batch=4"},
		{titanFile + "[training]\nglobal_batch_size = 64\nlocal_batch_size = 2", 16, "mesh=fsdp=16 accumulate=2"},
		{titanFile + "[parallelism]\npipeline_parallel_degree = 4\ndata_parallel_replicate_degree = 2", 16, "mesh=dp=2,fsdp=2,pp=4 batch=1 accumulate=8"},
	} {
		run, err := Parse(Text{"pasted", []byte(c.text)}, Request{GPUs: c.gpus})
		if err != nil {
			t.Errorf("%v, in:\n%s", err, c.text)
			continue
		}
		t.Run("", func(t *testing.T) {
			t.Log(c.text)
			wantAmong(t, run, c.want)
		})
	}
}

// nested writes an edit with a dotted key as YAML.
func nested(edit string) string {
	return strings.ReplaceAll(edit, ".", ": {") + strings.Repeat("}", strings.Count(edit, ".")) + "\n"
}

func TestLaunchers(t *testing.T) {
	for launcher, want := range map[string]string{
		"// mine\n{\"zero_optimization\": { // note: two\n\"stage\": 2,\n\"url\": \"a //b\"},}":                          "zero=2",
		"distributed_type: MULTI_GPU\nnum_processes: 4\nmixed_precision: fp16":                                           "mesh=dp=4 precision=amp-fp16",
		"distributed_type: FSDP\nnum_processes: 8\nnum_machines: 2\nfsdp_config: {fsdp_sharding_strategy: HYBRID_SHARD}": "mesh=dp=2,fsdp=4 gpus_per_node=4 fsdp_version=1 fsdp_ends=",
		"distributed_type: FSDP\nnum_processes: 8\nfsdp_config: {fsdp_version: 2}":                                       "mesh=fsdp=8 fsdp_version= fsdp_ends=apart",
		"distributed_type: DEEPSPEED\nnum_processes: 2\ndeepspeed_config: {offload_optimizer_device: cpu}":               "mesh=dp=2 zero=2 offload=optimizer",
		"{\n\t\"zero_optimization\": {\n\t\t\"stage\": 3\n\t}\n}":                                                        "mesh=fsdp=8 zero=",
	} {
		wantAmong(t, parse(t, trlFile, Request{Launcher: Text{"launcher", []byte(launcher)}}), want)
	}
	alone := Request{GPUs: 2, Launcher: Text{"launcher", []byte("distributed_type: 'NO'\nnum_processes: 1")}}
	wantAmong(t, parse(t, trlFile, alone), "mesh=dp=2 wrapper=DataParallel")
}

func TestFlagsOverrideTheFile(t *testing.T) {
	text := axolotlFile + "micro_batch_size: 4\noptimizer: lion_8bit\ngptq: true\ndeepspeed: {zero_optimization: {stage: 2}}"
	run := parse(t, text, Request{
		Model: "gpt2", GPUs: 2, Flags: options(t, "batch=1 optimizer=adafactor quantize=none"), Off: []string{"clip_grad", "zero"},
	})
	wantAmong(t, run, "batch=1 optimizer=adafactor optimizer_impl= clip_grad= zero= padding_mask= mesh=dp=2")
	if want := (Key{"micro_batch_size", "4", "run.yaml", 3, true}); run.Model != "gpt2" || !slices.Contains(run.Keys, want) {
		t.Errorf("got %s and %+v", run.Model, run.Keys)
	}
}

func TestWhatCannotBeReadIsRefusedByName(t *testing.T) {
	laughs := "a0: &a0 {x: 1}\n"
	for _, n := range "123456789" {
		laughs += "a" + string(n) + ": &a" + string(n) + " {<<: [" + strings.Repeat("*a"+string(n-1)+", ", 20) + "]}\n"
	}
	for text, want := range map[string]string{
		"":                                   "run.yaml: the file is empty",
		"- 1":                                "is neither a config.json nor a launch file",
		"name: H100":                         "name its tool with --tool",
		"model_name_or_path: a/b":            "give --tool trl or --tool llama-factory",
		"compute_environment: LOCAL_MACHINE": "give it with --launcher",
		axolotlFile + "gptq: true":           "run.yaml:3: gptq: true: GPTQ is not modelled",
		"base_model: a/Llama-GPTQ":           "run.yaml:1: base_model: a/Llama-GPTQ: a GPTQ checkpoint is not modelled",
		"base_model: a/b-AWQ\nbase_model_config: a/b":           "run.yaml:1: base_model: a/b-AWQ: an AWQ",
		"base_model: timm:resnet50":                             "neither a hub name nor a folder",
		axolotlFile + "rl: grpo":                                "run.yaml:3: rl: grpo: this objective is not modelled",
		axolotlFile + "micro_batch_size: 2,048":                 "run.yaml:3: micro_batch_size: 2,048: this must be a plain number",
		axolotlFile + "sequence_len: 0":                         "this must be a whole number from 1",
		axolotlFile + "sequence_len: [1]":                       "this must be a single value",
		axolotlFile + "sample_packing: maybe":                   "this must be true or false",
		axolotlFile + "adapter: lora":                           "lora_r: the adapters have no rank",
		axolotlFile + "deepspeed: zero2.json":                   "no file can be opened here",
		axolotlFile + "x: !!python/object/apply:os.system [ls]": "run.yaml:3: the tag !!python/object/apply:os.system stands for code",
		axolotlFile + "a:\n\tb: 1":                              "YAML must be indented with spaces",
		laughs + "<<: *a9\n" + axolotlFile + "rl: kto":          "rl: kto",
		"model_name_or_path: a/b\nstage: ppo":                   "run.yaml:2: stage: ppo: this objective is not modelled",
		"model_name_or_path: a/b\nstage: stf":                   `"stf" is unknown`,
		trlFile + "num_generations: 8":                          "GRPO",
		torchtuneFile + "dtype: ${oc.env:TYPE}":                 "calls a resolver",
		torchtuneFile + "dtype: ${a}\na: ${dtype}":              "circle",
		"model: {_component_: my.models.tiny}":                  "give the model's config.json with --model",
		"# " + strings.Repeat("x", MaxBytes):                    "larger than the limit of 1 MiB",
	} {
		if _, err := Parse(Text{"run.yaml", []byte(text)}, Request{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for text, want := range map[string]string{
		titanFile + "[training]\nseq_len = = 3":                 "job.toml:5:",
		titanFile + "[training]\n\nseq_len = -3":                "job.toml:6: training.seq_len: -3",
		titanFile + "[parallelism]\ntensor_parallel_degree = 3": "multiply to 3, which doesn't suit 8 GPUs",
	} {
		if _, err := Parse(Text{"job.toml", []byte(text)}, Request{GPUs: 8}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyKeysThatMayChangeTheStepAreWarnedOf(t *testing.T) {
	const packed = axolotlFile + "sample_packing: true\n"
	for more, want := range map[string]string{
		"wandb_project: x\nlearning_rate: 1e-4\ndatasets: [{path: x}]\nnew_switch: false": "",
		"micro_batchsize: 4":                    "run.yaml:4: micro_batchsize is no key of axolotl that stepcast knows, and is taken to have no effect; did you mean micro_batch_size?",
		"peft_use_dora: true":                   "run.yaml:4: peft_use_dora: true: DoRA is not modelled, so the real step needs more memory and time",
		"model_config: {num_hidden_layers: 2}":  "run.yaml:4: model_config.num_hidden_layers is no key of axolotl that stepcast knows, and is taken to have no effect",
		"sequence_len: 128\nsequence_len: 4096": "run.yaml:5: sequence_len: 4096: this replaces the value on line 4",

		"cut_cross_entropy: true\nplugins: [axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin]": "",
		"cut_cross_entropy: true": "run.yaml:4: cut_cross_entropy: true: this has no effect without " +
			"axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin among the plugins",
	} {
		if got := strings.Join(parse(t, packed+more, Request{}).Warnings, "\n"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestPathsAreReadOnlyAsConfigs(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	model := write("runs/base/config.json", "{}")
	write("configs/zero.json", `{"zero_optimization": {"stage": 1}}`)
	write("notes.txt", "private: words")
	run, err := Read(write("runs/a.yml", "base_model: ./base\ndeepspeed: configs\\zero.json"), Request{GPUs: 2})
	if err != nil || run.Model != model || run.Config.Get("zero") != "1" {
		t.Fatalf("got %+v, %v", run, err)
	}
	for text, want := range map[string]string{
		axolotlFile + "deepspeed: notes.txt": "is no JSON config",
		axolotlFile + "deepspeed: configs":   "found no such file",
		"base_model: ../notes.txt":           "neither a hub name nor a folder",
	} {
		if _, err := Read(write("runs/b.yml", text), Request{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "private") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for path, want := range map[string]bool{model: false, write("run.txt", axolotlFile): true, write("run.json", `{"model_name_or_path": "a/b"}`): true, "gpt2": false} {
		if IsFile(path) != want {
			t.Errorf("IsFile(%s) is not %v", path, want)
		}
	}
}

// The counts are those that the models' makers state.
func TestArchitecturesHaveTheirSizes(t *testing.T) {
	for name, want := range map[string]int64{
		"torchtune:llama3_1_8b": 8_030_261_248, "torchtune:llama3_2_1b": 1_235_814_400, "torchtune:qwen2_5_0_5b": 494_032_768,
		"torchtune:gemma2_2b": 2_614_341_888, "torchtitan:qwen3/0.6B": 596_049_920, "torchtune:smollm2_135m": 134_515_008,
	} {
		text, err := Architecture(name)
		if err != nil {
			t.Fatal(err)
		}
		m, err := zoo.FromConfig(name, text)
		if err != nil {
			t.Fatal(err)
		}
		g, err := m.Build(graph.Config{Task: "eval"}, graph.Target{})
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := g.CountParameters(); got != want {
			t.Errorf("%s has %d parameters, want %d", name, got, want)
		}
	}
	for line := range strings.Lines(strings.TrimSpace(shapes)) {
		name := strings.FieldsFunc(line, func(r rune) bool { return r == ',' || r == ' ' })[0]
		text, err := Architecture(name)
		if err == nil {
			_, err = zoo.FromConfig(name, text)
		}
		if err != nil {
			t.Error(err)
		}
	}
}

// A remedy is worth something only if the file, edited as it says, gives the step that it predicted.
func TestAChangeIsWhatTheEditedFileGives(t *testing.T) {
	for _, text := range []string{axolotlFile + "micro_batch_size: 4\n", factoryFile + "finetuning_type: full\n", trlFile + "torch_dtype: null\n"} {
		original, applied := parse(t, text, Request{}), 0
		for _, c := range slices.Concat(savers(), compromises(), []change{withBatch(2), withSeq(256), sharded(4)}) {
			changed := c(original)
			if changed == nil {
				continue
			}
			applied++
			edits := changed.request.edits
			edited := text
			for _, e := range edits {
				edited += nested(e.key + ": VALUE") // the value may hold dots
				edited = strings.Replace(edited, "VALUE", e.value, 1)
			}
			if got := parse(t, edited, Request{GPUs: changed.request.GPUs}); len(edits) == 0 || !reflect.DeepEqual(got.Config, changed.Config) {
				t.Errorf("%v gives %s more", edits, flagsOf(got.Config, changed.Config))
			}
		}
		if applied < 7 {
			t.Errorf("only %d changes apply to %s", applied, original.Tool)
		}
	}
}

func TestRefitJoinsNoMoreChangesThanItNeeds(t *testing.T) {
	run := parse(t, axolotlFile+"micro_batch_size: 8\nsample_packing: true\n", Request{})
	for want, fits := range map[string]func(graph.Config) bool{
		"micro_batch_size: 2; gradient_accumulation_steps: 4":                               func(c graph.Config) bool { return c.Batch <= 3 },
		"gradient_checkpointing: true; micro_batch_size: 4; gradient_accumulation_steps: 2": func(c graph.Config) bool { return c.Batch <= 4 && c.AC == "full" },
		"adapter: qlora; load_in_4bit: true":                                                func(c graph.Config) bool { return c.Quantize == "nf4" },
		"fsdp_config.auto_wrap_policy: TRANSFORMER_BASED_WRAP; --gpus 4":                    func(c graph.Config) bool { return c.Degrees().FSDP >= 3 },
	} {
		found := Refit(run, func(r *Run) bool { return fits(r.Config) })
		if len(found) != 1 {
			t.Errorf("got %d changes, want %q", len(found), want)
		} else if edit, _ := found[0].Since(run); !strings.HasSuffix(edit, want) || strings.Contains(edit, "liger") || strings.Contains(edit, "optimizer") {
			t.Errorf("got %q, want %q", edit, want)
		}
	}
	staged := parse(t, trlFile, Request{GPUs: 2, Launcher: Text{"zero.json", []byte(`{"zero_optimization": {"stage": 1}}`)}})
	found := Refit(staged, func(r *Run) bool { return r.Config.Mesh == "fsdp=2" })
	if edit, _ := found[0].Since(staged); len(found) != 1 || edit != "zero_optimization.stage: 3 # in DeepSpeed's config" {
		t.Errorf("got %d changes, the first %q", len(found), edit)
	}
	if found := Refit(run, func(*Run) bool { return false }); found != nil {
		t.Errorf("got %d changes where none fits", len(found))
	}
}

// published holds what each tool's source makes of its own examples, on eight GPUs where they shard.
var published = map[string]string{
	"axolotl/examples/llama-3/lora-1b.yml": axolotlPacked + "batch=2 seq=2048 accumulate=2 optimizer=adamw-8bit lora=16 lora_dropout=0.05 " +
		"lora_modules=gate_proj,down_proj,up_proj,q_proj,v_proj,k_proj,o_proj kernels=unsloth fused_ops=lora,mlp",
	"axolotl/examples/llama-3/qlora.yml":              axolotlPacked + allLinear + "batch=2 seq=4096 accumulate=4 optimizer=paged-adamw quantize=nf4 kernels=unsloth fused_ops=lora,mlp",
	"axolotl/examples/llama-3/fft-8b.yaml":            axolotlPacked + "batch=1 seq=8192 accumulate=8 optimizer=paged-adamw-8bit ac_reentrant=false",
	"axolotl/examples/gemma3/gemma-3-1b-qlora.yml":    axolotlPacked + allLinear + "batch=1 seq=2048 accumulate=4 optimizer=adamw-8bit quantize=nf4 ac_reentrant=false lora_dropout=0 kernels=unsloth fused_ops=lora,mlp",
	"axolotl/examples/mistral/mixtral/mixtral.yml":    axolotlPacked + allLinear + "batch=1 seq=4096 accumulate=2 optimizer=adamw-8bit quantize=nf4 mesh=dp=8 zero=2 offload=optimizer precision=amp-bf16 lora_dtype=bf16",
	"axolotl/examples/llama-3/qlora-fsdp-70b.yaml":    axolotlPacked + allLinear + fused + "batch=1 seq=512 accumulate=4 batching=longest lora=8 quantize=nf4 mesh=fsdp=8 fsdp_version=1 offload=optimizer,parameters grad_sync=last",
	"axolotl/examples/llama-3/fft-8b-liger-fsdp.yaml": axolotlPacked + fused + "batch=2 seq=4096 accumulate=4 precision=amp-bf16 mesh=fsdp=8 fsdp_version=1 offload=optimizer,parameters grad_sync=last ac_reentrant=false " + liger,
	"axolotl/examples/llama-3/instruct-dpo-lora-8b.yml": axolotlPacked + allLinear + "batch=2 seq=4096 accumulate=4 batching=longest padding_mask=true optimizer=adamw-8bit " +
		"quantize=int8 objective=dpo lora_dropout=0 ac_reentrant=false",
	"axolotl/examples/llama-3/3b-fp8-fsdp2.yaml": fused + liger + "batch=16 seq=512 accumulate=1 batching=packed attention=flash2 precision=amp-bf16 mesh=fsdp=8 " +
		"compile=true fp8=tensorwise fp8_all_gather=true allocator=expandable",

	"llama-factory/examples/train_lora/qwen3_lora_sft.yaml":       factoryLoRA,
	"llama-factory/examples/train_lora/qwen3_lora_dpo.yaml":       factoryLoRA + "objective=dpo padding_mask=true",
	"llama-factory/examples/train_qlora/qwen3_lora_sft_otfq.yaml": factoryLoRA + "quantize=nf4",
	"llama-factory/examples/train_lora/qwen3_lora_sft_ds3.yaml":   factoryLoRA + "accumulate=2 mesh=fsdp=8 allocator=expandable",
	"llama-factory/examples/train_full/qwen3_full_sft.yaml":       fused + "batch=1 seq=2048 accumulate=2 batching=longest ac=full ac_reentrant=true precision=amp-bf16 mesh=fsdp=8 allocator=expandable",

	"trl/recipes/zephyr-7b-beta/sft/config_full.yaml": trlPadded + "batch=16 seq=2048 accumulate=1 attention=flash2",
	"trl/recipes/zephyr-7b-beta/sft/config_qlora.yaml": trlPadded + "batch=4 seq=2048 attention=flash2 quantize=nf4 lora=16 lora_dropout=0.05 lora_dtype=bf16 " +
		"lora_modules=q_proj,k_proj,v_proj,o_proj,gate_proj,up_proj,down_proj",
	"trl/recipes/zephyr-7b-beta/dpo/config_full.yaml": trlPadded + "batch=8 seq=1024 precision=amp-bf16 objective=dpo optimizer_impl=foreach",
	"trl/recipes/smollm3/sft/sft.yaml":                trlPadded + liger + "batch=1 seq=65536 attention=flash2 batching=packed padding_mask=false ac_reentrant=true",

	"torchtune/recipes/configs/llama3_1/8B_lora_single_device.yaml":  tuneLoRA,
	"torchtune/recipes/configs/llama3_1/8B_qlora_single_device.yaml": tuneLoRA + "quantize=nf4",
	"torchtune/recipes/configs/llama3_1/8B_full.yaml":                tune + "batch=2 accumulate=1 ac=full optimizer=adamw optimizer_impl=fused mesh=fsdp=8 fsdp_ends=apart",
	"torchtune/recipes/configs/llama3_2/1B_full_single_device.yaml":  tune + "batch=4 accumulate=1 optimizer=paged-adamw-8bit optimizer_impl=in-backward",

	"torchtitan/torchtitan/models/llama3/train_configs/llama3_8b.toml":  titan + "batch=1 ac=selective mesh=fsdp=8 reduce_dtype=fp32",
	"torchtitan/torchtitan/models/llama3/train_configs/llama3_70b.toml": titan + "batch=8 ac=full mesh=tp=8 sequence_parallel=true",
	"torchtitan/torchtitan/models/llama3/train_configs/llama3_405b.toml": titan + "batch=2 ac=full mesh=tp=8 sequence_parallel=true tp_overlap=true " +
		"compile=true compile_scope=blocks+loss fp8=tensorwise",
}

// A later pair replaces an earlier one.
const (
	axolotlPacked = "batching=packed precision=bf16-amp attention=flash2 ac=full ac_reentrant=true clip_grad=true allocator=expandable "
	allLinear     = "lora=32 lora_dropout=0.05 lora_modules=all-linear "
	liger         = "kernels=liger fused_ops=loss,mlp,norm,rope loss=fused "
	factoryLoRA   = fused + "batch=1 seq=2048 accumulate=8 batching=longest ac=full ac_reentrant=true precision=bf16-amp lora=8 lora_modules=all-linear "
	trlPadded     = fused + "accumulate=2 batching=longest padding_mask=true ac=full ac_reentrant=false precision=bf16-amp "
	tune          = "framework=torchtune precision=bf16 seq=2048 batching=longest loss=chunked "
	tuneLoRA      = tune + "batch=2 accumulate=8 ac=full optimizer=adamw optimizer_impl=fused lora=8 lora_modules=q_proj,v_proj,o_proj,gate_proj,up_proj,down_proj "
	titan         = fused + "framework=torchtitan seq=8192 accumulate=1 precision=amp-bf16 allocator=expandable "
)

func TestPublishedFiles(t *testing.T) {
	dir := testenv.Data(t, "launch-files")
	for name, want := range published {
		t.Run(name, func(t *testing.T) {
			run, err := Read(filepath.Join(dir, name), Request{})
			if err != nil {
				t.Fatal(err)
			}
			wantExactly(t, run, want)
			if text := strings.Join(run.Warnings, "\n"); strings.Contains(text, "is no key") || !strings.HasPrefix(name, run.Tool+"/") {
				t.Errorf("read as %s, with the warnings:\n%s", run.Tool, text)
			}
			for editor, data := range asSaved(t, run.source.Data) {
				if got, err := Parse(Text{run.File, data}, run.request); err != nil || !reflect.DeepEqual(got.Config, run.Config) || !slices.Equal(got.Keys, run.Keys) {
					t.Errorf("with %s: %+v, %v", editor, got, err)
				}
			}
		})
	}
	_, err := Read(filepath.Join(dir, "llama-factory/examples/train_qlora/llama3_lora_sft_gptq.yaml"), Request{Model: "gpt2"})
	if err == nil || !strings.Contains(err.Error(), ":2: model_name_or_path") || !strings.Contains(err.Error(), "GPTQ checkpoint") {
		t.Errorf("the GPTQ file gives %v", err)
	}
}

func TestPublishedLaunchers(t *testing.T) {
	dir := testenv.Data(t, "launch-files")
	for name, want := range map[string]string{
		"trl/recipes/accelerate_configs/ddp.yaml":                           "mesh=dp=8 precision=bf16-amp",
		"trl/recipes/accelerate_configs/fsdp.yaml":                          "mesh=fsdp=8 precision=amp-bf16 grad_sync=last",
		"trl/recipes/accelerate_configs/zero3.yaml":                         "mesh=fsdp=8 precision=amp-bf16 grad_sync= offload=",
		"llama-factory/examples/accelerate/fsdp_config_multiple_nodes.yaml": "mesh=fsdp=16 gpus_per_node=",
		"llama-factory/examples/accelerate/fsdp2_config.yaml":               "mesh=fsdp=2",
		"llama-factory/examples/deepspeed/ds_z2_offload_config.json":        "mesh=dp=8 zero=2 offload=optimizer",
		"axolotl/deepspeed_configs/zero3_bf16_cpuoffload_all.json":          "mesh=fsdp=8 offload=optimizer,parameters",
	} {
		run, err := Read(filepath.Join(dir, "trl/recipes/smollm3/sft/sft.yaml"), Request{Launcher: Text{Name: filepath.Join(dir, name)}})
		if err != nil {
			t.Fatal(err)
		}
		wantAmong(t, run, want)
	}
}

// asSaved returns a file as other editors save it.
func asSaved(t *testing.T, data []byte) map[string][]byte {
	windows := strings.ReplaceAll(string(data), "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	if err != nil {
		t.Fatal(err)
	}
	return map[string][]byte{
		"a mark and CRLF":   []byte("\ufeff" + windows),
		"UTF-16":            []byte(wide),
		"CR alone":          []byte(strings.ReplaceAll(string(data), "\n", "\r")),
		"no last line end":  []byte(strings.TrimSpace(string(data))),
		"trailing spaces":   []byte(strings.ReplaceAll(string(data), "\n", "  \n")),
		"no-break spaces":   []byte(strings.ReplaceAll(string(data), ": ", ":\u00a0")),
		"a Latin-1 comment": append(slices.Clone(data), "\n# caf\xe9\n"...),
	}
}

// Each key that a tool's reader asks for gets values of the wrong kind.
func TestNoValueOfAnyKeyBreaksAReader(t *testing.T) {
	for _, text := range []string{
		axolotlFile + "adapter: lora\nlora_r: 8\nfsdp: [full_shard]", factoryFile + "deepspeed: {zero_optimization: {stage: 3}}", trlFile + "use_peft: true\nuse_liger_kernel: true",
		strings.Replace(torchtuneFile, "2.llama", "2.lora_llama", 1), titanFile + "[parallelism]\npipeline_parallel_degree = 2\n[compile]\nenable = true",
	} {
		file, r := Text{"pasted", []byte(text)}, &reader{}
		r.accelerate, r.deepspeed = section{r: r}, section{r: r}
		r.main, _ = r.parse(file)
		tool, err := r.detect()
		if err != nil {
			t.Fatal(err)
		}
		tool.read(r)
		if len(r.main.asked) < 30 {
			t.Fatalf("only %d keys are read of %s", len(r.main.asked), text)
		}
		for key := range r.main.asked {
			for _, value := range []string{"true", "-3", "16777216", "word", "[[1], {a: b}]", "{a: 1}"} {
				run, err := Parse(file, Request{edits: []keyEdit{{key, value}}})
				if err == nil {
					_, err = run.Config.Canonical()
				} else if strings.HasPrefix(err.Error(), "pasted") {
					continue
				}
				if err != nil {
					t.Errorf("%s: %s gives %v", key, value, err)
				}
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range []string{
		axolotlFile + "adapter: qlora\nlora_r: 8\nload_in_4bit: true\nfsdp: [full_shard]\nplugins: [a]", factoryFile + "deepspeed: {zero_optimization: {stage: 2}}",
		trlFile + "a: &a {b: 1}\n<<: *a", torchtuneFile + "dtype: ${a}\na: bf16\ndataset: [{packed: true}]", titanFile + "[parallelism]\ntensor_parallel_degree = 2",
	} {
		f.Add(text, "")
		f.Add(text, "distributed_type: FSDP\nnum_processes: 4\nnum_machines: 2")
	}
	f.Fuzz(func(t *testing.T, text, launcher string) {
		request := Request{}
		if launcher != "" {
			request.Launcher = Text{"pasted launcher", []byte(launcher)}
		}
		run, err := Parse(Text{"pasted", []byte(text)}, request)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "pasted") {
				t.Errorf("the error names no file: %v", err)
			}
			return
		}
		if c, err := run.Config.Canonical(); err != nil || !reflect.DeepEqual(c, run.Config) {
			t.Errorf("%+v was accepted: %v", run.Config, err)
		}
	})
}
