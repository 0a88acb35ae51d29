package cost

import "testing"

func TestALoopIsQuickerThanAStepOnlyWhileL2HoldsIt(t *testing.T) {
	g := lookup(t, "L40S")
	l2 := float64(g.L2Bytes)
	streaming := describe(t, "mm(bf16[8,4096], bf16[4096,2048]{1,4096})", 0, "")
	if held, lost := FromLoopCache(streaming, g, l2/2), FromLoopCache(streaming, g, 2*l2); held < 1.2 || lost > 0.9 {
		t.Errorf("a step takes %.2f times as long as a loop within L2, and %.2f times as one beyond it", held, lost)
	}
	multiplying := describe(t, "mm(bf16[16384,16384], bf16[16384,16384]{1,16384})", 0, "")
	if f := FromLoopCache(multiplying, g, 2*l2); f < 0.999 || f > 1 {
		t.Errorf("the cache moves a matmul that the tensor cores bound by %v", f)
	}
}

func TestPatchesOfAnImageNeedNotPadTheirChannels(t *testing.T) {
	g := lookup(t, "RTX-4090")
	k := describe(t, "convolution(f16[1024,3,224,224], f16[768,3,16,16], None, [16,16], [0,0], [1,1], False, [0,0], 1)", 0, "")
	if rate := k.FLOPs / Seconds(k, g); rate < g.FLOPS.FP32/5 || rate > g.FLOPS.FP32 {
		t.Errorf("got %.3g FLOP/s, want a good part of the CUDA cores' %.3g", rate, g.FLOPS.FP32)
	}
}
