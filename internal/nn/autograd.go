package nn

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
)

// edge leads to where a tensor's gradient goes: an output of a node, or a parameter.
type edge struct {
	node   *node
	output int
	leaf   *Tensor
}

// input is what a node remembers of a tensor that it took.
type input struct {
	edge
	shape []int
	dtype graph.DType
}

func (e edge) wanted() bool { return e.node != nil || e.leaf != nil }

// grads holds one gradient for each input of a node, nil where none is needed.
type grads = []*Tensor

// node is a backward function. Its methods accept a nil node, which is what an
// operator gets when no gradient flows through it.
type node struct {
	s       *State
	module  int
	inputs  []input
	saved   []*saved
	outputs grads // the gradients that have arrived
	// One of these gives the gradients of its inputs.
	single   func(output *Tensor) grads
	backward func(outputs grads) grads
	reached  bool
	layer    *layerCall // set where the node stands for all those of a [Block]
}

func (x *Tensor) edge() edge {
	switch {
	case x == nil:
		return edge{}
	case x.param != nil && x.s.g.Parameters[x.param.index].Trainable:
		return edge{leaf: x}
	}
	return x.from
}

// RequiresGrad reports whether x is a trainable parameter or was computed from one.
func (x *Tensor) RequiresGrad() bool { return x.edge().wanted() }

// record starts the node of an operator. As in PyTorch, the operator then saves
// inputs, runs, saves results and defines its gradient, in this order.
func (s *State) record(inputs ...*Tensor) *node {
	if !s.grad || !slices.ContainsFunc(inputs, (*Tensor).RequiresGrad) {
		return nil
	}
	n := s.nodes.one()
	n.s, n.module, n.inputs = s, s.module, s.inputs.many(len(inputs))
	for i, t := range inputs {
		if t != nil {
			n.inputs[i] = input{t.edge(), t.Shape(), t.DType()}
		}
	}
	if s.replays == 0 {
		s.tape = append(s.tape, n)
	}
	return n
}

// needs reports whether input i wants a gradient.
func (n *node) needs(i int) bool { return n != nil && n.inputs[i].wanted() }

// save holds t until the node has run.
func (n *node) save(t *Tensor) *saved {
	if n == nil || t == nil {
		return nil
	}
	v := n.s.pack(t)
	n.saved = append(n.saved, v)
	return v
}

// saveFor saves t only if input i wants a gradient.
func (n *node) saveFor(i int, t *Tensor) *saved {
	if !n.needs(i) {
		return nil
	}
	return n.save(t)
}

// define gives the gradients of an operator with one result, and returns that result.
func (n *node) define(result *Tensor, backward func(g *Tensor) grads) *Tensor {
	if n != nil {
		n.outputs, n.single, result.from = n.s.pointers.many(1), backward, edge{node: n}
	}
	return result
}

// defineAll gives the gradients of an operator with several results.
func (n *node) defineAll(results []*Tensor, backward func(g grads) grads) []*Tensor {
	if n != nil {
		n.outputs, n.backward = n.s.pointers.many(len(results)), backward
		for i, t := range results {
			t.from = edge{node: n, output: i}
		}
	}
	return results
}

// grad evaluates formula only if input i wants a gradient.
func (n *node) grad(i int, formula func() *Tensor) *Tensor {
	if !n.needs(i) {
		return nil
	}
	return formula()
}

// backward runs the nodes that loss depends on. PyTorch's engine takes the
// newest ready node first, which is the tape backwards.
func (s *State) backward(loss *Tensor) {
	if loss.from.node == nil {
		Fail("the loss doesn't depend on any trainable parameter")
	}
	s.phase, s.grad = graph.Backward, false
	markReached(s.tape, loss.from.node)
	seed := loss.OnesLike()
	s.holders = map[int]int{seed.storage: 1} // backward's caller holds it
	s.addInto(&loss.from.node.outputs[loss.from.output], seed)
	unwind(s.tape)
	Keep(seed)
	s.tape, s.module = s.tape[:0], graph.None
}

func unwind(tape []*node) {
	for _, n := range slices.Backward(tape) {
		switch {
		case !n.reached:
		case n.layer != nil:
			n.layer.backward(n)
		default:
			n.run()
		}
	}
}

// markReached finds the nodes below the roots, and counts each parameter's uses.
func markReached(tape []*node, roots ...*node) {
	for _, root := range roots {
		root.reached = true
	}
	for _, n := range slices.Backward(tape) {
		if !n.reached {
			continue
		}
		for _, in := range n.inputs {
			if in.node != nil {
				in.node.reached = true
			} else if in.leaf != nil {
				in.leaf.param.waiting++
			}
		}
	}
}

func (n *node) run() {
	n.s.module = n.module
	for _, v := range n.saved {
		v.restore()
	}
	var results grads
	if n.single != nil {
		results = n.single(n.outputs[0])
	} else {
		results = n.backward(n.outputs)
	}
	for _, v := range n.saved {
		Keep(v.tensor)
	}
	for i, in := range n.inputs {
		if in.wanted() && results[i] != nil {
			results[i] = results[i].sumTo(in.shape).To(in.dtype)
		}
	}
	Keep(n.outputs...)
	Keep(results...)
	for _, v := range n.saved {
		v.release()
	}
	for _, g := range n.outputs {
		n.s.hold(g, -1)
	}
	for i, in := range n.inputs {
		switch {
		case in.node != nil:
			n.s.addInto(&in.node.outputs[in.output], results[i])
		case in.leaf != nil:
			n.s.addInto(&in.leaf.param.arrived, results[i])
		}
	}
	Keep(results...)
	for _, in := range n.inputs {
		if in.leaf == nil {
			continue
		}
		if in.leaf.param.waiting--; in.leaf.param.waiting == 0 {
			in.leaf.accumulateGrad()
		}
	}
}

// hold counts the gradients in g's storage that are waiting for their node.
func (s *State) hold(g *Tensor, change int) {
	if g == nil {
		return
	}
	if count := s.holders[g.storage] + change; count == 0 {
		delete(s.holders, g.storage)
	} else {
		s.holders[g.storage] = count
	}
}

// addInto sums the gradients of a tensor that was used more than once. The
// earlier one is overwritten if it has its memory to itself.
func (s *State) addInto(sum **Tensor, g *Tensor) {
	old := *sum
	switch {
	case g == nil:
		return
	case old == nil:
		*sum = g
	case !old.isView && old.desc.Packed() && s.holders[old.storage] == 1 && old.storage != g.storage:
		old.AddInPlace(g)
	default:
		*sum = old.Add(g)
	}
	s.hold(old, -1)
	s.hold(*sum, 1)
}

// accumulateGrad moves the gradient that arrived into x.grad. It is taken over
// as it is if it has the parameter's layout, and copied otherwise.
func (x *Tensor) accumulateGrad() {
	s, p := x.s, x.param
	g := p.arrived
	switch p.arrived = nil; {
	case g == nil:
		return
	case sameStrides(g.desc, x.desc) && s.g.Storages[g.storage].Kind == graph.Activations:
		p.grad = g
	default:
		p.grad = s.op("new_empty_strided", g, x.Shape(), x.desc.Strides).makes(x.desc).Copy(g)
	}
	s.g.Storages[p.grad.storage].Kind = graph.Gradients
	entry := &s.g.Parameters[p.index]
	entry.Gradient, entry.GradientReady = p.grad.storage, s.now()
	s.stepInBackward(x)
}

func sameStrides(a, b graph.Tensor) bool {
	for i, size := range a.Shape {
		if size != 1 && a.Strides[i] != b.Strides[i] {
			return false
		}
	}
	return true
}
