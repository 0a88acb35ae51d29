package hf

import (
	"github.com/stepcast/stepcast/internal/framework"
	"github.com/stepcast/stepcast/internal/nn"
)

// heads are attention's inputs, as [batch, heads, length, head size].
type heads struct {
	query, key, value *nn.Tensor
	gate              *nn.Tensor // its sigmoid scales the merged output; nil in most families
}

// projections are the linear maps into and out of attention.
type projections struct {
	heads func(x *nn.Tensor) heads
	out   nn.Layer
	// rotated, which may be nil, changes queries and keys after their rotation.
	rotated func(query, key *nn.Tensor) (*nn.Tensor, *nn.Tensor)
	sinks   *nn.Tensor // a learned score for each head, or nil
}

func (d *decoder) attentionModule(layer *nn.Module) *nn.Module {
	m := layer.Child(d.names.attention, attentionClass(layer.State(), d.prefix, "Attention"))
	shareHeads(m, d.heads)
	m.State().Share("key-value heads", d.kvHeads)
	return m
}

// rotaryAttention is grouped-query attention with rotary positions.
func rotaryAttention(layer *nn.Module, d *decoder, index int) mixer {
	m := d.attentionModule(layer)
	s, project := m.State(), d.projections(m, d, index)
	var ownTable rotaryEmbedding // 4.46 only
	if legacy(s) {
		ownTable = d.newRotary(m)
	}
	rotates := d.rope.layers == nil || d.rope.layers(index)
	m.Vary(rotates)
	return func(x *nn.Tensor, p pass) attended {
		return nn.Call(m, x, func(x *nn.Tensor) attended {
			h, table := project.heads(x), p.rotary
			if table.cos == nil {
				table = ownTable.forward(h.value, p.positions)
			}
			if rotates {
				h.query, h.key = d.rope.apply(table, h.query, h.key)
			}
			if project.rotated != nil {
				h.query, h.key = project.rotated(h.query, h.key)
			}
			h.key, h.value = p.cache.update(h.key, h.value)
			if legacy(s) && !s.FlashAttention() {
				h.key, h.value = repeatKV(h.key, h.query.Size(1)), repeatKV(h.value, h.query.Size(1))
			}
			return d.attend(h, p, project)
		}, p.tensors()...)
	}
}

// attend runs causal attention and the projection after it.
func (d *decoder) attend(h heads, p pass, project projections) attended {
	style, out := d.style, project.out
	style.sinks = project.sinks
	if h.gate != nil {
		defer nn.Keep(h.gate)
		out = function(func(x *nn.Tensor) *nn.Tensor { return project.out.Forward(x.Mul(h.gate.Sigmoid())) })
	}
	return style.attend(nn.Attention{
		Query: h.query, Key: h.key, Value: h.value, Mask: p.mask, Dropout: d.attentionDropout,
		Causal: !d.bidirectional || legacy(h.query.State()),
	}, out)
}

// linears creates the four projections. Each query head is queryFactor times as wide as a key's.
func (d *decoder) linears(m *nn.Module, queryFactor int) selfAttention {
	return selfAttention{
		module: m, headSize: d.headSize,
		query: m.SplitLinear("q_proj", d.width, queryFactor*d.heads*d.headSize, d.qkvBias, nn.Columns),
		key:   m.SplitLinear("k_proj", d.width, d.kvHeads*d.headSize, d.qkvBias, nn.Columns),
		value: m.SplitLinear("v_proj", d.width, d.kvHeads*d.headSize, d.qkvBias, nn.Columns),
		out:   m.SplitLinear(d.names.out, d.heads*d.headSize, d.width, d.outBias, nn.Rows),
	}
}

func separateProjections(attention *nn.Module, d *decoder, _ int) projections {
	if framework.JoinsQKV(attention.State().Config()) {
		return joinedProjections(attention, d)
	}
	a := d.linears(attention, 1)
	return projections{out: a.out, heads: func(x *nn.Tensor) (h heads) {
		h.query, h.key, h.value = a.heads(x)
		return h
	}}
}

