package cost

import (
	"math"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/features"
)

// The rates of cuDNN's implicit GEMMs over those of cuBLAS's plain ones, from traces
// of VGG and ResNet and the tables of AIChipBenchmark and NeuSight.
const (
	// filterRate is above 1 since neighbouring taps reuse what a block has loaded.
	filterRate     = 1.1
	weightGradRate = 0.85
	// Hopper's TF32 instructions can't transpose an operand, which the weight
	// gradient needs, so its kernel goes through registers.
	hopperTF32WeightGradRate = 0.47
	// packedRate is for kernels that pack the few channels of several taps into a step.
	packedRate = 0.55
	// perSampleRate is for 1×1 filters on channels-first tensors.
	perSampleRate = 0.8
	// coreRate is for fp32 kernels, and winogradGain what they win with 3×3 filters
	// of stride 1.
	coreRate, winogradGain = 0.57, 1.8
)

const (
	// nchwToNhwcKernel moves tiles of 32 channels by 32 pixels, and takes an SM as long
	// for a part of one: for the 9 taps of a filter, or the 3 channels of an image.
	transposeSide, transposeTileCycles, transposeOverlap = 32, 360, 2.5

	convStartCycles = 12000 // the small kernels that set up offsets and workspace
	// convPowerShare is the power drawn, as a share of a GEMM's with random
	// operands. A filter is reused from on-chip memory, and ReLU leaves many zeros.
	convPowerShare = 0.7
	// hopperTileChannels is the narrowest tile that runs at full rate on Hopper.
	hopperTileChannels = 128
)

const (
	// channelStepBytes is how much of the channels at one tap a step of the main
	// loop takes, so fewer channels cost as much as that many.
	channelStepBytes = 128
	winogradTaps     = 9
	maxPackedStride  = 2
	// patchTile is that of the CUDA cores' kernel for larger strides, by its time on an H100 for a few images.
	patchTile = 128 * 128
)

// convProblem is a convolution in floating point, with channels for one group.
type convProblem struct {
	features.Convolution
	in, out, groups, taps  float64
	inPixels, outPixels    float64 // of the whole batch
	input, output, weights float64 // elements
	item                   float64
	dtype                  graph.DType
}

func (d device) convolution(c features.Convolution, dtype graph.DType) float64 {
	p := convProblem{
		Convolution: c, in: float64(c.In / c.Groups), out: float64(c.Out / c.Groups), groups: float64(c.Groups), taps: float64(c.Taps),
		inPixels: float64(c.Batch) * float64(c.InPixels), outPixels: float64(c.Batch) * float64(c.OutPixels),
		item: float64(dtype.Size()), dtype: dtype,
	}
	p.input, p.output, p.weights = p.inPixels*float64(c.In), p.outPixels*float64(c.Out), float64(c.Out)*p.in*p.taps
	if c.Groups > 1 && c.Groups == c.In {
		return d.depthwise(p)
	}
	k := d.gemmKernel(dtype, c.TF32, fullAlignBytes, true)
	k.joules *= convPowerShare
	tensorCores := d.PeakFLOPS(dtype, c.TF32) > d.FLOPS.FP32
	var seconds float64
	reading := p
	reading.input -= c.Unread()
	if c.Forward {
		seconds += d.filter(k, reading, tensorCores, p.outPixels, p.out, p.in, p.taps)
	}
	if c.InputGrad { // with a stride, an input pixel meets only some of the taps
		seconds += d.filter(k, p, tensorCores, p.inPixels, p.in, p.out, max(1, p.taps*p.outPixels/p.inPixels))
	}
	if c.WeightGrad {
		seconds += d.weightGradient(k, reading, tensorCores)
	}
	return seconds
}

func (p convProblem) bytes() float64 { return (p.input + p.output + p.weights) * p.item }

func (k gemmKernel) at(rate float64) gemmKernel {
	k.flops *= rate
	return k
}

