package features

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/stepcast/stepcast/graph"
)

// Describe returns the device work of a call under the current PyTorch. It needs
// the call's Results only for an operator that it doesn't know, which it marks
// as Unknown. The error is for arguments that the operator can't have.
func Describe(c graph.Call) (Kernel, error) { return DescribeFor(c, "") }

// DescribeFor is [Describe] for the kernels of a PyTorch release such as "2.5".
// An empty or unreadable release stands for the current one.
func DescribeFor(c graph.Call, torch string) (Kernel, error) {
	d := descriptions.Get().(*description)
	defer descriptions.Put(d)
	*d = description{call: c, torch: torch, listed: d.listed[:0]}
	d.name, d.inPlace = baseName(c.Name)
	d.Family, d.operator = None, d.name
	tensors, devices := d.checkArgs(c.Args, 0, 0)
	for _, t := range c.Results {
		d.check(t)
	}
	describe := describerOf(d.name)
	onHost := tensors > 0 && devices == 0
	switch d.name {
	case "host::copy":
		describe = pinnedCopy
	case "host::optimizer_step":
		describe, onHost = hostStep, false
	}
	if d.err == nil && (!onHost || d.name == "_to_copy") {
		describe(d)
	}
	if d.err != nil {
		return Kernel{}, fmt.Errorf("operator %s: %w", c.Name, d.err)
	}
	if d.Launches == 0 {
		return Kernel{Family: None, DType: d.DType}, nil
	}
	d.InPlace = d.inPlace
	return d.Kernel, nil
}

// ModelFLOPs returns a call's share of a model's FLOPs, as PyTorch's
// FlopCounterMode counts them for eager attention: products and convolutions
// alone, attention over the full square, and its backward as twice its forward.
// Unlike that counter it divides a weight gradient by the groups.
func ModelFLOPs(c graph.Call) float64 {
	if name, _ := baseName(c.Name); products()[name] == nil {
		return 0
	}
	k, _ := Describe(c) // a malformed call has no FLOPs
	return ModelFLOPsOf(&c, &k)
}

// ModelFLOPsOf is [ModelFLOPs] for a call that has been described.
func ModelFLOPsOf(c *graph.Call, k *Kernel) float64 {
	if name, _ := baseName(c.Name); products()[name] == nil {
		return 0
	}
	if a := k.Attention; a != nil {
		square := 2 * product(a.Batch, a.Heads, a.Queries, a.Keys, a.HeadDim+a.ValueDim) * (1 + indicator(a.Backward))
		return square * (1 + number(c.Keyword("half"), 0)) // a ring's block leaves out the half that is masked
	}
	if m := k.Matmul; m != nil && m.Grouped { // the kernel rounds each group up, and the model doesn't
		a, b := c.Args[0].Tensor.Shape, c.Args[1].Tensor.Shape
		return 2 * product(a[len(a)-2], a[len(a)-1], b[len(b)-1])
	}
	return k.FLOPs
}

// baseName drops the overload and the underscore of an in-place operator.
func baseName(name string) (base string, inPlace bool) {
	base, _, _ = strings.Cut(name, ".")
	if inner, ok := strings.CutPrefix(base, "__"); ok { // __and__, __iand__
		return strings.TrimSuffix(inner, "__"), strings.HasPrefix(inner, "i")
	}
	return strings.CutSuffix(base, "_")
}

// description is a Kernel in the making. It keeps the first error, and from
// then on its accessors return harmless values.
type description struct {
	Kernel
	call    graph.Call
	name    string
	inPlace bool
	torch   string
	listed  []graph.Tensor // room for what list returns
	err     error
}

var descriptions = sync.Pool{New: func() any { return &description{} }}

type describer func(*description)

func (d *description) fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

// checkArgs checks the tensors among args, and takes the type of the call's first.
// It adds how many it saw, and how many of those are on the device, to the counts so far.
// An optimizer's lists are long, so it copies none.
func (d *description) checkArgs(args []graph.Arg, tensors, devices int) (int, int) {
	for i := range args {
		switch a := &args[i]; a.Kind {
		case graph.KindTensor:
			if d.check(a.Tensor); tensors == 0 {
				d.DType = a.Tensor.DType
			}
			if tensors++; onDevice(a.Tensor) {
				devices++
			}
		case graph.KindList:
			if n := len(a.List); i == 0 || n == 0 || len(args[i-1].List) != n || &args[i-1].List[0] != &a.List[0] { // else it is the same list again
				tensors, devices = d.checkArgs(a.List, tensors, devices)
			}
		}
	}
	return tensors, devices
}

func (d *description) check(t graph.Tensor) {
	negative := func(v int) bool { return v < 0 }
	size := 1.0
	for _, s := range t.Shape {
		size *= float64(max(s, 1))
	}
	if size > graph.MaxElements {
		d.fail("a tensor of shape %v is too large for any GPU", t.Shape)
	}
	if !validDType(t.DType) || len(t.Strides) != len(t.Shape) ||
		slices.ContainsFunc(t.Shape, negative) || slices.ContainsFunc(t.Strides, negative) {
		d.fail("a tensor with shape %v and strides %v is malformed", t.Shape, t.Strides)
	}
}

func validDType(t graph.DType) bool { return t >= graph.Float32 && t <= graph.Complex128 }

// before reports whether the PyTorch release is older than 2.minor.
func (d *description) before(minor int) bool {
	c := graph.Config{Torch: d.torch}
	return !c.TorchAtLeast(2, minor) && c.TorchAtLeast(1, 0)
}

