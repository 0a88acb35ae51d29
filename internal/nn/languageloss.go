package nn

import (
	"math/bits"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/framework"
)

// lossChunks is into how many parts torchtune's CEWithChunkedOutputLoss cuts the sequence, and
// torchtitan's ChunkedLossWrapper the tokens.
const lossChunks = 8

// lossKernels run the loss that the options name, in place of the model's own.
type lossKernels struct{ Kernels }

func withLoss(below Kernels, c graph.Config) Kernels {
	if c.Loss != "" || slices.Contains(fusedOps(c), "loss") {
		return lossKernels{below}
	}
	return below
}

func (lossKernels) Loss(l LanguageLoss) *Tensor {
	s, kind := l.Hidden.s, l.Hidden.s.Config().Loss
	s.Honour("loss")
	fused, crossEntropy := s.fuses("loss"), CrossEntropy
	if fused {
		crossEntropy = fusedCrossEntropy
	}
	switch kind {
	case "fused":
		return l.fusedWithHead()
	case "chunked":
		return l.chunked(crossEntropy)
	}
	logits := l.Logits(l.Hidden)
	// Up to 4.45 a fused kernel takes the place of CrossEntropyLoss in the model's own
	// code, where the fp32 copy takes over the variable of the 16-bit logits.
	if !fused || !s.legacy() {
		defer Keep(logits)
	}
	if kind != "no-upcast" {
		logits = logits.Float()
	}
	defer Keep(logits)
	logits, labels := shifted(logits, l.Labels, s.legacy() && kind != "no-upcast")
	defer Keep(logits)
	return crossEntropy(logits.View(-1, logits.Size(-1)), labels.View(-1))
}

// shifted lines each position of x up with the label after it. With cut, it copies x
// without its last position; otherwise it pads the labels.
func shifted(x, labels *Tensor, cut bool) (*Tensor, *Tensor) {
	if cut && x.Size(1) > 1 {
		x = x.Index(Ellipsis, Span(0, -1), All).Contiguous()
	} else {
		labels = labels.Pad(0, 1)
	}
	return x, labels.Index(Ellipsis, Span(1, End)).Contiguous()
}

// chunked keeps all the logits in 16 bits, and casts one chunk at a time.
func (l LanguageLoss) chunked(crossEntropy func(logits, labels *Tensor) *Tensor) (total *Tensor) {
	logits := l.Hidden.Chunk(lossChunks, 1)
	for i, hidden := range logits {
		logits[i] = l.Logits(hidden)
	}
	defer Keep(logits...)
	_, labels := shifted(l.Hidden, l.Labels, false)
	for i, part := range labels.Chunk(lossChunks, 1) {
		if loss := crossEntropy(logits[i].rows().Float(), part.Reshape(-1)); i == 0 {
			total = loss
		} else {
			total = total.Add(loss)
		}
	}
	return total.DivScalar(float64(len(logits)))
}

// headWeight returns the head's module and its weight.
func (l LanguageLoss) headWeight() (*Module, *Tensor) {
	s := l.Hidden.s
	if head, ok := l.Head.(functionLayer); ok {
		path := head.module.path("weight")
		for i, p := range s.g.Parameters {
			if p.Path == path || slices.Contains(p.Ties, path) {
				return head.module, s.params[i]
			}
		}
	}
	Fail("loss fused needs a head that is one linear layer without an adapter")
	return nil, nil
}

// fusedWithHead is Liger's fused_linear_cross_entropy.py, or the framework's own. Forward computes
// the gradients of the hidden state and of the head, a chunk of tokens at a time.
func (l LanguageLoss) fusedWithHead() *Tensor {
	s := l.Hidden.s
	s.needGPU("loss", 0)
	head, weight := l.headWeight()
	hidden, labels := shifted(l.Hidden, l.Labels, s.legacy())
	both, own := linearCrossEntropy, framework.Of(s.Config()).ChunksHead && !s.fuses("loss")
	if own {
		both = headInChunks
	}
	return Call(head, hidden.rows(), func(x *Tensor) (loss *Tensor) {
		n := s.record(x, weight)
		var dx, dWeight *Tensor
		s.NoGrad(func() { loss, dx, dWeight = both(x, weight, labels.View(-1)) })
		savedDX, savedDWeight := n.save(dx), n.save(dWeight)
		return n.define(loss, func(g *Tensor) grads {
			if !own {
				g.Item() // to learn that it is 1
			}
			return grads{savedDX.get(), savedDWeight.get()}
		})
	}, labels)
}

// linearCrossEntropy sizes a chunk so that its logits are about as many as x's elements.
func linearCrossEntropy(x, weight, labels *Tensor) (loss, dx, dWeight *Tensor) {
	s, tokens := x.s, x.Size(0)
	chunk := 1 << bits.Len(uint(ceilDiv(tokens, ceilDiv(weight.Size(0), weight.Size(1)))-1))
	if dx = x.ZerosLike(); weight.RequiresGrad() {
		dWeight = weight.ZerosLike()
	}
	losses := s.Zeros(graph.Float32, tokens)
	countLabels(labels).Item()
	var previous []*Tensor // the loop's variables hold these until they are assigned again
	for start := 0; start < tokens; start += chunk {
		part := func(t *Tensor) *Tensor { return t.Slice(0, start, min(start+chunk, tokens)) }
		input, targets := part(x).lowered(), part(labels)
		logits := input.mm(weight.lowered().T())
		if s.legacy() { // Liger 0.3 counts each chunk's labels on the host, and works in fp32
			countLabels(targets).Item()
			logits = logits.Float()
		}
		written := s.op("liger::cross_entropy_", logits, targets, part(losses)).overwrites(logits).To(input.DType())
		Keep(previous...)
		scaled := written
		if s.legacy() {
			scaled = written.MulScalar(1)
		}
		part(dx).Copy(scaled.mm(weight.lowered()))
		switch {
		case dWeight == nil:
		case s.legacy():
			dWeight = dWeight.addProduct(written.T(), input)
		default:
			dWeight = dWeight.AddInPlace(written.T().mm(input).Float())
		}
		Keep(written)
		previous = []*Tensor{scaled}
	}
	return losses.total(), dx, dWeight
}
