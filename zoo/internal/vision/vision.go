// Package vision defines the image classifiers of timm and torchvision. Modules
// that dispatch nothing, such as Identity and a Dropout of 0, are left out.
package vision

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

const (
	colors  = 3
	classes = 1000 // ImageNet's
)

// classifier trains a network on images against class indices.
func classifier(network spec.Network, block string, define func(s *nn.State) nn.Layer) spec.Model {
	return spec.Model{
		Step: "image-classification", Networks: []spec.Network{network}, Checkpoint: []string{block},
		Unused: []string{"seq", "kv_cache", "transformers"},
		Define: func(s *nn.State) func() *nn.Tensor {
			model, images := define(s), s.Images(colors, s.Config().Image)
			if !s.Training() {
				return func() *nn.Tensor { return model.Forward(images) }
			}
			labels := s.Input(graph.Int64, s.Config().Batch)
			return func() *nn.Tensor { return nn.CrossEntropy(model.Forward(images), labels) }
		},
	}
}

// sequence creates a Sequential of count layers, which item makes under it with
// the name that it is given.
func sequence(parent *nn.Module, name string, count int, item func(m *nn.Module, name string, i int) nn.Layer) nn.Layer {
	m := parent.Child(name, "Sequential")
	return m.Sequential(nn.Items(m, count, item)...)
}

func gelu(parent *nn.Module) nn.Layer { return parent.Child("act", "GELU").Layer((*nn.Tensor).GELU) }

func averagePool(parent *nn.Module, name string) nn.Layer {
	return parent.Child(name, "AdaptiveAvgPool2d").Layer((*nn.Tensor).GlobalAveragePool)
}
