package hf

import "github.com/stepcast/stepcast/internal/nn"

func phi3(c config) *decoder {
	d := c.decoder(decoder{prefix: "Phi3", vocabulary: 32064, width: 3072, mlpWidth: 8192, layers: 32, heads: 32})
	d.setWindow(c.window(0))
	d.rope.readPartial(c, 1)
	d.rope.legacyPerLayer, d.wiring = true, normsBeforeThen(dropout(c.Probability("resid_pdrop", 0)))
	d.projections, d.mlp = fusedProjections, fusedGatedMLP
	return d
}

func fusedProjections(attention *nn.Module, d *decoder, _ int) projections {
	queries, keys := d.heads*d.headSize, d.kvHeads*d.headSize
	out := attention.SplitLinear("o_proj", queries, d.width, false, nn.Rows)
	qkv := attention.SplitLinear("qkv_proj", d.width, queries+2*keys, false, nn.Columns)
	return projections{out: out, heads: func(x *nn.Tensor) heads {
		all := qkv.Forward(x)
		ranks := (queries + 2*keys) / all.Size(-1)
		queries, keys := queries/ranks, keys/ranks
		part := func(start, stop int) *nn.Tensor {
			return splitHeads(all.Index(nn.Ellipsis, nn.Span(start, stop)), d.headSize)
		}
		return heads{query: part(0, queries), key: part(queries, queries+keys), value: part(queries+keys, nn.End)}
	}}
}

func fusedGatedMLP(layer *nn.Module, d *decoder, _ int) nn.Layer {
	m := layer.Child("mlp", d.prefix+"MLP")
	gateUp, down := m.SplitLinear("gate_up_proj", d.width, 2*d.mlpWidth, false, nn.Columns), m.SplitLinear("down_proj", d.mlpWidth, d.width, false, nn.Rows)
	activation := d.activation.layer(m, "activation_fn")
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		halves := gateUp.Forward(x).Chunk(2, -1)
		defer nn.Keep(halves[0])
		half := func(i int) function { return func(*nn.Tensor) *nn.Tensor { return halves[i] } }
		return nn.Gated{X: x, Gate: half(0), Up: half(1), Activation: activation}.Into(down)
	})
}
