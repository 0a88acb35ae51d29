package engine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/bundle"
	"github.com/stepcast/stepcast/internal/kernel/timing"
)

// extrapolatedShare is the share of the kernels' time from which timings of other sizes
// or GPUs decide the answer.
const extrapolatedShare = 0.75

// installed returns the engine with its GPU under the step's limits, and the graph with
// the size of that GPU's nodes.
func (e Engine) installed(g *graph.Graph) (_ Engine, _ *graph.Graph, err error) {
	if e.GPU, err = e.GPU.Limited(g.Config.PowerWatts, g.Config.ClockMHz); err != nil {
		return e, nil, err
	}
	if size := NodeSize(g.Config, e.GPU); size != g.Config.NodeSize() {
		g = new(*g)
		g.Config.GPUsPerNode = size
	}
	return e, g, nil
}

// NodeSize returns the GPUs in one node of a step. An NVLink domain counts as a node, and
// a mesh that needs several takes equally many GPUs of each: 64 of 72, for a mesh of 128.
func NodeSize(config graph.Config, spec gpu.Spec) int {
	size := spec.Link.DomainGPUs
	if size == 0 || config.GPUsPerNode != 0 || config.Mesh == "" {
		return config.NodeSize()
	}
	for gpus := config.Degrees().GPUs(); gpus > size && gpus%size != 0; {
		size--
	}
	return size
}

// The compute capabilities of some generations.
const (
	ampereSM    = 80 // the first whose tensor cores take bf16 and TF32
	adaSM       = 89 // the first with FP8
	hopperSM    = 90
	blackwellSM = 100
)

// largestServerGPUs is the most that one server holds, as a DGX-2 does.
const largestServerGPUs = 16

// firstTorch returns the first release of PyTorch whose own builds have kernels for a GPU.
func firstTorch(spec gpu.Spec) (major, minor int) {
	switch {
	case spec.SM >= blackwellSM:
		return 2, 7
	case spec.SM >= hopperSM:
		return 2, 0
	}
	return 0, 0
}

// hardwareWarnings say what the GPU lacks for the step, and what was never timed on it.
func hardwareWarnings(config graph.Config, spec gpu.Spec, calls []timing.Call) (found []string) {
	if spec.IsCPU() {
		return nil
	}
	multiplies := func(dtype graph.DType) bool {
		return slices.ContainsFunc(calls, func(c timing.Call) bool { return c.Kernel.FLOPs > 0 && c.Kernel.DType == dtype })
	}
	unrated := func(key, instead string) {
		found = append(found, fmt.Sprintf("the specification of %s lacks tflops.%s, so %[2]s matmuls are predicted at the slower %s rate; add it from the datasheet",
			spec.Name, key, instead))
	}
	switch {
	case spec.FLOPS.BF16 > 0 || !multiplies(graph.BFloat16):
	case spec.SM >= ampereSM:
		unrated("bf16", "fp32")
	default:
		found = append(found, fmt.Sprintf("%s has no bf16 tensor cores, so PyTorch runs bf16 matmuls at the fp32 rate, and attention unfused; use --precision %s",
			spec.Name, map[bool]string{false: "fp16", true: "amp-fp16"}[strings.Contains(config.Precision, "amp")]))
	}
	switch {
	case spec.FLOPS.TF32 > 0 || config.Precision != "tf32":
	case spec.SM >= ampereSM:
		unrated("tf32", "fp32")
	default:
		found = append(found, fmt.Sprintf("%s has no TF32, so PyTorch runs this step in plain fp32; use --precision amp-fp16", spec.Name))
	}
	if spec.FLOPS.FP8 == 0 && spec.SM >= adaSM && multiplies(graph.Float8) {
		unrated("fp8", "fp16")
	}
	if major, minor := firstTorch(spec); config.Torch != "" && !config.TorchAtLeast(major, minor) {
		found = append(found, fmt.Sprintf("PyTorch's own builds run on %s only from %d.%d on, not in %s", spec.Name, major, minor, config.Torch))
	}
	if most := max(spec.Link.DomainGPUs, largestServerGPUs); min(config.NodeSize(), config.Degrees().GPUs()) > most {
		found = append(found, fmt.Sprintf("gpus_per_node=%d leaves out the network between them, but no machine joins more than %d of %s; give the GPUs of one server",
			config.NodeSize(), most, spec.Name))
	}
	// Without any learned kernel, the warning about the GPU says so already.
	if slices.ContainsFunc(calls, func(c timing.Call) bool { return c.Basis == bundle.BasisLearned }) {
		names, share := operators(calls, func(c *timing.Call) bool { return c.Basis == bundle.BasisExtrapolated && c.Kernel.Collective == nil })
		if share >= extrapolatedShare {
			found = append(found, fmt.Sprintf("%.0f%% of the kernels' time is extrapolated from timings of other sizes or GPUs: %s", 100*share, names))
		}
	}
	return found
}
