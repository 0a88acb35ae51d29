// Package allocator replays PyTorch's CUDA caching allocator, to find how much memory a
// step reserves and whether it runs out. It follows c10/cuda/CUDACachingAllocator.cpp
// with the default settings, or with expandable_segments.
package allocator

import "cmp"

// The sizes of the source, under their names there.
const (
	minBlockBytes      = 512      // kMinBlockSize: every request is rounded up to this
	smallBytes         = 1 << 20  // kSmallSize: the largest request of the small pool
	smallSegmentBytes  = 2 << 20  // kSmallBuffer
	largeSegmentBytes  = 20 << 20 // kLargeBuffer, for requests below ownSegmentBytes
	ownSegmentBytes    = 10 << 20 // kMinLargeAlloc
	segmentRoundsBytes = 2 << 20  // kRoundLarge
)

// Allocator is the allocator of one GPU.
type Allocator struct {
	// CapacityBytes is the most that the driver hands out.
	CapacityBytes int64
	Expandable    bool
	// Place, if not nil, gives the address of a new segment. Otherwise addresses rise.
	// They only break ties between free blocks of one size.
	Place func(bytes int64) int64

	// AllocatedBytes counts whole blocks in use, and ReservedBytes all that the driver has
	// handed out.
	AllocatedBytes, ReservedBytes, PeakReservedBytes int64
	// Changes counts the calls to the driver. While it stands still, the layout does too.
	Changes int
	// LeastRefusedBytes is the least capacity at which the driver would have met a request that
	// it refused, or 0 if it refused none.
	LeastRefusedBytes int64

	blocks []block // the first stands for none
	spare  Block   // a list of unused entries, through next
	pools  []pool  // for each stream, the small one and the large one
	top    int64   // the next segment's address
	cached []Block // room for releaseCached
}

// Block names a block. The zero Block is none.
type Block int32

type state uint8

const (
	free state = iota
	inUse
	unmapped // addresses of an expandable segment with no memory behind them
)

// block is a part of a segment. prev and next are its neighbours there, and lower and higher
// those in its ring while it is free.
type block struct {
	address, bytes int64
	prev, next     Block
	lower, higher  Block
	pool           int32
	state          state
}

// Reset returns all memory to the driver, and keeps a's settings.
func (a *Allocator) Reset() {
	a.AllocatedBytes, a.ReservedBytes, a.PeakReservedBytes, a.Changes, a.LeastRefusedBytes = 0, 0, 0, 0, 0
	a.blocks, a.spare, a.top = a.blocks[:0], 0, 0
	for i := range a.pools {
		a.pools[i].reset()
	}
}

// Rounded returns the bytes that the allocator takes a request for.
func Rounded(bytes int64) int64 { return (bytes + minBlockBytes - 1) &^ (minBlockBytes - 1) }

func roundUp(bytes, multiple int64) int64 { return (bytes + multiple - 1) / multiple * multiple }

// Allocate returns a block for a request of more than 0 bytes on a stream, or none if the
// GPU is out of memory. Before it gives up, it returns what it has cached to the driver.
func (a *Allocator) Allocate(bytes int64, stream int) Block {
	bytes = Rounded(bytes)
	p := a.poolOf(bytes, stream)
	b := a.takeBestFit(&a.pools[p], bytes)
	if b == 0 {
		if b = a.grow(p, bytes); b == 0 {
			a.releaseCached()
			if b = a.grow(p, bytes); b == 0 {
				return 0
			}
		}
	}
	if rest := a.blocks[b].bytes - bytes; rest > smallBytes || rest >= minBlockBytes && (isSmall(p) || a.Expandable) {
		a.list(a.split(b, bytes))
	}
	a.blocks[b].state = inUse
	a.AllocatedBytes += a.blocks[b].bytes
	return b
}

// Free puts a block back into its pool.
func (a *Allocator) Free(b Block) {
	a.AllocatedBytes -= a.blocks[b].bytes
	it := &a.blocks[b]
	if it.state = free; a.blocks[it.prev].state == free || a.blocks[it.next].state == free { // the first block, for none, is in use
		b = a.merge(b)
	}
	a.list(b)
}

// Address returns where a block starts.
func (a *Allocator) Address(b Block) int64 { return a.blocks[b].address }

func isSmall(pool int32) bool { return pool&1 == 0 }

