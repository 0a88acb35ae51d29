package sources

import (
	"slices"
	"strings"
	"sync"

	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/gpu"
)

// slowedTraces is the folder of traces whose kernels take 1.8 times their usual time
// where the SMs bound them, as at a lower clock. They don't stand for their GPU.
const slowedTraces = "particle-transformer"

const shortestTracedUS = 10

// Training returns every row that the embedded predictor trains on, in a fixed
// order: those of [All], of [Traces], of [Network] and of our own that stand for a kernel in a step.
func Training(dataDir string) ([]datasets.Row, datasets.ImportReport, error) {
	rows, report, err := All(dataDir)
	if err != nil {
		return nil, report, err
	}
	fromLoops(rows)
	traced, traceReport, err := Traces(dataDir)
	if err != nil {
		return nil, report, err
	}
	measured, err := own()
	if err != nil {
		return nil, report, err
	}
	network, logs, err := Network(dataDir)
	if err != nil {
		return nil, report, err
	}
	report.Files += traceReport.Files + logs
	for reason, n := range traceReport.Skipped {
		report.Skipped[reason] += n
	}
	return slices.DeleteFunc(slices.Concat(rows, traced, network, measured), func(r datasets.Row) bool {
		reason := unlikeAStep(r)
		if reason != "" {
			report.Skipped[reason]++
		}
		return reason != ""
	}), report, nil
}

var builtIn = sync.OnceValue(gpu.All)

func unlikeAStep(r datasets.Row) string {
	switch {
	case !slices.ContainsFunc(builtIn(), func(g gpu.Spec) bool { return g.Name == r.GPU }):
		return "a GPU that isn't built in"
	// Among 8 GPUs, one of the two boards in the data is 17 times as fast as the other.
	case strings.HasPrefix(r.Call.Name, "c10d::") && slices.ContainsFunc(builtIn(), func(g gpu.Spec) bool { return g.Name == r.GPU && g.Link.Kind == gpu.PCIe }):
		return "a collective over PCIe, which tells of one board and not of the GPU"
	case strings.HasPrefix(r.Call.Name, "inductor::") && len(r.Call.Arg(1).List) == 0:
		return "a generated kernel, whose trace doesn't say which buffers it changes in place"
	case r.Source == slowedTraces:
		return "a GPU that seems to run at a lower clock"
	case multipliedNaNs(r):
		return "a product of weights that had overflowed"
	// Such a time is mostly the kernel's start, and older traces round it to whole
	// microseconds. In a family of few rows its ratio would be applied to long kernels.
	case r.TimeUS < shortestTracedUS && slices.ContainsFunc(traceSources, func(s source) bool { return s.folder == r.Source }):
		return "a traced kernel too short to tell its rate"
	// These beat the peak of DRAM even at four times the size of L2. In traces, such
	// additions get 92% of it.
	case r.Source == "vidur" && strings.HasPrefix(r.Call.Name, "add."):
		return "an addition timed with more of its operands in L2 than a step leaves there"
	}
	return ""
}

// TrainingCredits is [Credits] for [Training]. It includes the slowed traces, since
// some of the physical model's constants come from them.
func TrainingCredits() []string {
	return slices.Concat(Credits(), TraceCredits(), networkCredits(), []string{ownCredit})
}
