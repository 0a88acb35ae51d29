package stepcast_test

import (
	"math"
	"os"
	"strings"
	"testing"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/dev/testenv"
)

func TestRealConfigsGiveTheMemoryThatTheirKeysAskFor(t *testing.T) {
	long := graph.Config{Batch: 4, Seq: 4096, Precision: "bf16"}
	for _, c := range []struct {
		file, key string
		config    graph.Config
		wantGiB   float64
	}{
		{"llama-3.2-1b-instruct.json", "", long, 57.2},
		{"llama-3.2-1b-instruct.json", `"attn_implementation": "eager",`, long, 250.7},
		{"llama-3.2-1b-instruct.json", `"_attn_implementation": "eager",`, long, 250.7},
		{"flan-t5-base.json", "", graph.Config{Batch: 32, Seq: 512, Precision: "bf16", AC: "full"}, 5.25},
		{"flan-t5-base.json", `"gradient_checkpointing": true,`, graph.Config{Batch: 32, Seq: 512, Precision: "bf16"}, 5.25},
	} {
		text, err := os.ReadFile(testenv.Data(t, "configs", c.file))
		if err != nil {
			t.Fatal(err)
		}
		p := predict(t, configFile(t, strings.Replace(string(text), "{", "{"+c.key, 1)), c.config)
		if got := float64(p.PeakMemoryBytes) / (1 << 30); math.Abs(got/c.wantGiB-1) > 0.01 {
			t.Errorf("%s with %q takes %.2f GiB, want %v", c.file, c.key, got, c.wantGiB)
		}
	}
}
