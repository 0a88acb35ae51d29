package learn

import (
	"bytes"
	"math"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
)

// friedman draws Friedman's first regression problem, whose target has a standard
// deviation of about 4.9. Features beyond the fifth are irrelevant.
func friedman(seed uint64, rows, features int, noise float64) Data {
	rng := rand.New(rand.NewPCG(seed, 0))
	var d Data
	for range rows {
		x := make([]float64, features)
		for f := range x {
			x[f] = rng.Float64()
		}
		y := 10*math.Sin(math.Pi*x[0]*x[1]) + 20*(x[2]-0.5)*(x[2]-0.5) + 10*x[3] + 5*x[4]
		d.X, d.Y = append(d.X, x), append(d.Y, y+noise*rng.NormFloat64())
	}
	return d
}

func rmse(m Model, d Data) float64 {
	total := 0.0
	for i, x := range d.X {
		e := m.Predict(x) - d.Y[i]
		total += e * e
	}
	return math.Sqrt(total / float64(len(d.Y)))
}

func mustBoost(t testing.TB, d Data, opts BoostOptions) (Model, int) {
	t.Helper()
	m, rounds, err := Boost(d, opts)
	if err != nil {
		t.Fatal(err)
	}
	return m, rounds
}

var regressors = map[string]func(Data) (Model, error){
	"boost": func(d Data) (Model, error) {
		m, _, err := Boost(d, BoostOptions{Rounds: 150})
		return m, err
	},
	"cart":  CART,
	"ridge": func(d Data) (Model, error) { return Ridge(d, 1e-3) },
}

func TestRegressorsLearnFriedman(t *testing.T) {
	train, test := friedman(1, 2000, 6, 0), friedman(2, 1000, 6, 0)
	for name, limit := range map[string]float64{"boost": 0.8, "cart": 2.5, "ridge": 2.6} {
		m, err := regressors[name](train)
		if err != nil {
			t.Fatal(err)
		}
		if got := rmse(m, test); !(got < limit) {
			t.Errorf("%s: held-out RMSE %.2f, want below %v", name, got, limit)
		}
	}
}

func TestRegressorsFitAConstant(t *testing.T) {
	for name, fit := range regressors {
		for _, d := range []Data{
			{X: [][]float64{{1}}, Y: []float64{7}},
			{X: [][]float64{{}, {}}, Y: []float64{7, 7}},
			{X: [][]float64{{1, 5}, {2, 5}, {3, 5}}, Y: []float64{7, 7, 7}},
		} {
			m, err := fit(d)
			if err != nil {
				t.Fatal(err)
			}
			if got := m.Predict([]float64{9, 9}); !(math.Abs(got-7) < 1e-6) {
				t.Errorf("%s on %v predicts %v", name, d, got)
			}
		}
	}
}

func TestRegressorsFollowWeights(t *testing.T) {
	// Both halves hold contradictory rows; the heavy ones say y = x.
	var d Data
	for i := range 200 {
		x := float64(i % 2)
		d.X = append(d.X, []float64{x}, []float64{x})
		d.Y, d.Weights = append(d.Y, x, 1-x), append(d.Weights, 9, 1)
	}
	for name, fit := range regressors {
		m, err := fit(d)
		if err != nil {
			t.Fatal(err)
		}
		if low, high := m.Predict([]float64{0}), m.Predict([]float64{1}); !(math.Abs(low-0.1)+math.Abs(high-0.9) < 1e-3) {
			t.Errorf("%s predicts %v and %v, want the weighted means 0.1 and 0.9", name, low, high)
		}
	}
}

