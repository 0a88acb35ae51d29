package nn

import (
	"strings"

	"github.com/stepcast/stepcast/graph"
)

// selection is the results that a region keeps under torchtitan's selective checkpointing
// (distributed/activation_checkpoint.py): attention's, every second matmul's, FP8's amax, and
// those of the collectives that split a tensor. The recomputation takes them in turn.
type selection struct {
	kept     [][]*Tensor
	taken    int
	products [2]int // counted in forward, and in the recomputation
}

// selects reports whether the region keeps the results of the open call.
func (o *op) selects() bool {
	r := o.s.region
	if r == nil || r.selection == nil || o.s.stopped {
		return false
	}
	switch name := o.call.Name; name {
	case "mm", "_scaled_mm":
		count := &r.selection.products[0]
		if r.replay {
			count = &r.selection.products[1]
		}
		*count++
		return *count%2 == 1
	case "max", "c10d::reduce_scatter", "c10d::all_to_all":
		return true
	case "_scaled_dot_product_cudnn_attention": // on the list since December 2025
		return o.s.Config().TorchAtLeast(2, 10)
	default:
		return strings.Contains(name, "attention") || strings.Contains(name, "_attn")
	}
}

// selected dispatches the call in forward, and hands out the same results in the recomputation.
func (o *op) selected(results ...graph.Tensor) []*Tensor {
	c := o.s.region.selection
	if !o.s.region.replay {
		c.kept = append(c.kept, o.dispatchAll(results))
		return c.kept[len(c.kept)-1]
	}
	Keep(o.uses...)
	made := make([]*Tensor, len(results))
	for i, t := range c.kept[c.taken] {
		if t != nil {
			made[i] = t.detached()
		}
	}
	c.taken++
	Keep(made...)
	return made
}

// hold keeps in memory the results that no recomputation has taken.
func (c *selection) hold() {
	for i := 0; c != nil && c.taken+i < len(c.kept); i++ {
		Keep(c.kept[c.taken+i]...)
	}
}
