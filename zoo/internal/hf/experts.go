package hf

import (
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// mixture is an MLP of which each token runs only a few experts.
type mixture struct {
	experts, perToken, width int
	router                   routerPart
	jitter                   bool // training multiplies the input by noise
	// biased is set for gpt-oss's experts: they have biases, weights that are stored as
	// [in, out], and a clamped gate whose features alternate with the others.
	biased bool
	shared int // the width of the expert that every token runs, or 0
}

func (c config) mixture(m mixture) mixture {
	m.experts = c.Size("num_local_experts|num_experts|n_routed_experts", m.experts)
	if m.perToken = c.Size("num_experts_per_tok", m.perToken); m.perToken > m.experts {
		c.Fail("num_experts_per_tok", "num_experts_per_tok (%d) is more than the %d experts", m.perToken, m.experts)
	}
	if c.Flag("output_router_logits", false) {
		c.Warn("the router's auxiliary loss is left out")
	}
	return m
}

// routed creates the router and the experts in block, and returns their result for [tokens, width].
func (e mixture) routed(block *nn.Module, d *decoder) function {
	router, experts := e.router(block, d, e), e.newExperts(block, d)
	return func(tokens *nn.Tensor) *nn.Tensor { return experts(tokens, router(tokens)) }
}

// block has routed experts alone.
func (e mixture) block(layer *nn.Module, d *decoder, _ int) nn.Layer {
	m := layer.Child("mlp", d.prefix+"SparseMoeBlock")
	routed := e.routed(m, d)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		if e.jitter && m.State().Training() {
			x = x.Mul(x.RandnLike())
		}
		return routed(x.View(-1, d.width)).Reshape(x.Shape()...)
	})
}

// sharedBlock adds the shared expert's output to that of the routed ones.
func (e mixture) sharedBlock(class string) mlpPart {
	return func(layer *nn.Module, d *decoder, _ int) nn.Layer {
		m := layer.Child("mlp", class)
		routed, shared := e.routed(m, d), d.gated(e.shared).fill(m.Child("shared_experts", d.prefix+"MLP"))
		return m.Layer(func(x *nn.Tensor) *nn.Tensor {
			return routed(x.View(-1, d.width)).View(x.Shape()...).Add(shared.Forward(x))
		})
	}
}

// gatedSharedBlock is sharedBlock with a learned gate on the shared expert.
func (e mixture) gatedSharedBlock(layer *nn.Module, d *decoder, _ int) nn.Layer {
	m := layer.Child("mlp", d.prefix+"SparseMoeBlock")
	routed, shared := e.routed(m, d), d.gated(e.shared).fill(m.Child("shared_expert", d.prefix+"MLP"))
	gate := m.Linear("shared_expert_gate", d.width, 1, false)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		tokens := x.View(-1, d.width)
		common := shared.Forward(tokens)
		return routed(tokens).Add(gate.Forward(tokens).Sigmoid().Mul(common)).Reshape(x.Shape()...)
	})
}

// expertProjection holds one linear layer of all the experts.
type expertProjection struct {
	weight, bias *nn.Tensor // bias may be nil
	transposed   bool       // weight is [experts, in, out]
}

func (e mixture) newProjection(m *nn.Module, name string, in, out int, split nn.Split) expertProjection {
	shape, cut := []int{e.experts, out, in}, 1
	if e.biased {
		shape = []int{e.experts, in, out}
	}
	if e.biased == (split == nn.Columns) {
		cut = 2
	}
	p := expertProjection{weight: m.Parameter(name, shape...).ShardedExperts(cut), transposed: e.biased}
	if e.biased {
		if p.bias = m.Parameter(name+"_bias", e.experts, out); split == nn.Columns {
			p.bias.ShardedExperts(1)
		} else {
			p.bias.ShardedExperts(0)
		}
	}
	return p
}

// biasFor returns the bias of each row's expert, or nil.
func (p expertProjection) biasFor(experts *nn.Tensor) *nn.Tensor {
	if p.bias == nil {
		return nil
	}
	return p.bias.Take(experts)
}

func (p expertProjection) forward(x, bias, offsets *nn.Tensor) *nn.Tensor {
	defer nn.Keep(x)
	x, weight := x.To(p.weight.DType()), p.weight
	if !p.transposed {
		weight = weight.Transpose(-2, -1)
	}
	out := nn.GroupedMM(x, weight, offsets)
	if bias != nil {
		out = out.AddInPlace(bias)
	}
	return out
}

// newExperts follows the library's default, grouped_mm: the tokens are sorted by
// expert, so that two grouped products serve all experts.
func (e mixture) newExperts(block *nn.Module, d *decoder) func(*nn.Tensor, routing) *nn.Tensor {
	if e.loopsOverExperts(block.State()) {
		return e.newExpertLoop(block, d)
	}
	m := block.Child("experts", d.prefix+"Experts")
	s := m.State()
	gateUp, down := e.newProjection(m, "gate_up_proj", d.width, 2*e.width, nn.Columns), e.newProjection(m, "down_proj", e.width, d.width, nn.Rows)
	gate := clampedGate
	if !e.biased {
		gate = halvesGate(d.activation.layer(m, "act_fn"))
	}
	if strings.HasPrefix(s.Config().Precision, "amp-") {
		s.Warn("autocast skips grouped products, so the experts run in fp32; --precision bf16 or FSDP runs them in 16 bits")
	}
	if s.Config().Degrees().EP > 1 {
		return e.dispatching(m, gateUp, down, gate)
	}
	return func(tokens *nn.Tensor, r routing) *nn.Tensor {
		return nn.Call(m, tokens, func(tokens *nn.Tensor) *nn.Tensor {
			experts, order := r.experts.Reshape(-1).Sort()
			sorted, weights := tokens.Replicated().Take(order.FloorDiv(e.perToken)), r.weights.Replicated().Reshape(-1).Take(order)
			offsets := experts.To(graph.Int32).Histogram(e.experts).Cumsum(0, graph.Int32)
			unrouted := experts.CompareInt("ge", e.experts).Unsqueeze(-1)
			firstBias := gateUp.biasFor(experts)
			inner := gate(gateUp.forward(sorted.MaskedFillInPlace(unrouted, 0), firstBias, offsets).MaskedFill(unrouted, 0))
			secondBias := down.biasFor(experts)
			nn.Keep(firstBias)
			out := down.forward(inner, secondBias, offsets).MaskedFill(unrouted, 0)
			weighted := out.Mul(weights.Unsqueeze(-1))
			inverse := s.Empty(graph.Int64, order.Size(0)).Put(order, s.Arange(order.Size(0)))
			defer nn.Keep(sorted, out, secondBias)
			return weighted.Take(inverse).View(-1, e.perToken, d.width).Sum(false, 1).To(tokens.DType()).Summed()
		}, r.experts, r.weights)
	}
}

func halvesGate(activation nn.Layer) func(*nn.Tensor) *nn.Tensor {
	return func(x *nn.Tensor) *nn.Tensor {
		halves := x.Chunk(2, -1)
		return activation.Forward(halves[0]).Mul(halves[1])
	}
}

func clampedGate(x *nn.Tensor) *nn.Tensor {
	const limit = 7
	gate, up := x.Every(2, 0), x.Every(2, 1)
	gate, up = gate.AtMost(limit), up.Clip(-limit, limit)
	glu := quickGELU(gate)
	defer nn.Keep(x, gate, up)
	return up.AddScalar(1).Mul(glu)
}
