package zoo

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/dev/testenv"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/internal/pass"
)

// sameWrittenOut checks that copying a model's layers gives the graph that running each does.
func sameWrittenOut(t *testing.T, m *Model, step string) {
	t.Helper()
	config, target := parseStep(t, step)
	header, err := m.Header(config)
	if err != nil {
		t.Fatal(err)
	}
	header.Target = target
	w := m.workload(header.Config)
	copied, errCopied := nn.Build(header, w)
	w.WriteOut = true
	written, errWritten := nn.Build(header, w)
	if errCopied != nil || errWritten != nil { // the model refuses the options
		if fmt.Sprint(errCopied) != fmt.Sprint(errWritten) {
			t.Errorf("%s, %s: %v, but written out %v", m.name, step, errCopied, errWritten)
		}
		return
	}
	if err := pass.Check(copied); err != nil {
		t.Fatalf("%s, %s: %v", m.name, step, err)
	}
	sameOp := func(a, b graph.Op) bool {
		return a.Call == b.Call && a.Phase == b.Phase && a.Module == b.Module && a.Recompute == b.Recompute && a.Sync == b.Sync &&
			slices.Equal(a.Inputs, b.Inputs) && slices.Equal(a.Outputs, b.Outputs)
	}
	if !slices.EqualFunc(copied.Ops, written.Ops, sameOp) || !slices.Equal(copied.Storages, written.Storages) ||
		!slices.Equal(copied.Values, written.Values) || !reflect.DeepEqual(copied.Parameters, written.Parameters) {
		t.Errorf("%s, %s: copying layers gives another graph; does a layer lack a call of Vary?", m.name, step)
	}
}

var copiedSteps = []string{"", "precision=amp-bf16 ac=full", "lora=4 attention=eager", "task=eval", "transformers=4.46 mesh=tp=2"}

func TestCopiedLayersEqualWrittenOnes(t *testing.T) {
	for _, name := range []string{
		"llama_v3_1b", "gpt2", "timm_vit", "hf_clip", "hf_T5", "flux", "stable_diffusion_mmdit", "resnet50", "timm:convnext_tiny", "timm:swin_tiny_patch4_window7_224",
	} {
		m, err := Lookup(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, step := range copiedSteps {
			sameWrittenOut(t, m, step)
		}
		if name == "llama_v3_1b" {
			sameWrittenOut(t, m, "precision=amp-bf16 ac_modules=model.layers.2,model.layers.3.mlp,model.layers.7.mlp,model.layers.9,LlamaRMSNorm")
		}
	}
}

func TestCopiedLayersOfOlderFamilies(t *testing.T) {
	for _, modelType := range []string{"vit", "opt", "mpt", "t5"} {
		m, err := FromConfig(modelType, fmt.Appendf(nil, `{"model_type": %q}`, modelType))
		if err != nil {
			t.Fatal(err)
		}
		for _, step := range append(copiedSteps, "ac=full ac_reentrant=true", "kv_cache=true") {
			sameWrittenOut(t, m, step)
		}
	}
}

func TestCopiedLayersOfEveryArchitecture(t *testing.T) {
	paths, _ := filepath.Glob(testenv.Data(t, "architectures", "*.json"))
	read := 0
	for i, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if m, err := FromConfig(filepath.Base(path), text); err == nil {
			read++
			sameWrittenOut(t, m, copiedSteps[0])
			sameWrittenOut(t, m, copiedSteps[1+i%(len(copiedSteps)-1)])
		}
	}
	if read == 0 {
		t.Error("no architecture was read")
	}
}
