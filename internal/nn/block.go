package nn

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
)

// Block is [Call] for a layer of a stack, which m must be: the module that an item of a
// [List] creates first. Of the layers that are alike, it runs one and copies the
// operators of that one for the rest, in forward and in backward.
//
// Layers are alike if their modules, parameters and checkpoints are, and others and the
// layout of x. One that runs other code for any further reason must say so with
// [Module.Vary]. forward must take no tensor but x, others and the layer's own, and hand
// none out but its result.
func Block(m *Module, x *Tensor, forward func(x *Tensor) *Tensor, others ...*Tensor) *Tensor {
	return JointBlock(m, Pair{x}, func(x Pair) Pair { return Pair{Call(m, x[0], forward, others...)} }, others...)[0]
}

// Block is [Module.Layer] for a layer of a stack, which it runs as the function [Block] does.
func (m *Module) Block(forward func(x *Tensor) *Tensor) Layer { return blockLayer{m, forward} }

type blockLayer functionLayer

func (l blockLayer) Forward(x *Tensor) *Tensor { return Block(l.module, x, l.forward) }

// Pair holds the tensors that pass from layer to layer. Either may be nil.
type Pair [2]*Tensor

// JointBlock is [Block] for a layer that takes or returns two tensors. call must run m with [Call].
func JointBlock(m *Module, x Pair, call func(x Pair) Pair, others ...*Tensor) Pair {
	s := m.s
	if !s.copies || s.inBlock || s.region != nil || m.defined == nil || m.sharesWeights() {
		return call(x)
	}
	c := &layerCall{module: m, call: call, args: slices.Concat(x[:], others), autocast: s.autocast.dtype, extent: extent{start: s.mark()}}
	if !c.separable() {
		return call(x)
	}
	if c.kind = s.kindOf(c); c.kind.forward != nil {
		x = c.copyForward()
	} else {
		x = c.recordForward()
	}
	if c.end = s.mark(); c.kind.differentiable == [len(x)]bool{} {
		return x
	}
	n := s.nodes.one()
	n.s, n.layer, n.inputs, n.outputs = s, c, s.inputs.many(len(c.args)), s.pointers.many(len(x))
	for i, t := range c.args {
		n.inputs[i].edge = t.edge()
	}
	for i, t := range x {
		if c.kind.differentiable[i] {
			t.from = edge{node: n, output: i}
		}
	}
	s.tape = append(s.tape, n)
	return x
}

// Vary notes something that decides which code m runs and that its submodules and
// parameters don't show, such as a sliding window. trait must be comparable.
func (m *Module) Vary(trait any) { m.traits = append(m.traits, trait) }

// mark is the lengths of a build's lists at one moment, and extent what they gained
// between two.
type (
	mark   struct{ modules, params, ops, storages, values int }
	extent struct{ start, end mark }
)

func (s *State) mark() mark {
	return mark{len(s.modules), len(s.params), len(s.g.Ops), len(s.g.Storages), len(s.g.Values)}
}

func (m *Module) parameters() []*Tensor {
	return m.s.params[m.defined.start.params:m.defined.end.params]
}

func (m *Module) sharesWeights() bool {
	own := m.s.g.Parameters[m.defined.start.params:m.defined.end.params]
	return slices.ContainsFunc(m.s.modules[m.defined.start.modules:m.defined.end.modules], func(inner *Module) bool { return inner.borrows }) ||
		slices.ContainsFunc(own, func(p graph.Parameter) bool { return len(p.Ties) > 0 })
}

// layerKind is what the layers that are alike have in common.
type layerKind struct {
	first *layerCall
	grad  bool // whether autograd was recording

	forward        *recording
	backward       []*recording // one for each layout of the result's gradient
	differentiable [len(Pair{})]bool
}

// layerCall is one layer's run.
type layerCall struct {
	kind     *layerKind
	module   *Module
	call     func(Pair) Pair
	args     []*Tensor // the pair, and then what all the layers are given
	autocast graph.DType
	extent   // of its forward pass

	// Once its forward method has really run: its own tape, its results, and the node in
	// which the gradients of args gather.
	tape   []*node
	out    Pair
	source *node
}

