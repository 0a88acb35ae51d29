package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const (
	// shownWarnings is how many kinds of warning a table's summary prints.
	shownWarnings = 5
	// keptWarnings bounds the kinds that are counted, since a sweep may have a million rows.
	keptWarnings = 1000
)

// warningTally counts the warnings of a table's predictions by kind.
type warningTally struct {
	rows  int
	kinds []warningKind
}

type warningKind struct {
	key, first string
	rows       int
}

// add counts the warnings of one prediction. Two are of a kind if they differ only in
// their figures, or after a colon.
func (t *warningTally) add(warnings []string) {
	t.rows++
	for _, w := range warnings {
		head, _, _ := strings.Cut(w, ": ")
		key := strings.Join(strings.FieldsFunc(head, func(r rune) bool { return !unicode.IsLetter(r) }), " ")
		if at := slices.IndexFunc(t.kinds, func(k warningKind) bool { return k.key == key }); at >= 0 {
			t.kinds[at].rows++
		} else if len(t.kinds) < keptWarnings {
			t.kinds = append(t.kinds, warningKind{key, w, 1})
		}
	}
}

// summary returns the first warning of each of the most frequent kinds.
func (t *warningTally) summary() (lines []string) {
	slices.SortStableFunc(t.kinds, func(a, b warningKind) int { return cmp.Compare(b.rows, a.rows) })
	for _, k := range t.kinds[:min(len(t.kinds), shownWarnings)] {
		lines = append(lines, fmt.Sprintf("in %d of %d predictions, such as: %s", min(k.rows, t.rows), t.rows, k.first))
	}
	if len(t.kinds) > shownWarnings {
		lines = append(lines, "there are more kinds of warning; --json shows them")
	}
	return lines
}
