package hf

import (
	"math"
	"slices"

	"github.com/stepcast/stepcast/internal/nn"
)

// mptConfig is MPT as llm-foundry implements it, not as transformers does: with
// FlashAttention, norms in 16 bits and a fused loss.
type mptConfig struct {
	vocabulary, positions, width, mlpWidth int
	layers, heads, kvHeads, headSize       int
	learnedPositions, bias, lowNorm, tied  bool

	embeddingDropout, attentionDropout, residualDropout float64
}

func mpt(c config) []class {
	attention, ffn := c.object("attn_config"), c.object("ffn_config")
	g := &mptConfig{
		vocabulary:       c.Size("vocab_size", 50368),
		positions:        c.Size("max_seq_len", 2048),
		width:            c.Size("d_model", 2048),
		layers:           c.Layers("n_layers", 24),
		heads:            c.Size("n_heads", 16),
		learnedPositions: c.Flag("learned_pos_emb", true) && !attention.Flag("alibi", false) && !attention.Flag("rope", false),
		bias:             !c.Flag("no_bias", false),
		lowNorm:          c.Text("norm_type", "low_precision_layernorm") == "low_precision_layernorm",
		tied:             c.Flag("tie_word_embeddings", true),
		embeddingDropout: c.Probability("emb_pdrop", 0),
		attentionDropout: attention.Probability("attn_pdrop", 0),
		residualDropout:  c.Probability("resid_pdrop", 0),
	}
	ratio := c.Number("expansion_ratio", 4.0, "a number from 1 to 64", func(v float64) bool { return v >= 1 && v <= 64 })
	g.mlpWidth = ffn.Size("ffn_hidden_size", int(math.Round(ratio*float64(g.width))))
	g.headSize, g.kvHeads = c.Quotient("d_model", g.width, "n_heads", g.heads), g.heads
	switch attention.Text("attn_type", "") {
	case "multiquery_attention":
		g.kvHeads = 1
	case "grouped_query_attention":
		g.kvHeads = attention.Size("kv_n_heads", g.heads)
		c.Quotient("n_heads", g.heads, "kv_n_heads", g.kvHeads)
	}
	if kind := ffn.Text("ffn_type", "mptmlp"); kind != "mptmlp" {
		c.Unmodelled("ffn_type", "ffn_type %q is not modelled, only mptmlp", kind)
	}
	for _, key := range []string{"alibi", "rope", "qk_ln", "qk_gn", "prefix_lm", "attn_uses_sequence_id"} {
		if attention.Flag(key, false) {
			c.Warn("attn_config's %s is left out: attention is costed as plain and causal", key)
		}
	}
	if attention.Value("clip_qkv") != nil {
		c.Warn("attn_config's clip_qkv is left out: the real step also saves the unclipped queries, keys and values")
	}
	if attention.Text("attn_impl", "") == "torch" {
		c.Warn("attn_config's attn_impl is left out: attention is fused unless you give --attention eager")
	}
	if slices.Contains(c.Names("architectures", "class names"), "MptForCausalLM") {
		c.Warn("the step is that of llm-foundry's MPT; `stepcast trace` gives that of transformers' MptForCausalLM, whose attention is eager")
	}
	base := textModel(g.positions, "MPTBlock")
	base.Unused = append(base.Unused, "kv_cache", "transformers")
	return []class{newClass("MPTForCausalLM", "", base, g.causal)} // no step: only llm-foundry can build it
}