func (c *layerCall) pair() []*Tensor   { return c.args[:len(Pair{})] }
func (c *layerCall) others() []*Tensor { return c.args[len(Pair{}):] }

// separable reports whether the pair are activations, and each argument's gradient has a sum of its own.
func (c *layerCall) separable() bool {
	for i, t := range c.args {
		e := t.edge()
		if e.leaf != nil || e.node != nil && slices.ContainsFunc(c.args[:i], func(u *Tensor) bool { return u.edge() == e }) {
			return false
		}
	}
	return !slices.ContainsFunc(c.pair(), func(t *Tensor) bool { return t != nil && (t.param != nil || t.storage == graph.None) })
}

func (s *State) kindOf(c *layerCall) *layerKind {
	for _, k := range slices.Backward(s.layers) {
		if k.grad == s.grad && k.first.like(c) {
			return k
		}
	}
	k := &layerKind{first: c, grad: s.grad}
	s.layers = append(s.layers, k)
	return k
}

func (c *layerCall) like(other *layerCall) bool {
	s, a, b := c.module.s, c.module, other.module
	modules := func(m *Module) []*Module { return s.modules[m.defined.start.modules:m.defined.end.modules] }
	return a != b && s.g.Modules[a.index].Parent == s.g.Modules[b.index].Parent && c.autocast == other.autocast &&
		alike(c.pair(), other.pair()) && slices.Equal(c.others(), other.others()) &&
		a.defined.end.values-a.defined.start.values == b.defined.end.values-b.defined.start.values &&
		slices.EqualFunc(modules(a), modules(b), func(p, q *Module) bool {
			return p.checkpoint == q.checkpoint && slices.Equal(p.traits, q.traits) && s.g.Modules[p.index].Class == s.g.Modules[q.index].Class
		}) &&
		slices.EqualFunc(a.parameters(), b.parameters(), func(p, q *Tensor) bool { return sameLayout(p, q) && p.RequiresGrad() == q.RequiresGrad() })
}

func sameLayout(x, y *Tensor) bool {
	return x.desc.DType == y.desc.DType && x.isView == y.isView && slices.Equal(x.desc.Shape, y.desc.Shape) && slices.Equal(x.desc.Strides, y.desc.Strides)
}

// alike reports whether two lists have tensors of the same layouts, which share memory in the same way.
func alike(a, b []*Tensor) bool {
	for i, x := range a {
		y := b[i]
		if x == nil || y == nil {
			if x != y {
				return false
			}
			continue
		}
		if !sameLayout(x, y) || x.RequiresGrad() != y.RequiresGrad() {
			return false
		}
		for j, earlier := range a[:i] {
			if earlier != nil && ((earlier.storage == x.storage) != (b[j].storage == y.storage) || (earlier.value == x.value) != (b[j].value == y.value)) {
				return false
			}
		}
	}
	return true
}

// snapshot returns tensors as they are now, since one changes when it is overwritten.
func snapshot(tensors []*Tensor) []*Tensor {
	tensors = slices.Clone(tensors)
	for i, t := range tensors {
		if t != nil {
			tensors[i] = t.detached()
		}
	}
	return tensors
}

// run calls the layer's forward method on a tape of its own.
func (c *layerCall) run() {
	s := c.module.s
	x := Pair(snapshot(c.pair()))
	c.source = &node{s: s, outputs: make(grads, len(c.args))}
	for i, t := range slices.Concat(x[:], c.others()) {
		if c.args[i].RequiresGrad() {
			if i >= len(x) { // call has captured it
				defer func(from edge) { t.from = from }(t.from)
			}
			t.from = edge{node: c.source, output: i}
		}
	}
	outer := s.tape
	s.tape, s.inBlock = nil, true
	c.out = c.call(x)
	c.tape, s.tape, s.inBlock = s.tape, outer, false
}

func (c *layerCall) recordForward() Pair {
	s := c.module.s
	casts := len(s.autocast.kept)
	r := s.recording(c, func() []*Tensor {
		c.run()
		return c.out[:]
	})
	r.casts, c.kind.forward = slices.Clone(s.autocast.kept[casts:]), r
	for i, t := range c.out {
		c.kind.differentiable[i] = t.RequiresGrad()
	}
	return Pair(snapshot(c.out[:]))
}

