package report

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/ingest/table"
	"github.com/stepcast/stepcast/internal/search/sweeps"
)

// Sweep writes each outcome as it arrives, and holds none.
type Sweep interface {
	Write(stepcast.Outcome) error
	Close() error
}

// option returns an outcome's value for one of [sweeps.Keys]: as it was resolved, or
// as it was asked for where that failed or chose the checkpoints.
func option(o stepcast.Outcome, key string) string {
	a := stepcast.Assumptions{Model: o.Model, GPU: o.GPU, Config: o.Config}
	if o.Prediction != nil {
		a = o.Prediction.Assumptions
	}
	if a.Model = o.Model; o.Config.AC == "auto" {
		a.AC = o.Config.AC
	}
	return optionOf(a, key)
}

func optionOf(a stepcast.Assumptions, key string) string {
	switch key {
	case sweeps.ModelKey:
		return a.Model
	case sweeps.GPUKey:
		return a.GPU
	}
	return a.Get(key)
}

// sweepTable has fixed columns, since it can't wait for the widest cell.
type sweepTable struct {
	w       io.Writer
	axes    []sweeps.Axis
	started bool
}

// SweepTable shows the options in axes, each as wide as its value there.
func SweepTable(w io.Writer, axes []sweeps.Axis) Sweep { return &sweepTable{w: w, axes: axes} }

func (t *sweepTable) line(out *page, cell func(key string) string, results string) {
	var cells strings.Builder
	for _, axis := range t.axes {
		width := max(len(axis.Key), len(axis.Values[0]))
		if axis.Key == "ac" {
			width = len("none")
		}
		fmt.Fprintf(&cells, "%-*s  ", width, cell(axis.Key))
	}
	out.linef("%s%s", &cells, results)
}

func (t *sweepTable) Write(o stepcast.Outcome) error {
	const form = "%9s  %19s  %10s  %10s  %4s  %9s  %s"
	var out page
	if !t.started {
		t.started = true
		t.line(&out, func(key string) string { return key }, fmt.Sprintf(form, "step ms", "90% interval", "samples/s", "tokens/s", "MFU", "memory", "fits"))
	}
	results := "failed"
	if p := o.Prediction; p != nil {
		fits := map[bool]string{true: "yes", false: "NO"}[p.Fits]
		if p.Fits && !p.WithinBudget() {
			fits = "over budget"
		} else if p.Verdict == stepcast.VerdictClose {
			fits += ", a close call"
		}
		results = fmt.Sprintf(form, number(p.StepMS), between(p.IntervalMS), number(p.Detail.SamplesPerSecond),
			optional(p.Detail.TokensPerSecond), share(p.Detail.MFU), size(p.PeakMemoryBytes), fits)
	}
	t.line(&out, func(key string) string {
		if key == sweeps.GPUKey {
			return o.GPU
		}
		return cmp.Or(option(o, key), "-")
	}, results)
	return out.writeTo(t.w)
}

func (*sweepTable) Close() error { return nil }

func optional(v float64) string {
	if v == 0 {
		return "-"
	}
	return number(v)
}

// leadingKeys stand before the figures. Scripts may count columns, so other options go after them.
var leadingKeys = table.FirstOptions()

// figureColumns end with predicted, which keeps evaluate from taking a row for a measurement.
var figureColumns = []string{"step_ms", "low_ms", "high_ms", "forward_ms", "backward_ms", "optimizer_ms", "peak_memory_bytes", "fits",
	"samples_per_second", "tokens_per_second", "mfu", "mode", "warnings", "error", "predicted"}

// trailingKeys returns the other options, in a slice that callers share.
var trailingKeys = sync.OnceValue(func() []string {
	return slices.DeleteFunc(sweeps.Keys(), func(key string) bool { return slices.Contains(leadingKeys, key) })
})

// sweepColumns are those of a sweep's CSV, and of a log.
func sweepColumns() []string {
	return slices.Concat(leadingKeys, figureColumns, trailingKeys(), []string{table.VersionColumn})
}

// sweepCells returns the values under sweepColumns.
func sweepCells(o stepcast.Outcome) []string {
	var cells []string
	for _, key := range leadingKeys {
		cells = append(cells, option(o, key))
	}
	exact := func(values ...float64) {
		for _, v := range values {
			cells = append(cells, strconv.FormatFloat(v, 'f', -1, 64))
		}
	}
	if p := o.Prediction; p != nil {
		exact(p.StepMS, p.IntervalMS[0], p.IntervalMS[1], p.PhasesMS[graph.Forward], p.PhasesMS[graph.Backward], p.PhasesMS[graph.Optimizer])
		cells = append(cells, strconv.FormatInt(p.PeakMemoryBytes, 10), strconv.FormatBool(p.Fits))
		exact(p.Detail.SamplesPerSecond, p.Detail.TokensPerSecond, p.Detail.MFU)
		cells = append(cells, string(p.Assumptions.Mode), strings.Join(p.Warnings, " | "), "", "true")
	} else {
		cells = slices.Concat(cells, make([]string, len(figureColumns)-2), []string{o.Err.Error(), "true"})
	}
	for _, key := range trailingKeys() {
		cells = append(cells, option(o, key))
	}
	for i, cell := range cells {
		cells[i] = table.Escape(Line(cell))
	}
	return append(cells, table.RowVersion(trailingKeys(), func(key string) string { return option(o, key) }))
}

type sweepCSV struct {
	w       *csv.Writer
	started bool
}

// SweepCSV writes a header and a row for each outcome.
func SweepCSV(w io.Writer) Sweep { return &sweepCSV{w: csv.NewWriter(w)} }

func (c *sweepCSV) Write(o stepcast.Outcome) error {
	rows := [][]string{sweepCells(o)}
	if !c.started {
		c.started, rows = true, [][]string{sweepColumns(), rows[0]}
	}
	return c.w.WriteAll(rows)
}

func (*sweepCSV) Close() error { return nil }

// Log adds an outcome to a CSV file that any number of processes may share.
func Log(path string, o stepcast.Outcome) error {
	o.Model = table.RelativeTo(path, o.Model)
	// An older log may lack the column of an option that was only implied, as it will be again.
	var implied []string
	if o.Prediction == nil || o.Prediction.Launch == nil {
		implied = slices.DeleteFunc(slices.Clone(trailingKeys()), func(key string) bool { return o.Config.Get(key) != "" })
	}
	return table.AppendRow(path, sweepColumns(), sweepCells(o), implied...)
}

type sweepJSON struct {
	w      io.Writer
	before string
}

// SweepJSON writes an array with one line for each outcome: its prediction, or
// its error and what was asked.
func SweepJSON(w io.Writer) Sweep { return &sweepJSON{w, "[\n"} }

func (j *sweepJSON) Write(o stepcast.Outcome) error {
	var row any = o.Prediction
	if o.Err != nil {
		type asked struct {
			Model string `json:"model"`
			GPU   string `json:"gpu"`
			graph.Config
		}
		row = map[string]any{"error": o.Err.Error(), "assumptions": asked{o.Model, o.GPU, o.Config}}
	}
	text := bytes.NewBufferString(j.before)
	encoder := json.NewEncoder(text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(row); err != nil {
		return err
	}
	j.before = ",\n"
	_, err := j.w.Write(bytes.TrimSuffix(text.Bytes(), []byte("\n")))
	return err
}

func (j *sweepJSON) Close() error {
	_, err := io.WriteString(j.w, strings.TrimSuffix(strings.TrimSuffix(j.before, "\n"), ",")+"\n]\n")
	return err
}
