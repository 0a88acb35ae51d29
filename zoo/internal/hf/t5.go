package hf

import (
	"strings"

	"github.com/stepcast/stepcast/internal/nn"
)

type t5Config struct {
	vocabulary, width, mlpWidth  int
	encoderLayers, decoderLayers int
	heads, headSize, buckets     int
	activation                   activation
	gated, tied                  bool
	dropout                      float64
}

func (c config) t5() *t5Config {
	t := &t5Config{
		vocabulary:    c.Size("vocab_size", 32128),
		width:         c.Size("hidden_size|d_model", 512),
		mlpWidth:      c.Size("d_ff", 2048),
		encoderLayers: c.Layers("num_hidden_layers|num_layers", 6),
		heads:         c.Size("num_attention_heads|num_heads", 8),
		headSize:      c.Size("head_dim|d_kv", 64),
		buckets:       c.Size("relative_attention_num_buckets", 32),
		tied:          c.Flag("tie_word_embeddings", true),
		dropout:       c.Probability("dropout_rate", 0.1),
	}
	t.decoderLayers = c.Layers("num_decoder_layers", t.encoderLayers)
	name, gated := strings.CutPrefix(c.Text("feed_forward_proj", "relu"), "gated-")
	if gated && name == "gelu" {
		name = "gelu_new"
	}
	t.activation, t.gated = c.activation("dense_act_fn", name), c.Flag("is_gated_act", gated)
	return t
}

func t5(c config) []class {
	t, labels, dropout := c.t5(), c.labels(), c.Probability("classifier_dropout", 0)
	base := textModel(0, "T5Block")
	return []class{
		newClass("T5ForConditionalGeneration", "seq2seq", base, t.generation),
		headless("T5Model", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			body, targets := t.newBody(root), tokens(root.State())
			return tokens(root.State()), func(ids *nn.Tensor) *nn.Tensor {
				return body.under(ids, targets, func(hidden *nn.Tensor) *nn.Tensor { return hidden })
			}
		}),
		headless("T5EncoderModel", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			return tokens(root.State()), t.newEncoderModel(root).Forward
		}),
		newClass("T5ForSequenceClassification", "sequence-classification", base,
			func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
				return t.classifier(root, labels, dropout)
			}),
	}
}

// T5Encoder creates a T5EncoderModel from the keys of its config.json.
func T5Encoder(parent *nn.Module, name string, values map[string]any) func(ids *nn.Tensor) *nn.Tensor {
	return readValues(values, config.t5).newEncoderModel(parent.Child(name, "T5EncoderModel")).Forward
}

func (t *t5Config) newEncoderModel(m *nn.Module) nn.Layer {
	_, shared := m.Embedding("shared", t.vocabulary, t.width)
	encoder := t.newStack(m, shared, false)
	return m.Layer(func(ids *nn.Tensor) *nn.Tensor { return encoder.forward(ids, nil, nil) })
}

type t5Body struct {
	embeddings       *nn.Tensor
	encoder, decoder t5Stack
}

func (t *t5Config) newBody(m *nn.Module) t5Body {
	_, shared := m.Embedding("shared", t.vocabulary, t.width)
	return t5Body{shared, t.newStack(m, shared, false), t.newStack(m, shared, true)}
}

// under encodes ids, decodes targets and applies head to the result.
func (b t5Body) under(ids, targets *nn.Tensor, head func(hidden *nn.Tensor) *nn.Tensor) *nn.Tensor {
	memory, cache := b.encoder.forward(ids, nil, nil), newKVCache(ids.State())
	hidden := b.decoder.forward(targets, memory, cache)
	defer cache.keep()
	defer nn.Keep(memory, hidden)
	return head(hidden)
}

// shiftRight makes the decoder's input from its labels.
func shiftRight(labels *nn.Tensor) *nn.Tensor {
	shifted := labels.ZerosLike()
	shifted.Slice(1, 1, nn.End).Copy(labels.Slice(1, 0, -1).Clone())
	return shifted.MaskedFillInPlace(shifted.CompareInt("eq", -100), 0)
}

func (t *t5Config) generation(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
	s, body := root.State(), t.newBody(root)
	head, targets := outputEmbeddings(root, body.embeddings, t.tied), tokens(s)
	return tokens(s), func(ids *nn.Tensor) *nn.Tensor {
		inputs, labels := targets, (*nn.Tensor)(nil)
		if s.Training() {
			inputs, labels = shiftRight(targets), targets
		}
		return body.under(ids, inputs, func(hidden *nn.Tensor) *nn.Tensor {
			if t.tied {
				hidden = hidden.MulScalar(1 / float64(t.width))
			}
			defer nn.Keep(hidden)
			return tokenLoss(head.Forward(hidden), labels)
		})
	}
}

// classifier decodes the input itself, and scores the state at its last token.
func (t *t5Config) classifier(root *nn.Module, classes int, dropout float64) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
	s, body := root.State(), t.newBody(root.Child("transformer", "T5Model"))
	m := root.Child("classification_head", "T5ClassificationHead")
	dense, drop, out := m.Linear("dense", t.width, t.width, true), m.Dropout("dropout", dropout), m.Linear("out_proj", t.width, classes, true)
	head := m.Layer(func(x *nn.Tensor) *nn.Tensor { return out.Forward(drop.Forward(dense.Forward(drop.Forward(x)).Tanh())) })
	loss := classifierLoss(s, classes)
	return tokens(s), func(ids *nn.Tensor) *nn.Tensor {
		return body.under(ids, shiftRight(ids), func(hidden *nn.Tensor) *nn.Tensor {
			last := ids.CompareInt("eq", 1).Cumsum(1, ids.DType()).ArgMax()
			last.Item() // the library counts the end tokens on the host
			return loss(head.Forward(hidden.Take(s.Arange(ids.Size(0)), last)))
		})
	}
}
