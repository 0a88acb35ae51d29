// Package checkpoint chooses the modules to checkpoint so that a step fits in the least
// time. It measures graphs that it has built, and asks the engine about each choice.
package checkpoint

import (
	"cmp"
	"slices"
	"sync"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
)

// maxCorrections bounds how often a guess at the peak is corrected by a real graph.
const maxCorrections = 5

// leastSpare is the least part of the budget that is set aside each time that fragmentation
// rules a choice out: a twenty-fifth.
const leastSpare = 25

// Problem is a step whose checkpoints are still to be chosen.
type Problem struct {
	Engine engine.Engine
	// Start begins the prediction of the step that checkpoints the modules at paths, which may
	// be none. Replica returns that step's replica, with its micro-steps. It needs no update.
	Start   func(paths []string) (*engine.Forecast, error)
	Replica func(paths []string) (*engine.Replica, error)
	// Full lends the graph with full checkpointing. Its modules, and those
	// inside them, are the candidates.
	Full func() (g *graph.Graph, done func(), err error)
	// Fits reports whether a step's memory will do. No peak above BudgetBytes does.
	Fits        func(*engine.Forecast) bool
	BudgetBytes int64
}

// Choice is some modules, with the step that checkpoints them.
type Choice struct {
	Paths []string
	*engine.Forecast
	Fits bool
}

// Choose returns the fastest choice that it finds that fits, or else the one with the
// lowest peak, and the step without checkpoints. Full checkpointing is tried unless
// less is enough, and the answer is always one that was really built.
func Choose(p Problem) (best, plain Choice, err error) {
	s := &checkpointSearch{Problem: p, budget: p.BudgetBytes}
	if s.plain = s.try(nil); s.err == nil && !s.plain.Fits {
		s.search()
	}
	return s.best, s.plain, s.err
}

// checkpointSearch keeps the best choice so far. After an error it tries no more.
type checkpointSearch struct {
	Problem
	budget      int64
	best, plain Choice
	err         error
}

// try keeps the forecast only of the best choice, and of the first.
func (s *checkpointSearch) try(paths []string) Choice {
	c := Choice{Paths: paths, Forecast: &engine.Forecast{}}
	if s.err != nil {
		return c
	}
	f, err := s.Start(paths)
	if s.err = err; err != nil {
		return c
	}
	c.Forecast, c.Fits = f, s.Fits(f)
	loser := c
	if s.best.Forecast == nil || s.beats(c, s.best) {
		s.best, loser = c, s.best
	}
	if loser.Forecast != s.plain.Forecast {
		loser.Release()
	}
	return c
}

func (s *checkpointSearch) beats(a, b Choice) bool {
	switch {
	case a.Fits != b.Fits:
		return a.Fits
	case !a.Fits && a.Memory.PeakBytes != b.Memory.PeakBytes:
		return a.Memory.PeakBytes < b.Memory.PeakBytes
	}
	secondsA, errA := a.Seconds()
	secondsB, errB := b.Seconds()
	s.err = cmp.Or(errA, errB)
	return secondsA < secondsB
}

func (s *checkpointSearch) search() {
	full, done, err := s.Full()
	if s.err = err; err != nil {
		return
	}
	modules := recomputedModules(full)
	done()
	if len(modules) == 0 {
		return
	}
	var replica *engine.Replica
	if replica, s.err = s.Engine.Replica(s.plain.Graph, true); s.err != nil {
		return
	}
	blocks, floor := findBlocks(replica, modules)
	replica.Release()
	whole := sync.OnceValue(func() Choice {
		return s.try(pathsOf(blocks, slices.Repeat([]recipe{{parts: []string{""}}}, len(blocks))))
	})

	// The graph of a mesh is one replica's, before it is sharded or cut into stages.
	mesh := s.plain.Graph.Config.Degrees()
	modelled := mesh.GPUs() == mesh.TP
	if modelled && floor > s.budget || !modelled && !whole().Fits {
		whole()
		return
	}
	if s.err = cmp.Or(s.err, findRecipes(s.Problem, blocks)); s.err != nil {
		return
	}
	unmodelled := s.plain.Memory.PeakBytes - max(floor, modelledPeak(blocks, make([]recipe, len(blocks))))
	if modelled && s.solve(blocks, unmodelled, s.spareAfter(s.plain)) || !whole().Fits {
		return
	}
	s.climb(blocks, ladder(blocks, mesh.PP > 1), s.plain.Memory.PeakBytes, whole().Memory.PeakBytes)
}

// climb looks for the fewest rungs that meet the budget, given the peaks with none
// and with all. The peak falls about in step with the bytes that the rungs save.
func (s *checkpointSearch) climb(blocks []block, rungs []rung, lowPeak, highPeak int64) {
	saved := make([]float64, len(rungs)+1)
	for i, r := range rungs {
		saved[i+1] = saved[i] + float64(r.moreBytes)
	}
	for low, high, tries := 0, len(rungs), 0; low+1 < high && tries < maxCorrections; tries++ {
		share := float64(lowPeak-s.budget) / float64(max(lowPeak-highPeak, 1))
		if lowPeak <= s.budget { // fragmentation ruled it out, and the peak can't say by how much
			share = 0.5
		}
		n, _ := slices.BinarySearch(saved, saved[low]+share*(saved[high]-saved[low]))
		n = min(max(n, low+1), high-1)
		if c := s.try(pathsOf(blocks, climbed(len(blocks), rungs[:n]))); c.Fits {
			high, highPeak = n, c.Memory.PeakBytes
		} else {
			low, lowPeak = n, c.Memory.PeakBytes
		}
	}
}

// solve tries the best recipes by the model of the peak, and reports whether any
// met the budget. unmodelled is what the model misses, such as workspaces or a
// mask that only checkpoints hold; each real graph corrects it.
func (s *checkpointSearch) solve(blocks []block, unmodelled, spare int64) (met bool) {
	var tried [][]string
	for range maxCorrections {
		recipes := assign(blocks, s.budget-unmodelled-spare)
		if recipes == nil {
			break
		}
		paths := pathsOf(blocks, recipes)
		if slices.ContainsFunc(tried, func(p []string) bool { return slices.Equal(p, paths) }) {
			break
		}
		tried = append(tried, paths)
		c := s.try(paths)
		met, unmodelled = met || c.Fits, c.Memory.PeakBytes-modelledPeak(blocks, recipes)
		spare = max(spare, s.spareAfter(c))
	}
	return met
}

// spareAfter returns the memory to leave to the allocator after a choice. That is none unless
// the choice is within the budget, and still doesn't fit.
func (s *checkpointSearch) spareAfter(c Choice) int64 {
	if c.Fits || c.Memory.PeakBytes > s.budget {
		return 0
	}
	left := s.budget - c.Memory.PeakBytes
	return left + max(left/2, s.budget/leastSpare)
}
