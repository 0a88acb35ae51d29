package search

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/search/variant"
)

// Offer is the model on one kind of GPU.
type Offer struct {
	Subject
	Name      string  // as the flag --gpu takes it
	Price     float64 // of one GPU for an hour, or 0 without a price list
	Available int
}

// Market is a search above [Subject.Plan]: over kinds of GPU, their number, and options.
type Market struct {
	Offers                 []Offer
	Axes                   []variant.Axis
	DeadlineHours, MaxCost float64 // 0 for no limit
	Progress               func(done, total int)
}

// site is a number of GPUs of one kind.
type site struct {
	Offer
	gpus int
}

// Priced reports whether the offers come from a price list.
func (m Market) Priced() bool { return m.Offers[0].Price > 0 }

// Check is [Goal.Check] for a plan in this market.
func (m Market) Check(config graph.Config, goal Goal) error {
	bad := func(v float64) bool { return !(v >= 0 && v <= 1e18) }
	var fault string
	switch length := goal.Tokens + goal.Samples; {
	case bad(m.DeadlineHours) || bad(m.MaxCost) || slices.ContainsFunc(m.Offers, func(o Offer) bool { return bad(o.Price) || o.Available < 0 }):
		fault = "its numbers must be positive, and at most 1e18"
	case slices.ContainsFunc(m.Offers, func(o Offer) bool { return (o.Price > 0) != m.Priced() }):
		fault = "give a price for every GPU, or for none"
	case goal.Price > 0 && m.Priced():
		fault = "give --price or --prices, not both"
	case goal.Price > 0 && len(m.Offers) > 1:
		fault = "one --price can't cover several kinds of GPU; give --prices"
	case m.Priced() && length == 0:
		fault = "--prices needs the run's length; give --tokens or --samples"
	case m.DeadlineHours > 0 && length == 0:
		fault = "--deadline needs the run's length; give --tokens or --samples"
	case m.MaxCost > 0 && !m.Priced() && goal.Price == 0:
		fault = "--max-cost needs --prices or --price"
	case m.Priced() && goal.GlobalBatch == 0 && config.Mesh == "" && goal.GPUs <= maxGPUs:
		goal.GPUs = min(goal.GPUs, 1) // runs of one length compare by their cost, whatever their batches
		fallthrough
	default:
		return goal.Check(config)
	}
	return fmt.Errorf("%w: %s", ErrGoal, fault)
}

// sites returns each number of GPUs to try, from the cheapest offer that has that many.
func (m Market) sites(config graph.Config, goal Goal) (sites []site) {
	fixed := goal.GPUs
	if config.Mesh != "" || !m.Priced() {
		fixed = cmp.Or(fixed, config.Degrees().GPUs())
	}
	for _, offer := range m.Offers {
		offer.bounds = &knownBounds{}
		for gpus := cmp.Or(fixed, 1); gpus <= min(offer.Available, maxGPUs) || !m.Priced(); gpus *= 2 {
			i := slices.IndexFunc(sites, func(s site) bool { return s.gpus == gpus && s.Engine.GPU.Name == offer.Engine.GPU.Name })
			if i < 0 {
				sites = append(sites, site{offer, gpus})
			} else if offer.Price < sites[i].Price {
				sites[i].Offer = offer
			}
			if fixed > 0 {
				break
			}
		}
	}
	return sites
}

// Plan plans each site with each combination of the axes. With prices it keeps the best
// choice of each site, and else all. config must be canonical, and goal checked.
func (m Market) Plan(config graph.Config, goal Goal) (*Plan, error) {
	sites := m.sites(config, goal)
	if len(sites) == 0 {
		return nil, fmt.Errorf("%w: the price list has no kind of GPU with %d available", ErrGoal, max(goal.GPUs, config.Degrees().GPUs()))
	}
	type found struct {
		site
		plan *Plan
		err  error
	}
	all, done := &Plan{}, 0
	var failed []found
	for f := range Map(slices.Values(sites), func(s site) found {
		plan, err := m.planSite(s, config, goal)
		return found{s, plan, err}
	}) {
		if done++; m.Progress != nil {
			m.Progress(done, len(sites))
		}
		if f.err != nil {
			failed = append(failed, f)
		} else {
			all.merge(f.plan)
		}
	}
	if len(failed) == len(sites) {
		return nil, failed[0].err
	}
	for _, f := range failed {
		all.Skipped = append(all.Skipped, Skip{f.Engine.GPU.Name, f.gpus, f.err.Error()})
	}
	m.rank(all)
	return all, nil
}

