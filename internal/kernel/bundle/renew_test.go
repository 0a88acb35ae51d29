package bundle

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/internal/kernel/learn"
)

func TestStaleEntriesAreRenewed(t *testing.T) {
	h100, mine := lookup(t, "H100"), lookup(t, "A100")
	mine.Name, mine.Aliases = "Prototype", nil
	base, _ := train(t, []datasets.Row{timed(t, add(t, 1<<24), h100, 1.5)}, TrainOptions{DiscardRows: true})
	p, _ := train(t, grid(t, mine, always(2)), TrainOptions{Base: base, GPUs: []gpu.Spec{mine}})
	for i := range p.entries {
		p.entries[i].costVersion--
		p.entries[i].model = learn.Constant(5)
	}
	path := saved(t, p)

	alone, err := Load(path, nil)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, alone, gemm(t, 1024, 1024, 1024), mine, 2, BasisLearned)
	expect(t, alone, add(t, 1<<24), h100, 1, BasisAnalytic)
	if w := alone.Info().Warnings; len(w) != 2 || !strings.Contains(w[0], "gemm") || !strings.Contains(w[1], "elementwise") {
		t.Errorf("warnings: %q", w)
	}

	layered, err := Load(path, base)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, layered, gemm(t, 1024, 1024, 1024), mine, 2, BasisLearned)
	expect(t, layered, add(t, 1<<24), h100, 1.5, BasisLearned)
}

func reloaded(t *testing.T, p, base *Predictor) *Predictor {
	t.Helper()
	loaded, err := Load(saved(t, p), base)
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func TestRowsThatChangeFamilyJoinThoseThatAreThere(t *testing.T) {
	h100 := lookup(t, "H100")
	rows := grid(t, h100, always(2))
	p, _ := train(t, rows[3:], TrainOptions{})
	moved, _ := train(t, rows[:3], TrainOptions{})
	moved.entries[0].Family, moved.entries[0].costVersion = "gemm-unaligned", 0
	p.entries = append(p.entries, moved.entries...)
	if entries := reloaded(t, p, nil).Info().Entries; len(entries) != 1 || entries[0].Rows != len(rows) {
		t.Errorf("got %+v, want one entry of %d rows", entries, len(rows))
	}
}

func TestARenamedFamilyIsRenewed(t *testing.T) {
	h100 := lookup(t, "H100")
	base, _ := train(t, []datasets.Row{timed(t, add(t, 1<<24), h100, 1.5)}, TrainOptions{DiscardRows: true})
	p, _ := train(t, grid(t, h100, always(2)), TrainOptions{Base: base})
	for i := range p.entries {
		p.entries[i].Family += "-of-old"
	}
	loaded := reloaded(t, p, base)
	expect(t, loaded, gemm(t, 1024, 1024, 1024), h100, 2, BasisLearned)
	expect(t, loaded, add(t, 1<<24), h100, 1.5, BasisLearned)
}

func TestRenewedEntriesKeepTheirOrigin(t *testing.T) {
	h100, a100 := lookup(t, "H100"), lookup(t, "A100")
	embedded, _ := train(t, []datasets.Row{timed(t, add(t, 1<<24), h100, 1.5)}, TrainOptions{DiscardRows: true})
	first, _ := train(t, grid(t, h100, always(2))[:3], TrainOptions{Base: embedded})
	second, _ := train(t, grid(t, a100, always(2))[:3], TrainOptions{Base: first})
	for name, p := range map[string]*Predictor{"calibrated alone": withFit(embedded, h100), "layered twice": second} {
		old := *p
		old.entries = slices.Clone(p.entries)
		for i := range old.entries {
			old.entries[i].costVersion--
		}
		got, want := reloaded(t, &old, embedded).Info().Entries, p.Info().Entries
		if !slices.EqualFunc(got, want, func(a, b Entry) bool { return a.GPU == b.GPU && a.FromBase == b.FromBase }) {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestRowsThatARefitCannotUseAreCounted(t *testing.T) {
	h100 := lookup(t, "H100")
	p, _ := train(t, grid(t, h100, always(2))[:3], TrainOptions{})
	packed, err := pack(archive{h100, true, []measurement{
		{Call: gemm(t, 512, 512, 512).String(), Seconds: 1e-5}, {Call: gemm(t, 4096, 4096, 4096).String(), Seconds: 1e-5},
	}})
	if err != nil {
		t.Fatal(err)
	}
	p.entries[0].archive, p.entries[0].costVersion = packed, 0
	if w := reloaded(t, p, nil).Info().Warnings; !strings.Contains(strings.Join(w, "\n"), dropTooFast+" (1)") {
		t.Errorf("warnings: %q", w)
	}
}

// A stored range on other axes would make its entry fade out, with no refit and no warning.
func TestChangedAxesHaveANewVersion(t *testing.T) {
	for _, c := range []struct {
		call     string
		version  int
		position []float64
	}{
		{"bmm(bf16[8,512,1024], bf16[8,1024,2048])", 2, []float64{4, 17, 3, 9, 11, 10}},
		{
			"_scaled_dot_product_flash_attention(bf16[2,16,512,64], bf16[2,16,1024,64], bf16[2,16,1024,64], 0.1)",
			1, []float64{4, 16, 5, 9, 10, 24, 0, 4, 0},
		},
		{
			"convolution(f16[8,64,32,32], f16[128,64,4,4], None, [2,2], [1,1], [1,1], False, [0,0], 1)",
			3, []float64{4, 14.5, 11, 6, 7, 0, 8, 4, 0},
		},
		{"_softmax(f32[4096,512], -1, False)", 2, []float64{8, 24, 9, 0, 32, 0}},
	} {
		k := describe(t, parse(t, "%s", c.call))
		switch version, position := costVersion(string(k.Family), 90), positionOf(k); {
		case version != c.version:
			t.Errorf("%s has a new version: record %d, %v here", k.Family, version, position)
		case !slices.Equal(position, c.position):
			t.Errorf("%s moved from %v to %v: raise the revision of each family that these axes serve", k.Family, c.position, position)
		}
	}
}

func TestARefitTakesTodaysBuiltInSpecification(t *testing.T) {
	h100 := lookup(t, "H100")
	earlier := h100
	earlier.MemoryBytesPerSecond *= 2
	if !archiveOf(&group{gpu: h100}).BuiltIn || archiveOf(&group{gpu: earlier}).BuiltIn {
		t.Error("a user's specification with a built-in name must count as the user's")
	}
	row := measurement{Call: add(t, 1<<28).String(), Seconds: 1e-2}
	for builtIn, want := range map[bool]float64{true: h100.MemoryBytesPerSecond, false: earlier.MemoryBytesPerSecond} {
		c := newCorpus()
		packed, err := pack(archive{earlier, builtIn, []measurement{row}})
		if err := errors.Join(err, c.addArchive(packed)); err != nil {
			t.Fatal(err)
		}
		if got := c.merged()[0].gpu.MemoryBytesPerSecond; got != want {
			t.Errorf("built in %v: refitted at %g bytes a second, want %g", builtIn, got, want)
		}
	}
}
