package hf

import (
	"strconv"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// t5Stack is T5's encoder or decoder.
type t5Stack struct {
	module               *nn.Module
	decoder              bool
	embed, norm, dropout nn.Layer
	blocks               []t5Block
}

func (t *t5Config) newStack(parent *nn.Module, shared *nn.Tensor, decoder bool) t5Stack {
	name, layers := "encoder", t.encoderLayers
	if decoder {
		name, layers = "decoder", t.decoderLayers
	}
	m := parent.Child(name, "T5Stack")
	embed := m.Child("embed_tokens", "Embedding")
	embed.Tie("weight", shared)
	return t5Stack{
		module: m, decoder: decoder, embed: embed.Layer(func(ids *nn.Tensor) *nn.Tensor { return nn.Embedding(shared, ids) }),
		blocks: nn.List(m, "block", layers, func(list *nn.Module, name string, i int) t5Block { return t.newBlock(list, name, i, decoder) }),
		norm:   t.newNorm(m, "final_layer_norm"), dropout: m.Dropout("dropout", t.dropout),
	}
}

// t5State passes from block to block. The first block makes the biases, and the
// others reuse them.
type t5State struct{ hidden, selfBias, crossBias *nn.Tensor }

// t5Context is what every block of a stack is given.
type t5Context struct {
	selfMask, crossMask, memory *nn.Tensor
	cache                       *kvCache
}

// forward runs the stack. A decoder attends to memory, the encoder's output.
func (k t5Stack) forward(ids, memory *nn.Tensor, cache *kvCache) *nn.Tensor {
	return nn.Call(k.module, ids, func(ids *nn.Tensor) *nn.Tensor {
		words := k.embed.Forward(ids)
		context := t5Context{memory: memory, cache: cache}
		context.selfMask, context.crossMask = k.masks(words)
		state := t5State{hidden: k.dropout.Forward(words)}
		for _, block := range k.blocks {
			state = block.forward(state, context)
		}
		defer nn.Keep(words, context.selfMask, state.selfBias, state.crossBias)
		if legacy(ids.State()) {
			defer nn.Keep(state.hidden)
		}
		return k.dropout.Forward(k.norm.Forward(state.hidden))
	}, memory)
}

// masks returns the masks of self- and cross-attention. 4.46 makes up padding masks of ones.
func (k t5Stack) masks(words *nn.Tensor) (self, cross *nn.Tensor) {
	s, length := words.State(), words.Size(1)
	if !legacy(s) {
		if k.decoder {
			self = causalMask(words, nil, nil, 0)
		}
		return self, nil
	}
	padding := s.Ones(graph.Float32, words.Size(0), length)
	if !k.decoder {
		return legacyPaddingMask(padding, 1, words.DType()), nil
	}
	self = legacyCausalMask(words, length).Clone()
	padded := self.Add(padding.Index(nn.All, nn.NewAxis, nn.NewAxis, nn.All)).CompareInt("eq", 0)
	return self.Copy(self.MaskedFill(padded, lowest)), legacyPaddingMask(padding, 1, s.DType())
}

type t5Block struct {
	module      *nn.Module
	self, cross *t5AttentionLayer
	feedForward nn.Layer
}

func (t *t5Config) newBlock(list *nn.Module, name string, index int, decoder bool) t5Block {
	m := list.Child(name, "T5Block")
	layers, count := m.Child("layer", "ModuleList"), 1
	b := t5Block{module: m, self: t.newAttentionLayer(layers.Child("0", "T5LayerSelfAttention"), "SelfAttention", index == 0)}
	if b.self.causal = decoder; decoder {
		b.cross = t.newAttentionLayer(layers.Child("1", "T5LayerCrossAttention"), "EncDecAttention", false)
		count++
	}
	b.feedForward = t.newFeedForward(layers.Child(strconv.Itoa(count), "T5LayerFF"))
	return b
}

func (b t5Block) forward(in t5State, c t5Context) t5State {
	if in.selfBias == nil || c.cache != nil { // it hands out more than its result
		return b.call(in, c)
	}
	in.hidden = nn.JointBlock(b.module, nn.Pair{in.hidden}, func(x nn.Pair) nn.Pair {
		return nn.Pair{b.call(t5State{x[0], in.selfBias, in.crossBias}, c).hidden}
	}, in.selfBias, in.crossBias, c.selfMask, c.crossMask, c.memory)[0]
	return in
}

func (b t5Block) call(in t5State, c t5Context) t5State {
	return nn.Call(b.module, in.hidden, func(x *nn.Tensor) (out t5State) {
		self := b.self.forward(x, nil, c.selfMask, in.selfBias, c.cache)
		x, out.selfBias = clampHalf(self.out), self.bias
		last := self
		if b.cross != nil {
			last = b.cross.forward(x, c.memory, c.crossMask, in.crossBias, c.cache)
			nn.Keep(self.weights)
			x, out.crossBias = clampHalf(last.out), last.bias
		}
		defer nn.Keep(last.weights, self.bias, last.bias)
		if legacy(x.State()) {
			defer nn.Keep(self.out, last.out)
		}
		out.hidden = clampHalf(b.feedForward.Forward(x))
		return out
	}, in.selfBias, in.crossBias, c.selfMask, c.crossMask, c.memory)
}

// clampHalf keeps fp16 states finite.
func clampHalf(x *nn.Tensor) *nn.Tensor {
	const largestHalf = 65504
	if x.DType() != graph.Float16 {
		return x
	}
	s := x.State()
	limit := nn.Where(x.IsInf().Any(), s.Scalar(graph.Float32, largestHalf-1000), s.Scalar(graph.Float32, largestHalf))
	return x.Clamp(limit.Neg(), limit)
}

func (t *t5Config) newFeedForward(layer *nn.Module) nn.Layer {
	class, input := "T5DenseActDense", "wi"
	if t.gated {
		class, input = "T5DenseGatedActDense", "wi_0"
	}
	m := layer.Child("DenseReluDense", class)
	first := m.SplitLinear(input, t.width, t.mlpWidth, false, nn.Columns)
	var second nn.Layer
	if t.gated {
		second = m.SplitLinear("wi_1", t.width, t.mlpWidth, false, nn.Columns)
	}
	out, innerDropout, activation := m.SplitLinear("wo", t.mlpWidth, t.width, false, nn.Rows), m.Dropout("dropout", t.dropout), t.activation.layer(m, "act")
	dense := m.Layer(func(x *nn.Tensor) *nn.Tensor {
		inner := activation.Forward(first.Forward(x))
		if t.gated {
			linear := second.Forward(x)
			defer nn.Keep(inner, linear)
			inner = inner.Mul(linear)
		}
		return out.Forward(innerDropout.Forward(inner).To(m.State().DType()))
	})
	block := nn.Sequence(t.newNorm(layer, "layer_norm"), dense, layer.Dropout("dropout", t.dropout))
	return layer.Layer(func(x *nn.Tensor) *nn.Tensor { return x.Add(block(x)) })
}

func (t *t5Config) newNorm(parent *nn.Module, name string) nn.Layer {
	m := parent.Child(name, "T5LayerNorm")
	weight := m.Parameter("weight", t.width)
	own := func(x, weight *nn.Tensor) *nn.Tensor { return weight.Mul(x.Mul(inverseRMS(x)).To(weight.DType())) }
	return m.Layer(func(x *nn.Tensor) *nn.Tensor { return nn.Norm{X: x, Weight: weight, Own: own}.Forward() })
}
