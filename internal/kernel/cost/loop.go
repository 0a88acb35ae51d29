package cost

import (
	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/internal/kernel/features"
)

// How L2 serves a timing loop, from AIConfigurator's matmuls on seven GPUs.
const (
	// A loop starts to miss once its bytes are firstLoopMiss of L2, and always does from allLoopMiss on.
	firstLoopMiss, allLoopMiss = 0.7, 1.2
	// hitShare is the time of a byte from L2 over that of one from DRAM.
	hitShare = 0.3
)

// FromLoopCache returns the factor that moves a matmul's time from a loop that cycles through
// loopBytes to a step. The loop finds all its operands in L2 if they fit, and else none. A step
// finds those that the kernel before it wrote, which is what [Seconds] stands for.
func FromLoopCache(k features.Kernel, g gpu.Spec, loopBytes float64) float64 {
	step := deviceOf(g)
	loop := step
	loop.warmShare = 0
	miss := min(1, max(0, (loopBytes/float64(g.L2Bytes)-firstLoopMiss)/(allLoopMiss-firstLoopMiss)))
	bytes := mainBytes(k)
	return step.matmul(*k.Matmul, k.DType, bytes) / loop.matmul(*k.Matmul, k.DType, bytes*(miss+(1-miss)*hitShare))
}
