package search

import (
	"strings"
	"sync"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
	"github.com/stepcast/stepcast/internal/pass/rank"
	"github.com/stepcast/stepcast/internal/sim/ledger"
)

// maxShards is the largest mesh that a remedy proposes.
const maxShards = 1024

// sharded finds the fewest GPUs, in powers of two, over which FSDP makes the step
// fit, with the first of changes that lets it. Those change only the activations.
func (a adviser) sharded(changes []graph.Config) *Remedy {
	if !a.trains() {
		return nil
	}
	floors := map[int]int64{}
	for _, change := range changes {
		if r := a.shardedWith(change, floors); r != nil {
			return r
		}
	}
	return nil
}

// shardedWith reads and adds to floors, which hold for each number of shards what the step needs
// without any activations.
func (a adviser) shardedWith(change graph.Config, floors map[int]int64) *Remedy {
	on := func(shards int) graph.Config {
		mesh := a.asked.Degrees()
		mesh.FSDP *= shards
		change.Mesh = mesh.String()
		return change.Over(a.asked)
	}
	footprint := sync.OnceValues(func() (rank.Footprint, error) { return a.footprint(fixed(on(2))) })
	var peaks []int64     // or their bounds, with ever twice as many shards
	var activations int64 // at the latest peak
	skipped := false
	for shards := 2; shards <= maxShards; shards *= 2 {
		c := on(shards)
		budget := a.budget(c.Degrees())
		// The peak is the highest of some straight lines in the size of a shard, so it never
		// falls below the line through two earlier ones.
		if n := len(peaks); n > 1 {
			if least := peaks[n-1] - max(peaks[n-2]-peaks[n-1], 0)/2; least > budget {
				peaks, skipped, floors[shards] = append(peaks, least), true, least-activations
				continue
			}
		}
		if floors[shards] > budget {
			peaks = nil
			continue
		}
		f, err := footprint()
		if err != nil {
			return nil
		}
		if f.LeastBytes(c) > budget {
			f.SavedBytes = 0
			floors[shards] = f.LeastBytes(c)
			continue
		}
		t, err := a.Try(c)
		if err != nil {
			return nil
		}
		r := t.remedy()
		if t.Release(); r != nil {
			r.Flags = strings.Join(a.flags(c), " ")
			return r
		}
		activations = activationsAt(t.Memory)
		floors[shards] = t.Memory.PeakBytes - activations
		if peaks = append(peaks, t.Memory.PeakBytes); c.AC == auto || skipped { // they are no points of one curve
			peaks, skipped = peaks[len(peaks)-1:], false
		}
	}
	return nil
}

// activationsAt returns the bytes at a peak that may shrink with the batch.
func activationsAt(peak engine.Memory) int64 {
	return peak.ByKind.Of(graph.Activations) + peak.ByKind.Of(ledger.Logits) + peak.ByKind.Of(graph.Other)
}
