package accuracy

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/internal/dev/testenv"
	"github.com/stepcast/stepcast/models/embedded"
)

var measured struct {
	sync.Once
	rows    []*Row
	recipes []Recipe
	err     error
}

func publishedSteps(t *testing.T) []*Row {
	t.Helper()
	data := testenv.Data(t)
	measured.Do(func() {
		if measured.rows, measured.err = Steps(data, embedded.Predictor()); measured.err == nil {
			measured.recipes, measured.err = Recipes(data, embedded.Predictor())
		}
	})
	if measured.err != nil {
		t.Fatal(measured.err)
	}
	return measured.rows
}

func TestNoWorseThanTheBaseline(t *testing.T) {
	t.Parallel()
	recorded, err := ReadBaseline("baseline.json")
	if err != nil || len(recorded) == 0 {
		t.Fatalf("no baseline: %v", err)
	}
	now := BaselineOf(publishedSteps(t), embedded.Predictor())
	now.AddRecipes(measured.recipes)
	if worse := now.Worse(recorded); len(worse) > 0 {
		t.Errorf("accuracy got worse; if that is the price of something better, record it with make accuracy:\n%s", strings.Join(worse, "\n"))
	}
}

func TestWorseNamesWhatRoseOrWent(t *testing.T) {
	recorded := Baseline{"better": 5, "gone": 1, "lost": 2, "rose": 3, "same": 4}
	got := Baseline{"better": 1, "lost": math.NaN(), "new": 9, "rose": 3.2, "same": 4.05}.Worse(recorded)
	if want := []string{"gone is no longer measured", "lost rose from 2 to NaN", "rose rose from 3 to 3.2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// These bounds hold whatever the baseline records.
func TestStepsMeetTheirTargets(t *testing.T) {
	t.Parallel()
	rows := publishedSteps(t)
	lines, judged := linesOf(oneGPU, rows), judgedLine(rows)
	for name, c := range map[string]struct{ got, limit float64 }{
		"h100-workloads, calibrated, mean":     {lines[0].Calibrated.Mean, 5},
		"h100-workloads, calibrated, worst":    {lines[0].Calibrated.Worst, 15},
		"h100-workloads, operators, mean":      {lines[0].Learned.Mean, 5},
		"h100-workloads, operators, worst":     {lines[0].Learned.Worst, 15},
		"Llama and Gemma, operators, mean":     {lines[1].Learned.Mean, 8},
		"neusight, calibrated, mean":           {lines[2].Calibrated.Mean, 8.6},
		"neusight less slow, calibrated, mean": {lines[3].Calibrated.Mean, 4.5},
		"rows that are not predicted":          {float64(judged.Rows - min(judged.Learned.Rows, judged.Calibrated.Rows)), 0},
		"share outside, operators":             {1 - float64(judged.Learned.Inside)/float64(judged.Rows), 0.15},
		"share outside, calibrated":            {1 - float64(judged.Calibrated.Inside)/float64(judged.Rows), 0.15},
		"half-width, operators":                {judged.Learned.HalfWidth, 12},
		"half-width, calibrated":               {judged.Calibrated.HalfWidth, 12},
	} {
		if !(c.got <= c.limit) {
			t.Errorf("%s is %.2f, want at most %v", name, c.got, c.limit)
		}
	}
}

func TestRowsAreGroupedAsTheDataSays(t *testing.T) {
	rows, err := readRows(testenv.Data(t), tables...)
	if err != nil {
		t.Fatal(err)
	}
	// gpt3-xl.json is a GPT-2, and both BERT configs are one architecture.
	own := filter(rows, func(r *Row) bool { return r.Table == neusight })
	if got := distinct(own, func(r *Row) string { return r.architecture }); !slices.Equal(got, []string{"bert", "gpt2", "opt"}) {
		t.Errorf("neusight.csv has the architectures %q", got)
	}
	if slow, calibrating := filter(rows, (*Row).slow), filter(rows, (*Row).calibrates); len(slow) != 3 || len(calibrating) != 24+12+1 {
		t.Errorf("%d rows are slow and %d may calibrate, want 3 and 37", len(slow), len(calibrating))
	}
}

// If a row's own time reached its calibration, doubling it would move its prediction.
func TestAnArchitectureNeverCalibratesItself(t *testing.T) {
	t.Parallel()
	rows, err := readRows(testenv.Data(t), neusight)
	if err != nil {
		t.Fatal(err)
	}
	rows = filter(rows, func(r *Row) bool { return r.gpu == "H100-SXM-80GB" })
	predictions := func() (ms []float64) {
		if err := holdOut(rows, embedded.Predictor()); err != nil {
			t.Fatal(err)
		}
		for _, r := range rows {
			ms = append(ms, r.Calibrated.StepMS)
		}
		return ms
	}
	before := predictions()
	for _, r := range filter(rows, func(r *Row) bool { return r.architecture == "gpt2" }) {
		r.StepMS *= 1.1
	}
	for i, after := range predictions() {
		if moved := after != before[i]; moved == (rows[i].architecture == "gpt2") {
			t.Errorf("%s went from %v to %v ms", rows[i].Model, before[i], after)
		}
	}
}

func TestNoPublishedStepIsCalledUncovered(t *testing.T) {
	t.Parallel()
	for _, r := range filter(publishedSteps(t), func(r *Row) bool { return r.Learned != nil && !isOwn(r.Table) }) {
		for _, warning := range r.Learned.Warnings {
			if strings.Contains(warning, "no measured step covers") {
				t.Errorf("%s:%d is a measured step, but warns: %s", r.Table, r.Line, warning)
			}
		}
	}
}

func TestAGainMustStandOutFromChance(t *testing.T) {
	for gains, want := range map[[3]float64]bool{{1, 1.2, 0.8}: true, {4, -1, 0}: false, {-1, -1, -1}: false} {
		var rows []*Row
		for i, gain := range gains {
			rows = append(rows, &Row{
				Step: datasets.Step{StepMS: 100}, Table: workloads, architecture: fmt.Sprint(i),
				Learned: &stepcast.Prediction{StepMS: 105}, Calibrated: &stepcast.Prediction{StepMS: 105 - gain},
			})
		}
		if v := verdicts(rows)[0]; v.Helps() != want || math.Abs(v.StandardError-stat.StdDev(gains[:], nil)/math.Sqrt(3)) > 1e-9 {
			t.Errorf("gains of %v: %+v", gains, v)
		}
	}
}

func TestEmbeddedCalibrationIsCurrent(t *testing.T) {
	t.Parallel()
	p, _, err := Calibrate(testenv.Data(t), embedded.Predictor())
	if err != nil {
		t.Fatal(err)
	}
	have, want := embedded.Predictor().Info().Calibrations, p.Info().Calibrations
	if len(have) != len(want) {
		t.Fatalf("%d GPUs are calibrated, and %d should be; run make models", len(have), len(want))
	}
	near := func(a, b float64) bool { return math.Abs(a/b-1) < 0.002 }
	for i, c := range have {
		same := c.GPU == want[i].GPU && c.Steps == want[i].Steps && near(c.Host, want[i].Host) && near(c.Other, want[i].Other)
		for family, multiplier := range want[i].Families {
			same = same && near(c.Families[family], multiplier)
		}
		if !same {
			t.Errorf("the calibration of %s is out of date; run make models", c.GPU)
		}
	}
}

func TestGEMMErrorOnHeldOutSizes(t *testing.T) {
	t.Parallel()
	scores, err := GEMMs(testenv.Data(t))
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range scores {
		if !(s.Rows == 35742 && s.Learned <= 6 && s.Learned < s.Analytic && s.Noise > 0 && s.Noise < s.Learned) {
			t.Errorf("%+v; want 35742 rows, at most 6%%, and between the noise and the analytic model", s)
		}
	}
}
