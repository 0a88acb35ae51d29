// Package profiler times operators and whole steps on a real device. It plans
// which calls to time, runs them through PyTorch or NVIDIA's libraries, and
// appends the results to a profile that a killed run can resume.
package profiler

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/names"
	"github.com/stepcast/stepcast/internal/pytorch"
	"github.com/stepcast/stepcast/profiler/internal/backend"
	"github.com/stepcast/stepcast/profiler/internal/cuda"
	"github.com/stepcast/stepcast/profiler/internal/nvml"
)

// The back ends.
const (
	// Torch times the very ATen operators in the user's PyTorch, on a GPU or CPU.
	Torch = "torch"
	// CUDA times the library calls behind products and convolutions, without Python.
	CUDA = "cuda"
)

// Options say what to time on, and with what. The zero value is the first GPU,
// through PyTorch if that is installed.
type Options struct {
	Device  string // "cuda", "cuda:N" or "cpu"
	Backend string // Torch or CUDA; empty tries them in that order
	Python  string // the interpreter that has PyTorch; empty for the one on the PATH
	// CUDALibs is a folder in which the CUDA back end looks for NVIDIA's libraries.
	CUDALibs string
	Threads  int // of an operator on a CPU; 0 leaves that to PyTorch
	// GPU, as [gpu.Lookup] takes it, is the device's specification. It is needed only
	// where the driver's name for the device isn't built in.
	GPU string
}

// Check reports a value that no machine could satisfy.
func (o Options) Check() error {
	_, _, err := o.parse()
	return err
}

// OnCPU reports whether the device is the CPU.
func (o Options) OnCPU() bool { return strings.EqualFold(o.Device, graph.CPU) }

func (o Options) parse() (at pytorch.Placement, name string, err error) {
	kind, index, indexed := strings.Cut(cmp.Or(o.Device, graph.CUDA), ":")
	if at.Device, err = names.Find("device", kind, []string{graph.CUDA, graph.CPU}); err != nil {
		return at, "", err
	}
	if indexed {
		if at.Index, err = strconv.Atoi(index); err != nil || at.Index < 0 || at.Device == graph.CPU {
			return at, "", fmt.Errorf("device %q must be cpu, cuda, or cuda:N with N from 0", o.Device)
		}
	}
	if o.Backend != "" {
		if name, err = names.Find("back end", o.Backend, []string{Torch, CUDA}); err != nil {
			return at, "", err
		}
	}
	switch at.Threads = o.Threads; {
	case o.Threads < 0:
		return at, "", fmt.Errorf("%d is no number of threads", o.Threads)
	case name == CUDA && at.Device == graph.CPU:
		return at, "", fmt.Errorf("the %s back end can't time a CPU; use the %s back end", CUDA, Torch)
	}
	return at, name, nil
}

// Profiler times calls on one device. It is not safe for concurrent use.
type Profiler struct {
	backend  backend.Backend
	device   backend.Device
	monitor  *nvml.Monitor // nil on a CPU, and without NVML
	gpu      gpu.Spec
	source   string // of its rows
	origin   string // likewise: the machine and its settings
	warnings []string
}

// Open takes the device. If it isn't there, the error says what is missing and what to do.
func Open(ctx context.Context, opts Options) (*Profiler, error) {
	b, name, err := openBackend(ctx, opts)
	if err != nil {
		return nil, err
	}
	return newProfiler(b, name, opts.GPU)
}

func openBackend(ctx context.Context, opts Options) (backend.Backend, string, error) {
	at, name, err := opts.parse()
	if err != nil {
		return nil, "", err
	}
	if name == CUDA {
		b, err := cuda.Open(opts.native(at))
		return b, CUDA, err
	}
	b, err := openTorch(ctx, opts.Python, at)
	if err == nil || name == Torch || opts.Python != "" || at.Device == graph.CPU || ctx.Err() != nil {
		return b, Torch, err
	}
	b, nativeErr := cuda.Open(opts.native(at))
	if nativeErr != nil {
		return nil, "", fmt.Errorf("%w (and with PyTorch: %w)", nativeErr, err)
	}
	return b, CUDA, nil
}

func newProfiler(b backend.Backend, name, gpuName string) (_ *Profiler, err error) {
	p := &Profiler{backend: b, device: b.Device(), source: "stepcast-" + name}
	if p.gpu, p.warnings, err = identify(p.device.Name, p.device.Target, gpuName); err != nil {
		_ = b.Close()
		return nil, err
	}
	if name == CUDA {
		p.warnings = append(p.warnings, "the cuda back end times only matmuls and convolutions; attention, norms and the rest need PyTorch")
	}
	if !p.gpu.IsCPU() {
		if p.monitor, err = nvml.Open(p.device.UUID); err != nil {
			p.warnings = append(p.warnings, err.Error())
		}
	}
	for _, w := range slices.Concat(p.device.Warnings, p.monitor.Warnings()) {
		if !slices.Contains(p.warnings, w) {
			p.warnings = append(p.warnings, w)
		}
	}
	p.origin, _ = os.Hostname() // only for people
	if identity := p.monitor.Identity(); identity != "" {
		p.origin += ", " + identity
	}
	return p, nil
}

// identify returns the specification of a device. One that has none keeps its name,
// and is planned for as the smallest built-in GPU of the nearest architecture.
func identify(name string, target graph.Target, gpuName string) (spec gpu.Spec, warnings []string, err error) {
	if gpuName != "" {
		if spec, err = gpu.Lookup(gpuName); err != nil {
			return spec, nil, err
		}
		known, unknown := gpu.Lookup(name)
		if spec.Target() != target || unknown == nil && known.Name != spec.Name && builtIn(spec) {
			return spec, nil, fmt.Errorf("the device is %s, not %s", name, spec.Name)
		}
		return spec, nil, nil
	}
	if spec, err = gpu.Lookup(name); err == nil {
		return spec, nil, nil
	}
	distance := func(g gpu.Spec) int { return max(g.SM-target.SM, target.SM-g.SM) }
	spec = slices.MinFunc(gpu.All(), func(a, b gpu.Spec) int {
		return cmp.Or(cmp.Compare(distance(a), distance(b)), cmp.Compare(a.MemoryBytes, b.MemoryBytes))
	})
	spec.Name, spec.SM = name, target.SM
	return spec, []string{fmt.Sprintf("%s isn't built in; to train and predict, write a YAML specification with that name and give it as --gpu", name)}, nil
}

func builtIn(spec gpu.Spec) bool {
	_, err := gpu.Lookup(spec.Name)
	return err == nil
}

// GPU returns the device's specification, to plan with. Rows carry its name.
func (p *Profiler) GPU() gpu.Spec { return p.gpu }

// Software names the libraries that are timed, for people.
func (p *Profiler) Software() string { return p.device.Software }

// Torch returns the release of PyTorch that is timed, or "" for the CUDA back end.
func (p *Profiler) Torch() string { return release(p.device.Software) }

// release returns the major and minor number of the PyTorch in a description of
// software, which may be a nightly such as 2.6.0a0.
func release(software string) string {
	parts := strings.Split(datasets.Row{Software: software}.Torch(), ".")
	return strings.Join(parts[:min(2, len(parts))], ".")
}

// Warnings say why the device's times may not be typical.
func (p *Profiler) Warnings() []string { return slices.Clone(p.warnings) }

// Close frees the device.
func (p *Profiler) Close() error {
	p.monitor.Close()
	return p.backend.Close()
}
