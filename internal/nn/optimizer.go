package nn

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/framework"
)

// PyTorch's defaults, and the usual momentum. They appear in calls, and change
// neither time nor memory.
const (
	learningRate = 1e-3
	beta1        = 0.9
	beta2        = 0.999
	adamEpsilon  = 1e-8
	momentum     = 0.9
	emaDecay     = 0.999
)

// update is one optimizer step over a group of parameters.
type update struct {
	s             *State
	params, grads []*Tensor
	weightDecay   float64
	foreach       bool // one call for the whole group; otherwise the group is one parameter
}

// optimize clips the gradients, steps the optimizer and frees the gradients.
func (s *State) optimize() {
	s.phase, s.kind = graph.Optimizer, graph.OptimizerState
	config := s.Config()
	u := update{s: s, weightDecay: s.weightDecay, foreach: config.OptimizerImpl != "loop"}
	for _, p := range s.params {
		if p.param.grad != nil {
			u.params, u.grads = append(u.params, p), append(u.grads, p.param.grad)
		}
	}
	if config.OptimizerImpl != "in-backward" {
		defer Keep(u.grads...)
		if framework.Of(config).ScalesGradients {
			s.scaleGradients(u.grads)
		}
		if config.ClipGrad {
			s.clipGradients(u.grads)
		}
		u.run(config.Optimizer)
	}
	if config.EMA { // one foreach call, as torch.optim.swa_utils makes it
		s.op("_foreach_lerp_.Scalar", u.state(), u.params, 1-emaDecay).run()
	}
}

// stepInBackward gives a parameter whose gradient is complete an optimizer of its own,
// fused if PyTorch has that, and so lets go of the gradient.
func (s *State) stepInBackward(p *Tensor) {
	if s.Config().OptimizerImpl != "in-backward" {
		return
	}
	kind := s.kind
	s.kind = graph.OptimizerState
	update{s: s, params: []*Tensor{p}, grads: []*Tensor{p.param.grad}, weightDecay: s.weightDecay}.run(s.Config().Optimizer)
	Keep(p.param.grad)
	s.kind = kind
}

// run steps the group with the named optimizer, in the form that the options ask for.
func (u update) run(optimizer string) {
	impl := u.s.Config().OptimizerImpl
	switch {
	case optimizer == "none" || len(u.params) == 0:
	case optimizer == "muon":
		u.muon()
	case optimizer == "adamw-8bit" || optimizer == "paged-adamw" || optimizer == "paged-adamw-8bit":
		u.bitsAndBytes(optimizer)
	case optimizer != "adafactor" && (impl == "fused" || impl == "in-backward"):
		u.fused(optimizer)
	case u.foreach:
		for _, group := range u.groups(func(a, b *Tensor) bool { return a.DType() == b.DType() }) {
			group.step(optimizer)
		}
	default:
		var previous []*Tensor // the loop's variables hold these until they are assigned again
		for i := range u.params {
			one := u
			one.params, one.grads = u.params[i:i+1], u.grads[i:i+1]
			temporaries := one.step(optimizer)
			Keep(previous...)
			previous = temporaries
		}
	}
}

func (u update) step(optimizer string) (temporaries []*Tensor) {
	switch optimizer {
	case "sgd":
		u.sgd()
		return nil
	case "adafactor":
		return u.adafactor()
	}
	return u.adam(optimizer == "adamw")
}

// state returns a tensor like each parameter that lives from step to step.
func (u update) state() []*Tensor {
	return mapped(u.params, func(_ int, p *Tensor) *Tensor { return u.stateOf(p, p.desc) })
}

// stateOf returns a part of p's state.
func (u update) stateOf(p *Tensor, desc graph.Tensor) *Tensor {
	return u.s.resident(desc, graph.OptimizerState, u.s.g.Parameters[p.param.index].Module)
}

// call starts an operator on lists: its foreach form, or the plain one on the
// lists' only members.
func (u update) call(foreach, plain string, args ...any) *op {
	if u.foreach {
		return u.s.op("_foreach_"+foreach, args...)
	}
	for i, a := range args {
		if list, ok := a.([]*Tensor); ok {
			args[i] = list[0]
		}
	}
	return u.s.op(plain, args...)
}

// updates dispatches a call that changes its first argument, a tensor or a list of them.
func (o *op) updates() {
	if o.call.Args[0].Kind == graph.KindTensor {
		o.overwrites(o.uses[0])
	} else {
		o.run()
	}
}

// perParameter is a number that Python computes anew for each parameter.
func (u update) perParameter(value float64) graph.Arg {
	return graph.ListArg(slices.Repeat([]graph.Arg{graph.FloatArg(value)}, len(u.params))...)
}

