// Package accuracy measures stepcast against measured steps, operators and traces.
// It makes docs/accuracy.md, the baseline that CI holds, and the embedded predictor's
// calibration. The binary doesn't import it.
package accuracy

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/ingest/sources"
	"github.com/stepcast/stepcast/internal/pytorch/recipe"
)

// The tables of measured steps.
const (
	workloads  = "h100-workloads.csv"
	neusight   = "neusight.csv"
	optimum    = "optimum.csv"
	resnet     = "nvidia-resnet.csv"
	fourGPUs   = "neusight-4gpu.csv"
	llmFoundry = "llm-foundry.csv"
	torchtitan = "torchtitan.csv"

	// Our own. The predictor is trained on the operators within the development steps.
	ownTest, ownDevelopment = "h100-test.csv", "h100-development.csv"
)

var tables = []string{ownTest, ownDevelopment, workloads, neusight, optimum, resnet, fourGPUs, llmFoundry, torchtitan}

// Row is a measured step with its predictions. One that failed is nil.
type Row struct {
	datasets.Step
	Table        string
	gpu          string // the specification's name
	architecture string

	Analytic, Benchmark *stepcast.Prediction
	// Learned rests on operator data alone, and Calibrated also on the steps of the
	// other architectures. Calibrated is Learned where the GPU has none.
	Learned, Calibrated *stepcast.Prediction
}

func readRows(dataDir string, names ...string) (rows []*Row, err error) {
	for _, name := range names {
		steps, err := readSteps(dataDir, name)
		if err != nil {
			return nil, err
		}
		for _, step := range steps {
			spec, err := gpu.Lookup(step.GPU)
			if err != nil {
				return nil, fmt.Errorf("%s:%d: %w", name, step.Line, err)
			}
			rows = append(rows, &Row{Step: step, Table: name, gpu: spec.Name, architecture: architectureOf(step.Model)})
		}
	}
	return rows, nil
}

func isOwn(table string) bool { return table == ownTest || table == ownDevelopment }

// unstated returns what a table's notes say of all its rows.
func unstated(table string) graph.Config {
	if table == optimum {
		return graph.Config{PowerWatts: 275}
	}
	return graph.Config{}
}

// readSteps finds the published configs that our own tables name, wherever dataDir is.
func readSteps(dataDir, table string) ([]datasets.Step, error) {
	if !isOwn(table) {
		steps, _, err := datasets.ReadStepsWith(filepath.Join(dataDir, "steps", table), "", unstated(table))
		return steps, err
	}
	steps, err := datasets.ReadSteps(sources.Measurements(table))
	for i := range steps {
		if below, ok := strings.CutPrefix(steps[i].Model, sources.Measurements("../../shared/data")); ok {
			steps[i].Model = filepath.Join(dataDir, below)
		}
	}
	return steps, err
}

// architectureOf returns the model_type of the trained network, or its class where its
// library has none. A model that can't be read stands for itself.
func architectureOf(model string) string {
	var step struct {
		Networks []struct {
			Class  string
			Frozen bool
			Config struct {
				ModelType string `json:"model_type"`
			}
		}
	}
	m, err := stepcast.LookupModel(model)
	if err != nil {
		return model
	}
	if _, text, err := recipe.Of(m, graph.Config{}); err != nil || json.Unmarshal(text, &step) != nil {
		return model
	}
	for _, network := range step.Networks {
		switch {
		case network.Frozen:
		case network.Config.ModelType != "":
			return network.Config.ModelType
		default:
			return network.Class
		}
	}
	return model
}

// slow reports whether the data's README marks the row as disturbed: its forward pass
// took 65 to 95% of its backward pass, where half is usual.
func (r *Row) slow() bool {
	return r.Table == neusight && r.Config.Task == "train" &&
		(r.architecture == "bert" || r.Model == "gpt2-large" && r.gpu == "A100-PCIE-80GB")
}

// calibrates reports whether the row stands for its GPU's speed. Those of optimum.csv
// ran under a power cap, and those on several GPUs stay a test.
func (r *Row) calibrates() bool {
	return slices.Contains([]string{workloads, neusight, resnet}, r.Table) && !r.slow()
}

// deviceBound reports whether the host is predicted to cost the step under a tenth of its time.
func (r *Row) deviceBound() bool {
	return r.Learned != nil && r.Learned.Detail.HostWaitMS < r.Learned.StepMS/10
}

// Trained reports whether the predictor learned from the operators of this very step.
func (r *Row) Trained() bool { return r.Table == ownDevelopment }

func (r *Row) predict(opts stepcast.Options) *stepcast.Prediction {
	if r.Err != nil {
		return nil
	}
	opts.GPU = r.GPU
	p, _ := stepcast.Predict(r.Model, r.Config, opts) // the page counts the rows that fail
	return p
}

// ErrorPercent returns a prediction's error as a percentage of the row's time.
func (r *Row) ErrorPercent(p *stepcast.Prediction) float64 { return 100 * (p.StepMS/r.StepMS - 1) }

func filter(rows []*Row, keep func(*Row) bool) []*Row {
	return slices.DeleteFunc(slices.Clone(rows), func(r *Row) bool { return !keep(r) })
}

func distinct(rows []*Row, of func(*Row) string) (values []string) {
	for _, r := range rows {
		values = append(values, of(r))
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func stepsOf(rows []*Row) (steps []datasets.Step) {
	for _, r := range rows {
		steps = append(steps, r.Step)
	}
	return steps
}

// subset is a line of the page's tables.
type subset struct {
	name, table string
	keep        func(*Row) bool // nil for the whole table
}

func (s subset) of(rows []*Row) []*Row {
	return filter(rows, func(r *Row) bool { return r.Table == s.table && (s.keep == nil || s.keep(r)) })
}

var (
	oneGPU = []subset{
		{workloads, workloads, nil},
		{"its Llama and Gemma rows", workloads, func(r *Row) bool { return r.architecture == "llama" || r.architecture == "gemma" }},
		{neusight, neusight, nil},
		{"without its three slow rows", neusight, func(r *Row) bool { return !r.slow() }},
		{optimum, optimum, nil},
		{resnet, resnet, nil},
	}
	ownGPU = []subset{
		{ownTest, ownTest, nil},
		{"those that the GPU bounds", ownTest, (*Row).deviceBound},
		{ownDevelopment, ownDevelopment, nil},
		{"those that the GPU bounds", ownDevelopment, (*Row).deviceBound},
	}
	manyGPUs = []subset{
		{fourGPUs, fourGPUs, nil},
		{llmFoundry + " up to length 2048", llmFoundry, func(r *Row) bool { return r.Config.Seq <= 2048 }},
		{llmFoundry + ", longer", llmFoundry, func(r *Row) bool { return r.Config.Seq > 2048 }},
		{torchtitan, torchtitan, nil},
	}
)
