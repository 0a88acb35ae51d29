package sources

import (
	"math"
	"strings"

	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/cost"
	"github.com/stepcast/stepcast/internal/kernel/features"
)

// fromLoops moves AIConfigurator's matmuls from its timing loops to the cache of a step and the
// clock of an unbroken loop. A regressor would otherwise learn the loops' speed for a step's kernels.
func fromLoops(rows []datasets.Row) {
	specs := map[string]gpu.Spec{}
	for _, g := range builtIn() {
		specs[g.Name] = g
	}
	for i := range rows {
		r := &rows[i]
		g, known := specs[r.GPU]
		if !known || !strings.HasPrefix(r.Source, "aiconfigurator") || !strings.HasSuffix(r.Call.Name, "mm") {
			continue
		}
		seconds, timed := r.KernelSeconds()
		if !timed {
			continue
		}
		k, _ := features.Describe(r.Call) // the import has checked it
		bytes := cycledBytes(k)
		if r.Call.Name == "bmm" { // those have one pair of operands
			bytes = k.Bytes
		}
		factor, shift := cost.FromLoopCache(k, g, bytes)*fromBurst(k, g, r.Software), launchShiftUS(r.Call.Name, g)
		// Rounding keeps the last bits, which differ between processors, out of the data's digest.
		r.TimeUS += (seconds*1e6+shift)*math.Round(1000*factor)/1000 - seconds*1e6
	}
}

// Compute capabilities, times 10.
const hopper, blackwellCard = 90, 120

// launchShiftUS returns what brings a row to the time that a profiler gives its kernel. A shape
// takes 1 µs longer in the table of batched matmuls, where each launch is a graph of its own,
// than in the other. On Hopper it is that other which is off: a graph starts cuBLAS's next kernel
// before the last has ended, and our own steps' short matmuls take that microsecond too.
func launchShiftUS(operator string, g gpu.Spec) float64 {
	switch {
	case operator == "bmm" && g.SM < hopper:
		return -1
	case operator == "mm" && g.SM == hopper:
		return 1
	}
	return 0
}

// loopOperandSets is how many pairs of operands the collector's loop takes in turn.
const loopOperandSets = 6

// cycledBytes returns all that the loop touches before it comes back to an operand.
func cycledBytes(k features.Kernel) float64 {
	m := k.Matmul
	item, wide := float64(k.DType.Size()), float64(graph.BFloat16.Size())
	input, weight := float64(m.M)*float64(m.K), float64(m.K)*float64(m.N)
	set := (input + weight) * item
	if k.DType == graph.Float8 { // the input is cast from bf16 each time
		set += input * wide
	}
	return loopOperandSets*set + float64(m.M)*float64(m.N)*wide
}

// The kernel times above which AIConfigurator's loops last long enough for the power limit
// to bind in full. Its rates fall by a tenth or more there, on each Hopper and Blackwell GPU.
const sglangSettledSeconds, trtllmSettledSeconds = 1.2e-3, 8e-3

// fromBurst is [cost.FromBurst] on those GPUs, and 1 on the others.
func fromBurst(k features.Kernel, g gpu.Spec, software string) float64 {
	switch {
	case g.SM < hopper || g.SM >= blackwellCard:
		return 1
	case strings.HasPrefix(strings.ToLower(software), "trtllm"):
		return cost.FromBurst(k, g, trtllmSettledSeconds)
	}
	return cost.FromBurst(k, g, sglangSettledSeconds)
}
