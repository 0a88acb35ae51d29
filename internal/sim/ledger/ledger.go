// Package ledger adds up the device memory that is live at each operator of a step.
package ledger

import (
	"slices"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/pass/spare"
)

const (
	// allocatorBlockBytes is what PyTorch's caching allocator rounds every request
	// up to (kMinBlockSize).
	allocatorBlockBytes = 512

	// PyTorch takes a workspace from its allocator for each cuBLAS handle and
	// stream, and keeps it (parseChosenWorkspaceSize in CublasHandlePool.cpp).
	blasWorkspaceHopperBytes = 32 << 20
	blasWorkspaceOlderBytes  = 2*4096<<10 + 8*16<<10
	hopperSM                 = 90

	// maxWorkspaceBytes keeps the sums from overflowing.
	maxWorkspaceBytes = 1 << 60
)

// Ledger is the memory of one rank's step.
type Ledger struct {
	*graph.Graph
	// StandingBytes is what libraries hold all the time beside the graph's storages.
	StandingBytes int64
	// BLASUsers are the operators that first take a cuBLAS workspace, of which those bytes consist.
	BLASUsers []int
	// Vocabulary, if not 0, tells the [Logits] from other activations.
	Vocabulary int

	calls []timing.Call
}

// New returns the ledger of g on a GPU. calls are g's, described.
func New(g *graph.Graph, calls []timing.Call, spec gpu.Spec) Ledger {
	l := Ledger{Graph: g, calls: calls}
	if !spec.IsCPU() {
		each := int64(blasWorkspaceOlderBytes)
		if spec.SM >= hopperSM {
			each = blasWorkspaceHopperBytes
		}
		l.BLASUsers = l.blasUsers()
		l.StandingBytes = each * int64(len(l.BLASUsers))
	}
	return l
}

// Rounded returns what the allocator counts for a request.
func Rounded(bytes int64) int64 {
	return (bytes + allocatorBlockBytes - 1) &^ (allocatorBlockBytes - 1)
}

// Workspace returns the memory that an operator holds only while it runs: what the
// graph states, and what its CUDA kernels take.
func (l *Ledger) Workspace(op int) int64 {
	bytes := Rounded(l.Ops[op].WorkspaceBytes)
	if own := l.calls[l.Ops[op].Call].Kernel.WorkspaceBytes; own > 0 && l.Target.Device == graph.CUDA {
		bytes += Rounded(int64(min(own, maxWorkspaceBytes)))
	}
	return bytes
}

// Lifetime returns the first and last operator during which s is live.
func (l *Ledger) Lifetime(s *graph.Storage) (first, last int) {
	if s.Last == graph.None {
		return max(s.First, 0), len(l.Ops) - 1
	}
	return max(s.First, 0), s.Last
}

// Peak is the memory at a step's fullest moment.
type Peak struct {
	Held
	Op int // the first during which it is reached
}

// During returns the memory of the storages and the workspace during each operator. The
// caller may hand the list to [spare.Bytes].
func (l Ledger) During() []int64 {
	during := spare.Bytes.Zeros(len(l.Ops) + 1)
	for i := range l.Storages {
		first, last := l.Lifetime(&l.Storages[i])
		during[first] += Rounded(l.Storages[i].Bytes)
		during[last+1] -= Rounded(l.Storages[i].Bytes)
	}
	var live int64
	for i := range l.Ops {
		live += during[i]
		during[i] = live + l.Workspace(i)
	}
	return during[:len(l.Ops)]
}

// Peak finds the operator during which the most bytes are live.
func (l Ledger) Peak() (p Peak) {
	during := l.During()
	p.Op = slices.Index(during, slices.Max(during))
	spare.Bytes.Put(during)
	p.Held[index(graph.Other)] = l.StandingBytes + l.Workspace(p.Op)
	for i := range l.Storages {
		s := &l.Storages[i]
		if first, last := l.Lifetime(s); first <= p.Op && p.Op <= last {
			p.Held[index(l.KindOf(s))] += Rounded(s.Bytes)
		}
	}
	return p
}

// ByOperator returns the memory in use during each operator.
func (l Ledger) ByOperator() []Held {
	other := index(graph.Other)
	held := make([]Held, len(l.Ops)+1)
	held[0][other] = l.StandingBytes
	for i := range l.Storages {
		s := &l.Storages[i]
		first, last := l.Lifetime(s)
		kind := index(l.KindOf(s))
		held[first][kind] += Rounded(s.Bytes)
		held[last+1][kind] -= Rounded(s.Bytes)
	}
	for i := range l.Ops {
		for kind, bytes := range held[i] {
			held[i+1][kind] += bytes
		}
		held[i][other] += l.Workspace(i)
	}
	return held[:len(l.Ops)]
}

// Before returns the memory of the storages before each operator, and at the end of the step.
func (l Ledger) Before() []int64 {
	before := make([]int64, len(l.Ops)+1)
	for i := range l.Storages {
		s := &l.Storages[i]
		_, last := l.Lifetime(s)
		before[s.First+1] += Rounded(s.Bytes)
		before[last+1] -= Rounded(s.Bytes)
	}
	for i := range l.Ops {
		before[i+1] += before[i]
	}
	return before
}

// blasUsers returns the first matmul of each thread and stream. Each thread has its own
// handle, and autograd runs the backward pass on a thread of its own, so training usually
// holds two workspaces.
func (l Ledger) blasUsers() (ops []int) {
	type user struct {
		backward bool
		stream   int
	}
	var users []user
	for i := range l.Ops {
		op := &l.Ops[i]
		if l.calls[op.Call].Kernel.Matmul == nil {
			continue
		}
		if u := (user{op.Phase == graph.Backward, op.Stream}); !slices.Contains(users, u) {
			users, ops = append(users, u), append(ops, i)
		}
	}
	return ops
}
