package pass

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/framework"
)

// Span is the operators from First up to, but without, End.
type Span struct{ First, End int }

// Has reports whether op lies in s.
func (s Span) Has(op int) bool { return s.First <= op && op < s.End }

// Len returns the number of operators.
func (s Span) Len() int { return s.End - s.First }

// Empty reports whether s has no operator.
func (s Span) Empty() bool { return s.End <= s.First }

// with returns the least span that has s and op.
func (s Span) with(op int) Span {
	if s.Empty() {
		return Span{op, op + 1}
	}
	return Span{min(s.First, op), max(s.End, op+1)}
}

// Replica is a finished graph, taken apart into its first micro-step and what
// follows its last.
type Replica struct {
	*graph.Graph
	Forward, Backward, Update Span
	// Ready is, for each parameter, the operator of backward after which its
	// gradient is complete, or None.
	Ready []int
	// OfParameter marks the storages of parameters, buffers and gradients, which
	// a rank lays out anew.
	OfParameter []bool
}

var errShape = errors.New("accumulate and mesh need a step of one forward pass, at most one backward pass, and then the optimizer, all on one stream")

// NewReplica takes a valid graph apart.
func NewReplica(g *graph.Graph) (*Replica, error) {
	var passes []Span // of backward
	for i := range g.Ops {
		op := &g.Ops[i]
		switch last := len(passes) - 1; {
		case op.Stream != 0 || len(op.Waits) > 0:
			return nil, errShape
		case op.Phase != graph.Backward:
		case last >= 0 && passes[last].End == i:
			passes[last].End++
		default:
			passes = append(passes, Span{i, i + 1})
		}
	}
	n := len(g.Ops)
	if len(passes) == 0 {
		passes = []Span{{n, n}}
	}
	first, last := passes[0], passes[len(passes)-1]
	r := &Replica{Graph: g, Forward: Span{0, first.First}, Backward: first, Update: Span{last.End, n}}
	// A graph that was built with micro-steps has a second one, which adds gradients.
	later := Span{first.End, last.End}
	inside := func(repeat graph.Repeat) bool { return !later.Has(repeat.First) || !later.Has(repeat.Last) }
	if r.Forward.Empty() || len(passes) > min(2, max(g.Config.Accumulate, 1)) || slices.ContainsFunc(g.Repeats, inside) {
		return nil, errShape
	}
	r.findGradients(last)
	return r, nil
}

// Trains reports whether the step has a backward pass.
func (r *Replica) Trains() bool { return !r.Backward.Empty() }

// findGradients fills Ready and OfParameter. The parameters' own GradientReady
// lie in last, the last backward pass.
func (r *Replica) findGradients(last Span) {
	r.Ready, r.OfParameter = make([]int, len(r.Parameters)), make([]bool, len(r.Storages))
	counterpart := func(op int) int { return op }
	if last != r.Backward {
		places := r.align(last)
		counterpart = func(op int) int { return places[op-last.First] }
	}
	for i, p := range r.Parameters {
		if p.Storage != graph.None {
			r.OfParameter[p.Storage] = true
		}
		r.Ready[i] = graph.None
		if p.Gradient == graph.None || !last.Has(p.GradientReady) {
			continue
		}
		r.OfParameter[p.Gradient] = true
		r.Ready[i] = counterpart(p.GradientReady)
		if made := r.Storages[p.Gradient].First; r.Backward.Has(made) && made > r.Ready[i] {
			r.Ready[i] = min(made+1, r.Backward.End-1) // a new tensor, and the copy into it
		}
	}
}

// align returns, for each operator of a later backward pass, its place in the first
// one. It differs by the additions into gradients, which go with the
// operator before them.
func (r *Replica) align(pass Span) []int {
	places, next := make([]int, pass.Len()), r.Backward.First
	adds := map[int]bool{}
	for _, p := range r.Parameters {
		adds[p.GradientReady] = p.Gradient != graph.None && r.Storages[p.Gradient].First != graph.None
	}
	for i := range places {
		if op := pass.First + i; !adds[op] {
			same := func(o graph.Op) bool { return o.Call == r.Ops[op].Call }
			next += 1 + slices.IndexFunc(r.Ops[next:r.Backward.End], same)
		}
		places[i] = max(next-1, r.Backward.First)
	}
	return places
}

// Sharded reports whether FSDP divides p. Buffers and frozen networks beside the
// trained one stay whole on every rank, except DPO's reference model.
func Sharded(p graph.Parameter) bool {
	return !p.Buffer && (!p.Auxiliary || strings.HasPrefix(p.Path, "ref_model."))
}

// StorageOf returns the storage of a value, which may be None.
func (r *Replica) StorageOf(value int) int {
	if value == graph.None || len(r.Values) == 0 {
		return graph.None
	}
	return r.Values[value].Storage
}

// LacksMicroSteps reports whether g's options ask for micro-steps that its operators
// don't hold yet.
func LacksMicroSteps(g *graph.Graph) bool {
	if g.Config.Accumulate <= 1 || len(g.Repeats) > 0 {
		return false
	}
	passes := 0
	for i := range g.Ops {
		if g.Ops[i].Phase == graph.Backward && (i == 0 || g.Ops[i-1].Phase != graph.Backward) {
			passes++
		}
	}
	return passes == 1
}

// AsItIs reports whether one GPU runs g with nothing added to it.
func AsItIs(g *graph.Graph) bool {
	c := &g.Config
	offloads := len(c.Offload) > 0 && !c.Offloads("none")
	return c.Degrees().GPUs() == 1 && !LacksMicroSteps(g) && !offloads && c.Framework != "megatron" && !c.HalfWeights() && c.Zero == 0
}

// ReplicaKey is equal for two steps that have the same graph before the passes. Of a mesh,
// tp, cp and ep shape that graph, and so do 16-bit weights under mixed precision.
// So does compile, in a framework whose model code then runs otherwise.
func ReplicaKey(c graph.Config) string {
	mesh := c.Degrees()
	row := framework.Of(c)
	var key strings.Builder
	c.Filter(func(o graph.Option) bool {
		if !o.Pass {
			key.WriteString(o.Key + "=" + c.Get(o.Key) + " ")
		}
		return true
	})
	fmt.Fprint(&key, mesh.TP, mesh.CP, mesh.EP, c.HalfWeights(), c.Compile != "" && (row.EagerNF4 || row.CheckpointsCompiled))
	return key.String()
}
