package pass

import (
	"cmp"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
)

// Block is one of the repeated layers: what FSDP gathers at once, and what a
// pipeline deals out to its stages.
type Block struct {
	Module            int
	Forward, Backward Span
	Reference         Span // its second forward pass, where DPO runs the policy as its own reference
	Params            []int
}

// TiedModules returns the modules that share p with its owner.
func TiedModules(g *graph.Graph, p graph.Parameter) (modules []int) {
	for _, tie := range p.Ties {
		path := tie[:max(strings.LastIndexByte(tie, '.'), 0)]
		if m := slices.IndexFunc(g.Modules, func(m graph.Module) bool { return m.Path == path }); m >= 0 {
			modules = append(modules, m)
		}
	}
	return modules
}

// Blocks returns the layers in the order in which they run. One whose operators
// mingle with another's, as when it is called twice, is no block.
func (r *Replica) Blocks() []Block {
	owner := r.blockOwners()
	all := make([]Block, len(r.Modules))
	twice, latest := r.Config.Objective == "dpo", graph.None
	for i := range r.Backward.End {
		op := &r.Ops[i]
		if op.Module == graph.None || owner[op.Module] == graph.None {
			continue
		}
		switch b := &all[owner[op.Module]]; {
		case !r.Forward.Has(i):
			b.Backward = b.Backward.with(i)
		case twice && !b.Forward.Empty() && latest >= b.Forward.End: // another block has run since
			b.Reference, latest = b.Reference.with(i), i
		default:
			b.Forward, latest = b.Forward.with(i), i
		}
	}
	for i, p := range r.Parameters {
		if p.Module == graph.None || owner[p.Module] == graph.None || len(p.Ties) > 0 {
			continue
		}
		b := &all[owner[p.Module]]
		b.Module, b.Params = owner[p.Module], append(b.Params, i)
		if r.Ready[i] != graph.None {
			b.Backward = b.Backward.with(r.Ready[i])
		}
	}
	all = slices.DeleteFunc(all, func(b Block) bool { return b.Forward.Empty() || len(b.Params) == 0 })
	slices.SortFunc(all, func(a, b Block) int { return cmp.Compare(a.Forward.First, b.Forward.First) })
	var blocks []Block
	for i, b := range all {
		if i == len(all)-1 || b.Forward.End <= all[i+1].Forward.First {
			blocks = append(blocks, b)
		}
	}
	return blocks
}

// blockOwners returns, for each module, the block that it lies in, or None. A
// block is an outermost numbered module, such as model.layers.3, with weights
// in its submodules. A model that has none, such as a Sequential of linear
// layers, has its numbered layers as blocks.
func (r *Replica) blockOwners() []int {
	inside, own := make([]bool, len(r.Modules)), make([]bool, len(r.Modules))
	for _, p := range r.Parameters {
		if !Sharded(p) || p.Module == graph.None {
			continue
		}
		own[p.Module] = true
		for m := r.Modules[p.Module].Parent; m != graph.None && !inside[m]; m = r.Modules[m].Parent {
			inside[m] = true
		}
	}
	owner := make([]int, len(r.Modules))
	for _, weighted := range [][]bool{inside, own} {
		found := false
		for i, m := range r.Modules {
			owner[i] = graph.None
			name := m.Path[strings.LastIndexByte(m.Path, '.')+1:]
			if m.Parent != graph.None && owner[m.Parent] != graph.None {
				owner[i] = owner[m.Parent]
			} else if weighted[i] && name != "" && strings.Trim(name, "0123456789") == "" {
				owner[i], found = i, true
			}
		}
		if found {
			break
		}
	}
	return owner
}