func TestRegressorsRefuseBadData(t *testing.T) {
	for want, d := range map[string]Data{
		"no rows":           {},
		"do not match":      {X: [][]float64{{1}}, Y: []float64{1, 2}},
		"row 1 has 2":       {X: [][]float64{{1}, {1, 2}}, Y: []float64{1, 2}},
		"feature 0 is NaN":  {X: [][]float64{{math.NaN()}}, Y: []float64{1}},
		"target is +Inf":    {X: [][]float64{{1}}, Y: []float64{math.Inf(1)}},
		"the weight is 0":   {X: [][]float64{{1}}, Y: []float64{1}, Weights: []float64{0}},
		"than the limit of": {X: [][]float64{make([]float64, 256)}, Y: []float64{1}},
	} {
		for name, fit := range regressors {
			if _, err := fit(d); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: error %v, want %q", name, err, want)
			}
		}
	}
	if _, _, err := Boost(friedman(1, 9, 5, 0), BoostOptions{LearningRate: -1}); err == nil {
		t.Error("a negative learning rate was accepted")
	}
}

func TestBoostIsTheSameOnAnyNumberOfCores(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	d, opts := friedman(1, mostHands*crewRows, 10, 1), BoostOptions{Rounds: 5, FeatureShare: 0.8, Validation: friedman(2, 500, 10, 1)}
	var first Model
	for _, cores := range []int{1, 2, 7} {
		runtime.GOMAXPROCS(cores)
		m, _ := mustBoost(t, d, opts)
		if first == nil {
			first = m
		} else if !bytes.Equal(m, first) {
			t.Errorf("%d cores give another model than one", cores)
		}
	}
}

func TestHuberLossIgnoresOutliers(t *testing.T) {
	train, test := friedman(1, 2000, 5, 0), friedman(2, 500, 5, 0)
	for i := 0; i < len(train.Y); i += 25 {
		train.Y[i] += 200
	}
	squared, _ := mustBoost(t, train, BoostOptions{Rounds: 100})
	huber, _ := mustBoost(t, train, BoostOptions{Rounds: 100, HuberDelta: 1})
	if h, s := rmse(huber, test), rmse(squared, test); !(h < 1.2 && s > 10) {
		t.Errorf("RMSE is %.2f with the Huber loss and %.2f without", h, s)
	}
}

func TestEarlyStoppingKeepsTheBestRound(t *testing.T) {
	train, valid := friedman(1, 300, 5, 6), friedman(2, 300, 5, 6)
	stopped, rounds := mustBoost(t, train, BoostOptions{Validation: valid})
	if rounds < 2 || rounds > 100 {
		t.Fatalf("stopped at round %d", rounds)
	}
	for r := 1; r <= rounds+30; r++ {
		m, _ := mustBoost(t, train, BoostOptions{Rounds: r})
		if r == rounds && !bytes.Equal(m, stopped) {
			t.Errorf("the kept model is not that of round %d", r)
		}
		if rmse(m, valid) < rmse(stopped, valid) {
			t.Errorf("round %d is better than the kept round %d", r, rounds)
		}
	}
}

func TestRidgeRecoversALineAndStaysInRange(t *testing.T) {
	d := friedman(1, 200, 5, 0)
	for i, x := range d.X {
		x[1] *= 1000
		d.Y[i] = 3 + 2*x[0] - 0.004*x[1]
	}
	m, err := Ridge(d, 1e-9)
	if err != nil {
		t.Fatal(err)
	}
	if got := m.Predict([]float64{0.5, 250, 0, 0, 0}); !(math.Abs(got-3) < 1e-5) {
		t.Errorf("predicts %v, want 3", got)
	}
	if got := m.Predict([]float64{1e6, 250, 0, 0, 0}); !(got > 3.9 && got <= 4) {
		t.Errorf("predicts %v far outside the data, want the value at its edge", got)
	}
}

func BenchmarkBoost(b *testing.B) {
	d := friedman(1, 20000, 12, 1)
	for b.Loop() {
		mustBoost(b, d, BoostOptions{})
	}
}

func BenchmarkPredict(b *testing.B) {
	d := friedman(1, 5000, 12, 1)
	m, _ := mustBoost(b, d, BoostOptions{})
	for i := 0; b.Loop(); i++ {
		m.Predict(d.X[i%len(d.X)])
	}
}
