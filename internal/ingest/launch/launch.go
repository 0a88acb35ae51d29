// Package launch turns the file with which a training tool is started into the options of
// a step. It knows axolotl, LLaMA-Factory, TRL, torchtune and torchtitan, and the
// accelerate and DeepSpeed files beside them. A key that is absent takes the tool's
// default, as read from the source that each tool's file here cites.
//
// Nothing in a launch file is ever run, and only [Read] touches the file system.
package launch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/names"
)

// MaxBytes is the limit on a launch file's text. Real ones have a few kilobytes.
const MaxBytes = 1 << 20

// ErrOtherFile reports a file that has none of the tools' keys.
var ErrOtherFile = errors.New("is neither a config.json nor a launch file")

// Text is a file's name, for messages, and its bytes as an editor saved them.
type Text struct {
	Name string
	Data []byte
}

// Request is what the user says beside the file. Its zero value says nothing.
type Request struct {
	Tool     string // one of [Tools], where the keys don't tell
	Model    string // replaces the model that the file names
	GPUs     int    // that the run starts on
	Launcher Text   // an accelerate or DeepSpeed config, if it has a name

	// Flags override the file, and so do the options that Off names, which stay unset.
	Flags graph.Config
	Off   []string

	edits []keyEdit
	disk  bool
}

// Run is the step that a launch file describes.
type Run struct {
	File, Tool string
	// Model is a path, a hub name, or a name that [Architecture] knows.
	Model  string
	Config graph.Config
	// Keys are those that decide the step, in the order in which they were read.
	Keys     []Key
	Warnings []string

	source  Text
	request Request
}

// Key is one key that was read.
type Key struct {
	Name  string
	Value string
	// File and Line are empty for a key that is absent, whose value is the tool's default.
	File string
	Line int
	// Overridden says that a flag took the place of what the key sets.
	Overridden bool
}

// tool is what this package knows of one training tool.
type tool struct {
	name string
	// marks are keys that only this tool's files have, with spaces between them.
	marks string
	read  func(*reader)
	// harmless are patterns of the keys that don't change a step.
	harmless string
	// levers are the edits that save memory.
	levers levers
	// hasPipelines and lacksTP tell which axes of a mesh its files can ask for.
	hasPipelines, lacksTP bool
}

// ToolRuns reports whether the file's tool has the mesh's tensor and pipeline parallelism.
func (r *Run) ToolRuns(mesh graph.Mesh) bool {
	t := tools[slices.IndexFunc(tools, func(t *tool) bool { return t.name == r.Tool })]
	return (mesh.PP <= 1 || t.hasPipelines) && (mesh.TP <= 1 || !t.lacksTP)
}

// tools are in the order in which a file is tried against their marks.
var tools = []*tool{&torchtitan, &torchtune, &axolotl, &llamaFactory, &trl}

// Tools returns the values of [Request.Tool].
func Tools() (all []string) {
	for _, t := range tools {
		all = append(all, t.name)
	}
	slices.Sort(all)
	return all
}

// ToolNamed returns the spelling of a tool's name that [Tools] has.
func ToolNamed(name string) (string, error) {
	bare := strings.NewReplacer("-", "", "_", "", " ", "")
	for _, t := range tools {
		if strings.EqualFold(bare.Replace(name), bare.Replace(t.name)) {
			return t.name, nil
		}
	}
	return "", names.Unknown("tool", name, Tools())
}

// Parse reads a launch file from memory. It opens no path that the file names, so a
// DeepSpeed config must come as [Request.Launcher].
func Parse(file Text, request Request) (*Run, error) {
	flags, err := request.Flags.Canonical()
	if err != nil {
		return nil, err
	}
	if request.GPUs < 0 {
		return nil, errors.New("gpus must be 1 or more")
	}
	r := &reader{Run: Run{File: file.Name, Model: request.Model, Config: flags, source: file, request: request}, flags: flags}
	r.accelerate, r.deepspeed = section{r: r}, section{r: r}
	if r.main, err = r.parse(file); err != nil {
		return nil, err
	}
	t, err := r.detect()
	if err != nil {
		return nil, err
	}
	for _, edit := range request.edits {
		if !strings.HasPrefix(edit.key, zeroKeys) {
			r.main.put(edit.key, edit.value)
		}
	}
	r.Tool, r.main.interpolates = t.name, t == &torchtune
	if request.Launcher.Name != "" {
		if err := r.addLauncher(request.Launcher); err != nil {
			return nil, err
		}
	}
	t.read(r)
	r.warnOfUnknown(r.main, t.harmless)
	if r.err == nil && r.Model == "" {
		r.err = fmt.Errorf("%s: names no model; give one with --model", r.File)
	}
	if r.err != nil {
		return nil, r.err
	}
	return &r.Run, nil
}

func toolOf(name string) *tool {
	return tools[slices.IndexFunc(tools, func(t *tool) bool { return t.name == name })]
}

// detect finds the tool by the request, or else by the file's keys.
func (r *reader) detect() (*tool, error) {
	if kind := r.main.launcherKind(); kind != "" {
		return nil, fmt.Errorf("%s: is %s config, which names no model; give it with --launcher, beside the training file", r.File, kind)
	}
	if r.request.Tool != "" {
		name, err := ToolNamed(r.request.Tool)
		if err != nil {
			return nil, err
		}
		return toolOf(name), nil
	}
	for _, t := range tools {
		if r.main.hasAny(t.marks) {
			return t, nil
		}
	}
	if r.main.hasAny("model_name_or_path per_device_train_batch_size") {
		return nil, fmt.Errorf("%s: its keys fit both TRL and LLaMA-Factory, whose defaults differ; give --tool trl or --tool llama-factory", r.File)
	}
	return nil, fmt.Errorf("%s: %w of %s; if it is one, name its tool with --tool", r.File, ErrOtherFile, strings.Join(Tools(), ", "))
}

// Flags returns the flags of stepcast predict that say what the file says, as a shell takes them.
func (r *Run) Flags() []string { return flagsOf(r.Config, graph.Config{}) }

// flagsOf returns the flags that lead from base to c, each with its value.
func flagsOf(c, base graph.Config) (flags []string) {
	for _, o := range graph.Options() {
		flag, value := "--"+strings.ReplaceAll(o.Key, "_", "-"), c.Get(o.Key)
		switch {
		case value == base.Get(o.Key):
		case o.Placeholder == "" && value == "true":
			flags = append(flags, flag)
		case o.Placeholder == "":
			flags = append(flags, flag+"="+cmp.Or(value, "false"))
		default:
			flags = append(flags, flag+" "+Quote(value))
		}
	}
	return flags
}

// Quote returns text as one word of a shell.
func Quote(text string) string {
	plain := func(r rune) bool {
		return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("_-.,/:=+@", r)
	}
	if text != "" && strings.IndexFunc(text, func(r rune) bool { return !plain(r) }) < 0 {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