// Skip is a number of GPUs of one kind on which the step, or a value to try, can't run.
type Skip struct {
	GPU    string
	GPUs   int
	Reason string
}

// merge adds the choices of another plan that say something new. The largest batches
// stay those of the plan with the fastest choice.
func (p *Plan) merge(other *Plan) {
	p.Predicted, p.Considered = p.Predicted+other.Predicted, p.Considered+other.Considered
	p.Skipped = append(p.Skipped, other.Skipped...)
	if len(p.Choices) == 0 || len(other.Choices) > 0 && faster(other.Choices[0], slices.MinFunc(p.Choices, faster)) < 0 {
		p.LargestBatch = other.LargestBatch
	}
	old := p.Choices
	for _, c := range other.Choices {
		if !slices.ContainsFunc(old, func(o Choice) bool { return o.GPU.Name == c.GPU.Name && faster(o, c) == 0 }) {
			p.Choices = append(p.Choices, c)
		}
	}
	if s := other.Smallest; s.Result != nil && (p.Smallest.Result == nil || fullness(s) < fullness(p.Smallest)) {
		p.Smallest = s
	}
	if len(p.Choices) > 0 {
		p.Smallest = Outcome{}
	}
}

func fullness(o Outcome) float64 { return float64(o.Memory.PeakBytes) / float64(o.GPU.MemoryBytes) }

// planSite returns the plans of the combinations that are worth one, merged.
func (m Market) planSite(s site, config graph.Config, goal Goal) (*Plan, error) {
	if s.bestOnly = m.Priced(); m.Priced() {
		goal.GPUs, goal.Price = s.gpus, s.Price
	}
	all := &Plan{}
	var refused []refusal
	planned, combinations := false, variant.Combine(config, m.Axes)
	for open := combinations; len(open) > 0; {
		c := open[0]
		open = open[1:]
		plan, err := s.planChecked(c, goal)
		if err != nil {
			refused = append(refused, refusal{c, err})
			continue
		}
		for i := range plan.Choices {
			plan.Choices[i].Flags = m.flags(s, plan.Choices[i].Flags, config, c)
		}
		if all.merge(plan); !planned && len(open) >= exhaustiveCombinations {
			open = m.contenders(s, open, plan)
		}
		planned = true
	}
	if !planned {
		return nil, refused[0].err
	}
	all.Skipped = m.untried(s, len(combinations), refused)
	slices.SortStableFunc(all.Choices, faster)
	if m.Priced() {
		all.Choices, all.LargestBatch = all.Choices[:min(len(all.Choices), 1)], nil
	}
	return all, nil
}

// refusal is a combination that has no plan.
type refusal struct {
	config graph.Config
	err    error
}

// untried names the values of the axes that were refused in every combination.
func (m Market) untried(s site, combinations int, refused []refusal) (skipped []Skip) {
	for _, axis := range m.Axes {
		count := map[string]int{}
		for _, r := range refused {
			value := r.config.Get(axis.Key)
			if count[value]++; count[value] == combinations/len(axis.Values) {
				skipped = append(skipped, Skip{s.Engine.GPU.Name, s.gpus, fmt.Sprintf("%s %s can't be tried: %v", axis.Key, cmp.Or(value, "unset"), r.err)})
			}
		}
	}
	return skipped
}

// planChecked refuses a combination that contradicts the goal, as a tried mesh may.
func (s site) planChecked(config graph.Config, goal Goal) (*Plan, error) {
	if err := (Market{Offers: []Offer{s.Offer}}).Check(config, Goal{GPUs: goal.GPUs, GlobalBatch: goal.GlobalBatch, Tokens: goal.Tokens, Samples: goal.Samples}); err != nil {
		return nil, err
	}
	if err := s.ended(); err != nil {
		return nil, err
	}
	return s.Plan(config, goal)
}

// exhaustiveCombinations is how many combinations all get a plan of their own.
const exhaustiveCombinations = 8

