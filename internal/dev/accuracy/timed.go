package accuracy

import (
	"math"
	"slices"
	"strings"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/internal/engine"
	"github.com/stepcast/stepcast/internal/kernel/learn"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/sim/interval"
	"github.com/stepcast/stepcast/models"
)

// Timed is a measured time of any table, with its predictions.
type Timed struct {
	Table string // without .csv
	// AloneMS is learned from operator data alone.
	MeasuredMS, AloneMS, AnalyticMS float64
	// BuiltIn has what [Fit] took from all sources, this row's too, so it is no test.
	BuiltIn *stepcast.Prediction
	// These are set by [LeaveSourcesOut].
	HeldOutMS, LowMS, HighMS float64
}

// TimedOf returns the rows that have a time and a prediction from operator data alone.
func TimedOf(dataDir string, p *models.Predictor, rows []*Row, recipes []Recipe) (all []Timed, err error) {
	for _, r := range filter(rows, func(r *Row) bool { return r.Learned != nil }) {
		t := Timed{Table: strings.TrimSuffix(r.Table, ".csv"), MeasuredMS: r.StepMS, AloneMS: r.Learned.StepMS, AnalyticMS: r.Analytic.StepMS, BuiltIn: r.Learned}
		if r.Learned.Mesh != nil {
			t.BuiltIn = r.predict(stepcast.Options{Predictor: p})
		}
		all = append(all, t)
	}
	for _, r := range recipes {
		builtIn := r.Evaluation
		analytic, err := r.evaluate(dataDir, stepcast.Options{Predictor: p, Mode: stepcast.Analytic})
		if err == nil && slices.ContainsFunc(r.Rows, func(row stepcast.EvaluatedRow) bool { return row.Prediction.Mesh != nil }) {
			builtIn, err = r.evaluate(dataDir, stepcast.Options{Predictor: p})
		}
		if err != nil {
			return nil, err
		}
		for i, row := range r.Rows { // every mode skips the same rows
			if row.MeasuredMS > 0 {
				all = append(all, Timed{
					Table: r.Table, MeasuredMS: row.MeasuredMS, AloneMS: row.Prediction.StepMS,
					AnalyticMS: analytic.Rows[i].Prediction.StepMS, BuiltIn: builtIn.Rows[i].Prediction,
				})
			}
		}
	}
	return all, nil
}

// AllTimed predicts every table's timed rows.
func AllTimed(dataDir string, p *models.Predictor) ([]Timed, error) {
	rows, err := readRows(dataDir, tables...)
	if err != nil {
		return nil, err
	}
	for _, r := range rows {
		r.Learned = r.predict(stepcast.Options{Predictor: p, Uncalibrated: true})
		r.Analytic = r.predict(stepcast.Options{Predictor: p, Mode: stepcast.Analytic})
	}
	recipes, err := Recipes(dataDir, p)
	if err != nil {
		return nil, err
	}
	return TimedOf(dataDir, p, rows, recipes)
}

// source is the same for the tables of one project, which share machines and methods.
func (t Timed) source() string {
	for _, project := range []string{"neusight", "llm-foundry", "torchtitan"} {
		if strings.HasPrefix(t.Table, project) {
			return project
		}
	}
	return t.Table
}

// onlyTests reports whether nothing may be fitted to the row. Aleph Alpha's licence is
// non-commercial, our test steps stay held out, and the predictor has seen the operators of
// our development steps.
func (t Timed) onlyTests() bool { return t.Table == "aleph-alpha" || isOwn(t.Table+".csv") }

// crowded returns the row's time under another exponent than [timing.Crowding], in
// which its logarithm is very nearly linear.
func (t Timed) crowded(exponent float64) float64 {
	return t.AloneMS * math.Pow(t.BuiltIn.StepMS/t.AloneMS, exponent/timing.Crowding)
}

func doubtsOf(t Timed) interval.Doubts { return engine.DoubtsOf(t.BuiltIn.Detail) }

// LeaveSourcesOut predicts each row with what the other sources' steps teach.
func LeaveSourcesOut(all []Timed) {
	bySource := map[string]Fitted{}
	for i := range all {
		t := &all[i]
		f, done := bySource[t.source()]
		if !done {
			f = Fit(slices.DeleteFunc(slices.Clone(all), func(other Timed) bool { return other.source() == t.source() }))
			bySource[t.source()] = f
		}
		t.HeldOutMS = t.crowded(f.Crowding)
		t.LowMS, t.HighMS = f.Widths.Around(t.HeldOutMS, doubtsOf(*t))
	}
}

// HeldOut is how a group of rows did with each source left out.
type HeldOut struct {
	Group                    string
	Learned, Alone, Analytic errors
	Inside                   int
	HalfWidth                float64 // the median, in percent
}

// Share returns the part of the rows that lie inside their interval.
func (h HeldOut) Share() float64 { return float64(h.Inside) / float64(h.Learned.Rows) }

// Interval gives the rows inside, and the median half-width.
func (h HeldOut) Interval() string {
	return score{errors: h.Learned, Inside: h.Inside, HalfWidth: h.HalfWidth}.Interval()
}

func heldOut(group string, all []Timed, has func(Timed) bool) HeldOut {
	h := HeldOut{Group: group}
	var widths []float64
	for _, t := range all {
		if !has(t) {
			continue
		}
		h.Learned.add(t.HeldOutMS, t.MeasuredMS)
		h.Alone.add(t.AloneMS, t.MeasuredMS)
		h.Analytic.add(t.AnalyticMS, t.MeasuredMS)
		if t.LowMS <= t.MeasuredMS && t.MeasuredMS <= t.HighMS {
			h.Inside++
		}
		widths = append(widths, 100*(t.HighMS-t.LowMS)/2/t.HeldOutMS)
	}
	if len(widths) > 0 {
		h.HalfWidth = learn.Quantile(widths, nil, 0.5)
	}
	return h
}

// OfTable returns how one table's rows did.
func OfTable(all []Timed, table string) HeldOut {
	return heldOut(table, all, func(t Timed) bool { return t.Table == strings.TrimSuffix(table, ".csv") })
}

// Groups returns how all rows did, then those on one GPU, the compiled ones, those on a mesh,
// and the eager ones that an H100 bounds.
func Groups(all []Timed) []HeldOut {
	alone := func(t Timed) bool { return t.BuiltIn.Mesh == nil }
	compiled := func(t Timed) bool { return t.BuiltIn.Assumptions.Compile != "" }
	return []HeldOut{
		heldOut("all", all, func(Timed) bool { return true }),
		heldOut("one GPU", all, alone),
		heldOut("compiled", all, compiled),
		heldOut("several GPUs", all, func(t Timed) bool { return !alone(t) }),
		heldOut("eager, bound by one H100", all, func(t Timed) bool {
			p := t.BuiltIn
			return alone(t) && !compiled(t) && p.Assumptions.GPU == "H100-SXM-80GB" && p.Detail.HostWaitMS < p.StepMS/10
		}),
	}
}
