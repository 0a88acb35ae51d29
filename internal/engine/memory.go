package engine

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/pass/rank"
	"github.com/stepcast/stepcast/internal/sim/ledger"
)

const (
	// contextBytes allows for what the allocator never sees: the CUDA context and
	// the loaded kernels of PyTorch, cuBLAS and cuDNN.
	contextBytes = 1 << 30
	// communicatorBytes allows for the buffers that NCCL takes outside PyTorch's
	// allocator for each group: about 9 MiB over its three protocols, for each of 24
	// channels in a ring and in a tree.
	communicatorBytes = 2 * 24 * 9 << 20
)

// Memory is the device memory of a step's fullest GPU, at its fullest moment.
type Memory struct {
	PeakBytes int64
	ByKind    ledger.Held // adds up to PeakBytes
	Phase     graph.Phase // in which the peak falls
	Stage     int
	// HostBytes is what offloading and paging keep in the host's memory, for the GPU that has most.
	HostBytes int64
}

// outsideBytes returns what a GPU of a mesh holds outside PyTorch's allocator.
func outsideBytes(m graph.Mesh) int64 {
	bytes := int64(contextBytes)
	for _, degree := range []int{m.DP, m.FSDP, m.TP, m.PP, m.CP, m.EP} {
		if degree > 1 {
			bytes += communicatorBytes
		}
	}
	return bytes
}

// capacity returns what the allocator can have on a GPU of a mesh, with the GPU's memory
// changed by a share.
func (e Engine) capacity(mesh graph.Mesh, change float64) int64 {
	return e.GPU.MemoryBytes + int64(change*float64(e.GPU.MemoryBytes)) - outsideBytes(mesh)
}

// UsableBytes returns the highest peak that can fit a GPU of a mesh safely. Whether a
// lower one does is for the allocator's replay to say.
func (e Engine) UsableBytes(mesh graph.Mesh) int64 { return max(0, e.capacity(mesh, -doubtShare)) }

// fullest returns the memory of the stage that needs most.
func (f *Forecast) fullest() (m Memory) {
	vocabulary := ledger.Vocabulary(f.Graph)
	for i, stage := range f.program.Stages {
		f.ledgers[i].Vocabulary = vocabulary
		peak := f.ledgers[i].Peak()
		if f.peaks = append(f.peaks, peak.Total()); i == 0 || peak.Total() > m.PeakBytes {
			m = Memory{PeakBytes: peak.Total(), ByKind: peak.Held, Phase: stage.Ops[peak.Op].Phase, Stage: i}
		}
	}
	for _, stage := range f.program.Stages {
		m.HostBytes = max(m.HostBytes, stage.HostBytes+rank.PagedBytes(stage))
	}
	return m
}
