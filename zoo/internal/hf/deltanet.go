package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

func qwen3Next(c config) *decoder {
	d := c.hybrid(decoder{prefix: "Qwen3Next", vocabulary: 151936, width: 2048, mlpWidth: 5632, layers: 48, heads: 16, kvHeads: 2}, true)
	experts := c.qwenMixture(mixture{experts: 512, perToken: 10, width: 512, shared: 512}, true)
	d.mlp = either(c.sparseLayers(), experts.gatedSharedBlock, gatedMLP)
	return d
}

func qwen35Text(c config) *decoder {
	d := c.hybrid(decoder{
		prefix: "Qwen3_5", modelClass: "Qwen3_5TextModel", vocabulary: 248320, width: 4096, mlpWidth: 12288, layers: 32, heads: 16, kvHeads: 4,
	}, false)
	d.rope.axes, d.rope.table = true, axesTable
	return d
}

// hybrid reads a decoder in which most layers have a gated delta net in place of attention.
func (c config) hybrid(defaults decoder, joined bool) *decoder {
	defaults.headSize = 256
	d := c.decoder(defaults)
	d.readAttentionBias(c, false)
	d.rope.readPartial(c, 0.25)
	d.norm, d.projections = rmsNorm(gemmaNorm), gatedProjections
	net := deltaNet{
		keyHeads: c.Size("linear_num_key_heads", 16), valueHeads: c.Size("linear_num_value_heads", 32), joined: joined,
		keySize: c.Size("linear_key_head_dim", 128), valueSize: c.Size("linear_value_head_dim", 128), taps: c.Size("linear_conv_kernel_dim", 4),
	}
	c.Quotient("linear_num_value_heads", net.valueHeads, "linear_num_key_heads", net.keyHeads)
	d.mixer = either(c.layersOfType("linear_attention", d.layers, not(everyNth(c.Size("full_attention_interval", 4)))), net.mixer, rotaryAttention)
	return d
}

// deltaNet is linear attention by the gated delta rule.
type deltaNet struct {
	keyHeads, valueHeads, keySize, valueSize, taps int
	joined                                         bool // it has two projections in place of four
}

// deltaInputs are the projections of a delta net's input. mixed is [batch, length, queries + keys + values].
type deltaInputs struct{ mixed, gate, strength, decay *nn.Tensor }

func (n deltaNet) channels() int { return 2*n.keyHeads*n.keySize + n.valueHeads*n.valueSize }

func (n deltaNet) projections(m *nn.Module, width int) func(*nn.Tensor) deltaInputs {
	linear := func(name string, out int) nn.Layer { return m.SplitLinear(name, width, out, false, nn.Columns) }
	values, group := n.valueHeads*n.valueSize, n.valueHeads/n.keyHeads
	if !n.joined {
		mixed, gate := linear("in_proj_qkv", n.channels()), linear("in_proj_z", values)
		strength, decay := linear("in_proj_b", n.valueHeads), linear("in_proj_a", n.valueHeads)
		return func(x *nn.Tensor) deltaInputs {
			return deltaInputs{mixed.Forward(x), gate.Forward(x), strength.Forward(x), decay.Forward(x)}
		}
	}
	wide, narrow := linear("in_proj_qkvz", n.channels()+values), linear("in_proj_ba", 2*n.valueHeads)
	return func(x *nn.Tensor) deltaInputs {
		all, rates := wide.Forward(x), narrow.Forward(x)
		parts := all.View(x.ShapeWith(-1, 2*n.keySize+2*group*n.valueSize)...).
			SplitSizes([]int{n.keySize, n.keySize, group * n.valueSize, group * n.valueSize}, 3)
		pair := rates.View(x.ShapeWith(-1, 2*group)...).SplitSizes([]int{group, group}, 3)
		flat := func(t *nn.Tensor) *nn.Tensor { return t.Reshape(x.ShapeWith(-1)...) }
		value, gate, strength, decay := flat(parts[2]), flat(parts[3]), flat(pair[0]), flat(pair[1])
		return deltaInputs{nn.Cat(-1, flat(parts[0]), flat(parts[1]), value), gate, strength, decay}
	}
}

