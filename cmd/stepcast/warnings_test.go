package main

import (
	"slices"
	"testing"
)

func TestATablesWarningsAreSummedUpByKind(t *testing.T) {
	var tally warningTally
	tally.add([]string{"rare", "it waits 12% of the time: mm, add"})
	tally.add(nil)
	tally.add([]string{"it waits 7.5% of the time: cat"})
	want := []string{"in 2 of 3 predictions, such as: it waits 12% of the time: mm, add", "in 1 of 3 predictions, such as: rare"}
	if got := tally.summary(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	tally.add([]string{"a", "b", "c", "d"})
	if got := tally.summary(); len(got) != shownWarnings+1 || got[shownWarnings] != "there are more kinds of warning; --json shows them" {
		t.Errorf("got %q", got)
	}
}
