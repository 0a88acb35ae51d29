package accuracy

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/models"
)

// recipeTables are the published runs with options that plain eager PyTorch lacks. The
// trust is that of the table's notes: A is tight, and B is loose.
var recipeTables = []Recipe{
	{Table: "torchtune", Trust: "A, B", Source: "pytorch/torchtune"},
	{Table: "fms-acceleration", Trust: "A", Source: "foundation-model-stack/fms-acceleration"},
	{Table: "litgpt", Trust: "A", Source: "Lightning-AI/litgpt"},
	{Table: "prime-rl", Trust: "A, B", Source: "PrimeIntellect-ai/prime-rl"},
	{Table: "trl", Trust: "B", Source: "huggingface/trl"},
	{Table: "peft", Trust: "B", Source: "huggingface/peft"},
	{Table: "fsdp-qlora", Trust: "B", Source: "AnswerDotAI/fsdp_qlora"},
	{Table: "torchao", Trust: "A, B", Source: "pytorch/ao"},
	{Table: "torchtitan-compile", Trust: "A, B", Source: "pytorch/torchtitan"},
	{Table: "timm", Trust: "A", Source: "huggingface/pytorch-image-models"},
	{Table: "llms-from-scratch", Trust: "B", Source: "rasbt/LLMs-from-scratch"},
	{Table: "cudnn-llama", Trust: "A", Source: "NVIDIA/cudnn-frontend"},
	{Table: "build-nanogpt", Trust: "B", Source: "karpathy/build-nanogpt"},
	{Table: "modded-nanogpt", Trust: "A", Source: "KellerJordan/modded-nanogpt"},
	{Table: "llm-foundry-fp8", Trust: "B", Source: "mosaicml/llm-foundry"},
	{Table: "cs336", Trust: "B", Source: "solutions to Stanford's CS336"},
	{Table: "simumax", Trust: "A", Source: "MooreThreads/SimuMax"},
	{Table: "vtrain", Trust: "B", Source: "VIA-Research/vTrain"},
	{Table: "calculon", Trust: "A", Source: "calculon-ai/calculon"},
	{Table: "aleph-alpha", Trust: "B", Source: "Aleph-Alpha"},
	{Table: "torchtitan-parallel", Trust: "A, B", Source: "pytorch/torchtitan"},
	{Table: "megatron-bridge", Trust: "B", Source: "NVIDIA-NeMo/Megatron-Bridge"},
	{Table: "dgxc-nemo", Trust: "A", Source: "NVIDIA/dgxc-benchmarking"},
	{Table: "nanotron", Trust: "B", Source: "the Ultra-Scale Playbook"},
}

// Recipe is how operator data alone does on one table of published runs.
type Recipe struct {
	Table, Trust, Source string
	*stepcast.Evaluation
}

func (r Recipe) evaluate(dataDir string, opts stepcast.Options) (*stepcast.Evaluation, error) {
	return stepcast.EvaluateWith(filepath.Join(dataDir, "recipes", r.Table+".csv"), unstated(r.Table+".csv"), opts)
}

// Recipes predicts the tables of dataDir/recipes.
func Recipes(dataDir string, p *models.Predictor) (recipes []Recipe, err error) {
	for _, r := range recipeTables {
		r.Evaluation, err = r.evaluate(dataDir, stepcast.Options{Predictor: p, Uncalibrated: true})
		if err != nil {
			return nil, err
		}
		recipes = append(recipes, r)
	}
	return recipes, nil
}

// Count tells the rows, and those that could not be predicted.
func (r Recipe) Count() string {
	if len(r.Skipped) == 0 {
		return fmt.Sprint(len(r.Rows))
	}
	return fmt.Sprintf("%d of %d", len(r.Rows), len(r.Rows)+len(r.Skipped))
}

// Verdicts holds every row against whether it ran. One with a time or a peak did.
func (r Recipe) Verdicts() (v stepcast.Verdicts) {
	for _, row := range r.Rows {
		v.Rows++
		if ran := row.MeasuredFits == nil || *row.MeasuredFits; ran && !row.Prediction.Fits {
			v.FalseOutOfMemory++
		} else if !ran && row.Prediction.Fits {
			v.FalseFits++
		}
	}
	return v
}

