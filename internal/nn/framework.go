package nn

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/framework"
)

// frameworkKernels run a framework's own model code where its row says that this differs
// from transformers'.
type frameworkKernels struct {
	Kernels
	row framework.Row
}

func withFramework(below Kernels, c graph.Config) Kernels {
	if c.Framework == "" {
		return below
	}
	return frameworkKernels{below, framework.Of(c)}
}

func (k frameworkKernels) Rotary(r Rotary) (query, key *Tensor) {
	if k.row.ComplexRotary {
		return rotateComplex(r.Query), rotateComplex(r.Key)
	}
	if !k.row.PairedRotary {
		return k.Kernels.Rotary(r)
	}
	return rotatePairs(r.Query), rotatePairs(r.Key)
}

// rotatePairs is torchtune's RotaryPositionalEmbeddings. Its table, a cosine and a sine
// for each pair of features, is computed once for all steps, and left out of the memory.
func rotatePairs(x *Tensor) *Tensor {
	x = x.Transpose(1, 2)
	pairs := x.Float().Reshape(x.ShapeWith(-1, 2)...)
	defer Keep(x, pairs)
	table := x.s.tensor(graph.Dense(graph.Float32, 1, x.Size(1), 1, x.Size(3)/2, 2), graph.None)
	term := func(feature, function int) *Tensor { return pairs.Select(-1, feature).Mul(table.Select(-1, function)) }
	rotated := Stack(-1, term(0, 0).Sub(term(1, 1)), term(1, 0).Add(term(0, 1)))
	return rotated.Flatten(3).To(x.DType()).Transpose(1, 2)
}

// rotateComplex is torchtitan's apply_rotary_emb. Its table too is computed once.
func rotateComplex(x *Tensor) *Tensor {
	x = x.Transpose(1, 2)
	pairs := x.Float().Reshape(x.ShapeWith(-1, 2)...).AsComplex()
	defer Keep(x, pairs)
	table := x.s.tensor(graph.Dense(graph.Complex64, 1, x.Size(1), 1, x.Size(3)/2), graph.None)
	return pairs.Mul(table).AsReal().Flatten(3).To(x.DType()).Transpose(1, 2)
}

func (k frameworkKernels) Norm(n Norm) *Tensor {
	if c := n.X.s.Config(); k.row.TorchNorm && c.TorchAtLeast(2, 8) {
		return n.X.RMSNorm(n.Weight)
	}
	return k.Kernels.Norm(n)
}

func (k frameworkKernels) Attention(a Attention) *Tensor {
	if heads := a.Query.Size(1); k.row.RepeatsKV && !framework.JoinsQKV(a.Query.s.Config()) {
		a.Key, a.Value = a.Key.repeatHeads(heads), a.Value.repeatHeads(heads)
	}
	return k.Kernels.Attention(a)
}

// inFramework returns l with the cast of the logits as part of the head, if the
// framework's model has it there.
func (l LanguageLoss) inFramework() LanguageLoss {
	c, logits := l.Hidden.s.Config(), l.Logits
	if head, ok := l.Head.(functionLayer); ok && framework.Of(c).FloatLogits && (c.Loss == "" || c.Loss == "plain") {
		l.Logits = func(hidden *Tensor) *Tensor { return Call(head.module, logits(hidden), (*Tensor).Float) }
	}
	return l
}
