package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// modernBertConfig has rotary positions, a gated MLP, and a window around each token in most layers.
type modernBertConfig struct {
	vocabulary, width, mlpWidth, layers, headSize int
	window                                        int // on both sides together
	slides                                        func(layer int) bool
	activation                                    activation
	normBias, attentionBias, mlpBias              bool

	embeddingDropout, attentionDropout, mlpDropout float64
}

func modernBert(c config) []class {
	b := &modernBertConfig{
		vocabulary: c.Size("vocab_size", 50368), width: c.Size("hidden_size", 768), mlpWidth: c.Size("intermediate_size", 1152),
		layers: c.Layers("num_hidden_layers", 22), window: c.Size("local_attention", 128), activation: c.activation("hidden_activation", "gelu"),
		normBias: c.Flag("norm_bias", false), attentionBias: c.Flag("attention_bias", false), mlpBias: c.Flag("mlp_bias", false),
		embeddingDropout: c.Probability("embedding_dropout", 0), attentionDropout: c.Probability("attention_dropout", 0), mlpDropout: c.Probability("mlp_dropout", 0),
	}
	if b.headSize = c.Quotient("hidden_size", b.width, "num_attention_heads", c.Size("num_attention_heads", 12)); b.headSize%2 != 0 {
		c.Fail("num_attention_heads", "rotary embeddings need an even head size, not %d", b.headSize)
	}
	period := c.Size("global_attn_every_n_layers", 3)
	b.slides = c.layersOfType("sliding_attention", b.layers, func(layer int) bool { return layer%period != 0 })
	if c.Flag("sparse_prediction", false) {
		c.Warn("sparse_prediction is left out: the head runs on every token, as if all were masked")
	}
	e := textEncoder{"ModernBert", "model", encoderModel(0, "ModernBertEncoderLayer"), c.labels(), b.fill}
	headBias, headActivation := c.Flag("classifier_bias", false), c.activation("classifier_activation", "gelu")
	through := func(first function, last encoderHead) encoderHead {
		return func(root *nn.Module, embeddings *nn.Tensor) function {
			m := root.Child("head", "ModernBertPredictionHead")
			head := m.Sequential(m.Linear("dense", b.width, b.width, headBias), headActivation.layer(m, "act"), b.newNorm(m, "norm"))
			return nn.Sequence(first, head, last(root, embeddings))
		}
	}
	tied, decoderBias, p, pool := c.Flag("tie_word_embeddings", true), c.Flag("decoder_bias", true), c.Probability("classifier_dropout", 0), firstToken
	if c.Text("classifier_pooling", "cls") == "mean" {
		pool = func(x *nn.Tensor) *nn.Tensor { return scaled(x).Sum(false, 1).DivScalar(float64(x.Size(1))) }
	}
	predict := func(root *nn.Module, embeddings *nn.Tensor) function {
		return newVocabulary(root, "decoder", embeddings, tied, decoderBias).Forward
	}
	all, classify := dropout(0), linearHead("classifier", e.labels, p)
	return []class{
		e.class("ForMaskedLM", "masked-lm", false, through(all, predict), eachToken(floatTokenLoss)),
		e.classifier(false, through(pool, classify)), e.tagger(through(all, classify)),
		e.spanFinder(through(all, linearHead("classifier", 2, p))), e.bare(false),
	}
}

func floatTokenLoss(logits, labels *nn.Tensor) *nn.Tensor {
	if labels == nil {
		return logits
	}
	defer nn.Keep(logits)
	return tokenLoss(logits.Float(), labels)
}

func (b *modernBertConfig) newNorm(parent *nn.Module, name string) nn.Layer {
	if b.normBias {
		return parent.LayerNorm(name, b.width)
	}
	m := parent.Child(name, "LayerNorm")
	weight := m.Parameter("weight", b.width)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor { return x.LayerNorm(weight, nil) })
}

