package main

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pytorch/recipe"
	"github.com/stepcast/stepcast/zoo"
)

//go:embed fake_step.py
var fakeStep string

const (
	comparedModel = "llama_v3_1b"
	// comparedRounds is how often the two sides take turns, so that both meet the machine's swings.
	comparedRounds = 5
	furtherRounds  = 150 // so that ours are timed for about as long as PyTorch's

	wantedProcessRatio, wantedFurtherRatio, wantedAdviceRatio = 350, 500, 150
)

// oneCore is the environment that keeps a Go program to one core at a time.
var oneCore = []string{"GOMAXPROCS=1"}

// comparedSteps are the first step and the further ones.
var comparedSteps = []graph.Config{
	{Batch: 4, Seq: 2048}, {Batch: 1, Seq: 512}, {Batch: 2, Seq: 1024}, {Batch: 8, Seq: 1024}, {Batch: 2, Seq: 4096}, {Batch: 16, Seq: 256},
}

// fakeStepReply is what fake_step.py prints.
type fakeStepReply struct {
	Software   string
	Parameters int64
	Seconds    []float64 // of each step
}

// comparison has the times of both sides, for one kind of work.
type comparison struct{ ours, theirs []time.Duration }

func (b *bench) againstPyTorch() error {
	var process, advised, further comparison
	var software string
	first := comparedSteps[0]
	args := []string{"predict", comparedModel, "--batch", strconv.Itoa(first.Batch), "--seq", strconv.Itoa(first.Seq)}
	for range comparedRounds {
		fitting, err := b.timeProcessWith(oneCore, args...)
		if err != nil {
			return err
		}
		tooLarge, err := b.timeProcessWith(oneCore, append(args, "--precision", "fp32")...)
		if err != nil {
			return err
		}
		start := time.Now()
		if _, err := b.fakeSteps(comparedSteps[:1]); err != nil {
			return err
		}
		process.ours, process.theirs = append(process.ours, fitting.median), append(process.theirs, time.Since(start))
		advised.ours, advised.theirs = append(advised.ours, tooLarge.median), process.theirs

		reply, err := b.fakeSteps(comparedSteps)
		if err != nil {
			return err
		}
		for _, seconds := range reply.Seconds[1:] {
			further.theirs = append(further.theirs, time.Duration(seconds*float64(time.Second)))
		}
		each, err := timeFurther(reply.Parameters)
		if err != nil {
			return err
		}
		further.ours, software = append(further.ours, each), reply.Software
	}

	b.table("Against "+software, "`"+comparedModel+"`", "stepcast", "PyTorch", "Ratio", "Target")
	compare := func(what string, c comparison, wanted float64) {
		ours, theirs := median(c.ours), median(c.theirs)
		ratio := theirs.Seconds() / ours.Seconds()
		b.row(what, milliseconds(ours), fmt.Sprintf("%.2f s", theirs.Seconds()), fmt.Sprintf("%.0f×", ratio), b.verdict(ratio >= wanted, fmt.Sprintf("%.0f×", wanted)))
	}
	compare(fmt.Sprintf("whole process, batch %d, length %d", first.Batch, first.Seq), process, wantedProcessRatio)
	compare("the same in fp32, with what would make it fit", advised, wantedAdviceRatio)
	compare("each further configuration", further, wantedFurtherRatio)
	return nil
}

// fakeSteps has one Python process build the zoo's model and run the steps.
func (b *bench) fakeSteps(steps []graph.Config) (reply fakeStepReply, err error) {
	model, err := zoo.Lookup(comparedModel)
	if err != nil {
		return reply, err
	}
	_, text, err := recipe.Of(model, steps[0])
	if err != nil {
		return reply, err
	}
	err = b.script(fakeStep, map[string]any{"recipe": json.RawMessage(text), "steps": steps}, &reply)
	return reply, err
}

// timeFurther returns the time of one more prediction on one core, garbage
// collection included. It checks that PyTorch had a model of the same size.
func timeFurther(parameters int64) (time.Duration, error) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	times, steps := make([]time.Duration, furtherRounds), comparedSteps[1:]
	for i := range times {
		start := time.Now()
		for _, step := range steps {
			p, err := stepcast.Predict(comparedModel, step, stepcast.Options{})
			if err != nil {
				return 0, err
			}
			if p.Parameters != parameters {
				return 0, fmt.Errorf("PyTorch's model has %d parameters and ours %d", parameters, p.Parameters)
			}
		}
		times[i] = time.Since(start) / time.Duration(len(steps))
	}
	return median(times), nil
}
