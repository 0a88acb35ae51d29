package diffusion

import "github.com/stepcast/stepcast/internal/nn"

// streams are the image's and the text's tokens in a multimodal transformer.
type streams struct{ image, text *nn.Tensor }

// jointLayer makes forward the module's forward method. others are its further arguments.
func jointLayer(m *nn.Module, x streams, forward func(streams) streams, others ...*nn.Tensor) streams {
	return nn.Call(m, x.image, func(image *nn.Tensor) streams { return forward(streams{image, x.text}) }, append(others, x.text)...)
}

// jointBlock is jointLayer for a layer of a stack.
func jointBlock(m *nn.Module, x streams, forward func(streams) streams, others ...*nn.Tensor) streams {
	out := nn.JointBlock(m, nn.Pair{x.image, x.text}, func(x nn.Pair) nn.Pair {
		out := jointLayer(m, streams{x[0], x[1]}, forward, others...)
		return nn.Pair{out.image, out.text}
	}, others...)
	return streams{out[0], out[1]}
}

// newCondition creates the module that embeds and adds timesteps and pooled text.
func newCondition(root *nn.Module, pooledWidth, width int) conditioned {
	const waves = 256
	m := root.Child("time_text_embed", "CombinedTimestepTextProjEmbeddings")
	encodeTime := sinusoids(m, waves)
	embedTime := embedder(m.Child("timestep_embedder", "TimestepEmbedding"), "act", waves, width)
	embedText := embedder(m.Child("text_embedder", "PixArtAlphaTextProjection"), "act_1", pooledWidth, width)
	return conditionedLayer(m, func(timesteps, pooled *nn.Tensor) *nn.Tensor {
		return embedTime.Forward(encodeTime.Forward(timesteps).To(pooled.DType())).Add(embedText.Forward(pooled))
	})
}

// plainNorm creates a layer norm without weights.
func plainNorm(parent *nn.Module, name string) nn.Layer {
	return parent.Child(name, "LayerNorm").Layer(func(x *nn.Tensor) *nn.Tensor { return x.LayerNorm(nil, nil) })
}

// modulate scales and shifts each sample's tokens.
func modulate(x, shift, scale *nn.Tensor) *nn.Tensor {
	return x.Mul(scale.Index(nn.All, nn.NewAxis).AddInt(1)).Add(shift.Index(nn.All, nn.NewAxis))
}

// modulated is a stream after an adaptive norm, with the vectors that steer the
// rest of its block. A block with one branch has only gate.
type modulated struct{ normed, gate, mlpShift, mlpScale, mlpGate *nn.Tensor }

type adaptiveNorm func(x, condition *nn.Tensor) modulated

// newAdaptiveNorm creates the norm of a block with one or two gated branches.
func newAdaptiveNorm(m *nn.Module, width, branches int) adaptiveNorm {
	vectors := 3 * branches // a shift, a scale and a gate
	activation, project, norm := silu(m, "silu"), m.Linear("linear", width, vectors*width, true), plainNorm(m, "norm")
	return func(x, condition *nn.Tensor) modulated {
		return nn.Call(m, x, func(x *nn.Tensor) modulated {
			v := append(project.Forward(activation.Forward(condition)).Chunk(vectors, 1), nil, nil, nil)
			return modulated{modulate(norm.Forward(x), v[0], v[1]), v[2], v[3], v[4], v[5]}
		}, condition)
	}
}

func newStreamNorm(block *nn.Module, name string, width int) adaptiveNorm {
	return newAdaptiveNorm(block.Child(name, "AdaLayerNormZero"), width, 2)
}

// newFinalNorm creates an adaptive norm that has no branch to gate.
func newFinalNorm(parent *nn.Module, name string, width int) conditioned {
	m := parent.Child(name, "AdaLayerNormContinuous")
	activation, project, norm := silu(m, "silu"), m.Linear("linear", width, 2*width, true), plainNorm(m, "norm")
	return conditionedLayer(m, func(x, condition *nn.Tensor) *nn.Tensor {
		v := project.Forward(activation.Forward(condition).To(x.DType())).Chunk(2, 1)
		return norm.Forward(x).Mul(v[0].AddInt(1).Index(nn.All, nn.NewAxis, nn.All)).Add(v[1].Index(nn.All, nn.NewAxis, nn.All))
	})
}

// streamMLP is what one stream runs after the joint attention.
type streamMLP struct{ norm, mlp nn.Layer }

func newStreamMLP(block *nn.Module, suffix string, width int) streamMLP {
	return streamMLP{plainNorm(block, "norm2"+suffix), feedForward(block, "ff"+suffix, width, approximateGELU)}
}

// branches adds the gated attention to x and runs the MLP on the sum, which it
// returns with the MLP's result and what Python's variables hold until the block ends.
func (l streamMLP) branches(x, attended *nn.Tensor, m modulated) (sum, fed *nn.Tensor, held []*nn.Tensor) {
	attended = m.gate.Unsqueeze(1).Mul(attended)
	sum = x.Add(attended)
	normed := m.normed
	rebind(&normed, l.norm.Forward(sum))
	rebind(&normed, modulate(normed, m.mlpShift, m.mlpScale))
	return sum, l.mlp.Forward(normed), []*nn.Tensor{attended, normed, m.gate}
}

// forwardImage finishes a block for the image, and returns what stays in memory until its end.
func (l streamMLP) forwardImage(x, attended *nn.Tensor, m modulated) (out *nn.Tensor, held []*nn.Tensor) {
	x, fed, held := l.branches(x, attended, m)
	fed = m.mlpGate.Unsqueeze(1).Mul(fed)
	out = x.Add(fed)
	return out, append(held, fed, out)
}

// forwardText is forwardImage, except that the MLP's result stays as it was before its gate.
func (l streamMLP) forwardText(x, attended *nn.Tensor, m modulated) (out *nn.Tensor, held []*nn.Tensor) {
	x, fed, held := l.branches(x, attended, m)
	return x.Add(m.mlpGate.Unsqueeze(1).Mul(fed)), append(held, fed)
}
