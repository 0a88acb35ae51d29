package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/zoo"
)

const (
	compileLimit  = 5 * time.Millisecond // for the 16 layers of llama_v3_1b
	compileRounds = 21
)

// deepLlama has the sizes of llama_v3_1b, with any number of layers.
const deepLlama = `{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": %d, "hidden_size": 2048,
	"intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "tie_word_embeddings": true}`

// compiling times what --compile adds to a prediction, on one core.
func (b *bench) compiling() error {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	b.table("What `--compile` adds to a prediction of `llama_v3_1b`", "Layers", "Eager", "Compiled", "Added", "Target")
	for _, layers := range []int{16, 64, 256} {
		model, err := zoo.FromConfig("llama", fmt.Appendf(nil, deepLlama, layers))
		if err != nil {
			return err
		}
		var times [2][]time.Duration
		for i := range 2 * compileRounds {
			config := graph.Config{Batch: 1, Seq: 128, Compile: []string{"", "true"}[i%2]}
			start := time.Now()
			if _, err := stepcast.Predict("llama", config, stepcast.Options{Model: model, GPU: "B200"}); err != nil {
				return err
			}
			times[i%2] = append(times[i%2], time.Since(start))
		}
		eager, compiled, limit := median(times[0]), median(times[1]), compileLimit*time.Duration(layers/16)
		b.row(fmt.Sprint(layers), milliseconds(eager), milliseconds(compiled), milliseconds(compiled-eager), b.verdict(compiled-eager <= limit, milliseconds(limit)))
	}
	return nil
}
