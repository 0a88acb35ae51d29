package hf

import "github.com/stepcast/stepcast/internal/nn"

func falcon(c config) []class {
	width := c.Size("n_embed|hidden_size", 4544)
	d := c.decoder(decoder{
		prefix: "Falcon", vocabulary: 65024, width: width, mlpWidth: 1, layers: 32, heads: 71, tied: true, masked: true, unpacked: true,
	})
	d.names = decoderNames{model: "transformer", embeddings: "word_embeddings", layers: "h", norm: "ln_f", attention: "self_attention", mlp: "mlp"}
	d.mlpWidth, d.activation = c.Size("ffn_hidden_size", 4*width), c.activation("activation", "gelu")
	d.attentionDropout, d.style = 0, attentionStyle{}
	d.norm, d.mlp = layerNorm, ungatedMLP("dense_h_to_4h", "dense_4h_to_h")
	c.Quotient("hidden_size", d.width, "num_attention_heads", d.heads)
	grouped, norms := c.Flag("new_decoder_architecture", false), 1
	switch {
	case c.Flag("alibi", false) || c.Flag("bias", false) || !c.Flag("parallel_attn", true):
		c.Unmodelled("alibi", "Falcon is modelled only with parallel_attn, and without alibi and bias")
	case grouped:
		d.kvHeads, d.projections, norms = c.Size("num_kv_heads", d.heads), falconProjections(true), c.Size("num_ln_in_parallel_attn", 2)
		c.Quotient("num_attention_heads", d.heads, "num_kv_heads", d.kvHeads)
	case c.Flag("multi_query", true):
		d.kvHeads, d.projections, d.style.broadcasts = 1, falconProjections(false), true
	default:
		c.Unmodelled("multi_query", "Falcon is modelled only with multi_query or new_decoder_architecture")
	}
	d.wiring = falconWiring(norms == 2, c.Probability("hidden_dropout", 0))
	lm := d.languageModel()
	lm.tagger = "classifier"
	return lm.classes(c)
}

// falconProjections has one matrix, in which each group's queries are followed by its
// key and its value. With spread, each query gets a copy of those two.
func falconProjections(spread bool) func(*nn.Module, *decoder, int) projections {
	return func(m *nn.Module, d *decoder, _ int) projections {
		group := d.heads / d.kvHeads
		qkv := m.SplitLinear("query_key_value", d.width, (d.heads+2*d.kvHeads)*d.headSize, false, nn.Columns)
		return projections{out: m.SplitLinear("dense", d.width, d.width, false, nn.Rows), heads: func(x *nn.Tensor) heads {
			all := qkv.Forward(x).View(x.ShapeWith(-1, group+2, d.headSize)...)
			query := all.Slice(3, 0, group)
			single := func() *nn.Tensor {
				picked := all.Pick(3, 1)
				if spread {
					return picked.Expand(query.Shape()...)
				}
				return picked
			}
			key, value := single(), single()
			flat := func(t *nn.Tensor) *nn.Tensor { return t.Reshape(x.ShapeWith(-1, d.headSize)...).Transpose(1, 2) }
			return heads{query: flat(query), key: flat(key), value: flat(value)}
		}}
	}
}

// falconWiring runs both blocks side by side, behind one norm or two.
func falconWiring(twoNorms bool, p float64) wiring {
	return func(layer *nn.Module, d *decoder, mix mixer, mlp nn.Layer) layerBody {
		var norms []nn.Layer
		if twoNorms {
			norms = append(norms, d.newNorm(layer, "ln_attn", d.width), d.newNorm(layer, "ln_mlp", d.width))
		} else {
			norms = append(norms, d.newNorm(layer, "input_layernorm", d.width))
		}
		return func(x *nn.Tensor, pass pass) *nn.Tensor {
			first := norms[0].Forward(x)
			second := first
			if twoNorms {
				second = norms[1].Forward(x)
			}
			mixed := mix(first, pass)
			defer nn.Keep(first, second, mixed.out, mixed.weights)
			return x.Add(mlp.Forward(second).AddInPlace(mixed.out).Dropout(p))
		}
	}
}
