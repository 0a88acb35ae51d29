package accuracy

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/dev/testenv"
)

func TestEveryTableOfRecipesIsScored(t *testing.T) {
	paths, err := filepath.Glob(testenv.Data(t, "recipes", "*.csv"))
	if err != nil || len(paths) != len(recipeTables) {
		t.Errorf("found %d tables, and %d are listed: %v", len(paths), len(recipeTables), err)
	}
	for _, path := range paths {
		if !slices.ContainsFunc(recipeTables, func(r Recipe) bool { return r.Table+".csv" == filepath.Base(path) }) {
			t.Errorf("%s is not listed", path)
		}
	}
}

func TestARunWithAMeasurementDidFit(t *testing.T) {
	row := func(measured *bool, predicted bool) stepcast.EvaluatedRow {
		return stepcast.EvaluatedRow{MeasuredFits: measured, Prediction: &stepcast.Prediction{Fits: predicted}}
	}
	r := Recipe{Evaluation: &stepcast.Evaluation{Rows: []stepcast.EvaluatedRow{
		row(nil, true), row(nil, false), row(new(true), false), row(new(false), true), row(new(false), false),
	}}}
	if got, want := r.Verdicts(), (stepcast.Verdicts{Rows: 5, FalseFits: 1, FalseOutOfMemory: 2}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestUncoveredNamesWhatNoRowHas(t *testing.T) {
	p := &stepcast.Prediction{Assumptions: stepcast.Assumptions{Config: graph.Config{Task: "train", ClipGrad: true}}}
	got := strings.Join(uncovered([]*Row{{Learned: p}}, nil), " ")
	if !strings.Contains(got, "`--task eval`") || !strings.Contains(got, "`--ema`") || strings.Contains(got, "clip-grad") {
		t.Errorf("got %s", got)
	}
}

func TestMemoryTotalsWeighRowsAlike(t *testing.T) {
	table := func(name string, reserved stepcast.Errors, ran, fits bool) Recipe {
		rows := []stepcast.EvaluatedRow{{MeasuredFits: &ran, Prediction: &stepcast.Prediction{Fits: fits}}}
		return Recipe{Table: name, Evaluation: &stepcast.Evaluation{ReservedMemory: reserved, Rows: rows}}
	}
	got := memoryTotalsOf([]Recipe{
		table("none", stepcast.Errors{}, true, false),
		table("one", stepcast.Errors{Rows: 1, MeanPercent: 10, WorstPercent: 10}, false, true),
		table("three", stepcast.Errors{Rows: 3, MeanPercent: 2, WorstPercent: 3}, true, true),
		table("prime-rl", stepcast.Errors{Rows: 5, MeanPercent: 50, WorstPercent: 60}, true, true),
	})
	if want := (memoryTotals{Reserved: errors{4, 4, 10}, Ran: 3, FalseOutOfMemory: 1, OutOfMemory: 1, FalseFits: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
