package nn

import (
	"cmp"
	"strings"

	"github.com/stepcast/stepcast/graph"
)

// headInChunks is torchtitan's ChunkedLossWrapper (components/loss.py). It runs head and loss,
// forward and backward, on one part of the tokens after another. The gradients add up in fp32.
func headInChunks(x, weight, labels *Tensor) (loss, dx, dWeight *Tensor) {
	s, tokens := x.s, x.Size(0)
	dx, loss = s.Zeros(graph.Float32, x.Shape()...), s.Zeros(graph.Float32)
	var logits *Tensor // the loop's variable holds them until the next are made
	for start, chunk := 0, ceilDiv(tokens, lossChunks); start < tokens; start += chunk {
		part := func(t *Tensor) *Tensor { return t.Slice(0, start, min(start+chunk, tokens)) }
		input, previous := part(x).lowered(), logits
		logits = input.mm(weight.lowered().T())
		Keep(previous)
		own, gradient := crossEntropyBothWays(logits, part(labels))
		if loss = loss.Add(own); weight.RequiresGrad() && dWeight == nil {
			dWeight = gradient.T().mm(input).Float()
		} else if weight.RequiresGrad() {
			dWeight = dWeight.AddInPlace(gradient.T().mm(input))
		}
		part(dx).Copy(gradient.mm(weight.lowered()))
	}
	if Keep(logits); dWeight != nil {
		dWeight = dWeight.To(weight.DType())
	}
	return loss, dx.To(x.DType()), dWeight
}

// crossEntropyBothWays returns the loss on an fp32 copy of the logits, and their gradient. Compiled,
// it makes no such copy, and Liger's kernel stands for Inductor's.
func crossEntropyBothWays(logits, labels *Tensor) (loss, gradient *Tensor) {
	s, scalar := logits.s, graph.Dense(graph.Float32)
	if c := s.Config(); c.Compile != "" && strings.HasSuffix(cmp.Or(c.CompileScope, "+loss"), "+loss") {
		losses, gradient := s.Empty(graph.Float32, labels.Size(0)), s.Empty(logits.DType(), logits.Shape()...)
		gradient = s.op("liger::cross_entropy_", gradient, labels, losses).overwrites(gradient)
		Keep(logits)
		return losses.total(), gradient
	}
	scores := logits.softmax("_log_softmax", 1, graph.Float32)
	out := s.op("nll_loss_forward", scores, labels, nil, reductionMean, ignoreIndex).makesAll(scalar, scalar)
	gradient = s.op("nll_loss_backward", out[0], scores, labels, nil, reductionMean, ignoreIndex, out[1]).makes(dense(scores))
	gradient = s.op("_log_softmax_backward_data", gradient, scores, 1, graph.Float32).makes(dense(scores))
	return out[0], gradient.To(logits.DType())
}
