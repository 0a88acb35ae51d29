package bundle

import (
	"maps"
	"math"
	"slices"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/internal/kernel/learn"
)

// anyGPU names the entry of a family that is fitted to all GPUs' rows at once, with the
// specification among the features. A GPU borrows it where no closer entry applies.
const anyGPU = "any GPU"

const (
	// leastPooledArchitectures is the fewest that leave two to learn from when one is left out.
	leastPooledArchitectures = 3
	// pooledRows of each GPU are enough for the coarse trees that carry to another.
	pooledRows = 600
	// pooledGain is the share of the physical model's error that pooling must remove. With
	// so few GPUs, a smaller gain is as likely to be chance.
	pooledGain = 0.05
)

// pooledOptions stop well short of a full fit, since only a part of it holds on another architecture.
var pooledOptions = learn.BoostOptions{Rounds: 30, LearningRate: 0.04, Leaves: 12, MinLeafRows: 30, FeatureShare: 0.5, HuberDelta: outlierLogRatio}

// withSpecification extends a kernel's features by what sets g apart from other GPUs.
func withSpecification(x *example, g gpu.Spec) []float64 {
	cycles := float64(g.SMs) * g.ClockHz
	return append(slices.Clip(x.features), x.logSeconds,
		float64(g.SM), math.Log2(g.FLOPS.FP16/cycles), math.Log2(g.MemoryBytesPerSecond/cycles), math.Log2(float64(g.L2Bytes)/float64(g.SMs)))
}

// withPooled adds an entry for each family whose architectures predict one another better
// than the physical model does.
func withPooled(entries []entry, groups []*group) ([]entry, error) {
	byFamily := map[string][]*group{}
	for _, g := range groups {
		if len(g.examples) >= minRows && !g.gpu.IsCPU() && !onLinks(g.family) {
			byFamily[g.family] = append(byFamily[g.family], g.thinned(pooledRows))
		}
	}
	for _, family := range slices.Sorted(maps.Keys(byFamily)) {
		if len(architecturesOf(byFamily[family])) < leastPooledArchitectures {
			continue
		}
		e, err := pool(byFamily[family])
		if err != nil {
			return nil, err
		}
		if e.Learned {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, compareEntries)
	return entries, nil
}

// thinned returns at most that many of g's examples, whose weights add up to 1.
func (g *group) thinned(rows int) *group {
	few := &group{family: g.family, gpu: g.gpu}
	var total float64
	for i := range min(rows, len(g.examples)) {
		x := g.examples[i*len(g.examples)/min(rows, len(g.examples))]
		few.examples, total = append(few.examples, x), total+x.weight
	}
	for i := range few.examples {
		few.examples[i].weight /= total
	}
	return few
}

// pool fits one family's groups together. It tests that with each architecture left out, since
// a GPU that has a twin among them borrows from the twin instead.
func pool(groups []*group) (e entry, err error) {
	var data learn.Data
	var sms []int // of each row
	all := &group{family: groups[0].family}
	for _, g := range groups {
		for i, x := range g.examples {
			data.X, data.Y, data.Weights = append(data.X, withSpecification(&g.examples[i], g.gpu)), append(data.Y, x.logRatio), append(data.Weights, x.weight)
			sms = append(sms, g.gpu.SM)
		}
		all.examples = append(all.examples, g.examples...)
	}
	e = entry{
		Entry:       Entry{Family: all.family, GPU: anyGPU, Rows: len(data.Y), HeldOutRows: len(data.Y), Sources: all.sources()},
		costVersion: pooledCostVersion(all.family), domain: domainOf(all.examples),
	}
	var heldOut score
	for _, sm := range architecturesOf(groups) {
		var others []int
		for row := range data.Y {
			if sms[row] != sm {
				others = append(others, row)
			}
		}
		model, _, err := learn.Boost(data.Subset(others), pooledOptions)
		if err != nil {
			return entry{}, err
		}
		for _, g := range groups {
			if g.gpu.SM != sm {
				continue
			}
			var own score
			for i := range g.examples {
				predicted := limitBorrowed(model.Predict(withSpecification(&g.examples[i], g.gpu)))
				own.add(predicted, &g.examples[i])
				heldOut.add(predicted, &g.examples[i])
			}
			mape, analyticMAPE := own.mapes()
			e.MAPE, e.AnalyticMAPE = e.MAPE+mape/float64(len(groups)), e.AnalyticMAPE+analyticMAPE/float64(len(groups))
		}
	}
	e.logError, e.Learned = heldOut.spread(), e.MAPE < (1-pooledGain)*e.AnalyticMAPE
	e.model, _, err = learn.Boost(data, pooledOptions)
	return e, err
}

// architecturesOf returns the distinct compute capabilities.
func architecturesOf(groups []*group) (sms []int) {
	for _, g := range groups {
		sms = append(sms, g.gpu.SM)
	}
	slices.Sort(sms)
	return slices.Compact(sms)
}
