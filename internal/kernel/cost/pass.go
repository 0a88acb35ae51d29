package cost

import (
	"math"

	"github.com/stepcast/stepcast/internal/kernel/features"
)

// profile is what a memory-bound kernel asks of an SM besides moving its bytes.
// All costs are in cycles of a fully occupied SM, except the latencies.
type profile struct {
	perElement float64
	perInput   float64 // for each element and input
	perRow     float64
	perStep    float64 // latency of one dependent step of a block
	start      float64 // latency beyond that of the simplest kernel
	// overlap is how well that work hides behind DRAM; see [overlap]. Kernels
	// with wide independent loads have 5, and those that wait on each load 2.
	overlap float64
}

var profiles = [...]profile{
	features.PatternVector:        {overlap: 5},
	features.PatternUnrolled:      {perElement: 0.41, perInput: 0.04, start: 1000, overlap: 2},
	features.PatternStrided:       {perElement: 0.38, perInput: 0.03, start: 1000, overlap: 2},
	features.PatternCat:           {perElement: 0.78, start: 2000, overlap: 2},
	features.PatternRandom:        {perElement: 0.33, overlap: 2},
	features.PatternForeach:       {overlap: 1.5},
	features.PatternReduce:        {perElement: 0.15, perRow: 50, perStep: 450, start: 2000, overlap: 2},
	features.PatternColumnReduce:  {perElement: 0.085, perRow: 0.5, perStep: 500, start: 3000, overlap: 2},
	features.PatternWarpSoftmax:   {perElement: 0.40, perRow: 18, overlap: 2},
	features.PatternBlockSoftmax:  {perElement: 0.20, perStep: 950, overlap: 2},
	features.PatternLayerNorm:     {perElement: 0.33, perRow: 310, perStep: 600, start: 1200, overlap: 2},
	features.PatternRMSNorm:       {perElement: 0.15, perRow: 170, perStep: 600, start: 1200, overlap: 2},
	features.PatternLayerNormGrad: {perElement: 0.45, perRow: 200, perStep: 600, overlap: 2},
	features.PatternColumnSums:    {perStep: 2800, overlap: 2},
	features.PatternMoments:       {perElement: 0.30, perRow: 1200, perStep: 650, overlap: 2},
	features.PatternPlaneSums:     {perElement: 0.015, perRow: 1090, perStep: 1390, overlap: 2},
	features.PatternChannel:       {perElement: 0.23, perInput: 0.20, perRow: 2400, perStep: 300, overlap: 2},
	features.PatternChannelsLast:  {perElement: 0.15, perInput: 0.10, start: 7000, overlap: 2},
	features.PatternChannelMap:    {perElement: 0.5, perRow: 120, overlap: 2},
	features.PatternSerial:        {perStep: 650, overlap: 2},
	features.PatternWindow:        {perElement: 1.0, overlap: 2},
	features.PatternPlane:         {perElement: 1.0, perRow: 640, overlap: 2},
	features.PatternIndex:         {perElement: 1.8, start: 3000, overlap: 2},
	features.PatternSort:          {perElement: 1.0, perRow: 200, start: 3000, overlap: 2},

	// perInput is for each tensor that a generated kernel loads or stores, with its conversion.
	// The reductions follow the compiled RMS norms in cuDNN's benchmarks on an H200 and a GB200.
	features.PatternGenerated:        {perInput: 0.015, overlap: 5},
	features.PatternGeneratedRows:    {perElement: 0.05, perInput: 0.03, perRow: 40, start: 1000, overlap: 2},
	features.PatternGeneratedColumns: {perElement: 0.14, perInput: 0.14, start: 1000, overlap: 2},
}

