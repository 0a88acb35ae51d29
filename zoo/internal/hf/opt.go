package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// optPositionOffset is how many rows of OPT's position table no token uses.
const optPositionOffset = 2

type optConfig struct {
	vocabulary, positions      int
	width, wordWidth, mlpWidth int
	layers, headSize           int
	activation                 activation
	dropout, attentionDropout  float64
	normFirst, finalNorm       bool
	bias, affine               bool
}

func opt(c config) []class {
	o := &optConfig{
		vocabulary:       c.Size("vocab_size", 50272),
		positions:        c.Size("max_position_embeddings", 2048),
		width:            c.Size("hidden_size", 768),
		mlpWidth:         c.Size("ffn_dim", 3072),
		layers:           c.Layers("num_hidden_layers", 12),
		activation:       c.activation("activation_function", "relu"),
		dropout:          c.Probability("dropout", 0.1),
		attentionDropout: c.Probability("attention_dropout", 0),
		normFirst:        c.Flag("do_layer_norm_before", true),
		bias:             c.Flag("enable_bias", true),
		affine:           c.Flag("layer_norm_elementwise_affine", true),
	}
	o.wordWidth = c.Size("word_embed_proj_dim", o.width)
	o.headSize = c.Quotient("hidden_size", o.width, "num_attention_heads", c.Size("num_attention_heads", 12))
	o.finalNorm = o.normFirst && !c.Flag("_remove_final_layer_norm", false)
	if c.Probability("layerdrop", 0) > 0 {
		c.Warn("layerdrop is left out: every layer runs")
	}
	c.staysCausal()
	return languageModel{
		prefix: "OPT", attribute: "model", layerClass: "OPTDecoderLayer", backbone: o.backbone,
		positions: o.positions, tied: c.Flag("tie_word_embeddings", true), inlineLoss: true,
	}.classes(c)
}

func (o *optConfig) backbone(model *nn.Module) backbone {
	m := model.Child("decoder", "OPTDecoder")
	s := m.State()
	checkLength(s, o.positions)
	embedTokens, weight := m.Embedding("embed_tokens", o.vocabulary, o.wordWidth)
	table := m.Child("embed_positions", "OPTLearnedPositionalEmbedding")
	rows := table.Parameter("weight", o.positions+optPositionOffset, o.width)
	embedPositions := table.Layer(func(ids *nn.Tensor) *nn.Tensor { return nn.Embedding(rows, ids.AddInt(optPositionOffset)) })
	var projectIn, projectOut, norm nn.Layer
	if o.wordWidth != o.width {
		projectOut, projectIn = m.Linear("project_out", o.width, o.wordWidth, false), m.Linear("project_in", o.wordWidth, o.width, false)
	}
	if o.finalNorm {
		norm = o.newNorm(m, "final_layer_norm")
	}
	layers := nn.List(m, "layers", o.layers, o.newLayer)
	return backbone{weight, func(ids *nn.Tensor, cache *kvCache) *nn.Tensor {
		return nn.Call(m, ids, func(ids *nn.Tensor) *nn.Tensor {
			words, padding := embedTokens.Forward(ids), s.Ones(graph.Float32, ids.Shape()...)
			p := pass{mask: optMask(words, padding), cache: cache}
			places := embedPositions.Forward(padding.Cumsum(1, graph.Float32).Mul(padding).AddInt(-1).To(graph.Int64))
			words = through(projectIn, words)
			defer nn.Keep(words, places, p.mask)
			x := words.Add(places)
			for _, layer := range layers {
				x = layer(x, p)
			}
			return through(projectOut, through(norm, x))
		})
	}}
}

func optMask(words, padding *nn.Tensor) *nn.Tensor {
	s, length := words.State(), words.Size(1)
	if !legacy(s) || !eager(s) {
		return paddedCausalMask(words, padding)
	}
	return legacyCausalMask(words, length).MaskedFill(legacyPaddingMask(padding, length, words.DType()).To(graph.Bool), lowest)
}

func (o *optConfig) newNorm(parent *nn.Module, name string) nn.Layer {
	if o.affine {
		return parent.LayerNorm(name, o.width)
	}
	return parent.Child(name, "LayerNorm").Layer(func(x *nn.Tensor) *nn.Tensor { return x.LayerNorm(nil, nil) })
}

func (o *optConfig) newLayer(list *nn.Module, name string, _ int) func(*nn.Tensor, pass) *nn.Tensor {
	m := list.Child(name, "OPTDecoderLayer")
	attention, activation := newKeyFirstAttention(m, "OPT", o.width, o.headSize, o.bias), o.activation.layer(m, "activation_fn")
	attentionNorm := o.newNorm(m, "self_attn_layer_norm")
	mlp := nn.Sequence(m.SplitLinear("fc1", o.width, o.mlpWidth, o.bias, nn.Columns), activation, m.SplitLinear("fc2", o.mlpWidth, o.width, o.bias, nn.Rows))
	mlpNorm := o.newNorm(m, "final_layer_norm")
	residual := func(x *nn.Tensor, norm nn.Layer, block func(*nn.Tensor) *nn.Tensor) *nn.Tensor {
		if o.normFirst {
			return x.Add(block(norm.Forward(x)).Dropout(o.dropout))
		}
		return norm.Forward(x.Add(block(x).Dropout(o.dropout)))
	}
	return func(x *nn.Tensor, p pass) *nn.Tensor {
		return p.run(m, x, func(x *nn.Tensor) *nn.Tensor {
			var a attended
			x = residual(x, attentionNorm, func(x *nn.Tensor) *nn.Tensor {
				a = nn.Call(attention.module, x, func(x *nn.Tensor) attended { return o.attend(attention, x, p) }, p.mask)
				return a.out
			})
			defer nn.Keep(a.weights)
			return residual(x.Reshape(-1, o.width), mlpNorm, mlp).View(x.Shape()...)
		})
	}
}

func (o *optConfig) attend(a selfAttention, x *nn.Tensor, p pass) attended {
	s := x.State()
	heads := func(projected *nn.Tensor) *nn.Tensor {
		if legacy(s) {
			return splitHeads(projected, o.headSize).Contiguous()
		}
		return splitHeads(projected, o.headSize)
	}
	call := nn.Attention{Query: heads(a.query.Forward(x).MulScalar(1 / float64(o.headSize))), Mask: p.mask, Dropout: o.attentionDropout, Causal: true}
	call.Key, call.Value = p.cache.update(heads(a.key.Forward(x)), heads(a.value.Forward(x)))
	if !legacy(s) || !eager(s) {
		return attentionStyle{floatSoftmax: true}.attend(call, a.out)
	}
	return attended{out: a.out.Forward(flatAttention(call,
		func(scores *nn.Tensor) *nn.Tensor { return scores.Add(p.mask).Maximum(s.Scalar(graph.Float32, lowest)) },
		func(scores *nn.Tensor) *nn.Tensor {
			return softmax(scores, scores.DType() == graph.Float16, graph.Float16)
		},
	))}
}
