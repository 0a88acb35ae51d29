package engine

import (
	"cmp"
	"iter"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/sim/ledger"
	"github.com/stepcast/stepcast/internal/sim/timeline"
)

// Playback is a step moment by moment, for pictures. Its clocks count seconds from
// when the device ends the step before, so a host that runs ahead starts below 0.
type Playback struct {
	Seconds              float64
	Stages               []Stage    // one, but for a pipeline
	Calls                []CallCost // beside the Graph.Calls of every stage
	Fullest              int        // the stage whose memory peaks highest
	MemoryBytesPerSecond float64    // the GPU's peak
}

// Stage is what one rank does.
type Stage struct {
	Graph    *graph.Graph
	Streams  []string
	Spans    []timeline.Span // in the order of dispatch
	Held     []ledger.Held   // during each operator
	Reserved []int64         // by the allocator, during each operator; nil on a CPU
	Owners   []Owner         // of the peak, the largest first
}

// CallCost is one run of a distinct call.
type CallCost struct {
	Family                  string
	Seconds                 float64 // 0 if it launches nothing
	FLOPs, Bytes, PeakFLOPS float64
	Runs                    float64 // in the step of the mean rank
	Communicates            bool
}

// Owner is the memory of one kind that a group of modules holds at the peak.
type Owner struct {
	Module   string
	Kind     graph.StorageKind
	Bytes    int64
	Storages int
}

// ReservedDuring returns what the allocator has reserved during an operator, or 0 on a CPU.
func (s *Stage) ReservedDuring(op int) int64 {
	if s.Reserved == nil {
		return 0
	}
	return s.Reserved[op]
}

// MemoryOverTime yields the operator of each span, whose memory is in Held and Reserved, with the time at which
// the compute stream gets there. The allocator itself runs with the host, ahead of that.
func (s *Stage) MemoryOverTime() iter.Seq2[float64, int] {
	return func(yield func(float64, int) bool) {
		clock := 0.0
		for _, span := range s.Spans {
			computes := span.End > span.Start && s.Graph.Ops[span.Op].Stream == 0
			if computes {
				clock = max(clock, span.Start)
			}
			if !yield(clock, span.Op) {
				return
			}
			if computes {
				clock = max(clock, span.End)
			}
		}
	}
}

func (f *Forecast) playback(r *Result, calls []timing.Call) *Playback {
	spec := f.engine.GPU
	p := &Playback{Seconds: r.Seconds, Fullest: r.Memory.Stage, Calls: make([]CallCost, len(calls)), MemoryBytesPerSecond: spec.MemoryBytesPerSecond}
	for i, spans := range f.spans() {
		l := f.ledgers[i]
		s := Stage{Graph: l.Graph, Spans: spans, Held: l.ByOperator(), Reserved: f.reservedByOperator(i), Owners: ownersAt(l, l.Peak())}
		for _, stream := range f.ranks[i].streams {
			s.Streams = append(s.Streams, pass.StreamName(stream))
		}
		p.Stages = append(p.Stages, s)
	}
	for i := range calls {
		c, k := &calls[i], &calls[i].Kernel
		p.Calls[i] = CallCost{
			Family: string(k.Family), Seconds: c.Seconds, FLOPs: k.FLOPs, Bytes: k.Bytes, Runs: c.Runs,
			PeakFLOPS: c.PeakFLOPS(spec), Communicates: k.Collective != nil,
		}
	}
	return p
}

// ownersAt splits the bytes of the peak. What no storage has, workspaces do.
func ownersAt(g ledger.Ledger, peak ledger.Peak) (owners []Owner) {
	index, heldBytes := map[Owner]int{}, peak.Total()
	for _, s := range g.Storages {
		if first, last := g.Lifetime(&s); peak.Op < first || peak.Op > last {
			continue
		}
		group := Owner{Module: "(no module)", Kind: g.KindOf(&s)}
		if s.Module != graph.None {
			group.Module = moduleGroup(g.Modules[s.Module])
		}
		at, seen := index[group]
		if !seen {
			at, index[group], owners = len(owners), len(owners), append(owners, group)
		}
		owners[at].Bytes += ledger.Rounded(s.Bytes)
		owners[at].Storages++
		heldBytes -= ledger.Rounded(s.Bytes)
	}
	if heldBytes > 0 {
		owners = append(owners, Owner{Module: "(workspaces)", Kind: graph.Other, Bytes: heldBytes})
	}
	slices.SortStableFunc(owners, func(a, b Owner) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return owners
}
