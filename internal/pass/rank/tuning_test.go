package rank_test

import (
	"slices"
	"testing"

	"github.com/stepcast/stepcast/graph"
)

// mostOfKind returns the most bytes of one kind that the first rank holds at once.
func mostOfKind(t *testing.T, options string, kind graph.StorageKind) (most int64, rank *graph.Graph) {
	t.Helper()
	stages, _, err := lower(build(t, llama, options))
	if err != nil {
		t.Fatal(err)
	}
	rank = stages[0].Graph
	live := make([]int64, len(rank.Ops))
	for _, s := range rank.Storages {
		for i := max(s.First, 0); s.Kind == kind && i < len(live) && (s.Last == graph.None || i <= s.Last); i++ {
			live[i] += s.Bytes
		}
	}
	return slices.Max(live), rank
}

func TestFSDPGathersTheReferencePassALayerAtATime(t *testing.T) {
	const layers = 4
	for _, options := range []string{"", "lora=4"} {
		gathers := func(objective string) (count int) {
			_, g := mostOfKind(t, "mesh=fsdp=4 "+options+" objective="+objective, graph.Parameters)
			for _, op := range g.Ops {
				if g.Calls[op.Call].Name == "c10d::all_gather" {
					count++
				}
			}
			return count
		}
		if got := gathers("dpo") - gathers("sft"); got != layers {
			t.Errorf("%q: DPO adds %d all-gathers, want %d", options, got, layers)
		}
	}
	alone, _ := mostOfKind(t, "mesh=fsdp=4 lora=4", graph.Parameters)
	if twice, _ := mostOfKind(t, "mesh=fsdp=4 lora=4 objective=dpo", graph.Parameters); twice > alone {
		t.Errorf("the policy as its own reference holds %d bytes of weights, and alone %d", twice, alone)
	}
}

func TestAStepInsideBackwardFreesGradientsOnARankToo(t *testing.T) {
	all, _ := mostOfKind(t, "mesh=tp=2 optimizer_impl=fused", graph.Gradients)
	if few, _ := mostOfKind(t, "mesh=tp=2 optimizer_impl=in-backward", graph.Gradients); few == 0 || few > all/4 {
		t.Errorf("%d bytes of gradients at once, of %d in all", few, all)
	}
}

func TestAFusedLossLeavesOneGradientOfTheHead(t *testing.T) {
	plain, _ := mostOfKind(t, "accumulate=2", graph.Gradients)
	if fused, _ := mostOfKind(t, "accumulate=2 loss=fused", graph.Gradients); fused != plain {
		t.Errorf("%d bytes of gradients, want %d", fused, plain)
	}
}

func TestFSDP1KeepsTheInputsOfFrozenReentrantBlocks(t *testing.T) {
	const layers, step = 4, "mesh=fsdp=4 precision=bf16 ac=full "
	// atTheEnd counts the hidden states that are alive when the first block's backward pass has ended.
	atTheEnd := func(options string) (count int) {
		_, g := mostOfKind(t, step+options, graph.Activations)
		lookUp := g.Ops[slices.IndexFunc(g.Ops, func(op graph.Op) bool { return g.Calls[op.Call].Name == "embedding" })]
		end := slices.IndexFunc(g.Ops, func(op graph.Op) bool { return op.Phase == graph.Optimizer }) - 1
		for _, s := range g.Storages {
			if s.Kind == graph.Activations && s.Bytes == g.Calls[lookUp.Call].Results[0].Bytes() && s.Last == end {
				count++
			}
		}
		return count
	}
	for options, keeps := range map[string]bool{
		"lora=4 ac_reentrant=true fsdp_version=1": true, "lora=4 ac_reentrant=true torch=2.4": true,
		"lora=4 fsdp_version=1 transformers=4.46 precision=bf16-amp": true, "lora=4 fsdp_version=1 transformers=4.46 precision=bf16": false,
		"lora=4 fsdp_version=1 transformers=4.46 precision=bf16-amp ac_reentrant=false": false,
		"lora=4 ac_reentrant=true": false, "lora=4 fsdp_version=1": false, "ac_reentrant=true fsdp_version=1": false,
	} {
		if got := atTheEnd(options); keeps && got < 2*layers-1 || got > 2*layers || !keeps && got > 0 {
			t.Errorf("%s: %d hidden states of %d layers last until the end of backward", options, got, layers)
		}
	}
}
