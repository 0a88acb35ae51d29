package learn

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

const (
	// boostBins do as well on held-out kernels as twice as many, in half the time to search.
	boostBins = 1<<7 - 1
	maxLeaves = 1 << 15 // a tree counts its nodes in 16 bits
)

// BoostOptions shapes a boosted model. A zero field takes the default beside it.
type BoostOptions struct {
	Rounds       int     // the most trees: 300
	Leaves       int     // the most leaves in a tree: 31
	MinLeafRows  int     // 20
	LearningRate float64 // 0.1
	// FeatureShare is the part of the features that each tree may use, drawn with a
	// fixed seed: 1. Less spreads the model over features that tell the same.
	FeatureShare float64
	// HuberDelta is the residual beyond which the loss grows linearly instead of
	// quadratically, so that outliers pull no harder. The default is never.
	HuberDelta float64
	// Validation holds rows that are not fitted. If there are any, the model ends
	// at the round where their loss was lowest.
	Validation Data
	// Patience is how many rounds may pass without a lower validation loss: 30.
	Patience int
}

func (o BoostOptions) withDefaults() (BoostOptions, error) {
	o.Rounds = cmp.Or(o.Rounds, 300)
	o.Leaves = cmp.Or(o.Leaves, 31)
	o.MinLeafRows = cmp.Or(o.MinLeafRows, 20)
	o.LearningRate = cmp.Or(o.LearningRate, 0.1)
	o.FeatureShare = min(cmp.Or(o.FeatureShare, 1), 1)
	o.HuberDelta = cmp.Or(o.HuberDelta, math.Inf(1))
	o.Patience = cmp.Or(o.Patience, 30)
	if positive := min(o.Rounds, o.Leaves, o.MinLeafRows, o.Patience) > 0 && min(o.LearningRate, o.FeatureShare, o.HuberDelta) > 0; !positive {
		return o, errors.New("boosting options must be positive")
	}
	if o.Leaves > maxLeaves {
		return o, fmt.Errorf("%d leaves are more than the limit of %d", o.Leaves, maxLeaves)
	}
	return o, nil
}

// Boost fits gradient-boosted trees on histograms of the features, starting from
// the weighted median. It returns the model and the rounds that went into it,
// which are 0 if no tree helps.
//
// Each round is one step of iteratively reweighted least squares on the Huber
// loss: a row of weight w and residual r counts as w·min(1, δ/|r|).
func Boost(d Data, opts BoostOptions) (model Model, rounds int, err error) {
	if err := d.check(); err != nil {
		return nil, 0, err
	}
	if opts, err = opts.withDefaults(); err != nil {
		return nil, 0, err
	}
	weights := d.unitWeights()
	start := float64(float32(Quantile(d.Y, d.Weights, 0.5)))
	residuals := shifted(d.Y, -start)
	g := newGrower(newBinned(d.X, boostBins), len(d.Y), opts)
	defer g.crew.dismiss()
	watch, err := newValidator(opts, g.cuts, start)
	if err != nil {
		return nil, 0, err
	}

	var trees []byte
	keptBytes := 0
	for round := 1; round <= opts.Rounds && round-rounds <= opts.Patience; round++ {
		gradients := 0.0
		for i, r := range residuals {
			gradients += weights[i] * math.Abs(r)
		}
		g.scale = newScale(len(residuals), gradients)
		g.crew.share(len(residuals), func(_, first, end int) {
			scale, delta, weights, pulls := g.scale, opts.HuberDelta, weights[first:end], g.pulls[first:end]
			for i, r := range residuals[first:end] {
				w := weights[i]
				if math.Abs(r) > delta {
					w *= delta / math.Abs(r)
				}
				pulls[i] = scale.row(w*r, w)
			}
		})
		root, leaves := g.grow()
		if len(leaves) == 1 {
			continue // another draw of features may do better
		}
		for _, l := range leaves {
			value := l.node.value
			for _, row := range l.rows {
				residuals[row] -= value
			}
		}
		trees = appendTree(trees, root)
		if watch == nil || watch.improves(root) {
			rounds, keptBytes = round, len(trees)
		}
	}
	return encode(start, nil, g.cuts, trees[:keptBytes]), rounds, nil
}

func shifted(values []float64, by float64) []float64 {
	result := make([]float64, len(values))
	for i, v := range values {
		result[i] = v + by
	}
	return result
}

// validator follows the loss on rows that are not fitted.
type validator struct {
	binned
	residuals, weights []float64
	delta, best        float64
}

// newValidator returns nil if there are no rows to validate on.
func newValidator(opts BoostOptions, cuts [][]float32, start float64) (*validator, error) {
	d := opts.Validation
	if len(d.X) == 0 && len(d.Y) == 0 {
		return nil, nil
	}
	if err := d.check(); err != nil {
		return nil, fmt.Errorf("validation data: %w", err)
	}
	if len(d.X[0]) != len(cuts) {
		return nil, fmt.Errorf("validation data has %d features and training data %d", len(d.X[0]), len(cuts))
	}
	v := &validator{
		binned: applyCuts(d.X, cuts), residuals: shifted(d.Y, -start),
		weights: d.unitWeights(), delta: opts.HuberDelta,
	}
	v.best = v.loss()
	return v, nil
}

// improves adds a tree, and reports whether the loss is now the lowest so far.
func (v *validator) improves(root *node) bool {
	inParallel(len(v.residuals), func(first, end int) {
		for i := first; i < end; i++ {
			n, bins := root, v.row(i)
			for n.left != nil {
				if bins[n.feature] > n.bin {
					n = n.right
				} else {
					n = n.left
				}
			}
			v.residuals[i] -= n.value
		}
	})
	loss := v.loss()
	if loss >= v.best {
		return false
	}
	v.best = loss
	return true
}

func (v *validator) loss() float64 {
	total := 0.0
	for i, r := range v.residuals {
		quadratic := min(math.Abs(r), v.delta)
		total += v.weights[i] * quadratic * (math.Abs(r) - quadratic/2)
	}
	return total
}
