package hf

import (
	"cmp"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// backbone is a decoder without its head.
type backbone struct {
	embeddings *nn.Tensor
	// forward returns the last hidden state. cache is nil without use_cache.
	forward func(ids *nn.Tensor, cache *kvCache) *nn.Tensor
}

// languageModel puts the heads on a decoder.
type languageModel struct {
	prefix     string // of the class names, such as "Llama"
	attribute  string // under which a head holds the decoder
	modelClass string // unless it is prefix + "Model"
	lmClass    string // unless it is prefix + "ForCausalLM"
	layerClass string // which full checkpointing wraps
	tagger     string // the layer that classifies each token, if the library has such a class
	// backbone fills in a module of the model's class.
	backbone  func(m *nn.Module) backbone
	positions int // learned ones, or 0

	tied   bool
	logits func(*nn.Tensor) *nn.Tensor // what follows the head, or nil
	// inlineLoss is set where 4.46 takes all logits and computes the loss in the
	// model's own code, without a cast to fp32.
	inlineLoss bool
}

func (lm languageModel) classes(c config) []class {
	base, labels := textModel(lm.positions, lm.layerClass), c.labels()
	classes := []class{
		newClass(lm.classOfLM(), "causal-lm", base, lm.causal),
		headless(lm.classOfModel(), base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			return lm.backbone(root).under(func(_, hidden *nn.Tensor) *nn.Tensor { return hidden })
		}),
		newClass(strings.TrimSuffix(lm.classOfModel(), "Model")+"ForSequenceClassification", "sequence-classification", base,
			func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) { return lm.classifier(root, labels) }),
	}
	if lm.tagger == "" {
		return classes
	}
	dropout := c.Probability("classifier_dropout|hidden_dropout", 0.1)
	return append(classes, newClass(lm.prefix+"ForTokenClassification", "token-classification", base,
		func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			return lm.tokenClassifier(root, labels, dropout)
		}))
}

// under returns the input and the forward method of b followed by head. The
// cache and the hidden state live until that returns.
func (b backbone) under(head func(ids, hidden *nn.Tensor) *nn.Tensor) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
	s := b.embeddings.State()
	return tokens(s), func(ids *nn.Tensor) *nn.Tensor {
		cache := newKVCache(s)
		hidden := b.forward(ids, cache)
		defer cache.keep()
		defer nn.Keep(hidden)
		return head(ids, hidden)
	}
}

func (lm languageModel) body(root *nn.Module) backbone {
	return lm.backbone(root.Child(lm.attribute, lm.classOfModel()))
}

func (lm languageModel) classOfModel() string { return cmp.Or(lm.modelClass, lm.prefix+"Model") }

func (lm languageModel) classOfLM() string { return cmp.Or(lm.lmClass, lm.prefix+"ForCausalLM") }

// logitsThrough returns the function from the last hidden state to the logits.
func (lm languageModel) logitsThrough(head nn.Layer) func(hidden *nn.Tensor) *nn.Tensor {
	if lm.logits == nil {
		return head.Forward
	}
	return func(hidden *nn.Tensor) *nn.Tensor { return lm.logits(head.Forward(hidden)) }
}

func (lm languageModel) causal(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
	if root.State().Config().Objective == "dpo" {
		return lm.preference(root)
	}
	s, body := root.State(), lm.body(root)
	head, labels := splitOutputEmbeddings(root, body.embeddings, lm.tied), tokenLabels(s)
	inline := lm.inlineLoss && legacy(s)
	logitsOf := lm.logitsThrough(head)
	loss := func(logits, labels *nn.Tensor) *nn.Tensor {
		if inline {
			return nextTokenLoss(logits, labels)
		}
		return nextTokenLoss(logits.Float(), labels)
	}
	return body.under(func(_, hidden *nn.Tensor) *nn.Tensor {
		if !inline {
			hidden = hidden.Index(nn.All, nn.All, nn.All)
		}
		if labels == nil {
			return logitsOf(hidden)
		}
		return nn.LanguageLoss{Hidden: hidden, Labels: labels, Head: head, Logits: logitsOf, Own: loss}.Forward()
	})
}

// classifier scores every position, and keeps each sample's last token that isn't padding.
func (lm languageModel) classifier(root *nn.Module, classes int) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
	s, body := root.State(), lm.body(root)
	score, loss := root.Linear("score", body.embeddings.Size(1), classes, false), classifierLoss(s, classes)
	return body.under(func(ids, hidden *nn.Tensor) *nn.Tensor {
		logits := score.Forward(hidden)
		last := s.Arange(ids.Size(1)).Mul(ids.CompareInt("ne", 0).To(graph.Int32)).ArgMax()
		defer nn.Keep(logits)
		return loss(logits.Take(s.Arange(ids.Size(0)), last))
	})
}

func (lm languageModel) tokenClassifier(root *nn.Module, classes int, dropout float64) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
	body := lm.body(root)
	head := nn.Sequence(root.Dropout("dropout", dropout), root.Linear(lm.tagger, body.embeddings.Size(1), classes, true))
	labels := tokenLabels(root.State())
	return body.under(func(_, hidden *nn.Tensor) *nn.Tensor {
		logits := head(hidden)
		if labels != nil && !lm.inlineLoss {
			logits = logits.Float()
		}
		return tokenLoss(logits, labels)
	})
}

// softCap bounds x smoothly, as cap·tanh(x/cap). The cap's value costs nothing.
func softCap(x *nn.Tensor) *nn.Tensor {
	const limit = 30
	return x.DivScalar(limit).Tanh().MulScalar(limit)
}
