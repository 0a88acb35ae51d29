// Package cache keeps the few results that were asked for last, and computes each once
// however many goroutines ask for it.
package cache

import (
	"slices"
	"sync"
)

// Recent is such a cache. It is safe for concurrent use.
type Recent[K comparable, V any] struct {
	// Recycle, if set before the first use, is given each result that the cache has dropped,
	// that was only ever borrowed, and that has been returned.
	Recycle func(V)

	count, weight int
	weigh         func(V) int

	mu   sync.Mutex
	kept []*entry[K, V] // the latest first
}

// entry is guarded by the cache's mutex, but for key and value.
type entry[K comparable, V any] struct {
	key       K
	value     func() (V, error)
	weight    int // 0 until it is computed
	borrowers int
	given     bool // to someone who won't say when they have done with it
	dropped   bool
}

// New returns a cache of count results, which weigh at most weight together. The latest is kept
// whatever its weight, and up to 2×count stay while they are borrowed. weigh may be nil.
func New[K comparable, V any](count, weight int, weigh func(V) int) *Recent[K, V] {
	return &Recent[K, V]{count: count, weight: weight, weigh: weigh}
}

// Get returns the result for key, and calls compute if it has none.
func (r *Recent[K, V]) Get(key K, compute func() (V, error)) (V, error) {
	e := r.use(key, compute, true)
	defer r.giveBack(e)
	return r.valueOf(e)
}

// Borrow is [Recent.Get] for a caller who calls done once it no longer needs the result.
func (r *Recent[K, V]) Borrow(key K, compute func() (V, error)) (v V, done func(), err error) {
	e := r.use(key, compute, false)
	v, err = r.valueOf(e)
	return v, sync.OnceFunc(func() { r.giveBack(e) }), err
}

// Clear drops every result.
func (r *Recent[K, V]) Clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.kept {
		r.drop(e)
	}
	r.kept = nil
}

func (r *Recent[K, V]) valueOf(e *entry[K, V]) (V, error) {
	v, err := e.value()
	if err == nil && r.weigh != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		e.weight = r.weigh(v)
	}
	return v, err
}

func (r *Recent[K, V]) use(key K, compute func() (V, error), given bool) *entry[K, V] {
	r.mu.Lock()
	defer r.mu.Unlock()
	found := &entry[K, V]{key: key, value: sync.OnceValues(compute)}
	if i := slices.IndexFunc(r.kept, func(e *entry[K, V]) bool { return e.key == key }); i >= 0 {
		found = r.kept[i]
		r.kept = slices.Delete(r.kept, i, i+1)
	}
	found.borrowers, found.given = found.borrowers+1, found.given || given
	count, weight := 1, found.weight
	r.kept = slices.Insert(slices.DeleteFunc(r.kept, func(e *entry[K, V]) bool {
		if count < r.count && weight+e.weight <= r.weight || count < 2*r.count && e.borrowers > 0 {
			count, weight = count+1, weight+e.weight
			return false
		}
		r.drop(e)
		return true
	}), 0, found)
	return found
}

func (r *Recent[K, V]) giveBack(e *entry[K, V]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e.borrowers--; e.dropped {
		r.drop(e)
	}
}

func (r *Recent[K, V]) drop(e *entry[K, V]) {
	if e.dropped = true; e.borrowers > 0 || e.given || r.Recycle == nil {
		return
	}
	if v, err := e.value(); err == nil {
		r.Recycle(v)
	}
}
