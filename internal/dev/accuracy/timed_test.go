package accuracy

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stepcast/stepcast/internal/dev/testenv"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/sim/interval"
	"github.com/stepcast/stepcast/models/embedded"
)

func TestStepsWithTheirSourceLeftOut(t *testing.T) {
	t.Parallel()
	rows := publishedSteps(t)
	all, err := TimedOf(testenv.Data(t), embedded.Predictor(), rows, measured.recipes)
	if err != nil {
		t.Fatal(err)
	}
	LeaveSourcesOut(all)

	t.Run("the intervals hold", func(t *testing.T) {
		groups := Groups(all)
		if h := groups[0]; h.Share() < 0.88 || h.Share() > 0.95 || h.HalfWidth > 18 {
			t.Errorf("of all rows, %s; want 88 to 95%% inside, and at most ±18%%", h.Interval())
		}
		if h := groups[len(groups)-1]; h.HalfWidth > 7 {
			t.Errorf("%s: %s; want at most ±7%%", h.Group, h.Interval())
		}
		for _, h := range groups[1:] {
			if !(h.Share() >= 0.8) {
				t.Errorf("%s: %s; want 80%% inside", h.Group, h.Interval())
			}
		}
	})
	t.Run("learning pays", func(t *testing.T) {
		h := heldOut("", all, func(t Timed) bool { return t.Table+".csv" != ownTest })
		if !(h.Learned.Mean <= 0.8*h.Analytic.Mean) {
			t.Errorf("learned is %v off, and analytic %v", h.Learned, h.Analytic)
		}
	})
	t.Run("the built-in fit is current", func(t *testing.T) {
		f := Fit(all)
		for i, timed := range all {
			low, high := f.Widths.Around(timed.crowded(f.Crowding), doubtsOf(timed))
			if built := timed.BuiltIn.IntervalMS; math.Abs(low/built[0]-1) > 0.03 || math.Abs(high/built[1]-1) > 0.03 {
				t.Fatalf("row %d, of %s, has %v and should have %v to %v; run make intervals (crowding %v, now %v)",
					i, timed.Table, built, low, high, timing.Crowding, f.Crowding)
			}
		}
	})
	t.Run("a source never moves itself, and one that only tests moves none", func(t *testing.T) {
		for table, movesOthers := range map[string]bool{"llm-foundry": true, "aleph-alpha": false} {
			changed := slices.Clone(all)
			for i := range changed {
				if changed[i].Table == table {
					changed[i].MeasuredMS *= 3
				}
			}
			LeaveSourcesOut(changed)
			for i, after := range changed {
				if moved := after.HighMS != all[i].HighMS; moved != (movesOthers && after.source() != table) {
					t.Fatalf("tripling %s takes a row of %s from %v to %v", table, after.Table, all[i].HighMS, after.HighMS)
				}
			}
		}
	})
}

func TestWidthsFollowWhereTheErrorsAre(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var misses []miss
	var eager, compiled interval.Side
	eager.Terms[interval.KernelError] = 0.05
	compiled.Terms[interval.KernelError], compiled.Terms[interval.Compiled] = 0.05, 1
	for i := range 2000 {
		side, sigma := eager, 0.03
		if i%2 == 1 {
			side, sigma = compiled, 0.2
		}
		misses = append(misses, miss{fmt.Sprint(i % 25), sigma * rng.NormFloat64(), interval.Doubts{side, side}})
	}
	w := fitWidths(misses)
	for sigma, side := range map[float64]interval.Side{0.03: eager, 0.2: compiled} {
		if low, high := w.Around(1, interval.Doubts{side, side}); math.Abs(math.Log(high/low)/(2*1.645*sigma)-1) > 0.15 {
			t.Errorf("errors of σ = %v get %v to %v", sigma, low, high)
		}
	}
}
