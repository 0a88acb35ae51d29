package search

import (
	"cmp"
	"math"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/framework"
	"github.com/stepcast/stepcast/internal/pass/pipeline"
)

const (
	// listedChoices is how many of the fastest configurations a mesh search is sure to find.
	listedChoices = 6
	// waveSize is how many candidates are tried between two looks at the best so far. It
	// doesn't follow the cores, so that a plan is the same on any machine.
	waveSize = 8
	// chosenCheckpoints is for how many meshes the checkpoints are chosen, which takes
	// about ten predictions each.
	chosenCheckpoints = 2
)

// meshes finds the fastest ways to take a global batch. It takes the candidates in the order
// of their bounds, until the next bound is above the times that it has. A candidate first
// gets the bounds of its own replica, and is predicted only if its turn comes again.
func (p planner) meshes() error {
	if own := framework.Of(p.config).Checkpointing; own != nil && len(p.kinds) > 1 {
		// Recomputing attention alone saves much only where it stores its scores.
		p.kinds = slices.DeleteFunc(slices.Clone(own), func(ac string) bool { return ac == "attention" && p.config.Attention != "eager" })
	}
	kinds := p.kinds
	if slices.Contains(kinds, auto) {
		kinds = []string{"none", "full"}
	}
	all, layers, err := p.candidates(kinds)
	if err != nil {
		return err
	}
	p.Considered = len(all)
	defer func() {
		for i, c := range p.Choices {
			p.Choices[i].Arguments = framework.Arguments(c.Config, pipeline.Deal(layers, c.Config.Degrees().PP, pipeline.Chunks(c.Config)))
		}
	}()
	for open := slices.Clone(all); ; {
		if err := p.ended(); err != nil {
			return err
		}
		cutoff := p.cutoff()
		open = slices.DeleteFunc(open, func(c *candidate) bool {
			return c.seconds >= cutoff || c.bytes > p.budget(c.config.Degrees()) || c.refined && !slices.Contains(p.kinds, c.config.AC)
		})
		if len(open) == 0 {
			break
		}
		slices.SortStableFunc(open, func(a, b *candidate) int { return cmp.Compare(a.seconds, b.seconds) })
		if rough := p.roughAhead(open); len(rough) > 0 {
			p.refine(rough)
			continue
		}
		wave := open[:min(len(open), p.waveSize())]
		for a := range Map(slices.Values(wave), func(c *candidate) attempt { return p.attemptBelow(c, cutoff*samplesOf(c.config)) }) {
			if err = cmp.Or(err, a.err); a.err == nil && a.Result != nil {
				p.add(a)
			}
		}
		open = open[len(wave):]
	}
	rest := p.betweenKinds(all)
	if len(p.Choices) == 0 { // for the plan's smallest step
		leanest := slices.MinFunc(all, func(a, b *candidate) int {
			return cmp.Or(cmp.Compare(a.bytes, b.bytes), cmp.Compare(b.config.Degrees().FSDP, a.config.Degrees().FSDP))
		})
		rest = append(rest, checkpointing(leanest.config, p.kinds[len(p.kinds)-1]))
	}
	for a := range Map(slices.Values(rest), p.attempt) {
		if err = cmp.Or(err, a.err); a.err == nil {
			p.add(a)
		}
	}
	if p.Predicted == 0 { // else an error only rules a mesh out
		return err
	}
	if p.goal.GlobalBatch == 0 {
		return p.fillBatch()
	}
	return nil
}

// waveSize is 1 in a search for the best alone, beside which others keep the cores busy.
func (p planner) waveSize() int {
	if p.bestOnly {
		return 1
	}
	return waveSize
}

// roughAhead returns some of the sorted candidates that need refining before the next wave.
func (p planner) roughAhead(open []*candidate) (rough []*candidate) {
	most := 32 * p.waveSize()
	for i, c := range open {
		if len(rough) == most || i-len(rough) == p.waveSize() {
			break
		}
		if !c.refined {
			rough = append(rough, c)
		}
	}
	return rough
}

// cutoff returns the time for one sample that a step must beat to be listed.
func (p planner) cutoff() float64 {
	listed := listedChoices
	if p.bestOnly {
		listed = 1
	}
	if len(p.Choices) < listed {
		return math.Inf(1)
	}
	seconds := make([]float64, len(p.Choices))
	for i, c := range p.Choices {
		seconds[i] = 1 / c.SamplesPerSecond
	}
	slices.Sort(seconds)
	return seconds[listed-1]
}

