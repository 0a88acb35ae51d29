package nn

import "sync"

// slab hands out zeroed items from a few large allocations, since a build makes
// thousands of small ones that all die together.
type slab[T any] struct {
	chunks [][]T
	next   int // the first chunk that hasn't been started
	free   []T // the rest of the one before it
}

func (s *slab[T]) one() *T { return &s.many(1)[0] }

func (s *slab[T]) many(n int) []T {
	const least, most = 128, 2048
	switch {
	case n == 0:
		return nil
	case n > least:
		return make([]T, n)
	case n > len(s.free):
		if s.next == len(s.chunks) {
			s.chunks = append(s.chunks, make([]T, min(least<<min(s.next, 8), most)))
		}
		s.free, s.next = s.chunks[s.next], s.next+1
	}
	items := s.free[:n:n]
	s.free = s.free[n:]
	return items
}

// reset takes back all that was handed out.
func (s *slab[T]) reset() {
	for _, chunk := range s.chunks[:s.next] {
		clear(chunk)
	}
	s.next, s.free = 0, nil
}

// scratch is the memory that a build needs and its graph doesn't. One build hands it to the next.
type scratch struct {
	instances slab[Module]
	weights   slab[parameter]
	tensors   slab[Tensor]
	nodes     slab[node]
	inputs    slab[input]
	saves     slab[saved]
	pointers  slab[*Tensor]
	holds     []held // of the recordings, one after another
	held      []int  // for each storage, the last operator during which something refers to it
}

var scratches = sync.Pool{New: func() any { return &scratch{} }}

func (s *scratch) release() {
	s.instances.reset()
	s.weights.reset()
	s.tensors.reset()
	s.nodes.reset()
	s.inputs.reset()
	s.saves.reset()
	s.pointers.reset()
	s.held, s.holds = s.held[:0], s.holds[:0]
	scratches.Put(s)
}
