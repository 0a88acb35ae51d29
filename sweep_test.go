package stepcast_test

import (
	"errors"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
)

func TestSweepGoesOnAfterAFailure(t *testing.T) {
	unreadable := errors.New("unreadable")
	cases := []stepcast.Case{
		{Model: "gpt2", Config: graph.Config{Seq: 2048}},
		{Model: "gpt3"},
		{Model: "gpt2", Err: unreadable},
		{Model: "gpt2", GPU: "H100", Config: graph.Config{Batch: 16, Seq: 1024, AC: "auto"}},
	}
	const budget = 14 << 30
	outcomes, err := stepcast.Sweep(slices.Values(cases), stepcast.Options{GPU: "A100", MemoryBudgetBytes: budget})
	if err != nil {
		t.Fatal(err)
	}
	got := slices.Collect(outcomes)
	if len(got) != len(cases) || got[0].Err == nil || !errors.Is(got[1].Err, stepcast.ErrUnknownModel) || !errors.Is(got[2].Err, unreadable) {
		t.Fatalf("got %+v", got)
	}
	if want := predictAuto(t, "gpt2", cases[3].Config, budget); !reflect.DeepEqual(got[3].Prediction, want) || len(want.Checkpoints.Modules) == 0 {
		t.Errorf("got %+v, want %+v with checkpoints", got[3].Prediction, want)
	}
}

func TestLongSweepHoldsNoMemoryAndAgreesWithPredict(t *testing.T) {
	const (
		rows = 10_000
		// A tenth of what the predictions alone would take, were they kept.
		allowedGrowthBytes = 1 << 20
	)
	model := configFile(t, `{"model_type": "gpt2", "n_layer": 1, "n_embd": 64, "n_head": 2, "vocab_size": 256}`)
	configOf := func(i int) graph.Config { return graph.Config{Task: "eval", Batch: 1 + i/100, Seq: 1 + i%100} }
	outcomes, err := stepcast.Sweep(func(yield func(stepcast.Case) bool) {
		for i := 0; i < rows && yield(stepcast.Case{Model: model, Config: configOf(i)}); {
			i++
		}
	}, stepcast.Options{})
	if err != nil {
		t.Fatal(err)
	}
	var heap []uint64
	i := 0
	for o := range outcomes {
		if o.Err != nil || !reflect.DeepEqual(o.Config, configOf(i)) {
			t.Fatalf("row %d is %+v", i, o)
		}
		if i%97 == 0 && !reflect.DeepEqual(o.Prediction, predict(t, model, o.Config)) {
			t.Errorf("row %d differs from its prediction", i)
		}
		if i++; i%125 == 0 && (i <= rows/5 || i > rows*4/5) {
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // which empties the pools
			runtime.ReadMemStats(&stats)
			heap = append(heap, stats.HeapAlloc)
		}
	}
	// The least of several readings leaves out what the workers and the memo of calls happen to hold.
	if i != rows || slices.Min(heap[len(heap)/2:]) > slices.Min(heap[:len(heap)/2])+allowedGrowthBytes {
		t.Errorf("%d rows, and the live heap went through %v", i, heap)
	}
}

// BenchmarkSweep times a further configuration. No two have the same shapes.
func BenchmarkSweep(b *testing.B) {
	outcomes, err := stepcast.Sweep(func(yield func(stepcast.Case) bool) {
		for i := 0; i < b.N && yield(stepcast.Case{Model: "llama_v3_1b", Config: graph.Config{Batch: 1 + i%4, Seq: 512 + i}}); i++ {
			continue
		}
	}, stepcast.Options{})
	if err != nil {
		b.Fatal(err)
	}
	for o := range outcomes {
		if o.Err != nil {
			b.Fatal(o.Err)
		}
	}
}
