package engine

import (
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/sim/allocator"
)

// The verdicts on a step's memory.
const (
	Fits        = "fits"
	Close       = "close"
	OutOfMemory = "out-of-memory"
)

const (
	// doubtShare is the share of the GPU's memory within which a verdict is too close to call.
	// It is about the mean error of the peak on measured fine-tuning runs.
	doubtShare = 0.03
	// roomyShare is the share of the GPU that a step may reserve, releasing nothing, without a
	// look at other orders of its allocations.
	roomyShare = 0.85
	// stageShare is the share of the fullest stage's peak below which another stage isn't replayed.
	stageShare = 0.75
	// emptyShare is the share of the GPU below which a peak is safe without a replay: a run would
	// have to pin two free bytes for each one in use.
	emptyShare = 1.0 / 3
	// wholeSegmentsBytes allows for the segments of a step that is smaller than they are.
	wholeSegmentsBytes = 128 << 20
	// headroomShare is the share of the GPU's memory to within which the headroom is found.
	headroomShare = 0.01
)

// Fit is what the replay of the caching allocator says of a step on its GPU.
type Fit struct {
	Verdict string
	// Runs is the best guess: whether the replay of the graph as it stands meets every request.
	Runs bool
	// ReservedBytes is the allocator's peak on this GPU, or if the step doesn't run on it, on
	// the smallest that will do. NeededBytes is the size of that smallest GPU.
	ReservedBytes, NeededBytes int64
	Death                      *Death // nil if it runs
}

// Death is the request at which a step runs out of memory. It has the fields of stepcast.OutOfMemory.
type Death struct {
	Step, Stage int // Step counts from 1, and is 0 while the model is loaded
	Phase       graph.Phase
	Module      string
	Kind        graph.StorageKind
	Operator    string
	Tensor      string // empty if no one tensor has the request's size

	RequestedBytes, AllocatedBytes, ReservedBytes int64
}

// replay is the allocator's replay of one stage.
type replay struct {
	stage  int
	script *allocator.Script
	player allocator.Player
	runs   []allocator.Run
}

// at returns the run with a capacity. An earlier one serves if it would have gone the same way:
// it stayed within this capacity, and no request that the driver refused it would now be met.
func (r *replay) at(capacityBytes int64) allocator.Run {
	for _, run := range r.runs {
		if run.PeakReservedBytes <= capacityBytes && capacityBytes < run.LeastRefusedBytes {
			return run
		}
	}
	r.runs = append(r.runs, r.player.Play(r.script, capacityBytes, nil))
	return r.runs[len(r.runs)-1]
}

// capacity returns what the allocator can have, with the GPU's memory changed by a share.
func (f *Forecast) capacity(change float64) int64 {
	return f.engine.capacity(f.mesh(), change)
}

func (f *Forecast) newReplay(stage, late int) *replay {
	r := &replay{stage: stage, script: allocator.NewScript(f.ledgers[stage], late)}
	r.player.Expandable, r.player.Falling = f.program.Graph.Config.Allocator == "expandable", late%2 == 1
	return r
}

// replays returns those of the stages that may decide the verdict.
func (f *Forecast) replays() []*replay {
	if f.replayed != nil {
		return f.replayed
	}
	for stage, peak := range f.peaks {
		if float64(peak) >= stageShare*float64(f.Memory.PeakBytes) {
			f.replayed = append(f.replayed, f.newReplay(stage, 0))
		}
	}
	return f.replayed
}

// Roomy reports whether the step stays well within the GPU without ever releasing its cache.
func (f *Forecast) Roomy() bool {
	limit := int64(roomyShare * float64(f.capacity(0)))
	if f.Memory.PeakBytes+wholeSegmentsBytes <= int64(emptyShare*float64(f.capacity(0))) {
		return true
	}
	return f.Memory.PeakBytes <= limit && !slices.ContainsFunc(f.replays(), func(r *replay) bool {
		run := r.at(f.capacity(-doubtShare))
		return run.PeakReservedBytes > limit || run.LeastRefusedBytes <= allocator.Unlimited
	})
}

// Safe reports whether the verdict is [Fits]. The step must run as it stands, on a GPU that
// is smaller by the doubt, and with its allocations in another order.
func (f *Forecast) Safe() bool {
	if f.safe == nil {
		f.safe = new(f.runsSafely())
	}
	return *f.safe
}

func (f *Forecast) runsSafely() bool {
	switch {
	case f.Memory.PeakBytes > f.capacity(-doubtShare):
		return false
	case f.engine.GPU.IsCPU() || f.Roomy():
		return true
	}
	return !slices.ContainsFunc(f.replays(), func(r *replay) bool { return !f.runsDespite(r, -1, true) || r.at(f.capacity(0)).Failure != nil })
}

