package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

type gpt2Config struct {
	vocabulary, positions, width, mlpWidth int
	layers, headSize                       int
	activation                             activation
	scaled                                 bool

	embeddingDropout, attentionDropout, residualDropout float64
}

func (c config) gpt2() *gpt2Config {
	g := &gpt2Config{
		vocabulary:       c.Size("vocab_size", 50257),
		positions:        c.Size("max_position_embeddings|n_positions", 1024),
		width:            c.Size("hidden_size|n_embd", 768),
		layers:           c.Layers("num_hidden_layers|n_layer", 12),
		activation:       c.activation("activation_function", "gelu_new"),
		scaled:           c.Flag("scale_attn_weights", true),
		embeddingDropout: c.Probability("embd_pdrop", 0.1),
		attentionDropout: c.Probability("attn_pdrop", 0.1),
		residualDropout:  c.Probability("resid_pdrop", 0.1),
	}
	g.mlpWidth = c.Size("n_inner", 4*g.width)
	g.headSize = c.Quotient("n_embd", g.width, "n_head", c.Size("num_attention_heads|n_head", 12))
	if c.Flag("add_cross_attention", false) {
		c.Fail("add_cross_attention", "GPT-2 with cross-attention is not modelled")
	}
	for _, key := range []string{"reorder_and_upcast_attn", "scale_attn_by_inverse_layer_idx"} {
		if c.Flag(key, false) {
			c.Warn("%s is left out, so eager attention costs more than predicted", key)
		}
	}
	return g
}

func gpt2(c config) []class {
	g := c.gpt2()
	c.staysCausal()
	return languageModel{
		prefix: "GPT2", attribute: "transformer", lmClass: "GPT2LMHeadModel", layerClass: "GPT2Block", backbone: g.backbone,
		tagger: "classifier", positions: g.positions, tied: c.Flag("tie_word_embeddings", true), inlineLoss: true,
	}.classes(c)
}

func (g *gpt2Config) backbone(m *nn.Module) backbone {
	s := m.State()
	checkLength(s, g.positions)
	embedTokens, weight := m.Embedding("wte", g.vocabulary, g.width)
	embedPositions, _ := m.Embedding("wpe", g.positions, g.width)
	dropout := m.Dropout("drop", g.embeddingDropout)
	blocks := nn.List(m, "h", g.layers, g.newBlock)
	norm := m.LayerNorm("ln_f", g.width)
	return backbone{weight, func(ids *nn.Tensor, cache *kvCache) *nn.Tensor {
		return nn.Call(m, ids, func(ids *nn.Tensor) *nn.Tensor {
			s.Honour("sequence_parallel")
			words := embedTokens.Forward(ids.View(-1, ids.Size(1)))
			p := pass{positions: positionIDs(s, ids.Size(1)), cache: cache}
			places := embedPositions.Forward(p.positions)
			x := words.Add(places)
			if !legacy(s) || s.Config().PaddingMask || s.Config().Batching == "packed" {
				p.mask = sampleMask(words, p.positions, cache, 0)
			}
			defer nn.Keep(words, places, p.mask)
			x = dropout.Forward(x.Scattered(1))
			for _, block := range blocks {
				x = block(x, p)
			}
			return norm.Forward(x).Gathered(1).View(-1, ids.Size(1), g.width)
		})
	}}
}

func (g *gpt2Config) newBlock(list *nn.Module, name string, _ int) func(*nn.Tensor, pass) *nn.Tensor {
	m := list.Child(name, "GPT2Block")
	firstNorm, attention := m.LayerNorm("ln_1", g.width), g.newAttention(m)
	secondNorm, mlp := m.LayerNorm("ln_2", g.width), m.State().AcrossSequence(g.newMLP(m))
	return func(x *nn.Tensor, p pass) *nn.Tensor {
		return p.run(m, x, func(x *nn.Tensor) *nn.Tensor {
			attended := attention.forward(firstNorm.Forward(x).Gathered(1), p)
			attended.out = attended.out.Scattered(1)
			x = attended.out.Add(x)
			normed := secondNorm.Forward(x)
			defer nn.Keep(attended.out, attended.weights, normed)
			return x.Add(mlp.Forward(normed))
		})
	}
}

func (g *gpt2Config) newMLP(block *nn.Module) nn.Layer {
	m := block.Child("mlp", "GPT2MLP")
	up, down := m.Conv1D("c_fc", g.width, g.mlpWidth, nn.Columns), m.Conv1D("c_proj", g.mlpWidth, g.width, nn.Rows)
	activation, dropout := g.activation.layer(m, "act"), m.Dropout("dropout", g.residualDropout)
	return m.Layer(nn.Sequence(up, activation, down, dropout))
}

type gpt2Attention struct {
	*gpt2Config
	module                              *nn.Module
	triangle                            *nn.Tensor // 4.46 only
	qkv, out, weightDropout, outDropout nn.Layer
}

func (g *gpt2Config) newAttention(block *nn.Module) gpt2Attention {
	s := block.State()
	m := block.Child("attn", attentionClass(s, "GPT2", "Attention"))
	shareHeads(m, g.width/g.headSize)
	a := gpt2Attention{
		gpt2Config: g, module: m,
		qkv: m.Conv1D("c_attn", g.width, 3*g.width, nn.Columns), out: m.Conv1D("c_proj", g.width, g.width, nn.Rows),
		weightDropout: m.Dropout("attn_dropout", g.attentionDropout), outDropout: m.Dropout("resid_dropout", g.residualDropout),
	}
	if legacy(s) {
		a.triangle = m.TransientBuffer("bias", graph.Bool, 1, 1, g.positions, g.positions)
		m.TransientBuffer("masked_bias", graph.Float32)
	}
	return a
}

func (a gpt2Attention) forward(x *nn.Tensor, p pass) attended {
	return nn.Call(a.module, x, func(x *nn.Tensor) attended {
		qkv := a.qkv.Forward(x).Chunk(3, 2)
		query, key, value := splitHeads(qkv[0], a.headSize), splitHeads(qkv[1], a.headSize), splitHeads(qkv[2], a.headSize)
		key, value = p.cache.update(key, value)
		var heads, weights *nn.Tensor
		if eager(x.State()) {
			weights = a.weights(query, key, p.mask)
			heads = weights.MatMul(value)
		} else {
			heads = fusedAttention(nn.Attention{Query: query, Key: key, Value: value, Mask: p.mask, Dropout: a.attentionDropout, Causal: true})
		}
		out := a.outDropout.Forward(a.out.Forward(mergeHeads(heads)))
		if nn.Keep(query, key, value, weights); legacy(x.State()) {
			return attended{out: out}
		}
		return attended{out, weights}
	}, p.mask)
}

// weights returns the attention weights of the eager path.
func (a gpt2Attention) weights(query, key, mask *nn.Tensor) *nn.Tensor {
	s, length := query.State(), key.Size(2)
	scores := query.MatMul(key.Transpose(-1, -2))
	if !legacy(s) {
		return scores.MulScalar(headScale(query)).Add(mask).Softmax(-1).To(key.DType()).Dropout(a.attentionDropout)
	}
	if a.scaled {
		scores = scores.Div(s.Full(scores.DType(), 1/headScale(query)))
	}
	allowed := a.triangle.Index(nn.All, nn.All, nn.Span(0, length), nn.Span(0, length))
	scores = nn.Where(allowed, scores, s.Full(scores.DType(), lowest))
	return a.weightDropout.Forward(scores.Softmax(-1).To(key.DType()))
}