func descriptions(tensors []*Tensor) []graph.Tensor {
	descs := make([]graph.Tensor, len(tensors))
	for i, t := range tensors {
		descs[i] = t.desc
	}
	return descs
}

// decayed returns the gradients plus the weight decay, as new tensors.
func (u update) decayed() []*Tensor {
	if u.weightDecay == 0 {
		return u.grads
	}
	return u.call("add.List", "add.Tensor", u.grads, u.params).with("alpha", u.weightDecay).makesAll(descriptions(u.params)...)
}

// adam returns the temporaries that its local variables still refer to at the end.
func (u update) adam(decoupled bool) []*Tensor {
	s := u.s
	mean, square := u.state(), u.state()
	counter := s.HostScalar(graph.Float32)
	u.call("add_.Tensor", "add_.Tensor", slices.Repeat([]*Tensor{counter}, len(u.params)), counter).run()
	g := u.grads
	if !decoupled {
		g = u.decayed()
	} else if u.weightDecay != 0 {
		u.call("mul_.Scalar", "mul_.Tensor", u.params, 1-learningRate*u.weightDecay).updates()
	}
	u.call("lerp_.Scalar", "lerp_.Scalar", mean, g, 1-beta1).run()
	u.call("mul_.Scalar", "mul_.Tensor", square, beta2).run()
	if !u.foreach {
		s.op("addcmul_", square[0], g[0], g[0]).with("value", 1-beta2).run()
		counter.Item()
		denominator := square[0].unary("sqrt").DivScalar(1).inPlace("add_.Tensor", adamEpsilon)
		s.op("addcdiv_", u.params[0], mean[0], denominator).with("value", -learningRate).run()
		Keep(g...)
		return []*Tensor{denominator}
	}
	s.op("_foreach_addcmul_.Scalar", square, g, g, 1-beta2).run()
	counter.Item() // each of a parameter's two bias corrections reads the step counter
	s.repeatLatest(2*len(u.params) - 1)
	denominator := s.op("_foreach_sqrt", square).makesAll(descriptions(square)...)
	s.op("_foreach_div_.ScalarList", denominator, u.perParameter(1)).run()
	s.op("_foreach_add_.Scalar", denominator, adamEpsilon).run()
	s.op("_foreach_addcdiv_.ScalarList", u.params, mean, denominator, u.perParameter(-learningRate)).run()
	return nil
}

func (u update) sgd() {
	velocity, g := u.state(), u.decayed()
	u.call("mul_.Scalar", "mul_.Tensor", velocity, momentum).run()
	u.call("add_.List", "add_.Tensor", velocity, g).updates()
	u.call("add_.List", "add_.Tensor", u.params, velocity).with("alpha", -learningRate).run()
}

func (u update) fused(optimizer string) {
	s := u.s
	if optimizer == "sgd" {
		s.op("_fused_sgd_", u.params, u.grads, u.state()).with("weight_decay", u.weightDecay).with("momentum", momentum).
			with("lr", learningRate).with("dampening", 0.0).with("nesterov", false).with("maximize", false).
			with("is_first_step", false).run()
		return
	}
	counters := make([]*Tensor, len(u.params))
	for i := range counters {
		counters[i] = s.resident(graph.Dense(graph.Float32), graph.OptimizerState, graph.None)
	}
	s.op("_foreach_add_.Scalar", counters, 1).run()
	s.op("_fused_"+optimizer+"_", u.params, u.grads, u.state(), u.state(), []int{}, counters).
		with("lr", learningRate).with("beta1", beta1).with("beta2", beta2).with("weight_decay", u.weightDecay).
		with("eps", adamEpsilon).with("amsgrad", false).with("maximize", false).run()
}

// clipGradients is torch.nn.utils.clip_grad_norm_.
func (s *State) clipGradients(gradients []*Tensor) {
	scalar := graph.Dense(gradients[0].DType())
	norms := s.op("_foreach_norm.Scalar", gradients, 2.0).makesAll(slices.Repeat([]graph.Tensor{scalar}, len(gradients))...)
	stacked := Stack(0, norms...)
	total := s.op("linalg_vector_norm", stacked, 2.0).makes(scalar)
	factor := total.AddScalar(1e-6).unary("reciprocal").MulScalar(1)
	clamped := s.op("clamp", factor, nil, 1.0).makes(scalar)
	s.op("_foreach_mul_.Tensor", gradients, clamped).run()
}

// scaleGradients divides each gradient by the step's number of tokens.
func (s *State) scaleGradients(gradients []*Tensor) {
	factor := s.Empty(graph.Float32).unary("reciprocal")
	for _, g := range gradients {
		g.MulInPlace(factor)
	}
}
