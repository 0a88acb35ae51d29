// Coverage traces and predicts the default config of each model type that transformers has for
// causal and masked language modelling, sequence to sequence and image classification. It prints
// the cause of each failure, and the count that docs/models.md quotes.
package main

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/ingest/model"
	"github.com/stepcast/stepcast/internal/pytorch"
)

//go:embed configs.py
var configsScript string

// entry is one class of one model type.
type entry struct{ Type, Class, Config string }

// perProcess bounds the memory that one Python gathers.
const perProcess = 40

var (
	limit   = flag.Duration("limit", 5*time.Minute, "the time after which a class counts as failed")
	verbose = flag.Bool("v", false, "also print each class that predicts, with its warnings")
)

func main() {
	python := flag.String("python", cmp.Or(os.Getenv("STEPCAST_PYTHON"), "python3"), "a `PYTHON` with PyTorch and transformers")
	only := flag.String("run", "", "try only the classes that match this `PATTERN`")
	flag.Parse()
	if err := run(*python, *only); err != nil {
		fmt.Fprintln(os.Stderr, "coverage:", err)
		os.Exit(1)
	}
}

func run(python, only string) error {
	entries, err := list(python, only)
	if err != nil {
		return err
	}
	folder, err := os.MkdirTemp("", "coverage")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	predicted := 0
	for some := range slices.Chunk(entries, perProcess) {
		for i, err := range try(python, folder, some) {
			if err == nil {
				predicted++
				continue
			}
			cause := strings.Join(strings.Fields(strings.ReplaceAll(err.Error(), folder, "")), " ")
			fmt.Printf("%s\t%s\t%s\n", some[i].Type, some[i].Class, cause)
		}
	}
	fmt.Printf("%d of %d predict\n", predicted, len(entries))
	return nil
}

func list(python, only string) (entries []entry, err error) {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(context.Background(), python, "-c", configsScript)
	cmd.Env, cmd.Stderr = append(os.Environ(), "HF_HUB_OFFLINE=1"), &stderr
	lines, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", python, err, &stderr)
	}
	for line := range bytes.Lines(lines) {
		var e entry
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, err
		}
		if wanted.MatchString(e.Class) && !slices.Contains(entries, e) {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// try returns an error, or nil, for each entry.
func try(python, folder string, entries []entry) []error {
	errs := make([]error, len(entries))
	var requests []pytorch.Request
	var asked []int
	for i, e := range entries {
		var r pytorch.Request
		if r, errs[i] = request(folder, e); errs[i] == nil {
			requests, asked = append(requests, r), append(asked, i)
		}
	}
	for i, result := range pytorch.TraceAll(context.Background(), python, requests) {
		if errs[asked[i]] = result.Err; result.Err == nil {
			errs[asked[i]] = predict(entries[asked[i]], result.Graph)
		}
	}
	return errs
}

func predict(e entry, g *graph.Graph) error {
	p, err := stepcast.PredictGraph(g, stepcast.Options{})
	if err == nil && *verbose {
		fmt.Printf("%s\t%s\tpredicts %.1f ms %q\n", e.Type, e.Class, p.StepMS, p.Warnings)
	}
	return err
}

// request is what stepcast trace would ask of Python.
func request(folder string, e entry) (r pytorch.Request, err error) {
	spec, err := gpu.Lookup(stepcast.DefaultGPU)
	if err != nil {
		return r, err
	}
	path := filepath.Join(folder, e.Class+".json")
	if err := os.WriteFile(path, []byte(e.Config), 0o600); err != nil {
		return r, err
	}
	m, err := model.OpenToTrace(path)
	if err != nil {
		return r, err
	}
	r, _, err = m.Request(graph.Config{Batch: 2, Seq: 32, Precision: "bf16", Optimizer: "sgd"}, spec.Target(), false)
	r.Limit = *limit
	return r, err
}
