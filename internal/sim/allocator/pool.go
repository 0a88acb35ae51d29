package allocator

// pool is the free blocks of one stream, for small requests or for large ones. A step has
// hundreds of them but only a few sizes, so those of one size form a ring.
type pool struct {
	rings []ring // by size
	// first is the lowest block of the pool's expandable segment, if it has one.
	first Block
}

// ring is the free blocks of one size, linked in the order of their addresses.
type ring struct {
	bytes  int64
	lowest Block
}

// atLeast returns the place of the first ring whose blocks have that many bytes.
func (p *pool) atLeast(bytes int64) int {
	low, n := 0, len(p.rings)
	for ; n > 1; n -= n / 2 {
		low += n / 2 & int((p.rings[low+n/2-1].bytes-bytes)>>63) // no branch, which would be a coin toss
	}
	if n == 1 {
		low -= int((p.rings[low].bytes - bytes) >> 63)
	}
	return low
}

// list puts a free block into its pool.
func (a *Allocator) list(b Block) {
	it := &a.blocks[b]
	p := &a.pools[it.pool]
	at := p.atLeast(it.bytes)
	if at == len(p.rings) || p.rings[at].bytes != it.bytes {
		p.rings = append(p.rings, ring{})
		for i := len(p.rings) - 1; i > at; i-- {
			p.rings[i] = p.rings[i-1]
		}
		p.rings[at], it.lower, it.higher = ring{it.bytes, b}, b, b
		return
	}
	// Blocks mostly come back in the order in which they left, or in its reverse.
	above := p.rings[at].lowest
	if it.address < a.blocks[above].address {
		p.rings[at].lowest = b
	} else if it.address < a.blocks[a.blocks[above].lower].address {
		for a.blocks[above].address < it.address {
			above = a.blocks[above].higher
		}
	}
	it.lower, it.higher = a.blocks[above].lower, above
	a.blocks[it.lower].higher, a.blocks[above].lower = b, b
}

// unlist takes a free block out of its pool.
func (a *Allocator) unlist(b Block) {
	it := &a.blocks[b]
	p := &a.pools[it.pool]
	a.unlistAt(p, p.atLeast(it.bytes), b)
}

func (a *Allocator) unlistAt(p *pool, at int, b Block) {
	it := &a.blocks[b]
	if it.higher == b {
		for ; at+1 < len(p.rings); at++ {
			p.rings[at] = p.rings[at+1]
		}
		p.rings = p.rings[:at]
		return
	}
	if a.blocks[it.lower].higher, a.blocks[it.higher].lower = it.higher, it.lower; p.rings[at].lowest == b {
		p.rings[at].lowest = it.higher
	}
}

// after returns the block that follows b, of the ring at some place, by size and then by
// address. It is none after the last.
func (a *Allocator) after(p *pool, at int, b Block) (int, Block) {
	if next := a.blocks[b].higher; next != p.rings[at].lowest {
		return at, next
	}
	if at++; at < len(p.rings) {
		return at, p.rings[at].lowest
	}
	return at, 0
}

// listed appends a pool's free blocks to some others, by size and then by address.
func (a *Allocator) listed(p *pool, blocks []Block) []Block {
	if len(p.rings) == 0 {
		return blocks
	}
	for at, b := 0, p.rings[0].lowest; b != 0; at, b = a.after(p, at, b) {
		blocks = append(blocks, b)
	}
	return blocks
}
