package hf

import (
	"math"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// routing holds each token's experts and their weights, as [tokens, perToken].
type routing struct{ experts, weights *nn.Tensor }

// A routerPart creates the module that picks each token's experts.
type routerPart func(block *nn.Module, d *decoder, e mixture) func(tokens *nn.Tensor) routing

func asRouter(m *nn.Module, route func(tokens *nn.Tensor) routing) func(*nn.Tensor) routing {
	return func(tokens *nn.Tensor) routing { return nn.Call(m, tokens, route) }
}

// softmaxRouter takes the likeliest experts.
type softmaxRouter struct {
	normalise    bool // the chosen experts' weights are scaled to add up to 1
	floatWeights bool // and stay in fp32
}

func (r softmaxRouter) new(block *nn.Module, d *decoder, e mixture) func(*nn.Tensor) routing {
	m := block.Child("gate", d.prefix+"TopKRouter")
	weight := m.Parameter("weight", e.experts, d.width)
	return asRouter(m, func(tokens *nn.Tensor) routing {
		logits := nn.Linear(tokens, weight, nil)
		weights, experts := logits.SoftmaxFloat(-1).TopK(e.perToken)
		if r.normalise {
			weights = weights.Div(weights.Sum(true, -1))
		}
		if !r.floatWeights {
			weights = weights.To(logits.DType())
		}
		return routing{experts, weights}
	})
}

// biasedRouter has a bias, and takes the softmax of the chosen experts alone.
func biasedRouter(block *nn.Module, d *decoder, e mixture) func(*nn.Tensor) routing {
	m := block.Child("router", d.prefix+"TopKRouter")
	weight, bias := m.Parameter("weight", e.experts, d.width), m.Parameter("bias", e.experts)
	return asRouter(m, func(tokens *nn.Tensor) routing {
		logits, experts := nn.Linear(tokens, weight, bias).TopK(e.perToken)
		return routing{experts, logits.SoftmaxIn(logits.DType())}
	})
}

// groupRouter is DeepSeek's. It works in fp32, and chooses among the experts of the best groups.
type groupRouter struct {
	groups, chosen int  // without groups, it chooses among all experts
	sigmoid        bool // V3's scores, with a bias that only steers the choice; V2 has a softmax
	normalise      bool
}

// readGroups fills in the groups, which must offer enough experts.
func (r groupRouter) readGroups(c config, e mixture) groupRouter {
	r.groups, r.chosen = c.Size("n_group", r.groups), c.Size("topk_group", r.chosen)
	if c.Quotient("n_routed_experts", e.experts, "n_group", r.groups); r.chosen > r.groups {
		c.Fail("topk_group", "topk_group (%d) is more than n_group (%d)", r.chosen, r.groups)
	}
	return r
}

func (r groupRouter) new(block *nn.Module, d *decoder, e mixture) func(*nn.Tensor) routing {
	m := block.Child("gate", d.prefix+"TopkRouter")
	weight := m.Parameter("weight", e.experts, d.width)
	logits := func(tokens *nn.Tensor) *nn.Tensor { return nn.Linear(tokens.Float(), weight.Float(), nil) }
	if !r.sigmoid {
		return asRouter(m, func(tokens *nn.Tensor) routing {
			scores := logits(tokens).SoftmaxFloat(-1)
			if r.groups > 0 {
				scores = r.bestGroups(scores, scores.View(-1, r.groups, e.experts/r.groups).Max(false))
			}
			weights, experts := scores.TopK(e.perToken)
			return routing{experts, scaled(weights)}
		})
	}
	bias := m.Buffer("e_score_correction_bias", graph.Float32, e.experts)
	return asRouter(m, func(tokens *nn.Tensor) routing {
		scores := logits(tokens).Sigmoid()
		steered := scores.Add(bias)
		bestTwo, _ := steered.View(-1, r.groups, e.experts/r.groups).TopK(2)
		_, experts := r.bestGroups(steered, bestTwo.Sum(false, -1)).TopK(e.perToken)
		weights := scores.Gather(1, experts)
		if r.normalise {
			weights = weights.Div(weights.Sum(true, -1).AddScalar(rmsEpsilon))
		}
		return routing{experts, scaled(weights)}
	})
}

// bestGroups masks the scores of the experts outside the groups that rank highest.
func (r groupRouter) bestGroups(scores, ranks *nn.Tensor) *nn.Tensor {
	_, best := ranks.TopK(r.chosen)
	chosen := ranks.ZerosLike().Mark(best).Unsqueeze(-1).Expand(-1, r.groups, scores.Size(1)/r.groups).Reshape(scores.Shape()...)
	return scores.MaskedFill(chosen.To(graph.Bool).Not(), math.Inf(-1))
}
