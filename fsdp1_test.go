package stepcast_test

import (
	"math"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/dev/testenv"
)

func TestLoRAUnderFSDP1IsAsMeasured(t *testing.T) {
	e, err := stepcast.EvaluateWith(testenv.Data(t, "recipes", "fms-acceleration.csv"), graph.Config{}, stepcast.Options{Mode: stepcast.Analytic})
	if err != nil {
		t.Fatal(err)
	}
	rows := 0
	for _, row := range e.Rows {
		c := row.Prediction.Assumptions.Config
		if c.LoRA == 0 || c.Mesh == "" {
			continue
		}
		if rows++; !c.Reentrant() || math.Abs(*row.MemoryErrorPercent) > 5 {
			t.Errorf("row %d: the peak is off by %.1f%%, and reentrant is %v", row.Line, *row.MemoryErrorPercent, c.Reentrant())
		}
	}
	if rows != 5 {
		t.Errorf("%d rows have LoRA under FSDP, want 5", rows)
	}
}
