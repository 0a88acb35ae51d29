package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// translator holds what BART and Whisper share: an encoder, and a decoder that attends to it.
type translator struct {
	prefix            string
	vocabulary, width int
	encoder, decoder  stackSizes
	residual          residual
	activation        activation
	packed, tied      bool // see plainAttention

	attentionDropout, activationDropout float64
}

type stackSizes struct{ layers, headSize, mlpWidth int }

func (c config) translator(t translator, layers, heads, mlpWidth int) translator {
	t.vocabulary, t.width = c.Size("vocab_size", t.vocabulary), c.Size("d_model", t.width)
	stack := func(side string) stackSizes {
		headsKey := side + "_attention_heads"
		return stackSizes{c.Layers(side+"_layers", layers), c.Quotient("d_model", t.width, headsKey, c.Size(headsKey, heads)), c.Size(side+"_ffn_dim", mlpWidth)}
	}
	t.encoder, t.decoder = stack("encoder"), stack("decoder")
	t.residual.dropout, t.activation = c.Probability("dropout", t.residual.dropout), c.activation("activation_function", "gelu")
	t.attentionDropout, t.activationDropout = c.Probability("attention_dropout", 0), c.Probability("activation_dropout", 0)
	t.tied = c.Flag("tie_word_embeddings", true)
	c.skipsNoLayers(0, "encoder_layerdrop", "decoder_layerdrop")
	return t
}

func (t translator) layerClasses() []string {
	return []string{t.prefix + "EncoderLayer", t.prefix + "DecoderLayer"}
}

func (t translator) newAttention(layer *nn.Module, name string, headSize int, causal bool) plainAttention {
	m := layer.Child(name, t.prefix+"Attention")
	shareHeads(m, t.width/headSize)
	linear := func(name string, bias bool, split nn.Split) nn.Layer {
		return m.SplitLinear(name, t.width, t.width, bias, split)
	}
	return plainAttention{selfAttention{
		module: m, headSize: headSize, key: linear("k_proj", !t.packed, nn.Columns), value: linear("v_proj", true, nn.Columns),
		query: linear("q_proj", true, nn.Columns), out: linear("out_proj", true, nn.Rows),
	}, t.attentionDropout, causal, t.packed}
}

func (t translator) newMLP(layer *nn.Module, inner int) function {
	return nn.Sequence(layer.SplitLinear("fc1", t.width, inner, true, nn.Columns), t.activation.layer(layer, "activation_fn"),
		dropout(t.activationDropout), layer.SplitLinear("fc2", inner, t.width, true, nn.Rows))
}

// newEncoderLayers creates layers that end with finite, which guards fp16 against overflow.
func (t translator) newEncoderLayers(encoder *nn.Module, finite function) []layerBody {
	return nn.List(encoder, "layers", t.encoder.layers, func(list *nn.Module, name string, _ int) layerBody {
		m := list.Child(name, t.prefix+"EncoderLayer")
		self, firstNorm := t.newAttention(m, "self_attn", t.encoder.headSize, false), m.LayerNorm("self_attn_layer_norm", t.width)
		mlp, lastNorm := t.newMLP(m, t.encoder.mlpWidth), m.LayerNorm("final_layer_norm", t.width)
		return asLayer(m, func(x *nn.Tensor, p pass) *nn.Tensor {
			mixed := t.residual.attending(firstNorm, x, self, nil, p)
			defer nn.Keep(mixed.weights)
			if x = t.residual.around(lastNorm, mixed.out, mlp); x.DType() == graph.Float16 {
				return finite(x)
			}
			return x
		})
	})
}

// newDecoderLayers returns a function that runs them all on x, attending to memory.
func (t translator) newDecoderLayers(decoder *nn.Module) func(x, memory *nn.Tensor, p pass) *nn.Tensor {
	layers := nn.List(decoder, "layers", t.decoder.layers, func(list *nn.Module, name string, _ int) func(x, memory *nn.Tensor, p pass) *nn.Tensor {
		m := list.Child(name, t.prefix+"DecoderLayer")
		self, firstNorm := t.newAttention(m, "self_attn", t.decoder.headSize, true), m.LayerNorm("self_attn_layer_norm", t.width)
		cross, crossNorm := t.newAttention(m, "encoder_attn", t.decoder.headSize, false), m.LayerNorm("encoder_attn_layer_norm", t.width)
		mlp, lastNorm := t.newMLP(m, t.decoder.mlpWidth), m.LayerNorm("final_layer_norm", t.width)
		return func(x, memory *nn.Tensor, p pass) *nn.Tensor {
			p.memory = memory
			return p.run(m, x, func(x *nn.Tensor) *nn.Tensor {
				own := t.residual.attending(firstNorm, x, self, nil, p)
				other := t.residual.attending(crossNorm, own.out, cross, memory, pass{cache: p.cache})
				nn.Keep(own.weights)
				defer nn.Keep(other.weights)
				return t.residual.around(lastNorm, other.out, mlp)
			})
		}
	})
	return func(x, memory *nn.Tensor, p pass) *nn.Tensor {
		for _, layer := range layers {
			x = layer(x, memory, p)
		}
		return x
	}
}

