package search

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
)

// Plan ranks the ways to run a model. stepcast.Plan says what the fields mean.
type Plan struct {
	Choices               []Choice
	LargestBatch          map[string]int
	Predicted, Considered int
	Smallest              Outcome // zero if any choice fits
	Beyond                []Choice
	Skipped               []Skip
}

// Choice is one configuration of a plan.
type Choice struct {
	Outcome
	Flags, Arguments      string
	Frontier, WithinNoise bool
	Run                   *Run
}

// planner searches the options that config leaves unset.
type planner struct {
	Subject
	*Plan
	goal   Goal
	config graph.Config
	kinds  []string // of checkpointing
}

// Plan searches the batch and the checkpointing, and with a global batch also the mesh.
// config must be canonical, and goal checked.
func (s Subject) Plan(config graph.Config, goal Goal) (*Plan, error) {
	p := planner{Subject: s, Plan: &Plan{}, goal: goal, config: config, kinds: []string{"none", "full", auto}}
	switch {
	case config.Task == "eval":
		p.kinds = p.kinds[:1]
	case config.AC != "":
		p.kinds = []string{config.AC}
	case s.Model.Finished(): // choosing checkpoints would take a trace for each guess
		p.kinds = p.kinds[:2]
	}
	if p.bounds == nil {
		p.bounds = &knownBounds{}
	}
	search := p.batches
	if goal.GlobalBatch > 0 || goal.GPUs > 1 && config.Mesh == "" {
		search = p.meshes
	}
	if err := search(); err != nil {
		return nil, err
	}
	p.Considered = max(p.Considered, p.Predicted)
	return p.Plan, p.rank()
}

// with returns the options with one kind of checkpointing and one batch.
func (p planner) with(ac string, batch int) graph.Config {
	c := checkpointing(p.config, ac)
	c.Batch = batch
	return c
}

// attempt is the prediction of one configuration.
type attempt struct {
	Outcome
	asked graph.Config
	fits  bool
	err   error
}

func (p planner) attempt(c graph.Config) attempt {
	t, err := p.Try(c)
	defer t.Release()
	a := attempt{asked: c, fits: t.Fits, err: err}
	if err == nil {
		a.Outcome, a.err = t.Outcome()
	}
	return a
}

// batches finds the largest batches, and tries some below each.
func (p planner) batches() error {
	type largest struct {
		ac    string
		batch int
		err   error
	}
	p.LargestBatch = map[string]int{}
	for l := range Map(slices.Values(p.kinds), func(ac string) largest {
		batch, err := p.largestBatch(p.with(ac, 0), maxBatch, true)
		return largest{ac, batch, err}
	}) {
		if l.err != nil {
			return l.err
		}
		p.LargestBatch[l.ac] = l.batch
	}
	var configs []graph.Config
	for _, ac := range p.kinds {
		batches := batchesUpTo(p.LargestBatch[ac])
		if p.config.Batch > 0 {
			batches = []int{p.config.Batch}
		}
		for _, batch := range batches {
			if ac != auto || batch > p.LargestBatch["none"] { // up to there it chooses nothing
				configs = append(configs, p.with(ac, batch))
			}
		}
	}
	for a := range Map(slices.Values(configs), p.attempt) {
		if a.err == nil {
			p.add(a)
		} else if a.asked.Batch > 1 || p.config.Batch == 1 { // else the model's least batch is 2
			return a.err
		}
	}
	if len(configs) > 0 {
		return nil
	}
	smallest, _, err := atLeastBatch(maxBatch, func(batch int) (Outcome, error) {
		return p.Predict(p.with(p.kinds[len(p.kinds)-1], batch))
	})
	p.Smallest = smallest
	return err
}

// add makes a choice of a step that fits.
func (p *Plan) add(a attempt) {
	if p.Predicted++; !a.fits {
		if p.Smallest.Result == nil || a.Memory.PeakBytes < p.Smallest.Memory.PeakBytes {
			p.Smallest = a.Outcome
		}
		return
	}
	same := func(c Choice) bool { return c.Seconds == a.Seconds && c.Memory.PeakBytes == a.Memory.PeakBytes }
	if i := slices.IndexFunc(p.Choices, same); i >= 0 && p.Choices[i].Checkpoints != nil {
		p.Choices = slices.Delete(p.Choices, i, i+1) // it chose what this one says more simply
	} else if i >= 0 && a.Checkpoints != nil {
		return
	}
	searched := func(key string) bool {
		return key == "batch" || key == "mesh" || key == "accumulate" && a.asked.Accumulate > 1 || key == "ac" && a.asked.Task != "eval"
	}
	p.Choices = append(p.Choices, Choice{Outcome: a.Outcome, Flags: strings.Join(flagsOf(a.asked, searched), " ")})
}

// rank sorts the choices, and works out each one's run.
func (p planner) rank() (err error) {
	p.sortBySpeed()
	for i := range p.Choices {
		if p.Choices[i].Run, err = p.goal.Run(p.Choices[i].Result); err != nil {
			return err
		}
	}
	return nil
}

func faster(a, b Choice) int {
	return cmp.Or(cmp.Compare(b.SamplesPerSecond, a.SamplesPerSecond), cmp.Compare(a.Memory.PeakBytes, b.Memory.PeakBytes))
}

// sortBySpeed also marks the frontier of speed against memory.
func (p *Plan) sortBySpeed() {
	slices.SortStableFunc(p.Choices, faster)
	least := int64(math.MaxInt64)
	for i := range p.Choices {
		c := &p.Choices[i]
		if c.Frontier = c.Memory.PeakBytes < least-least/50; c.Frontier {
			least, p.Smallest = c.Memory.PeakBytes, Outcome{}
		}
	}
}
