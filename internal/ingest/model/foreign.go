package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pytorch"
	"github.com/stepcast/stepcast/internal/pytorch/recipe"
	"github.com/stepcast/stepcast/zoo"
)

// pythonVariable names the Python that traces what the zoo lacks.
const pythonVariable = "STEPCAST_PYTHON"

// foreign is a model that only its own library can build, as Python's auto.py reads it.
type foreign struct {
	Library string `json:"library"`
	Class   string `json:"class"`            // empty where the config says
	Config  string `json:"config,omitempty"` // the file's text, which may hold Infinity
	VAE     string `json:"vae,omitempty"`    // the text of the config beside a denoiser's
	origin

	name string
	why  error       // the zoo's reason
	plan *planTraces // set while a plan is made
}

// origin is where a config was found, beside which there may be code.
type origin struct {
	Code  string `json:"code,omitempty"` // home, once the user trusts it
	Local bool   `json:"local,omitempty"`
	home  string // a folder or a hub name
}

// fromConfig returns the model of a config.json, which is foreign if the file is sound and the zoo can't build it.
func fromConfig(name string, data []byte, from origin) (*Model, error) {
	architecture, err := zoo.FromConfig(name, data)
	f := foreign{Library: "transformers", Config: string(bytes.TrimPrefix(data, []byte("\uFEFF"))), origin: from, name: name, why: err}
	if err == nil {
		m := Of(architecture)
		m.original = &f
		return m, nil
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return f.model(), nil
	}
	var keys struct {
		Class string `json:"_class_name"`
		Type  string `json:"model_type"`
		Timm  string `json:"architecture"`
	}
	switch {
	case json.Unmarshal([]byte(f.Config), &keys) != nil || keys.Type != "" || keys.Class+keys.Timm == "":
		return nil, err
	case keys.Class == "":
		return nil, fmt.Errorf("%s: is the config of a timm model; name that as timm:%.80s", name, keys.Timm)
	}
	f.Library, f.Class = "diffusers", keys.Class
	f.why = fmt.Errorf("%s: is a diffusers %s, which only `stepcast trace` builds", name, keys.Class)
	return f.model(), nil
}

func fromTimm(name string, why error) *Model {
	_, class, _ := strings.Cut(strings.ToLower(name), ":")
	return foreign{Library: "timm", Class: class, name: name, why: why}.model()
}

func (f foreign) model() *Model {
	m := Of(nil)
	m.foreign = &f
	return m
}

// request asks Python for the step.
func (f foreign) request(c graph.Config, target graph.Target) (pytorch.Request, error) {
	const weightDecay = 1e-4 // as in the zoo's steps
	text, err := json.Marshal(map[string]any{"step": "auto", "networks": []foreign{f}, "weight_decay": weightDecay})
	return pytorch.Request{Model: f.name, Recipe: text, Config: c, Target: target}, err
}

// untraced is the error of a foreign model where there is no Python.
func (f foreign) untraced() error {
	return fmt.Errorf("%w; to trace it at once, set %s to a Python that has %s", f.why, pythonVariable, f.Library)
}

// withCommonDefaults fills in the options whose default is the same for every traced model.
func withCommonDefaults(c graph.Config) graph.Config {
	return c.Over(graph.DefaultConfig().Filter(func(o graph.Option) bool {
		return slices.Contains([]string{"task", "batch", "precision"}, o.Key)
	}))
}

// traced returns the graph of a foreign model's step. The passes' options are left to them.
func (m *Model) traced(c graph.Config, target graph.Target) (*graph.Graph, error) {
	if mesh := c.Degrees(); mesh.TP > 1 || mesh.Contexts() > 1 || mesh.Experts() > 1 {
		return nil, fmt.Errorf("%s: only the tracer builds this model, and a trace can't split its layers; leave tp, cp and ep out of the mesh", m.foreign.name)
	}
	own := withCommonDefaults(c).Filter(func(o graph.Option) bool { return !o.Pass })
	g, err := m.replicas.Get(replicaKey{pass.ReplicaKey(own), target}, func() (*graph.Graph, error) { return m.foreign.trace(own, target) })
	if err != nil {
		return nil, err
	}
	return Retarget(g, c)
}

// trace returns a graph from the cache or from Python.
func (f foreign) trace(c graph.Config, target graph.Target) (*graph.Graph, error) {
	request, err := f.request(c, target)
	if err != nil {
		return nil, err
	}
	python := os.Getenv(pythonVariable)
	g, path := cachedTrace(python, request)
	source := "from the cache"
	if g == nil {
		if g, err = f.plan.trace(python, request); err != nil {
			return nil, fmt.Errorf("%s: only the tracer builds this model, and it failed: %w", f.name, err)
		}
		if source = "now cached"; keepTrace(g, path) != nil {
			source = "it couldn't be cached"
		}
	}
	g.Model = f.name
	g.Warnings = slices.Clip(append(g.Warnings,
		fmt.Sprintf("stepcast has no definition of this model, so it was traced in %s with $%s (%s)", f.Library, pythonVariable, source)))
	return g, nil
}

// Settled returns a traced model as the finished graph of one step, so that a search
// starts Python no more. It returns any other model as it is.
func (m *Model) Settled(c graph.Config, target graph.Target) (*Model, error) {
	if m.foreign == nil {
		return m, nil
	}
	g, err := m.traced(c.Over(m.defaults).Filter(func(o graph.Option) bool { return !o.Pass }), target)
	return &Model{graph: g, path: m.foreign.name}, err
}

// Request tells Python how to build a step of m, and returns warnings of what that leaves out. With
// trusted, Python may run the code in the model's own repository.
func (m *Model) Request(c graph.Config, target graph.Target, trusted bool) (request pytorch.Request, warnings []string, err error) {
	c = c.Over(m.defaults)
	ofLibrary := func(f foreign) (pytorch.Request, []string, error) {
		if trusted {
			f.Code = f.home
		}
		request, err := f.request(c, target)
		return request, slices.Clone(m.notes), err
	}
	if m.foreign != nil {
		return ofLibrary(*m.foreign)
	}
	if trusted && m.original != nil && strings.Contains(m.original.Config, `"auto_map"`) {
		return ofLibrary(*m.original)
	}
	if m.Zoo == nil {
		return request, nil, fmt.Errorf("%s: %w", m.path, errFinished)
	}
	twin, err := m.Zoo.Build(c, target)
	if err != nil {
		return request, nil, err
	}
	request = pytorch.Request{Model: twin.Model, Target: target}
	request.Config, request.Recipe, err = recipe.Of(m.Zoo, c)
	if errors.Is(err, recipe.ErrNone) && m.original != nil {
		return ofLibrary(*m.original)
	}
	request.Config.Torch = c.Torch // unless the user named one, the installed release is no surprise
	return request, slices.Concat(m.notes, twin.Warnings), err
}

var errFinished = errors.New("is a finished graph, which PyTorch can't run; give the model itself")
