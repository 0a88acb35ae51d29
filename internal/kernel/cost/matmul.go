package cost

import (
	"math"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/features"
)

// tile is the part of the output that one block computes.
type tile struct{ rows, cols float64 }

var tiles = [...]tile{
	{256, 128}, {128, 256}, {128, 128}, {128, 64}, {64, 128}, {64, 64}, {64, 32}, {32, 64}, {32, 32}, {16, 64}, {64, 16},
}

// gemmKernel is one class of GEMM kernels, as it runs on one SM.
type gemmKernel struct {
	loadBytes  float64 // a cycle, of operands on their way to the registers
	storeBytes float64 // a cycle, of the epilogue, counting only what the next tile doesn't hide
	tileCycles float64 // to fill and drain the pipeline
	// loopOverlap is how well loads hide behind products; see [overlap].
	loopOverlap float64
	// tailShare is the part of a last wave's idle SMs that is lost. The library
	// wins the rest back with tiles of other sizes.
	tailShare   float64
	startCycles float64
	maxSplit    float64 // parts into which it can cut the inner dimension
	// smallestTile is the fewest elements of the output that the library gives a block.
	smallestTile float64
	// paired SMs multiply together, and each loads half of the second operand.
	paired bool

	flops  float64 // a second, of the whole device in the main loop
	joules float64 // of one FLOP
	item   float64 // bytes of an element
}

// The classes, fitted to the GEMM tables of AIConfigurator, Vidur, NeuSight and XLA.
var (
	ampereGEMM    = gemmKernel{loadBytes: 29, storeBytes: 11, tileCycles: 200, loopOverlap: 6, tailShare: 0.9, startCycles: 4400, maxSplit: 64}
	hopperGEMM    = gemmKernel{loadBytes: 72, storeBytes: 27, tileCycles: 350, loopOverlap: 6, tailShare: 0.1, startCycles: 4800, maxSplit: 64}
	oldHopperGEMM = gemmKernel{loadBytes: 70, storeBytes: 64, tileCycles: 200, loopOverlap: 3.3, tailShare: 0.5, startCycles: 11000, maxSplit: 64}
	cardGEMM      = gemmKernel{loadBytes: 19.5, storeBytes: 8.3, tileCycles: 200, loopOverlap: 4.5, tailShare: 0.46, startCycles: 2400, maxSplit: 64}
	blackwellGEMM = gemmKernel{loadBytes: 63, storeBytes: 50, tileCycles: 350, loopOverlap: 12, tailShare: 0.17, startCycles: 3400, maxSplit: 64, paired: true}
	coreGEMM      = gemmKernel{loadBytes: 8.4, storeBytes: 34, tileCycles: 1000, loopOverlap: 3.2, tailShare: 1, startCycles: 5000, maxSplit: 64}
)

const (
	fullAlignBytes = 16
	// Kernels for unaligned rows move one aligned piece for each thread at a time,
	// and an SM moves this many pieces a cycle.
	unalignedLoads, unalignedStores = 3.5, 2.4
	// oddForwardShare of those loads remains where both operands are read along the inner
	// dimension, two bytes at a time, as in the head of a vocabulary of 50,257. It is
	// fitted to four such products on an H100.
	oddForwardShare = 0.7
	// Hopper's TF32 instructions need both operands with the inner dimension
	// contiguous. In other layouts they are transposed on the way, at these bytes a cycle.
	transposingLoadBytes = 36
	// depthStepBytes is how much of the inner dimension one stage of the loop takes.
	depthStepBytes = 64
	partialBytes   = 4 // of one partial sum

	splitCycles   = 4600 // the kernel that adds up the parts of a split product
	memoryOverlap = 2.4  // of a tiled kernel with DRAM
)

const (
	// The smallest tiles of cuBLAS's batched kernels, in elements: on the tensor cores, and
	// on the CUDA cores before Hopper, where one kernel takes nearly all shapes.
	batchedTile, batchedCoreTile = 64 * 64, 128 * 128

	// An FP8 FLOP takes fp8EnergyShare of half a 16-bit one's energy, by the rates of the longest
	// kernels in AIConfigurator's tables of H100 and B200. In cuBLASLt's, unpaired SMs load
	// fp8LoadShare as many bytes in a cycle as for 16 bits.
	fp8EnergyShare, fp8LoadShare = 1.2, 0.68
	// rowwiseRate is that of CUTLASS's kernels over cuBLASLt's, in the same tables. On Blackwell's
	// cards one tile takes all shapes.
	rowwiseRate, rowwiseTile, rowwiseCardTile = 0.8, 64 * 128, 128 * 128
	// Without fast accumulation, Hopper adds the tensor cores' sums to fp32 ones after every
	// 128 terms. That takes a quarter as long as the terms, and is estimated to be half hidden.
	promotingRate = 1 / 1.125
)

func (d device) gemmKernel(dtype graph.DType, tf32 bool, alignBytes int, oldLibrary bool) gemmKernel {
	peak := d.PeakFLOPS(dtype, tf32)
	k, share, watts := *d.tensorGEMM, d.gemmShare, d.tensorJoules*d.FLOPS.FP16
	switch {
	case peak <= d.FLOPS.FP32:
		k, share, watts = coreGEMM, d.coreShare, d.coreJoules*d.FLOPS.FP32
	case alignBytes < fullAlignBytes:
		k, share = ampereGEMM, d.legacyShare
		k.loadBytes, k.storeBytes = unalignedLoads*float64(alignBytes), min(k.storeBytes, unalignedStores*float64(alignBytes))
	case d.asynchronous() && oldLibrary:
		k = oldHopperGEMM
	}
	k.flops, k.joules, k.item = share*peak, watts/peak, float64(dtype.Size())
	return k
}