func (c *layerCall) copyForward() Pair {
	s, r := c.module.s, c.kind.forward
	to := r.renumbering(c, nil)
	out := r.copy(to)
	for _, storage := range r.casts {
		s.autocast.kept = append(s.autocast.kept, to.storages.of(storage))
	}
	return Pair(out)
}

// revive runs the forward method of a layer that was copied, for the sake of its tape.
// It writes over the copy, with the same operators and the same numbers.
func (c *layerCall) revive() {
	s := c.module.s
	g, now, bytes, module, autocast := s.g, s.mark(), s.bytes, s.module, s.autocast
	g.Ops, g.Storages, g.Values = g.Ops[:c.start.ops], g.Storages[:c.start.storages], g.Values[:c.start.values]
	s.phase, s.grad = graph.Forward, true
	s.enterAutocast(c.autocast) // its casts are held already, so it isn't left
	c.run()
	if at := s.mark(); at.ops != c.end.ops || at.values != c.end.values {
		Fail("%s runs other operators than a layer like it, which is a fault in the model's definition", g.Modules[c.module.index].Path)
	}
	g.Ops, g.Storages, g.Values = g.Ops[:now.ops], g.Storages[:now.storages], g.Values[:now.values]
	s.phase, s.grad, s.bytes, s.module, s.autocast = graph.Backward, false, bytes, module, autocast
}

// backward passes the gradients that have arrived at n through the layer. It adds to
// those of the arguments, to which later layers may have added already.
func (c *layerCall) backward(n *node) {
	if Pair(n.outputs) == (Pair{}) {
		return
	}
	s := n.s
	incoming := s.pointers.many(len(n.outputs) + len(n.inputs))
	sums := incoming[copy(incoming, n.outputs):]
	for i, in := range n.inputs {
		if in.node != nil {
			sums[i] = in.node.outputs[in.output]
		}
	}
	holders := make([]int, len(incoming))
	for i, g := range incoming {
		if g != nil {
			holders[i] = s.holders[g.storage]
		}
	}
	if i := slices.IndexFunc(c.kind.backward, func(r *recording) bool { return alike(r.incoming, incoming) && slices.Equal(r.holders, holders) }); i >= 0 {
		sums = c.copyBackward(c.kind.backward[i], incoming)
	} else {
		sums = c.recordBackward(incoming, holders)
	}
	for i, in := range n.inputs {
		if in.node != nil {
			in.node.outputs[in.output] = sums[i]
		}
	}
}

func (c *layerCall) recordBackward(incoming []*Tensor, holders []int) (sums []*Tensor) {
	s := c.module.s
	if c.source == nil {
		c.revive()
	}
	before := snapshot(incoming)
	r := s.recording(c, func() []*Tensor {
		var roots []*node
		for i, g := range incoming[:len(c.out)] {
			if g != nil {
				root := c.out[i].from
				root.node.outputs[root.output], roots = g, append(roots, root.node)
			}
		}
		markReached(c.tape, roots...)
		copy(c.source.outputs, incoming[len(c.out):])
		s.inBlock = true
		unwind(c.tape)
		s.inBlock = false
		return c.source.outputs
	})
	r.incoming, r.holders = before, holders
	c.kind.backward = append(c.kind.backward, r)
	return c.source.outputs
}

func (c *layerCall) copyBackward(r *recording, incoming []*Tensor) (sums []*Tensor) {
	s := c.module.s
	to := r.renumbering(c, incoming)
	sums = r.copy(to)
	for _, g := range incoming {
		s.hold(g, -1)
	}
	for _, g := range sums {
		s.hold(g, 1)
	}
	own := c.module.parameters()
	for i, p := range r.call.module.parameters() {
		from := s.g.Parameters[p.param.index]
		if from.Gradient == graph.None {
			continue
		}
		own[i].param.grad = to.tensor(p.param.grad)
		entry := &s.g.Parameters[own[i].param.index]
		entry.Gradient, entry.GradientReady = to.storages.of(from.Gradient), from.GradientReady+to.ops
	}
	return sums
}
