package datasets

import (
	"fmt"
	"math"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/ingest/table"
	"github.com/stepcast/stepcast/internal/kernel/cost"
	"github.com/stepcast/stepcast/internal/kernel/features"
)

const (
	// mostCastShare bounds the cast's time over the matmul's at the hardware's peaks. An
	// error of a tenth in the cast then moves the matmul's time by 5% at most.
	mostCastShare = 0.5
	// narrowColumns is the widest output whose row is mostly the cast.
	narrowColumns = 64
)

// scaledCall returns the FP8 matmul of a row of AIConfigurator's. TensorRT-LLM scales
// whole tensors and calls cuBLASLt, and SGLang scales rows and calls CUTLASS, as PyTorch does for each.
func scaledCall(line *table.Row) (call, reason string) {
	m, n, k := size(line, "m"), size(line, "n"), size(line, "k")
	var scales string
	switch strings.ToLower(line.Optional("framework")) {
	case "trtllm":
		scales = "f32[], f32[]"
	case "sglang":
		scales = fmt.Sprintf("f32[%d,1], f32[1,%d]", m, n)
	default:
		return "", "a quantised matmul whose scaling is unknown"
	}
	return fmt.Sprintf("_scaled_mm(%s, %s, None, None, bf16, True)", linearOperands(graph.Float8, m, n, k), scales), ""
}

// castKey is all that the time to quantise an input depends on.
type castKey struct {
	gpu, software string
	rows, columns int
}

// subtractCasts takes the quantising of the input, which AIConfigurator's FP8 rows include,
// out of their times. The table measures it itself: a row with the same input and a narrow
// output is that cast, and a small matmul that the physical model accounts for. The quickest
// such row counts, since a disturbance only ever adds time.
func (im *importer) subtractCasts(rows []Row) []Row {
	keyOf := func(r Row) castKey {
		input := r.Call.Arg(0).Tensor.Shape
		return castKey{r.GPU, r.Software, input[0], input[1]}
	}
	columnsOf := func(r Row) int { return r.Call.Arg(1).Tensor.Shape[1] }
	casts := map[castKey]float64{}
	for _, r := range rows {
		if columnsOf(r) > narrowColumns {
			continue
		}
		k, err := features.Describe(r.Call)
		seconds, timed := r.KernelSeconds()
		if spec, known := im.specOf(r.GPU); err == nil && timed && known && spec.FLOPS.FP8 > 0 {
			// Rounding keeps the last bits, which differ between processors, out of the rows.
			castUS := math.Round(max(seconds-cost.Seconds(k, spec), cost.GapSeconds)*1e7) / 10
			if other, seen := casts[keyOf(r)]; !seen || castUS < other {
				casts[keyOf(r)] = castUS
			}
		}
	}
	kept := rows[:0]
	for _, r := range rows {
		key := keyOf(r)
		castUS, known := casts[key]
		spec, _ := im.specOf(r.GPU)
		m, n, k := float64(key.rows), float64(columnsOf(r)), float64(key.columns)
		switch {
		case !known:
			im.report.skip("an FP8 matmul and its cast, with no narrow row or no specification to tell them apart", 1)
		// The peaks decide, since to go by the measured time would keep the slow rows alone.
		case castUS >= r.TimeUS || castUS > mostCastShare*1e6*max(2*m*n*k/spec.FLOPS.FP8, (m*k+k*n+2*m*n)/spec.MemoryBytesPerSecond):
			im.report.skip("an FP8 matmul that is too short beside the cast in its time", 1)
		default:
			r.TimeUS = microseconds((r.TimeUS - castUS) / 1e3)
			kept = append(kept, r)
		}
	}
	return kept
}
