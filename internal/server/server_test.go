package server

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepcast/stepcast"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/calculator"
)

func start(t *testing.T) (*handler, string) {
	h := newHandler([]string{"box.example"})
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return h, s.URL
}

// post sends a question, with headers in pairs of name and value.
func post(ctx context.Context, url, body string, headers ...string) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		if r.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	return http.DefaultClient.Do(r)
}

// ask returns the status and the last message.
func ask(t *testing.T, url, body string, headers ...string) (status int, m calculator.Message) {
	response, err := post(t.Context(), url, body, headers...)
	if err != nil {
		t.Error(err)
		return 0, m
	}
	defer func() { _ = response.Body.Close() }()
	for decoder := json.NewDecoder(response.Body); decoder.More() && err == nil; {
		m = calculator.Message{}
		err = decoder.Decode(&m)
	}
	return response.StatusCode, m
}

func TestBadRequestsGetAClear4xx(t *testing.T) {
	_, url := start(t)
	const good = `{"step": {"model": "resnet18"}}`
	for _, c := range []struct {
		method, body string
		headers      []string
		status       int
		words        string
	}{
		{"answer", good, []string{"Host", "localhost:9", "Origin", "http://localhost:9"}, 200, ""},
		{"answer", good, []string{"Host", "BOX.example"}, 200, ""},
		{"answer", good, []string{"Host", "other.example"}, 403, "--allow-host"},
		{"answer", good, []string{"Host", "192.0.2.1"}, 403, "--allow-host"},
		{"answer", good, []string{"Origin", "http://other.example"}, 403, "its own page"},
		{"answer", good, []string{"Origin", "null"}, 403, "its own page"},
		{"answer", good, []string{"Content-Type", "text/plain"}, 415, "application/json"},
		{"guess", good, nil, 404, "no method"},
		{"answer", good[:9], nil, 400, "malformed"},
		{"answer", good + good, nil, 400, "malformed"},
		{"answer", `{"path": "x"}`, nil, 400, "path"},
		{"answer", good + strings.Repeat(" ", calculator.MaxQuestionBytes), nil, 413, "2 MiB"},
		{"plan", `{"step": {"model": "gpt2", "options": {"seq": "0"}}}`, nil, 422, "seq must be"},
	} {
		status, m := ask(t, url+"/api/"+c.method, c.body, c.headers...)
		if status != c.status || (m.Fault != nil) != (c.words != "") || m.Fault != nil && !strings.Contains(m.Fault.Message, c.words) {
			t.Errorf("%s %.50s %v: got %d and %+v, want %d and %q", c.method, c.body, c.headers, status, m.Fault, c.status, c.words)
		}
	}
}

