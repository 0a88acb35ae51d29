package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// bertConfig is an encoder with a layer norm after each block. A relative swaps the parts in which it differs.
type bertConfig struct {
	prefix string // of the class names

	vocabulary, positions, segments int // without segments, the model has no table of them
	width, mlpWidth                 int
	layers, headSize                int
	activation                      activation
	causal, tied                    bool
	dropout, attentionDropout       float64

	countsPositions bool // from the token ids, which gives each sample its own
	skipped         int  // rows at the start of the table of positions
	keepsStates     bool // every layer's output lives until the encoder returns

	embeddings func(model *nn.Module) (nn.Layer, *nn.Tensor)
	// context returns what all layers are given. Its parameters are the encoder's.
	context func(encoder *nn.Module) func(x *nn.Tensor) pass
	// attention fills in the first block of a layer, with its residual sum and norm.
	attention func(block *nn.Module) mixer
}

// bertLike reads an encoder whose default sizes are BERT's.
func (c config) bertLike(prefix string, vocabulary int) *bertConfig {
	b := c.bertSized(bertConfig{prefix: prefix, vocabulary: vocabulary, width: 768, mlpWidth: 3072, layers: 12}, 12)
	b.segments = c.Size("type_vocab_size", 2)
	return b
}

func (c config) bertSized(defaults bertConfig, heads int) *bertConfig {
	b := &defaults
	b.vocabulary, b.positions = c.Size("vocab_size", b.vocabulary), c.Size("max_position_embeddings", 512)
	b.width, b.mlpWidth, b.layers = c.Size("hidden_size", b.width), c.Size("intermediate_size", b.mlpWidth), c.Layers("num_hidden_layers", b.layers)
	b.headSize = c.Quotient("hidden_size", b.width, "num_attention_heads", c.Size("num_attention_heads", heads))
	b.activation, b.causal, b.tied = c.activation("hidden_act", "gelu"), c.Flag("is_decoder", false), c.Flag("tie_word_embeddings", true)
	b.dropout, b.attentionDropout = c.Probability("hidden_dropout_prob", 0.1), c.Probability("attention_probs_dropout_prob", 0.1)
	if c.Flag("add_cross_attention", false) {
		c.Unmodelled("add_cross_attention", "an encoder with cross-attention is not modelled")
	}
	if kind := c.Text("position_embedding_type", "absolute"); kind != "absolute" {
		c.Warn("position_embedding_type %q is left out, as in transformers 5: positions are absolute", kind)
	}
	b.embeddings, b.attention = b.newEmbeddings, b.newAttention
	b.context = func(*nn.Module) func(*nn.Tensor) pass {
		return func(x *nn.Tensor) pass { return pass{mask: b.mask(x)} }
	}
	return b
}

// encoder returns b as an encoder of at most that many tokens; 0 is any number.
func (b *bertConfig) encoder(c config, attribute string, longest int) textEncoder {
	return textEncoder{b.prefix, attribute, encoderModel(longest, b.prefix+"Layer"), c.labels(), func(m *nn.Module, pooled bool) encoderBody {
		if longest > 0 {
			checkLength(m.State(), longest)
		}
		return b.newBody(m, pooled)
	}}
}

func (b *bertConfig) newBody(m *nn.Module, pooled bool) encoderBody {
	embed, weight := b.embeddings(m)
	encoder := m.Child("encoder", b.prefix+"Encoder")
	layers, context := nn.List(encoder, "layer", b.layers, b.newLayer), b.context(encoder)
	encode := encoder.Layer(func(x *nn.Tensor) *nn.Tensor {
		p := context(x)
		defer nn.Keep(p.tensors()...)
		for _, layer := range layers {
			if x = layer(x, p); b.keepsStates {
				defer nn.Keep(x)
			}
		}
		return x
	})
	var pooler nn.Layer
	if pooled {
		pooler = newPooler(m, b.prefix+"Pooler", b.width, b.width, activations["tanh"])
	}
	forward := func(ids *nn.Tensor) (out encoded) {
		if out.hidden = encode.Forward(embed.Forward(ids)); pooled {
			out.pooled = pooler.Forward(out.hidden)
		}
		return out
	}
	return encoderBody{weight, func(ids *nn.Tensor) encoded { return nn.Call(m, ids, forward) }}
}

// mask is nil without padding, unless attention is eager and, in release 5, causal too. 4.46 makes
// up a mask of ones, and reads it on the host before it drops it.
func (b *bertConfig) mask(x *nn.Tensor) *nn.Tensor {
	s := x.State()
	switch {
	case b.causal:
		return sampleMask(x, nil, nil, 0)
	case s.Config().PaddingMask:
		return encoderMask(x, paddingInput(x))
	case !legacy(s):
		return nil
	}
	padding := s.Ones(graph.Float32, x.Size(0), x.Size(1))
	if eager(s) {
		return legacyPaddingMask(padding, 1, s.DType())
	}
	padding.CompareInt("eq", 1).All().Item()
	return nil
}

