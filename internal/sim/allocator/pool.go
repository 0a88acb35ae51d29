package allocator

import "math/bits"

// Each doubling of the size has 1<<binBits bins. A step has hundreds of free blocks but only
// a few sizes, so those in a bin are nearly always of one.
const (
	binBits = 5
	bins    = 64 << binBits
)

// pool is the free blocks of one stream, for small requests or for large ones. Those of a
// bin form a ring, by size and then by address.
type pool struct {
	least [bins]Block // of each bin in use
	// inUse has a bit for each bin with a block, and words one for each of its words that isn't 0.
	inUse [bins / 64]uint64
	words uint64
	// first is the lowest block of the pool's expandable segment, if it has one.
	first Block
}

// binOf never falls as the size rises.
func binOf(bytes int64) uint {
	shift := uint(bits.Len64(uint64(bytes)|1<<binBits)) - 1 - binBits
	return (shift<<binBits + uint(bytes>>(shift&63))) % bins
}

func (p *pool) reset() { p.inUse, p.words, p.first = [bins / 64]uint64{}, 0, 0 }

func (p *pool) has(bin uint) bool { return p.inUse[bin/64]&(1<<(bin%64)) != 0 }

// leastAbove returns the first block of the bins above one, or none.
func (p *pool) leastAbove(bin uint) Block {
	word := bin / 64
	above := p.inUse[word] &^ (2<<(bin%64) - 1)
	if above == 0 {
		words := p.words &^ (2<<word - 1)
		if words == 0 {
			return 0
		}
		word = uint(bits.TrailingZeros64(words))
		above = p.inUse[word]
	}
	return p.least[word*64+uint(bits.TrailingZeros64(above))]
}

func (b *block) before(other *block) bool {
	return b.bytes < other.bytes || b.bytes == other.bytes && b.address < other.address
}

// list puts a free block into its pool.
func (a *Allocator) list(b Block) {
	blocks := a.blocks
	it := &blocks[b]
	p, bin := &a.pools[it.pool], binOf(it.bytes)
	if !p.has(bin) {
		p.least[bin], it.lower, it.higher = b, b, b
		p.inUse[bin/64] |= 1 << (bin % 64)
		p.words |= 1 << (bin / 64)
		return
	}
	// Blocks mostly come back in the order in which they left, or in its reverse.
	above := p.least[bin]
	switch least, most := &blocks[above], &blocks[blocks[above].lower]; {
	case it.before(least):
		p.least[bin] = b
	case most.before(it):
	case it.bytes == least.bytes && it.address-least.address < most.address-it.address:
		for blocks[above].before(it) {
			above = blocks[above].higher
		}
	default:
		for it.before(&blocks[blocks[above].lower]) {
			above = blocks[above].lower
		}
	}
	it.lower, it.higher = blocks[above].lower, above
	blocks[it.lower].higher, blocks[above].lower = b, b
}

// unlist takes a free block out of its pool.
func (a *Allocator) unlist(b Block) {
	it := &a.blocks[b]
	p, bin := &a.pools[it.pool], binOf(it.bytes)
	if it.higher == b {
		if p.inUse[bin/64] &^= 1 << (bin % 64); p.inUse[bin/64] == 0 {
			p.words &^= 1 << (bin / 64)
		}
		return
	}
	if a.blocks[it.lower].higher, a.blocks[it.higher].lower = it.higher, it.lower; p.least[bin] == b {
		p.least[bin] = it.higher
	}
}

// atLeast returns the first of a pool's free blocks, by size and then by address, that has
// that many bytes, or none.
func (a *Allocator) atLeast(p *pool, bytes int64) Block {
	bin := binOf(bytes)
	b := p.least[bin]
	if !p.has(bin) || a.blocks[a.blocks[b].lower].bytes < bytes {
		return p.leastAbove(bin)
	}
	for a.blocks[b].bytes < bytes {
		b = a.blocks[b].higher
	}
	return b
}

// after returns the free block that follows b in that order, or none.
func (a *Allocator) after(b Block) Block {
	it := &a.blocks[b]
	p, bin := &a.pools[it.pool], binOf(it.bytes)
	if it.higher != p.least[bin] {
		return it.higher
	}
	return p.leastAbove(bin)
}

// listed appends a pool's free blocks to some others, in that order.
func (a *Allocator) listed(p *pool, blocks []Block) []Block {
	for b := a.atLeast(p, 0); b != 0; b = a.after(b) {
		blocks = append(blocks, b)
	}
	return blocks
}
