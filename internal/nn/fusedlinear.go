package nn

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/topology"
)

// fusedLinear is a linear layer that is one autograd function with its collectives and its
// FP8 casts: Megatron's LinearWithGradAccumulationAndAsyncCommunication, or Transformer
// Engine's Linear and GroupedLinear. Under sequence parallelism the first dimension is split.
type fusedLinear struct {
	weight, bias *Tensor // the weight is [out, in], or [experts, out, in]
	split        Split
	recipe       string  // of FP8, or empty
	narrow       operand // the weight in FP8, where that is kept from one micro-step to the next
	main         *Tensor // Megatron's main_grad, to which the matmul of the weight's gradient adds
}

// operand is a matrix in the two layouts that matmuls read: FP8 ones need the inner
// dimension innermost. In 16 bits both are one tensor.
type operand struct{ rows, columns *Tensor }

func newFusedLinear(m *Module, p Projection) *fusedLinear {
	l := &fusedLinear{
		weight: m.Parameter("weight", p.Out, p.In).shard(p.Split, 1, 0),
		bias:   m.parameterIf(p.Bias, "bias", p.Out).shard(p.Split, -1, 0), split: p.Split,
	}
	l.chooseRecipe()
	return l
}

func (l *fusedLinear) chooseRecipe() {
	const ada, alignment = 89, 16 // the first GPUs with FP8, and the multiple that FP8 matmuls need of both dimensions
	s := l.weight.s
	if recipe := s.Config().FP8; s.InEngine("linear") && recipe != "" && l.weight.Size(-1)%alignment == 0 && l.weight.Size(-2)%alignment == 0 {
		l.recipe = recipe
		s.Honour("fp8")
		s.needGPU("fp8", map[string]int{"tensorwise": ada, "mxfp8": blackwell}[recipe])
	}
}

// sharesLayouts reports whether one FP8 copy serves as both: Blackwell multiplies
// transposed operands, unless their scales run along the rows.
func (l *fusedLinear) sharesLayouts() bool {
	return l.recipe == "tensorwise" && l.weight.s.g.Target.SM >= blackwell
}

func columnsOf(dtype graph.DType, shape []int) graph.Tensor {
	if len(shape) == 3 {
		return packed(dtype, shape, []int{1, 2, 0})
	}
	return packed(dtype, shape, []int{0, 1})
}

// quantize casts a matrix without history to FP8, in the second layout too if both is set.
// A scale for the whole tensor takes a pass of its own, except under the delayed scaling
// that the library had alone before PyTorch 2.7.
func (l *fusedLinear) quantize(x *Tensor, both bool) operand {
	s := x.s
	if l.recipe == "" {
		return operand{x, x}
	}
	var amax *Tensor
	if l.recipe == "tensorwise" && s.Config().TorchAtLeast(2, 7) {
		amax = s.op("te::amax", x).makes(graph.Dense(graph.Float32))
	}
	rows := graph.Dense(graph.Float8, x.Shape()...)
	if both && !l.sharesLayouts() {
		out := s.op("te::quantize", x, 2, amax).makesAll(rows, columnsOf(rows.DType, x.Shape()))
		return operand{out[0], out[1]}
	}
	out := s.op("te::quantize", x, 1, amax).makes(rows)
	return operand{out, out}
}

// transposed gives gathered rows their second layout.
func (l *fusedLinear) transposed(rows *Tensor) *Tensor {
	if l.recipe == "" || l.sharesLayouts() {
		return rows
	}
	return rows.s.op("te::quantize", rows, 1, nil).with("transposed", true).makes(columnsOf(rows.DType(), rows.Shape()))
}

// multiply starts a·b, for each expert if the layer has several. Its result has that type.
func (l *fusedLinear) multiply(a, b, bias *Tensor, dtype graph.DType, forward bool) *op {
	name, experts := "te::gemm", 1
	if l.weight.Dim() == 3 {
		name, experts = "te::grouped_gemm", l.weight.Size(0)
	}
	return a.s.product(name, a, b, bias, experts, dtype, graph.StringArg(l.recipe), forward)
}

