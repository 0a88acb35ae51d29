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

func TestLoRAUnderFSDP1IsAsMeasuredOrWarnedOf(t *testing.T) {
	path := testenv.Data(t, "recipes", "fms-acceleration.csv")
	for _, reentrant := range []bool{true, false} {
		e, err := stepcast.EvaluateWith(path, graph.Config{ACReentrant: reentrant}, stepcast.Options{Mode: stepcast.Analytic})
		if err != nil {
			t.Fatal(err)
		}
		rows := 0
		for _, row := range e.Rows {
			c := row.Prediction.Assumptions.Config
			affected := c.LoRA > 0 && c.Mesh != ""
			warned := slices.ContainsFunc(row.Prediction.Warnings, func(w string) bool { return strings.Contains(w, "--ac-reentrant") })
			if warned != (affected && !reentrant) {
				t.Errorf("row %d, reentrant %v: the warnings are %q", row.Line, reentrant, row.Prediction.Warnings)
			}
			if !affected {
				continue
			}
			if rows++; reentrant && math.Abs(*row.MemoryErrorPercent) > 5 {
				t.Errorf("row %d: the peak is off by %.1f%%", row.Line, *row.MemoryErrorPercent)
			}
		}
		if rows != 5 {
			t.Errorf("%d rows have LoRA under FSDP, want 5", rows)
		}
	}
}
