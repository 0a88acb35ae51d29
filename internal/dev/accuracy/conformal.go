package accuracy

import (
	"math"
	"slices"

	"github.com/stepcast/stepcast/internal/kernel/calibration"
	"github.com/stepcast/stepcast/internal/sim/interval"
)

const (
	// outsideShare of the steps may lie outside the interval, and leastTailShare beyond each end.
	// It is under a tenth because a source's rows err together, so a new one misses more often.
	outsideShare, leastTailShare = 0.085, 0.01
	// tailFreedom is that of Student's t. With 1, the weights follow the bulk of the rows, and
	// leave the tails to the quantiles.
	tailFreedom = 1
	// priorRows is how many rows the prior of each weight counts as.
	priorRows = 1
	fitRounds = 40
)

// priorWeights are what a term keeps if no step rests on it: the kernels' errors as
// their model states them, half the throttling, and 5% for each share.
var priorWeights = [interval.Terms]float64{
	interval.KernelError: 1, interval.Throttled: 0.5,
	interval.Unprofiled: 0.05, interval.Compiled: 0.05, interval.Mesh: 0.05,
}

// miss is how one measured step differs from its prediction.
type miss struct {
	source   string
	logRatio float64 // of measured to predicted
	doubts   interval.Doubts
}

// side returns the doubts on the side where the measurement lies.
func (m miss) side() interval.Side {
	if m.logRatio > 0 {
		return m.doubts[1]
	}
	return m.doubts[0]
}

// fitWidths is cross-conformal prediction with each source as a fold, since one source's rows
// err together. A row's score is its error over the standard deviation that the other
// sources give it, and a group's interval is the shortest that holds enough of its scores.
func fitWidths(misses []miss) interval.Widths {
	var scores [2][]float64
	for _, source := range sourcesOf(misses) {
		others := interval.Widths{Weights: fitWeights(without(misses, source))}
		for _, m := range misses {
			if s := m.side(); m.source == source {
				beyond := math.Sqrt(max(0, m.logRatio*m.logRatio-s.Assumed*s.Assumed))
				scores[m.doubts.Group()] = append(scores[m.doubts.Group()], math.Copysign(beyond/others.Sigma(s), m.logRatio))
			}
		}
	}
	return interval.Widths{Weights: fitWeights(misses), Quantiles: [2][2]float64{shortest(scores[0]), shortest(scores[1])}}
}

// shortest returns how far that interval reaches below and above 0.
func shortest(scores []float64) (reach [2]float64) {
	slices.Sort(scores)
	n := len(scores)
	outside, least := int(outsideShare*float64(n+1))-2, int(leastTailShare*float64(n)) // its two ends count too
	reach = [2]float64{-scores[0], scores[n-1]}
	for below := least; below <= outside-least; below++ {
		if low, high := -scores[below], scores[n-1-outside+below]; low+high < reach[0]+reach[1] {
			reach = [2]float64{low, high}
		}
	}
	return [2]float64{max(0, reach[0]), max(0, reach[1])}
}

// fitWeights finds each term's part of the variance by maximum likelihood, with the
// multiplicative steps of a variance-components model. A source weighs as the square root
// of its number of rows.
func fitWeights(misses []miss) [interval.Terms]float64 {
	rows := map[string]float64{}
	for _, m := range misses {
		rows[m.source]++
	}
	weights := make([]float64, len(misses))
	for i, m := range misses {
		weights[i] = 1 / math.Sqrt(rows[m.source])
	}
	w := interval.Widths{Weights: priorWeights}
	for range fitRounds {
		var observed, expected [interval.Terms]float64
		for i, m := range misses {
			s := m.side()
			variance := square(w.Sigma(s)) + square(s.Assumed/calibration.Quantile95)
			z2 := square(m.logRatio) / variance
			for t, size := range s.Terms {
				share := weights[i] * square(w.Weights[t]*size) / variance
				observed[t] += share * z2 * (tailFreedom + 1) / (tailFreedom + z2)
				expected[t] += share
			}
		}
		for t, weight := range w.Weights {
			pull := square(priorWeights[t] / weight)
			w.Weights[t] *= math.Sqrt((observed[t] + priorRows*pull/(1+pull)) / (expected[t] + priorRows/(1+pull)))
		}
	}
	return w.Weights
}

func square(v float64) float64 { return v * v }

func sourcesOf(misses []miss) (sources []string) {
	for _, m := range misses {
		sources = append(sources, m.source)
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

func without(misses []miss, source string) []miss {
	return slices.DeleteFunc(slices.Clone(misses), func(m miss) bool { return m.source == source })
}
