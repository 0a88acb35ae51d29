package hf

var qwenSizes = decoder{vocabulary: 151936, width: 4096, mlpWidth: 22016, layers: 32, heads: 32, kvHeads: 32}

func qwen2(c config) *decoder {
	defaults := qwenSizes
	defaults.prefix, defaults.qkvBias = "Qwen2", true
	return c.qwen(defaults, 28)
}

func qwen3(c config) *decoder {
	defaults := qwenSizes
	defaults.prefix, defaults.headSize = "Qwen3", 128
	d := c.qwen(defaults, 28)
	d.readAttentionBias(c, false)
	d.projections = normedProjections("_norm")
	return d
}

// qwen reads a decoder whose window, if it has one, starts after fullLayers.
func (c config) qwen(defaults decoder, fullLayers int) *decoder {
	d := c.decoder(defaults)
	fullLayers = c.Index("max_window_layers", fullLayers)
	d.readWindows(c, c.qwenWindow(), func(layer int) bool { return layer >= fullLayers })
	return d
}

func (c config) qwenWindow() int {
	if !c.Flag("use_sliding_window", false) {
		return 0
	}
	return c.window(4096)
}

func qwen2MoE(c config) *decoder {
	d := c.decoder(decoder{prefix: "Qwen2Moe", vocabulary: 151936, width: 2048, mlpWidth: 5632, layers: 24, heads: 16, kvHeads: 16})
	d.qkvBias = c.Flag("qkv_bias", true)
	windowed := c.Index("max_window_layers", 28)
	d.readWindows(c, c.qwenWindow(), func(layer int) bool { return layer%2 == 0 && layer < windowed })
	experts := c.qwenMixture(mixture{experts: 60, perToken: 4, width: 1408, shared: 5632}, false)
	d.mlp = either(c.sparseLayers(), experts.gatedSharedBlock, gatedMLP)
	return d
}

func qwen3MoE(c config) *decoder {
	d := c.decoder(decoder{prefix: "Qwen3Moe", vocabulary: 151936, width: 2048, mlpWidth: 6144, layers: 24, heads: 32, kvHeads: 4})
	d.readAttentionBias(c, false)
	d.setWindow(c.qwenWindow())
	d.projections = normedProjections("_norm")
	d.mlp = either(c.sparseLayers(), c.qwenMixture(mixture{experts: 128, perToken: 8, width: 768}, false).block, gatedMLP)
	return d
}

func (c config) qwenMixture(defaults mixture, normalise bool) mixture {
	e := c.mixture(defaults)
	e.width, e.router = c.Size("moe_intermediate_size", e.width), softmaxRouter{normalise: c.Flag("norm_topk_prob", normalise)}.new
	if e.shared > 0 {
		e.shared = c.Size("shared_expert_intermediate_size", e.shared)
	}
	return e
}

// sparseLayers picks the layers that have experts.
func (c config) sparseLayers() func(layer int) bool {
	dense, due := c.listedLayers("mlp_only_layers", noLayer), everyNth(c.Size("decoder_sparse_step", 1))
	return func(layer int) bool { return due(layer) && !dense(layer) }
}
