package megatron

import "github.com/stepcast/stepcast/internal/nn"

// Latent describes multi-head latent attention.
type Latent struct {
	QueryRank, KeyValueRank   int // a query rank of 0 means one plain projection
	Plain, Rotated, ValueSize int // the features of a head
}

// projection gives queries, keys and values as [length, batch, heads, head size].
type projection func(x *nn.Tensor) (query, key, value *nn.Tensor)

func (g GPT) newAttention(layer *nn.Module, index int) nn.Layer {
	m, valueSize, newProjection := layer.Child("self_attention", "SelfAttention"), g.HeadSize, g.joinedProjection
	m.State().Share("attention heads", g.Heads)
	if g.Latent != nil {
		valueSize, newProjection = g.Latent.ValueSize, g.latentProjection
	}
	project, attend := newProjection(m), g.newCore(m, index)
	out := m.ParallelLinear("linear_proj", nn.Projection{In: g.Heads * valueSize, Out: g.Width, Bias: g.OutBias, Split: nn.Rows})
	return m.Layer(func(x *nn.Tensor) *nn.Tensor { return out.Forward(attend(project(x))) })
}

// joinedProjection has one linear layer, in which each group's queries lie beside its key and value.
func (g GPT) joinedProjection(m *nn.Module) projection {
	groups, size := m.State().Share("key-value heads", g.KVHeads), g.HeadSize
	qkv := m.ParallelLinear("linear_qkv", nn.Projection{In: g.Width, Out: (g.Heads + 2*g.KVHeads) * size, Bias: g.QKVBias, Split: nn.Columns})
	var queryNorm, keyNorm nn.Layer
	if g.QKNorm {
		queryNorm, keyNorm = g.newNorm(m, "q_layernorm", size), g.newNorm(m, "k_layernorm", size)
	}
	return func(x *nn.Tensor) (query, key, value *nn.Tensor) {
		mixed := qkv.Forward(x)
		parts := mixed.View(mixed.ShapeWith(groups, -1)...).SplitSizes([]int{g.Heads / g.KVHeads * size, size, size}, -1)
		query, key, value = parts[0].Reshape(mixed.ShapeWith(-1, size)...), parts[1], parts[2]
		if g.QKNorm {
			query, key = queryNorm.Forward(query), keyNorm.Forward(key)
		}
		if legacy(m.State()) {
			key, value = repeated(key, query.Size(2)), repeated(value, query.Size(2))
		}
		if g.Positions > 0 {
			return query, key, value
		}
		// The attention kernels want keys and values laid out alike.
		return rotated(query), rotated(key), value.Contiguous()
	}
}

// latentProjection is MLASelfAttention's. The narrow vectors are computed from the rank's own tokens.
func (g GPT) latentProjection(m *nn.Module) projection {
	l := *g.Latent
	linear := func(name string, in, out int, split nn.Split) nn.Layer {
		return m.ParallelLinear(name, nn.Projection{In: in, Out: out, Split: split})
	}
	var queries func(*nn.Tensor) *nn.Tensor
	if features := g.Heads * (l.Plain + l.Rotated); l.QueryRank == 0 {
		queries = linear("linear_q_proj", g.Width, features, nn.Columns).Forward
	} else {
		queries = nn.Sequence(linear("linear_q_down_proj", g.Width, l.QueryRank, nn.Whole),
			g.newNorm(m, "q_layernorm", l.QueryRank), linear("linear_q_up_proj", l.QueryRank, features, nn.Columns))
	}
	compress := linear("linear_kv_down_proj", g.Width, l.KeyValueRank+l.Rotated, nn.Whole)
	expand := nn.Sequence(g.newNorm(m, "kv_layernorm", l.KeyValueRank), linear("linear_kv_up_proj", l.KeyValueRank, g.Heads*(l.Plain+l.ValueSize), nn.Columns))
	pieces := func(x *nn.Tensor, first, second int) []*nn.Tensor {
		return x.View(x.ShapeWith(-1, first+second)...).SplitSizes([]int{first, second}, -1)
	}
	return func(x *nn.Tensor) (query, key, value *nn.Tensor) {
		q := pieces(queries(x), l.Plain, l.Rotated)
		narrow := compress.Forward(x).SplitSizes([]int{l.KeyValueRank, l.Rotated}, -1)
		shared := rotated(narrow[1].Gathered(0).Unsqueeze(2))
		kv := pieces(expand(narrow[0]), l.Plain, l.ValueSize)
		query = nn.Cat(-1, q[0], rotated(q[1]))
		return query, nn.Cat(-1, kv[0], shared.Expand(kv[0].ShapeWith(l.Rotated)...)), kv[1].Contiguous()
	}
}

func (g GPT) newCore(attention *nn.Module, index int) func(query, key, value *nn.Tensor) *nn.Tensor {
	s, m := attention.State(), attention.Child("core_attention", CoreClass)
	var window *nn.Tensor
	if g.Windows != nil && g.Windows[index] > 0 && g.Windows[index] < s.Config().Seq*s.Config().Degrees().Contexts() && s.Config().Attention != "eager" {
		if !s.FlashAttention() && s.Config().Kernels != "te" {
			nn.Fail("under Megatron a sliding window needs kernels te, or attention flash2")
		}
		m.Vary(g.Windows[index])
		window = nn.Pattern{Window: g.Windows[index]}.Mask(s)
	}
	return func(query, key, value *nn.Tensor) *nn.Tensor {
		return nn.Call(m, query, func(query *nn.Tensor) *nn.Tensor {
			var heads *nn.Tensor
			first := func(x *nn.Tensor) *nn.Tensor {
				if legacy(s) { // which lays each sample's tokens side by side
					return x.Transpose(0, 1).Contiguous().Transpose(1, 2)
				}
				return x.Permute(1, 2, 0, 3)
			}
			if s.Config().Attention == "eager" {
				heads = g.storedScores(query, key, value).Permute(2, 0, 1, 3).Contiguous()
			} else {
				a := nn.Attention{Query: first(query), Key: first(key), Value: first(value), Mask: window, Dropout: g.AttentionDropout, Causal: true}
				heads = a.Forward().Permute(2, 0, 1, 3)
			}
			return heads.Reshape(query.Size(0), query.Size(1), -1)
		}, key, value)
	}
}

// storedScores is Megatron's own attention, and returns [batch, heads, length, head size].
func (g GPT) storedScores(query, key, value *nn.Tensor) *nn.Tensor {
	length, batch, heads := query.Size(0), query.Size(1), query.Size(2)
	matrices := func(x *nn.Tensor) *nn.Tensor {
		if groups := x.Size(2); groups < heads {
			x = x.Unsqueeze(3).Expand(length, batch, groups, heads/groups, x.Size(3))
		}
		return x.Reshape(length, batch*heads, -1).Transpose(0, 1)
	}
	weights := matrices(query).BMM(matrices(key).Transpose(1, 2)).CausalSoftmax().Dropout(g.AttentionDropout)
	return weights.BMM(matrices(value)).View(batch, heads, length, -1)
}
