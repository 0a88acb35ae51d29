package learn

const (
	// groupFeatures are counted in one turn of the inner loop.
	groupFeatures = 4
	// binRoom is a little more than a feature's bins, so that equal bins of two features don't
	// share a set of the cache.
	binRoom = boostBins + 5
)

// histogram holds the sums in each bin of each active feature, in groups.
type histogram [][groupFeatures][binRoom]sums

func (g *grower) newHistogram() histogram {
	return make(histogram, (len(g.active)+groupFeatures-1)/groupFeatures)
}

func (g *grower) histogram(i int) histogram {
	if i == len(g.histograms) {
		g.histograms = append(g.histograms, g.newHistogram())
	}
	return g.histograms[i]
}

// binsOf returns those of the feature at that place among the active ones.
func (g *grower) binsOf(h histogram, slot int) []sums {
	return h[slot/groupFeatures][slot%groupFeatures][:len(g.cuts[g.active[slot]])+1]
}

// pack gathers each row's bins of the active features. What pads the last group goes to bins
// that nothing reads.
func (g *grower) pack() {
	groups := len(g.histogram(0))
	if g.packed == nil {
		g.packed = make([]uint32, groups*len(g.pulls))
	}
	for group := range groups {
		column := func(i int) []uint8 {
			return g.columns[g.active[min(group*groupFeatures+i, len(g.active)-1)]][:len(g.pulls)]
		}
		a, b, c, d, packed := column(0), column(1), column(2), column(3), g.packed[group:]
		for row := range a {
			packed[row*groups] = uint32(a[row]) | uint32(b[row])<<8 | uint32(c[row])<<16 | uint32(d[row])<<24
		}
	}
}

// fill counts a leaf's rows into its histogram. Cores share out the rows of a large one.
func (g *grower) fill(l *leaf) {
	parts := g.crew.partsOf(len(l.rows))
	for len(g.spares) < parts-1 {
		g.spares = append(g.spares, g.newHistogram())
	}
	into, rows := l.histogram, l.rows
	g.crew.share(len(rows), func(part, first, end int) {
		if part == 0 {
			g.count(into, rows[first:end])
		} else {
			g.count(g.spares[part-1], rows[first:end])
		}
	})
	for _, part := range g.spares[:parts-1] {
		for slot := range g.active {
			total := g.binsOf(l.histogram, slot)
			for bin, s := range g.binsOf(part, slot) {
				total[bin].add(s)
			}
		}
	}
}

func (g *grower) count(h histogram, rows []int32) {
	for slot := range g.active {
		clear(g.binsOf(h, slot))
	}
	if len(h) > 0 {
		countRows(h, g.packed, g.pulls, rows)
	}
}

// countPortably adds each row's pull to its bin of every feature. packed has a word for each row
// and group, and in it a byte for each feature.
func countPortably(h histogram, packed []uint32, pulls []sums, rows []int32) {
	for _, row := range rows {
		p, words := pulls[row], packed[int(row)*len(h):][:len(h)]
		for i, w := range words {
			group := &h[i]
			group[0][w&boostBins].add(p) // the mask spares a bounds check
			group[1][w>>8&boostBins].add(p)
			group[2][w>>16&boostBins].add(p)
			group[3][w>>24&boostBins].add(p)
		}
	}
}
