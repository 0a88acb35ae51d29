package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

func llama4TextOnly(c config) []class {
	lm := llama4Text(c).languageModel()
	lm.lmClass = "Llama4ForCausalLM"
	return lm.classes(c)[:2] // the library has no classifier on it
}

// llama4Text attends within chunks in the layers that rotate, and everywhere in the others.
func llama4Text(c config) *decoder {
	d := c.decoder(decoder{prefix: "Llama4Text", vocabulary: 202048, width: 5120, mlpWidth: 8192, layers: 48, heads: 40, kvHeads: 8, headSize: 128})
	d.readAttentionBias(c, false)
	d.rope.layers, d.rope.table, d.rope.rotate = c.rotatedLayers(d.layers), complexTable, rotateComplex
	d.setWindowWhere(c.Optional("attention_chunk_size", 8192), c.layersOfType("chunked_attention", d.layers, d.rope.layers))
	d.style, d.names.mlp = attentionStyle{}, "feed_forward"
	d.norm = rmsNorm(func(x, weight *nn.Tensor) *nn.Tensor { return unitNorm(x).Mul(weight) })
	d.projections = llama4Projections(c.Flag("use_qk_norm", true), c.Value("attn_temperature_tuning") != false)
	experts := c.mixture(mixture{experts: 16, perToken: 1, width: d.mlpWidth})
	d.mlpWidth = c.Size("intermediate_size_mlp", 16384)
	d.mlp = either(c.listedLayers("moe_layers", everyNth(c.Size("interleave_moe_layer_step", 1))), experts.denseBlock, gatedMLP)
	return d
}

func unitNorm(x *nn.Tensor) *nn.Tensor { return normalised(x).To(x.DType()) }

// llama4Projections normalises the rotated queries and keys, and scales the other queries by their position.
func llama4Projections(normed, tempered bool) func(*nn.Module, *decoder, int) projections {
	return func(attention *nn.Module, d *decoder, index int) projections {
		p, rotates := separateProjections(attention, d, index), d.rope.layers(index)
		switch {
		case rotates && normed:
			norm := attention.Child("qk_norm", "Llama4TextL2Norm").Layer(unitNorm)
			p.rotated = func(query, key *nn.Tensor) (*nn.Tensor, *nn.Tensor) { return norm.Forward(query), norm.Forward(key) }
		case !rotates && tempered:
			p.rotated = func(query, key *nn.Tensor) (*nn.Tensor, *nn.Tensor) {
				temperature := scaled(query.State().Ramp(graph.Float32, query.Size(2)).Log()).View(-1, 1)
				return query.Mul(temperature).To(query.DType()), key
			}
		}
		return p
	}
}

// denseBlock runs every expert on every token, with the tokens that weren't routed to it set to zero.
func (e mixture) denseBlock(layer *nn.Module, d *decoder, _ int) nn.Layer {
	m := layer.Child(d.names.mlp, d.prefix+"Moe")
	m.State().Warn("transformers runs all %d experts of Llama 4 on every token, and the step is costed so", e.experts)
	bank := m.Child("experts", d.prefix+"Experts")
	gateUp := bank.Parameter("gate_up_proj", e.experts, d.width, 2*e.width).Sharded(2)
	down, gate := bank.Parameter("down_proj", e.experts, e.width, d.width).Sharded(1), halvesGate(d.activation.layer(bank, "act_fn"))
	experts := bank.Layer(func(x *nn.Tensor) *nn.Tensor {
		halves := x.View(e.experts, -1, d.width).BMM(gateUp)
		defer nn.Keep(halves)
		return gate(halves).BMM(down)
	})
	router := m.Child("router", "Llama4Router")
	weight, shared := router.Parameter("weight", e.experts, d.width), d.gated(e.width).fill(m.Child("shared_expert", d.prefix+"MLP"))
	route := router.Layer(func(tokens *nn.Tensor) *nn.Tensor {
		logits := nn.Linear(tokens, weight, nil)
		best, chosen := logits.TopK(e.perToken)
		return logits.OnesLike().Scatter(chosen, best).Float().Sigmoid().To(logits.DType())
	})
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		tokens := x.Reshape(-1, d.width)
		scores := route.Forward(tokens)
		in := tokens.Replicated().Repeat(e.experts).Mul(scores.Replicated().Transpose(0, 1).Reshape(-1, 1))
		routed := experts.Forward(in)
		defer nn.Keep(in, routed)
		return shared.Forward(tokens).AddInPlace(routed.Sum(false, 0).Summed()).View(x.Shape()...)
	})
}
