package hf

import "github.com/stepcast/stepcast/internal/nn"

func llama(c config) *decoder { return c.llama("Llama") }

func (c config) llama(prefix string) *decoder {
	d := c.decoder(decoder{prefix: prefix, vocabulary: 32000, width: 4096, mlpWidth: 11008, layers: 32, heads: 32})
	if c.Value("head_dim") == nil { // of the relatives, only Llama insists
		c.Quotient("hidden_size", d.width, "num_attention_heads", d.heads)
	}
	d.readAttentionBias(c, false)
	d.mlpBias = c.Flag("mlp_bias", false)
	return d
}

// mistral follows layer_types, for which the auto classes load the config as Ministral's.
func mistral(c config) *decoder {
	d := c.mistral("Mistral", 4096)
	window := d.windows[0]
	d.setWindow(0)
	d.readWindows(c, window, not(noLayer))
	return d
}

func mixtral(c config) *decoder {
	d := c.mistral("Mixtral", 0)
	d.mlp = c.mixture(mixture{
		experts: 8, perToken: 2, width: d.mlpWidth, jitter: c.Probability("router_jitter_noise", 0) > 0,
		router: softmaxRouter{normalise: true, floatWeights: true}.new,
	}).block
	return d
}

func (c config) mistral(prefix string, window int) *decoder {
	d := c.decoder(decoder{prefix: prefix, vocabulary: 32000, width: 4096, mlpWidth: 14336, layers: 32, heads: 32, kvHeads: 8})
	d.rope.legacyPerLayer = true
	d.setWindow(c.window(window))
	return d
}

// granite multiplies its embeddings, each block's output and its logits by constants.
func granite(c config) *decoder {
	d := c.llama("Granite")
	d.embeddings, d.wiring = embeddingsThen(scaled), normsBeforeThen(scaled)
	d.logits = func(x *nn.Tensor) *nn.Tensor { return x.DivScalar(1) }
	return d
}

func smolLM3(c config) *decoder {
	d := c.decoder(decoder{prefix: "SmolLM3", vocabulary: 128256, width: 2048, mlpWidth: 11008, layers: 36, heads: 16, kvHeads: 4, tied: true})
	d.readAttentionBias(c, false)
	d.mlpBias, d.rope.layers = c.Flag("mlp_bias", false), c.rotatedLayers(d.layers)
	slides := c.Flag("use_sliding_window", false)
	d.readWindows(c, c.window(0), func(layer int) bool { return slides && !d.rope.layers(layer) })
	return d
}

func starcoder2(c config) *decoder {
	d := c.decoder(decoder{prefix: "Starcoder2", vocabulary: 49152, width: 3072, mlpWidth: 12288, layers: 30, heads: 24, kvHeads: 2, tied: true})
	d.activation = c.activation("hidden_act", "gelu_pytorch_tanh")
	d.mlpBias = c.Flag("use_bias", true)
	d.qkvBias, d.outBias = d.mlpBias, d.mlpBias
	d.setWindow(c.window(0))
	d.norm, d.mlp = layerNorm, ungatedMLP("c_fc", "c_proj")
	d.embeddings = embeddingsThen(dropout(c.Probability("embedding_dropout", 0)))
	d.wiring = normsBeforeThen(dropout(c.Probability("residual_dropout", 0)))
	return d
}
