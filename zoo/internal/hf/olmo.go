package hf

func olmo2(c config) *decoder { return c.olmo("Olmo2") }

func olmo3(c config) *decoder {
	d := c.olmo("Olmo3")
	d.readWindows(c, c.window(4096), not(everyNth(4)))
	d.rope.perWindow = true
	return d
}

func (c config) olmo(prefix string) *decoder {
	d := c.decoder(decoder{prefix: prefix, vocabulary: 50304, width: 4096, mlpWidth: 11008, layers: 32, heads: 32})
	d.readAttentionBias(c, false)
	d.norm, d.wiring, d.projections = rmsNorm(olmoNorm), normsAfter, wideNormedProjections
	d.rope.table, d.rope.rotate = floatTable, rotateThenCast
	return d
}

func olmoE(c config) *decoder {
	d := c.decoder(decoder{prefix: "Olmoe", vocabulary: 50304, width: 2048, mlpWidth: 2048, layers: 16, heads: 16})
	d.readAttentionBias(c, false)
	if c.Value("clip_qkv") != nil {
		c.Unmodelled("clip_qkv", "clip_qkv is not modelled")
	}
	d.projections = wideNormedProjections
	d.mlp = c.mixture(mixture{
		experts: 64, perToken: 8, width: d.mlpWidth, router: softmaxRouter{normalise: c.Flag("norm_topk_prob", false)}.new,
	}).block
	return d
}
