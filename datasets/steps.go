package datasets

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/ingest/table"
	"github.com/stepcast/stepcast/zoo"
)

// Step is one measured training or evaluation step.
type Step struct {
	Line   int
	Model  string // a name, or a path that is valid from the working directory
	GPU    string // likewise
	Config graph.Config

	// A step has at least one of these four. What was not measured is 0 or nil.
	StepMS              float64
	PeakMemoryBytes     int64
	ReservedMemoryBytes int64
	Fits                *bool // false for a run that ran out of memory

	// What other predictors said, by the column's name without its unit:
	// "torch_learned" for torch_learned_ms, "torch" for torch_memory_bytes.
	PeerMS          map[string]float64
	PeerMemoryBytes map[string]int64

	// Ignored names the row's filled columns that mean nothing to stepcast. If one
	// stands for an option, Config lacks it.
	Ignored []string

	// Err tells why Config doesn't describe the measured step, which therefore
	// must not be predicted. It starts with file:line.
	Err error
}

// stepColumns are the columns beside graph.ConfigKeys that have a meaning.
var stepColumns = append([]string{"model", "gpu"}, measurementColumns...)

var measurementColumns = []string{"step_ms", "peak_memory_bytes", "reserved_memory_bytes", "fits"}

const (
	// predictedColumn marks a row from the output or the log of predict or sweep.
	predictedColumn = "predicted"
	// deviceMemoryColumn is for information: what nvidia-smi showed.
	deviceMemoryColumn = "nvidia_smi_mib"
)

// ReadSteps reads a table of measured steps. A bad measurement fails the whole
// table. A row whose options are unknown or not modelled comes back with Err set.
func ReadSteps(path string) ([]Step, error) {
	steps, _, err := ReadStepsWith(path, "", graph.Config{})
	return steps, err
}

// ReadStepsWith is [ReadSteps] with a GPU and options for the columns that the table
// lacks. An empty cell still means the option's default. unused names those of them that
// have no effect, since the table has their column.
func ReadStepsWith(path, gpuName string, config graph.Config) (steps []Step, unused []string, err error) {
	t, err := table.Read(path, slices.Concat(stepColumns, graph.ConfigKeys())...)
	if err != nil {
		return nil, nil, err
	}
	if gpuName != "" && t.Has("gpu") {
		gpuName, unused = "", []string{"gpu"}
	}
	config = config.Filter(func(o graph.Option) bool {
		if t.Has(o.Key) {
			unused = append(unused, o.Key)
		}
		return !t.Has(o.Key)
	})
	steps, err = stepsOf(t, gpuName, config)
	return steps, unused, err
}

func stepsOf(t *table.Table, gpuName string, config graph.Config) ([]Step, error) {
	has := func(column string) bool { return t.Has(column) }
	required := []string{"model"}
	if gpuName == "" {
		required = append(required, "gpu")
	}
	if !slices.ContainsFunc(measurementColumns, has) {
		required = append(required, "step_ms")
	}
	unknown, misspelt := t.Unknown(graph.ConfigKeys(), append([]string{predictedColumn, deviceMemoryColumn}, stepColumns...)...)
	if err := cmp.Or(t.CheckVersion(table.Version), t.Require(required...), misspelt); err != nil {
		return nil, err
	}
	unknown = slices.DeleteFunc(unknown, func(column string) bool { // other predictors' answers
		return strings.HasSuffix(column, "_ms") || strings.HasSuffix(column, "_memory_bytes")
	})
	if len(t.Rows) == 0 {
		return nil, t.Errorf("the table has no rows")
	}
	if !slices.ContainsFunc(t.Rows, func(row table.Row) bool { return !predicted(&row) }) {
		return nil, t.Errorf("the table holds predictions, and no measured step; stepcast measure writes those")
	}
	steps := make([]Step, len(t.Rows))
	for i := range t.Rows {
		row := &t.Rows[i]
		if predicted(row) {
			steps[i] = Step{Line: row.Line, Model: row.Optional("model"), Err: row.Errorf("is a prediction, not a measurement")}
			continue
		}
		s := Step{Line: row.Line, Model: table.ModelBeside(t.Path, row.Text("model"), zoo.Lookup), GPU: gpuName}
		if gpuName == "" {
			s.GPU = table.Beside(t.Path, row.Text("gpu"))
		}
		s.readMeasurements(row)
		for _, column := range unknown {
			if row.Filled(column) {
				s.Ignored = append(s.Ignored, column)
			}
		}
		s.PeerMS, s.PeerMemoryBytes = peers(t, row)
		if err := row.Err(); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(measurementColumns, row.Filled) {
			first := measurementColumns[slices.IndexFunc(measurementColumns, has)]
			return nil, row.Errorf("%s is empty, and the row has no other measurement", first)
		}
		s.Config, s.Err = stepConfig(row, config)
		steps[i] = s
	}
	return steps, nil
}

func (s *Step) readMeasurements(row *table.Row) {
	if row.Filled("step_ms") {
		s.StepMS = row.Positive("step_ms")
	}
	if row.Filled("peak_memory_bytes") {
		s.PeakMemoryBytes = int64(row.Int("peak_memory_bytes", 1, math.MaxInt))
	}
	if row.Filled("reserved_memory_bytes") {
		s.ReservedMemoryBytes = int64(row.Int("reserved_memory_bytes", 1, math.MaxInt))
	}
	if row.Filled("fits") {
		s.Fits = new(row.Bool("fits"))
	}
}

func predicted(row *table.Row) bool {
	yes, _ := table.ParseBool(row.Optional(predictedColumn))
	return yes
}

func stepConfig(row *table.Row, config graph.Config) (graph.Config, error) {
	var first error
	for _, key := range graph.ConfigKeys() {
		if !row.Filled(key) {
			continue
		}
		if err := setOption(&config, key, row); err != nil && first == nil {
			first = row.Errorf("%w", err)
		}
	}
	return config, first
}

// setOption also takes what a spreadsheet makes of a value.
func setOption(config *graph.Config, key string, row *table.Row) error {
	text, err := row.Spelling(key, func(text string) error { return new(graph.Config).Set(key, text) })
	if err != nil {
		return err
	}
	return config.Set(key, text)
}

func peers(t *table.Table, row *table.Row) (ms map[string]float64, bytes map[string]int64) {
	ms, bytes = map[string]float64{}, map[string]int64{}
	for _, column := range t.Columns {
		if slices.Contains(stepColumns, column) || !row.Filled(column) {
			continue
		}
		if name, ok := strings.CutSuffix(column, "_ms"); ok {
			ms[name] = row.Positive(column)
		} else if name, ok := strings.CutSuffix(column, "_memory_bytes"); ok {
			bytes[name] = int64(row.Int(column, 1, math.MaxInt))
		}
	}
	return ms, bytes
}
