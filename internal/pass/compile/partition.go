package compile

import (
	"cmp"
	"math"
	"slices"

	"github.com/stepcast/stepcast/graph"
)

// partitioner chooses what forward saves for a compiled backward pass, and what that
// recomputes. It follows solve_min_cut in torch/_functorch/partitioners.py.
type partitioner struct {
	*compiler
	facts []fact
	net   network
	// copies are the nodes that the choice adds, each to run after its anchor.
	copies []anchored
}

// fact is what the partitioner knows about a node.
type fact struct {
	banned       bool // from being recomputed
	materialised bool // it is written to memory whether or not it is saved
	costly       bool // if it is a weight, saving it is not free
	// unfusible is the first node after it that ends a chain of fusible users in forward.
	unfusible id
	vertex    int32 // its first of two in the network, or 0
	input     int32 // the same, as an input of other regions
	copy      id    // its latest, or 0
	hoisted   id    // its copy in forward, or 0
	anchor    id    // of such a copy
}

type anchored struct{ anchor, node id }

func (c *compiler) partition() {
	if c.lastBackward == graph.None {
		return
	}
	p := &partitioner{compiler: c, facts: make([]fact, len(c.nodes))}
	p.findFloaters()
	p.findBans()
	if !c.g.Config.TorchAtLeast(2, 8) {
		p.priceWeights()
	}
	p.net = newNetwork(len(c.order) / 2)
	for _, user := range c.order {
		if n := &c.nodes[user]; c.inCompiledBackward(n) && !n.floats {
			for _, r := range n.reads {
				if p.negotiable(r.node) {
					p.net.connect(p.exitOf(r.node, n)+1, sink, unbounded)
				}
			}
		}
	}
	p.net.cut()
	p.rewrite()
	c.sweep()
}

func (c *compiler) inCompiledBackward(n *node) bool {
	return n.kind != source && c.segments[n.segment].forward != none
}

func (c *compiler) inForward(n *node) bool {
	return n.kind == source || c.segments[n.segment].phase == graph.Forward
}

// negotiable reports whether a backward segment may either recompute a node or have it saved.
func (p *partitioner) negotiable(n id) bool {
	return n != none && (p.nodes[n].floats || p.inForward(&p.nodes[n]))
}

// findFloaters marks the nodes of backward that depend on no gradient.
func (p *partitioner) findFloaters() {
	for _, i := range p.order {
		n := &p.nodes[i]
		if !p.inCompiledBackward(n) || !n.generated() || n.pinned && n.kind != reduction || n.escapes || n.mutated || p.g.Ops[n.op].Recompute {
			continue
		}
		end := p.segments[p.segments[n.segment].forward].endNode
		n.floats = !slices.ContainsFunc(n.reads, func(r read) bool {
			from := &p.nodes[r.node]
			if from.kind == source {
				return p.g.Storages[from.storage].First != graph.None
			}
			return (!from.floats || from.segment != n.segment) && r.node >= end
		})
	}
}

// findBans bans what is pinned, what leaves its graph, what an unfusible operator of
// backward reads, and a user that lies beyond an unfusible one of the same tensor.
func (p *partitioner) findBans() {
	for i := range p.facts {
		p.facts[i].unfusible = math.MaxInt32
	}
	for _, user := range slices.Backward(p.order) {
		u := &p.nodes[user]
		fusible, forward := u.generated() && !u.opaque, p.inForward(u)
		for _, r := range u.reads {
			if r.node == none {
				continue
			}
			n, f := &p.nodes[r.node], &p.facts[r.node]
			foreign := n.kind != source && p.segments[n.segment].region != p.segments[u.segment].region || forward && n.segment != u.segment
			f.materialised = f.materialised || !fusible || foreign
			f.banned = f.banned || foreign || !fusible && !forward && !n.floats
			switch {
			case !forward || foreign:
			case fusible:
				f.unfusible = min(f.unfusible, p.facts[user].unfusible)
			default:
				f.unfusible = min(f.unfusible, user)
			}
		}
	}
	for _, user := range p.order {
		if u := &p.nodes[user]; u.generated() && p.inForward(u) {
			for _, r := range u.reads {
				if p.nodes[r.node].segment == u.segment && user > p.facts[r.node].unfusible {
					p.facts[user].banned = true
				}
			}
		}
	}
}

// priceWeights has a weight cost its bytes, as before treat_parameters_as_free_to_save. Saving its
// FP8 copy is then cheaper. Under a checkpoint that copy is marked to be recomputed.
func (p *partitioner) priceWeights() {
	checkpointed := map[int]bool{} // by region
	for op, segment := range p.segmentOf {
		if p.g.Ops[op].Recompute {
			checkpointed[p.segments[segment].region] = true
		}
	}
	for _, user := range p.order {
		if u := &p.nodes[user]; u.kind != source && p.segments[u.segment].compiled() && !checkpointed[p.segments[u.segment].region] {
			for _, r := range u.reads {
				if r.node != none {
					p.facts[r.node].costly = true
				}
			}
		}
	}
}

