package search

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
	"github.com/stepcast/stepcast/internal/pass/rank"
)

// A full search predicts up to a hundred graphs, several at a time.
const (
	// maxSearchedOps is the largest step that gets one. Llama 3.1 405B has 28,000
	// operators, and 85,000 with micro-steps, checkpoints and autocast.
	maxSearchedOps = 100_000
	// concurrentOps bounds the operators of the steps that it works on together.
	concurrentOps = 150_000
)

// Remedy is a change with which a step fits, as it was predicted.
type Remedy struct {
	Flags                     string // of stepcast predict
	Seconds, SamplesPerSecond float64
	PeakBytes                 int64
}

// Advise returns changes that each make a step fit, those that leave the training as it
// is first. It joins changes only if no single one on this GPU is enough.
//
// For a very large step it tries only a few, and returns a warning that says so, with nil
// if they aren't enough.
func (s Subject) Advise(config graph.Config) (found []Remedy, warning string, err error) {
	a := adviser{Subject: s}
	if a.asked, err = s.Model.Resolve(config); err != nil {
		return nil, "", err
	}
	if config.Lengths != "" { // without a seq, no sample is cut
		a.asked.Seq = config.Seq
	}
	g, done, err := s.graph(fixed(config)) // any choice of checkpoints will do
	if err != nil {
		return nil, "", err
	}
	// The model keeps it meanwhile, for the remedies that only the passes carry out.
	defer done()
	if a.ops = len(g.Ops) * min(max(g.Config.Accumulate, 1), 2); a.ops > maxSearchedOps && !s.Model.Finished() { // a file takes few changes anyway
		return a.briefly(), fmt.Sprintf("the step has over %d operators, so the search for changes that make it fit was brief", maxSearchedOps), nil
	}
	if a.weights, err = s.footprint(fixed(config)); err != nil {
		return nil, "", err
	}
	a.weights.SavedBytes = 0
	_, a.trained = g.CountParameters()
	if !s.chooses(config) {
		if asked, err := s.Engine.Start(g); err == nil {
			a.peak = asked.Memory
			asked.Release()
		}
	}
	// In the optimizer's step the activations are gone, so fewer of them leave a peak there as it is.
	onActivations := func(change func() *Remedy) func() *Remedy {
		if a.peak.Phase == graph.Optimizer {
			return func() *Remedy { return nil }
		}
		return change
	}
	found = a.all(
		a.expandable, onActivations(a.checkpointed), onActivations(a.selective), onActivations(a.compiled), onActivations(a.accumulated),
		a.fused, onActivations(a.fusedLoss), a.syncedEachStep, a.shardedOptimizer,
		onActivations(a.offloadedActivations), onActivations(a.smaller), onActivations(a.withSDPA), a.halved, a.narrowed,
	)
	changes := []graph.Config{{}, {AC: "full"}}
	if len(found) == 0 {
		// More GPUs for a smaller batch are worth naming only if one won't do.
		found, changes = a.all(a.leanest), append(changes, graph.Config{AC: "full", Batch: 1})
	}
	return append(found, a.all(func() *Remedy { return a.sharded(changes) }, a.largerGPU)...), "", nil
}

func (s Subject) footprint(c graph.Config) (rank.Footprint, error) {
	g, done, err := s.graph(c)
	if err != nil {
		return rank.Footprint{}, err
	}
	defer done()
	return engine.Footprint(g)
}

// adviser tries changes to a step that doesn't fit. Each method returns nil if its
// change doesn't apply or isn't enough.
type adviser struct {
	Subject
	asked   graph.Config
	ops     int            // of the step that was asked for
	trained int64          // likewise, in weights
	weights rank.Footprint // likewise, without its activations
	peak    engine.Memory  // likewise; zero if it is unknown
}

// hopeless reports whether a change that touches only the activations can't be enough.
// It spares large models most predictions.
func (a adviser) hopeless() bool { return a.weights.LeastBytes(a.asked) > a.budget(a.asked.Degrees()) }

func (a adviser) all(changes ...func() *Remedy) []Remedy {
	found, turns := []Remedy{}, make(chan struct{}, max(concurrentOps/(a.ops+1), 1))
	for r := range Map(slices.Values(changes), func(change func() *Remedy) *Remedy {
		turns <- struct{}{}
		defer func() { <-turns }()
		return change()
	}) {
		if r != nil {
			found = append(found, *r)
		}
	}
	return found
}

// try predicts the step with the options that change sets.
func (a adviser) try(change graph.Config, more ...string) *Remedy {
	c := change.Over(a.asked)
	flags := append(a.flags(c), more...)
	if len(flags) == 0 {
		return nil
	}
	r := a.Remedy(c)
	if r != nil {
		r.Flags = strings.Join(flags, " ")
	}
	return r
}

// flags returns those by which c differs from the step that was asked for.
func (a adviser) flags(c graph.Config) []string {
	return flagsOf(c, func(key string) bool { return c.Get(key) != a.asked.Get(key) })
}

func (a adviser) trains() bool { return a.asked.Task == "train" }

// expandable is enough where fragmentation is the only obstacle.
func (a adviser) expandable() *Remedy {
	if a.hopeless() || a.peak.PeakBytes > a.budget(a.asked.Degrees()) || a.asked.AC == auto { // which leaves room for the allocator that it has
		return nil
	}
	return a.try(graph.Config{Allocator: "expandable"})
}

func (a adviser) checkpointed() *Remedy {
	if !a.trains() || a.hopeless() {
		return nil
	}
	return a.try(graph.Config{AC: auto})
}

