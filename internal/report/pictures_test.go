package report

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
)

// markup would break out of text, attributes and titles alike.
const markup = `"'></title><img id=injected src=x><b>&amp;`

func played(t *testing.T, model string, config graph.Config) *stepcast.Prediction {
	t.Helper()
	p, err := stepcast.Predict(model, config, withPlayback())
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// pictured are steps whose playbacks take different paths.
var pictured = map[string]graph.Config{
	"host-bound":    {},
	"evaluation":    {Task: "eval", Batch: 16, Seq: 1024},
	"checkpoints":   {Batch: 16, Seq: 1024, AC: "full", Precision: "amp-bf16"},
	"micro-steps":   {Batch: 8, Seq: 1024, Accumulate: 9},
	"too many":      {Batch: 8, Seq: 1024, Accumulate: 5000},
	"does not fit":  {Batch: 512, Seq: 1024},
	"sharded":       {Batch: 8, Seq: 1024, Mesh: "dp=2,fsdp=4"},
	"pipeline":      {Batch: 8, Seq: 1024, Mesh: "dp=2,pp=3", Accumulate: 7},
	"pipeline wide": {Batch: 8, Seq: 1024, Mesh: "pp=2", Accumulate: 4, Schedule: "gpipe"},
}

func TestTimelineAgreesWithThePrediction(t *testing.T) {
	for name, config := range pictured {
		t.Run(name, func(t *testing.T) {
			p := played(t, "gpt2", config)
			var file bytes.Buffer
			if err := Timeline(&file, p); err != nil {
				t.Fatal(err)
			}
			var trace struct {
				TraceEvents []struct {
					Name, Ph string
					Pid, Tid int
					TS, Dur  float64
					Args     struct {
						Name  string
						Total int64
					}
				}
			}
			if err := json.Unmarshal(file.Bytes(), &trace); err != nil {
				t.Fatal(err)
			}
			threads, ends := map[[2]int]string{}, map[[2]int]float64{}
			first, last, peak, streams := math.Inf(1), 0.0, int64(0), map[string]int{}
			for _, e := range trace.TraceEvents {
				switch id := [2]int{e.Pid, e.Tid}; e.Ph {
				case "M":
					threads[id] = e.Args.Name
				case "C":
					peak = max(peak, e.Args.Total)
				case "X":
					if e.TS < ends[id]-0.0015 || e.TS < 0 {
						t.Fatalf("on %s, %s starts at %v µs, before %v", threads[id], e.Name, e.TS, ends[id])
					}
					ends[id] = e.TS + e.Dur
					if streams[threads[id]]++; e.Tid >= firstStreamThread {
						first, last = min(first, e.TS), max(last, ends[id])
					}
				}
			}
			if ms := (last - first) / 1e3; math.Abs(ms/p.StepMS-1) > 0.01 {
				t.Errorf("the streams span %v ms of a step of %v", ms, p.StepMS)
			}
			if peak != p.PeakMemoryBytes {
				t.Errorf("the counter peaks at %d bytes, and the step at %d", peak, p.PeakMemoryBytes)
			}
			mesh := config.Degrees()
			for stream, want := range map[string]bool{
				"compute": true, "phase": true, "host": mesh.PP == 1, "all-reduce": mesh.DP > 1, "all-gather and reduce-scatter": mesh.FSDP > 1,
			} {
				if (streams[stream] > 0) != want {
					t.Errorf("%s has %d spans", stream, streams[stream])
				}
			}
			if file.Len() > 20<<20 {
				t.Errorf("the file has %d bytes", file.Len())
			}
		})
	}
}

func TestPlaybackRunsEachOperatorAsOftenAsTheGraph(t *testing.T) {
	for _, name := range []string{"micro-steps", "pipeline", "pipeline wide"} {
		for _, stage := range engine.PlaybackOf(played(t, "gpt2", pictured[name]).Detail).Stages {
			runs := make([]int, len(stage.Graph.Ops))
			for _, s := range stage.Spans {
				runs[s.Op]++
			}
			if !slices.Equal(runs, stage.Graph.Runs()) {
				t.Errorf("%s: the spans differ from the graph's runs", name)
			}
		}
	}
}

func TestStepPage(t *testing.T) {
	for name, config := range pictured {
		p := played(t, "gpt2", config)
		var page strings.Builder
		if err := StepPage(&page, p); err != nil {
			t.Fatal(err)
		}
		checkPage(t, name, page.String(), number(p.StepMS), "peak "+size(p.PeakMemoryBytes), "Roofline", "transformer.")
		if strings.Contains(page.String(), "does not fit") == p.Fits {
			t.Errorf("%s: the page disagrees with fits = %v", name, p.Fits)
		}
	}
}

func checkPage(t *testing.T, name, page string, wanted ...string) {
	t.Helper()
	for _, text := range wanted {
		if !strings.Contains(page, text) {
			t.Errorf("%s: the page lacks %q", name, text)
		}
	}
	// ZgotmplZ is what html/template writes in place of a value that it distrusts.
	for _, text := range []string{"NaN", "Inf", "ZgotmplZ", "%!", "<script", "<img", "://", "url("} {
		if strings.Contains(page, text) {
			t.Errorf("%s: the page has %q", name, text)
		}
	}
	if len(page) > 1<<20 {
		t.Errorf("%s: the page has %d bytes", name, len(page))
	}
}

// withMarkup returns a step in which everything that a user can name is markup.
func withMarkup(t *testing.T) *stepcast.Prediction {
	t.Helper()
	g, err := stepcast.Build("gpt2", pictured["checkpoints"], stepcast.Options{GPU: ""})
	if err != nil {
		t.Fatal(err)
	}
	g.Model, g.Warnings = markup, []string{markup}
	for i := range g.Modules {
		g.Modules[i].Path += markup
	}
	p, err := stepcast.PredictGraph(g, withPlayback())
	if err != nil {
		t.Fatal(err)
	}
	for i := range g.Calls {
		g.Calls[i].Name += markup
	}
	p.Assumptions.GPU, p.Checkpoints, p.Remedies = markup, &stepcast.Checkpoints{Snippet: markup}, []stepcast.Remedy{{Flags: markup}}
	return p
}

// madeUp is a prediction whose speed and memory both grow with n, with some scatter.
func madeUp(n int) *stepcast.Prediction {
	const gpuBytes = 80 << 30
	p := &stepcast.Prediction{StepMS: 10, PeakMemoryBytes: int64(n+n*7919%1000) << 22}
	p.Assumptions = stepcast.Assumptions{Model: markup, GPU: []string{"one", "two"}[n%2], Config: graph.Config{Batch: n}}
	p.Detail.SamplesPerSecond, p.Detail.GPUMemoryBytes, p.Fits = float64(n), gpuBytes, p.PeakMemoryBytes < gpuBytes
	return p
}

func TestTradeOffStaysSmallAndKeepsTheFastest(t *testing.T) {
	var trade TradeOff
	fastest := 0
	for n := 1; n <= 30_000; n++ {
		p := madeUp(n)
		if trade.Add(p); p.Fits {
			fastest = n
		}
		if len(trade.points) > maxTradePoints {
			t.Fatalf("holds %d points", len(trade.points))
		}
	}
	trade.Add(nil)
	var page strings.Builder
	if err := trade.WritePage(&page); err != nil {
		t.Fatal(err)
	}
	checkPage(t, "sweep", page.String(), "30,000 configurations", `"value">`+whole(fastest)+" ", "1 more configuration could not", "hollow")
}

// A graph file need not say how many samples it takes.
func TestTradeOffWithoutSamples(t *testing.T) {
	p := madeUp(1)
	p.Detail.SamplesPerSecond = 0
	var trade TradeOff
	trade.Add(p)
	var page strings.Builder
	if err := trade.WritePage(&page); err != nil {
		t.Fatal(err)
	}
	checkPage(t, "sweep", page.String(), "1 configuration", "<circle")
}

func TestPlanPage(t *testing.T) {
	run := &stepcast.Run{Hours: 12.5, IntervalHours: [2]float64{11, 14}, Cost: 31.2, IntervalCost: &[2]float64{27, 35}}
	for want, plan := range map[string]*stepcast.Plan{
		"31.2":                  {Choices: []stepcast.Choice{{Flags: "--batch 9", Run: run, Prediction: madeUp(9)}}},
		"No configuration fits": {Smallest: madeUp(1 << 20)},
		"No predictions":        {},
	} {
		var page strings.Builder
		if err := PlanPage(&page, plan); err != nil {
			t.Fatal(err)
		}
		checkPage(t, want, page.String(), want)
	}
}

func withPlayback() (opts stepcast.Options) {
	engine.WantPlayback(&opts)
	return opts
}

func TestThePeaksLogitsAreNamedOnThePage(t *testing.T) {
	p := played(t, "gpt2", graph.Config{Batch: 8, Seq: 1024, AC: "full"})
	rows := owners(&engine.PlaybackOf(p.Detail).Stages[0], p.PeakMemoryBytes).Rows
	if rows[0].Name != "logits" || slices.ContainsFunc(rows, func(r gridRow) bool { return r.Name == "(top level)" || r.Name == "(no module)" }) {
		t.Errorf("the peak is made of %+v", rows)
	}
}
