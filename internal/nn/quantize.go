package nn

import (
	"cmp"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/framework"
)

const (
	// NF4 has a scale for each block of weights. Double quantization stores each of
	// those in a byte, with an fp32 scale for each block of them.
	nf4Block, nf4ScaleBlock = 64, 256
	nf4Levels               = 16
	// outlierFeatures is how many features LLM.int8() keeps in 16 bits. That depends on
	// the values; its paper finds at most 7 up to 13B parameters.
	outlierFeatures = 7
	int8Largest     = 127
)

func quantizes(c graph.Config) bool { return c.Quantize != "" && c.Quantize != "none" }

// quantizedKernels store the linear layers' weights in 4 or 8 bits, as bitsandbytes does
// (nn/modules.py, autograd/_functions.py) or torchao (dtypes/nf4tensor.py).
type quantizedKernels struct{ Kernels }

func withQuantization(below Kernels, c graph.Config) Kernels {
	if quantizes(c) {
		return quantizedKernels{below}
	}
	return below
}

func (k quantizedKernels) Linear(l *Module, p Projection) func(*Tensor) *Tensor {
	s := l.s
	if s.frozen || isHead(s.g.Modules[l.index].Path) {
		return k.Kernels.Linear(l, p)
	}
	s.needGPU("quantize", 0)
	s.Honour("quantize")
	if s.Config().Quantize == "int8" {
		weight, scales := l.int8Weight(p.Out, p.In)
		bias := l.parameterIf(p.Bias, "bias", p.Out)
		return func(x *Tensor) *Tensor { return int8Linear(x, weight, scales, bias) }
	}
	weight := l.nf4Weight("weight", p.Out, p.In)
	bias := l.parameterIf(p.Bias, "bias", p.Out)
	return func(x *Tensor) *Tensor { return nf4Linear(x, weight, bias) }
}

// isHead reports whether the module at path gives the model's output.
func isHead(path string) bool {
	parts := strings.Split(path, ".")
	return len(parts) == 1 || isClassifier(path) || slices.Contains(parts, "lm_head") || parts[0] == "embed_out"
}

// computeDType is the type that quantized weights are expanded to.
func (s *State) computeDType() graph.DType { return cmp.Or(autocastDType(s.Config()), s.DType()) }

// unpacked returns a weight as a matrix of floats, which is itself unless it is quantized.
func (x *Tensor) unpacked() *Tensor {
	if x.param.unpack == nil {
		return x
	}
	return x.param.unpack()
}

