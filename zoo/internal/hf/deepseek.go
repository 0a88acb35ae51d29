package hf

import "github.com/stepcast/stepcast/internal/nn"

func deepseekV2(c config) *decoder {
	d := c.latentDecoder(decoder{prefix: "DeepseekV2", vocabulary: 102400, width: 4096, mlpWidth: 11008, layers: 32, heads: 32})
	d.mlpBias = c.Flag("mlp_bias", false)
	d.rope.table, d.rope.rotate = complexTable, rotateComplex
	e, router := c.deepseekMixture(mixture{experts: 64, perToken: 6, width: 1407}, 2), groupRouter{}
	switch method := c.Text("topk_method", "greedy"); method {
	case "greedy":
	case "group_limited_greedy":
		router = groupRouter{groups: 1, chosen: 1}.readGroups(c, e)
	default:
		c.Fail("topk_method", "topk_method must be greedy or group_limited_greedy, not %q", method)
	}
	e.router = router.new
	d.mlp = either(c.afterDenseLayers(0), e.sharedBlock("DeepseekV2Moe"), gatedMLP)
	return d
}

func deepseekV3(c config) *decoder {
	d := c.latentDecoder(decoder{prefix: "DeepseekV3", vocabulary: 129280, width: 7168, mlpWidth: 18432, layers: 61, heads: 128})
	if c.Flag("rope_interleave", true) {
		d.rope.rotate = rotateInterleaved
	}
	e := c.deepseekMixture(mixture{experts: 256, perToken: 8, width: 2048}, 1)
	e.router = groupRouter{groups: 8, chosen: 4, sigmoid: true, normalise: c.Flag("norm_topk_prob", true)}.readGroups(c, e).new
	d.mlp = either(c.afterDenseLayers(3), e.sharedBlock("DeepseekV3MoE"), gatedMLP)
	return d
}

// glm4MoE has DeepSeek V3's experts behind ordinary attention.
func glm4MoE(c config) *decoder {
	d := c.decoder(decoder{prefix: "Glm4Moe", vocabulary: 151552, width: 4096, mlpWidth: 10944, layers: 46, heads: 96, kvHeads: 8})
	d.qkvBias = c.Flag("attention_bias", false)
	d.rope.readPartial(c, 0.5)
	if c.Flag("use_qk_norm", false) {
		d.projections = lateNormedProjections
	}
	e := c.deepseekMixture(mixture{experts: 128, perToken: 8, width: 1408}, 1)
	e.router = groupRouter{groups: 1, chosen: 1, sigmoid: true, normalise: c.Flag("norm_topk_prob", true)}.readGroups(c, e).new
	d.mlp = either(c.afterDenseLayers(1), e.sharedBlock("Glm4MoeMoE"), gatedMLP)
	return d
}

func (c config) deepseekMixture(defaults mixture, sharedExperts int) mixture {
	e := c.mixture(defaults)
	e.width = c.Size("moe_intermediate_size", e.width)
	e.shared = e.width * c.Layers("n_shared_experts", sharedExperts)
	return e
}

func (c config) afterDenseLayers(fallback int) func(layer int) bool {
	dense := c.Index("first_k_dense_replace", fallback)
	return func(layer int) bool { return layer >= dense }
}

// latent is multi-head latent attention: keys and values come from one narrow vector for
// each token, and all heads share the rotated part of the key.
type latent struct {
	queryRank, keyValueRank   int // a query rank of 0 means one plain projection
	plain, rotated, valueSize int // the features of a head
}

func (c config) latent() latent {
	return latent{
		queryRank: c.Optional("q_lora_rank", 1536), keyValueRank: c.Size("kv_lora_rank", 512),
		plain: c.Size("qk_nope_head_dim", 128), rotated: c.Size("qk_rope_head_dim", 64), valueSize: c.Size("v_head_dim", 128),
	}
}

func (c config) latentDecoder(defaults decoder) *decoder {
	l := c.latent()
	if l.rotated%2 != 0 {
		c.Fail("qk_rope_head_dim", "rotary embeddings need an even qk_rope_head_dim, not %d", l.rotated)
	}
	defaults.headSize = l.rotated
	d := c.decoder(defaults)
	d.readAttentionBias(c, false)
	d.kvHeads, d.rope.width, d.rope.legacyPerLayer, d.mixer = d.heads, l.rotated, false, l.attention
	return d
}

func (l latent) queries(m *nn.Module, d *decoder) function {
	out := d.heads * (l.plain + l.rotated)
	if l.queryRank == 0 {
		return m.SplitLinear("q_proj", d.width, out, false, nn.Columns).Forward
	}
	return nn.Sequence(
		m.Linear("q_a_proj", d.width, l.queryRank, d.qkvBias), d.newNorm(m, "q_a_layernorm", l.queryRank),
		m.SplitLinear("q_b_proj", l.queryRank, out, false, nn.Columns),
	)
}

func (l latent) attention(layer *nn.Module, d *decoder, _ int) mixer {
	m := d.attentionModule(layer)
	queries, compress := l.queries(m, d), m.Linear("kv_a_proj_with_mqa", d.width, l.keyValueRank+l.rotated, d.qkvBias)
	norm := d.newNorm(m, "kv_a_layernorm", l.keyValueRank)
	expand := m.SplitLinear("kv_b_proj", l.keyValueRank, d.heads*(l.plain+l.valueSize), false, nn.Columns)
	out := m.SplitLinear("o_proj", d.heads*l.valueSize, d.width, d.outBias, nn.Rows)
	return func(x *nn.Tensor, p pass) attended {
		return nn.Call(m, x, func(x *nn.Tensor) attended {
			batch, length := x.Size(0), x.Size(1)
			query := splitHeads(queries(x), l.plain+l.rotated).SplitSizes([]int{l.plain, l.rotated}, -1)
			narrow := compress.Forward(x).SplitSizes([]int{l.keyValueRank, l.rotated}, -1)
			vector := norm.Forward(narrow[0]).View(batch, 1, length, -1)
			rotatedQuery, rotatedKey := d.rope.apply(p.rotary, query[1], narrow[1].View(batch, 1, length, -1))
			vector, rotatedKey = p.cache.update(vector, rotatedKey)
			defer nn.Keep(query[0], narrow[0], vector, rotatedQuery, rotatedKey)
			h := heads{query: nn.Cat(-1, query[0], rotatedQuery)}
			wide := expand.Forward(vector).View(batch, length, -1, l.plain+l.valueSize).Transpose(1, 2).SplitSizes([]int{l.plain, l.valueSize}, -1)
			key := x.State().Empty(wide[0].DType(), wide[0].ShapeWith(l.plain+l.rotated)...).Assign(-1, 0, wide[0])
			h.key, h.value = key.Assign(-1, l.plain, rotatedKey.Replicated().Expand(key.ShapeWith(l.rotated)...)), wide[1]
			return d.attend(h, p, projections{out: out})
		}, p.tensors()...)
	}
}
