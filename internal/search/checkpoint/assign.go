package checkpoint

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

// levels is into how many steps the search divides the memory that must be saved.
const levels = 1024

// peakWith returns the highest memory in and just after a block under a recipe,
// given what the earlier blocks save. Later blocks hold nothing at those times.
func (b *block) peakWith(r *recipe, earlier bytesByPass) int64 {
	return max(
		b.plain.top[forward]+r.rise[forward]-earlier[forward],
		b.plain.top[backward]+r.rise[backward]-r.saved[backward]-earlier[backward],
		b.around[forward]-r.saved[forward]-earlier[forward],
		b.around[backward]-r.saved[backward]-earlier[backward],
	)
}

func (a bytesByPass) plus(b bytesByPass) bytesByPass { return bytesByPass{a[0] + b[0], a[1] + b[1]} }

// modelledPeak returns the peak with one recipe for each block.
func modelledPeak(blocks []block, recipes []recipe) (peak int64) {
	var saved bytesByPass
	for i, b := range blocks {
		peak, saved = max(peak, b.peakWith(&recipes[i], saved)), saved.plus(recipes[i].saved)
	}
	return peak
}

// partial is a choice of recipes for the first blocks.
type partial struct {
	before *partial
	recipe *recipe
	nanos  int64
	saved  bytesByPass
}

// assign returns the recipe for each block that keeps the modelled peak within
// budget in the least time, or nil. It is a knapsack, solved block by block: for
// each level of memory still to be saved, only the fastest start goes on.
func assign(blocks []block, budget int64) []recipe {
	var excess bytesByPass
	for _, b := range blocks {
		for pass := range excess {
			excess[pass] = max(excess[pass], b.plain.top[pass]-budget, b.around[pass]-budget)
		}
	}
	// A block that is recomputed whole may peak above its plain self.
	var margin int64
	for _, b := range blocks {
		for _, r := range b.kind.recipes {
			margin = max(margin, r.rise[backward]-r.saved[backward], r.rise[forward])
		}
	}
	excess = excess.plus(bytesByPass{margin, margin})
	width := max(excess[forward], excess[backward])/levels + 1
	left := func(saved bytesByPass) int64 {
		return max(0, excess[forward]-saved[forward], excess[backward]-saved[backward])
	}

	starts, best, faster := []partial{{}}, make([]partial, levels+2), []partial(nil)
	for _, b := range blocks {
		clear(best)
		options := append([]recipe{{}}, b.kind.recipes...)
		for j := range starts {
			p := &starts[j]
			for i := range options {
				r := &options[i]
				if b.peakWith(r, p.saved) > budget {
					continue
				}
				next := partial{p, r, p.nanos + r.nanos, p.saved.plus(r.saved)}
				slot := &best[min((left(next.saved)+width-1)/width, levels+1)]
				if slot.before == nil || cmp.Or(cmp.Compare(next.nanos, slot.nanos), cmp.Compare(left(next.saved), left(slot.saved))) < 0 {
					*slot = next
				}
			}
		}
		faster = faster[:0]
		for i := range best { // from the most saved to the least, each faster than the last
			if p := &best[i]; p.before != nil && (len(faster) == 0 || p.nanos < faster[len(faster)-1].nanos) {
				faster = append(faster, *p)
			}
		}
		if starts = slices.Clone(faster); len(starts) == 0 {
			return nil
		}
	}
	recipes := make([]recipe, len(blocks))
	for i, p := len(blocks)-1, &starts[len(starts)-1]; i >= 0; i, p = i-1, p.before {
		recipes[i] = *p.recipe
	}
	if tidy := tidied(blocks, recipes); modelledPeak(blocks, tidy) <= budget {
		return tidy
	}
	return recipes
}

// tidied gives the earliest blocks of each kind the recipes that save the most.
// That takes the same time, and is easier to read.
func tidied(blocks []block, recipes []recipe) []recipe {
	byKind := map[*kind][]recipe{}
	for i, b := range blocks {
		byKind[b.kind] = append(byKind[b.kind], recipes[i])
	}
	for _, list := range byKind {
		slices.SortStableFunc(list, func(a, b recipe) int { return cmp.Compare(b.saved[backward], a.saved[backward]) })
	}
	tidy := make([]recipe, len(blocks))
	for i, b := range blocks {
		tidy[i], byKind[b.kind] = byKind[b.kind][0], byKind[b.kind][1:]
	}
	return tidy
}

// rung gives one block a recipe that saves more than its last.
type rung struct {
	block        int
	recipe       recipe
	moreBytes    int64
	nanosPerByte float64 // of the change
}

// ladder orders the changes from no checkpoint to the most that can be saved, the
// cheapest bytes first. It needs no model of the peak. With spread, equal changes
// are spread over the depth, as the stages of a pipeline need.
func ladder(blocks []block, spread bool) []rung {
	var rungs []rung
	for i, b := range blocks {
		for at := (recipe{}); ; {
			next := rung{block: i, nanosPerByte: math.Inf(1)}
			for _, r := range b.kind.recipes {
				more := r.saved[backward] - at.saved[backward]
				if price := float64(r.nanos-at.nanos) / float64(more); more > 0 && price < next.nanosPerByte {
					next.recipe, next.moreBytes, next.nanosPerByte = r, more, price
				}
			}
			if next.recipe.parts == nil {
				break
			}
			rungs, at = append(rungs, next), next.recipe
		}
	}
	order := func(r rung) uint {
		if spread {
			return bits.Reverse(uint(r.block))
		}
		return uint(r.block)
	}
	slices.SortStableFunc(rungs, func(a, b rung) int {
		return cmp.Or(cmp.Compare(a.nanosPerByte, b.nanosPerByte), cmp.Compare(order(a), order(b)))
	})
	return rungs
}

// climbed returns the recipes of n blocks after the rungs.
func climbed(n int, rungs []rung) []recipe {
	recipes := make([]recipe, n)
	for _, r := range rungs {
		recipes[r.block] = r.recipe
	}
	return recipes
}
