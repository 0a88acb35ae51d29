package allocator

// With expandable_segments each pool has one segment. It is a range of addresses into which
// the driver maps pages as they are needed, so free blocks can always merge, and free pages
// between blocks in use can go back to the driver.

// addressBytes is the length of that range. PyTorch takes 9/8 of the GPU's memory and then
// starts another segment, which behaves much as the rest of a longer one would.
const addressBytes = 1 << 62

func pageBytes(pool int32) int64 {
	if isSmall(pool) {
		return smallSegmentBytes
	}
	return largeSegmentBytes
}

// reach returns the size that a free block could grow to.
func (a *Allocator) reach(b Block) int64 {
	it := &a.blocks[b]
	if it.next != 0 && a.blocks[it.next].state == unmapped {
		return it.bytes + a.blocks[it.next].bytes
	}
	return it.bytes
}

// expand maps pages into the lowest gap that has room, with the free blocks around it.
func (a *Allocator) expand(pool int32, bytes int64) Block {
	p := &a.pools[pool]
	if p.first == 0 {
		p.first = a.newBlock(block{bytes: addressBytes, pool: pool, state: unmapped})
	}
	b := a.findGap(p.first, bytes)
	if a.blocks[b].state == unmapped {
		b = a.mapPages(b, bytes)
	}
	for b != 0 && a.blocks[b].bytes < bytes {
		b = a.mapPages(a.blocks[b].next, bytes-a.blocks[b].bytes)
	}
	if b != 0 {
		a.unlist(b)
	}
	return b
}

// findGap returns the first block of the lowest run of unused blocks that has an unmapped one
// and is long enough. The last run always is.
func (a *Allocator) findGap(b Block, bytes int64) (start Block) {
	var run int64
	for hasGap := false; ; b = a.blocks[b].next {
		it := &a.blocks[b]
		if it.state == inUse {
			start, run, hasGap = 0, 0, false
			continue
		}
		if start == 0 {
			start = b
		}
		if run, hasGap = run+it.bytes, hasGap || it.state == unmapped; hasGap && run >= bytes {
			return start
		}
	}
}

// mapPages puts memory behind the start of an unmapped block, for bytes if it is that long.
// It returns the free block that the pages are then part of, or none.
func (a *Allocator) mapPages(b Block, bytes int64) Block {
	bytes = min(roundUp(bytes, pageBytes(a.blocks[b].pool)), a.blocks[b].bytes)
	if !a.reserve(bytes) {
		return 0
	}
	if bytes < a.blocks[b].bytes {
		a.split(b, bytes)
	}
	a.blocks[b].state = free
	b = a.merge(b)
	a.list(b)
	return b
}

// unmap returns the pages that lie wholly in a free block to the driver.
func (a *Allocator) unmap(b Block) {
	it := a.blocks[b]
	page := pageBytes(it.pool)
	start, end := roundUp(it.address, page), (it.address+it.bytes)/page*page
	if start >= end {
		return
	}
	a.unlist(b)
	if start > it.address {
		pages := a.split(b, start-it.address)
		a.list(b)
		b = pages
	}
	if end < it.address+it.bytes {
		a.list(a.split(b, end-start))
	}
	a.blocks[b].state = unmapped
	a.merge(b)
	a.ReservedBytes, a.Changes = a.ReservedBytes-(end-start), a.Changes+1
}