// memoryTotals is how all tables together do on memory.
type memoryTotals struct {
	// Reserved leaves out prime-rl, whose training loop isn't modelled.
	Reserved                                      errors
	Ran, FalseOutOfMemory, OutOfMemory, FalseFits int
}

func memoryTotalsOf(recipes []Recipe) (t memoryTotals) {
	var reserved stepcast.Errors
	for _, r := range recipes {
		if e := r.ReservedMemory; r.Table != "prime-rl" && e.Rows > 0 {
			reserved.Rows += e.Rows
			reserved.MeanPercent += (e.MeanPercent - reserved.MeanPercent) * float64(e.Rows) / float64(reserved.Rows)
			reserved.WorstPercent = max(reserved.WorstPercent, e.WorstPercent)
		}
		for _, row := range r.Rows {
			if row.MeasuredFits == nil || *row.MeasuredFits {
				t.Ran++
			} else {
				t.OutOfMemory++
			}
		}
		v := r.Verdicts()
		t.FalseFits, t.FalseOutOfMemory = t.FalseFits+v.FalseFits, t.FalseOutOfMemory+v.FalseOutOfMemory
	}
	t.Reserved = errorsOf(reserved)
	return t
}

// AddRecipes adds the figures of the tables of recipes.
func (b Baseline) AddRecipes(recipes []Recipe) {
	for _, r := range recipes {
		name, v := r.Table+".csv: ", r.Verdicts()
		b[name+"rows not predicted"] = float64(len(r.Skipped))
		b[name+"false fits"], b[name+"false out of memory"] = float64(v.FalseFits), float64(v.FalseOutOfMemory)
		for quantity, e := range map[string]stepcast.Errors{"learned": r.Time.Errors, "memory": r.Memory.Errors, "reserved": r.ReservedMemory} {
			if e.Rows > 0 {
				b[name+quantity+" mean"], b[name+quantity+" worst"] = math.Round(100*e.MeanPercent)/100, math.Round(100*e.WorstPercent)/100
			}
		}
	}
}

func errorsOf(e stepcast.Errors) errors { return errors{e.Rows, e.MeanPercent, e.WorstPercent} }

func recipePeers(recipes []Recipe) (peers []peer) {
	for _, r := range recipes {
		add := func(c stepcast.Comparison, unit string) {
			for _, p := range c.Peers {
				peers = append(peers, peer{Table: r.Table + ".csv", Name: p.Name + unit, Theirs: errorsOf(p.Errors), Learned: errorsOf(p.Stepcast)})
			}
		}
		add(r.Time, "_ms")
		add(r.Memory, "_memory_bytes")
	}
	return peers
}

// uncovered returns the flags that no predicted row of any table has: a value for a
// choice, and the bare flag for the rest.
func uncovered(rows []*Row, recipes []Recipe) (flags []string) {
	var configs []graph.Config
	for _, r := range filter(rows, func(r *Row) bool { return r.Learned != nil }) {
		configs = append(configs, r.Learned.Assumptions.Config)
	}
	for _, r := range recipes {
		for _, row := range r.Rows {
			configs = append(configs, row.Prediction.Assumptions.Config)
		}
	}
	for _, o := range graph.Options() {
		var seen []string
		for _, c := range configs {
			if value := c.Get(o.Key); value != "" {
				seen = append(seen, strings.Split(value, ",")...)
			}
		}
		flag := "--" + strings.ReplaceAll(o.Key, "_", "-")
		missing := slices.DeleteFunc(slices.Clone(o.Values), func(value string) bool {
			return value == o.Default || strings.Contains(o.Help, "(default "+value) || value == "auto" || value == "none" || slices.Contains(seen, value)
		})
		if len(missing) > 0 {
			flags = append(flags, "`"+flag+" "+strings.Join(missing, "|")+"`")
		} else if len(seen) == 0 && len(o.Values) == 0 {
			flags = append(flags, "`"+flag+"`")
		}
	}
	return flags
}
