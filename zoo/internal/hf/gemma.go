package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

func gemma(c config) *decoder {
	return c.gemma(decoder{prefix: "Gemma", vocabulary: 256000, width: 3072, mlpWidth: 24576, layers: 28, heads: 16, kvHeads: 16}, "hidden_act")
}

func gemma2(c config) *decoder {
	d := c.gemma(decoder{prefix: "Gemma2", vocabulary: 256000, width: 2304, mlpWidth: 9216, layers: 26, heads: 8, kvHeads: 4}, "hidden_activation")
	d.wiring = normsAround
	d.readWindows(c, c.window(4096), not(everyNth(2)))
	if d.style.capsScores = !c.Null("attn_logit_softcapping"); !c.Null("final_logit_softcapping") {
		d.logits = softCap
	}
	return d
}

func gemma3Text(c config) *decoder {
	d := c.gemma(decoder{
		prefix: "Gemma3", modelClass: "Gemma3TextModel", vocabulary: 262208, width: 2304, mlpWidth: 9216, layers: 26, heads: 8, kvHeads: 4,
	}, "hidden_activation")
	d.wiring, d.projections, d.rope.perWindow, d.rope.legacyPerLayer = normsAround, lateNormedProjections, true, false
	d.readWindows(c, c.window(4096), not(everyNth(c.Size("sliding_window_pattern", 6))))
	d.masked = c.Flag("use_bidirectional_attention", false)
	if c.Value("final_logit_softcapping") != nil {
		d.logits = softCap
	}
	return d
}

func (c config) gemma(defaults decoder, activationKey string) *decoder {
	defaults.headSize, defaults.tied = 256, true
	d := c.decoder(defaults)
	d.activation = c.activation(activationKey, "gelu_pytorch_tanh")
	d.readAttentionBias(c, false)
	d.bidirectional = d.bidirectional || c.Flag("use_bidirectional_attention", false)
	d.norm, d.embeddings, d.rope.legacyPerLayer = rmsNorm(gemmaNorm), scaledEmbeddings, true
	return d
}

// scaledEmbeddings multiplies the embeddings by the root of the width.
func scaledEmbeddings(model *nn.Module, d *decoder) (nn.Layer, *nn.Tensor) {
	s := model.State()
	if legacy(s) {
		embed, weight := plainEmbeddings(model, d)
		return model.Layer(func(ids *nn.Tensor) *nn.Tensor {
			x := embed.Forward(ids)
			return x.Mul(s.HostScalar(x.DType()))
		}), weight
	}
	m := model.Child("embed_tokens", d.prefix+"TextScaledWordEmbedding")
	weight := m.Parameter("weight", d.vocabulary, d.width)
	scale := m.TransientBuffer("embed_scale", graph.Float32)
	return m.Layer(func(ids *nn.Tensor) *nn.Tensor { return nn.Embedding(weight, ids).Mul(scale.To(weight.DType())) }), weight
}
