package allocator

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/stepcast/stepcast/graph"
)

// Unlimited is the capacity of a GPU that never runs out.
const Unlimited = math.MaxInt64 / 2

// maxSteps bounds a replay that never settles. The first step makes the optimizer's state,
// the second is the first to run beside it, and a step that has to release its cache falls
// into a rhythm after another one or two.
const maxSteps = 5

// Player replays scripts under one setting of the allocator.
type Player struct {
	Expandable bool
	// Falling has the driver hand out falling addresses.
	Falling bool
}

// playing is the state of a replay. One hands it to the next.
type playing struct {
	Allocator
	blocks []Block // by request
}

var playings = sync.Pool{New: func() any { return &playing{} }}

// Run is the outcome of a replay.
type Run struct {
	PeakReservedBytes int64
	// LeastRefusedBytes is the least larger capacity with which the run would have gone another
	// way. It is above [Unlimited] if there is none.
	LeastRefusedBytes int64
	Failure           *Failure // nil if every request was met
}

// Failure is the request at which a run ran out of memory.
type Failure struct {
	Step    int // from 1, or 0 while the model is loaded
	Op      int // None while the model is loaded
	Storage int // None for a workspace
	// RequestedBytes is the request, and the others are the allocator's at that moment.
	RequestedBytes, AllocatedBytes, ReservedBytes int64
}

// Play loads the model on a GPU that has capacityBytes for the allocator, and runs steps until
// one has no need of the driver, or goes like the one before. visit, if not nil, is told the
// reserved bytes after each request of each step.
func (player Player) Play(s *Script, capacityBytes int64, visit func(op int, reservedBytes int64)) Run {
	p := playings.Get().(*playing)
	defer playings.Put(p)
	a := &p.Allocator
	a.Reset()
	a.CapacityBytes, a.Expandable, a.Place = capacityBytes, player.Expandable, nil
	if player.Falling {
		a.Place = func(int64) int64 { return -a.top }
	}
	p.blocks = slices.Grow(p.blocks[:0], len(s.requests))[:len(s.requests)]
	for _, i := range s.load {
		if a.Allocate(s.requests[i].bytes, 0) == 0 {
			return p.failed(s.requests[i], 0, graph.None)
		}
	}
	type rhythm struct{ changes, reservedBytes int64 }
	var last rhythm
	for step, events := 1, s.step; step <= maxSteps; step++ {
		before := a.Changes
		if step == 2 {
			events = s.later
		}
		for _, i := range events {
			if i < 0 {
				a.Free(p.blocks[^i])
				continue
			}
			r := &s.requests[i]
			if p.blocks[i] = a.Allocate(r.bytes, int(r.stream)); p.blocks[i] == 0 {
				return p.failed(*r, step, int(r.op))
			}
			if visit != nil {
				visit(int(r.op), a.ReservedBytes)
			}
		}
		now := rhythm{int64(a.Changes - before), a.ReservedBytes}
		if step > 1 && (now.changes == 0 || now == last) {
			break
		}
		last = now
	}
	return p.outcome(nil)
}

func (p *playing) outcome(f *Failure) Run {
	return Run{p.PeakReservedBytes, cmp.Or(p.LeastRefusedBytes, math.MaxInt64), f}
}

func (p *playing) failed(r request, step, op int) Run {
	a := &p.Allocator
	return p.outcome(&Failure{step, op, int(r.storage), Rounded(r.bytes), a.AllocatedBytes, a.ReservedBytes})
}

// Least narrows down the least capacity with which a script runs, from one with which it fails
// and one with which it runs. It returns one that runs, within withinBytes of one that doesn't.
func (player Player) Least(s *Script, fails, runs, withinBytes int64) int64 {
	for runs-fails > withinBytes {
		// What is reserved is the same for any capacity from that up to the one tried.
		tried := fails + (runs-fails)/2
		if r := player.Play(s, tried, nil); r.Failure == nil {
			runs = r.PeakReservedBytes
		} else {
			fails = tried
		}
	}
	return runs
}
