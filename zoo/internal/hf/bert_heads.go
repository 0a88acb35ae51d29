package hf

import "github.com/stepcast/stepcast/internal/nn"

func bert(c config) []class {
	b := c.bertLike("Bert", 30522)
	e := b.encoder(c, "bert", b.positions)
	predict := func(root *nn.Module, embeddings *nn.Tensor) function {
		heads := root.Child("cls", "BertOnlyMLMHead")
		return heads.Sequential(b.newPredictions(heads, embeddings)).Forward
	}
	relate := func(root *nn.Module, _ *nn.Tensor) function {
		m := root.Child("cls", "BertOnlyNSPHead")
		return m.Sequential(m.Linear("seq_relationship", b.width, 2, true)).Forward
	}
	classify := linearHead("classifier", e.labels, c.Probability("classifier_dropout", b.dropout))
	return []class{
		e.maskedLM(predict), e.class("LMHeadModel", "causal-lm", false, predict, eachToken(bertNextTokenLoss)),
		newClass("BertForPreTraining", "pretraining", e.base, b.preTraining(e)),
		e.classifier(true, classify), e.tagger(classify), e.spanFinder(linearHead("qa_outputs", 2, 0)),
		e.class("ForNextSentencePrediction", "sequence-classification", true, relate, func(s *nn.State) function { return classifierLoss(s, 2) }),
		e.bare(true),
	}
}

func (b *bertConfig) newPredictions(heads *nn.Module, embeddings *nn.Tensor) nn.Layer {
	m := heads.Child("predictions", b.prefix+"LMPredictionHead")
	bias, inner := m.Parameter("bias", b.vocabulary), m.Child("transform", b.prefix+"PredictionHeadTransform")
	transform := inner.Sequential(inner.Linear("dense", b.width, b.width, true), b.activation.layer(inner, "transform_act_fn"), inner.LayerNorm("LayerNorm", b.width))
	return m.Sequential(transform, b.newDecoder(m, embeddings, bias))
}

// newDecoder creates the layer over the vocabulary, whose bias is also the head's.
func (b *bertConfig) newDecoder(head *nn.Module, embeddings, bias *nn.Tensor) nn.Layer {
	if !b.tied && !legacy(head.State()) { // release 5 then unties the bias too, and leaves the head's own unused
		return head.Linear("decoder", b.width, b.vocabulary, true)
	}
	m := head.Child("decoder", "Linear")
	if b.tied {
		embeddings = m.Tie("weight", embeddings)
	} else {
		embeddings = m.Parameter("weight", b.vocabulary, b.width)
	}
	return m.AsLinear(embeddings, m.Tie("bias", bias))
}

func bertNextTokenLoss(logits, labels *nn.Tensor) *nn.Tensor {
	switch {
	case labels == nil:
		return logits
	case legacy(logits.State()):
		return nextTokenLoss(logits, labels)
	}
	defer nn.Keep(logits)
	return nextTokenLoss(logits.Float(), labels)
}

func (b *bertConfig) preTraining(e textEncoder) definition {
	return func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
		s, body := root.State(), e.newBody(root, true)
		heads := root.Child("cls", "BertPreTrainingHeads")
		predict, relate := b.newPredictions(heads, body.embeddings), heads.Linear("seq_relationship", b.width, 2, true)
		labels, sentenceLoss := tokenLabels(s), classifierLoss(s, 2)
		return tokens(s), func(ids *nn.Tensor) *nn.Tensor {
			out := body.forward(ids)
			scores := nn.Call(heads, out.hidden, func(hidden *nn.Tensor) encoded {
				return encoded{hidden: predict.Forward(hidden), pooled: relate.Forward(out.pooled)}
			}, out.pooled)
			defer nn.Keep(out.hidden, scores.hidden)
			if labels == nil {
				return scores.hidden
			}
			return tokenLoss(scores.hidden, labels).Add(sentenceLoss(scores.pooled))
		}
	}
}
