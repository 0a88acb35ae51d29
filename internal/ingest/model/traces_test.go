package model

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepcast/stepcast/graph"
)

func TestPruneKeepsTheLatestTraces(t *testing.T) {
	now := time.Now()
	for _, c := range []struct {
		bytes int64
		days  int
		want  []string
	}{
		{100, 9, []string{"0.graph", "1.graph", "2.graph", "notes"}},
		{25, 9, []string{"0.graph", "1.graph", "notes"}},
		{100, 1, []string{"0.graph", "1.graph", "notes"}},
		{1, 9, []string{"0.graph", "notes"}},
	} {
		folder := t.TempDir()
		for age, name := range []string{"0.graph", "1.graph", "2.graph", "notes"} {
			path := filepath.Join(folder, name)
			if err := os.WriteFile(path, make([]byte, 10), 0o600); err != nil {
				t.Fatal(err)
			}
			if err := os.Chtimes(path, now, now.AddDate(0, 0, -age)); err != nil {
				t.Fatal(err)
			}
		}
		prune(folder, c.bytes, now.AddDate(0, 0, -c.days).Add(-time.Hour))
		var kept []string
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			kept = append(kept, entry.Name())
		}
		if !slices.Equal(kept, c.want) {
			t.Errorf("%d bytes and %d days keep %v, want %v", c.bytes, c.days, kept, c.want)
		}
	}
}

func TestAPlanTracesALimitedNumberOfSteps(t *testing.T) {
	inFolder(t, map[string]string{"bloom.json": tinyBloom})
	t.Setenv(pythonVariable, "absent-python")
	m, err := Open("bloom.json")
	if err != nil {
		t.Fatal(err)
	}
	for steps, exceeds := range map[int]bool{2: false, 3: true} {
		planned, done, err := m.planning(t.Context(), 2)
		if err != nil {
			t.Fatal(err)
		}
		for batch := 1; batch <= steps; batch++ {
			_, _, err := planned.Graph(graph.Config{Batch: batch}, hopper)
			if started := err != nil && strings.Contains(err.Error(), "can't run Python"); started != (batch <= 2) {
				t.Errorf("step %d: %v", batch, err)
			}
		}
		if err := done(); (err != nil) != exceeds {
			t.Errorf("%d steps end with %v", steps, err)
		}
	}
}

func TestTheLibraryTracesWhatTheZooHasNoRecipeFor(t *testing.T) {
	inFolder(t, map[string]string{
		"mpt.json": `{"model_type": "mpt", "architectures": ["MptForCausalLM"], "n_layers": 1}`,
		"own.json": strings.Replace(tinyLlama, "{", `{"auto_map": {"AutoModelForCausalLM": "own.LlamaForCausalLM"}, `, 1),
	})
	for _, c := range []struct {
		model         string
		trusted, auto bool
	}{{"mpt.json", false, true}, {"own.json", false, false}, {"own.json", true, true}} {
		m, err := Open(c.model)
		if err != nil {
			t.Fatal(err)
		}
		request, _, err := m.Request(graph.Config{}, hopper, c.trusted)
		recipe := string(request.Recipe)
		if err != nil || strings.Contains(recipe, `"step":"auto"`) != c.auto || strings.Contains(recipe, `"code"`) != c.trusted {
			t.Errorf("%+v: got %s, %v", c, recipe, err)
		}
	}
}