// scales creates a buffer that belongs to a quantized weight, and counts as weights.
func (m *Module) scales(name string, dtype graph.DType, count int) *Tensor {
	t := m.Buffer(name, dtype, count)
	m.s.g.Storages[t.storage].Kind = graph.Parameters
	return t
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// nf4Weight creates a weight with two values in each byte.
func (m *Module) nf4Weight(name string, shape ...int) *Tensor {
	s := m.s
	checkSize(shape)
	whole := graph.Dense(s.computeDType(), shape...)
	count := int(whole.Elements())
	blocks := ceilDiv(count, nf4Block)
	weight := m.register(name, graph.Dense(graph.UInt8, ceilDiv(count, 2)), graph.Parameter{WholeElements: whole.Elements()})
	codes, factors := m.scales(name+".absmax", graph.UInt8, blocks), m.scales(name+".nested_absmax", graph.Float32, ceilDiv(blocks, nf4ScaleBlock))
	scales := func() *Tensor {
		return s.op("bitsandbytes::dequantize_blockwise", codes, factors, nil, nf4ScaleBlock, graph.Float32).makes(graph.Dense(graph.Float32, blocks)).inPlace("add_.Tensor", 0.0)
	}
	weight.param.unpack = func() *Tensor {
		return s.op("bitsandbytes::dequantize_4bit", weight, scales(), nf4Block, graph.StringArg("nf4"), whole.Shape, whole.DType).makes(whole)
	}
	if framework.Of(s.Config()).EagerNF4 && count%nf4Block == 0 && !compiles(s.Config()) {
		levels := m.scales(name+".nf4", whole.DType, nf4Levels)
		weight.param.unpack = func() *Tensor { return eagerNF4(weight, scales().To(whole.DType), levels).View(shape...) }
	}
	return weight
}

// compiles reports whether the step runs under torch.compile, which makes one kernel of
// torchao's dequantization.
func compiles(c graph.Config) bool { return c.Get("compile") != "" && c.Get("compile") != "false" }

// eagerNF4 is torchao's get_original_weight, which widens each 4 bits to a 64-bit index.
func eagerNF4(weight, scales, levels *Tensor) *Tensor {
	high := weight.withNumber("__rshift__.Scalar", 4).To(graph.Int64)
	low := weight.withNumber("bitwise_and.Scalar", nf4Levels-1).To(graph.Int64)
	first, second := levels.Take(high), levels.Take(low)
	defer Keep(high, low, first, second)
	scaled := func(x *Tensor) *Tensor { return x.Mul(scales.Unsqueeze(-1).Expand(-1, nf4Block/2).Reshape(-1)) }
	return Stack(-1, scaled(first), scaled(second))
}

// nf4Linear expands the weight for the matmul, and again in backward.
func nf4Linear(x, weight, bias *Tensor) (out *Tensor) {
	s := x.s
	input := x.To(s.computeDType())
	n := s.record(input)
	s.NoGrad(func() { out = Linear(input, weight.unpacked(), bias) })
	// bitsandbytes kept the input until 0.43.2, which came out with PyTorch 2.4.
	if !s.Config().TorchAtLeast(2, 4) && !framework.Of(s.Config()).EagerNF4 {
		n.save(input)
	}
	return n.define(out, func(g *Tensor) grads { return grads{g.MatMul(weight.unpacked())} }).To(x.DType())
}

// int8Weight creates a weight of bytes, with a scale for each row.
func (m *Module) int8Weight(rows, columns int) (weight, scales *Tensor) {
	weight, scales = m.register("weight", graph.Dense(graph.Int8, rows, columns), graph.Parameter{}), m.scales("SCB", graph.Float32, rows)
	weight.param.unpack = func() *Tensor {
		return weight.To(m.s.computeDType()).MulInPlace(scales.Unsqueeze(1).MulScalar(1.0 / int8Largest))
	}
	return weight, scales
}

// int8Linear is LLM.int8(): it quantizes each row of x, multiplies integers, and adds a
// 16-bit product for the features that have outliers. Backward expands the weight.
func int8Linear(x, weight, scales, bias *Tensor) (out *Tensor) {
	s := x.s
	n := s.record(x)
	s.NoGrad(func() {
		rows := x.Reshape(-1, x.Size(-1))
		codes, rowScales, outliers := quantizeRows(rows.To(graph.Float16))
		shape := []int{rows.Size(0), weight.Size(0)}
		sums := s.op("_int_mm", codes, weight.T()).makes(graph.Dense(graph.Int32, shape...))
		out = s.op("bitsandbytes::int8_mm_dequant", sums, rowScales, scales).makes(graph.Dense(graph.Float16, shape...))
		if bias != nil && bias.DType() != graph.Float16 {
			out = out.AddInPlace(bias)
		}
		out = out.To(x.DType())
		Keep(sums)
		columns := func(t *Tensor) *Tensor {
			return s.op("index_select", t, 1, outliers).makes(graph.Dense(t.DType(), t.Size(0), outliers.Size(0)))
		}
		out = AddMM(out, columns(rows), columns(weight).To(x.DType()).T()).View(x.ShapeWith(weight.Size(0))...)
		Keep(codes)
	})
	// It holds x in an attribute of its context, which only a reentrant checkpoint drops.
	held := x
	if s.Config().Reentrant() {
		n.save(x)
		held = nil
	}
	return n.define(out, func(g *Tensor) grads {
		defer Keep(held)
		return grads{g.To(s.computeDType()).MatMul(weight.unpacked())}
	})
}

// quantizeRows is int8_vectorwise_quant. The host waits twice for the outliers.
func quantizeRows(x *Tensor) (codes, scales, outliers *Tensor) {
	const threshold = 6
	s := x.s
	large := x.Abs().CompareInt("ge", threshold)
	large.Any().Item()
	outliers = s.op("any.dim", large, 0).makes(graph.Dense(graph.Bool, x.Size(1))).Nonzero(min(outlierFeatures, x.Size(1)))
	results := s.op("bitsandbytes::int8_vectorwise_quant", x).makesAll(graph.Dense(graph.Int8, x.Shape()...), graph.Dense(graph.Float32, x.Size(0)))
	Keep(large)
	return results[0], results[1], outliers
}

// narrowTables leaves a quantized model under autocast as TRL prepares it: norms are
// fp32, but the embeddings and the head over the vocabulary have 16 bits.
func (s *State) narrowTables() {
	half := s.Config().AutocastDType()
	if half == 0 || !quantizes(s.Config()) {
		return
	}
	for i, t := range s.params {
		if entry := &s.g.Parameters[i]; t.DType() == graph.Float32 && !entry.Trainable && !entry.Buffer && s.isTable(t) {
			t.desc.DType = half
			entry.Tensor, s.g.Storages[t.storage].Bytes = t.desc, t.desc.Bytes()
		}
	}
}

// isEmbedding reports whether a parameter is a table of embeddings.
func (s *State) isEmbedding(p *Tensor) bool {
	return p.Dim() == 2 && strings.HasSuffix(s.g.Modules[s.g.Parameters[p.param.index].Module].Class, "Embedding")
}

// isTable reports whether a parameter is a table of embeddings or belongs to the head.
func (s *State) isTable(p *Tensor) bool {
	return s.isEmbedding(p) || isHead(s.g.Modules[s.g.Parameters[p.param.index].Module].Path)
}
