package learn

import (
	"runtime"
	"sync/atomic"
)

const (
	// mostHands is how many cores one fit uses. Its pieces of work are too short for more.
	mostHands = 4
	// idleTurns of the scheduler, a few hundred microseconds, outlast a fit's serial stretches.
	idleTurns = 2000
)

// crew shares out work that takes less time than waking a thread does. Its helpers stay awake
// between jobs, and the caller takes whatever part none of them has, so busy cores delay nothing.
type crew struct {
	hands int // the caller's included
	job   atomic.Pointer[job]
	wake  chan struct{}
}

type job struct {
	do          func(part int)
	parts       int32
	taken, done atomic.Int32
}

// newCrew returns one that must be dismissed.
func newCrew(hands int) *crew {
	c := &crew{hands: max(1, min(hands, mostHands, runtime.GOMAXPROCS(0)))}
	c.wake = make(chan struct{}, c.hands-1)
	for range c.hands - 1 {
		go c.help()
	}
	return c
}

func (c *crew) dismiss() { close(c.wake) }

func (c *crew) help() {
	for range c.wake {
		for idle := 0; idle < idleTurns; idle++ {
			if c.job.Load().work() {
				idle = 0
			}
			runtime.Gosched()
		}
	}
}

// work does parts until none is left, and reports whether it got any.
func (j *job) work() (worked bool) {
	for j.taken.Load() < j.parts {
		if part := j.taken.Add(1) - 1; part < j.parts {
			j.do(int(part))
			j.done.Add(1)
			worked = true
		}
	}
	return worked
}

// run calls do for each part, and returns when all are done.
func (c *crew) run(parts int, do func(part int)) {
	if parts < 2 || c.hands < 2 {
		for part := range parts {
			do(part)
		}
		return
	}
	j := &job{do: do, parts: int32(parts)}
	c.job.Store(j)
	for len(c.wake) < cap(c.wake) {
		c.wake <- struct{}{}
	}
	for j.work(); j.done.Load() < j.parts; {
		runtime.Gosched()
	}
}

// handRows is the fewest rows that are worth another core's while.
const handRows = 1024

// partsOf returns into how many ranges [crew.share] cuts that many rows.
func (c *crew) partsOf(rows int) int { return max(1, min(c.hands, rows/handRows)) }

// share covers the rows with ranges. The result must not depend on where they end.
func (c *crew) share(rows int, do func(part, first, end int)) {
	parts := c.partsOf(rows)
	c.run(parts, func(part int) { do(part, part*rows/parts, (part+1)*rows/parts) })
}
