package hf

import "github.com/stepcast/stepcast/internal/nn"

// cohere2 rotates only in the layers that have a window.
func cohere2(c config) *decoder {
	d := c.decoder(decoder{prefix: "Cohere2", vocabulary: 256000, width: 8192, mlpWidth: 22528, layers: 40, heads: 64, tied: true})
	d.readAttentionBias(c, false)
	d.rope.layers = d.readWindows(c, c.window(4096), not(everyNth(c.Size("sliding_window_pattern", 4))))
	d.rope.table, d.rope.rotate = pairedTable, inFloat(rotateNeighbours)
	d.norm, d.wiring, d.logits = cohereNorm, sideBySide, scaled
	return d
}

// cohereNorm is a layer norm without bias, written out in fp32.
func cohereNorm(parent *nn.Module, prefix, name string, width int) nn.Layer {
	m := parent.Child(name, prefix+"LayerNorm")
	weight := m.Parameter("weight", width)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		wide := x.Float()
		mean := wide.Mean(true, -1)
		variance := wide.Sub(mean).Pow(2).Mean(true, -1)
		unit := wide.Sub(mean).Mul(variance.AddScalar(rmsEpsilon).Rsqrt())
		nn.Keep(wide)
		return weight.Float().Mul(unit).To(x.DType())
	})
}
