package stepcast_test

import (
	"math"
	"testing"

	"github.com/stepcast/stepcast/graph"
)

func TestWhatMegatronKeepsWithoutTransformerEngine(t *testing.T) {
	const layers, width, inner, keyWidth, vocabulary, tokens = 4, 1024, 4096, 256, 32768, 4096
	model := configFile(t, `{"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 1024, "intermediate_size": 4096,
		"num_attention_heads": 16, "num_key_value_heads": 4, "vocab_size": 32768}`)
	peak := func(c graph.Config) float64 {
		return float64(predict(t, model, c.Over(graph.Config{Framework: "megatron", Batch: 1, Seq: tokens})).PeakMemoryBytes)
	}
	for name, c := range map[string]struct {
		more, less graph.Config
		perToken   float64
	}{
		"the legacy layers keep SiLU's output and repeated keys and values": {
			graph.Config{Attention: "flash2"}, graph.Config{}, layers * 2 * (inner + 2*(width-keyWidth)),
		},
		"an unfused norm keeps fp32 copies of its input and of its result": {
			graph.Config{Torch: "2.8"}, graph.Config{Torch: "2.9"}, (2*layers + 1) * (4 + 4 - 2) * width,
		},
		"an old loss copies the logits twice, beside norms that keep their input in fp32": {
			graph.Config{Torch: "2.3"}, graph.Config{Torch: "2.4"}, 4*vocabulary + (2*layers+1)*(4-2)*width,
		},
	} {
		if got := (peak(c.more) - peak(c.less)) / tokens; math.Abs(got/c.perToken-1) > 0.02 {
			t.Errorf("%s: %.0f more bytes for each token, want %.0f", name, got, c.perToken)
		}
	}
}
