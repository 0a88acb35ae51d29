package cost

import (
	"math"

	"github.com/stepcast/stepcast/gpu"
)

// architecture holds what differs between generations beyond the datasheet.
type architecture struct {
	// dramShare is the share of peak bandwidth that a long vectorised kernel gets.
	dramShare float64
	// tensorJoules and coreJoules are the energy of one dense 16-bit FLOP on the
	// tensor cores and one fp32 FLOP on the CUDA cores, at the highest clock.
	tensorJoules, coreJoules float64
	// gemmShare is the share of the tensor peak in the main loop of cuBLAS's best
	// kernel, and legacyShare that of kernels built on Ampere's mma instruction,
	// which can't fill the tensor cores of Hopper.
	gemmShare, legacyShare float64
	// coreShare is the share of the fp32 peak in the main loop of an SGEMM.
	coreShare float64
	// floorSlowdown is the fall of the clock at which the voltage reaches its lowest. From
	// there on, power falls only as fast as the clock. It is an estimate.
	floorSlowdown float64
	// tensorGEMM is the class of cuBLAS's kernels for aligned 16-bit operands.
	tensorGEMM *gemmKernel
}

// Volta's and Turing's tensor figures are estimates, and so are Blackwell's for fp32. Any
// newer data centre chip counts as Blackwell, and any newer card as a Blackwell card.
var (
	volta = architecture{
		dramShare: 0.88, tensorJoules: 2.6e-12, coreJoules: 14e-12, floorSlowdown: 1.5,
		gemmShare: 0.90, legacyShare: 0.90, coreShare: 0.97, tensorGEMM: &ampereGEMM,
	}
	turing = architecture{
		dramShare: 0.78, tensorJoules: 2.6e-12, coreJoules: 35e-12, floorSlowdown: 1.5,
		gemmShare: 0.90, legacyShare: 0.90, coreShare: 0.97, tensorGEMM: &ampereGEMM,
	}
	ampere = architecture{
		dramShare: 0.88, tensorJoules: 1.65e-12, coreJoules: 14.6e-12, floorSlowdown: 1.5,
		gemmShare: 0.975, legacyShare: 0.93, coreShare: 0.965, tensorGEMM: &ampereGEMM,
	}
	ampereCard = architecture{
		dramShare: 0.84, tensorJoules: 2e-12, coreJoules: 14.6e-12, floorSlowdown: 1.5,
		gemmShare: 0.82, legacyShare: 0.78, coreShare: 0.63, tensorGEMM: &cardGEMM,
	}
	ada = architecture{
		dramShare: 0.82, tensorJoules: 2.8e-12, coreJoules: 13.3e-12, floorSlowdown: 1.5,
		gemmShare: 0.78, legacyShare: 0.78, coreShare: 0.63, tensorGEMM: &cardGEMM,
	}
	hopper = architecture{
		dramShare: 0.91, tensorJoules: 1.07e-12, coreJoules: 10e-12, floorSlowdown: 1.75,
		gemmShare: 0.88, legacyShare: 0.62, coreShare: 0.816, tensorGEMM: &hopperGEMM,
	}
	blackwell = architecture{
		dramShare: 0.88, tensorJoules: 0.86e-12, coreJoules: 10e-12, floorSlowdown: 1.75,
		gemmShare: 0.8, legacyShare: 0.31, coreShare: 0.816, tensorGEMM: &blackwellGEMM,
	}
	blackwellCard = architecture{
		dramShare: plainDRAMShare, tensorJoules: 1.5e-12, coreJoules: 10e-12, floorSlowdown: 1.5,
		gemmShare: 0.92, legacyShare: 0.78, coreShare: 0.63, tensorGEMM: &cardGEMM,
	}
)

// Compute capabilities, times 10.
const turingSM, ampereSM, adaSM, hopperSM, blackwellSM, blackwellCardSM = 75, 80, 89, 90, 100, 120

func architectureOf(sm int) architecture {
	switch {
	case sm/10 == blackwellCardSM/10:
		return blackwellCard
	case sm >= blackwellSM:
		return blackwell
	case sm >= hopperSM:
		return hopper
	case sm >= adaSM:
		return ada
	case sm > ampereSM:
		return ampereCard
	case sm == ampereSM:
		return ampere
	case sm >= turingSM:
		return turing
	}
	return volta
}

// loopShareAtBest is the share of the tensor peak that a main loop gets when nothing else
// holds it back, as on an A100. That is so where the tensor cores run at half their chip's
// rate, and at a low locked clock on Hopper and Blackwell, whose own shares include the sag
// of the highest clock under load.
const loopShareAtBest = 0.96

// plainDRAMShare is for GDDR that sends no check bits. GDDR7 keeps them on its dies, and the
// RTX PRO 6000's memory-bound matmuls give the figure.
const plainDRAMShare = 0.94

// device is a specification with the rates that follow from it.
type device struct {
	gpu.Spec
	architecture
	sms float64

	// These start from the constants below, and yield to what was measured.
	startCycles, warmShare float64
	// The SMs' work for a pattern, over what its profile says.
	stridedWork, castWork, reduceWork float64
}

func deviceOf(g gpu.Spec) device {
	d := device{Spec: g, architecture: architectureOf(g.SM), sms: float64(g.SMs), startCycles: startCycles, warmShare: warmShare}
	if g.ECCOff {
		d.dramShare = plainDRAMShare
	}
	if TensorsAreHalved(g) {
		d.gemmShare, d.legacyShare = loopShareAtBest, loopShareAtBest
	}
	if slowdown := g.Unlimited().ClockHz / g.ClockHz; slowdown != 1 { // the voltage follows the clock
		energy := slowdown / d.powerAt(slowdown)
		d.tensorJoules, d.coreJoules = energy*d.tensorJoules, energy*d.coreJoules
		if d.asynchronous() {
			d.gemmShare = max(d.gemmShare, min(loopShareAtBest, d.gemmShare*g.Unlimited().FLOPS.FP16/g.FLOPS.FP16))
		}
	}
	d.adopt(g.Measured)
	return d
}

// cycles converts the cycles of one SM to seconds.
func (d device) cycles(n float64) float64 { return n / d.ClockHz }

// spread converts cycles that all SMs share among them to seconds.
func (d device) spread(n float64) float64 { return n / (d.ClockHz * d.sms) }

const (
	// startCycles is the time of a kernel that does next to nothing.
	startCycles = 3100
	// warmShare is the share of a small kernel's traffic that L2 serves, since
	// the kernel before it has just written its input.
	warmShare = 0.35
)

// memory returns the time to move bytes to and from DRAM. The share that L2
// serves fades as they outgrow it.
func (d device) memory(bytes float64) float64 {
	fill := bytes / float64(d.L2Bytes)
	return bytes * (1 - d.warmShare*math.Exp(-fill*fill)) / (d.dramShare * d.MemoryBytesPerSecond)
}

// asynchronous reports whether the SMs have Hopper's or Blackwell's tensor instructions,
// which take their operands from shared memory. The cards of those years don't.
func (d device) asynchronous() bool { return d.SM >= hopperSM && d.SM/10 != blackwellCardSM/10 }

// TensorsAreHalved reports whether g's tensor cores run at half their chip's rate or less, as
// a GeForce card's do with fp32 accumulation.
func TensorsAreHalved(g gpu.Spec) bool {
	full := 1024.0 // 16-bit FLOPs of an SM in a cycle
	if (device{Spec: g}).asynchronous() {
		full = 4096
	}
	return g.SM > ampereSM && g.FLOPS.FP16 < 0.6*full*float64(g.SMs)*g.ClockHz
}