func (a *Allocator) poolOf(bytes int64, stream int) int32 {
	p := 2 * stream
	if bytes > smallBytes {
		p++
	}
	if p >= len(a.pools) {
		a.pools = append(a.pools, make([]pool, p+1-len(a.pools))...)
	}
	return int32(p)
}

// takeBestFit takes the smallest free block that is large enough out of a pool, or returns none.
func (a *Allocator) takeBestFit(p *pool, bytes int64) Block {
	b := a.atLeast(p, bytes)
	if b == 0 {
		return 0
	}
	// A block that can grow counts as the size that it could reach, and so goes last.
	for a.Expandable {
		next := a.after(b)
		if next == 0 || a.reach(next) >= a.reach(b) {
			break
		}
		b = next
	}
	a.unlist(b)
	return b
}

func (a *Allocator) newBlock(b block) Block {
	if len(a.blocks) == 0 {
		a.blocks = append(a.blocks, block{state: inUse})
	}
	if reused := a.spare; reused != 0 {
		a.spare, a.blocks[reused] = a.blocks[reused].next, b
		return reused
	}
	a.blocks = append(a.blocks, b)
	return Block(len(a.blocks) - 1)
}

func (a *Allocator) drop(b Block) { a.blocks[b], a.spare = block{next: a.spare}, b }

// split cuts b down to its first bytes, and returns the rest, which is in no list.
func (a *Allocator) split(b Block, bytes int64) Block {
	whole := a.blocks[b]
	rest := a.newBlock(block{address: whole.address + bytes, bytes: whole.bytes - bytes, prev: b, next: whole.next, pool: whole.pool, state: whole.state})
	if a.blocks[b].bytes, a.blocks[b].next = bytes, rest; whole.next != 0 {
		a.blocks[whole.next].prev = rest
	}
	return rest
}

// merge joins b, which is in no list, with its neighbours that are in the same state.
func (a *Allocator) merge(b Block) Block {
	state := a.blocks[b].state
	if next := a.blocks[b].next; next != 0 && a.blocks[next].state == state {
		if state == free {
			a.unlist(next)
		}
		a.absorbNext(b)
	}
	if prev := a.blocks[b].prev; prev != 0 && a.blocks[prev].state == state {
		if state == free {
			a.unlist(prev)
		}
		a.absorbNext(prev)
		return prev
	}
	return b
}

func (a *Allocator) absorbNext(b Block) {
	it := &a.blocks[b]
	next := it.next
	if it.bytes, it.next = it.bytes+a.blocks[next].bytes, a.blocks[next].next; it.next != 0 {
		a.blocks[it.next].prev = b
	}
	a.drop(next)
}

// reserve asks the driver for memory.
func (a *Allocator) reserve(bytes int64) bool {
	if wanted := a.ReservedBytes + bytes; wanted > a.CapacityBytes {
		a.LeastRefusedBytes = min(cmp.Or(a.LeastRefusedBytes, wanted), wanted)
		return false
	}
	a.ReservedBytes, a.Changes = a.ReservedBytes+bytes, a.Changes+1
	a.PeakReservedBytes = max(a.PeakReservedBytes, a.ReservedBytes)
	return true
}

// grow returns a free block of new memory, which is in no list, or none.
func (a *Allocator) grow(pool int32, bytes int64) Block {
	switch {
	case a.Expandable:
		return a.expand(pool, bytes)
	case bytes <= smallBytes:
		bytes = smallSegmentBytes
	case bytes < ownSegmentBytes:
		bytes = largeSegmentBytes
	default:
		bytes = roundUp(bytes, segmentRoundsBytes)
	}
	if !a.reserve(bytes) {
		return 0
	}
	address := a.top
	if a.top += bytes; a.Place != nil {
		address = a.Place(bytes)
	}
	return a.newBlock(block{address: address, bytes: bytes, pool: pool})
}

// releaseCached returns every segment that is wholly free to the driver, or with expandable
// segments every such page, whatever its stream.
func (a *Allocator) releaseCached() {
	for i := range a.pools {
		a.cached = a.listed(&a.pools[i], a.cached[:0])
		for _, b := range a.cached {
			if it := &a.blocks[b]; a.Expandable {
				a.unmap(b)
			} else if it.prev == 0 && it.next == 0 {
				a.ReservedBytes, a.Changes = a.ReservedBytes-it.bytes, a.Changes+1
				a.unlist(b)
				a.drop(b)
			}
		}
	}
}
