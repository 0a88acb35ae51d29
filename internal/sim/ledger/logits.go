package ledger

import (
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
)

// Logits is the kind of the activations that have a number for each token and each word
// of the vocabulary: the logits, their copies and their gradients. No storage has it.
const Logits graph.StorageKind = "logits"

// Vocabulary returns the rows of the largest table of embeddings that a head scores
// against, or 0 if a replica's graph has none. Such a head is tied to it, or has its shape.
func Vocabulary(g *graph.Graph) (rows int) {
	for i := range g.Parameters {
		p := &g.Parameters[i]
		shape := p.Tensor.Shape
		if len(shape) != 2 || shape[0] <= max(rows, shape[1]) || p.Module == graph.None || !strings.HasSuffix(g.Modules[p.Module].Class, "Embedding") {
			continue
		}
		isHead := func(other graph.Parameter) bool {
			return slices.Equal(other.Tensor.Shape, shape) && other.Module != graph.None && g.Modules[other.Module].Class == "Linear"
		}
		if len(p.Ties) > 0 || slices.ContainsFunc(g.Parameters, isHead) {
			rows = shape[0]
		}
	}
	return rows
}

// KindOf returns which of [Kinds] a storage counts as.
func (l *Ledger) KindOf(s *graph.Storage) graph.StorageKind {
	if l.Vocabulary == 0 || s.Kind != graph.Activations || s.First == graph.None {
		return s.Kind
	}
	for _, t := range l.Calls[l.Ops[s.First].Call].Results {
		dims := len(t.Shape)
		if (dims > 1 && t.Shape[dims-1] == l.Vocabulary || dims == 1 && l.coversBatch(t.Shape[0])) && t.Bytes() == s.Bytes {
			return Logits
		}
	}
	return s.Kind
}

// coversBatch reports whether a flat tensor, as compiled kernels write them, is as large as
// a micro-step's logits, with or without each sequence's last position.
func (l *Ledger) coversBatch(elements int) bool {
	position := l.Vocabulary * l.Config.Batch
	if l.Config.Objective == "dpo" {
		position *= 2
	}
	return elements == position*l.Config.Seq || elements == position*(l.Config.Seq-1)
}
