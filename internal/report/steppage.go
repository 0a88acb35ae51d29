package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/internal/engine"
)

// shownRows is how many rows a list on the page has, the rest being added up or left out.
const shownRows = 8

type stepPage struct {
	document
	Checkpoints                         *stepcast.Checkpoints
	Lanes, Memory, Roofline             *chart
	LanesLead, MemoryLead, RooflineLead string
	Modules, Families                   []bar
	Owners, Calls                       grid
}

// StepPage writes a prediction as one HTML page that needs no other file, no
// script and no network. p must have been made with [engine.WantPlayback].
func StepPage(w io.Writer, p *stepcast.Prediction) error {
	return render(w, "step.html", newStepPage(p))
}

func stepDocument(p *stepcast.Prediction) document {
	a := p.Assumptions
	d := document{
		Title: shortName(a.Model), Subtitle: a.GPU + ": " + workload(a.Config),
		Cards: stepCards(p), Remedies: remedyRows(p.Remedies), Warnings: p.Warnings, Facts: facts(p),
	}
	if a.Mesh != "" {
		d.Subtitle += ", mesh " + a.Mesh
	}
	if !p.Fits {
		d.Stop = []string{"The step does not fit: " + strings.Replace(need(p), "the step", "it", 1) + ". The times are for a GPU with enough."}
	}
	if p.Verdict == stepcast.VerdictClose {
		d.Stop = []string{"Too close to call: " + need(p) + "."}
	}
	if p.OutOfMemory != nil {
		d.Stop = append(d.Stop, death(p))
	}
	if p.Fits && !p.WithinBudget() {
		d.Stop = []string{fmt.Sprintf("The step is over budget: it peaks at %s, and %s.", size(p.PeakMemoryBytes), limit(p))}
	}
	return d
}

func newStepPage(p *stepcast.Prediction) stepPage {
	play := engine.PlaybackOf(p.Detail)
	page := stepPage{document: stepDocument(p), Checkpoints: p.Checkpoints, Modules: timeBars(p.Detail.Modules), Families: timeBars(p.Detail.Families)}
	page.Lanes, page.LanesLead = lanesChart(play, p.PhasesMS)
	fullest := &play.Stages[play.Fullest]
	page.Memory, page.Owners = memoryChart(fullest, play.Seconds, p.Detail.GPUMemoryBytes), owners(fullest, p.PeakMemoryBytes)
	page.MemoryLead = fmt.Sprintf("What PyTorch's allocator has handed out, and above it what it has reserved. The peak falls in the %s phase.", p.Detail.PeakPhase)
	if len(play.Stages) > 1 {
		page.MemoryLead += fmt.Sprintf(" This is stage %d, the fullest, with its micro-steps in flight counted all the time.", play.Fullest)
	}
	calls := costliestCalls(play)
	page.Roofline, page.RooflineLead = rooflineChart(calls, play.MemoryBytesPerSecond)
	page.Calls = callRows(calls)
	return page
}

func stepCards(p *stepcast.Prediction) []card {
	d := p.Detail
	speed := newCard("Throughput", number(d.SamplesPerSecond)+" samples/s", "MFU "+share(d.MFU))
	if d.TokensPerSecond > 0 {
		speed = newCard("Throughput", number(d.TokensPerSecond)+" tokens/s", number(d.SamplesPerSecond)+" samples/s, "+speed.Detail)
	}
	cards := []card{
		newCard("Step time", number(p.StepMS)+" ms", "90% interval: "+between(p.IntervalMS)+" ms"),
		speed, memoryCard(p),
	}
	if m := p.Mesh; m != nil {
		var costs phrases
		costs.addIf(true, "Communication: %s ms exposed", number(m.ExposedCommunicationMS))
		costs.addIf(true, "%s ms hidden", number(m.HiddenCommunicationMS))
		costs.addIf(m.BubbleMS > 0, "bubble %s ms", number(m.BubbleMS))
		cards[2].Title = "Peak memory, fullest GPU"
		cards = append(cards, newCard("Scaling efficiency", share(m.ScalingEfficiency)+" on "+counted(m.GPUs, "GPU"), costs.String()))
	}
	return cards
}

func memoryCard(p *stepcast.Prediction) card {
	d := p.Detail
	memory := newCard("Peak memory", size(p.PeakMemoryBytes), "It reserves "+size(p.ReservedMemoryBytes)+", and the GPU has "+size(d.GPUMemoryBytes)+".")
	memory.Meter = &bar{Percent: rounded(min(100, 100*float64(p.PeakMemoryBytes)/float64(d.GPUMemoryBytes))), Class: colour(2)}
	if memory.Verdict, memory.Tone = "Fits.", "good"; !p.Fits {
		memory.Verdict, memory.Tone, memory.Meter.Class = "Does not fit.", "bad", colour(4)
	}
	if p.Verdict == stepcast.VerdictClose {
		memory.Verdict, memory.Tone, memory.Meter.Class = "Too close to call.", "bad", colour(1)
	}
	return memory
}

const noRemedy = "No smaller batch, checkpointing, sharding or larger GPU makes it fit. stepcast plan --gpus N also tries splitting the model."

func remedyRows(remedies []stepcast.Remedy) grid {
	table := grid{Columns: []string{"It would fit with", "Step", "samples/s", "Memory"}}
	for _, r := range remedies {
		table.Rows = append(table.Rows, gridRow{Name: change(r), Cells: []string{number(r.StepMS) + " ms", number(r.SamplesPerSecond), size(r.PeakMemoryBytes)}})
	}
	return table
}

func timeBars(parts []stepcast.Part) []bar {
	total, shown := totalMS(parts), parts[:min(len(parts), shownRows)]
	if rest := parts[len(shown):]; len(rest) > 1 {
		shown = append(slices.Clone(shown), stepcast.Part{Name: fmt.Sprintf("%d others", len(rest)), MS: totalMS(rest)})
	} else {
		shown = parts
	}
	longest := slices.MaxFunc(shown, func(a, b stepcast.Part) int { return cmp.Compare(a.MS, b.MS) }).MS
	bars := make([]bar, len(shown))
	for i, part := range shown {
		bars[i] = bar{Name: part.Name, Amount: number(part.MS) + " ms", Share: share(part.MS / total), Percent: rounded(100 * part.MS / longest)}
	}
	if len(shown) < len(parts) {
		bars[shownRows].Class = colour(colours)
	}
	return bars
}