// translation is an encoder with its input, and a decoder.
type translation struct {
	input, embeddings *nn.Tensor
	encode            function
	decode            func(ids, memory *nn.Tensor, cache *kvCache) *nn.Tensor
}

// under returns the input and forward method of the model followed by head. Training shifts the labels into the decoder.
func (b translation) under(head func(hidden, labels *nn.Tensor) *nn.Tensor, labelled bool) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
	s := b.input.State()
	targets := tokens(s)
	return b.input, func(input *nn.Tensor) *nn.Tensor {
		ids, labels, cache := targets, (*nn.Tensor)(nil), newKVCache(s)
		if labelled && s.Training() {
			ids, labels = shiftRight(targets), targets
		}
		memory := b.encode(input)
		hidden := b.decode(ids, memory, cache)
		defer cache.keep()
		defer nn.Keep(memory, hidden)
		return head(hidden, labels)
	}
}

func lastHidden(hidden, _ *nn.Tensor) *nn.Tensor { return hidden }

// vocabularyHead creates the linear layer over the vocabulary.
func (t translator) vocabularyHead(root *nn.Module, name string, embeddings *nn.Tensor) nn.Layer {
	if t.tied {
		return root.TiedLinear(name, embeddings)
	}
	return root.Linear(name, t.width, t.vocabulary, false)
}

type bartConfig struct {
	translator
	positions int
}

func bart(c config) []class {
	b := bartConfig{
		c.translator(translator{prefix: "Bart", vocabulary: 50265, width: 1024, residual: residual{dropout: 0.1}}, 12, 16, 4096),
		c.Size("max_position_embeddings", 1024),
	}
	if !b.tied {
		c.Unmodelled("tie_word_embeddings", "BART is modelled only with tied embeddings")
	}
	base := textModel(b.positions, b.layerClasses()...)
	return []class{
		newClass("BartForConditionalGeneration", "seq2seq", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			body := b.fill(root.Child("model", "BartModel"))
			bias, head := root.Buffer("final_logits_bias", root.State().DType(), 1, b.vocabulary), b.vocabularyHead(root, "lm_head", body.embeddings)
			return body.under(func(hidden, labels *nn.Tensor) *nn.Tensor { return tokenLoss(head.Forward(hidden).Add(bias), labels) }, true)
		}),
		headless("BartModel", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			return b.fill(root).under(lastHidden, false)
		}),
	}
}

func (b bartConfig) fill(m *nn.Module) translation {
	s := m.State()
	checkLength(s, b.positions)
	shared := m.Child("shared", "BartScaledWordEmbedding").Parameter("weight", b.vocabulary, b.width)
	encoder := m.Child("encoder", "BartEncoder")
	embedSource := b.newEmbeddings(encoder, shared)
	layers := b.newEncoderLayers(encoder, func(x *nn.Tensor) *nn.Tensor {
		s.NoGrad(func() { x.Abs().CompareInt("ne", 0).Mul(x.Compare("eq", x)).All().Item() }) // isfinite
		return x
	})
	decoder := m.Child("decoder", "BartDecoder")
	embedTarget, decode := b.newEmbeddings(decoder, shared), b.newDecoderLayers(decoder)
	return translation{
		input: tokens(s), embeddings: shared,
		encode: encoder.Layer(func(ids *nn.Tensor) *nn.Tensor {
			x, words, places := embedSource(ids, s.Arange(ids.Size(1)).Expand(ids.Shape()...))
			defer nn.Keep(words, places)
			return runLayers(layers, x, pass{})
		}).Forward,
		decode: func(ids, memory *nn.Tensor, cache *kvCache) *nn.Tensor {
			return nn.Call(decoder, ids, func(ids *nn.Tensor) *nn.Tensor {
				x, words, places := embedTarget(ids, positionIDs(s, ids.Size(1)))
				mask := paddedCausalMask(words, s.Ones(graph.Float32, ids.Shape()...))
				defer nn.Keep(words, places, mask)
				return decode(x, memory, pass{mask: mask, cache: cache})
			}, memory)
		},
	}
}

// newEmbeddings returns a stack's input, with the two terms of its sum.
func (b bartConfig) newEmbeddings(stack *nn.Module, shared *nn.Tensor) func(ids, positions *nn.Tensor) (x, words, places *nn.Tensor) {
	table := stack.Child("embed_tokens", "BartScaledWordEmbedding")
	table.Tie("weight", shared)
	embedWords := table.Layer(func(ids *nn.Tensor) *nn.Tensor { return scaled(nn.Embedding(shared, ids)) })
	embedPositions, _ := stack.Embedding("embed_positions", b.positions+optPositionOffset, b.width)
	norm := stack.LayerNorm("layernorm_embedding", b.width)
	return func(ids, positions *nn.Tensor) (x, words, places *nn.Tensor) {
		words, places = embedWords.Forward(ids), embedPositions.Forward(positions.AddInt(optPositionOffset))
		return norm.Forward(words.Add(places)).Dropout(b.residual.dropout), words, places
	}
}
