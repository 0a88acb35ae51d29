package accuracy

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/internal/kernel/bundle"
	"github.com/stepcast/stepcast/internal/kernel/features"
	"github.com/stepcast/stepcast/internal/kernel/learn"
)

// GEMMScore is the mean error, in percent, on the held-out rows of one GPU's table.
type GEMMScore struct {
	GPU               string
	Rows              int
	Learned, Analytic float64
	Noise             float64 // see [noise]
}

// GEMMs cross-validates on AIConfigurator's tables. It sorts the distinct values of n
// and k, leaves the two ends in, and in each of five folds holds out every row that has
// every fifth value.
func GEMMs(dataDir string) (scores []GEMMScore, err error) {
	for _, folder := range []string{"h100_sxm", "a100_sxm"} {
		rows, _, err := datasets.Import([]string{filepath.Join(dataDir, "operators", "aiconfigurator", folder, "gemm")}, datasets.ImportOptions{})
		if err != nil {
			return nil, err
		}
		s, err := crossValidate(rows)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", folder, err)
		}
		scores = append(scores, s)
	}
	return scores, nil
}

func crossValidate(rows []datasets.Row) (GEMMScore, error) {
	const folds = 5
	spec, err := gpu.Lookup(rows[0].GPU)
	if err != nil {
		return GEMMScore{}, err
	}
	kernels, sizes := make([]features.Kernel, len(rows)), make([][]int, len(rows))
	for i, row := range rows {
		if kernels[i], err = features.DescribeFor(row.Call, row.Torch()); err != nil {
			return GEMMScore{}, err
		}
		sizes[i] = []int{kernels[i].Matmul.N, kernels[i].Matmul.K}
	}
	var learned, analytic, tested float64
	for _, fold := range learn.SizeFolds(sizes, folds) {
		var seen []datasets.Row
		for _, i := range fold.Train {
			seen = append(seen, rows[i])
		}
		p, _, err := bundle.Train(seen, bundle.TrainOptions{DiscardRows: true})
		if err != nil {
			return GEMMScore{}, err
		}
		for _, i := range fold.HeldOut {
			seconds, ok := rows[i].KernelSeconds()
			if !ok {
				return GEMMScore{}, fmt.Errorf("%s has no kernel time", rows[i].Origin)
			}
			measured := rows[i].TimeUS / 1e6 // the table's own time, which holds its clock's overhead
			learned += math.Abs(p.Predict(kernels[i], spec).Seconds-seconds) / measured
			analytic += math.Abs(p.Analytic(kernels[i], spec).Seconds-seconds) / measured
			tested++
		}
	}
	return GEMMScore{spec.Name, len(rows), 100 * learned / tested, 100 * analytic / tested, noise(rows, kernels)}, nil
}

// noise is the mean error, in percent, of taking a row's time from rows that do the same work.
// With m from 10 to 16, one n and k fill the same tiles, so each gets the median of the other six.
func noise(rows []datasets.Row, kernels []features.Kernel) float64 {
	const leastM, mostM = 10, 16
	alike := map[[2]int][]float64{}
	for i, k := range kernels {
		if m := k.Matmul; m.M >= leastM && m.M <= mostM {
			alike[[2]int{m.N, m.K}] = append(alike[[2]int{m.N, m.K}], rows[i].TimeUS)
		}
	}
	var sum, n float64
	for _, times := range alike {
		slices.Sort(times)
		for i, own := range times {
			if others := slices.Delete(slices.Clone(times), i, i+1); len(others) > 0 {
				median := (others[(len(others)-1)/2] + others[len(others)/2]) / 2
				sum, n = sum+math.Abs(median/own-1), n+1
			}
		}
	}
	return 100 * sum / n
}
