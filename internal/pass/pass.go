// Package pass holds what the passes over a finished graph share: the program that
// they hand on, a replica taken apart, and a checker. The packages below it are the
// passes and their tools, and package engine has the passes' order.
// A pass needs only a graph, so it serves traced models too.
package pass

import (
	"fmt"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/spare"
)

// Program is a step on its way through the passes. A pass replaces or fills in the
// fields, and never changes a graph that it was given: others may share that.
type Program struct {
	// Graph is the step of one replica. Its Config has all the options, those that
	// the passes have yet to carry out among them.
	Graph *graph.Graph
	// Replica and Parts are Graph taken apart and dealt out to the stages of a
	// pipeline. They stay nil where one GPU runs Graph as it is.
	Replica *Replica
	Parts   []Part
	// Stages are what the ranks run, and share one table of calls and of modules. All
	// ranks of a pipeline stage run the same operators, so one graph stands for them,
	// and the work doesn't grow with the number of GPUs.
	Stages []Stage
	// Warnings say what the passes assume.
	Warnings []string
}

// Release ends the use of the stages, so that the next program can have their lists.
func (p *Program) Release() {
	if p.Replica != nil { // else the one stage is Graph
		for _, s := range p.Stages {
			spare.Graph(s.Graph)
			for _, room := range s.Edges {
				spare.Edges.Put(room)
			}
		}
	}
	p.Stages = nil
}

// Warn adds a warning.
func (p *Program) Warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// NeedEdges returns the error of a pass that can't carry an option out on a graph
// without values, or nil if g has them.
func NeedEdges(g *graph.Graph, option string) error {
	if len(g.Values) > 0 {
		return nil
	}
	return fmt.Errorf("%s needs to know which tensors flow between the operators, which a graph file of version 1 doesn't say; "+
		"make a new one with stepcast graph or stepcast trace", option)
}

// Part is one pipeline stage's share of a [Replica].
type Part struct {
	Stage             int
	Forward, Backward Span
	Blocks            []Block
	Loose             []int       // parameters and buffers outside the blocks
	Copies            map[int]int // by tied parameter, how many stages hold it, if several
	In, Out           []Sent      // what it receives and sends in forward
	// Cuts part an interleaved rank's layers into chunks. Its layers lie side by side in the
	// replica, and stand for as many that lie apart. Between chunks it sends Hidden.
	Cuts   []Cut
	Hidden []Sent
}

// Cut is where one chunk of layers meets the next: Forward is the later chunk's first
// operator in forward, and Backward the earlier chunk's first in backward.
type Cut struct{ Forward, Backward int }

// Sent is a tensor that crosses from one stage to the next.
type Sent struct {
	Tensor  graph.Tensor
	Storage int // of the replica, or None if its graph has no edges
}

// Stage is the step of the fullest rank of one pipeline stage, with no waits for
// the other stages: its micro-steps in a row, and then the update. Its memory has
// the activations that the schedule keeps in flight.
type Stage struct {
	*graph.Graph
	// MicroSteps and Overhead are nil where one GPU runs the replica's graph as it is.
	MicroSteps []MicroStep
	// Overhead marks the operators that only a mesh needs: collectives, and the
	// copies and events around them. Their edges name storages, in no set order.
	Overhead []bool
	// Edges are the lists in which the operators' inputs and outputs lie.
	Edges [][]int
	// Cuts are the operators at which a micro-step's passes go on to another chunk, in order.
	Cuts []int
	// Reduced, unless it is 0, ends the reduction of the gradients, which follows the last
	// micro-step. The operators before the first one then gather the weights. The pipeline's
	// schedule decides how much of both is hidden.
	Reduced int
	Tied    bool // it shares a trained weight with another stage
	// HostBytes is what offloading keeps in the host's memory.
	HostBytes int64
}

// MicroStep stands for Count micro-steps in a row that run the same operators:
// forward from Forward up to Backward, and backward from there up to End.
type MicroStep struct{ Forward, Backward, End, Count int }

// The streams of a rank.
const (
	ComputeStream = iota
	// ShardStream has FSDP's all-gathers and reduce-scatters. PyTorch gives each
	// kind a stream, but they share a communicator, and so take turns.
	ShardStream
	ReplicaStream // all-reduces of gradients
	CopyStream    // FSDP's copies into the all-gather's buffer
	OffloadStream // copies of activations to and from the host
	// LayerStream has the collectives that a layer's own kernels run beside.
	LayerStream
	SendStream // an interleaved pipeline's sends
)

var streamNames = [...]string{
	ComputeStream: "compute", ShardStream: "all-gather and reduce-scatter", ReplicaStream: "all-reduce", CopyStream: "all-gather copy-in",
	OffloadStream: "offload", LayerStream: "tp and cp", SendStream: "pipeline sends",
}

// StreamName says what runs on a stream of a [Stage].
func StreamName(stream int) string {
	if stream < len(streamNames) {
		return streamNames[stream]
	}
	return fmt.Sprintf("stream %d", stream)
}
