package learn

import (
	"encoding/binary"
	"math"
)

// Model is a fitted regressor: a constant, plus a linear term, plus a sum of
// trees. It is its own stored form, in little-endian order:
//
//	constant  float32
//	terms     uint8, then for each feature: low, high, slope (float32)
//	features  uint8, then for each: a uint8 count and that many rising float32 cuts
//	trees     to the end, each a uint16 count and that many 4-byte nodes in preorder
//
// A branch is a feature, a cut's index and the uint16 distance in nodes to its
// right child. A leaf is 0xff and the upper 24 bits of a float32.
type Model []byte

const (
	leafMark  = 0xff
	nodeBytes = 4
	termBytes = 12
)

var le = binary.LittleEndian

// Constant returns the model that predicts value for everything.
func Constant(value float64) Model { return encode(value, nil, nil, nil) }

// Predict evaluates the model, without allocating. It returns NaN if x is too
// short or the bytes are no model: whatever they are, it reads only within them
// and takes time in proportion to their length.
func (m Model) Predict(x []float64) float64 {
	if len(m) < 5 {
		return math.NaN()
	}
	sum, terms, rest := float64(float32At(m)), int(m[4]), m[5:]
	if terms > len(x) || len(rest) <= terms*termBytes {
		return math.NaN()
	}
	for _, v := range x[:terms] {
		low, high, slope := float32At(rest), float32At(rest[4:]), float32At(rest[8:])
		sum += float64(slope) * (min(max(v, float64(low)), float64(high)) - float64(low))
		rest = rest[termBytes:]
	}

	features, rest := int(rest[0]), rest[1:]
	if features > len(x) {
		return math.NaN()
	}
	var bins [maxFeatures + 1]uint8
	for f, v := range x[:features] {
		if len(rest) == 0 || len(rest) <= 4*int(rest[0]) {
			return math.NaN()
		}
		end := 1 + 4*int(rest[0])
		bins[f], rest = storedBin(rest[1:end], float32(v)), rest[end:]
	}

	return sumTrees(rest, &bins, sum)
}

// storedBin counts the stored cuts below v.
func storedBin(cuts []byte, v float32) uint8 {
	low, high := 0, len(cuts)/4
	for low < high {
		if mid := (low + high) / 2; float32At(cuts[4*mid:]) < v {
			low = mid + 1
		} else {
			high = mid
		}
	}
	return uint8(low)
}

// sumTrees adds each tree's leaf to sum. It follows four trees at once and without a branch, since
// each turn waits for the one before it, and goes either way. Every step leads forward, so it ends.
func sumTrees(trees []byte, bins *[maxFeatures + 1]uint8, sum float64) float64 {
	const together = 4
	for next := 0; next < len(trees); {
		var at, end [together]int
		count := 0
		for ; count < together && next < len(trees); count++ {
			if next+2 > len(trees) {
				return math.NaN()
			}
			at[count], next = next+2, next+2+nodeBytes*int(le.Uint16(trees[next:]))
			end[count] = next
		}
		for i := count; i < together; i++ {
			at[i] = at[0]
		}
		for a, b, c, d := at[0], at[1], at[2], at[3]; ; {
			if max(a, b, c, d)+nodeBytes > len(trees) || next > len(trees) {
				return math.NaN()
			}
			na, nb, nc, nd := le.Uint32(trees[a:]), le.Uint32(trees[b:]), le.Uint32(trees[c:]), le.Uint32(trees[d:])
			if uint8(na&nb&nc&nd) == leafMark {
				at = [together]int{a, b, c, d}
				break
			}
			a, b, c, d = a+stride(na, bins), b+stride(nb, bins), c+stride(nc, bins), d+stride(nd, bins)
		}
		for i, leaf := range at[:count] {
			if leaf >= end[i] {
				return math.NaN()
			}
			sum += float64(math.Float32frombits(le.Uint32(trees[leaf:]) &^ leafMark))
		}
	}
	return sum
}

// stride returns the bytes from a node to the child that the bins lead to, or 0 from a leaf.
func stride(node uint32, bins *[maxFeatures + 1]uint8) int {
	right := (int(uint8(node>>8)) - int(bins[uint8(node)])) >> 8 // all ones or all zeros, as is branch
	branch := (int(uint8(node)) - leafMark) >> 8
	return nodeBytes * (1 + int(uint16(node>>16)-1)&right) & branch
}

func float32At(b []byte) float32 { return math.Float32frombits(le.Uint32(b)) }

// term is slope × (x − low), with x held within [low, high].
type term struct{ low, high, slope float64 }

// node is a tree under construction: a leaf if left is nil. Rows whose bin of
// the feature is at most bin go left.
type node struct {
	left, right  *node
	feature, bin uint8
	value        float64
}

// leafBits rounds a value to the 24 bits that a leaf keeps.
func leafBits(value float64) uint32 {
	return (math.Float32bits(float32(value)) + 0x80) &^ leafMark
}

func appendTree(b []byte, root *node) []byte {
	start := len(b)
	b = appendNodes(append(b, 0, 0), root)
	le.PutUint16(b[start:], uint16((len(b)-start-2)/nodeBytes))
	return b
}

func appendNodes(b []byte, n *node) []byte {
	if n.left == nil {
		return le.AppendUint32(b, leafBits(n.value)|leafMark)
	}
	start := len(b)
	b = appendNodes(append(b, n.feature, n.bin, 0, 0), n.left)
	le.PutUint16(b[start+2:], uint16((len(b)-start)/nodeBytes))
	return appendNodes(b, n.right)
}

func encode(constant float64, terms []term, cuts [][]float32, trees []byte) Model {
	b := append(appendFloat32(nil, constant), uint8(len(terms)))
	for _, t := range terms {
		b = appendFloat32(b, t.low, t.high, t.slope)
	}
	if len(trees) == 0 {
		cuts = nil
	}
	b = append(b, uint8(len(cuts)))
	for _, feature := range cuts {
		b = append(b, uint8(len(feature)))
		for _, cut := range feature {
			b = appendFloat32(b, float64(cut))
		}
	}
	return append(b, trees...)
}

func appendFloat32(b []byte, values ...float64) []byte {
	for _, v := range values {
		b = le.AppendUint32(b, math.Float32bits(float32(v)))
	}
	return b
}
