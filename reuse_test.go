package stepcast_test

import (
	"bytes"
	"encoding/json"
	"sync"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
)

// Predictions hand their graphs' memory on. Whatever ran before or beside one, it stays the
// same, and so does a graph that was handed out.
func TestPredictionsDontDisturbEachOther(t *testing.T) {
	text := func(v any, err error) []byte {
		t.Helper()
		if err != nil {
			t.Error(err)
		}
		b, err := json.Marshal(v)
		if err != nil {
			t.Error(err)
		}
		return b
	}
	configs := []graph.Config{
		{Batch: 2, Seq: 256},
		{Batch: 96, Seq: 1024},
		{Batch: 80, Seq: 1024, AC: "auto"},
		{Batch: 2, Seq: 512, Mesh: "fsdp=2,pp=2", Accumulate: 4, Precision: "amp-bf16"},
		{Batch: 2, Seq: 512, Compile: "true", Mesh: "dp=2"},
		{Batch: 2, Lengths: "100,200,400", Batching: "longest"},
	}
	var graphs []*graph.Graph
	var predictions []*stepcast.Prediction
	var wantGraphs, want [][]byte
	for _, c := range configs {
		g, err := stepcast.Build("gpt2", c, stepcast.Options{})
		graphs, wantGraphs = append(graphs, g), append(wantGraphs, text(g, err))
		p, err := stepcast.Predict("gpt2", c, stepcast.Options{Advise: true})
		predictions, want = append(predictions, p), append(want, text(p, err))
	}
	var running sync.WaitGroup
	for i, c := range configs {
		running.Go(func() {
			if got := text(stepcast.Predict("gpt2", c, stepcast.Options{Advise: true})); !bytes.Equal(got, want[i]) {
				t.Errorf("case %d changed from\n%s\nto\n%s", i, want[i], got)
			}
		})
	}
	running.Wait()
	for i := range configs {
		if !bytes.Equal(text(graphs[i], nil), wantGraphs[i]) || !bytes.Equal(text(predictions[i], nil), want[i]) {
			t.Errorf("case %d: later predictions wrote into its graph or its prediction", i)
		}
	}
}
