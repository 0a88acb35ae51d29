package allocator

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/spare"
	"github.com/stepcast/stepcast/internal/sim/ledger"
)

// pieceBytes is the size of the parts in which a storage is allocated that stands for many
// tensors, such as the activations of the other micro-steps in a pipeline. It is that of a
// usual hidden state: 4,096 tokens of width 8,192 in 16 bits.
const pieceBytes = 64 << 20

// maxPieces bounds the work for such a storage, however large.
const maxPieces = 1024

// Script is the requests of a run: those that load the model, and those of one step.
type Script struct {
	ledger   ledger.Ledger
	requests []request
	load     []int32 // requests
	// step has a request's index for its allocation, and the complement for its release. later
	// is the same for the steps after the first.
	step, later []int32
}

// request is one allocation.
type request struct {
	bytes   int64
	storage int32 // of the graph, or None for a workspace
	// op makes it, and last is the operator that it ends with. Either may be None.
	op, last int32
	stream   int16
	// once is set for what is made in the first step and then stays. It is also set for the
	// small pool, which has half the requests and a few of the bytes, and settles in one step.
	once bool
}

var spareRequests spare.Lists[request]

// Release ends the use of s, so that its memory can serve another.
func (s *Script) Release() {
	spareRequests.Put(s.requests)
	for _, list := range [][]int32{s.load, s.step, s.later} {
		spare.Indices.Put(list)
	}
	*s = Script{}
}

// NewScript lists the requests of a rank's step.
//
// The weights, buffers and inputs come first. An optimizer makes its state in its first step,
// among the blocks that the first backward pass has left, and cuBLAS its workspace at each
// thread's first matmul. A repeat is played once in each step.
//
// A real run won't have the graph's very order. To see what depends on that, late keeps every
// other storage for that many more operators, as when Python drops a reference a line later.
// It does so only as far as the step's peak stays what it is.
func NewScript(l ledger.Ledger, late int) *Script {
	s := &Script{ledger: l, requests: spareRequests.Get(len(l.Storages) + len(l.Storages)/8), load: spare.Indices.Get(len(l.Parameters))}
	add := func(r request, first, last int) {
		if r.op, r.last, r.once = int32(first), int32(last), r.once || r.bytes <= smallBytes; r.bytes > 0 {
			s.requests = append(s.requests, r)
		}
	}
	update := len(l.Ops)
	for update > 0 && l.Ops[update-1].Phase == graph.Optimizer {
		update--
	}
	var during []int64
	if late > 0 {
		during = l.During()
		defer spare.Bytes.Put(during)
	}
	delay := delayer(during, late)
	streams := []int{0}
	streamOf := func(op int) int16 {
		if l.Ops[op].Stream == 0 {
			return 0
		}
		if !slices.Contains(streams, l.Ops[op].Stream) {
			streams = append(streams, l.Ops[op].Stream)
		}
		return int16(slices.Index(streams, l.Ops[op].Stream))
	}
	for i := range l.Storages {
		storage := &l.Storages[i]
		r := request{bytes: storage.Bytes, storage: int32(i)}
		first, last := l.Lifetime(storage)
		switch {
		case storage.First != graph.None || storage.Last != graph.None:
			r.stream = streamOf(first)
			if late > 0 && i%2 == 0 {
				last = delay(last, Rounded(r.bytes))
			}
		case storage.Kind == graph.OptimizerState && update < len(l.Ops):
			r.once, first, last = true, update, graph.None
		default:
			first, last = graph.None, graph.None
		}
		if piece := max(pieceBytes, r.bytes/maxPieces); r.bytes > piece && s.standsForMany(storage) {
			for ; r.bytes > piece; r.bytes -= piece {
				add(request{bytes: piece, storage: r.storage, stream: r.stream, once: r.once}, first, last)
			}
		}
		add(r, first, last)
	}
	for _, op := range l.BLASUsers {
		add(request{bytes: l.StandingBytes / int64(len(l.BLASUsers)), storage: graph.None, stream: streamOf(op), once: true}, op, graph.None)
	}
	for op := range l.Ops {
		if bytes := l.Workspace(op); bytes > 0 {
			add(request{bytes: bytes, storage: graph.None, stream: streamOf(op)}, op, op)
		}
	}
	s.order()
	return s
}

// order is a counting sort of the requests by operator, with each one's allocations before its releases.
func (s *Script) order() {
	places := spare.Indices.Zeros(2*len(s.ledger.Ops) + 1)
	defer spare.Indices.Put(places)
	for i := range s.requests {
		r := &s.requests[i]
		if r.op == graph.None {
			s.load = append(s.load, int32(i))
		} else if places[2*r.op+1]++; r.last != graph.None {
			places[2*r.last+2]++
		}
	}
	var events int32
	for i, n := range places {
		events += n
		places[i] = events
	}
	s.step, s.later = spare.Indices.Get(int(events))[:events], spare.Indices.Get(int(events))
	for i := range s.requests {
		r := &s.requests[i]
		if r.op == graph.None {
			continue
		}
		s.step[places[2*r.op]] = int32(i)
		if places[2*r.op]++; r.last != graph.None {
			s.step[places[2*r.last+1]] = ^int32(i)
			places[2*r.last+1]++
		}
	}
	for _, i := range s.step {
		if !s.requests[max(i, ^i)].once {
			s.later = append(s.later, i)
		}
	}
}

// delayer returns what moves the end of a storage up to late operators on, where the peak allows.
func delayer(during []int64, late int) func(last int, bytes int64) int {
	if late == 0 {
		return nil
	}
	peak := slices.Max(during)
	return func(last int, bytes int64) int {
		for end := min(last+late, len(during)-1); last < end && during[last+1]+bytes <= peak; last++ {
			during[last+1] += bytes
		}
		return last
	}
}

// standsForMany reports whether a storage is a sum of tensors: it belongs to no module,
// and is no result of the operator from which it lives.
func (s *Script) standsForMany(storage *graph.Storage) bool {
	switch {
	case storage.Module != graph.None:
		return false
	case storage.First == graph.None:
		return storage.Kind == graph.OptimizerState
	}
	results := s.ledger.Calls[s.ledger.Ops[storage.First].Call].Results
	return storage.Kind == graph.Activations && !slices.ContainsFunc(results, func(t graph.Tensor) bool { return t.Bytes() >= storage.Bytes })
}
