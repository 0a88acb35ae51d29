package vision

import (
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

// ConvNeXt holds the sizes of each stage of timm's ConvNeXt.
type ConvNeXt struct {
	Depths, Widths [4]int
	First          bool // V1 scales each block's output by channel, where V2 has a response norm
	WholeBlocks    bool // checkpointing wraps the blocks, as timm's does, and not only their MLPs
}

// ConvNeXtHuge returns the sizes of convnextv2_huge.
func ConvNeXtHuge() ConvNeXt {
	return ConvNeXt{Depths: [4]int{3, 3, 27, 3}, Widths: [4]int{352, 704, 1408, 2816}}
}

// Model returns the workload.
func (c ConvNeXt) Model() spec.Model {
	class, checkpoint := "convnextv2_huge", "GlobalResponseNormMlp"
	if c.First {
		class = "convnext_tiny"
	}
	if c.WholeBlocks {
		checkpoint = "ConvNeXtBlock"
	}
	model := classifier(spec.Network{
		Library: "timm", Class: class, Config: map[string]any{"depths": c.Depths, "dims": c.Widths, "num_classes": classes},
	}, checkpoint, c.define)
	model.Unused = append(model.Unused, "attention")
	return model
}

func (c ConvNeXt) define(s *nn.State) nn.Layer {
	const patch, stride = 4, 32 // the stem divides the side by 4, and three stages halve it
	if image := s.Config().Image; image < stride {
		nn.Fail("image must be at least %d, not %d", stride, image)
	}
	m := s.Root("ConvNeXt")
	stem := m.Child("stem", "Sequential")
	return m.Sequential(
		stem.Sequential(
			stem.Conv2d("0", nn.Conv{In: colors, Out: c.Widths[0], Kernel: patch, Stride: patch, Bias: true}),
			channelNorm(stem, "1", c.Widths[0])),
		sequence(m, "stages", len(c.Widths), c.newStage),
		convNeXtHead(m, c.Widths[len(c.Widths)-1]))
}

func (c ConvNeXt) newStage(stages *nn.Module, name string, i int) nn.Layer {
	m, width := stages.Child(name, "ConvNeXtStage"), c.Widths[i]
	var layers []nn.Layer
	if i > 0 {
		down := m.Child("downsample", "Sequential")
		layers = append(layers, down.Sequential(
			channelNorm(down, "0", c.Widths[i-1]),
			down.Conv2d("1", nn.Conv{In: c.Widths[i-1], Out: width, Kernel: 2, Stride: 2, Bias: true})))
	}
	blocks := sequence(m, "blocks", c.Depths[i], func(blocks *nn.Module, name string, _ int) nn.Layer {
		return c.newBlock(blocks, name, width)
	})
	return m.Sequential(append(layers, blocks)...)
}

func (c ConvNeXt) newBlock(blocks *nn.Module, name string, width int) nn.Layer {
	m := blocks.Child(name, "ConvNeXtBlock")
	depthwise := m.Conv2d("conv_dw", nn.Conv{In: width, Out: width, Kernel: 7, Padding: 3, Groups: width, Bias: true})
	norm := m.LayerNorm("norm", width)
	if c.First {
		mlp, scale := newMLP(m, width, mlpRatio*width), m.Parameter("gamma", width)
		return m.Block(func(x *nn.Tensor) *nn.Tensor {
			return mlp.Forward(norm.Forward(depthwise.Forward(x).Permute(0, 2, 3, 1))).Permute(0, 3, 1, 2).Mul(scale.Reshape(1, -1, 1, 1)).Add(x)
		})
	}
	f, hidden := m.Child("mlp", "GlobalResponseNormMlp"), mlpRatio*width
	mlp := f.Sequential(f.Linear("fc1", width, hidden, true), gelu(f), responseNorm(f, hidden), f.Linear("fc2", hidden, width, true))
	return m.Block(func(x *nn.Tensor) *nn.Tensor {
		return mlp.Forward(norm.Forward(depthwise.Forward(x).Permute(0, 2, 3, 1))).Permute(0, 3, 1, 2).Add(x)
	})
}

// responseNorm scales each channel by its norm over the image, relative to the other channels'.
func responseNorm(mlp *nn.Module, width int) nn.Layer {
	const epsilon = 1e-6
	m := mlp.Child("grn", "GlobalResponseNorm")
	weight, bias := m.Parameter("weight", width), m.Parameter("bias", width)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		norms := x.Norm(true, 1, 2)
		relative := norms.Div(norms.Mean(true, -1).AddScalar(epsilon))
		defer nn.Keep(norms, relative)
		return x.Add(bias.View(1, 1, 1, -1).AddCMul(weight.View(1, 1, 1, -1), x.Mul(relative)))
	})
}

// channelNorm is a layer norm over the channels of an image. Its result is channels-last.
func channelNorm(parent *nn.Module, name string, width int) nn.Layer {
	m := parent.Child(name, "LayerNorm2d")
	weight, bias := m.Parameter("weight", width), m.Parameter("bias", width)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		return x.Permute(0, 2, 3, 1).LayerNorm(weight, bias).Permute(0, 3, 1, 2)
	})
}

func convNeXtHead(root *nn.Module, width int) nn.Layer {
	m := root.Child("head", "NormMlpClassifierHead")
	pool := m.Child("global_pool", "SelectAdaptivePool2d")
	return m.Sequential(
		pool.Sequential(averagePool(pool, "pool")),
		channelNorm(m, "norm", width),
		m.Child("flatten", "Flatten").Layer(func(x *nn.Tensor) *nn.Tensor { return x.Flatten(1) }),
		m.Linear("fc", width, classes, true))
}
