// Package zoo turns a model's name or its Hugging Face config.json into the
// operator graph of a training or evaluation step.
package zoo

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/framework"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/internal/pass/rank"
	"github.com/stepcast/stepcast/internal/pytorch/recipe"
	"github.com/stepcast/stepcast/zoo/internal/hf"
	"github.com/stepcast/stepcast/zoo/internal/megatron"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

// Model is an architecture with its sizes. It is safe for concurrent use.
type Model struct {
	name string
	spec spec.Model
	recipeWriter
}

type recipeWriter = recipe.Writer

func newModel(name string, s spec.Model) *Model {
	m := &Model{name: name, spec: s}
	m.recipeWriter = m.recipe
	return m
}

// FromConfig reads the contents of a Hugging Face config.json. name labels the
// model in graphs and errors.
func FromConfig(name string, config []byte) (*Model, error) {
	s, err := hf.Parse(name, config)
	if err != nil {
		return nil, err
	}
	return newModel(name, s), nil
}

var errChoice = errors.New("ac auto depends on a GPU's memory; take the modules from stepcast predict, and name them with --ac-modules")

// Build returns the graph of one step. Options that config leaves unset take
// their defaults; the graph's header holds the result.
func (m *Model) Build(config graph.Config, target graph.Target) (*graph.Graph, error) {
	header, err := m.Header(config)
	if err != nil {
		return nil, err
	}
	if header.Config.AC == "auto" {
		return nil, errChoice
	}
	if header.Config.Lengths != "" {
		return nil, errors.New("lengths stands for steps of many shapes, and a graph has one; use stepcast.Predict, or give seq")
	}
	header.Target = target
	config = header.Config
	if config.HalfWeights() {
		header.Config.Precision = strings.TrimPrefix(config.Precision, "amp-")
		if config.LoRA > 0 { // the adapters are cast with the other weights
			header.Config.LoRADType = header.Config.Precision
		}
	}
	g, err := nn.Build(header, m.workload(header.Config))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.name, err)
	}
	if g.Config = config; config.Accumulate > 1 {
		return rank.Accumulate(g, config.Accumulate)
	}
	return g, nil
}

func (m *Model) workload(config graph.Config) nn.Workload {
	return nn.Workload{Define: m.spec.Define, Checkpoint: m.checkpoint(config), WeightDecay: m.spec.WeightDecay}
}

// Resolve returns the options that [Model.Build] would use: config with its
// defaults, less what doesn't apply to the model.
func (m *Model) Resolve(config graph.Config) (graph.Config, error) {
	header, err := m.Header(config)
	return header.Config, err
}

// recipe is the model's [recipe.Writer].
func (m *Model) recipe(config graph.Config) (graph.Config, []byte, error) {
	header, err := m.Header(config)
	if err != nil {
		return graph.Config{}, nil, err
	}
	if header.Config.AC == "auto" {
		return graph.Config{}, nil, errChoice
	}
	if m.spec.Step == "" {
		return graph.Config{}, nil, fmt.Errorf("%s: %w", m.name, recipe.ErrNone)
	}
	text, err := json.Marshal(map[string]any{
		"step": m.spec.Step, "networks": m.spec.Networks, "weight_decay": m.spec.WeightDecay,
		"checkpoint": append([]string{}, m.checkpoint(header.Config)...),
	})
	return header.Config, text, err
}

func (m *Model) checkpoint(config graph.Config) []string {
	switch {
	case config.AC == "attention":
		return []string{megatron.CoreClass}
	case config.AC != "full" && config.AC != "selective" && config.CheckpointEvery() == 0:
		return nil
	case len(config.ACModules) > 0:
		return config.ACModules
	case config.Framework == "megatron":
		return []string{megatron.LayerClass}
	}
	return m.spec.Checkpoint
}

// Header returns the header that [Model.Build] starts from, without building anything:
// the resolved options, and a warning for each that can't affect the step.
func (m *Model) Header(asked graph.Config) (graph.Header, error) {
	asked, err := asked.Canonical()
	if err != nil {
		return graph.Header{}, err
	}
	implied := graph.Config{}
	if len(asked.ACModules) > 0 {
		implied.AC = "full"
	}
	if asked.Optimizer == "adafactor" { // PyTorch's default, since foreach holds a copy of all the weights
		implied.OptimizerImpl = "loop"
	}
	full := asked.Over(implied).Over(framework.Of(asked).Defaults).Over(m.spec.Defaults).Over(graph.DefaultConfig())
	if asked.Quantize == "" && full.LoRA == 0 && full.Task != "eval" { // a config's quantized weights can't be trained
		full.Quantize = ""
	}
	if framework.TakesReentrant(full) {
		full.ACReentrant = new(true)
	}
	if full.Attention == "auto" && m.spec.AutoAttention != "" {
		full.Attention = m.spec.AutoAttention
	}
	full = full.Filter(func(o graph.Option) bool { return !slices.Contains(m.spec.Optional, o.Key) || asked.Get(o.Key) != "" })
	h := graph.Header{Model: m.name}
	h.Config = full.Filter(func(o graph.Option) bool {
		reason := o.Ignored(full)
		if slices.Contains(m.spec.Unused, o.Key) {
			reason = "it doesn't apply to " + m.name
		}
		if reason == "" {
			return true
		}
		if value := asked.Get(o.Key); value != "" && value != o.Default {
			h.Warnings = append(h.Warnings, fmt.Sprintf("%s=%s is ignored: %s", o.Key, value, reason))
		}
		return false
	})
	if err := h.Config.Check(); err != nil {
		return graph.Header{}, err
	}
	h.Samples = int64(h.Config.Batch) * int64(max(h.Config.Accumulate, 1))
	if h.Config.Image == 0 || slices.Contains(m.spec.Optional, "image") { // an image's tokens then count in seq
		h.Tokens = h.Samples * int64(h.Config.Seq)
	}
	if h.Config.Objective == "dpo" { // a sample is two sequences
		h.Tokens *= 2
	}
	return h, nil
}
