package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/ingest/kineto"
	"github.com/stepcast/stepcast/internal/ingest/table"
)

// The files that tell what a folder holds.
const (
	configFile   = "config.json"
	adapterFile  = "adapter_config.json"
	pipelineFile = "model_index.json"
)

const maxConfigBytes = 16 << 20

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// openFolder reads the folder of a model, of a PEFT adapter or of a diffusers pipeline.
func openFolder(folder string) (*Model, error) {
	switch {
	case exists(filepath.Join(folder, adapterFile)):
		return openAdapter(filepath.Join(folder, adapterFile))
	case exists(filepath.Join(folder, configFile)):
	case exists(filepath.Join(folder, pipelineFile)):
		return openPipeline(folder)
	case kineto.IsTrace(folder):
		return openFile(folder)
	}
	return openFile(filepath.Join(folder, configFile))
}

// openPipeline reads the denoiser of a diffusers pipeline, which is what training updates.
func openPipeline(folder string) (*Model, error) {
	for _, part := range []string{"transformer", "unet"} {
		if path := filepath.Join(folder, part, configFile); exists(path) {
			return openDenoiser(path, filepath.Join(folder, "vae", configFile))
		}
	}
	return nil, fmt.Errorf("%s: is a diffusers pipeline, but has neither transformer/%s nor unet/%s", folder, configFile, configFile)
}

// openDenoiser also reads the VAE's config, if there is one, which says how many latents an image has.
func openDenoiser(path, vae string) (*Model, error) {
	m, err := openFile(path)
	if err != nil || m.foreign == nil || !exists(vae) {
		return m, err
	}
	text, err := table.ReadText(vae, maxConfigBytes)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &map[string]any{}); err != nil {
		return nil, fmt.Errorf("%s: %w", vae, err)
	}
	m.foreign.VAE = string(text)
	return m, nil
}

// adapter holds the keys of a PEFT adapter's config that change the step.
type adapter struct {
	Base    string          `json:"base_model_name_or_path"`
	Kind    string          `json:"peft_type"`
	Task    string          `json:"task_type"`
	Rank    int             `json:"r"`
	Targets json.RawMessage `json:"target_modules"`
	Dropout float64         `json:"lora_dropout"`
	Bias    string          `json:"bias"`
	Saved   []string        `json:"modules_to_save"`
}

// unmodelledAdapterKeys must be absent, null, false or empty.
var unmodelledAdapterKeys = []string{
	"use_dora", "lora_bias", "rank_pattern", "layers_to_transform", "layer_replication", "exclude_modules", "target_parameters", "trainable_token_indices",
}

// openAdapter returns an adapter's base model, with the adapter's settings as its defaults.
func openAdapter(path string) (*Model, error) {
	data, err := table.ReadText(path, maxConfigBytes)
	if err != nil {
		return nil, err
	}
	a, err := parseAdapter(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	defaults, err := a.options()
	if err != nil {
		return nil, fmt.Errorf("%s: %w; name the base model, %s, and give --lora", path, err, a.Base)
	}
	base := a.Base
	if own := filepath.Join(filepath.Dir(path), configFile); exists(own) {
		base = own
	} else if base == "" {
		return nil, fmt.Errorf("%s: there is no base_model_name_or_path; name the base model, and give --lora", path)
	} else if filepath.Base(base) == adapterFile || exists(filepath.Join(base, adapterFile)) {
		return nil, fmt.Errorf("%s: its base model, %s, is an adapter too", path, base)
	}
	m, err := OpenToTrace(base)
	if err != nil {
		return nil, fmt.Errorf("%s: its base model: %s", path, err.Error()) // no error of the command line
	}
	if m.graph != nil {
		return nil, fmt.Errorf("%s: its base model, %s, is a graph file", path, base)
	}
	if m.defaults = defaults.Over(m.defaults); !slices.Contains([]string{"", "CAUSAL_LM", "SEQ_2_SEQ_LM"}, a.Task) {
		m.notes = append(m.notes, fmt.Sprintf("the adapter's task is %s, but the head is that of its base model's config", a.Task))
	}
	return m, nil
}

func parseAdapter(data []byte) (a adapter, err error) {
	var all map[string]json.RawMessage
	if err := cmp.Or(json.Unmarshal(data, &all), json.Unmarshal(data, &a)); err != nil {
		return a, err
	}
	for _, key := range unmodelledAdapterKeys {
		if value := strings.Join(strings.Fields(string(all[key])), ""); !slices.Contains([]string{"", "null", "false", "{}", "[]"}, value) {
			return a, fmt.Errorf("%s is not modelled; name the base model, %s, and give --lora", key, a.Base)
		}
	}
	return a, nil
}

func (a adapter) options() (c graph.Config, err error) {
	heads := []string{"classifier", "score", "qa_outputs"} // LoRA trains these anyway
	var targets []string
	switch {
	case a.Kind != "" && a.Kind != "LORA":
		return c, fmt.Errorf("peft_type %q is not modelled, only LORA", a.Kind)
	case a.Bias != "" && a.Bias != "none":
		return c, fmt.Errorf("bias %q is not modelled", a.Bias)
	case slices.ContainsFunc(a.Saved, func(name string) bool { return !slices.Contains(heads, name) }):
		return c, errors.New("modules_to_save is modelled only for a classifier's head")
	case string(a.Targets) == `"all-linear"`:
		targets = []string{"all-linear"}
	case len(a.Targets) > 0 && json.Unmarshal(a.Targets, &targets) != nil:
		return c, errors.New("target_modules is modelled only as a list of names, or all-linear")
	}
	const peftRank = 8
	err = c.Set("lora", strconv.Itoa(cmp.Or(a.Rank, peftRank)))
	if err == nil && len(targets) > 0 {
		err = c.Set("lora_modules", strings.Join(targets, ","))
	}
	if err == nil && a.Dropout != 0 {
		err = c.Set("lora_dropout", strconv.FormatFloat(a.Dropout, 'g', -1, 64))
	}
	return c, err
}
