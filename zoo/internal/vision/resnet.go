package vision

import (
	"cmp"
	"strconv"

	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

// ResNet describes one of torchvision's or timm's residual networks, which are version 1.5:
// a bottleneck strides in its 3×3 convolution.
type ResNet struct {
	Name       string // of its constructor in the library
	Depths     [4]int
	Bottleneck bool
	// A bottleneck's middle has Groups of GroupWidth channels in the first stage. Zero is 1 of 64.
	Groups, GroupWidth int
	Timm               bool
}

// ResNet18 returns the sizes of resnet18.
func ResNet18() ResNet { return ResNet{Name: "resnet18", Depths: [4]int{2, 2, 2, 2}} }

// ResNet50 returns the sizes of resnet50.
func ResNet50() ResNet { return ResNet{Name: "resnet50", Depths: [4]int{3, 4, 6, 3}, Bottleneck: true} }

// ResNet152 returns the sizes of resnet152.
func ResNet152() ResNet {
	return ResNet{Name: "resnet152", Depths: [4]int{3, 8, 36, 3}, Bottleneck: true}
}

const (
	stemWidth           = 64
	bottleneckExpansion = 4
)

// Model returns the workload.
func (r ResNet) Model() spec.Model {
	network := spec.Network{Library: "torchvision", Class: r.Name}
	if r.Timm {
		network.Library = "timm"
	}
	model := classifier(network, r.blockClass(), r.define)
	model.Unused, model.WeightDecay = append(model.Unused, "attention"), spec.WeightDecay
	return model
}

func (r ResNet) blockClass() string {
	if r.Bottleneck {
		return "Bottleneck"
	}
	return "BasicBlock"
}

func (r ResNet) define(s *nn.State) nn.Layer {
	m := s.Root("ResNet")
	layers := []nn.Layer{
		m.Conv2d("conv1", nn.Conv{In: colors, Out: stemWidth, Kernel: 7, Stride: 2, Padding: 3}),
		m.BatchNorm2d("bn1", stemWidth),
		relu(m),
		m.Child("maxpool", "MaxPool2d").Layer(func(x *nn.Tensor) *nn.Tensor { return x.MaxPool2d(3, 2, 1) }),
	}
	channels := stemWidth
	for stage, depth := range r.Depths {
		layers = append(layers, sequence(m, "layer"+strconv.Itoa(stage+1), depth, func(layer *nn.Module, name string, i int) nn.Layer {
			stride := 1
			if stage > 0 && i == 0 {
				stride = 2
			}
			branch := r.branch(channels, stemWidth<<stage, stride)
			channels = branch[len(branch)-1].Out
			return residualBlock(layer.Child(name, r.blockClass()), branch, stride)
		}))
	}
	pool, head := averagePool(m, "avgpool"), m.Linear("fc", channels, classes, true)
	features := nn.Sequence(append(layers, pool)...)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor { return head.Forward(features(x).Flatten(1)) })
}

// branch returns the convolutions of one block.
func (r ResNet) branch(in, width, stride int) []nn.Conv {
	if r.Bottleneck {
		middle := width / stemWidth * cmp.Or(r.Groups*r.GroupWidth, stemWidth)
		return []nn.Conv{
			{In: in, Out: middle, Kernel: 1},
			{In: middle, Out: middle, Kernel: 3, Stride: stride, Padding: 1, Groups: r.Groups},
			{In: middle, Out: bottleneckExpansion * width, Kernel: 1},
		}
	}
	return []nn.Conv{{In: in, Out: width, Kernel: 3, Stride: stride, Padding: 1}, {In: width, Out: width, Kernel: 3, Padding: 1}}
}

func residualBlock(m *nn.Module, branch []nn.Conv, stride int) nn.Layer {
	convs, norms := make([]nn.Layer, len(branch)), make([]nn.Layer, len(branch))
	for i, c := range branch {
		convs[i], norms[i] = m.Conv2d("conv"+strconv.Itoa(i+1), c), m.BatchNorm2d("bn"+strconv.Itoa(i+1), c.Out)
	}
	m.Vary(stride)
	activation := relu(m)
	var downsample nn.Layer
	if in, out := branch[0].In, branch[len(branch)-1].Out; stride != 1 || in != out {
		d := m.Child("downsample", "Sequential")
		downsample = d.Sequential(d.Conv2d("0", nn.Conv{In: in, Out: out, Kernel: 1, Stride: stride}), d.BatchNorm2d("1", out))
	}
	return m.Block(func(x *nn.Tensor) *nn.Tensor {
		out := x
		for i := range branch {
			if i > 0 {
				out = activation.Forward(out)
			}
			out = norms[i].Forward(convs[i].Forward(out))
		}
		if downsample != nil {
			x = downsample.Forward(x)
		}
		defer nn.Keep(x)
		return activation.Forward(out.AddInPlace(x))
	})
}

func relu(parent *nn.Module) nn.Layer {
	return parent.Child("relu", "ReLU").Layer((*nn.Tensor).ReLUInPlace)
}
