package datasets

import (
	"fmt"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/ingest/table"
)

const servingAttention = "a serving engine's attention (FlashAttention-3, Triton or a paged cache), which eager PyTorch doesn't run"

// The sizes that AIConfigurator's collector fixes for multi-head latent attention.
const (
	mlaHeadSize = 128
	mlaRank     = 512
)

// aiconfigurator reads one of AIConfigurator's *_perf tables.
func (im *importer) aiconfigurator(t *table.Table) error {
	var scaled []Row
	for i := range t.Rows {
		line := &t.Rows[i]
		call, reason := aiconfiguratorCall(t, line)
		if err := line.Err(); err != nil {
			return err
		}
		if call == "" {
			im.report.skip(reason, 1)
			continue
		}
		device, err := im.gpuNamed(line.Optional("device"))
		if err != nil {
			return err
		}
		r := Row{
			GPU: device, TimeUS: microseconds(line.Positive("latency")), Clock: ClockGraph, Cache: CacheWarm,
			Source: "aiconfigurator", Software: strings.TrimSpace(line.Optional("framework") + " " + line.Optional("version")),
		}
		if t.Has("message_size") { // nccl-tests took these, without a graph
			r.Clock, r.Cache = ClockQueued, ""
		}
		if err := im.add(line, r, call); err != nil {
			return err
		}
		if last := len(im.rows) - 1; im.rows[last].Call.Name == "_scaled_mm" {
			scaled, im.rows = append(scaled, im.rows[last]), im.rows[:last]
		}
	}
	im.rows = append(im.rows, im.subtractCasts(scaled)...)
	return nil
}

// aiconfiguratorCall returns the call that a row timed, or why there is none.
func aiconfiguratorCall(t *table.Table, line *table.Row) (call, reason string) {
	op := strings.ToLower(line.Text("op_name"))
	dtypeColumn := "bmm_dtype"
	switch {
	case op == "gemm":
		dtypeColumn = "gemm_dtype"
	case op == "mla_gen_pre" || op == "mla_gen_post":
	case strings.Contains(op, "attention"):
		return "", servingAttention
	case t.Has("message_size"):
		return aiconfiguratorCollective(line)
	default:
		return "", fmt.Sprintf("AIConfigurator's operator %.40q, which has no importer", op)
	}
	dtype, ok := map[string]graph.DType{"bfloat16": graph.BFloat16, "float16": graph.Float16}[strings.ToLower(line.Text(dtypeColumn))]
	if op == "gemm" && strings.EqualFold(line.Text(dtypeColumn), "fp8") {
		return scaledCall(line)
	}
	if !ok {
		return "", "a quantised matmul"
	}
	if op == "gemm" {
		return "mm(" + linearOperands(dtype, size(line, "m"), size(line, "n"), size(line, "k")) + ")", ""
	}
	k, n := mlaHeadSize, mlaRank
	if op == "mla_gen_post" {
		k, n = n, k
	}
	// Both operands are transposed views: of [tokens,heads,k] and of [heads,n,k].
	heads, tokens := size(line, "num_heads"), size(line, "num_tokens")
	input := graph.Tensor{DType: dtype, Shape: []int{heads, tokens, k}, Strides: []int{k, heads * k, 1}}
	weight := graph.Tensor{DType: dtype, Shape: []int{heads, k, n}, Strides: []int{n * k, 1, k}}
	return fmt.Sprintf("bmm(%s, %s)", input, weight), ""
}
