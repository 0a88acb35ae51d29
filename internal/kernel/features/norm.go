package features

import (
	"math"

	"github.com/stepcast/stepcast/graph"
)

const (
	normThreads    = 128 // of the vectorised layer norm kernels
	normVector     = 4   // elements that they load at once
	momentsThreads = 512
)

// normRows reads the normalised shape at argument i.
func (d *description) normRows(x graph.Tensor, i int) (rows float64, width int) {
	dims := len(d.call.Arg(i).Ints)
	if dims == 0 || dims > len(x.Shape) {
		d.fail("argument %d must be the last dimensions of shape %v", i+1, x.Shape)
		return 1, 1
	}
	split := len(x.Shape) - dims
	return product(x.Shape[:split]...), count(x.Shape[split:]...)
}

// momentsPass is RowwiseMomentsCUDAKernel, in which a block walks each row an
// element a thread at a time.
func momentsPass(x graph.Tensor, rows float64) Pass {
	// Welford's update divides for each element. The count is from group norms on an H100.
	const welfordInstructions = 60
	width := elements(x) / max(rows, 1)
	return Pass{
		Pattern: PatternMoments, Elements: elements(x), Bytes: fullBytes(x), Inputs: 1, Math: welfordInstructions,
		Rows: rows, Blocks: rows, Threads: momentsThreads, Steps: math.Ceil(width / momentsThreads),
	}
}

func layerNorm(family Family, pattern Pattern) describer {
	return func(d *description) {
		x := d.contiguous(d.tensor(0, 1))
		rows, width := d.normRows(x, 1)
		if width%normVector != 0 {
			d.run(family, momentsPass(x, rows))
			d.add(broadcastPass(x, 1))
			return
		}
		d.run(family, Pass{
			Pattern: pattern, Elements: elements(x), Bytes: 2 * fullBytes(x), Inputs: 1,
			Rows: rows, Blocks: rows, Threads: normThreads, Steps: 2 * float64(ceilDiv(width, normThreads*normVector)),
			RowBytes: float64(width) * itemBytes(x), Rereads: 1,
		})
	}
}

// layerNormBackward has one kernel for the input's gradient and one for those
// of weight and bias. mask is the position of the output mask.
func layerNormBackward(family Family, mask int) describer {
	return func(d *description) {
		d.contiguous(d.tensor(0, 1))
		x := d.contiguous(d.tensor(1, 1))
		rows, width := d.normRows(x, 2)
		if d.wants(mask, 1) || family == LayerNormBackward && d.wants(mask, 2) {
			d.run(family, d.columnSums(x, rows, width))
		}
		if d.wants(mask, 0) {
			d.run(family, Pass{
				Pattern: PatternLayerNormGrad, Elements: elements(x), Bytes: 3 * fullBytes(x), Inputs: 2,
				Rows: rows, Blocks: rows, Threads: normThreads, Steps: 2 * float64(ceilDiv(width, normThreads*normVector)),
				RowBytes: 2 * float64(width) * itemBytes(x), Rereads: 1,
			})
		}
	}
}

// columnSums gives each block 32 columns and all the rows, so a tall, narrow
// input leaves most SMs idle. PyTorch 2.8 loads more rows at once, and splits
// a very tall input among blocks.
func (d *description) columnSums(x graph.Tensor, rows float64, width int) Pass {
	const oldRowsPerStep, rowsPerStep = 256, 400
	const tallRows, narrowBlocks = 64 << 10, 64 // the latter is about half the SMs
	p := Pass{
		Pattern: PatternColumnSums, Elements: elements(x), Bytes: 2 * fullBytes(x), Inputs: 2,
		Blocks: float64(ceilDiv(width, warpThreads)), Threads: maxBlockThreads,
	}
	switch {
	case d.before(8):
		p.Steps = math.Ceil(rows / oldRowsPerStep)
	case rows > tallRows && p.Blocks < narrowBlocks:
		p.Steps = 1
	default:
		p.Steps = math.Ceil(rows / rowsPerStep)
	}
	return p
}

// groupNorm finds each group's moments, folds them with weight and bias, and
// applies the result. CUDA has it for contiguous inputs alone.
func groupNorm(d *description) {
	x := d.contiguous(d.tensor(0, 2))
	d.run(GroupNorm, momentsPass(x, product(x.Shape[0], max(d.integer(6, 1), 1))))
	d.add(vectorPass(graph.Dense(graph.Float32, x.Shape[:2]...), 1, mathSimple))
	d.add(affinePass(x, 1))
}

// affinePass is broadcastPass with a scale and a shift for each row.
func affinePass(x graph.Tensor, inputs int) Pass {
	p := broadcastPass(x, inputs)
	p.Inputs += inputs
	return p
}

func groupNormBackward(d *description) {
	const mask, smallKernels = 9, 3
	d.contiguous(d.tensor(0, 2))
	x := d.contiguous(d.tensor(1, 2))
	planes, threads := product(x.Shape[:2]...), momentsThreads
	pixels := elements(x) / max(planes, 1)
	if pixels < momentsThreads { // then a warp takes a plane
		threads = warpThreads
	}
	d.run(GroupNormBackward, Pass{
		Pattern: PatternPlaneSums, Elements: elements(x), Bytes: 2 * fullBytes(x), Inputs: 2,
		Rows: planes, Blocks: planes, Threads: threads, Steps: math.Ceil(pixels / float64(threads)),
	})
	coefficients := vectorPass(graph.Dense(graph.Float32, x.Shape[:2]...), 2, mathSimple)
	coefficients.Launches = smallKernels
	d.add(coefficients)
	if d.wants(mask, 0) {
		p := affinePass(x, 2)
		p.Dims++ // two coefficients are for groups and one for channels
		d.add(p)
	}
}
