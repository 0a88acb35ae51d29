package search

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
	"github.com/stepcast/stepcast/internal/framework"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/pipeline"
)

// leastContextTokens is the least of each sample that a searched cp leaves a rank.
const leastContextTokens = 4096

// candidate is a configuration, with lower bounds on its time for one sample, and on its memory.
// They come from a smaller replica, until [planner.refine] has built its own.
type candidate struct {
	config, full graph.Config // as it is asked for, and with its defaults
	seconds      float64
	bytes        int64
	refined      bool
}

func (c *candidate) bound(least func(graph.Config) (float64, int64)) {
	c.seconds, c.bytes = least(c.full)
	if c.seconds /= samplesOf(c.config); c.config.Lengths != "" { // the graph is the worst batch's, and bounds no typical one
		c.seconds = 0
	}
}

// family is the steps whose replicas differ only in batch and checkpoints.
type family struct {
	tp, cp, ep  int
	halfWeights bool
}

// candidates returns every mesh and micro-batch that makes up the global batch, with each kind
// of checkpointing in turn. Meshes that the model refuses are left out.
func (p planner) candidates(kinds []string) (all []*candidate, layers int, err error) {
	gpus, global := cmp.Or(p.goal.GPUs, p.config.Degrees().GPUs()), p.goal.GlobalBatch
	given := p.config.Degrees()
	whole, least, err := atLeastBatch(cmp.Or(p.config.Batch, global, maxBatch), func(batch int) (*engine.Outline, error) {
		return p.outlineOf(p.on(given, batch, kinds[len(kinds)-1]))
	})
	if err != nil {
		return nil, 0, err
	}
	base, err := p.Model.Resolve(p.on(given, least, kinds[0]))
	if err != nil {
		return nil, 0, err
	}
	layers, least = whole.Layers(), max(least, p.config.Batch)
	meshes := p.layouts(gpus, layers, base)
	smallest := p.smallestOutlines(meshes, least, kinds, base)
	var refusal, ruledOut error
	suited := false
	for _, mesh := range meshes {
		outlines := smallest[familyOf(p.on(mesh, least, "").Over(base))]
		if _, err := p.Model.Resolve(p.on(mesh, least, kinds[0])); outlines == nil || err != nil {
			ruledOut = cmp.Or(ruledOut, err)
			continue
		}
		suited = true
		for _, batch := range p.microBatches(mesh, least) {
			for i, ac := range kinds {
				c := &candidate{config: p.on(mesh, batch, ac)}
				if global > 0 {
					c.config.Accumulate = global / mesh.Replicas() / batch
				}
				c.full = c.config.Over(base)
				if err := pipeline.Check(c.full, layers); err != nil {
					refusal = err
					break
				}
				c.bound(outlines[i].LeastOfLarger)
				all = append(all, c)
			}
		}
	}
	switch {
	case len(all) > 0:
		return all, layers, nil
	case refusal != nil && p.config.Mesh != "":
		return nil, 0, refusal
	case !suited && ruledOut != nil:
		return nil, 0, fmt.Errorf("no mesh of %d GPUs suits the model and its options; %w", gpus, ruledOut)
	case global == 0:
		return nil, 0, fmt.Errorf("no mesh of %d GPUs suits the model", gpus)
	}
	return nil, 0, fmt.Errorf("no mesh of %d GPUs that suits the model divides a global batch of %d into whole micro-batches; try a multiple of %d",
		gpus, global, gpus*least)
}

func familyOf(c graph.Config) family {
	mesh := c.Degrees()
	return family{mesh.TP, mesh.CP, mesh.EP, c.HalfWeights()}
}

// smallestOutlines returns each family's outlines at the least batch, one for each kind of
// checkpointing. A family that the model refuses has none.
func (p planner) smallestOutlines(meshes []graph.Mesh, batch int, kinds []string, base graph.Config) map[family][]*engine.Outline {
	found := map[family][]*engine.Outline{}
	var firsts []graph.Mesh
	for _, mesh := range meshes {
		c := p.on(mesh, batch, kinds[0])
		if _, seen := found[familyOf(c.Over(base))]; seen {
			continue
		}
		if _, err := p.Model.Resolve(c); err == nil {
			found[familyOf(c.Over(base))], firsts = nil, append(firsts, mesh)
		}
	}
	i := 0
	for outlines := range Map(slices.Values(firsts), func(mesh graph.Mesh) (outlines []*engine.Outline) {
		for _, ac := range kinds {
			o, err := p.outlineOf(p.on(mesh, batch, ac))
			if err != nil {
				return nil
			}
			outlines = append(outlines, o)
		}
		return outlines
	}) {
		found[familyOf(p.on(firsts[i], batch, "").Over(base))] = outlines
		i++
	}
	return found
}

