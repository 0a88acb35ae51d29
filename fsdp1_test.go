package stepcast_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/dev/testenv"
)

func warnsOfReentrancy(p *stepcast.Prediction) bool {
	return slices.ContainsFunc(p.Warnings, func(w string) bool { return strings.Contains(w, "--ac-reentrant") })
}

func TestLoRAUnderFSDP1IsAsMeasuredOrWarnedOf(t *testing.T) {
	path := testenv.Data(t, "recipes", "fms-acceleration.csv")
	for _, given := range []*bool{nil, new(true)} {
		e, err := stepcast.EvaluateWith(path, graph.Config{ACReentrant: given}, stepcast.Options{Mode: stepcast.Analytic})
		if err != nil {
			t.Fatal(err)
		}
		rows := 0
		for _, row := range e.Rows {
			c := row.Prediction.Assumptions.Config
			if c.LoRA == 0 || c.Mesh == "" {
				continue
			}
			reentrant := given != nil || c.Precision != "bf16"
			if rows++; c.Reentrant() != reentrant || warnsOfReentrancy(row.Prediction) == reentrant || reentrant && math.Abs(*row.MemoryErrorPercent) > 5 {
				t.Errorf("row %d: reentrant is %v, the peak is off by %.1f%%, and the warnings are %q", row.Line, c.Reentrant(), *row.MemoryErrorPercent, row.Prediction.Warnings)
			}
		}
		if rows != 5 {
			t.Errorf("%d rows have LoRA under FSDP, want 5", rows)
		}
	}
}

func TestAFinishedGraphSaysThatItsCheckpointsAreNotReentrant(t *testing.T) {
	config := graph.Config{Precision: "bf16-amp", LoRA: 4, AC: "full", Transformers: "4.46", Torch: "2.4"}
	g, err := stepcast.Build("gpt2", config, stepcast.Options{})
	if err != nil {
		t.Fatal(err)
	}
	g.Config.Mesh, config.Mesh = "fsdp=2", "fsdp=2"
	finished, err := stepcast.PredictGraph(g, stepcast.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if named := predict(t, "gpt2", config); !warnsOfReentrancy(finished) || warnsOfReentrancy(named) {
		t.Errorf("the graph has the warnings %q, and the model %q", finished.Warnings, named.Warnings)
	}
}