func (n deltaNet) mixer(layer *nn.Module, d *decoder, _ int) mixer {
	m := layer.Child("linear_attn", d.prefix+"GatedDeltaNet")
	s, project := m.State(), n.projections(m, d.width)
	filter := newShortFilter(m, "conv1d", n.channels(), n.taps, false)
	stepBias, rate := m.Parameter("dt_bias", n.valueHeads).Sharded(0), m.Parameter("A_log", n.valueHeads).Sharded(0)
	norm := m.Child("norm", d.prefix+"RMSNormGated")
	weight, out := norm.Parameter("weight", n.valueSize), m.SplitLinear("out_proj", n.valueHeads*n.valueSize, d.width, false, nn.Rows)
	keys, group := s.Share("linear key heads", n.keyHeads)*n.keySize, n.valueHeads/n.keyHeads
	return mixerOf(m.Layer(func(x *nn.Tensor) *nn.Tensor {
		in := project(x)
		mixed := filter.withSiLU(in.mixed.Transpose(1, 2)).Transpose(1, 2)
		parts := mixed.SplitSizes([]int{keys, keys, mixed.Size(2) - 2*keys}, -1)
		split := func(t *nn.Tensor, size int) *nn.Tensor { return t.Reshape(x.ShapeWith(-1, size)...) }
		r := nn.DeltaRule{Query: split(parts[0], n.keySize), Key: split(parts[1], n.keySize), Value: split(parts[2], n.valueSize)}
		r.Strength = in.strength.Sigmoid()
		r.Decay = rate.Float().Exp().Neg().Mul(in.decay.Float().Add(stepBias).Softplus())
		r.Query, r.Key = repeatEachHead(r.Query, group), repeatEachHead(r.Key, group)
		defer nn.Keep(mixed, in.gate, r.Query, r.Key, r.Strength, r.Decay)
		rule := nn.DeltaRule.Fused
		if plainRecurrence(s) {
			rule = plainDeltaRule
		}
		gate := in.gate.Reshape(-1, n.valueSize)
		normed := nn.Call(norm, rule(r).Reshape(-1, n.valueSize), func(x *nn.Tensor) *nn.Tensor {
			return nn.Norm{X: x, Weight: weight, Own: llamaNorm}.Forward().Mul(gate.Float().SiLU()).To(x.DType())
		}, gate)
		return out.Forward(normed.Reshape(x.ShapeWith(-1)...))
	}))
}

// repeatEachHead is repeat_interleave along the heads of [batch, length, heads, size].
func repeatEachHead(x *nn.Tensor, times int) *nn.Tensor {
	if times == 1 {
		return x
	}
	return x.Unsqueeze(3).Expand(-1, -1, -1, times, -1).Contiguous().View(x.Size(0), x.Size(1), -1, x.Size(3))
}

// plainDeltaRule is the library's own code, which loops over the chunks in fp32.
func plainDeltaRule(r nn.DeltaRule) *nn.Tensor {
	s, length := r.Query.State(), r.Query.Size(1)
	wide := func(x *nn.Tensor) *nn.Tensor { return x.Transpose(1, 2).ContiguousIn(graph.Float32) }
	unit := func(x *nn.Tensor) *nn.Tensor { return x.Mul(x.Mul(x).Sum(true, -1).AddScalar(rmsEpsilon).Rsqrt()) }
	q, k, v, strength, decay := wide(r.Query), wide(r.Key), wide(r.Value), wide(r.Strength), wide(r.Decay)
	q, k = unit(q), unit(k)
	extra := (nn.DeltaChunk - length%nn.DeltaChunk) % nn.DeltaChunk
	q, k, v = scaled(q).Pad(0, 0, 0, extra), k.Pad(0, 0, 0, extra), v.Pad(0, 0, 0, extra)
	strength, decay = strength.Pad(0, extra).Unsqueeze(-1), decay.Pad(0, extra)
	chunked := func(x *nn.Tensor) *nn.Tensor { return x.Reshape(x.Size(0), x.Size(1), -1, nn.DeltaChunk, x.Size(-1)) }
	strongV, strongK := chunked(v.Mul(strength)), chunked(k.Mul(strength))
	q, k, decay = chunked(q), chunked(k), decay.Reshape(q.Size(0), q.Size(1), -1, nn.DeltaChunk).RunningSum(3)
	future := s.Ones(graph.Bool, nn.DeltaChunk, nn.DeltaChunk).Triu(1)
	pairs := decay.Unsqueeze(4).Sub(decay.Unsqueeze(3)).MaskedFill(future, lowest).Exp()
	system, scores := strongK.MatMul(k.Transpose(-1, -2)).Mul(pairs), q.MatMul(k.Transpose(-1, -2)).Mul(pairs)
	decayedK := strongK.Mul(decay.Exp().Unsqueeze(-1))
	values, reads := nn.SolveLower(system, strongV), nn.SolveLower(system, decayedK)
	state, out := s.Zeros(graph.Float32, k.Size(0), k.Size(1), k.Size(-1), v.Size(-1)), values.ZerosLike()
	q, k = q.Mul(decay.Exp().Unsqueeze(-1)), k.Mul(decay.Slice(-1, -1, nn.End).Sub(decay).Exp().Unsqueeze(-1))
	chunkDecay := decay.Select(-1, -1).Exp().Unsqueeze(-1).Unsqueeze(-1)
	for i := range q.Size(2) {
		fresh := values.Select(2, i).Sub(reads.Select(2, i).MatMul(state))
		out = out.Assign(2, i, q.Select(2, i).MatMul(state).Add(scores.Select(2, i).MatMul(fresh)).Unsqueeze(2))
		state = state.Mul(chunkDecay.Select(2, i)).Add(k.Select(2, i).Transpose(-1, -2).MatMul(fresh))
	}
	defer nn.Keep(q, k, v, strongV, strongK, decayedK, pairs, system, scores, values, reads, state)
	return out.Reshape(v.Shape()...).Index(nn.All, nn.All, nn.Span(0, length)).Transpose(1, 2).ContiguousIn(r.Query.DType())
}
