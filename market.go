package stepcast

import (
	"cmp"
	"fmt"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
	"github.com/stepcast/stepcast/internal/search"
	"github.com/stepcast/stepcast/internal/search/variant"
)

// Offer is a kind of GPU that a plan may use.
type Offer struct {
	GPU string `json:"gpu"` // as [Options.GPU]
	// Price is that of one GPU for an hour. Either all offers have one, or none.
	Price float64 `json:"price,omitempty"`
	// Available is the most GPUs to be had at that price.
	Available int `json:"available,omitempty"`
}

// Market widens a plan to several kinds of GPU and to more options, and sets its limits.
type Market struct {
	// Offers take the place of [Options.GPU]. With prices, a plan tries each power of two
	// up to what is available, unless [Goal.GPUs] is set, and needs no global batch.
	Offers []Offer `json:"offers"`
	// DeadlineHours and MaxCost, if not 0, bound the run.
	DeadlineHours float64 `json:"deadline_hours,omitempty"`
	MaxCost       float64 `json:"max_cost,omitempty"`
	// Try names more options to search: as compile for all its values, or as lora=8:16.
	Try []string `json:"try,omitempty"`
	// Progress, if set, is told how many of the kinds and numbers of GPU are done.
	Progress func(done, total int) `json:"-"`
}

// Question is what a plan was asked, with each GPU's own name.
type Question struct {
	GPUs        int     `json:"gpus,omitempty"` // 0 if the plan chose
	GlobalBatch int     `json:"global_batch,omitempty"`
	Tokens      float64 `json:"tokens,omitempty"`
	Samples     float64 `json:"samples,omitempty"`
	Price       float64 `json:"price,omitempty"`
	Market
}

// Skip is a number of GPUs of one kind on which the step can't run.
type Skip struct {
	GPU    string `json:"gpu"`
	GPUs   int    `json:"gpus"`
	Reason string `json:"reason"`
}

// PlanMarket is [MakePlan] for each offer and each combination of the options to try.
//
// With prices, its choices are the best for each kind and number of GPUs. The cheapest
// comes first, or the fastest if only MaxCost bounds the run.
func PlanMarket(model string, config graph.Config, goal Goal, market Market, opts Options) (*Plan, error) {
	if opts.isLaunch(model) {
		return planLaunch(model, config, goal, market, opts)
	}
	return planMarket(model, config, goal, market, opts, nil)
}

// planMarket searches only the meshes that runs accepts, if that isn't nil.
func planMarket(model string, config graph.Config, goal Goal, market Market, opts Options, runs func(graph.Mesh) bool) (*Plan, error) {
	config, err := config.Canonical()
	if err != nil {
		return nil, err
	}
	f, err := newSharedForecaster(opts)
	if err != nil {
		return nil, err
	}
	if len(market.Offers) == 0 {
		market.Offers = []Offer{{GPU: opts.GPU}}
	}
	m := search.Market{DeadlineHours: market.DeadlineHours, MaxCost: market.MaxCost, Progress: market.Progress}
	if m.Axes, err = variant.Parse(market.Try); err != nil {
		return nil, fmt.Errorf("%w: --try: %w", ErrGoal, err)
	}
	q := Question{goal.GPUs, goal.GlobalBatch, goal.Tokens, goal.Samples, goal.Price, market}
	q.Offers, q.Progress = nil, nil
	for _, o := range market.Offers {
		spec, err := lookupGPU(o.GPU)
		if err != nil {
			return nil, err
		}
		m.Offers = append(m.Offers, search.Offer{Subject: f.search(nil, spec), Name: o.GPU, Price: o.Price, Available: o.Available})
		q.Offers = append(q.Offers, Offer{spec.Name, o.Price, o.Available})
	}
	if config.Mesh != "" || !m.Priced() {
		q.GPUs = cmp.Or(q.GPUs, config.Degrees().GPUs())
	}
	if err := m.Check(config, search.Goal(goal)); err != nil {
		return nil, err
	}
	opened, err := f.open(model)
	if err != nil {
		return nil, err
	}
	opened, done, err := opened.Planning(f.ctx)
	if err != nil {
		return nil, err
	}
	for i := range m.Offers {
		m.Offers[i].Model, m.Offers[i].Runs = opened, runs
	}
	found, err := m.Plan(config, search.Goal(goal))
	if err = cmp.Or(f.ctx.Err(), done(), err); err != nil { // a search takes an error to rule out one step
		return nil, err
	}
	return f.plan(found, q), nil
}

// plan gives a search's plan its public form.
func (f *forecaster) plan(found *search.Plan, q Question) *Plan {
	p := &Plan{Question: q, Choices: []Choice{}, LargestBatch: found.LargestBatch, Predicted: found.Predicted, Considered: found.Considered}
	choice := func(c search.Choice) Choice {
		public := Choice{
			Flags: c.Flags, Arguments: c.Arguments, GPU: c.GPU.Name, GPUs: c.Config.Degrees().GPUs(), SamplesPerSecond: c.SamplesPerSecond, TokensPerSecond: c.TokensPerSecond,
			Frontier: c.Frontier, WithinNoise: c.WithinNoise, Run: (*Run)(c.Run), Prediction: f.prediction(c.Outcome),
		}
		if c.Run != nil {
			public.Hours, public.Cost = c.Run.Hours, c.Run.Cost
		}
		return public
	}
	for _, c := range found.Choices {
		p.Choices = append(p.Choices, choice(c))
	}
	for _, c := range found.Beyond {
		p.BeyondLimits = append(p.BeyondLimits, choice(c))
	}
	for _, s := range found.Skipped {
		p.Skipped = append(p.Skipped, Skip(s))
	}
	if found.Smallest.Result != nil {
		p.Smallest = f.prediction(found.Smallest)
	}
	return p
}

// Run returns the run that takes the goal's tokens or samples in steps like p, at the
// goal's price. It returns nil for a goal with no length.
func (p *Prediction) Run(goal Goal) (*Run, error) {
	run, err := search.Goal(goal).Run(&engine.Result{
		Header:  graph.Header{Model: p.Assumptions.Model, Config: p.Assumptions.Config},
		Seconds: p.StepMS / msPerSecond, LowSeconds: p.IntervalMS[0] / msPerSecond, HighSeconds: p.IntervalMS[1] / msPerSecond,
		SamplesPerSecond: p.SamplesPerSecond, TokensPerSecond: p.TokensPerSecond,
	})
	return (*Run)(run), err
}
