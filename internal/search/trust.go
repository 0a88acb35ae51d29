package search

import "github.com/stepcast/stepcast/graph"

// looksAtSmaller is about how many batches are tried for each doubling of the batch. Below
// that many samples, every batch is.
const looksAtSmaller = 64

// largestBatch returns the largest batch up to limit that fits safely, or 0. With smaller,
// those below it must fit too, since fragmentation doesn't grow steadily with the batch.
// Where the checkpoints are chosen, it is the largest under full checkpointing or just above it.
func (s Subject) largestBatch(config graph.Config, limit int, smaller bool) (int, error) {
	batch, err := s.largestAbove(fixed(config), 0, limit, smaller)
	if err != nil || batch == limit || !s.chooses(config) {
		return batch, err
	}
	return s.largestAbove(config, batch, limit, smaller)
}

// largestAbove is largestBatch among the batches above from. It finds the largest whose
// tensors are within the budget, and goes down from there with the allocator's replay.
func (s Subject) largestAbove(c graph.Config, from, limit int, smaller bool) (int, error) {
	type look struct{ fits, roomy bool }
	looks := map[int]look{}
	try := func(batch int) (Trial, error) {
		c.Batch = batch
		t, err := s.Try(c)
		looks[batch] = look{t.Fits, t.Fits && (!smaller || t.Roomy())}
		t.Release()
		return t, err
	}
	at := func(batch int) look {
		if _, seen := looks[batch]; !seen {
			_, _ = try(batch) // below a batch that was built, only one under the model's least fails
		}
		return looks[batch]
	}
	more, err := largestBatch(func(batch int) (int64, error) {
		t, err := try(from + batch)
		if err != nil {
			return 0, err
		}
		return t.Memory.PeakBytes, nil
	}, s.budget(c.Degrees()), limit-from)
	top := from + more
	stride, failing := max(1, top/looksAtSmaller), top+1
	for batch := top; batch > from && !at(batch).roomy; batch -= stride {
		if !at(batch).fits && (batch > 1 || failing == 2) { // a batch of 1 may be one that the model refuses
			failing = batch
		}
	}
	largest := max(failing-stride, from)
	for largest+1 < failing && at(largest+1).fits {
		largest++
	}
	return largest, err
}
