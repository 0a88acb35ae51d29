package features

import (
	"math"
	"slices"

	"github.com/stepcast/stepcast/graph"
)

const (
	sectorBytes = 32
	// fetchBytes is what L2 asks of DRAM on a miss: two sectors, by default.
	fetchBytes  = 64
	warpThreads = 32
	// blockElements is what one block of an elementwise kernel covers: 128
	// threads with 4 elements each. PyTorch 2.7 doubled it for vectorised ones.
	blockElements = 512
	// maxLaunchBytes is the span that 32-bit offsets reach. TensorIterator halves
	// a larger problem until each part fits.
	maxLaunchBytes = 1 << 31
	// usualOperands sizes the lists that stay on the stack.
	usualOperands = 4
)

// iteration is a loop nest as TensorIterator leaves it: broadcast, sorted with
// the fastest dimension first, and with adjacent dimensions merged.
type iteration struct {
	sizes   []int
	strides [][]int // for each operand, the output first
}

// broadcast returns the shape to which the tensors expand.
func (d *description) broadcast(tensors []graph.Tensor) []int {
	dims := 0
	for i := range tensors {
		dims = max(dims, len(tensors[i].Shape))
	}
	shape := slices.Repeat([]int{1}, dims)
	for _, t := range tensors {
		tail := shape[len(shape)-len(t.Shape):]
		for i, size := range t.Shape {
			if tail[i] == 1 {
				tail[i] = size
			} else if size != 1 && size != tail[i] {
				d.fail("shape %v doesn't broadcast to %v", t.Shape, shape)
			}
		}
	}
	return shape
}

// zeros returns rows of zeros that share one allocation.
func zeros(rows, width int) [][]int {
	all, cells := make([][]int, rows), make([]int, rows*width)
	for i := range all {
		all[i] = cells[i*width:][:width:width]
	}
	return all
}

// expandedStrides returns each tensor's strides in shape, with 0 where it is broadcast.
func expandedStrides(tensors []graph.Tensor, shape []int) [][]int {
	strides := zeros(len(tensors), len(shape))
	for j, t := range tensors {
		for i, size := range t.Shape {
			if size != 1 {
				strides[j][len(shape)-len(t.Shape)+i] = t.Strides[i]
			}
		}
	}
	return strides
}

// fastestFirst orders the dimensions larger than 1 by stride. The first operand
// that is broadcast in neither of two dimensions decides between them.
func fastestFirst(shape []int, strides [][]int) []int {
	order := make([]int, 0, len(shape))
	for dim := len(shape) - 1; dim >= 0; dim-- {
		if shape[dim] != 1 {
			order = append(order, dim)
		}
	}
	compare := func(a, b int) int {
		for _, s := range strides {
			if s[a] != 0 && s[b] != 0 && s[a] != s[b] {
				return s[a] - s[b]
			}
		}
		return 0
	}
	// An undecided pair is skipped, so this is no ordering that a library sort accepts.
	for i := 1; i < len(order); i++ {
		at := i
		for j := i - 1; j >= 0; j-- {
			c := compare(order[j], order[at])
			if c < 0 {
				break
			}
			if c > 0 {
				order[j], order[at], at = order[at], order[j], j
			}
		}
	}
	return order
}

// like returns the packed output that TensorIterator allocates for inputs.
func (d *description) like(dtype graph.DType, inputs ...graph.Tensor) graph.Tensor {
	out := d.dense(dtype, d.broadcast(inputs)...)
	if d.err != nil {
		return out
	}
	strides := expandedStrides(inputs, out.Shape)
	step := 1
	for _, dim := range fastestFirst(out.Shape, strides) {
		out.Strides[dim] = step
		step *= out.Shape[dim]
	}
	return out
}

func iterate(shape []int, operands []graph.Tensor) iteration {
	strides := expandedStrides(operands, shape)
	it := iteration{sizes: make([]int, 0, len(shape)), strides: zeros(len(operands), len(shape))}
	for i := range it.strides {
		it.strides[i] = it.strides[i][:0]
	}
	for _, dim := range fastestFirst(shape, strides) {
		last := len(it.sizes) - 1
		merge := last >= 0
		for i := range operands {
			merge = merge && it.strides[i][last]*it.sizes[last] == strides[i][dim]
		}
		if merge {
			it.sizes[last] *= shape[dim]
			continue
		}
		it.sizes = append(it.sizes, shape[dim])
		for i := range operands {
			it.strides[i] = append(it.strides[i], strides[i][dim])
		}
	}
	return it
}

