//go:build !amd64

package learn

func countRows(h histogram, packed []uint32, pulls []sums, rows []int32) {
	countPortably(h, packed, pulls, rows)
}