func (b *bertConfig) newEmbeddings(parent *nn.Module) (nn.Layer, *nn.Tensor) {
	m := parent.Child("embeddings", b.prefix+"Embeddings")
	embedWords, weight := m.Embedding("word_embeddings", b.vocabulary, b.width)
	embedPositions, _ := m.Embedding("position_embeddings", b.positions, b.width)
	var embedSegments nn.Layer
	if b.segments > 0 {
		embedSegments, _ = m.Embedding("token_type_embeddings", b.segments, b.width)
	}
	finish := nn.Sequence(m.LayerNorm("LayerNorm", b.width), m.Dropout("dropout", b.dropout))
	positions := m.TransientBuffer("position_ids", graph.Int64, 1, b.positions)
	segments := m.TransientBuffer("token_type_ids", graph.Int64, 1, b.positions)
	return m.Layer(func(ids *nn.Tensor) *nn.Tensor {
		length := ids.Size(1)
		where := positions.Slice(1, 0, length)
		if b.countsPositions {
			present := ids.CompareInt("ne", b.skipped-1).To(graph.Int32)
			where = present.Cumsum(1, graph.Int64).To(graph.Int32).Mul(present).To(graph.Int64).AddInt(b.skipped - 1)
		}
		x := embedWords.Forward(ids)
		defer nn.Keep(x)
		if embedSegments != nil {
			types := embedSegments.Forward(segments.Slice(1, 0, length).Expand(ids.Shape()...))
			defer nn.Keep(types)
			x = x.Add(types)
		}
		places := embedPositions.Forward(where)
		defer nn.Keep(places)
		if legacy(m.State()) && embedSegments != nil {
			return finish(x.AddInPlace(places))
		}
		return finish(x.Add(places))
	}), weight
}

func (b *bertConfig) newLayer(list *nn.Module, name string, _ int) layerBody {
	m := list.Child(name, b.prefix+"Layer")
	block := m.Child("attention", b.prefix+"Attention")
	attend, inner := b.attention(block), m.Child("intermediate", b.prefix+"Intermediate")
	intermediate := inner.Sequential(inner.SplitLinear("dense", b.width, b.mlpWidth, true, nn.Columns), b.activation.layer(inner, "intermediate_act_fn"))
	output := b.newOutput(m, b.prefix+"Output", b.mlpWidth)
	return asLayer(m, func(x *nn.Tensor, p pass) *nn.Tensor {
		first := nn.Call(block, x, func(x *nn.Tensor) attended { return attend(x, p) }, p.tensors()...)
		defer nn.Keep(first.weights)
		return output(intermediate.Forward(first.out), first.out)
	})
}

func (b *bertConfig) newAttention(block *nn.Module) mixer {
	self := block.Child("self", attentionClass(block.State(), b.prefix, "SelfAttention"))
	a, output := newSelfAttention(self, [4]string{"query", "key", "value"}, b.width, b.headSize), b.newOutput(block, b.prefix+"SelfOutput", b.width)
	return func(x *nn.Tensor, p pass) attended {
		mixed := nn.Call(self, x, func(x *nn.Tensor) attended {
			query, key, value := a.heads(x)
			return attentionStyle{keepsScores: legacy(x.State())}.attend(nn.Attention{
				Query: query, Key: key, Value: value, Mask: p.mask, Dropout: b.attentionDropout, Causal: b.causal,
			}, nil)
		}, p.mask)
		return attended{output(mixed.out, x), mixed.weights}
	}
}

// newOutput creates the projection, residual sum and norm that end a block.
func (b *bertConfig) newOutput(parent *nn.Module, class string, in int) func(x, residual *nn.Tensor) *nn.Tensor {
	m := parent.Child("output", class)
	dense, norm, dropout := m.SplitLinear("dense", in, b.width, true, nn.Rows), m.LayerNorm("LayerNorm", b.width), m.Dropout("dropout", b.dropout)
	return func(x, residual *nn.Tensor) *nn.Tensor {
		return nn.Call(m, x, func(x *nn.Tensor) *nn.Tensor {
			x = dropout.Forward(dense.Forward(x))
			defer nn.Keep(x)
			return norm.Forward(x.Add(residual))
		}, residual)
	}
}

// newPooler creates the layer that stands for a sample by its first token.
func newPooler(parent *nn.Module, class string, in, out int, a activation) nn.Layer {
	m := parent.Child("pooler", class)
	project := nn.Sequence(m.Linear("dense", in, out, true), a.layer(m, "activation"))
	return m.Layer(func(x *nn.Tensor) *nn.Tensor { return project(x.Index(nn.All, nn.At(0))) })
}