// exitOf returns the vertex through which a user reads a node. To another region than its
// own a node is an input, whose saving that region pays for again.
func (p *partitioner) exitOf(i id, user *node) int32 {
	n, f := &p.nodes[i], &p.facts[i]
	if n.kind == source || p.segments[n.segment].region == p.segments[user.segment].region {
		return p.vertexOf(i)
	}
	if f.input == 0 {
		f.input = p.net.addVertices(2)
		p.net.connect(f.input, f.input+1, n.bytes())
		p.net.supply(f.input)
	}
	return f.input
}

// vertexOf adds a node and its recomputable ancestors to the network. A node is two vertices,
// and the edge between them costs what saving it does.
func (p *partitioner) vertexOf(i id) int32 {
	if p.facts[i].vertex != 0 {
		return p.facts[i].vertex
	}
	n, f := &p.nodes[i], &p.facts[i]
	f.vertex = p.net.addVertices(2)
	weight := n.bytes()
	switch {
	case n.kind == source && p.g.Storages[n.storage].First == graph.None && p.g.Storages[n.storage].Kind == graph.Parameters:
		if !f.costly {
			weight = 0
		}
	case n.generated() && !n.opaque && !n.escapes && !f.materialised:
		weight *= 2 // it would be written as well as read
	}
	p.net.connect(f.vertex, f.vertex+1, weight)
	if !n.generated() || !n.floats && (n.pinned || f.banned) {
		p.net.supply(f.vertex)
		return f.vertex
	}
	for _, r := range n.reads {
		p.net.connect(p.exitOf(r.node, n)+1, f.vertex, unbounded)
	}
	return f.vertex
}

func (p *partitioner) recomputed(i id) bool {
	return int(i) < len(p.facts) && p.facts[i].vertex != 0 && p.net.drains[p.facts[i].vertex]
}

// rewrite has backward read what is saved, and copies of what isn't.
func (p *partitioner) rewrite() {
	for _, i := range p.order { // first, while the floaters still read forward's own nodes
		if v := p.facts[i].vertex; p.nodes[i].floats && v != 0 && !p.net.drains[v] && p.net.drains[v+1] {
			p.hoist(i)
		}
	}
	for _, user := range p.order {
		if n := &p.nodes[user]; p.inCompiledBackward(n) && (!n.floats || p.recomputed(user)) {
			p.redirect(user, user)
		}
	}
	slices.SortStableFunc(p.copies, func(a, b anchored) int { return cmp.Compare(a.anchor, b.anchor) })
	order, next := make([]id, 0, len(p.order)+len(p.copies)), p.copies
	for _, i := range p.order {
		for ; len(next) > 0 && next[0].anchor < i; next = next[1:] {
			order = append(order, next[0].node)
		}
		order = append(order, i)
	}
	p.order = order
}

// redirect changes the reads of a node in backward. Copies go right before the node first.
func (p *partitioner) redirect(user, first id) {
	segment := p.nodes[user].segment
	for j, r := range p.nodes[user].reads {
		if !p.negotiable(r.node) {
			continue
		}
		switch f := &p.facts[r.node]; {
		case p.nodes[r.node].floats && !p.recomputed(r.node):
			r.node = f.hoisted
		case p.nodes[r.node].floats || !p.recomputed(r.node):
		case f.copy != 0 && p.nodes[f.copy].segment == segment:
			r.node = f.copy
		default:
			f.copy = p.duplicate(r.node, segment)
			p.redirect(f.copy, first)
			p.copies, r.node = append(p.copies, anchored{first - 1, f.copy}), f.copy
		}
		p.nodes[user].reads[j] = r
	}
}

func (p *partitioner) duplicate(i id, segment int32) id {
	n := p.nodes[i]
	n.segment, n.floats, n.escapes, n.storage, n.hold = segment, false, false, none, none
	n.reads = append(p.newReads(len(n.reads)), n.reads...)
	return p.add(n)
}

// hoist returns a floater's copy in forward, which runs as early as it can.
func (p *partitioner) hoist(i id) id {
	f := &p.facts[i]
	if f.hoisted != 0 {
		return f.hoisted
	}
	home := p.segments[p.nodes[i].segment].forward
	f.hoisted, f.anchor = p.duplicate(i, home), p.segments[home].firstNode-1
	for j, r := range p.nodes[f.hoisted].reads {
		switch {
		case p.nodes[r.node].floats:
			p.nodes[f.hoisted].reads[j].node = p.hoist(r.node)
			f.anchor = max(f.anchor, p.facts[r.node].anchor)
		case p.nodes[r.node].kind != source:
			f.anchor = max(f.anchor, r.node)
		}
	}
	p.copies = append(p.copies, anchored{f.anchor, f.hoisted})
	return f.hoisted
}
