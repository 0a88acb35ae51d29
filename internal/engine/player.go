package engine

import (
	"math"
	"slices"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/cost"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/spare"
	"github.com/stepcast/stepcast/internal/sim/timeline"
)

// player is a stage's step with its costs, ready to be played. Each pass of each distinct
// micro-step has a phase of its own in the schedule, so one play times them all.
type player struct {
	*graph.Graph
	timeline.Schedule
	MicroSteps []pass.MicroStep
	calls      []timing.Call
	streams    []int // the graph's numbers of the schedule's streams
	added      []int // the tasks that only a mesh needs
	passes     []int // for each of the schedule's phases, its number among the stage's pieces
	pieces     pieces
}

var spareTasks spare.Lists[timeline.Task]

func newPlayer(stage pass.Stage, spec gpu.Spec, calls []timing.Call, drags func(call int) float64) *player {
	r := &player{Graph: stage.Graph, MicroSteps: stage.MicroSteps, calls: calls}
	r.Schedule = timeline.Schedule{Tasks: spareTasks.Zeros(len(stage.Ops)), Repeats: stage.Repeats}
	r.pieces = piecesOf(stage)
	ends := r.pieces.ends
	current, onMesh, noQueue := 0, stage.Config.Degrees().GPUs() > 1, spec.IsCPU()
	for i := range stage.Ops {
		op := &stage.Ops[i]
		for current < len(ends) && i >= ends[current] {
			current++
		}
		if last := len(r.Phases) - 1; last < 0 || r.passes[last] != current || r.Phases[last] != op.Phase {
			r.Phases, r.passes = append(r.Phases, op.Phase), append(r.passes, current)
		}
		stream := slices.Index(r.streams, op.Stream)
		if stream < 0 {
			stream, r.streams = len(r.streams), append(r.streams, op.Stream)
		}
		c, t := &calls[op.Call], &r.Tasks[i]
		t.HostSeconds, t.DeviceSeconds, t.Launches = c.HostSecondsOf(op), c.DeviceSeconds, int32(min(c.Kernel.Launches, math.MaxInt32))
		t.Phase, t.Stream, t.Sync = int32(len(r.Phases)-1), int32(stream), op.Sync || noQueue
		if len(op.Waits) > 0 {
			t.Waits = op.Waits
		}
		if onMesh && op.Stream != 0 {
			t.Drag = drags(op.Call)
		}
		if onMesh && (stage.Overhead[i] || c.Kernel.Collective != nil) {
			r.added = append(r.added, i)
		}
	}
	r.Streams = len(r.streams)
	return r
}

// dragsOf returns what gives the share of its speed that the compute stream loses while
// a call runs beside it, for the step's mix of matmuls and memory-bound kernels.
func dragsOf(calls []timing.Call, spec gpu.Spec) func(call int) float64 {
	var products, all float64
	for i := range calls {
		if c := &calls[i]; c.Kernel.Collective == nil {
			if all += c.StepSeconds(); c.Kernel.FLOPs > 0 {
				products += c.StepSeconds()
			}
		}
	}
	drags := map[int]float64{}
	return func(call int) float64 {
		drag, known := drags[call]
		if c := &calls[call]; !known && c.Seconds > 0 && all > 0 {
			onProducts, onMemory := cost.Contention(c.Kernel, c.Seconds, spec)
			drag = min(1, onMemory+(onProducts-onMemory)*products/all)
			drags[call] = drag
		}
		return drag
	}
}

// variant is a way to play a rank: with another host, and with change applied to
// the tasks that only a mesh needs.
type variant struct {
	hostFactor float64
	change     func(*timeline.Task, *timing.Call)
}

// play returns the seconds of each of the schedule's phases.
func (r *player) play(v variant) []float64 {
	if v.change == nil {
		return r.SteadyState(v.hostFactor)
	}
	kept := make([]timeline.Task, len(r.added))
	for j, i := range r.added {
		kept[j] = r.Tasks[i]
		v.change(&r.Tasks[i], &r.calls[r.Ops[i].Call])
	}
	seconds := r.SteadyState(v.hostFactor)
	for j, i := range r.added {
		r.Tasks[i] = kept[j]
	}
	return seconds
}

func scaleCollectives(factor func(*timing.Call) float64) func(*timeline.Task, *timing.Call) {
	return func(t *timeline.Task, c *timing.Call) {
		if c.Kernel.Collective != nil {
			t.DeviceSeconds *= factor(c)
		}
	}
}