// filter returns the time to compute pixels×to values, each from taps×from.
func (d device) filter(k gemmKernel, p convProblem, tensorCores bool, pixels, to, from, taps float64) float64 {
	start := d.cycles(convStartCycles)
	k.maxSplit = 1 // only the weight gradient's kernels split their sums
	if !tensorCores {
		return start + d.gemm(k.at(p.coreRate()), p.groups, pixels, to, from*taps, p.bytes())
	}
	if p.pointwise() && p.ChannelsLast {
		return d.gemm(k, p.groups, pixels, to, from, p.bytes())
	}
	seconds := d.gemm(k.at(filterRate), p.groups, pixels, d.padTile(p, to), ceilTo(from, channelStepBytes/p.item)*taps, p.bytes())
	if p.Stride <= maxPackedStride {
		packed := ceilTo(from, fullAlignBytes/p.item) * taps
		seconds = min(seconds, d.gemm(k.at(packedRate), p.groups, pixels, d.padTile(p, to), packed, p.bytes()))
	}
	seconds += d.transposes(p)
	if p.Stride > maxPackedStride { // an image's patches have so few channels that the CUDA cores may win
		cores := d.gemmKernel(graph.Float32, false, fullAlignBytes, true).at(coreRate)
		cores.joules, cores.maxSplit, cores.smallestTile = cores.joules*convPowerShare, 1, patchTile
		seconds = min(seconds, d.gemm(cores, p.groups, pixels, to, from*taps, p.bytes()))
	}
	if p.pointwise() {
		return min(start+seconds, d.gemm(d.perSampleKernel(p), p.groups*float64(p.Batch), to, float64(p.OutPixels), from, p.bytes()))
	}
	return start + seconds
}

func (d device) weightGradient(k gemmKernel, p convProblem, tensorCores bool) float64 {
	start := d.cycles(convStartCycles)
	if !tensorCores {
		return start + d.gemm(k.at(p.coreRate()), p.groups, p.out, p.in*p.taps, p.outPixels, p.bytes())
	}
	rate := weightGradRate
	if p.TF32 && d.asynchronous() {
		rate = hopperTF32WeightGradRate
	}
	columns := ceilTo(p.in, fullAlignBytes/p.item) * p.taps
	seconds := d.gemm(k.at(rate), p.groups, d.padTile(p, p.out), columns, p.outPixels, p.bytes()) + d.transposes(p)
	if p.pointwise() && !p.ChannelsLast { // a gradient for each sample, and then their sum
		samples := float64(p.Batch)
		each := d.gemm(d.perSampleKernel(p), p.groups*samples, p.out, p.in, float64(p.OutPixels), p.bytes())
		return min(start+seconds, each+d.cycles(splitCycles)+d.memory(2*samples*p.weights*p.item))
	}
	return start + seconds
}

func (p convProblem) pointwise() bool { return p.Taps == 1 && p.Stride == 1 }

// perSampleKernel is the GEMM with which cuDNN applies a 1×1 filter to each
// channels-first sample as it lies. Its rows are a channel's pixels.
func (d device) perSampleKernel(p convProblem) gemmKernel {
	rowBytes := p.OutPixels * p.dtype.Size()
	return d.gemmKernel(p.dtype, p.TF32, min(rowBytes&-rowBytes, fullAlignBytes), true).at(perSampleRate)
}

// padTile widens channels to cuDNN's narrowest fast tile. Groups have kernels of their own.
func (d device) padTile(p convProblem, channels float64) float64 {
	if p.Groups > 1 || !d.asynchronous() {
		return channels
	}
	return max(channels, hopperTileChannels)
}

func (p convProblem) coreRate() float64 {
	if p.Taps == winogradTaps && p.Stride == 1 {
		return coreRate * winogradGain
	}
	return coreRate
}

// transposes returns the time to bring two operands to channels last, as tensor
// cores need them, and the result back.
func (d device) transposes(p convProblem) float64 {
	if p.ChannelsLast {
		return 0
	}
	transpose := func(samples, channels, pixels int) float64 {
		if pixels == 1 { // both layouts are the same
			return 0
		}
		n, c, hw := float64(samples), float64(channels), float64(pixels)
		tiles := n * math.Ceil(c/transposeSide) * math.Ceil(hw/transposeSide)
		return d.cycles(d.startCycles) + overlap(transposeOverlap, d.spread(transposeTileCycles*tiles), d.memory(2*n*c*hw*p.item))
	}
	return transpose(p.Batch, p.In, p.InPixels) + transpose(p.Batch, p.Out, p.OutPixels) + transpose(p.Out, p.In/p.Groups, p.Taps)
}