func (b *modernBertConfig) fill(m *nn.Module, _ bool) encoderBody {
	inner := m.Child("embeddings", "ModernBertEmbeddings")
	embedWords, weight := inner.Embedding("tok_embeddings", b.vocabulary, b.width)
	embed := inner.Sequential(embedWords, b.newNorm(inner, "norm"), dropout(b.embeddingDropout))
	layers, norm := nn.List(m, "layers", b.layers, b.newLayer), b.newNorm(m, "final_norm")
	table := newRotaryEmbedding(m, "ModernBertRotaryEmbedding", b.headSize)
	encode := m.Layer(func(ids *nn.Tensor) *nn.Tensor {
		x, positions := embed.Forward(ids), positionIDs(m.State(), ids.Size(1))
		full, sliding := pass{mask: bothWaysMask(x)}, pass{mask: b.windowMask(x)}
		full.rotary, sliding.rotary = table.forward(x, positions), table.forward(x, positions)
		defer nn.Keep(append(append(full.tensors(), sliding.tensors()...), x)...)
		for i, layer := range layers {
			if b.slides(i) {
				x = layer(x, sliding)
			} else {
				x = layer(x, full)
			}
		}
		return norm.Forward(x)
	})
	return encoderBody{weight, func(ids *nn.Tensor) encoded { return encoded{hidden: encode.Forward(ids)} }}
}

// windowMask lets a token see half the window on either side.
func (b *modernBertConfig) windowMask(x *nn.Tensor) *nn.Tensor {
	s, length := x.State(), x.Size(1)
	switch {
	case length < b.window/2:
		return bothWaysMask(x)
	case s.FlashAttention():
		return nn.Pattern{Window: min(b.window, length), Padded: s.Config().PaddingMask}.Mask(s)
	}
	near := s.Arange(length).View(1, 1, -1, 1).Sub(s.Arange(length)).Abs().CompareInt("le", b.window/2)
	if padding := paddingInput(x); padding != nil {
		near = near.And(padding.To(graph.Bool).View(-1, 1, 1, length))
	}
	if near = near.Expand(x.Size(0), -1, -1, -1); eager(s) {
		return additiveMask(near, x.DType())
	}
	return near
}

func (b *modernBertConfig) newLayer(list *nn.Module, name string, index int) layerBody {
	m, w := list.Child(name, "ModernBertEncoderLayer"), serial{}
	if index > 0 { // the embeddings end with a norm
		w.beforeMixer = b.newNorm(m, "attn_norm")
	}
	attention := b.newAttention(m)
	w.beforeMLP = b.newNorm(m, "mlp_norm")
	inner := m.Child("mlp", "ModernBertMLP")
	mlp := inner.Sequential(inner.SplitLinear("Wi", b.width, 2*b.mlpWidth, b.mlpBias, nn.Columns), function(halvesGate(b.activation.layer(inner, "act"))),
		dropout(b.mlpDropout), inner.SplitLinear("Wo", b.mlpWidth, b.width, b.mlpBias, nn.Rows))
	return asLayer(m, w.join(attention, mlp))
}

func (b *modernBertConfig) newAttention(layer *nn.Module) mixer {
	m := layer.Child("attn", "ModernBertAttention")
	shareHeads(m, b.width/b.headSize)
	qkv := m.SplitLinear("Wqkv", b.width, 3*b.width, b.attentionBias, nn.Columns)
	out := function(nn.Sequence(m.SplitLinear("Wo", b.width, b.width, b.attentionBias, nn.Rows), dropout(b.attentionDropout)))
	return func(x *nn.Tensor, p pass) attended {
		return nn.Call(m, x, func(x *nn.Tensor) attended {
			parts := qkv.Forward(x).View(x.ShapeWith(3, -1, b.headSize)...).Unbind(2)
			call := nn.Attention{Value: parts[2].Transpose(1, 2), Mask: p.mask, Dropout: b.attentionDropout}
			call.Query, call.Key = rope{rotate: rotateCastingTwice}.apply(p.rotary, parts[0].Transpose(1, 2), parts[1].Transpose(1, 2))
			return attentionStyle{floatSoftmax: true}.attend(call, out)
		}, p.tensors()...)
	}
}

// rotateCastingTwice makes a copy in fp32 for each of the two terms.
func rotateCastingTwice(r nn.Rotary) (query, key *nn.Tensor) {
	cos, sin := r.Cos.Unsqueeze(1), r.Sin.Unsqueeze(1)
	rotate := func(x *nn.Tensor) *nn.Tensor { return x.Float().Mul(cos).Add(rotateHalf(x.Float()).Mul(sin)) }
	query, key = rotate(r.Query), rotate(r.Key)
	defer nn.Keep(query)
	return query.To(r.Query.DType()), key.To(r.Key.DType())
}
