package learn

import (
	"math"
	"math/rand/v2"
	"slices"
)

const (
	// leafPenalty is the ridge penalty on a leaf's value, in rows of unit weight.
	leafPenalty = 1
	// minGain keeps rounding noise from becoming splits.
	minGain = 1e-12
	// crewRows of a table keep one more core busy.
	crewRows = 5000
)

// leaf is a node that may yet be split, with the best way to split it.
type leaf struct {
	node      *node
	rows      []int32
	total     sums
	histogram histogram

	gain         float64
	feature, bin uint8
	left         sums
}

// grower builds one tree after another on the same table, best leaf first.
type grower struct {
	binned
	crew    *crew
	opts    BoostOptions
	scale   scale
	pulls   []sums    // of each row
	columns [][]uint8 // the bins, feature after feature

	rng     *rand.Rand
	varying []int    // the features that have more than one bin
	active  []int    // those of them that the current tree may use
	packed  []uint32 // their bins, row after row

	order, scratch []int32
	histograms     []histogram // one for each leaf, reused between trees
	spares         []histogram // one for each further core
}

// newGrower returns one whose crew must be dismissed.
func newGrower(table binned, rows int, opts BoostOptions) *grower {
	g := &grower{
		binned: table, crew: newCrew(rows / crewRows), opts: opts, pulls: make([]sums, rows),
		rng: rand.New(rand.NewPCG(1, 1)), order: make([]int32, rows), scratch: make([]int32, rows),
	}
	for f, cuts := range table.cuts {
		column := make([]uint8, rows)
		for i := range column {
			column[i] = table.row(i)[f]
		}
		g.columns = append(g.columns, column)
		if len(cuts) > 0 {
			g.varying = append(g.varying, f)
		}
	}
	return g
}

// drawFeatures chooses those that the next tree may use.
func (g *grower) drawFeatures() {
	g.rng.Shuffle(len(g.varying), func(i, j int) { g.varying[i], g.varying[j] = g.varying[j], g.varying[i] })
	g.active = g.varying[:int(math.Ceil(g.opts.FeatureShare*float64(len(g.varying))))]
	slices.Sort(g.active)
	if g.packed == nil || len(g.active) < len(g.varying) {
		g.pack()
	}
}

// grow fits a tree to the pulls, and returns it with its leaves.
func (g *grower) grow() (*node, []leaf) {
	g.drawFeatures()
	root := leaf{node: &node{}, rows: g.order, histogram: g.histogram(0)}
	var totals [mostHands]sums
	g.crew.share(len(g.order), func(part, first, end int) {
		var total sums
		for i := first; i < end; i++ {
			g.order[i] = int32(i)
			total.add(g.pulls[i])
		}
		totals[part] = total
	})
	for _, total := range totals {
		root.total.add(total)
	}
	g.fill(&root)
	g.findSplit(&root)

	leaves := append(make([]leaf, 0, g.opts.Leaves), root)
	for len(leaves) < g.opts.Leaves {
		best := 0
		for i := range leaves {
			if leaves[i].gain > leaves[best].gain {
				best = i
			}
		}
		if leaves[best].gain < minGain {
			break
		}
		small, large := g.split(leaves[best], g.histogram(len(leaves)), len(leaves)+1 == g.opts.Leaves)
		leaves[best] = large
		leaves = append(leaves, small)
	}
	for _, l := range leaves {
		gradient, hessian := g.scale.pull(l.total)
		step := g.opts.LearningRate * gradient / hessian
		l.node.value = float64(math.Float32frombits(leafBits(step)))
	}
	return root.node, leaves
}

// split divides a leaf. Only the smaller child's rows are counted: the larger
// child's histogram is what remains of its parent's. A tree's last split needs neither.
func (g *grower) split(parent leaf, spare histogram, last bool) (small, large leaf) {
	*parent.node = node{left: &node{}, right: &node{}, feature: parent.feature, bin: parent.bin}
	g.partition(parent.rows, parent.feature, parent.bin)
	small = leaf{node: parent.node.left, rows: parent.rows[:g.scale.rows(parent.left)], total: parent.left}
	large = leaf{node: parent.node.right, rows: parent.rows[g.scale.rows(parent.left):], total: parent.total.minus(parent.left)}
	if len(small.rows) > len(large.rows) {
		small, large = large, small
	}
	if last || len(large.rows) < 2*g.opts.MinLeafRows {
		return small, large
	}
	small.histogram, large.histogram = spare, parent.histogram
	g.fill(&small)
	g.crew.run(2, func(part int) {
		if part == 1 {
			g.findSplit(&small)
			return
		}
		for slot := range g.active {
			remains := g.binsOf(large.histogram, slot)
			for bin, s := range g.binsOf(small.histogram, slot) {
				remains[bin] = remains[bin].minus(s)
			}
		}
		g.findSplit(&large)
	})
	return small, large
}

// partition moves the rows that go left to the front, keeping their order.
func (g *grower) partition(rows []int32, feature, bin uint8) {
	var lefts, rights [mostHands][]int32
	g.crew.share(len(rows), func(part, first, end int) {
		lefts[part], rights[part] = sift(rows[first:end], g.scratch[first:end], g.columns[feature], bin)
	})
	at := len(lefts[0])
	for _, left := range lefts[1:] {
		at += copy(rows[at:], left)
	}
	for _, right := range rights {
		at += copy(rows[at:], right)
	}
}

// sift gathers the rows whose bin is at most that one at the front, and the others in scratch.
func sift(rows, scratch []int32, column []uint8, bin uint8) (lefts, rights []int32) {
	left, right := 0, 0
	for _, row := range rows {
		rows[left], scratch[right] = row, row
		goesRight := 0 // as a number, which spares a branch that no CPU can predict
		if column[row] > bin {
			goesRight = 1
		}
		left, right = left+1-goesRight, right+goesRight
	}
	return rows[:left], scratch[:right]
}

// findSplit records the split that lowers the leaf's loss most. Where empty bins
// lie between the two sides it cuts in their middle, so that a value that was not
// seen goes with the nearer side.
func (g *grower) findSplit(l *leaf) {
	minRows, c, rows := g.opts.MinLeafRows, &g.scale, len(l.rows)
	if rows < 2*minRows {
		return
	}
	// A score is twice the loss that rows lose by taking their best common value.
	gradient, hessian := c.pull(l.total)
	unsplit := gradient * gradient / hessian
	best := unsplit
	for slot, f := range g.active {
		var left sums
		last := 0
		for bin, s := range g.binsOf(l.histogram, slot) {
			if s.counted == 0 {
				continue
			}
			if leftRows := c.rows(left); rows-leftRows < minRows {
				break
			} else if leftRows >= minRows {
				g1, h1 := c.pull(left)
				g2, h2 := gradient-g1, hessian+leafPenalty-h1
				if scaled := g1*g1*h2 + g2*g2*h1; scaled > best*h1*h2 { // which spares most divisions
					best, l.feature, l.bin, l.left = scaled/(h1*h2), uint8(f), uint8((last+bin-1)/2), left
				}
			}
			left.add(s)
			last = bin
		}
	}
	l.gain = best - unsplit
}
