package pytorch_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/dev/testenv"
	"github.com/stepcast/stepcast/internal/pytorch"
)

var (
	hopper = graph.Target{Device: graph.CUDA, SM: 90}
	llama  = json.RawMessage(`{"step": "causal-lm", "networks": [{"library": "transformers", "class": "LlamaForCausalLM",
		"config": {"vocab_size": 100, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1,
			"num_attention_heads": 2, "tie_word_embeddings": true}}]}`)
)

// script writes a file, and returns the request for its function build.
func script(t *testing.T, source string) pytorch.Request {
	t.Helper()
	path := filepath.Join(t.TempDir(), "my model.py")
	if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	return pytorch.Request{Script: path + ":build", Target: hopper}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got error %v, want one line with %q", err, want)
	}
}

func TestTraceFollowsTheInstalledRelease(t *testing.T) {
	for _, tc := range []struct {
		torch     string
		python    func(testing.TB) string
		attention string
		warnings  int
	}{
		{"2.13", testenv.Python, "_scaled_dot_product_cudnn_attention", 0},
		{"2.5", testenv.OldPython, "_scaled_dot_product_flash_attention", 2},
	} {
		t.Run(tc.torch, func(t *testing.T) {
			t.Parallel()
			config := graph.Config{Batch: 3, Seq: 16, Precision: "MP"}.Over(graph.DefaultConfig())
			g, err := pytorch.Trace(t.Context(), tc.python(t), pytorch.Request{Model: "tiny", Recipe: llama, Config: config, Target: hopper})
			if err != nil {
				t.Fatal(err)
			}
			if g.Model != "tiny" || g.Tokens != 48 || g.Config.Precision != "amp-fp16" || g.Config.Torch != tc.torch || len(g.Warnings) != tc.warnings {
				t.Errorf("header = %+v", g.Header)
			}
			const embedding, attention, mlp, norms = 100 * 32, 4 * 32 * 32, 3 * 32 * 48, 3 * 32
			if all, _ := g.CountParameters(); all != embedding+attention+mlp+norms {
				t.Errorf("%d parameters", all)
			}
			if !slices.ContainsFunc(g.Calls, func(c graph.Call) bool { return c.Name == tc.attention }) {
				t.Errorf("no %s", tc.attention)
			}
		})
	}
}

func TestTraceAllKeepsFailuresApart(t *testing.T) {
	t.Parallel()
	python := testenv.Python(t)
	const head = "import os, sys, torch\ndef build(batch, length):\n    "
	chatty := script(t, head+"print('{\"error\": 1}'); import layers; return layers.make(), torch.ones(batch, 4)")
	folder := filepath.Dir(chatty.Script)
	if err := os.WriteFile(filepath.Join(folder, "layers.py"), []byte("import torch\nmake = lambda: torch.nn.Linear(4, 4)"), 0o600); err != nil {
		t.Fatal(err)
	}
	cases := []struct {
		req  pytorch.Request
		want string
	}{
		{script(t, head+"print('last words', file=sys.stderr, flush=True); os._exit(3)"), "(exit status 3): last words"},
		{script(t, "def build(:"), "my model.py:1: invalid syntax"},
		{script(t, "import no_such_library"), "my model.py:1: this Python has no module no_such_library"},
		{script(t, "make = 1"), "has no function build"},
		{script(t, "def build(): pass"), "build(batch, length) must return"},
		{script(t, head+"return 7"), "must return (model, inputs)"},
		{script(t, head+"raise ValueError('two\\nlines')"), "my model.py:3: ValueError: two"},
		{script(t, head+"sys.exit()"), "my model.py:3: SystemExit"},
		{script(t, head+"input()"), "my model.py:3: EOFError"},
		{script(t, head+"return lambda: None"), "the step runs no operators"},
		{script(t, head+"return lambda: bool(torch.randn(2).sum() > 0)"), "my model.py:3: this line depends on a tensor's values"},
		{pytorch.Request{Recipe: json.RawMessage(`{"step": "dance"}`), Target: hopper}, "step 'dance' is unknown"},
		{chatty, ""},
	}
	var reqs []pytorch.Request
	for _, tc := range cases {
		reqs = append(reqs, tc.req)
	}
	for i, result := range pytorch.TraceAll(t.Context(), python, reqs) {
		if cases[i].want != "" {
			wantError(t, result.Err, cases[i].want)
		} else if result.Err != nil || len(result.Graph.Parameters) != 2 {
			t.Errorf("after the failures: %+v", result)
		}
	}
	if entries, _ := os.ReadDir(folder); len(entries) != 2 {
		t.Errorf("the script's folder now holds %v", entries)
	}
}

func TestATraceIsGivenUpAtItsLimit(t *testing.T) {
	t.Parallel()
	endless := script(t, "import time\ntime.sleep(3600)")
	endless.Limit = 100 * time.Millisecond
	results := pytorch.TraceAll(t.Context(), testenv.Python(t), []pytorch.Request{endless, script(t, "make = 1")})
	wantError(t, results[0].Err, "took over 100ms")
	wantError(t, results[1].Err, "has no function build")
}

func TestATraceSeesNoGPU(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "0")
	_, err := pytorch.Trace(t.Context(), testenv.Python(t), script(t, "import torch\nraise ValueError(torch.cuda._parse_visible_devices())"))
	wantError(t, err, "ValueError: []")
}

func TestFaultsThatNeedNoPython(t *testing.T) {
	python := filepath.Join(t.TempDir(), "python")
	for want, req := range map[string]pytorch.Request{
		"either a recipe or a script": {Target: hopper},
		"write it as file.py:build":   {Script: `C:\models\net.py`, Target: hopper},
		"absent.py: ":                 {Script: "absent.py:build", Target: hopper},
		"neither cuda nor cpu":        {Recipe: llama},
		"compute capability":          {Recipe: llama, Target: graph.Target{Device: graph.CUDA}},
		"fp61":                        {Recipe: llama, Target: hopper, Config: graph.Config{Precision: "fp61"}},
		"can't run Python":            {Recipe: llama, Target: hopper},
	} {
		_, err := pytorch.Trace(t.Context(), python, req)
		wantError(t, err, want)
	}
}

func TestCancelledTrace(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := pytorch.Trace(ctx, "python", pytorch.Request{Recipe: llama, Target: hopper}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
