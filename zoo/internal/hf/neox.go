package hf

import "github.com/stepcast/stepcast/internal/nn"

type neoXConfig struct {
	vocabulary, width, mlpWidth   int
	layers, headSize, rotaryWidth int
	activation                    activation
	attentionDropout, dropout     float64
	attentionBias, parallel       bool
}

func gptNeoX(c config) []class {
	g := &neoXConfig{
		vocabulary:       c.Size("vocab_size", 50432),
		width:            c.Size("hidden_size", 6144),
		mlpWidth:         c.Size("intermediate_size", 24576),
		layers:           c.Layers("num_hidden_layers", 44),
		activation:       c.activation("hidden_act", "gelu"),
		attentionDropout: c.Probability("attention_dropout", 0),
		dropout:          c.Probability("hidden_dropout", 0),
		attentionBias:    c.Flag("attention_bias", true),
		parallel:         c.Flag("use_parallel_residual", true),
	}
	g.headSize = c.Quotient("hidden_size", g.width, "num_attention_heads", c.Size("num_attention_heads", 64))
	g.rotaryWidth = c.rotaryWidth(g.headSize, "rotary_pct", 0.25)
	c.staysCausal()
	return languageModel{
		prefix: "GPTNeoX", attribute: "gpt_neox", layerClass: "GPTNeoXLayer", backbone: g.backbone,
		tagger: "classifier", tied: c.Flag("tie_word_embeddings", false), inlineLoss: true,
	}.classes(c)
}

func (g *neoXConfig) backbone(m *nn.Module) backbone {
	embed, weight := m.Embedding("embed_in", g.vocabulary, g.width)
	dropout := m.Dropout("emb_dropout", g.dropout)
	layers := nn.List(m, "layers", g.layers, g.newLayer)
	norm, table := m.LayerNorm("final_layer_norm", g.width), newRotaryEmbedding(m, "GPTNeoXRotaryEmbedding", g.rotaryWidth)
	return backbone{weight, func(ids *nn.Tensor, cache *kvCache) *nn.Tensor {
		return nn.Call(m, ids, func(ids *nn.Tensor) *nn.Tensor {
			words := embed.Forward(ids)
			p := pass{positions: positionIDs(m.State(), ids.Size(1)), cache: cache}
			p.mask = sampleMask(words, p.positions, cache, 0)
			x := dropout.Forward(words)
			p.rotary = table.forward(x, p.positions)
			defer nn.Keep(append(p.tensors(), words)...)
			for _, layer := range layers {
				x = layer(x, p)
			}
			return norm.Forward(x)
		})
	}}
}

func (g *neoXConfig) newLayer(list *nn.Module, name string, _ int) func(*nn.Tensor, pass) *nn.Tensor {
	m := list.Child(name, "GPTNeoXLayer")
	firstNorm, secondNorm := m.LayerNorm("input_layernorm", g.width), m.LayerNorm("post_attention_layernorm", g.width)
	firstDropout, secondDropout := m.Dropout("post_attention_dropout", g.dropout), m.Dropout("post_mlp_dropout", g.dropout)
	attention, inner := g.newAttention(m), m.Child("mlp", "GPTNeoXMLP")
	mlp := nn.Sequence(secondNorm, inner.Layer(nn.Sequence(
		inner.SplitLinear("dense_h_to_4h", g.width, g.mlpWidth, true, nn.Columns), g.activation.layer(inner, "act"),
		inner.SplitLinear("dense_4h_to_h", g.mlpWidth, g.width, true, nn.Rows),
	)), secondDropout)
	return func(x *nn.Tensor, p pass) *nn.Tensor {
		return p.run(m, x, func(x *nn.Tensor) *nn.Tensor {
			attended := attention(firstNorm.Forward(x), p)
			defer nn.Keep(attended.weights)
			out := firstDropout.Forward(attended.out)
			if g.parallel {
				return mlp(x).Add(out).Add(x)
			}
			out = out.Add(x)
			return mlp(out).Add(out)
		})
	}
}

func (g *neoXConfig) newAttention(layer *nn.Module) func(*nn.Tensor, pass) attended {
	m := layer.Child("attention", "GPTNeoXAttention")
	shareHeads(m, g.width/g.headSize)
	qkv, out := m.SplitLinear("query_key_value", g.width, 3*g.width, g.attentionBias, nn.Columns), m.SplitLinear("dense", g.width, g.width, g.attentionBias, nn.Rows)
	return func(x *nn.Tensor, p pass) attended {
		return nn.Call(m, x, func(x *nn.Tensor) attended {
			parts := splitHeads(qkv.Forward(x), 3*g.headSize).Chunk(3, -1)
			defer nn.Keep(parts[0])
			query, key := p.rotary.applyToPart(parts[0], parts[1])
			key, value := p.cache.update(key, parts[2])
			return attentionStyle{floatSoftmax: true}.attend(nn.Attention{
				Query: query, Key: key, Value: value, Mask: p.mask, Dropout: g.attentionDropout, Causal: true,
			}, out)
		}, p.tensors()...)
	}
}
