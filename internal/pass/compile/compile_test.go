package compile_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/engine"
	"github.com/stepcast/stepcast/internal/kernel/features"
	"github.com/stepcast/stepcast/internal/pass"
	"github.com/stepcast/stepcast/internal/pass/compile"
	"github.com/stepcast/stepcast/zoo"
)

// totals are sums over a step.
type totals struct {
	flops, bytes float64
	kernels      int
	peak         int64
	calls        map[string]int // by operator
}

func totalsOf(g *graph.Graph) totals {
	sum, live := totals{calls: map[string]int{}}, make([]int64, len(g.Ops)+1)
	kernels := make([]features.Kernel, len(g.Calls))
	for i, c := range g.Calls {
		kernels[i] = must(features.Describe(c))
	}
	for _, op := range g.Ops {
		k := &kernels[op.Call]
		sum.flops, sum.bytes, sum.kernels = sum.flops+k.FLOPs, sum.bytes+k.Bytes, sum.kernels+k.Launches
		sum.calls[g.Calls[op.Call].Name]++
	}
	for _, s := range g.Storages {
		if live[max(s.First, 0)] += s.Bytes; s.Last != graph.None {
			live[s.Last+1] -= s.Bytes
		}
	}
	for i := range g.Ops {
		sum.peak, live[i+1] = max(sum.peak, live[i]), live[i+1]+live[i]
	}
	return sum
}

func TestEveryModelKeepsItsProductsAndGradients(t *testing.T) {
	names := []string{"timm:swin_tiny_patch4_window7_224", "timm:convnext_tiny"}
	for _, entry := range zoo.List() {
		names = append(names, entry.Name)
	}
	for _, name := range names {
		for _, options := range []string{"precision=amp-bf16", "task=eval"} {
			eager, ours := must(build(name, options)), compiled(t, name, options)
			before, after := totalsOf(eager), totalsOf(ours)
			if after.flops < before.flops*0.999 || after.flops > before.flops*1.02 || after.kernels >= before.kernels {
				t.Errorf("%s with %s: %d kernels and %g FLOPs became %d and %g", name, options, before.kernels, before.flops, after.kernels, after.flops)
			}
			gradients := map[int]bool{}
			for i, p := range ours.Parameters {
				if had := eager.Parameters[i].Gradient != graph.None; had != (p.Gradient != graph.None) {
					t.Fatalf("%s: %s has lost or gained a gradient", name, p.Path)
				} else if had && (gradients[p.Gradient] || ours.Storages[p.Gradient].Bytes < p.Tensor.Bytes() || ours.Storages[p.Gradient].First > p.GradientReady) {
					t.Fatalf("%s: the gradient of %s is shared, too small or ready too early", name, p.Path)
				}
				gradients[p.Gradient] = true
			}
		}
	}
}

func TestCompileCombinesWithTheOtherOptions(t *testing.T) {
	engine.Checking = true
	for _, scope := range []string{"model", "blocks", "model+loss", "blocks+loss"} {
		for _, options := range []string{
			"ac=full", "ac=selective", "ac=every-2 kv_cache=true", "accumulate=4", "lora=8 lora_dropout=0.1 quantize=nf4", "kernels=liger loss=fused",
			"optimizer_impl=in-backward ac=full", "loss=chunked framework=torchtune batching=packed", "objective=dpo", "attention=eager optimizer=none",
			"fp8=tensorwise fp8_all_gather=true mesh=fsdp=4 framework=torchtitan", "fp8=rowwise ac=selective", "mesh=dp=4 accumulate=2 precision=amp-bf16",
			"mesh=pp=3,tp=2 accumulate=4", "compile=cuda-graphs mesh=dp=2", "compile=cuda-graphs accumulate=2",
		} {
			options = "compile=true compile_scope=" + scope + " " + options
			g := must(build(llama, options))
			copied := must(build(llama, options))
			p, err := engine.Lower(g)
			switch {
			case err != nil:
				t.Errorf("%s: %v", options, err)
			case totalsOf(p.Stages[0].Graph).calls["inductor::pointwise"] == 0:
				t.Errorf("%s: nothing was fused", options)
			case p.Replica != nil && g.Config.Degrees().FSDP > 1 && len(p.Replica.Blocks()) != 3:
				t.Errorf("%s: FSDP finds %d blocks", options, len(p.Replica.Blocks()))
			case !reflect.DeepEqual(g, copied):
				t.Errorf("%s: the pass changed its input", options)
			}
		}
	}
}

func TestTheScopeDecidesWhatStaysEager(t *testing.T) {
	for scope, want := range map[string][3]int{ // calls of embedding, _log_softmax, and entries into a graph
		"model+loss": {0, 0, 2}, "model": {0, 1, 2}, "blocks+loss": {1, 0, 8}, "blocks": {1, 1, 6},
	} {
		calls := totalsOf(compiled(t, llama, "compile_scope="+scope)).calls
		if got := [3]int{calls["embedding"], calls["_log_softmax"], calls["inductor::enter"]}; got != want || calls["_foreach_lerp_.Scalar"] != 1 {
			t.Errorf("%s: got %v, want %v", scope, got, want)
		}
	}
}