// Each of these files would give an answer, or a message with its contents, if it were read.
func TestNoRequestHasAFileReadOrTheHubAsked(t *testing.T) {
	hub := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the hub was asked") }))
	defer hub.Close()
	t.Setenv("HF_ENDPOINT", hub.URL)
	t.Setenv("HF_HUB_OFFLINE", "0")
	spec, err := os.ReadFile(filepath.Join("..", "..", "gpu", "specs", "L4.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	const config = `{"model_type": "gpt2", "n_layer": 1}`
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"config.json": config, "gpu.yaml": string(spec), "lengths": "5\n", "ds.json": `{"zero_optimization": {}}`, "secret.yaml": "base_model: gpt2\nsequence_len: SECRET\n",
	} {
		if err := os.WriteFile(name, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	_, url := start(t)
	file := func(name, text string) string { return fmt.Sprintf(`{"name": %q, "text": %q}`, name, text) }
	run := file("run.yaml", "base_model: gpt2\nsequence_len: 8\n")
	for step, answered := range map[string]bool{
		`"model": "config.json"`: false, `"model": "./config.json"`: false, `"model": "secret.yaml"`: false, `"model": "maker/model"`: false,
		`"model": "gpt2", "gpu": "gpu.yaml"`:                                          false,
		`"model": "gpt2", "options": {"Lengths": "lengths"}`:                          false,
		`"files": [` + file("run.yaml", "base_model: config.json") + `]`:              false,
		`"files": [` + file("run.yaml", "base_model: gpt2\ndeepspeed: ds.json") + `]`: false,
		`"files": [` + file("secret.yaml", "") + `]`:                                  false,
		`"files": [` + file("secret.yaml", config) + `]`:                              true,
		`"files": [` + file("secret.yaml", config) + `,` + run + `]`:                  true,
	} {
		for _, method := range []string{"answer", "plan"} {
			status, m := ask(t, url+"/api/"+method, `{"goal": {"global_batch": "1"}, "step": {`+step+`}}`)
			if (status == http.StatusOK && m.Reply != nil) != answered || strings.Contains(string(m.Line()), "SECRET") {
				t.Errorf("%s of %s: got %d and %+v", method, step, status, m.Fault)
			}
		}
	}
}

func liveBytes() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestManyClientsAtOnce(t *testing.T) {
	const clients, rounds = 32, 3
	_, url := start(t)
	var heap [rounds]uint64
	for round := range rounds {
		var all sync.WaitGroup
		for client := range clients {
			all.Go(func() {
				config := graph.Config{Batch: 1 + client, Seq: 64 + round}
				_, m := ask(t, url+"/api/answer", fmt.Sprintf(`{"step": {"model": "gpt2", "options": {"batch": "%d", "seq": "%d"}}}`, config.Batch, config.Seq))
				want, err := stepcast.Predict("gpt2", config, stepcast.Options{})
				if err != nil || m.Reply == nil || m.Reply.Prediction.StepMS != want.StepMS || m.Reply.Prediction.PeakMemoryBytes != want.PeakMemoryBytes {
					t.Errorf("client %d got %.200s (%v)", client, m.Line(), err)
				}
			})
		}
		all.Wait()
		heap[round] = liveBytes()
	}
	if heap[rounds-1] > heap[0]+4<<20 {
		t.Errorf("the heap grows from round to round: %v", heap)
	}
}

// longPlan would take minutes.
const longPlan = `{"step": {"model": "llama_v3_1b", "length": "1T"}, "goal": {"global_batch": "4096", "try": ["precision", "attention", "optimizer_impl"],
	"prices": [{"gpu": "H100", "price": "2", "available": "1"}, {"gpu": "L4", "price": "1", "available": "4096"}]}}`

func searching() bool {
	stacks := make([]byte, 1<<22)
	return strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "internal/search.")
}

func TestACancelledPlanStops(t *testing.T) {
	h, url := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	response, err := post(ctx, url+"/api/plan", longPlan)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if line, _ := bufio.NewReader(response.Body).ReadString('\n'); !strings.HasPrefix(line, `{"progress":[1,14]`) || !searching() {
		t.Fatalf("the plan isn't under way: %s", line)
	}
	var before, after runtime.MemStats
	cancel()
	runtime.ReadMemStats(&before)
	for len(h.held) > 0 {
		time.Sleep(time.Millisecond)
	}
	// Allocation measures work, whatever the machine's load. The whole plan allocates many gigabytes.
	if runtime.ReadMemStats(&after); searching() || after.TotalAlloc-before.TotalAlloc > uint64(runtime.GOMAXPROCS(0))*100<<20 {
		t.Errorf("after the client left, the plan allocated %d MiB", (after.TotalAlloc-before.TotalAlloc)>>20)
	}
}

func TestLimitsOnTimeAndOnWaiting(t *testing.T) {
	h, url := start(t)
	h.lanes[calculator.Search] = lane{make(chan struct{}, 1), 20 * time.Millisecond}
	if _, m := ask(t, url+"/api/plan", longPlan); m.Fault == nil || !strings.Contains(m.Fault.Message, "limit of 20ms") {
		t.Errorf("got %.200s", m.Line())
	}
	for range maxRequests {
		h.held <- struct{}{}
	}
	if status, _ := ask(t, url+"/api/catalog", "{}"); status != http.StatusTooManyRequests {
		t.Errorf("a full server answers %d", status)
	}
}

func TestThePageIsServed(t *testing.T) {
	_, url := start(t)
	for path, want := range map[string]string{"/": "text/html", "/main.js": "text/javascript", "/report.css": "text/css"} {
		response, err := http.Get(url + path)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		if _ = response.Body.Close(); response.StatusCode != http.StatusOK || len(body) == 0 || !strings.HasPrefix(response.Header.Get("Content-Type"), want) {
			t.Errorf("%s: %s, %s", path, response.Status, response.Header.Get("Content-Type"))
		}
	}
}