func (l *fusedLinear) forward(x *Tensor) *Tensor {
	s := x.s
	x, weight, bias := x.lowered(), l.weight.lowered(), l.bias.lowered()
	n, dtype, shards := s.record(x, weight, bias), x.DType(), s.SplitsSequence()
	gathers := l.split == Columns && shards
	input, w, shape := l.quantize(x.detached().rows(), n.needs(1) && !gathers), l.narrow, x.ShapeWith(weight.Size(-2))
	if w.rows == nil {
		w = l.quantize(weight.detached(), n != nil)
	}
	whole := input.rows
	if gathers {
		whole, shape[0] = exchange{kind: graph.AllGather, axis: topology.TP}.run(whole), shape[0]*s.ranks
	}
	right := w.rows.Transpose(-2, -1)
	out := l.multiply(whole, right, bias, dtype, true).makes(graph.Dense(dtype, whole.Size(0), weight.Size(-2)))
	if l.split == Rows && s.ranks > 1 {
		if out = (exchange{kind: s.summing(), axis: topology.TP}).run(out); shards {
			shape[0] /= s.ranks
		}
	}
	savedInput, savedWeight := n.saveFor(1, input.columns), n.save(w.columns)
	return n.define(out.View(shape...), func(g *Tensor) grads {
		dx, dWeight := l.backward(n, g.rows(), savedInput.get(), savedWeight.get())
		return grads{dx.View(x.Shape()...), dWeight, g}
	})
}

// summing returns the collective that adds up the partial results of tensor parallelism.
func (s *State) summing() graph.CollectiveKind {
	if s.SplitsSequence() {
		return graph.ReduceScatter
	}
	return graph.AllReduce
}

// backward of a Columns layer gathers the input again beside the first matmul, and sums the
// input's gradient beside the second.
func (l *fusedLinear) backward(n *node, g, input, weight *Tensor) (dx, dWeight *Tensor) {
	s, dtype := g.s, g.DType()
	gathersGradient := l.split == Rows && s.SplitsSequence()
	gradient := l.quantize(g, input != nil && !gathersGradient)
	if gathersGradient {
		gradient.rows = exchange{kind: graph.AllGather, axis: topology.TP}.run(gradient.rows)
	}
	var arrive, summed func() *Tensor
	if l.split == Columns && s.SplitsSequence() && input != nil {
		arrive = exchange{kind: graph.AllGather, axis: topology.TP, async: true}.start(input)
	}
	dx = l.multiply(gradient.rows, weight, nil, dtype, false).makes(graph.Dense(dtype, gradient.rows.Size(0), weight.Size(-1)))
	if arrive != nil {
		input = l.transposed(arrive())
	}
	if l.split == Columns && s.ranks > 1 {
		summed = exchange{kind: s.summing(), axis: topology.TP, async: true}.start(dx)
	}
	if n.needs(1) {
		if gathersGradient {
			gradient.columns = l.transposed(gradient.rows)
		}
		dWeight = l.weightGradient(gradient.columns.T(), input, dtype)
	}
	if summed != nil {
		dx = summed()
	}
	return dx, dWeight
}

// weightGradient returns nil where the matmul adds to the main gradient.
func (l *fusedLinear) weightGradient(g, input *Tensor, dtype graph.DType) *Tensor {
	s, product := g.s, l.multiply(g, input, nil, dtype, false)
	if l.main == nil {
		return product.makes(graph.Dense(dtype, l.weight.Shape()...))
	}
	product.with("main_grad", l.main).run()
	entry := &s.g.Parameters[l.weight.param.index]
	l.weight.param.grad, entry.Gradient, entry.GradientReady = l.main, l.main.storage, s.now()
	return nil
}

// inMegatron makes l the forward method of m, with gradient_accumulation_fusion, and with
// the FP8 weights that a step's first micro-step casts for the others.
func (l *fusedLinear) inMegatron(m *Module) Layer {
	s, shape := m.s, l.weight.Shape()
	if s.training {
		l.main = s.resident(l.weight.desc, graph.Gradients, m.index)
	}
	if l.recipe != "" {
		kept := graph.Parameter{Buffer: true, Transient: true}
		l.narrow.rows = m.register("weight_fp8", graph.Dense(graph.Float8, shape...), kept)
		if l.narrow.columns = l.narrow.rows; s.training && !l.sharesLayouts() {
			l.narrow.columns = m.register("weight_fp8_transposed", columnsOf(graph.Float8, shape), kept)
		}
	}
	if matrix := [2]int(shape[len(shape)-2:]); s.training && s.InEngine("linear") && !slices.Contains(s.placeholders, matrix) {
		s.placeholders = append(s.placeholders, matrix)
	}
	return m.Layer(l.forward)
}

// holdPlaceholders adds what get_dummy_wgrad keeps for good, to hand to autograd in place
// of a gradient: one tensor for each shape of weight.
func (s *State) holdPlaceholders() {
	for _, shape := range s.placeholders {
		s.resident(graph.Dense(s.DType(), shape[:]...), graph.Other, graph.None)
	}
}