func TestAMisalignedHeadIsPadded(t *testing.T) {
	g := compiled(t, gpt2, "batch=8 seq=1024")
	for _, op := range g.Ops {
		if k := must(features.Describe(g.Calls[op.Call])); k.Family == features.GEMMUnaligned {
			t.Errorf("%s is left", g.Calls[op.Call])
		}
	}
	if small := compiled(t, gpt2, "batch=1 seq=16"); slices.ContainsFunc(small.Calls, func(c graph.Call) bool { return strings.Contains(c.String(), "50264") }) {
		t.Error("a memory-bound matmul is padded")
	}
}

func TestConvolutionsGoChannelsLastUnlessGrouped(t *testing.T) {
	for model, want := range map[string]bool{"resnet50": true, "timm:resnext50_32x4d": false} {
		g := compiled(t, model, "")
		for _, op := range g.Ops {
			if k := must(features.Describe(g.Calls[op.Call])); k.Convolution != nil && k.Convolution.ChannelsLast != want {
				t.Fatalf("%s: %s", model, g.Calls[op.Call])
			}
		}
	}
}

func TestCUDAGraphsHoldTheirPoolThroughTheUpdate(t *testing.T) {
	const options = "batch=8 seq=1024 compile_scope=blocks"
	plain, replayed := compiled(t, gpt2, options), compiled(t, gpt2, options+" compile=cuda-graphs")
	if a, b := totalsOf(plain), totalsOf(replayed); b.peak <= a.peak || b.peak > 2*a.peak || a.kernels != b.kernels {
		t.Errorf("a peak of %d bytes became %d", a.peak, b.peak)
	}
}

func TestWhatCannotBeCompiledIsRefused(t *testing.T) {
	for want, damage := range map[string]func(*graph.Graph){
		"version 1":        func(g *graph.Graph) { g.Values = nil },
		"only on a GPU":    func(g *graph.Graph) { g.Target = graph.Target{Device: graph.CPU} },
		"torch 2.0":        func(g *graph.Graph) { g.Config.Torch = "1.13" },
		"as Triton does":   func(g *graph.Graph) { g.Target.SM = 61 },
		"without bf16":     func(g *graph.Graph) { g.Target.SM = 75 },
		"one stream":       func(g *graph.Graph) { g.Ops[5].Stream = 1 },
		"a list of layers": func(g *graph.Graph) { g.Config.CompileScope, g.Parameters = "blocks", nil },
	} {
		g := must(build(gpt2, "compile=true"))
		damage(g)
		if err := compile.Fuse(&pass.Program{Graph: g}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzFuse rewires a graph, as a damaged file might have it.
func FuzzFuse(f *testing.F) {
	f.Add([]byte{0, 9, 1, 0, 3, 0, 200, 0, 1, 7, 1, 30, 2, 0, 0})
	bases := []*graph.Graph{must(build(gpt2, "compile=true")), must(build("resnet50", "compile=cuda-graphs"))}
	f.Fuzz(func(t *testing.T, edits []byte) {
		g := *bases[len(edits)%2]
		for g.Ops = slices.Clone(g.Ops); len(edits) >= 5; edits = edits[5:] {
			op, other := &g.Ops[(int(edits[0])<<8+int(edits[1]))%len(g.Ops)], g.Ops[(int(edits[3])<<8+int(edits[4]))%len(g.Ops)]
			switch edits[2] % 5 {
			case 0:
				op.Call = other.Call
			case 1:
				op.Inputs = other.Inputs
			case 2:
				op.Outputs = other.Outputs
			case 3:
				op.Phase, op.Module = other.Phase, other.Module
			default:
				*op = other
			}
		}
		if p := (&pass.Program{Graph: &g}); compile.Fuse(p) == nil {
			if err := p.Graph.Validate(); err != nil {
				t.Error(err)
			}
		}
	})
}

func BenchmarkFuse(b *testing.B) {
	for _, layers := range []int{16, 64, 256} {
		g := must(build(strings.Replace(llama, `"num_hidden_layers": 3`, fmt.Sprint(`"num_hidden_layers": `, layers), 1), "compile=true"))
		b.Run(fmt.Sprint(layers), func(b *testing.B) {
			for b.Loop() {
				_ = compile.Fuse(&pass.Program{Graph: g})
			}
		})
	}
}

func TestAFusedLossKeepsOneChunkAtATime(t *testing.T) {
	const options = "precision=bf16 batch=4 seq=2048 loss=fused"
	if before, after := totalsOf(must(build("llama_v3_1b", options))), totalsOf(compiled(t, "llama_v3_1b", options)); after.peak > before.peak {
		t.Errorf("compiling raises the peak from %d to %d bytes", before.peak, after.peak)
	}
}