func (a adviser) fused() *Remedy {
	if a.asked.OptimizerImpl != "foreach" || a.hopeless() || a.peak.Phase != graph.Optimizer && a.peak.PeakBytes > a.budget(a.asked.Degrees()) {
		return nil
	}
	return a.try(graph.Config{OptimizerImpl: "fused"})
}

func (a adviser) withSDPA() *Remedy {
	if a.asked.Attention != "eager" || a.hopeless() {
		return nil
	}
	return a.try(graph.Config{Attention: "sdpa"})
}

func (a adviser) halved() *Remedy {
	switch a.asked.Precision {
	case "fp16", "bf16":
		return nil
	case "fp32", "tf32":
		if r := a.try(graph.Config{Precision: "amp-bf16"}); r != nil {
			return r
		}
	}
	return a.try(graph.Config{Precision: "bf16"})
}

func (a adviser) smaller() *Remedy {
	if a.nearly(a.asked.Batch - 1) {
		if r := a.try(graph.Config{Batch: a.asked.Batch - 1}); r != nil {
			return r
		}
	}
	return a.smallerWith(graph.Config{})
}

// nearly reports whether a batch is worth a try before any search: it would be within the
// budget if all the memory shrank with it.
func (a adviser) nearly(batch int) bool {
	return batch > 0 && a.peak.PeakBytes > 0 && !a.hopeless() && a.peak.PeakBytes/int64(a.asked.Batch)*int64(batch) <= a.budget(a.asked.Degrees())
}

func (a adviser) smallerWith(change graph.Config) *Remedy {
	if change.Precision == "" && a.hopeless() {
		return nil
	}
	if change.Batch, _ = a.largestBatch(change.Over(a.asked), a.asked.Batch, false); change.Batch == 0 { // an error gives 0
		return nil
	}
	return a.try(change)
}

// accumulated keeps the samples of a step, in more micro-steps.
func (a adviser) accumulated() *Remedy {
	if !a.trains() || a.asked.Batch < 2 || a.hopeless() {
		return nil
	}
	samples := a.asked.Batch * max(a.asked.Accumulate, 1)
	first := a.asked.Batch - 1
	for samples%first != 0 {
		first--
	}
	if a.nearly(first) {
		if r := a.try(graph.Config{Batch: first, Accumulate: samples / first}); r != nil {
			return r
		}
	}
	batch, _ := a.largestBatch(graph.Config{Accumulate: max(a.asked.Accumulate, 2)}.Over(a.asked), first, false) // an error gives 0
	for ; batch > 0; batch-- {
		if samples%batch != 0 {
			continue
		}
		if r := a.try(graph.Config{Batch: batch, Accumulate: samples / batch}); r != nil {
			return r
		}
	}
	return nil
}

// lean returns the changes that save memory and leave the arithmetic alone.
func (a adviser) lean() (change graph.Config) {
	if a.trains() {
		change.AC, change.OptimizerImpl = auto, "fused"
	}
	return change
}

func (a adviser) leanest() *Remedy {
	change := a.lean()
	if r := a.smallerWith(change); r != nil || !slices.Contains([]string{"fp32", "tf32", "amp-fp16", "amp-bf16"}, a.asked.Precision) {
		return r
	}
	change.Precision = "bf16"
	return a.smallerWith(change)
}

// briefly searches neither batches nor checkpoints, and holds one graph at a time.
// It starts with the least memory, since nothing milder can do if that doesn't.
func (a adviser) briefly() (found []Remedy) {
	leanest, milder := graph.Config{Batch: 1}, []graph.Config(nil)
	if a.trains() {
		leanest.AC, leanest.OptimizerImpl = "full", "fused"
		milder = []graph.Config{{AC: "full"}, {Batch: 1}}
	}
	if a.asked.AC == auto { // a batch of 1 alone would choose checkpoints again
		milder = []graph.Config{{AC: "full", Batch: 1}}
	}
	runtime.GC() // or the heap would grow to twice the last prediction's before it is freed
	r := a.try(leanest)
	if r == nil {
		runtime.GC()
		r, milder = a.sharded([]graph.Config{leanest}), nil
	}
	for _, change := range milder {
		runtime.GC()
		if r := a.try(change); r != nil {
			found = append(found, *r)
		}
	}
	if r != nil && found == nil {
		found = []Remedy{*r}
	}
	return found
}

// largerGPU finds the smallest built-in GPU, no older than this one, that holds the step.
func (a adviser) largerGPU() *Remedy {
	specs := slices.DeleteFunc(gpu.All(), func(s gpu.Spec) bool {
		return s.MemoryBytes <= a.Engine.GPU.MemoryBytes+a.Engine.GPU.MemoryBytes/20 || s.SM < a.Engine.GPU.SM
	})
	slices.SortStableFunc(specs, func(x, y gpu.Spec) int {
		return cmp.Or(cmp.Compare(x.MemoryBytes>>32, y.MemoryBytes>>32), cmp.Compare(x.SM, y.SM), cmp.Compare(y.MemoryBytesPerSecond, x.MemoryBytesPerSecond))
	})
	own := a.Engine.GPU.Target()
	a.Engine.Memo = nil // it holds the times of another GPU
	for _, a.Engine.GPU = range specs {
		if a.hopeless() || a.peak.PeakBytes > a.budget(a.asked.Degrees()) && a.Engine.GPU.Target() == own {
			continue
		}
		if r := a.try(graph.Config{}, "--gpu", a.Engine.GPU.Name); r != nil {
			return r
		}
	}
	return nil
}
