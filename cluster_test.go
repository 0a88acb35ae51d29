package stepcast_test

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/dev/testenv"
)

// rowsOf evaluates the rows of a table that keep accepts.
func rowsOf(t *testing.T, path, configs string, keep func(line string) bool) *stepcast.Evaluation {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	rows := strings.Join(slices.DeleteFunc(lines[1:], func(line string) bool { return !keep(line) }), "\n")
	return evaluateText(t, lines[0]+"\n"+strings.ReplaceAll(rows, "configs/", configs+"/"), graph.Config{}, "")
}

func TestMegatronsMemoryIsAsMeasured(t *testing.T) {
	measured := func(line string) bool { return !strings.HasSuffix(line, ",") }
	e := rowsOf(t, testenv.Data(t, "recipes", "simumax.csv"), testenv.Data(t, "recipes", "configs"), measured)
	for _, row := range e.Rows {
		if math.Abs(*row.MemoryErrorPercent) > 1.5 {
			t.Errorf("row %d: the peak is off by %.2f%%", row.Line, *row.MemoryErrorPercent)
		}
	}
	if len(e.Rows) != 10 {
		t.Errorf("%d rows have a peak, want 10", len(e.Rows))
	}
}

func TestReportedCaseOfSequenceParallelism(t *testing.T) {
	e := rowsOf(t, testenv.Data(t, "..", "cases", "reported.csv"), testenv.Data(t, "..", "cases", "configs"),
		func(line string) bool { return strings.HasPrefix(line, "sequence-parallel,") })
	if e.Fits != (stepcast.Verdicts{Rows: 3}) {
		t.Errorf("got %+v", e.Fits)
	}
	for i, reserved := range []float64{46654082253, 76010183721} {
		if got := float64(e.Rows[i].Prediction.ReservedMemoryBytes); math.Abs(got-reserved) > 0.25*reserved {
			t.Errorf("row %d reserves %.3g bytes, and the run %.3g", i, got, reserved)
		}
	}
}

const smallMixture = `{"model_type": "mixtral", "num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 512,
	"num_attention_heads": 8, "num_key_value_heads": 4, "num_local_experts": 8, "vocab_size": 1024}`

func TestAMeshChangesNeitherWeightsNorFLOPs(t *testing.T) {
	model := configFile(t, smallMixture)
	for _, framework := range []string{"transformers", "megatron"} {
		base := graph.Config{Framework: framework, Precision: "bf16", Batch: 1, Seq: 1024, SequenceParallel: true}
		want := predict(t, model, base)
		for _, c := range []graph.Config{
			{Mesh: "tp=2"}, {Mesh: "cp=4", CPComm: "ring"}, {Mesh: "cp=2,ep=2", CPComm: "all-to-all"}, {Mesh: "tp=2,cp=2,ep=4", CPComm: "all-gather"},
		} {
			got := predict(t, model, c.Over(base))
			if got.Parameters != want.Parameters || math.Abs(got.FLOPs/want.FLOPs-1) > 0.005 {
				t.Errorf("%s on %s: %d weights and %g FLOPs, want %d and %g", framework, c.Mesh, got.Parameters, got.FLOPs, want.Parameters, want.FLOPs)
			}
		}
	}
}

func TestOverlapHidesCommunication(t *testing.T) {
	for _, framework := range []string{"torchtitan", "megatron"} {
		base := graph.Config{Framework: framework, Precision: "bf16", Batch: 4, Seq: 4096, Mesh: "dp=2,tp=4", SequenceParallel: true}
		exposed := func(c graph.Config) float64 {
			return predict(t, "llama_v3_1b", c.Over(base)).Mesh.ExposedCommunicationMS
		}
		if none, dp, both := exposed(graph.Config{DPOverlap: new(false)}), exposed(graph.Config{}), exposed(graph.Config{TPOverlap: true}); !(none > dp && dp > both) {
			t.Errorf("%s waits %.1f ms without overlap, %.1f with that of dp, and %.1f with that of tp too", framework, none, dp, both)
		}
	}
}

func TestLayoutsThatCannotRunAreRefused(t *testing.T) {
	mixture := configFile(t, smallMixture)
	for want, c := range map[string]stepcast.Case{
		"ep=3 must divide the 8 experts":    {Model: mixture, Config: graph.Config{Mesh: "dp=3,ep=3"}},
		"needs a mixture of experts":        {Model: "gpt2", Config: graph.Config{Mesh: "dp=2,ep=2"}},
		"must divide seq 100":               {Model: mixture, Config: graph.Config{Mesh: "cp=4", Seq: 100}},
		"must divide a rank's 4 key-value":  {Model: mixture, Config: graph.Config{Mesh: "cp=8", CPComm: "all-to-all"}},
		"with a fused attention kernel":     {Model: mixture, Config: graph.Config{Mesh: "cp=2", Attention: "eager"}},
		"only under sequence_parallel":      {Model: mixture, Config: graph.Config{Mesh: "tp=2", Framework: "megatron"}},
		"give sequence_parallel too":        {Model: "gpt2", Config: graph.Config{Mesh: "tp=2", TPOverlap: true}},
		"make accumulate a multiple of pp":  {Model: "gpt2", Config: graph.Config{Mesh: "pp=2", Schedule: "interleaved", Accumulate: 5}},
		"makes 16 chunks":                   {Model: "gpt2", Config: graph.Config{Mesh: "pp=4", Schedule: "interleaved", VirtualStages: 4}},
		"framework megatron is modelled on": {Model: "resnet50", Config: graph.Config{Framework: "megatron"}},
	} {
		if _, err := stepcast.Predict(c.Model, c.Config, stepcast.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReportedCaseOfALossWithoutUpcast(t *testing.T) {
	e := rowsOf(t, testenv.Data(t, "..", "cases", "reported.csv"), testenv.Data(t, "..", "cases", "configs"),
		func(line string) bool { return strings.HasPrefix(line, "loss-without-upcast,") })
	if e.Fits != (stepcast.Verdicts{Rows: 2}) {
		t.Errorf("got %+v", e.Fits)
	}
	for _, row := range e.Rows {
		if math.Abs(*row.ReservedErrorPercent) > 15 { // the case's own tolerance
			t.Errorf("row %d: reserved memory is off by %.1f%%", row.Line, *row.ReservedErrorPercent)
		}
	}
}
