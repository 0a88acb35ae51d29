package accuracy

import (
	_ "embed" // for the page's template
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/template"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/internal/ingest/recorded/heldout"
	"github.com/stepcast/stepcast/internal/report"
	"github.com/stepcast/stepcast/models"
)

//go:embed page.md.tmpl
var pageTemplate string

// Page is all that docs/accuracy.md shows.
type Page struct {
	Predictor models.Info
	Rows      []*Row
	Capped    stepcast.HeldOut // optimum.csv, calibrated with each model left out
	Recipes   []Recipe
	Timed     []Timed
	GEMMs     []GEMMScore
	Traces    []heldout.Score
}

// Measure takes every figure of the page, with p's operator data.
func Measure(dataDir string, p *models.Predictor) (page *Page, err error) {
	page = &Page{Predictor: p.Info()}
	if page.Rows, err = Steps(dataDir, p); err != nil {
		return nil, err
	}
	capped := stepsOf(filter(page.Rows, func(r *Row) bool { return r.Table == optimum }))
	for i := range capped { // as for a user who doesn't know of the cap
		capped[i].Config.PowerWatts = 0
	}
	_, c, err := stepcast.Calibrate(capped, stepcast.CalibrateOptions{Base: p, Fresh: true})
	if err != nil {
		return nil, err
	}
	page.Capped = c.ModelOut
	if page.Recipes, err = Recipes(dataDir, p); err != nil {
		return nil, err
	}
	if page.Timed, err = TimedOf(dataDir, p, page.Rows, page.Recipes); err != nil {
		return nil, err
	}
	LeaveSourcesOut(page.Timed)
	if page.GEMMs, err = GEMMs(dataDir); err != nil {
		return nil, err
	}
	if page.Traces, err = heldout.Traces(dataDir, "tracelens", "particle-transformer", "triosim"); err != nil {
		return nil, err
	}
	return page, nil
}

// traceLine holds the means over one source's traces, in percent.
type traceLine struct {
	Source, GPUs                      string
	Traces, Slowed                    int
	Learned, Analytic, AtClock        float64 // of the total
	Operator, OperatorAtClock, Missed float64
}

func traceLines(scores []heldout.Score) (lines []traceLine) {
	for first, end := 0, 0; first < len(scores); first = end {
		for end < len(scores) && scores[end].Source == scores[first].Source {
			end++
		}
		l := traceLine{Source: scores[first].Source, Traces: end - first}
		var gpus []string
		each := 100 / float64(l.Traces)
		for _, s := range scores[first:end] {
			gpus = append(gpus, s.GPU)
			l.Learned += each * math.Abs(s.Learned.Error())
			l.Analytic += each * math.Abs(s.Analytic.Error())
			l.AtClock += each * math.Abs(s.AtClock.Error())
			l.Operator += each * s.Learned.OperatorError()
			l.OperatorAtClock += each * s.AtClock.OperatorError()
			l.Missed += each * s.UnpredictedSeconds / (s.UnpredictedSeconds + s.Learned.MeasuredSeconds)
			if s.ImpliedClockHz > 0 {
				l.Slowed++
			}
		}
		slices.Sort(gpus)
		l.GPUs = strings.Join(slices.Compact(gpus), ", ")
		lines = append(lines, l)
	}
	return lines
}

// String gives the mean error, and the worst in brackets.
func (e errors) String() string {
	switch e.Rows {
	case 0:
		return "–"
	case 1:
		return report.Percent(e.Mean)
	}
	return fmt.Sprintf("%s (%s)", report.Percent(e.Mean), report.Percent(e.Worst))
}

// Interval gives the rows inside, and the median half-width.
func (s score) Interval() string {
	if s.Rows == 0 {
		return "–"
	}
	return fmt.Sprintf("%d of %d, ±%.1f%%", s.Inside, s.Rows, s.HalfWidth)
}

// Label is the line's name as a cell.
func (l line) Label() string {
	if l.Whole {
		return l.Name
	}
	return "… " + l.Name
}

// Count tells the rows, and those that could not be predicted.
func (l line) Count() string {
	if l.Learned.Rows == l.Rows {
		return fmt.Sprint(l.Rows)
	}
	return fmt.Sprintf("%d of %d", l.Learned.Rows, l.Rows)
}

// Write writes the page as Markdown.
func (p *Page) Write(w io.Writer) error {
	t, err := template.New("page").Funcs(template.FuncMap{
		"percent": report.Percent,
		"heldOut": func(table string) HeldOut { return OfTable(p.Timed, table) },
		"errors":  errorsOf,
		"join":    strings.Join,
		"share":   func(fraction float64) string { return report.Percent(100 * fraction) },
		"bias":    func(logRatio float64) string { return fmt.Sprintf("%+.1f%%", 100*math.Expm1(-logRatio)) },
		"shipped": func(gpu string) bool {
			return slices.ContainsFunc(p.Predictor.Calibrations, func(c models.Calibration) bool { return c.GPU == gpu })
		},
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	return t.Execute(w, map[string]any{
		"Predictor": p.Predictor, "GEMMs": p.GEMMs, "Traces": traceLines(p.Traces),
		"OwnGPU": linesOf(ownGPU, p.Rows), "OneGPU": linesOf(oneGPU, p.Rows), "Groups": Groups(p.Timed),
		"ManyGPUs": []HeldOut{OfTable(p.Timed, fourGPUs), OfTable(p.Timed, llmFoundry), OfTable(p.Timed, torchtitan)},
		"Peers":    append(peersOf(p.Rows), recipePeers(p.Recipes)...), "Verdicts": verdicts(p.Rows), "Capped": p.Capped,
		"Recipes": p.Recipes, "Memory": memoryTotalsOf(p.Recipes), "Uncovered": uncovered(p.Rows, p.Recipes),
	})
}
