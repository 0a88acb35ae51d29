package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/ingest/table"
	"github.com/stepcast/stepcast/models"
)

// The files in testdata/compatibility stand for those that users have. Never rewrite
// one: a new version of a format gets a sample beside it. Their times are made up.
func inSamples(t *testing.T) { t.Chdir(filepath.Join("testdata", "compatibility")) }

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if filepath.Ext(path) == ".gz" {
		data, err = table.ReadText(path, table.MaxBytes)
	}
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// leaves calls visit for each plain value in a JSON text, with its path.
func leaves(t *testing.T, text []byte, indexed bool, visit func(path string, value any)) {
	t.Helper()
	var walk func(string, any)
	walk = func(path string, value any) {
		switch v := value.(type) {
		case map[string]any:
			for key, item := range v {
				walk(path+"."+key, item)
			}
		case []any:
			for i, item := range v {
				walk(path+map[bool]string{true: fmt.Sprint([]int{i}), false: "[]"}[indexed], item)
			}
		default:
			visit(path, v)
		}
	}
	var value any
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatal(err)
	}
	walk("", value)
}

func TestStoredGraphOpensWhole(t *testing.T) {
	inSamples(t)
	for _, path := range []string{"graph-v1.graph.gz", "graph-v2.graph.gz"} {
		t.Run(path, func(t *testing.T) { opensWhole(t, path) })
	}
}

func opensWhole(t *testing.T, path string) {
	g, err := graph.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	var again bytes.Buffer
	if err := g.Write(&again); err != nil {
		t.Fatal(err)
	}
	kept := map[string]any{}
	leaves(t, again.Bytes(), true, func(path string, value any) { kept[path] = value })
	leaves(t, read(t, path), true, func(path string, value any) {
		if kept[path] != value && path != ".version" {
			t.Fatalf("%s was %v, and is now %v", path, value, kept[path])
		}
	})
	succeed(t, "predict", path)
	succeed(t, "predict", path, "--mesh", "fsdp=2,pp=2", "--accumulate", "3")
}

func TestStoredProfileOpensWhole(t *testing.T) {
	inSamples(t)
	rows, err := datasets.ReadProfiles("profile-v1.csv")
	if err != nil || len(rows) != 50 {
		t.Fatalf("%d rows, %v", len(rows), err)
	}
	want := datasets.Row{
		Call: rows[0].Call, GPU: "H100-SXM-80GB", TimeUS: 80.5, Clock: datasets.ClockEvents, HostUS: 6.25, SpreadUS: 0.5, Repeats: 20,
		Status: datasets.StatusOK, Cache: datasets.CacheCold, Source: "made-up", Software: "cudnn 9, torch 2.5.1", Origin: "sample:1",
	}
	if !reflect.DeepEqual(rows[0], want) || rows[0].Call.String() != "add.Tensor(f32[4096,4096], f32[4096,4096])" || rows[1].Status != "oom" {
		t.Errorf("the first rows are %+v", rows[:2])
	}
}

func TestStoredPredictorOpensWhole(t *testing.T) {
	inSamples(t)
	for _, path := range []string{"calibrated-v1.predictor", "calibrated-v2.predictor"} {
		t.Run(path, func(t *testing.T) { givesBackItsMeasurements(t, path) })
	}
}

// The predictor was trained on profile-v1.csv alone, and calibrated on steps-v1.csv.
// Whatever the physical model has become, it must give back those measurements.
func givesBackItsMeasurements(t *testing.T, path string) {
	p, err := models.Load(path, nil)
	if err != nil {
		t.Fatal(err)
	}
	info, rows := p.Info(), 0
	for _, e := range info.Entries {
		rows += e.Rows
	}
	if rows != 49 || len(info.Calibrations) != 1 || info.Calibrations[0].Steps != 3 {
		t.Errorf("%d rows and the calibrations %+v; want 49, and one of 3 steps", rows, info.Calibrations)
	}
	const wantMS = 2 * 4096 * 4096 * 4096 / 200e9
	e, err := stepcast.EvaluateTrace("trace.json", stepcast.Options{Predictor: p, Uncalibrated: true})
	if err != nil {
		t.Fatal(err)
	}
	if got := e.Total.PredictedMS; math.Abs(got/wantMS-1) > 0.25 {
		t.Errorf("a measured product takes %.3f ms, want about %.3f", got, wantMS)
	}
	succeed(t, "predict", "tiny.json", "--predictor", path)
}