// joinedProjections is torchtitan's FusedQKVLinear, in which each group's queries lie beside its key and value.
func joinedProjections(attention *nn.Module, d *decoder) projections {
	group := d.heads / d.kvHeads
	qkv := attention.SplitLinear("qkv_proj", d.width, (d.heads+2*d.kvHeads)*d.headSize, d.qkvBias, nn.Columns)
	out := attention.SplitLinear(d.names.out, d.heads*d.headSize, d.width, d.outBias, nn.Rows)
	return projections{out: out, heads: func(x *nn.Tensor) heads {
		all := qkv.Forward(x)
		parts := all.View(all.ShapeWith(-1, group+2, d.headSize)...).SplitSizes([]int{group, 1, 1}, -2)
		own := func(part *nn.Tensor) *nn.Tensor {
			return part.Contiguous().View(all.ShapeWith(-1, d.headSize)...).Transpose(1, 2)
		}
		return heads{query: own(parts[0]), key: own(parts[1]), value: own(parts[2])}
	}}
}

// normedHeads splits x into heads of that size, and normalises each.
func normedHeads(norm nn.Layer, x *nn.Tensor, size int) *nn.Tensor {
	return norm.Forward(x.View(x.ShapeWith(-1, size)...)).Transpose(1, 2)
}

// normedProjections normalises each head of the queries and keys, right after its
// projection. The norms' names are "q" and "k" with suffix.
func normedProjections(suffix string) func(*nn.Module, *decoder, int) projections {
	return func(attention *nn.Module, d *decoder, index int) projections {
		if framework.JoinsQKV(attention.State().Config()) {
			return lateNormedProjections(attention, d, index)
		}
		a := d.linears(attention, 1)
		queryNorm, keyNorm := d.newNorm(attention, "q"+suffix, d.headSize), d.newNorm(attention, "k"+suffix, d.headSize)
		return projections{out: a.out, heads: func(x *nn.Tensor) heads {
			return heads{
				query: normedHeads(queryNorm, a.query.Forward(x), d.headSize), key: normedHeads(keyNorm, a.key.Forward(x), d.headSize),
				value: splitHeads(a.value.Forward(x), d.headSize),
			}
		}}
	}
}

// lateNormedProjections normalises each head of the queries and keys after all three projections.
func lateNormedProjections(attention *nn.Module, d *decoder, index int) projections {
	p := separateProjections(attention, d, index)
	project, queryNorm, keyNorm := p.heads, d.newNorm(attention, "q_norm", d.headSize), d.newNorm(attention, "k_norm", d.headSize)
	p.heads = func(x *nn.Tensor) heads {
		h := project(x)
		h.query, h.key = queryNorm.Forward(h.query), keyNorm.Forward(h.key)
		return h
	}
	return p
}

// wideNormedProjections normalises the queries, and the keys, across all their heads.
// Under tensor parallelism a rank normalises its own heads.
func wideNormedProjections(attention *nn.Module, d *decoder, _ int) projections {
	s, a := attention.State(), d.linears(attention, 1)
	queries := nn.Sequence(a.query, d.newNorm(attention, "q_norm", shareHeads(attention, d.heads)*d.headSize))
	keys := nn.Sequence(a.key, d.newNorm(attention, "k_norm", s.Share("key-value heads", d.kvHeads)*d.headSize))
	return projections{out: a.out, heads: func(x *nn.Tensor) heads {
		return heads{query: splitHeads(queries(x), d.headSize), key: splitHeads(keys(x), d.headSize), value: splitHeads(a.value.Forward(x), d.headSize)}
	}}
}

// gatedProjections is normedProjections with a second half to each query head, which gates the output.
func gatedProjections(attention *nn.Module, d *decoder, _ int) projections {
	a := d.linears(attention, 2)
	queryNorm, keyNorm := d.newNorm(attention, "q_norm", d.headSize), d.newNorm(attention, "k_norm", d.headSize)
	return projections{out: a.out, heads: func(x *nn.Tensor) heads {
		halves := a.query.Forward(x).View(x.ShapeWith(-1, 2*d.headSize)...).Chunk(2, -1)
		return heads{
			gate: halves[1].Reshape(x.ShapeWith(-1)...), query: queryNorm.Forward(halves[0]).Transpose(1, 2),
			key: normedHeads(keyNorm, a.key.Forward(x), d.headSize), value: splitHeads(a.value.Forward(x), d.headSize),
		}
	}}
}
