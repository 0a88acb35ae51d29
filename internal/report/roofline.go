package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
)

const (
	tera = 1e12
	// A call with less of the kernels' time would stretch the axes and tell nothing.
	minPlottedShare = 2e-4
	maxPlottedCalls = 300
	shownOperands   = 3
)

// timedCall is a distinct call with its part of the kernels' time.
type timedCall struct {
	engine.CallCost
	name, operands string
	share          float64
}

// costliestCalls returns the calls that compute, the costliest first. Calls that
// differ only in their scalars and strides count as one if they take the same time.
func costliestCalls(play *engine.Playback) (calls []timedCall) {
	type identity struct {
		name, operands string
		seconds        float64
	}
	index, total := map[identity]int{}, 0.0
	for i, cost := range play.Calls {
		if cost.Seconds == 0 || cost.Communicates {
			continue
		}
		call := play.Stages[0].Graph.Calls[i]
		id := identity{call.Name, operands(call), cost.Seconds}
		if at, seen := index[id]; seen {
			calls[at].Runs += cost.Runs
		} else {
			index[id], calls = len(calls), append(calls, timedCall{CallCost: cost, name: id.name, operands: id.operands})
		}
		total += cost.Runs * cost.Seconds
	}
	for i := range calls {
		calls[i].share = calls[i].Runs * calls[i].Seconds / total
	}
	slices.SortStableFunc(calls, func(a, b timedCall) int { return cmp.Compare(b.share, a.share) })
	return calls
}

// operands describes a call's first tensors, without their strides.
func operands(call graph.Call) string {
	tensors := call.Tensors()
	var p phrases
	for _, t := range tensors[:min(len(tensors), shownOperands)] {
		p = append(p, t.DType.String()+strings.ReplaceAll(fmt.Sprint(t.Shape), " ", "×"))
	}
	p.addIf(len(tensors) > shownOperands, "%d more", len(tensors)-shownOperands)
	return p.String()
}

// rooflineChart plots the products under the GPU's limits. It returns no chart for a step without any.
func rooflineChart(all []timedCall, bytesPerSecond float64) (c *chart, lead string) {
	var calls []timedCall
	var roofs []float64
	var memoryBound float64
	lowX, highX, lowY, highY := math.Inf(1), 0.0, math.Inf(1), 0.0
	for _, call := range all {
		if call.FLOPs == 0 {
			memoryBound += call.share
		} else if call.share >= minPlottedShare && len(calls) < maxPlottedCalls {
			calls = append(calls, call)
			x, y, roof := call.FLOPs/call.Bytes, call.FLOPs/call.Seconds/tera, call.PeakFLOPS/tera
			ridge := call.PeakFLOPS / bytesPerSecond
			lowX, highX, lowY, highY = min(lowX, x, ridge/2), max(highX, x, 2*ridge), min(lowY, y, roof/2), max(highY, y, roof)
			if !slices.Contains(roofs, roof) {
				roofs = append(roofs, roof)
			}
		}
	}
	if len(calls) == 0 {
		return nil, "Matmuls take next to none of this step's time, so memory bandwidth and launches limit it."
	}
	const headroom = 1.5
	y := logAxis(lowY, highY)
	y.high = headroom * highY
	c = newChart("Each matmul's speed against its FLOPs for each byte", logAxis(lowX, highX), y, "FLOPs for each byte moved", "TFLOP/s")
	slope := bytesPerSecond / tera
	for _, roof := range roofs {
		start := max(c.x.low, c.y.low/slope)
		c.path("limit", [2]float64{start, start * slope}, [2]float64{roof / slope, roof}, [2]float64{c.x.high, roof})
		c.note(c.x.high, roof, -5, "peak "+number(roof)+" TFLOP/s")
	}
	var families []string
	for _, call := range calls {
		family, _, _ := strings.Cut(call.Family, "-")
		if strings.HasSuffix(call.Family, "-backward") {
			family += " backward"
		}
		if !slices.Contains(families, family) {
			c.key(colour(len(families)), family)
			families = append(families, family)
		}
		speed := call.FLOPs / call.Seconds / tera
		tip := fmt.Sprintf("%s %s\n%s TFLOP/s, %s of the kernels' time", call.name, call.operands, number(speed), share(call.share))
		c.Dots = append(c.Dots, c.at(call.FLOPs/call.Bytes, speed, max(3, 40*math.Sqrt(min(call.share, 0.25))), colour(slices.Index(families, family)), tip))
	}
	return c, fmt.Sprintf("A dot is a matmul, attention or convolution call, and its area is its time. The dashed roof is the GPU's limit: "+
		"%s GB/s on the slope, arithmetic on the flat. Other kernels only move memory, and take %s of the time.", whole(bytesPerSecond/1e9), share(memoryBound))
}

func callRows(calls []timedCall) grid {
	table := grid{Columns: []string{"Call", "Runs", "Time", "Speed"}}
	for _, call := range calls[:min(len(calls), shownRows)] {
		speed := number(call.Bytes/call.Seconds/1e9) + " GB/s"
		if call.FLOPs > 0 {
			speed = number(call.FLOPs/call.Seconds/tera) + " TFLOP/s"
		}
		cells := []string{whole(call.Runs), number(call.Runs*call.Seconds*msPerSecond) + " ms", speed}
		table.Rows = append(table.Rows, gridRow{Name: call.name, Detail: call.operands, Cells: cells})
	}
	return table
}
