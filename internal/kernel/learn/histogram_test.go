package learn

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestEveryProcessorCountsAlike(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for groups := 1; groups <= 5; groups += 2 {
		packed, pulls := make([]uint32, 3000*groups), make([]sums, 3000)
		for i := range packed {
			packed[i] = rng.Uint32() & (boostBins * 0x01010101)
		}
		var rows []int32
		for i := range pulls {
			if pulls[i] = (sums{rng.Int64N(1<<40) - 1<<39, rng.Int64N(1 << 40)}); rng.IntN(3) > 0 {
				rows = append(rows, int32(i))
			}
		}
		for _, n := range []int{0, 1, len(rows)} {
			got, want := make(histogram, groups), make(histogram, groups)
			countRows(got, packed, pulls, rows[:n])
			countPortably(want, packed, pulls, rows[:n])
			if !slices.Equal(got, want) {
				t.Errorf("%d rows of %d groups: the histograms differ", n, groups)
			}
		}
	}
}
