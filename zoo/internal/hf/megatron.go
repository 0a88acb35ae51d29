package hf

import (
	"maps"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/megatron"
)

// megatronShapes reads the families whose layers Megatron's GPTModel has too.
var megatronShapes = map[string]func(config) megatron.GPT{
	"gpt2":    megatronGPT2,
	"llama":   func(c config) megatron.GPT { return llama(c).inMegatron() },
	"mistral": func(c config) megatron.GPT { return mistral(c).inMegatron() },
	"qwen2":   func(c config) megatron.GPT { return qwen2(c).inMegatron() },
	"qwen3": func(c config) megatron.GPT {
		g := qwen3(c).inMegatron()
		g.QKNorm = true
		return g
	},
	"mixtral": func(c config) megatron.GPT {
		g := mixtral(c).inMegatron()
		g.Experts = c.mixture(mixture{experts: 8, perToken: 2, width: g.MLPWidth}).inMegatron(not(noLayer))
		return g
	},
	"qwen3_moe": func(c config) megatron.GPT {
		g := qwen3MoE(c).inMegatron()
		g.QKNorm, g.Experts = true, c.qwenMixture(mixture{experts: 128, perToken: 8, width: 768}, false).inMegatron(c.sparseLayers())
		return g
	},
	"deepseek_v2": func(c config) megatron.GPT {
		g := deepseekV2(c).inMegatron()
		g.Latent, g.Experts = c.megatronLatent(), c.deepseekMixture(mixture{experts: 64, perToken: 6, width: 1407}, 2).inMegatron(c.afterDenseLayers(0))
		return g
	},
	"deepseek_v3": func(c config) megatron.GPT {
		g := deepseekV3(c).inMegatron()
		g.Latent, g.Experts = c.megatronLatent(), c.deepseekMixture(mixture{experts: 256, perToken: 8, width: 2048}, 1).inMegatron(c.afterDenseLayers(3))
		return g
	},
}

// inMegatron returns the definition of a config's model under that framework. Parse has
// read the same keys, and found no fault.
func inMegatron(name string, text []byte, modelType, step string) func(*nn.State) func() *nn.Tensor {
	read := megatronShapes[modelType]
	c, err := readConfig(name, text)
	if read == nil || step != "causal-lm" || err != nil {
		return func(*nn.State) func() *nn.Tensor {
			nn.Fail("framework megatron is modelled only for causal language models of the types %s", strings.Join(slices.Sorted(maps.Keys(megatronShapes)), ", "))
			return nil
		}
	}
	return read(c).Define
}

func (d *decoder) inMegatron() megatron.GPT {
	return megatron.GPT{
		Vocabulary: d.vocabulary, Width: d.width, MLPWidth: d.mlpWidth, Layers: d.layers, Heads: d.heads, KVHeads: d.kvHeads, HeadSize: d.headSize,
		Windows: d.windows, QKVBias: d.qkvBias, OutBias: d.outBias, MLPBias: d.mlpBias, Tied: d.tied, AttentionDropout: d.attentionDropout,
	}
}

func (e mixture) inMegatron(in func(layer int) bool) *megatron.Experts {
	return &megatron.Experts{Count: e.experts, PerToken: e.perToken, Width: e.width, Shared: e.shared, In: in}
}

func (c config) megatronLatent() *megatron.Latent {
	l := c.latent()
	return &megatron.Latent{QueryRank: l.queryRank, KeyValueRank: l.keyValueRank, Plain: l.plain, Rotated: l.rotated, ValueSize: l.valueSize}
}

func megatronGPT2(c config) megatron.GPT {
	g := c.gpt2()
	heads := g.width / g.headSize
	return megatron.GPT{
		Vocabulary: g.vocabulary, Width: g.width, MLPWidth: g.mlpWidth, Layers: g.layers, Heads: heads, KVHeads: heads, HeadSize: g.headSize,
		Positions: g.positions, QKVBias: true, OutBias: true, MLPBias: true, Tied: c.Flag("tie_word_embeddings", true),
		HiddenDropout: g.residualDropout, AttentionDropout: g.attentionDropout,
	}
}
