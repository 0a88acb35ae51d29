package features

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn/promotion"
)

// typing is how an elementwise operator's result type follows from its inputs.
type typing uint8

const (
	promoted typing = iota // their common type
	floating               // the same, but fp32 for integers
	compared               // bool
	masked                 // the common type of those that aren't the bool mask
)

func elementwise(instructions float64, rule typing) describer {
	return func(d *description) { d.mapElements(instructions, rule) }
}

func (d *description) mapElements(instructions float64, rule typing) {
	inputs := make([]graph.Tensor, 0, usualOperands)
	var common promotion.Operands
	for i := range d.call.Args {
		a := &d.call.Args[i]
		if a.Kind == graph.KindFloat && a.Keyword == "" {
			rule = max(rule, floating) // a Python float makes an integer tensor's result fp32
		}
		if a.Kind != graph.KindTensor || a.Keyword == "out" {
			continue
		}
		common.Add(a.Tensor)
		if onDevice(a.Tensor) { // a host scalar becomes a kernel parameter
			inputs = append(inputs, a.Tensor)
		}
	}
	if len(inputs) == 0 {
		if results := d.call.Results; len(results) != 1 || onDevice(results[0]) { // else the host computes on Python's numbers
			d.fail("no argument is a tensor")
		}
		return
	}
	d.DType = common.Result()
	if !d.DType.IsFloat() && d.DType < graph.Complex64 && (rule == floating || d.name == "div" && d.call.Keyword("rounding_mode").Text == "") {
		d.DType = graph.Float32
	}
	result := d.DType
	if rule == compared {
		result = graph.Bool
	}
	if d.name == "div" && len(inputs) == 1 {
		instructions = mathSimple // it multiplies by the reciprocal
	}
	out := d.output(result, inputs)
	cast := out.DType != result || slices.ContainsFunc(inputs, func(t graph.Tensor) bool {
		return t.DType != d.DType && (rule != masked || t.DType != graph.Bool)
	})
	d.add(d.loop(out, inputs, cast, instructions))
}

// output returns the tensor that the operator writes.
func (d *description) output(dtype graph.DType, inputs []graph.Tensor) graph.Tensor {
	if out := d.call.Keyword("out"); out.Kind == graph.KindTensor {
		return out.Tensor
	}
	if d.inPlace {
		return d.tensor(0, 0)
	}
	return d.like(dtype, inputs...)
}

// power has kernels of their own for the common exponents.
func power(d *description) {
	switch exponent := number(d.call.Arg(1), 0); exponent {
	case 1:
		d.operator = "copy"
		x := d.tensor(0, 0)
		d.copy(d.like(x.DType, x), x)
	case 2, 3:
		d.mapElements(mathSimple, promoted)
	case 0.5, -0.5, -1, -2:
		d.mapElements(mathDivide, promoted)
	default:
		d.mapElements(mathHeavy, promoted)
	}
}

// maskedFill out of place clones its input and fills the clone.
func maskedFill(d *description) {
	x, mask := d.tensor(0, 0), d.tensor(1, 0)
	out := x
	if !d.inPlace {
		out = d.dense(x.DType, d.broadcast([]graph.Tensor{x, mask})...)
		d.copy(out, x)
	}
	p := d.loop(out, []graph.Tensor{out, mask}, false, mathSimple)
	d.run(familyOf(p), p)
}

// dropout writes the output and a mask of one byte an element.
func dropout(d *description) {
	x := d.tensor(0, 0)
	p := Pass{Pattern: PatternRandom, Elements: elements(x), Bytes: bytesOf(x) + fullBytes(x) + elements(x), Inputs: 1}
	if !x.Packed() {
		p.Dims = len(x.Shape)
	}
	d.run(Dropout, p)
}