func (it iteration) contiguous() bool {
	return len(it.sizes) == 0 ||
		len(it.sizes) == 1 && !slices.ContainsFunc(it.strides, func(s []int) bool { return s[0] != 1 })
}

// sectors returns the memory sectors that operand i needs for each element, if
// it is transposed: neighbouring threads are a sector or more apart, and a
// sector serves several elements only if one block reaches them all.
func (it iteration) sectors(i, itemBytes int) float64 {
	if len(it.sizes) == 0 || it.strides[i][0]*itemBytes < sectorBytes {
		return 0
	}
	inner := 1.0
	for dim, stride := range it.strides[i] {
		if stride*itemBytes < sectorBytes {
			break
		}
		inner *= float64(it.sizes[dim])
	}
	if inner < warpThreads {
		return 0
	}
	// Even a hit in L1 takes a tag look-up for each thread, about half a fetch.
	return min(1, max(0.5, inner/blockElements))
}

// fetched returns the bytes that DRAM moves for each element of operand i if L2
// keeps nothing: a whole fetch where neighbouring threads are that far apart.
func (it iteration) fetched(i, itemBytes int) float64 {
	return float64(min(it.strides[i][0]*itemBytes, fetchBytes))
}

// revisit returns after how many elements the loop comes back to the same fetches
// of operand i: at the first outer dimension along which it is broadcast, or finer
// than along the innermost. With none, what it fetches in excess is never used.
func (it iteration) revisit(i, itemBytes int) float64 {
	inner := float64(it.sizes[0])
	for dim := 1; dim < len(it.sizes); dim++ {
		if float64(it.strides[i][dim]*itemBytes) < it.fetched(i, itemBytes) {
			break
		}
		inner *= float64(it.sizes[dim])
	}
	return inner
}

// refetch finds the operand of a strided kernel that L2 must keep the longest, or else
// DRAM delivers it again. Blocks run in the output's order, so a bias of [queries, keys, heads]
// that is added to scores of [heads, queries, keys] is swept once for each head.
func (it iteration) refetch(p *Pass, operands []graph.Tensor) {
	var readBytes, furthest float64 // for each element; the longest wait for a revisit
	for i, t := range operands {
		item := t.DType.Size()
		if i > 0 {
			readBytes += it.fetched(i, item)
		}
		if excess, wait := p.Elements*it.fetched(i, item)-bytesOf(t), it.revisit(i, item); excess > 0 && wait > furthest {
			p.RefetchBytes, furthest = excess, wait
		}
	}
	p.ReuseBytes = furthest * readBytes
}

// loop returns the kernel that PyTorch's gpu_kernel launches to compute out from
// inputs. cast says whether it must resolve their types at run time.
func (d *description) loop(out graph.Tensor, inputs []graph.Tensor, cast bool, instructions float64) Pass {
	operands := append(append(make([]graph.Tensor, 0, usualOperands), out), inputs...)
	if shape := d.broadcast(operands); !slices.Equal(shape, out.Shape) {
		d.fail("shape %v doesn't fit the output's %v", shape, out.Shape)
	}
	if d.err != nil {
		return Pass{}
	}
	p := Pass{Elements: elements(out), Inputs: len(inputs), Math: instructions, Launches: 1}
	it := iterate(out.Shape, operands)
	var largest float64
	for i, t := range operands {
		p.Bytes += bytesOf(t)
		p.Sectors += it.sectors(i, t.DType.Size())
		largest = max(largest, bytesOf(t))
	}
	for ; largest > maxLaunchBytes; largest /= 2 {
		p.Launches *= 2
	}
	if cast {
		p.Casts = len(inputs)
	}
	switch {
	case !it.contiguous():
		p.Pattern, p.Dims = PatternStrided, len(it.sizes)
		it.refetch(&p, operands)
	case cast:
		p.Pattern = PatternUnrolled
	case d.before(7):
		p.Blocks = math.Ceil(p.Elements / blockElements)
	default:
		p.Blocks = math.Ceil(p.Elements / (2 * blockElements))
	}
	return p
}

// familyOf returns the family of an operator that only copies or maps elements.
func familyOf(p Pass) Family {
	switch p.Pattern {
	case PatternStrided:
		return ElementwiseStrided
	case PatternUnrolled:
		return Cast
	default:
		return Elementwise
	}
}