// tensor returns argument i, which must have at least dims dimensions.
func (d *description) tensor(i, dims int) graph.Tensor {
	a := d.call.Arg(i)
	if a.Kind != graph.KindTensor || len(a.Tensor.Shape) < dims {
		d.fail("argument %d must be a tensor of %d or more dimensions", i+1, dims)
		return graph.Dense(graph.Float32, slices.Repeat([]int{1}, dims)...)
	}
	return a.Tensor
}

func (d *description) has(i int) bool { return d.call.Arg(i).Kind == graph.KindTensor }

// list returns the tensors in the list at argument i.
func (d *description) list(i int) []graph.Tensor {
	a := d.call.Arg(i)
	if a.Kind != graph.KindList && a.Kind != graph.KindInts {
		d.fail("argument %d must be a list of tensors", i+1)
	}
	start := len(d.listed)
	for j := range a.List {
		if item := &a.List[j]; item.Kind == graph.KindTensor {
			d.listed = append(d.listed, item.Tensor)
		}
	}
	return slices.Clip(d.listed[start:])
}

// option returns an argument by its keyword, or else by its position.
func (d *description) option(i int, keyword string) graph.Arg {
	if a := d.call.Keyword(keyword); a.Kind != graph.KindNone {
		return a
	}
	return d.call.Arg(i)
}

// number returns the value of a scalar argument, or fallback for any other.
func number(a graph.Arg, fallback float64) float64 {
	switch a.Kind {
	case graph.KindInt, graph.KindBool:
		return float64(a.Int)
	case graph.KindFloat:
		return a.Float
	default:
		return fallback
	}
}

func (d *description) integer(i, fallback int) int {
	return int(max(-graph.MaxElements, min(number(d.call.Arg(i), float64(fallback)), graph.MaxElements)))
}

func (d *description) flag(i int) bool { return number(d.call.Arg(i), 0) != 0 }

// wants reads entry j of the output mask at argument i, which defaults to true.
func (d *description) wants(i, j int) bool {
	a := d.call.Arg(i)
	switch {
	case j < len(a.List):
		return a.List[j].Int != 0
	case j < len(a.Ints):
		return a.Ints[j] != 0
	}
	return true
}

// each returns entry j of a list of integers in which one value stands for all.
func (d *description) each(i, j, fallback int) int {
	if ints := d.call.Arg(i).Ints; len(ints) > 0 {
		return ints[min(j, len(ints)-1)]
	}
	return d.integer(i, fallback)
}

// axis wraps a dimension of t as PyTorch does.
func (d *description) axis(t graph.Tensor, dim int) int {
	n := max(len(t.Shape), 1)
	if dim < -n || dim >= n {
		d.fail("dimension %d is out of range for shape %v", dim, t.Shape)
		return 0
	}
	return (dim + n) % n
}

// dense returns a contiguous tensor whose shape comes from arguments.
func (d *description) dense(dtype graph.DType, shape ...int) graph.Tensor {
	t := graph.Dense(dtype, shape...)
	if d.check(t); d.err != nil {
		return graph.Dense(graph.Float32, slices.Repeat([]int{1}, len(shape))...)
	}
	return t
}

// dtype returns the type that the dtype keyword names, or fallback.
func (d *description) dtype(fallback graph.DType) graph.DType {
	if a := d.call.Keyword("dtype"); a.Kind == graph.KindDType && validDType(a.Tensor.DType) {
		return a.Tensor.DType
	}
	return fallback
}

// add appends a helper kernel, unless it has nothing to do.
func (d *description) add(p Pass) {
	if p.Elements <= 0 {
		return
	}
	p.Launches = max(p.Launches, 1)
	d.Passes = append(d.Passes, p)
	d.Launches += p.Launches
	d.Bytes += p.Bytes
	if d.Family == None {
		d.Family = familyOf(p)
	}
}

// run appends the operator's main kernel.
func (d *description) run(f Family, p Pass) {
	if p.Elements > 0 {
		d.Family, d.main = f, len(d.Passes)
		d.add(p)
	}
}

func onDevice(t graph.Tensor) bool     { return !t.Host }
func elements(t graph.Tensor) float64  { return float64(t.Elements()) }
func bytesOf(t graph.Tensor) float64   { return float64(t.Bytes()) }
func itemBytes(t graph.Tensor) float64 { return float64(t.DType.Size()) }

// fullBytes is the size of a contiguous copy of t.
func fullBytes(t graph.Tensor) float64 { return elements(t) * itemBytes(t) }

// extent is the size of a dimension, where a scalar has one of size 1.
func extent(t graph.Tensor, axis int) int {
	if len(t.Shape) == 0 {
		return 1
	}
	return t.Shape[axis]
}

// unknown costs an operator as one pass over its arguments and results. Without
// results it takes the output to be as large as the largest input.
func unknown(d *description) {
	p := Pass{Pattern: PatternVector, Elements: 1}
	var largest float64
	for _, t := range append(d.call.Tensors(), d.call.Results...) {
		if onDevice(t) {
			p.Bytes += bytesOf(t)
			p.Elements = max(p.Elements, elements(t))
			largest = max(largest, bytesOf(t))
		}
	}
	if len(d.call.Results) == 0 {
		p.Bytes += largest
	}
	d.Unknown, d.operator = true, d.call.Name
	d.run(Unknown, p)
}
