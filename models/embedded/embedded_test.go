package embedded

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/bundle"
	"github.com/stepcast/stepcast/internal/kernel/cost"
	"github.com/stepcast/stepcast/internal/kernel/features"
)

func kernel(t testing.TB, format string, args ...any) features.Kernel {
	t.Helper()
	call, err := graph.ParseCall(fmt.Sprintf(format, args...))
	if err != nil {
		t.Fatal(err)
	}
	k, err := features.Describe(call)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func inner() *bundle.Predictor { return (*bundle.Predictor)(Predictor()) }

func lookup(t testing.TB, name string) gpu.Spec {
	t.Helper()
	g, err := gpu.Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

// vocabularyGradient is a weight gradient in a type, a layout and a width that no
// source measured.
const vocabularyGradient = "mm(f16[128256,8192]{1,128256}, f16[8192,2048])"

func TestCoversTheMainGPUs(t *testing.T) {
	if info := Predictor().Info(); len(file) > 10e6 || len(info.Credits) == 0 || len(info.Warnings) > 0 {
		t.Errorf("%d bytes, credits %q, warnings %q", len(file), info.Credits, info.Warnings)
	}
	for name, want := range map[string]bundle.Basis{
		"H100": bundle.BasisLearned, "A100": bundle.BasisLearned, "H200": bundle.BasisLearned,
		"A100-PCIE-80GB": bundle.BasisExtrapolated,
	} {
		if e := inner().Predict(kernel(t, vocabularyGradient), lookup(t, name)); e.Basis != want {
			t.Errorf("%s: %+v, want %s", name, e, want)
		}
	}
}

func TestStaysNearPhysicsAtAnySize(t *testing.T) {
	const factor = 4
	rng := rand.New(rand.NewPCG(1, 2))
	size := func() int { return (1 + rng.IntN(7)) << rng.IntN(18) }
	for _, name := range []string{"H100", "A100", "H200"} {
		g := lookup(t, name)
		for range 500 {
			dtype, m, n, depth := []string{"f32", "bf16"}[rng.IntN(2)], size(), size(), size()
			for _, k := range []features.Kernel{
				kernel(t, "mm(%s[%d,%d], %[1]s[%[3]d,%d])", dtype, m, depth, n),
				kernel(t, "gelu(%s[%d,%d])", dtype, m, n),
			} {
				e := inner().Predict(k, g)
				ratio := e.Seconds / cost.Seconds(k, g)
				if sane := e.Seconds >= cost.Floor(k, g) && ratio > 1.0/factor && ratio < factor && e.LogError > 0; !sane {
					t.Errorf("%s on %s: %+v is %.2f times analytic", k.Key(), name, e, ratio)
				}
			}
		}
	}
}

func BenchmarkOpenAndPredict(b *testing.B) {
	k, g := kernel(b, vocabularyGradient), lookup(b, "H100")
	for b.Loop() {
		p, err := bundle.Open(file)
		if err != nil {
			b.Fatal(err)
		}
		p.Predict(k, g)
	}
}

func BenchmarkPredict(b *testing.B) {
	k, g := kernel(b, vocabularyGradient), lookup(b, "H100")
	for b.Loop() {
		inner().Predict(k, g)
	}
}

func TestAGPUThatIsLeftOutIsStillPredicted(t *testing.T) {
	leftOut := Predictor().Info().LeftOut
	var mean float64
	for _, l := range leftOut {
		if mean += l.MAPE / float64(len(leftOut)); !(l.MAPE <= 0.2) {
			t.Errorf("%s is %.1f%% off, want at most 20%%", l.GPU, 100*l.MAPE)
		}
	}
	if !(mean > 0 && mean <= 0.12) {
		t.Errorf("%d GPUs are %.1f%% off on average, want at most 12%%", len(leftOut), 100*mean)
	}
}
