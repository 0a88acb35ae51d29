package report

import (
	"slices"
	"strings"

	"github.com/stepcast/stepcast/internal/engine"
	"github.com/stepcast/stepcast/internal/sim/ledger"
)

// memoryColours go with [ledger.Kinds].
var memoryColours = [...]int{0, 2, colours, 3, 1, 4}

const reservedColour = 4

// columns is how many slices of time a chart tells apart.
const columns = 500

// memoryChart stacks the kinds of memory under the line of what is reserved. Each column
// shows its fullest moment, so that no spike is lost.
func memoryChart(stage *engine.Stage, seconds float64, gpuBytes int64) *chart {
	var fullest [columns]ledger.Held
	var reserved [columns]int64
	var peak ledger.Held
	at, peakAt, last := 0, 0, 0
	fillTo := func(column int) {
		for ; at < column; at++ {
			fullest[at+1], reserved[at+1] = stage.Held[last], stage.ReservedDuring(last)
		}
	}
	for moment, op := range stage.MemoryOverTime() {
		fillTo(min(int(moment/seconds*columns), columns-1))
		held := stage.Held[op]
		if last, reserved[at] = op, max(reserved[at], stage.ReservedDuring(op)); held.Total() > fullest[at].Total() {
			fullest[at] = held
		}
		if held.Total() > peak.Total() {
			peak, peakAt = held, at
		}
	}
	fillTo(columns - 1)

	unit, unitName := byteUnit(peak.Total())
	top, limit := float64(max(peak.Total(), slices.Max(reserved[:])))/unit, float64(gpuBytes)/unit
	const headroom, nearby = 1.12, 1.6 // a limit further up would squash the curve
	showLimit := limit < nearby*top
	y := linearAxis(headroom * top)
	if showLimit {
		y = linearAxis(headroom * max(top, limit))
	}
	c := newChart("Memory by kind over the step", linearAxis(seconds*msPerSecond), y, "ms", unitName)
	edge := func(column int) float64 { return c.x.high * float64(column) / columns }
	for kind := len(ledger.Kinds) - 1; kind >= 0; kind-- { // the lower layers cover the upper ones' feet
		outline, present := [][2]float64{{0, 0}}, false
		for column, h := range fullest {
			present = present || h[kind] > 0
			clear(h[kind+1:])
			if height, last := float64(h.Total())/unit, outline[len(outline)-1][1]; height != last {
				outline = append(outline, [2]float64{edge(column), last}, [2]float64{edge(column), height})
			}
		}
		if present {
			c.path("area "+colour(memoryColours[kind]), append(outline, [2]float64{c.x.high, outline[len(outline)-1][1]}, [2]float64{c.x.high, 0})...)
			c.key(colour(memoryColours[kind]), string(ledger.Kinds[kind]))
		}
	}
	if stage.Reserved != nil {
		line := [][2]float64{{0, float64(reserved[0]) / unit}}
		for column := 1; column < columns; column++ {
			if reserved[column] != reserved[column-1] {
				line = append(line, [2]float64{edge(column), float64(reserved[column-1]) / unit}, [2]float64{edge(column), float64(reserved[column]) / unit})
			}
		}
		c.path("line "+colour(reservedColour), append(line, [2]float64{c.x.high, line[len(line)-1][1]})...)
		c.key(colour(reservedColour), "reserved, at most "+size(slices.Max(reserved[:])))
	}
	label, height := "peak "+size(peak.Total()), float64(peak.Total())/unit
	c.Dots = append(c.Dots, c.at(edge(peakAt), height, 3.5, "", label))
	c.note(edge(peakAt), height, -8, label)
	if showLimit {
		c.path("limit", [2]float64{0, limit}, [2]float64{c.x.high, limit})
		far := c.x.high
		if peakAt > columns/2 {
			far = 0
		}
		c.note(far, limit, -5, "GPU: "+size(gpuBytes))
	}
	return c
}

func owners(stage *engine.Stage, peakBytes int64) grid {
	table := grid{Columns: []string{"Module", "Size", "Share"}}
	add := func(row gridRow, bytes int64) {
		row.Cells = []string{size(bytes), share(float64(bytes) / float64(peakBytes))}
		table.Rows = append(table.Rows, row)
	}
	rest := peakBytes
	for _, o := range stage.Owners[:min(len(stage.Owners), shownRows)] {
		class := colour(memoryColours[slices.Index(ledger.Kinds[:], o.Kind)])
		name, detail := o.Module, phrases{string(o.Kind)}
		if strings.HasPrefix(o.Module, "(") && o.Storages > 0 { // what belongs to no layer is named by its kind
			name, detail = string(o.Kind), nil
			detail.addIf(o.Kind != ledger.Logits, "outside the layers")
		}
		detail.addIf(o.Storages > 0, "%s", counted(o.Storages, "tensor"))
		add(gridRow{Name: name, Detail: detail.String(), Class: class}, o.Bytes)
		rest -= o.Bytes
	}
	if rest > 0 {
		add(gridRow{Name: "all the rest"}, rest)
	}
	return table
}
