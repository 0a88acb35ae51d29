package spare

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepcast/stepcast/internal/dev/testenv"
)

func TestMain(m *testing.M) { testenv.RunSeeded(m) }

func TestListsInUseShareNoMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var lists Lists[int]
		var held [][]int
		for mark := range 50 {
			if len(held) > 0 && rapid.Bool().Draw(t, "put") {
				i := rapid.IntRange(0, len(held)-1).Draw(t, "which")
				lists.Put(held[i])
				held = slices.Delete(held, i, i+1)
				continue
			}
			n := rapid.IntRange(1, 400).Draw(t, "length")
			list := lists.Zeros(n)
			if len(list) != n || cap(list) > 4*n+slack || slices.Max(list) != 0 {
				t.Fatalf("asked for %d zeros, got %v", n, list)
			}
			more := rapid.IntRange(0, 40).Draw(t, "more")
			list = lists.Grow(list, more)[:n+more]
			for i := range list {
				list[i] = mark + 1
			}
			held = append(held, list)
		}
		for _, list := range held {
			if slices.Min(list) != slices.Max(list) || list[0] == 0 {
				t.Fatalf("another list wrote into %v", list)
			}
		}
		if marks := slices.CompactFunc(slices.Clone(held), func(a, b []int) bool { return a[0] == b[0] }); len(marks) != len(held) {
			t.Fatalf("two of %v are one", held)
		}
	})
}
