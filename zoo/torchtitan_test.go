package zoo

import (
	"testing"

	"github.com/stepcast/stepcast/graph"
)

const titanStep = "framework=torchtitan batch=2 seq=512 "

func TestTorchtitanJoinsQueriesKeysAndValues(t *testing.T) {
	const layers = 3
	apart, joined := tuned(t, wideLlama, titanStep+"torch=2.13"), tuned(t, wideLlama, titanStep+"torch=2.14")
	if a, b := residentBytes(apart, graph.Parameters), residentBytes(joined, graph.Parameters); a != b {
		t.Errorf("%d bytes of weights, and joined %d", a, b)
	}
	// Two linear layers fewer, each with a matmul forward and two backward.
	if got := runsOf(apart, "mm") - runsOf(joined, "mm"); got != layers*2*3 {
		t.Errorf("joining saves %d matmuls, want %d", got, layers*2*3)
	}
}

func TestTorchtitansFusedLossRunsEightChunks(t *testing.T) {
	const tokens = 1024
	for step, want := range map[string]struct{ softmaxes, bytesPerLogit int }{
		"loss=fused": {8, 4}, "loss=fused compile=true compile_scope=blocks": {8, 4}, "loss=fused compile=true": {0, 2},
	} {
		g := tuned(t, wideLlama, titanStep+step)
		var largest int64
		for _, op := range g.Ops {
			for _, result := range g.Calls[op.Call].Results {
				if n := len(result.Shape); n == 2 && result.Shape[1] == wideVocabulary && result.Shape[0] != 256 {
					largest = max(largest, result.Bytes())
				}
			}
		}
		if got := runsOf(g, "_log_softmax_backward_data"); got != want.softmaxes || largest != int64(tokens/8*wideVocabulary*want.bytesPerLogit) {
			t.Errorf("%s: %d softmaxes, on at most %d bytes of logits", step, got, largest)
		}
	}
}

func TestSelectiveCheckpointsKeepCuDNNsResultOnlyInLaterReleases(t *testing.T) {
	const layers = 3
	for step, want := range map[string]int{"torch=2.9": 2 * layers, "torch=2.10": layers} {
		g := tuned(t, wideLlama, titanStep+"ac=selective attention=cudnn "+step)
		if got := runsOf(g, "_scaled_dot_product_cudnn_attention"); got != want {
			t.Errorf("%s: attention runs %d times, want %d", step, got, want)
		}
	}
}
