package cache

import (
	"slices"
	"testing"
)

// recycling returns a cache of two numbers, each its own key, and the list of those that it has recycled.
func recycling() (r *Recent[int, int], borrow func(int) func(), recycled *[]int) {
	r, recycled = New[int, int](2, 0, nil), new([]int)
	r.Recycle = func(v int) { *recycled = append(*recycled, v) }
	return r, func(key int) func() {
		_, done, _ := r.Borrow(key, func() (int, error) { return key, nil })
		return done
	}, recycled
}

func TestOnlyWhatNobodyHoldsIsRecycled(t *testing.T) {
	r, borrow, recycled := recycling()
	if v, err := r.Get(1, func() (int, error) { return 1, nil }); v != 1 || err != nil {
		t.Fatal(v, err)
	}
	first, second := borrow(2), borrow(2)
	borrow(3)()
	r.Clear()
	first()
	first()
	if !slices.Equal(*recycled, []int{3}) {
		t.Errorf("recycled %v while 1 is given away and 2 has a borrower", *recycled)
	}
	if second(); !slices.Equal(*recycled, []int{3, 2}) {
		t.Errorf("recycled %v after the last borrower of 2", *recycled)
	}
}

func TestBorrowedResultsStayUpToTwiceTheCount(t *testing.T) {
	r, borrow, recycled := recycling()
	kept := func(key int) bool {
		v, _ := r.Get(key, func() (int, error) { return -1, nil })
		return v == key
	}
	borrow(0)
	for key := 1; key <= 5; key++ {
		borrow(key)()
	}
	if !slices.Equal(*recycled, []int{1, 2, 3}) || !kept(0) {
		t.Errorf("recycled %v, or dropped the result that is still borrowed", *recycled)
	}
	for key := 10; key < 20; key++ {
		borrow(key)
	}
	if !kept(16) || kept(15) {
		t.Error("it should keep the last four of those that never come back")
	}
}