// glance is [Subject.Try] without the allocator's replay, so a step that fits may yet not be safe.
func (p planner) glance(c graph.Config) (t Trial, err error) {
	if c.Lengths != "" {
		return p.Try(c)
	}
	t.Forecast, err = p.start(c)
	t.Fits = err == nil && t.Memory.PeakBytes <= p.budget(c.Degrees())
	return t, err
}

// attemptBelow leaves the outcome zero as soon as the step is seen not to fit or not to
// beat cutoff. The candidate's bound rises to what was seen.
func (p planner) attemptBelow(c *candidate, cutoff float64) attempt {
	t, err := p.glance(c.config)
	defer t.Release()
	if err != nil || !t.Fits {
		return attempt{err: err}
	}
	for _, bound := range []func() (float64, error){t.LeastSeconds, t.Seconds} {
		seconds, err := bound()
		if c.seconds = max(c.seconds, seconds/samplesOf(c.config)); err != nil || seconds >= cutoff {
			return attempt{err: err}
		}
	}
	if !p.fits(t.Forecast) {
		return attempt{}
	}
	o, err := t.Outcome()
	return attempt{o, c.config, true, err}
}

// betweenKinds returns the configurations for which choosing the checkpoints promises
// most: those that fit with all of them and not with none. It is a guess, which takes
// time and memory to move in step between those two.
func (p planner) betweenKinds(all []*candidate) (configs []graph.Config) {
	if !slices.Contains(p.kinds, auto) {
		return nil
	}
	type promise struct {
		config  graph.Config
		seconds float64
	}
	between := func(least, most float64, none, full int64, c graph.Config) float64 {
		excess := max(none-p.budget(c.Degrees()), 0)
		return least + float64(excess)/float64(max(none-full, 1))*(most-least)
	}
	var pairs [][]*candidate
	for pair := range slices.Chunk(all, 2) {
		if none, full := pair[0], pair[1]; full.bytes <= p.budget(full.config.Degrees()) && none.seconds < p.cutoff() {
			pairs = append(pairs, pair)
		}
	}
	p.refine(slices.DeleteFunc(slices.Concat(pairs...), func(c *candidate) bool { return c.refined }))
	hope := func(pair []*candidate) float64 {
		return between(pair[0].seconds, pair[1].seconds, pair[0].bytes, pair[1].bytes, pair[0].config)
	}
	pairs = slices.DeleteFunc(pairs, func(pair []*candidate) bool {
		plainFits := slices.ContainsFunc(p.Choices, func(c Choice) bool {
			return c.Config.Mesh == pair[0].config.Mesh && c.Config.Batch == pair[0].config.Batch && c.Config.AC == "none"
		})
		return plainFits || pair[1].bytes > p.budget(pair[1].config.Degrees()) || !(hope(pair) < p.cutoff())
	})
	slices.SortStableFunc(pairs, func(a, b []*candidate) int { return cmp.Compare(hope(a), hope(b)) })
	var found []promise
	const looks = waveSize
	for look := range Map(slices.Values(pairs[:min(len(pairs), looks)]), func(pair []*candidate) promise {
		none, err := p.glance(pair[0].config)
		defer none.Release()
		if err != nil {
			return promise{}
		}
		// Checkpoints only add to this time.
		plain, _ := none.Seconds() // an error comes again when the step is predicted
		if plain >= p.cutoff()*samplesOf(pair[0].config) || none.Fits && len(p.kinds) > 1 && p.fits(none.Forecast) {
			return promise{}
		}
		full, err := p.glance(pair[1].config)
		defer full.Release()
		if err != nil || !full.Fits {
			return promise{}
		}
		least, _ := none.LeastSeconds()
		most, _ := full.LeastSeconds()
		seconds := between(least, most, none.Memory.PeakBytes, full.Memory.PeakBytes, pair[0].config)
		return promise{checkpointing(pair[1].config, auto), seconds / samplesOf(pair[0].config)}
	}) {
		if look.seconds > 0 && look.seconds < p.cutoff() {
			found = append(found, look)
		}
	}
	slices.SortStableFunc(found, func(a, b promise) int { return cmp.Compare(a.seconds, b.seconds) })
	count := chosenCheckpoints
	if len(p.kinds) == 1 {
		count = listedChoices
	}
	for _, look := range found[:min(len(found), count)] {
		configs = append(configs, look.config)
	}
	return configs
}
