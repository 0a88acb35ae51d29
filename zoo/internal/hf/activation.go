package hf

import (
	"maps"
	"math"
	"slices"

	"github.com/stepcast/stepcast/internal/names"
	"github.com/stepcast/stepcast/internal/nn"
)

// activation is an entry of the library's ACT2FN table.
type activation struct {
	class, legacyClass string
	apply              func(*nn.Tensor) *nn.Tensor
}

var activations = map[string]activation{
	"gelu":              {"GELUActivation", "GELUActivation", (*nn.Tensor).GELU},
	"gelu_fast":         {"FastGELUActivation", "FastGELUActivation", fastGELU},
	"gelu_new":          {"NewGELUActivation", "NewGELUActivation", newGELU},
	"gelu_pytorch_tanh": {"GELUTanh", "PytorchGELUTanh", (*nn.Tensor).GELUTanh},
	"quick_gelu":        {"QuickGELUActivation", "QuickGELUActivation", quickGELU},
	"relu":              {"ReLU", "ReLU", (*nn.Tensor).ReLU},
	"relu2":             {"ReLUSquaredActivation", "ReLUSquaredActivation", squaredReLU},
	"sigmoid":           {"Sigmoid", "Sigmoid", (*nn.Tensor).Sigmoid},
	"silu":              {"SiLUActivation", "SiLU", (*nn.Tensor).SiLU},
	"swish":             {"SiLU", "SiLU", (*nn.Tensor).SiLU},
	"tanh":              {"Tanh", "Tanh", (*nn.Tensor).Tanh},
}

func (c config) activation(key, fallback string) activation {
	name := c.Text(key, fallback)
	a, ok := activations[name]
	if !ok {
		c.Fail(key, "%v", names.Unknown(key, name, slices.Sorted(maps.Keys(activations))))
	}
	return a
}

func (a activation) layer(parent *nn.Module, name string) nn.Layer {
	if legacy(parent.State()) {
		return parent.Child(name, a.legacyClass).Layer(a.apply)
	}
	return parent.Child(name, a.class).Layer(a.apply)
}

// The tanh approximation of GELU is x/2·(1 + tanh(geluSlope·(x + geluCubic·x³))).
// Written out in Python, each of its operators is a kernel.
const geluCubic = 0.044715

var geluSlope = math.Sqrt(2 / math.Pi)

func newGELU(x *nn.Tensor) *nn.Tensor {
	half := x.MulScalar(0.5)
	return half.Mul(x.Add(x.Pow(3).MulScalar(geluCubic)).MulScalar(geluSlope).Tanh().AddScalar(1))
}

func fastGELU(x *nn.Tensor) *nn.Tensor {
	half := x.MulScalar(0.5)
	return half.Mul(x.MulScalar(geluSlope).Mul(x.MulScalar(geluCubic).Mul(x).AddScalar(1)).Tanh().AddScalar(1))
}

func quickGELU(x *nn.Tensor) *nn.Tensor { return x.Mul(x.MulScalar(1.702).Sigmoid()) }

func squaredReLU(x *nn.Tensor) *nn.Tensor { return x.ReLU().Pow(2) }