func TestStoredGPUOpensWhole(t *testing.T) {
	inSamples(t)
	s, err := gpu.Lookup("gpu-v1.yaml")
	want := gpu.Spec{
		Name: "Made-Up-48GB", Aliases: []string{"Made-Up"}, Source: "made up for tests", SM: 89, SMs: 100, ClockHz: 2e9, PowerWatts: 300,
		MemoryBytes: 48 << 30, MemoryBytesPerSecond: 1e12, L2Bytes: 64 << 20, HostBytesPerSecond: 30e9,
		FLOPS: gpu.Peaks{FP64: 1e12, FP32: 50e12, TF32: 100e12, FP16: 200e12, BF16: 210e12, FP8: 400e12},
		Link:  gpu.Link{Kind: gpu.PCIe, BytesPerSecond: 25e9, NetworkGbps: 100},
		Measured: gpu.Measured{
			LaunchSeconds: 2e-6, ContiguousBytesPerSecond: 900e9, StridedBytesPerSecond: 500e9,
			CastBytesPerSecond: 700e9, ReductionBytesPerSecond: 800e9, L2BytesPerSecond: 3e12,
		},
	}
	if err != nil || !reflect.DeepEqual(s, want) {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestStoredStepsOpenWhole(t *testing.T) {
	inSamples(t)
	steps, err := datasets.ReadSteps("steps-v1.csv")
	if err != nil || len(steps) != 3 {
		t.Fatalf("%d steps, %v", len(steps), err)
	}
	want := graph.Config{
		Task: "train", Batch: 8, Seq: 512, Precision: "amp-bf16", Attention: "sdpa", Optimizer: "adamw", OptimizerImpl: "fused",
		AC: "full", ACModules: []string{"GPT2Block"}, Transformers: "4.46", Torch: "2.5", KVCache: true, ClipGrad: true,
		Accumulate: 2, LoRA: 4, LoRAModules: []string{"c_attn"}, EMA: true,
	}
	if s := steps[0]; s.Err != nil || !reflect.DeepEqual(s.Config, want) || s.StepMS != 14.25 || s.PeakMemoryBytes != 90e6 || s.PeerMS["guess"] != 15 {
		t.Errorf("got %+v", s)
	}
}

func TestOnlyARowWithALaterOptionIsOfVersion2(t *testing.T) {
	inSamples(t)
	steps, err := datasets.ReadSteps("steps-v2.csv")
	if err != nil || len(steps) != 2 || steps[1].Err != nil || steps[1].Config.PowerWatts != 300 || steps[1].StepMS != 80 {
		t.Fatalf("got %+v, %v", steps, err)
	}
	for _, command := range []string{"record gpt2 --gpu H100 --step-ms 80 -o", "predict gpt2 --log"} {
		path := filepath.Join(t.TempDir(), "table.csv")
		for _, c := range [][2]string{{"--mesh=fsdp=8", ",1\n"}, {"--power-watts=300", ",2\n"}} {
			if succeed(t, append(strings.Fields(command), path, c[0])...); !bytes.HasSuffix(read(t, path), []byte(c[1])) {
				t.Errorf("%s with %s wrote\n%s", command, c[0], read(t, path))
			}
		}
	}
}

func TestStoredListsAndLogsOpenWhole(t *testing.T) {
	inSamples(t)
	for list, want := range map[string]string{
		"list-v1.yaml": "A100-SXM-80GB 1x64 amp-bf16 ; A100-SXM-80GB 2x64 amp-bf16 ; A100-SXM-80GB 4x64 fp16 dp=2; ",
		"log-v1.csv":   "H100-SXM-80GB 1x128 fp16 ; H100-SXM-80GB 2x128 fp16 ; ",
	} {
		var rows []stepcast.Prediction
		if err := json.Unmarshal([]byte(succeed(t, "sweep", "--configs", list, "--json")), &rows); err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, p := range rows {
			a := p.Assumptions
			got += fmt.Sprintf("%s %dx%d %s %s; ", a.GPU, a.Batch, a.Seq, a.Precision, a.Mesh)
		}
		if got != want {
			t.Errorf("%s gives %q, want %q", list, got, want)
		}
	}
	log := filepath.Join(t.TempDir(), "log.csv")
	if err := os.WriteFile(log, read(t, "log-v1.csv"), 0o666); err != nil {
		t.Fatal(err)
	}
	succeed(t, "predict", "gpt2", "--log", log)
	// This step implies an option that the log has no column for.
	succeed(t, append(strings.Fields("predict gpt2 --precision amp-bf16 --lora 4 --ac full --mesh fsdp=2 --transformers 4.46 --torch 2.4 --log"), log)...)
	if added, kept := bytes.CutPrefix(read(t, log), read(t, "log-v1.csv")); !kept || !bytes.HasPrefix(added, []byte("gpt2,")) {
		t.Errorf("the log became:\n%s", read(t, log))
	}
}

func TestANewerVersionIsRefusedByName(t *testing.T) {
	inSamples(t)
	for _, c := range []struct{ sample, old, newer, command string }{
		{"graph-v1.graph.gz", `"version":1`, `"version":99`, "predict"},
		{"profile-v1.csv", ",1\n", ",99\n", "predict gpt2 --mode benchmark --profiles"},
		{"calibrated-v1.predictor", "predictor\n\x01", "predictor\n\x63", "predict gpt2 --predictor"},
		{"gpu-v1.yaml", "version: 1", "future: key\nversion: 99", "predict gpt2 --gpu"},
		{"steps-v1.csv", ",1\n", ",99\n", "evaluate"},
		{"log-v1.csv", ",1\n", ",99\n", "sweep --configs"},
		{"list-v1.yaml", "version: 1", "future: key\nversion: 99", "sweep --configs"},
	} {
		path := filepath.Join(t.TempDir(), strings.TrimSuffix(c.sample, ".gz"))
		if err := os.WriteFile(path, bytes.Replace(read(t, c.sample), []byte(c.old), []byte(c.newer), 1), 0o666); err != nil {
			t.Fatal(err)
		}
		var stdout, stderr strings.Builder
		status := run(append(strings.Fields(c.command), path), &stdout, &stderr)
		if message := stderr.String(); status != exitFailure || !strings.Contains(message, path) || !strings.Contains(message, "version 99") {
			t.Errorf("%s: exit status %d: %s", c.sample, status, message)
		}
	}
}

var addKeys = flag.Bool("add-keys", false, "add new keys to the record of the JSON outputs")

// json-keys.txt has a line for each command, and under it the path and type of each value.
func TestJSONOutputsKeepTheirKeys(t *testing.T) {
	inSamples(t)
	var record []string
	for block := range strings.SplitSeq(strings.TrimSpace(string(read(t, "json-keys.txt"))), "\n\n") {
		lines := strings.Split(block, "\n")
		var keys []string
		leaves(t, []byte(succeed(t, strings.Fields(lines[0])[1:]...)), false, func(path string, value any) {
			// A sweep or an evaluation repeats what predict prints; warnings come and go with the costs.
			if _, inner, nested := strings.Cut(path, ".prediction."); nested && inner != "step_ms" || strings.HasSuffix(path, "warnings[]") {
				return
			}
			keys = append(keys, path+" "+strings.NewReplacer("float64", "number", "<nil>", "null").Replace(fmt.Sprintf("%T", value)))
		})
		for _, key := range lines[1:] {
			if !slices.Contains(keys, key) {
				t.Errorf("%s no longer prints %s", lines[0], key)
			}
		}
		slices.Sort(keys)
		record = append(record, lines[0]+"\n"+strings.Join(slices.Compact(keys), "\n")+"\n")
	}
	if *addKeys && !t.Failed() {
		if err := os.WriteFile("json-keys.txt", []byte(strings.Join(record, "\n")), 0o666); err != nil {
			t.Fatal(err)
		}
	}
}

func TestMetricsLogKeepsItsKeys(t *testing.T) {
	predictor := filepath.Join(t.TempDir(), "my.predictor")
	inSamples(t)
	succeed(t, "train", "profile-v1.csv", "-o", predictor)
	written := map[string]bool{}
	leaves(t, read(t, predictor+".metrics.json"), false, func(path string, _ any) { written[path] = true })
	leaves(t, read(t, "metrics-v1.json"), false, func(path string, _ any) {
		if !written[path] && !strings.HasPrefix(path, ".left_out_rows.") { // whose keys are messages
			t.Errorf("the log no longer has %s", path)
		}
	})
}
