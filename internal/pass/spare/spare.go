// Package spare keeps the long lists of steps that nobody needs any more, for the next step to
// use. A search builds many graphs of about one size, and would otherwise spend a third of its
// time on getting their memory and collecting it.
//
// Only a list's sole owner may put it back. One that is never put back is collected as usual.
package spare

import (
	"math/bits"
	"sync"

	"github.com/stepcast/stepcast/graph"
)

const (
	// Each doubling of a list's room has 1<<classBits classes.
	classBits = 2
	// slack is how many classes above its own may serve a request: it gets up to about three
	// times the room that it asks for.
	slack = 6
)

// Lists keeps unused lists until the garbage collector finds them idle. The zero Lists is
// empty, and it is safe for concurrent use.
type Lists[T any] struct {
	classes [bits.UintSize<<classBits + slack]sync.Pool // of *[]T
}

// classOf returns the highest class whose lists have no more room than n, and their least room.
func classOf(n int) (class, room int) {
	shift := bits.Len(uint(n)|1<<classBits) - 1 - classBits
	return shift<<classBits + n>>shift, n >> shift << shift
}

// Get returns an empty list with room for at least n items.
func (l *Lists[T]) Get(n int) []T {
	class, room := classOf(n)
	if room < n {
		class, room = classOf(room + room>>classBits)
	}
	for i := range slack + 1 {
		if list, ok := l.classes[class+i].Get().(*[]T); ok {
			return *list
		}
	}
	return make([]T, 0, room)
}

// Zeros returns a list of n zero items.
func (l *Lists[T]) Zeros(n int) []T {
	list := l.Get(n)[:n]
	clear(list)
	return list
}

// Grow returns list with room for n more items, in another list if need be.
func (l *Lists[T]) Grow(list []T, n int) []T {
	if len(list)+n <= cap(list) {
		return list
	}
	return append(l.Get(len(list)+max(n, len(list)/2)), list...)
}

// Put takes a list back.
func (l *Lists[T]) Put(list []T) {
	if class, _ := classOf(cap(list)); cap(list) > 0 {
		l.classes[class].Put(new(list[:0]))
	}
}

// The lists of graphs, and of what is worked out for each of their operators or storages.
var (
	Ops        Lists[graph.Op]
	Storages   Lists[graph.Storage]
	Values     Lists[graph.Value]
	Parameters Lists[graph.Parameter]
	Edges      Lists[int]
	Bytes      Lists[int64]
	Indices    Lists[int32]
)

// Graph takes back the lists of a graph that shares none of these four with another.
func Graph(g *graph.Graph) {
	Ops.Put(g.Ops)
	Storages.Put(g.Storages)
	Values.Put(g.Values)
	Parameters.Put(g.Parameters)
	g.Ops, g.Storages, g.Values, g.Parameters = nil, nil, nil, nil
}