func (d device) matmul(m features.Matmul, dtype graph.DType, bytes float64) float64 {
	w := d.matmulDraw(m, dtype, bytes)
	seconds := d.cycles(d.matmulKernel(m, dtype).startCycles) + d.throttled(w.seconds, w.watts)
	switch {
	case d.loopsOverGroups(m, dtype):
		return hostReadSeconds + float64(m.Batch)*max(seconds+GapSeconds, loopLaunchSeconds)
	case m.Grouped: // a small kernel first lays out each group's pointers and sizes
		return seconds + d.cycles(d.startCycles) + GapSeconds
	}
	return seconds
}

// Estimates for the loop that stands in for a grouped kernel: the host reads the
// offsets, which drains the queue, and then slices and multiplies each group.
const hostReadSeconds, loopLaunchSeconds = 25e-6, 12e-6

// loopsOverGroups reports whether PyTorch lacks a grouped kernel, which it has
// for bf16 on Hopper and later.
func (d device) loopsOverGroups(m features.Matmul, dtype graph.DType) bool {
	return m.Grouped && (dtype != graph.BFloat16 || !d.asynchronous())
}

func (d device) matmulKernel(m features.Matmul, dtype graph.DType) gemmKernel {
	// The grouped kernel is CUTLASS's, of the kind that the older cuBLAS has.
	cutlass := m.Grouped && !d.loopsOverGroups(m, dtype)
	k := d.gemmKernel(dtype, m.TF32, m.AlignBytes, m.OldLibrary || m.TF32 || cutlass)
	if m.TF32 && d.asynchronous() && m.AlignBytes == fullAlignBytes && (m.TransA || !m.TransB) {
		k.loadBytes = transposingLoadBytes
	}
	if m.AlignBytes == 2 && m.TransB && !m.TransA {
		k.loadBytes *= oddForwardShare
	}
	if m.Batch > 1 && !m.Grouped { // cuBLAS has few batched kernels, and none that splits the inner dimension
		k.maxSplit, k.smallestTile = 1, batchedTile
		if d.PeakFLOPS(dtype, m.TF32) <= d.FLOPS.FP32 && !d.asynchronous() {
			k.smallestTile = batchedCoreTile
		}
	}
	if m.Scaling != 0 {
		k = d.scaledKernel(k, m)
	}
	return k
}

// scaledKernel returns the FP8 kernel of the class k.
func (d device) scaledKernel(k gemmKernel, m features.Matmul) gemmKernel {
	k.joules *= fp8EnergyShare
	k.storeBytes /= float64(m.OutBytes) / k.item
	switch {
	case m.Scaling == features.ScalePerRow:
		k.maxSplit = 1 // a narrow output's time grows in step with the inner dimension
		if d.asynchronous() {
			k.flops, k.smallestTile = k.flops*rowwiseRate, rowwiseTile
		} else if d.SM >= blackwellCardSM {
			k.smallestTile = rowwiseCardTile
		}
	case !k.paired:
		k.loadBytes *= fp8LoadShare
	}
	if !m.FastAccumulation && d.SM == hopperSM {
		k.flops *= promotingRate
	}
	return k
}

// matmulDraw is for one launch, which in a loop over groups is one group's.
func (d device) matmulDraw(m features.Matmul, dtype graph.DType, bytes float64) Draw {
	batch := float64(m.Batch)
	if d.loopsOverGroups(m, dtype) {
		batch, bytes = 1, bytes/batch
	}
	return d.tiled(d.matmulKernel(m, dtype), batch, float64(m.M), float64(m.N), float64(m.K), bytes)
}

// gemm returns the time of batch products of m×depth and depth×n.
func (d device) gemm(k gemmKernel, batch, m, n, depth, bytes float64) float64 {
	w := d.tiled(k, batch, m, n, depth, bytes)
	return d.cycles(k.startCycles) + d.throttled(w.seconds, w.watts)
}

// tiled runs those products with the tile that is fastest. Where the tiles can't
// fill the SMs, it may split the depth.
func (d device) tiled(k gemmKernel, batch, m, n, depth, bytes float64) Draw {
	best := math.Inf(1)
	for _, t := range tiles {
		if t.rows*t.cols < k.smallestTile {
			continue
		}
		loaded := t.rows + t.cols
		if k.paired {
			loaded -= t.cols / 2
		}
		blocks := batch * math.Ceil(m/t.rows) * math.Ceil(n/t.cols)
		step := overlap(k.loopOverlap, 2*t.rows*t.cols*d.sms/k.flops, d.cycles(loaded*k.item/k.loadBytes))
		ends := d.cycles(k.tileCycles + min(t.rows, m)*min(t.cols, n)*k.item/k.storeBytes)
		run := func(split float64) float64 {
			return k.waves(blocks*split/d.sms) * (ceilTo(depth/split, depthStepBytes/k.item)*step + ends)
		}
		best = min(best, run(1))
		for split := 2.0; split <= k.maxSplit && blocks*split <= 4*d.sms; split = math.Ceil(split * 1.2) {
			best = min(best, run(split)+d.cycles(splitCycles)+d.memory(2*partialBytes*split*batch*m*n))
		}
	}
	best = overlap(memoryOverlap, best, d.memory(bytes))
	return Draw{watts: k.joules * 2 * batch * m * n * depth / best, seconds: best}
}

// waves returns the rounds that the SMs need, given the blocks for each of them.
func (k gemmKernel) waves(blocksPerSM float64) float64 {
	return max(1, blocksPerSM+k.tailShare*(math.Ceil(blocksPerSM)-blocksPerSM))
}
