package learn

// countRows is [countPortably] with both halves of a [sums] in one SSE2 addition, since stores
// bound that loop. It checks no index, and h must not be empty.
//
//go:noescape
func countRows(h histogram, packed []uint32, pulls []sums, rows []int32)