const (
	instructionsPerCycle = 128 // four schedulers, each with a warp of 32
	warpThreads          = 32
	threadsPerSM         = 2048
	maxBlocksPerSM       = 32

	// l1Bytes is what an SM's own cache keeps of the rows that its blocks sweep again.
	l1Bytes = 64 << 10

	cyclesPerDim    = 0.07 // a division and a multiply-add for each operand
	cyclesPerCast   = 0.14 // a switch on the type
	cyclesPerSector = 1.9  // L2 gives an SM about 17 bytes a cycle
	// dispatchCycles is how often the whole GPU can start a block. It bounds
	// kernels whose blocks move a kilobyte or two, such as 16-bit fills.
	dispatchCycles = 1.09
	// blockReduceCycles is the latency of softmax's block-wide reductions.
	blockReduceCycles = 3000
	// loneWarpShare of a row's fixed cost remains in a block of one warp, in timings of
	// group norm's backward pass on an H100.
	loneWarpShare = 0.19
	// tailCycles is a trip to L2 and an addition, with nothing else running to hide them.
	tailCycles = 800
	// A step of a foreach kernel waits once for DRAM, whatever the clock and however many lists
	// it reads. Each instruction on its 4 elements a thread adds cycles. Both are from
	// optimizers' steps in fp32 and 16 bits on an H100.
	foreachStepSeconds, foreachMathCycles = 365e-9, 18

	// hostShare is the share of the link that a copy of pageable memory gets.
	hostShare = 0.33
)

// pass returns the time of a memory-bound kernel: its start, then its bytes and
// its work on the SMs, which overlap in part.
func (d device) pass(p features.Pass) float64 {
	if seconds, ok := d.offloadSeconds(p); ok {
		return d.cycles(d.startCycles) + seconds
	}
	k := profiles[p.Pattern]
	start := d.cycles(d.startCycles+k.start) * float64(p.Launches)
	if p.Pattern == features.PatternHost {
		return start + p.Bytes/(hostShare*d.HostBytesPerSecond)
	}
	perElement := max(overlap(2, d.workFactor(p.Pattern)*k.moveCycles(p), p.Math/instructionsPerCycle), cyclesPerSector*p.Sectors)
	if p.Pattern == features.PatternWindow {
		perElement = k.perElement + p.Math/instructionsPerCycle
	}
	rows := p.Rows
	switch p.Pattern {
	case features.PatternReduce: // short rows share a warp and its shuffles
		rows = min(rows, p.Elements/warpThreads)
	case features.PatternGeneratedRows: // likewise, and a thread takes 16 bytes
		rows = min(rows, p.Elements/(8*warpThreads))
	}
	if p.Pattern == features.PatternPlaneSums && p.Threads == warpThreads { // one warp needs no barrier
		rows *= loneWarpShare
	}
	work := d.spread(perElement*p.Elements + k.perRow*rows)

	resident := d.residentBlocks(p)
	waves := max(1, p.Blocks/resident)
	switch p.Pattern {
	case features.PatternBlockSoftmax: // few blocks fit an SM, so nothing hides their waits
		work += waves * d.cycles(blockReduceCycles+k.perStep*p.Steps)
	case features.PatternForeach: // a launch is too small to fill the SMs, and its start is part of its latency
		latency := p.Steps * (foreachStepSeconds + d.cycles(foreachMathCycles*p.Math))
		return overlap(k.overlap, start+latency, d.memory(p.Bytes))
	default:
		work = max(work, waves*d.cycles(k.perStep*p.Steps))
	}
	live := min(p.Blocks, resident) * p.RowBytes
	bytes := p.Bytes + min(d.missShare(live), max(0, live/(l1Bytes*d.sms)-1))*p.Rereads*p.RowBytes*p.Blocks
	bytes += d.missShare(p.ReuseBytes) * p.RefetchBytes
	return start + d.cycles(tailCycles*p.Tail) + max(overlap(k.overlap, work, d.memory(bytes)), d.cycles(dispatchCycles*p.Blocks))
}

// moveCycles is what it takes to find, load and store one element of p.
func (k profile) moveCycles(p features.Pass) float64 {
	return k.perElement + k.perInput*float64(p.Inputs) + cyclesPerDim*float64(p.Dims) + cyclesPerCast*float64(p.Casts)
}

// residentBlocks is how many blocks of p the GPU runs at once.
func (d device) residentBlocks(p features.Pass) float64 {
	return d.sms * min(maxBlocksPerSM, math.Floor(threadsPerSM/float64(max(p.Threads, 1))))
}

// missShare is the share of a second sweep that comes from DRAM again, when the
// running blocks hold liveBytes between them. L2 is in two halves that mirror
// each other's lines, and output passes through it too, so misses start early.
func (d device) missShare(liveBytes float64) float64 {
	const firstMiss, allMiss = 0.3, 0.8 // shares of L2
	return min(1, max(0, (liveBytes/float64(d.L2Bytes)-firstMiss)/(allMiss-firstMiss)))
}
