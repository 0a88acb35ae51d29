package hf

import "github.com/stepcast/stepcast/internal/nn"

// These are the parts of the transformers that have learned positions and layer norms.

// newSelfAttention gives m projections with biases. names are those of query, key, value and output; the last may be empty.
func newSelfAttention(m *nn.Module, names [4]string, width, headSize int) selfAttention {
	shareHeads(m, width/headSize)
	in := func(name string) nn.Layer { return m.SplitLinear(name, width, width, true, nn.Columns) }
	a := selfAttention{module: m, headSize: headSize, query: in(names[0]), key: in(names[1]), value: in(names[2])}
	if names[3] != "" {
		a.out = m.SplitLinear(names[3], width, width, true, nn.Rows)
	}
	return a
}

// plainAttention attends to its own input, or to an encoder's output.
type plainAttention struct {
	selfAttention
	dropout float64
	causal  bool
	packed  bool // it scales the queries itself, and makes all heads contiguous
}

// forward attends to memory, or to x itself if that is nil.
func (a plainAttention) forward(x, memory *nn.Tensor, p pass) attended {
	return nn.Call(a.module, x, func(x *nn.Tensor) attended {
		source := memory
		if source == nil {
			source = x
		}
		heads := func(x *nn.Tensor) *nn.Tensor {
			if a.packed {
				return splitHeads(x, a.headSize).Contiguous()
			}
			return splitHeads(x, a.headSize)
		}
		query := a.query.Forward(x)
		if a.packed {
			query = scaled(query)
		}
		call := nn.Attention{Query: heads(query), Mask: p.mask, Dropout: a.dropout, Causal: a.causal}
		call.Key, call.Value = p.cache.update(heads(a.key.Forward(source)), heads(a.value.Forward(source)))
		return attentionStyle{}.attend(call, a.out)
	}, memory, p.mask)
}

// residual adds a block's output to its input, with a norm before the block or after the sum.
type residual struct {
	normFirst bool
	dropout   float64
}

func (r residual) around(norm nn.Layer, x *nn.Tensor, block function) *nn.Tensor {
	defer nn.Keep(x)
	if r.normFirst {
		return x.Add(block(norm.Forward(x)).Dropout(r.dropout))
	}
	return norm.Forward(x.Add(block(x).Dropout(r.dropout)))
}

// attending is around for attention. It also returns the weights of eager attention.
func (r residual) attending(norm nn.Layer, x *nn.Tensor, a plainAttention, memory *nn.Tensor, p pass) (result attended) {
	result.out = r.around(norm, x, func(x *nn.Tensor) *nn.Tensor {
		mixed := a.forward(x, memory, p)
		result.weights = mixed.weights
		return mixed.out
	})
	return result
}

// runLayers applies layers in turn, each with the same pass.
func runLayers(layers []layerBody, x *nn.Tensor, p pass) *nn.Tensor {
	for _, layer := range layers {
		x = layer(x, p)
	}
	return x
}

// asLayer makes body the forward method of m, which is a layer of a stack.
func asLayer(m *nn.Module, body layerBody) layerBody {
	return func(x *nn.Tensor, p pass) *nn.Tensor {
		return p.run(m, x, func(x *nn.Tensor) *nn.Tensor { return body(x, p) })
	}
}

// skipsNoLayers warns if one of the keys asks for LayerDrop.
func (c config) skipsNoLayers(fallback float64, keys ...string) {
	for _, key := range keys {
		if p := c.Probability(key, fallback); p > 0 {
			c.Warn("%s is left out: every layer runs, where training skips %.0f%% of them on average", key, 100*p)
		}
	}
}