// runsDespite reports whether a stage runs in all of the doubtful cases on one side of the
// GPU's size, or else in any of them.
func (f *Forecast) runsDespite(r *replay, side float64, all bool) bool {
	for _, doubt := range []struct {
		late  int
		share float64
	}{{0, doubtShare}, {3, doubtShare / 2}} {
		other := r
		if doubt.late > 0 {
			other = f.newReplay(r.stage, doubt.late)
		}
		runs := other.at(f.capacity(side*doubt.share)).Failure == nil
		if other != r {
			other.script.Release()
		}
		if runs != all {
			return runs
		}
	}
	return all
}

func (f *Forecast) fit() Fit {
	fit, outside := Fit{Verdict: Close, Runs: true}, outsideBytes(f.mesh())
	capacity, peak := f.capacity(0), f.Memory.PeakBytes
	if f.engine.GPU.IsCPU() { // which has no caching allocator
		fit.ReservedBytes, fit.NeededBytes, fit.Runs = peak, peak+outside, peak <= capacity
		fit.Verdict = map[bool]string{true: Fits, false: OutOfMemory}[fit.Runs]
		return fit
	}
	within, least := max(1, int64(headroomShare*float64(max(f.engine.GPU.MemoryBytes, peak)))), int64(0)
	hopeless := false
	for _, r := range f.replays() {
		own := r.at(capacity)
		fails, runs := max(f.peaks[r.stage], least)-1, own.PeakReservedBytes
		if own.Failure != nil {
			fails, runs = max(fails, capacity), r.at(allocator.Unlimited).PeakReservedBytes
			if fit.Runs {
				fit.Runs, fit.Death = false, f.death(r)
			}
			hopeless = hopeless || f.peaks[r.stage] > f.capacity(doubtShare) || !f.runsDespite(r, +1, false)
		}
		least, fit.ReservedBytes = max(least, r.player.Least(r.script, fails, runs, within)), max(fit.ReservedBytes, own.PeakReservedBytes)
	}
	if fit.NeededBytes = least + outside; !fit.Runs {
		fit.ReservedBytes = least
	}
	// The small pool is replayed only in the first step, before the optimizer has its state.
	fit.ReservedBytes = max(fit.ReservedBytes, peak)
	if hopeless {
		fit.Verdict = OutOfMemory
	} else if fit.Runs && f.Safe() {
		fit.Verdict = Fits
	}
	return fit
}

func (f *Forecast) death(r *replay) *Death {
	g, at := f.program.Stages[r.stage].Graph, r.at(f.capacity(0)).Failure
	d := &Death{
		Step: at.Step, Stage: r.stage, Kind: graph.Other,
		RequestedBytes: at.RequestedBytes, AllocatedBytes: at.AllocatedBytes, ReservedBytes: at.ReservedBytes,
	}
	module, candidates := graph.None, []graph.Tensor(nil)
	if at.Op != graph.None {
		op := g.Ops[at.Op]
		if d.Phase, module = op.Phase, op.Module; at.Storage == graph.None || g.Storages[at.Storage].First == at.Op {
			d.Operator, candidates = g.Calls[op.Call].Name, g.Calls[op.Call].Results
		}
	}
	if at.Storage != graph.None {
		storage := g.Storages[at.Storage]
		if d.Kind = f.ledgers[r.stage].KindOf(&storage); storage.Module != graph.None {
			module = storage.Module
		}
		if i := slices.IndexFunc(g.Parameters, func(p graph.Parameter) bool { return p.Storage == at.Storage }); i >= 0 {
			candidates = []graph.Tensor{g.Parameters[i].Tensor}
		}
		if i := slices.IndexFunc(candidates, func(t graph.Tensor) bool { return t.Bytes() == storage.Bytes }); i >= 0 {
			d.Tensor = graph.Dense(candidates[i].DType, candidates[i].Shape...).String()
		}
	}
	if module != graph.None {
		d.Module = g.Modules[module].Path
	}
	return d
}

// reservedByOperator returns what the allocator has reserved during each operator of a stage's
// settled step: on this GPU, or on one without a limit if the step doesn't run here.
func (f *Forecast) reservedByOperator(stage int) []int64 {
	if f.engine.GPU.IsCPU() {
		return nil
	}
	r, reserved := f.newReplay(stage, 0), make([]int64, len(f.program.Stages[stage].Ops))
	capacity := f.capacity(0)
	if r.at(capacity).Failure != nil {
		capacity = allocator.Unlimited
	}
	// Only a request changes what is reserved. A step starts with what the one before it left.
	next, current := 0, int64(0)
	fill := func(end int) {
		for ; next < end; next++ {
			reserved[next] = current
		}
	}
	r.player.Play(r.script, capacity, func(op int, bytes int64) {
		if op < next {
			next = 0
		}
		fill(op)
		current = bytes
	})
	fill(len(reserved))
	return reserved
}