// contenders predicts each combination at the batch, mesh and checkpoints that are best
// for the first. It drops those that another beats there in both time and memory.
func (m Market) contenders(s site, open []graph.Config, first *Plan) (kept []graph.Config) {
	best := first.Smallest
	if len(first.Choices) > 0 {
		best = first.Choices[0].Outcome
	}
	layout := best.Config.Filter(func(o graph.Option) bool { return slices.Contains(Searched(), o.Key) || o.Key == "ac_modules" })
	type probe struct {
		config  graph.Config
		seconds float64 // for one sample
		bytes   int64
		err     error
	}
	probes := slices.Collect(Map(slices.Values(open), func(c graph.Config) probe {
		there := c.Over(layout)
		if there.AC == auto {
			there.AC, there.ACModules = layout.AC, layout.ACModules
		}
		t, err := s.Try(there)
		if err != nil {
			return probe{config: c, err: err}
		}
		defer t.Release()
		seconds, err := t.Seconds()
		return probe{c, 1 / t.SamplesPerSecond(seconds), t.Memory.PeakBytes, err}
	}))
	probes = slices.Insert(probes, 0, probe{seconds: 1 / best.SamplesPerSecond, bytes: best.Memory.PeakBytes})
	for i, p := range probes[1:] {
		beaten := false
		for j, other := range probes {
			tie := other.seconds == p.seconds && other.bytes == p.bytes
			beaten = beaten || other.err == nil && other.seconds <= p.seconds && other.bytes <= p.bytes && (!tie || j <= i)
		}
		if p.err != nil || !beaten { // one that is refused there may suit another mesh
			kept = append(kept, p.config)
		}
	}
	return kept
}

// Searched returns the options that every plan searches, unless they are set.
func Searched() []string { return []string{"batch", "ac", "accumulate", "mesh"} }

// flags adds to a choice's flags the GPU, and the options in which tried differs from given.
func (m Market) flags(s site, chosen string, given, tried graph.Config) string {
	words := []string{chosen}
	if m.Priced() || len(m.Offers) > 1 {
		words = []string{"--gpu", s.Name, chosen}
	}
	for _, o := range graph.Options() {
		flag, value := "--"+strings.ReplaceAll(o.Key, "_", "-"), tried.Get(o.Key)
		switch {
		case value == cmp.Or(given.Get(o.Key), o.Default) || value == "" && given.Get(o.Key) == "" || strings.Contains(chosen, flag+" "):
		case o.Placeholder != "":
			words = append(words, flag, value)
		case value == "true":
			words = append(words, flag)
		default:
			words = append(words, flag+"="+cmp.Or(value, "false"))
		}
	}
	return strings.Join(words, " ")
}

// rank orders the choices, marks them, and sets apart those beyond the limits.
func (m Market) rank(p *Plan) {
	hours := func(a, b Choice) int {
		return cmp.Or(cmp.Compare(a.Run.Hours, b.Run.Hours), cmp.Compare(a.Run.Cost, b.Run.Cost))
	}
	cost := func(a, b Choice) int { return cmp.Or(cmp.Compare(a.Run.Cost, b.Run.Cost), hours(a, b)) }
	// figure is what the order goes by, with its interval.
	figure := func(c Choice) (float64, [2]float64) {
		perSample := 1 / (c.SamplesPerSecond * c.Seconds)
		return c.Seconds * perSample, [2]float64{c.LowSeconds * perSample, c.HighSeconds * perSample}
	}
	if !m.Priced() {
		p.sortBySpeed()
	} else {
		slices.SortStableFunc(p.Choices, hours)
		for i := range p.Choices {
			p.Choices[i].Frontier = !slices.ContainsFunc(p.Choices[:i], func(c Choice) bool { return c.Run.Cost <= p.Choices[i].Run.Cost })
		}
		if m.MaxCost == 0 || m.DeadlineHours > 0 {
			slices.SortStableFunc(p.Choices, cost)
			figure = func(c Choice) (float64, [2]float64) { return c.Run.Cost, *c.Run.IntervalCost }
		}
	}
	beyond := func(c Choice) bool {
		return m.DeadlineHours > 0 && c.Run.Hours > m.DeadlineHours || m.MaxCost > 0 && c.Run.Cost > m.MaxCost
	}
	p.Beyond = slices.DeleteFunc(slices.Clone(p.Choices), func(c Choice) bool { return !beyond(c) })
	p.Choices = slices.DeleteFunc(p.Choices, beyond)
	for i := 1; i < len(p.Choices); i++ {
		lead, aroundLead := figure(p.Choices[0])
		other, aroundOther := figure(p.Choices[i])
		p.Choices[i].WithinNoise = other <= aroundLead[1] || aroundOther[0] <= lead
	}
}