func (g *mptConfig) causal(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
	s, m := root.State(), root.Child("transformer", "MPTModel")
	embedTokens, weight := m.Embedding("wte", g.vocabulary, g.width)
	var embedPositions nn.Layer
	if g.learnedPositions {
		checkLength(s, g.positions)
		embedPositions, _ = m.Embedding("wpe", g.positions, g.width)
	}
	dropout := m.Dropout("emb_drop", g.embeddingDropout)
	layers := nn.Sequence(append(nn.List(m, "blocks", g.layers, g.newBlock), g.newNorm(m, "norm_f"))...)
	body := m.Layer(func(ids *nn.Tensor) *nn.Tensor {
		x := embedTokens.Forward(ids)
		if embedPositions != nil {
			x = x.Add(embedPositions.Forward(s.Arange(ids.Size(1)).Unsqueeze(0)))
		}
		return layers(dropout.Forward(x))
	})
	head, labels := splitOutputEmbeddings(root, weight, g.tied), tokenLabels(s)
	return tokens(s), func(ids *nn.Tensor) *nn.Tensor {
		logits := head.Forward(body.Forward(ids))
		if labels == nil {
			return logits
		}
		return nn.FusedCrossEntropy(logits.View(-1, logits.Size(-1))).MeanAll()
	}
}

// newNorm creates a layer norm. The low-precision kind casts its operands down
// and runs outside autocast, which would have raised them to fp32.
func (g *mptConfig) newNorm(parent *nn.Module, name string) nn.Layer {
	class := "LayerNorm"
	if g.lowNorm {
		class = "LPLayerNorm"
	}
	m := parent.Child(name, class)
	s, weight, bias := m.State(), m.Parameter("weight", g.width), (*nn.Tensor)(nil)
	if g.bias {
		bias = m.Parameter("bias", g.width)
	}
	return m.Layer(func(x *nn.Tensor) (out *nn.Tensor) {
		low := s.Autocast()
		if !g.lowNorm || low == 0 {
			return x.LayerNorm(weight, bias)
		}
		s.NoAutocast(func() {
			if bias == nil {
				out = x.To(low).LayerNorm(weight.To(low), nil)
			} else {
				out = x.To(low).LayerNorm(weight.To(low), bias.To(low))
			}
		})
		return out
	})
}

func (g *mptConfig) newBlock(list *nn.Module, name string, _ int) nn.Layer {
	m := list.Child(name, "MPTBlock")
	attend := nn.Sequence(g.newNorm(m, "norm_1"), g.newAttention(m), m.Dropout("resid_attn_dropout", g.residualDropout))
	norm, ffn := g.newNorm(m, "norm_2"), m.Child("ffn", "MPTMLP")
	up, down := ffn.SplitLinear("up_proj", g.width, g.mlpWidth, g.bias, nn.Columns), ffn.SplitLinear("down_proj", g.mlpWidth, g.width, g.bias, nn.Rows)
	mlp := nn.Sequence(norm, ffn.Layer(func(x *nn.Tensor) *nn.Tensor { return down.Forward(up.Forward(x).GELU()) }),
		m.Dropout("resid_ffn_dropout", g.residualDropout))
	return m.Block(func(x *nn.Tensor) *nn.Tensor {
		x = x.Add(attend(x))
		return x.Add(mlp(x))
	})
}

func (g *mptConfig) newAttention(block *nn.Module) nn.Layer {
	m := block.Child("attn", "MultiheadAttention")
	s := m.State()
	queries, keys := shareHeads(m, g.heads)*g.headSize, s.Share("key-value heads", g.kvHeads)*g.headSize
	qkv := m.SplitLinear("Wqkv", g.width, g.width+2*g.kvHeads*g.headSize, g.bias, nn.Columns)
	out := m.SplitLinear("out_proj", g.width, g.width, g.bias, nn.Rows)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		parts := qkv.Forward(x).SplitSizes([]int{queries, keys, keys}, 2)
		call := nn.Attention{
			Query: splitHeads(parts[0], g.headSize), Key: splitHeads(parts[1], g.headSize), Value: splitHeads(parts[2], g.headSize),
			Dropout: g.attentionDropout, Causal: true,
		}
		if eager(s) {
			call.Mask = causalMask(x, nil, nil, 0)
		}
		return attentionStyle{}.attend(call, out).out
	})
}
