// Package spare keeps the long lists of steps that nobody needs any more, for the next step to
// use. A search builds many graphs of about one size, and would otherwise spend a third of its
// time on getting their memory and collecting it.
//
// Only a list's sole owner may put it back. One that is never put back is collected as usual.
package spare

import (
	"slices"
	"sync"

	"github.com/stepcast/stepcast/graph"
)

// maxKept bounds the lists of one type that each processor keeps.
const maxKept = 128

// Lists keeps unused lists until the garbage collector finds them idle. The zero Lists is
// empty, and it is safe for concurrent use.
type Lists[T any] struct{ shelves sync.Pool }

func (l *Lists[T]) shelf() *[][]T {
	if shelf, ok := l.shelves.Get().(*[][]T); ok {
		return shelf
	}
	return new([][]T)
}

// Get returns an empty list with room for at least n items.
func (l *Lists[T]) Get(n int) []T {
	shelf := l.shelf()
	defer l.shelves.Put(shelf)
	at, enough := slices.BinarySearchFunc(*shelf, n, byRoom)
	if enough = enough || at < len(*shelf); enough {
		list := (*shelf)[at]
		*shelf = slices.Delete(*shelf, at, at+1)
		return list
	}
	if at > 0 { // the new list will take the place of one that is too short
		*shelf = slices.Delete(*shelf, 0, 1)
		n += n / 4
	}
	return make([]T, 0, n)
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
	shelf := l.shelf()
	defer l.shelves.Put(shelf)
	if at, _ := slices.BinarySearchFunc(*shelf, cap(list), byRoom); cap(list) > 0 && len(*shelf) < maxKept {
		*shelf = slices.Insert(*shelf, at, list[:0])
	}
}

func byRoom[T any](list []T, n int) int { return cap(list) - n }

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
