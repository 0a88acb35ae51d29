package bundle

import (
	"slices"
	"testing"

	"github.com/stepcast/stepcast/datasets"
	"github.com/stepcast/stepcast/graph"
)

func TestAnUnprofiledArchitectureBorrowsWhatTheOthersShare(t *testing.T) {
	rowsOf := func(h100, a100, l40s float64) []datasets.Row {
		return slices.Concat(grid(t, lookup(t, "H100"), always(h100)), grid(t, lookup(t, "A100"), always(a100)), grid(t, lookup(t, "L40S"), always(l40s)))
	}
	call, card := gemm(t, 1024, 2048, 2048), lookup(t, "A40")
	p, _ := train(t, rowsOf(1.4, 1.4, 1.4), TrainOptions{AcrossGPUs: true})
	expect(t, p, call, card, 1.4, BasisExtrapolated)
	expect(t, p, call, lookup(t, "RTX-4090"), 1, BasisAnalytic) // an L40S's chip at half its rate
	expect(t, p, call, lookup(t, "T4"), 1, BasisAnalytic)       // which has no tensor cores for bf16

	// GPUs that disagree predict one another no better than the physical model does.
	p, _ = train(t, rowsOf(1.5, 0.9, 1), TrainOptions{AcrossGPUs: true})
	expect(t, p, call, card, 1, BasisAnalytic)
}

func TestASlowNetworkCountsOnce(t *testing.T) {
	h100 := lookup(t, "H100")
	gather := func(elements int64, gbps float64) graph.Call {
		return graph.Collective{Kind: graph.AllGather, DType: graph.BFloat16, Elements: elements, Ranks: 16, Nodes: 2, NetworkShare: 1, NetworkGbps: gbps}.Call()
	}
	trained := func(gbps, ratio float64) *Predictor {
		var rows []datasets.Row
		for elements := int64(1 << 26); elements <= 1<<30; elements *= 2 {
			rows = append(rows, timed(t, gather(elements, gbps), h100, ratio))
		}
		p, _ := train(t, rows, TrainOptions{})
		return p
	}
	// The rows name no rate, and their network is a third as fast as the usual one.
	p := trained(0, 3)
	expect(t, p, gather(1<<28, 0), h100, 3, BasisLearned)
	expect(t, p, gather(1<<28, 800), h100, 1, BasisAnalytic)

	p = trained(800, 1.2)
	expect(t, p, gather(1<<28, 800), h100, 1.2, BasisLearned)
	expect(t, p, gather(1<<28, 100), h100, 1.2, BasisLearned)
}

func TestCollectivesAreLentOverNVLinkAlone(t *testing.T) {
	call := parse(t, "c10d::all_reduce(bf16[16777216], ranks=8)")
	for _, c := range []struct {
		from, to string
		ratio    float64
		basis    Basis
	}{{"H100", "H200", 1.5, BasisExtrapolated}, {"H100", "H100-PCIE", 1, BasisAnalytic}, {"L40S", "L4", 1, BasisAnalytic}} {
		p, _ := train(t, []datasets.Row{timed(t, call, lookup(t, c.from), 1.5)}, TrainOptions{})
		expect(t, p, call, lookup(t, c.to), c.ratio, c.basis)
	}
}

func TestTwinsDoNotVouchForAnotherArchitecture(t *testing.T) {
	rows := slices.Concat(grid(t, lookup(t, "H100"), always(1.5)), grid(t, lookup(t, "H200"), always(1.5)), grid(t, lookup(t, "A100"), always(1)))
	p, _ := train(t, rows, TrainOptions{AcrossGPUs: true})
	expect(t, p, gemm(t, 1024, 2048, 2048), lookup(t, "A40"), 1, BasisAnalytic)
}
