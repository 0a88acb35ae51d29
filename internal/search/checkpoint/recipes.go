package checkpoint

import (
	"cmp"
	"slices"
)

const (
	// maxRecipes bounds the combinations of parts that are built for a kind of block.
	maxRecipes = 16
	// leastShare is the part of a block's activations that a module must save to be
	// worth a line in the user's code.
	leastShare = 0.01
)

// findRecipes gives every kind of block its recipes. It builds each part alone,
// combines the parts as if their effects added up, and builds the best combinations,
// since neighbours share tensors.
func findRecipes(problem Problem, blocks []block) error {
	wanted := map[*kind][]recipe{}
	for _, b := range blocks {
		wanted[b.kind] = []recipe{{parts: []string{""}}}
		for _, part := range b.kind.parts {
			wanted[b.kind] = append(wanted[b.kind], recipe{parts: []string{part}})
		}
	}
	if err := measure(problem, blocks, wanted); err != nil {
		return err
	}
	for k := range wanted {
		wanted[k] = slices.DeleteFunc(combine(k.recipes), func(r recipe) bool { return len(r.parts) < 2 })
	}
	return measure(problem, blocks, wanted)
}

// measure moves the wanted recipes to their kinds, with their effects. Blocks of
// one kind are alike, so a single graph tries about as many recipes as there are blocks.
func measure(problem Problem, blocks []block, wanted map[*kind][]recipe) error {
	modules := make([]int, len(blocks))
	// The first block of a stack hides what it costs to keep its input, which a variable
	// holds anyway until the stack returns. So it is tried only if it is the only one.
	first, count := map[*kind]int{}, map[*kind]int{}
	for i, b := range slices.Backward(blocks) {
		modules[i], first[b.kind] = b.module, i
		count[b.kind]++
	}
	for {
		tried := make([]recipe, len(blocks))
		for i, b := range blocks {
			if queue := wanted[b.kind]; len(queue) > 0 && (i != first[b.kind] || count[b.kind] == 1) {
				tried[i], wanted[b.kind] = queue[0], queue[1:]
			}
		}
		paths := pathsOf(blocks, tried)
		if len(paths) == 0 {
			return nil
		}
		replica, err := problem.Replica(paths)
		if err != nil {
			return err
		}
		times, err := replica.Times()
		if err != nil {
			return err
		}
		usages := newLayout(replica, modules, times).usages
		replica.Release()
		for i, u := range usages {
			r, plain := tried[i], blocks[i].plain
			r.nanos = u.nanos
			for pass := range r.saved {
				r.saved[pass] = plain.held[pass] - u.held[pass]
				r.rise[pass] = (u.top[pass] - u.start[pass]) - (plain.top[pass] - plain.start[pass])
			}
			if r.parts != nil && float64(r.saved[backward]) > leastShare*float64(max(plain.held[backward], 0)) {
				blocks[i].kind.recipes = append(blocks[i].kind.recipes, r)
			}
		}
	}
}

func pathsOf(blocks []block, recipes []recipe) (paths []string) {
	for i, b := range blocks {
		paths = append(paths, b.paths(recipes[i])...)
	}
	return paths
}

// combine returns the best sets of parts of which none holds another. singles
// have one part each, with parents before their children.
func combine(singles []recipe) []recipe {
	sets := []recipe{{}}
	for len(singles) > 0 {
		head := singles[0]
		var below, rest []recipe
		for _, r := range singles[1:] {
			if inside(r.parts[0], head.parts[0]) {
				below = append(below, r)
			} else {
				rest = append(rest, r)
			}
		}
		ways := combine(below)
		if head.parts[0] != "" { // the whole block is measured already, and has the highest peak of its own
			ways = append(ways, head)
		}
		var joined []recipe
		for _, a := range sets {
			for _, b := range ways {
				joined = append(joined, recipe{
					parts: slices.Concat(a.parts, b.parts), nanos: a.nanos + b.nanos,
					saved: bytesByPass{backward: a.saved[backward] + b.saved[backward]},
				})
			}
		}
		sets, singles = thinned(efficient(joined)), rest
	}
	return sets
}

// efficient sorts recipes by their time, and keeps those that save more than every faster one.
func efficient(recipes []recipe) []recipe {
	slices.SortStableFunc(recipes, func(a, b recipe) int {
		return cmp.Or(cmp.Compare(a.nanos, b.nanos), cmp.Compare(b.saved[backward], a.saved[backward]))
	})
	kept := recipes[:1]
	for _, r := range recipes[1:] {
		if r.saved[backward] > kept[len(kept)-1].saved[backward] {
			kept = append(kept, r)
		}
	}
	return kept
}

// thinned cuts efficient recipes down to maxRecipes. It drops first the one whose
// loss is the least: the time that the next takes more, times the bytes that the one before saves less.
func thinned(recipes []recipe) []recipe {
	loss := func(i int) float64 {
		return float64(recipes[i+1].nanos-recipes[i].nanos) * float64(recipes[i].saved[backward]-recipes[i-1].saved[backward])
	}
	for len(recipes) > maxRecipes {
		least := 1
		for i := 2; i < len(recipes)-1; i++ {
			if loss(i) < loss(least) {
				least = i
			}
		}
		recipes = slices.Delete(recipes, least, least+1)
	}
	return recipes
}