// refine gives candidates the bounds of their own replicas.
func (p planner) refine(some []*candidate) {
	for range Map(slices.Values(some), func(c *candidate) bool { //nolint:revive // each call changes its candidate
		if o, err := p.outlineOf(c.config); err != nil {
			c.seconds, c.bytes = math.Inf(1), math.MaxInt64
		} else {
			c.bound(o.Least)
		}
		c.refined = true
		return true
	}) {
	}
}

// microBatches returns those that make up the global batch on a mesh, if the goal has one.
func (p planner) microBatches(mesh graph.Mesh, least int) []int {
	switch global := p.goal.GlobalBatch; {
	case global == 0 && mesh.PP > max(p.config.Accumulate, 1), global%mesh.Replicas() != 0:
		return nil
	case global == 0:
		return p.freeBatches(mesh, least)
	default:
		return slices.DeleteFunc(divisors(global/mesh.Replicas()), func(batch int) bool {
			return batch < least || p.config.Batch > 0 && batch != p.config.Batch
		})
	}
}

// bounds are what a replica needs on any mesh.
type bounds struct {
	outline *engine.Outline
	err     error
}

func (p planner) outlineOf(c graph.Config) (*engine.Outline, error) {
	b := p.bounds.get(pass.ReplicaKey(c.Over(framework.Of(c).Defaults)), func() (b bounds) {
		c.Optimizer, c.ClipGrad = "none", false // no bound reads the update
		replica, err := p.replica(c, false)
		if err != nil {
			return bounds{err: err}
		}
		defer replica.Release()
		b.outline, b.err = replica.Outline()
		return b
	})
	return b.outline, b.err
}

// on returns the step on a mesh, without its micro-steps, and without the options of axes that it lacks.
func (p planner) on(mesh graph.Mesh, batch int, ac string) graph.Config {
	c := p.with(ac, batch)
	if c.Mesh = mesh.String(); mesh.PP == 1 {
		c.Schedule, c.VirtualStages = "", 0
	}
	if mesh.TP == 1 {
		c.SequenceParallel, c.TPOverlap = false, false
	}
	if mesh.Contexts() == 1 {
		c.CPComm = ""
	}
	return c
}

// layouts returns the meshes of some GPUs for a model of some layers. Tensor parallelism
// stays inside a node, since every layer waits for it.
func (p planner) layouts(gpus, layers int, base graph.Config) (meshes []graph.Mesh) {
	if p.config.Mesh != "" {
		return []graph.Mesh{p.config.Degrees()}
	}
	base.Mesh = graph.Mesh{DP: gpus}.String()
	node, allAxes := engine.NodeSize(base, p.Engine.GPU), framework.Of(base).AllAxes
	contexts, experts := []int{0}, []int{0}
	for _, degree := range divisors(gpus)[1:] {
		if !allAxes {
			break
		}
		if base.Seq/degree >= leastContextTokens {
			contexts = append(contexts, degree)
		}
		if _, err := p.outlineOf(p.on(graph.Mesh{DP: gpus, EP: degree}, 1, "none")); err == nil {
			experts = append(experts, degree)
		}
	}
	for _, tp := range divisors(gpus) {
		for _, pp := range divisors(gpus / tp) {
			if gpus > node && node%tp != 0 || pp > layers || p.Runs != nil && !p.Runs(graph.Mesh{TP: tp, PP: pp}) {
				continue
			}
			for _, cp := range contexts {
				replicas := gpus / tp / pp / max(cp, 1)
				if replicas*tp*pp*max(cp, 1) != gpus {
					continue
				}
				for _, fsdp := range divisors(replicas) {
					for _, ep := range experts {
						if gpus/pp%max(ep, 1) == 0 {
							meshes = append(meshes, graph.Mesh{DP: replicas / fsdp, FSDP: fsdp, TP: tp, PP: pp, CP: cp, EP: ep})
						}
					}
				}
			}
		}
	}
	return meshes
}

func divisors(n int) []int {
	var low, high []int
	for d := 1; d*d <= n; d++ {
		if n%d == 0 {
			low, high = append(low, d), append(high, n/d)
		}
	}
	slices.Reverse(high)
	return slices.Compact(append(low, high...))
}
