// Package features tells what work an ATen call gives a CUDA device: which
// kernels PyTorch launches, their FLOPs and bytes, and the feature vector that
// a regressor sees. One code path serves training and prediction.
package features

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
)

// Kernel is the device work of one call. It has at most one of Matmul,
// Attention, Convolution and Collective, and any number of Passes.
type Kernel struct {
	Family   Family
	DType    graph.DType
	FLOPs    float64 // of products that the result needs: causal attention counts about half
	Bytes    float64 // read and written, each operand once for each kernel that touches it
	Launches int     // 0 for views, allocations and host work
	Unknown  bool    // the operator is costed by its bytes alone, which the user must be told
	InPlace  bool    // it writes to an argument, and allocates no result
	// WorkspaceBytes is the memory that the call takes from PyTorch's allocator and
	// returns before it ends.
	WorkspaceBytes float64

	Matmul      *Matmul
	Attention   *Attention
	Convolution *Convolution
	Collective  *graph.Collective
	Passes      []Pass // the memory-bound kernels

	operator string // the name, less what doesn't change the work
	main     int    // index of the pass that decides the family
}

// Matmul is Batch products of an M×K and a K×N matrix.
type Matmul struct {
	Batch, M, N, K int
	TransA, TransB bool // the operand is column-major; F.linear has TransB alone
	Bias           bool // a row is added in the epilogue
	Accumulate     bool // the output is read too
	Grouped        bool // the batch is groups, which offsets on the device delimit
	TF32           bool
	AlignBytes     int // that all rows of all operands start on, up to 16
	// OldLibrary is set for the cuBLAS of PyTorch before 2.7, which has fewer and
	// slower kernels for Hopper.
	OldLibrary bool

	// These are set for FP8 alone. With FastAccumulation, Hopper's tensor cores keep the
	// sums in their own precision to the end.
	Scaling          Scaling
	OutBytes         int // of an element of the output
	FastAccumulation bool
}

// Attention is one fused attention kernel. Its family says which.
type Attention struct {
	Batch, Heads, KVHeads int
	Queries, Keys         int
	HeadDim, ValueDim     int
	Causal, Dropout, Bias bool
	Backward, BiasGrad    bool
	FirstFlash            bool // FlashAttention-1, which PyTorch had before 2.2
	Window                int  // the most keys that a causal query sees, or 0 for all
}

// Pairs returns the query and key pairs of one head that the mask leaves.
func (a Attention) Pairs() float64 {
	q, k := float64(a.Queries), float64(a.Keys)
	if !a.Causal {
		return q * k
	}
	if a.Window > 0 {
		k = float64(a.Window)
	}
	side := min(q, k)
	return side*(side+1)/2 + (q-side)*k
}

// Convolution is a convolution with its spatial dimensions flattened. A
// transposed one is given as the ordinary one of which it is the input gradient.
type Convolution struct {
	Batch, In, Out, Groups int // In and Out are channels
	InPixels, OutPixels    int // of one sample
	Taps                   int // of one filter
	Stride                 int // the largest
	ChannelsLast, TF32     bool
	// The products that the call computes.
	Forward, InputGrad, WeightGrad bool
}

// MultiplyAdds returns those of one of the three products.
func (c Convolution) MultiplyAdds() float64 {
	return product(c.Batch, c.OutPixels, c.Out, c.In/c.Groups, c.Taps)
}

// Unread returns the input's elements that a stride wider than the filter steps over.
func (c Convolution) Unread() float64 {
	return product(c.Batch, c.In) * max(0, float64(c.InPixels)-product(c.OutPixels, c.Taps))
}

// Pattern is how a memory-bound kernel walks its data.
type Pattern uint8

// The patterns, with the PyTorch kernels that have them.
const (
	PatternVector           Pattern = iota // vectorized_elementwise_kernel, cudaMemcpy on the device
	PatternUnrolled                        // unrolled_elementwise_kernel
	PatternStrided                         // elementwise_kernel, which divides to find each offset
	PatternHost                            // cudaMemcpy to or from the host
	PatternCat                             // CatArrayBatchedCopy, an element at a time
	PatternRandom                          // fused_dropout_kernel, distribution kernels
	PatternForeach                         // multi_tensor_apply_kernel
	PatternReduce                          // reduce_kernel
	PatternWarpSoftmax                     // softmax_warp_forward and _backward
	PatternBlockSoftmax                    // cunn_SoftMaxForward and its kin
	PatternLayerNorm                       // vectorized_layer_norm_kernel
	PatternRMSNorm                         // the same without the mean
	PatternLayerNormGrad                   // layer_norm_grad_input_kernel_vectorized
	PatternColumnSums                      // GammaBetaBackwardCUDAKernel
	PatternMoments                         // RowwiseMomentsCUDAKernel
	PatternChannel                         // batch norm: a block for each channel
	PatternSerial                          // nll_loss_forward_reduce_cuda_kernel_2d, sum_and_scatter: a chain of loads
	PatternWindow                          // pooling and upsampling: a thread for each output
	PatternPlane                           // adaptive pooling: a block for each plane
	PatternIndex                           // index_elementwise_kernel, indexSelectLargeIndex
	PatternSort                            // one digit of a radix sort or select, or a scan
	PatternColumnReduce                    // reduce_kernel where the innermost dimension stays
	PatternChannelsLast                    // batch norm whose threads each keep a few channels
	PatternChannelMap                      // batch_norm_transform_input_kernel
	PatternPinned                          // cudaMemcpyAsync to or from pinned memory
	PatternHostMemory                      // no kernel: the CPU sweeps its own memory
	PatternGenerated                       // Inductor's triton_poi_
	PatternGeneratedRows                   // triton_per_ and triton_red_
	PatternGeneratedColumns                // triton_red_ where the innermost dimension stays
	PatternPlaneSums                       // ComputeInternalGradientsCUDAKernel, of group norm
)

// Pass is a memory-bound kernel. A field that its pattern has no use for is 0.
type Pass struct {
	Pattern  Pattern
	Launches int
	Elements float64 // that threads handle, padding included
	Bytes    float64 // each operand once
	Inputs   int     // tensors read for each element
	Casts    int     // of them, those whose type is resolved at run time
	Dims     int     // that the offset of an element is computed from
	Math     float64 // arithmetic instructions for each element
	Sectors  float64 // for each element, 32-byte fetches that no neighbouring thread shares

	Rows     float64 // independent rows, each with a fixed cost
	Blocks   float64 // the grid, where it can limit the kernel
	Threads  int     // of a block
	Steps    float64 // dependent trips to memory of a block, over all launches
	Tail     float64 // further trips of the last block alone, when all others have ended
	RowBytes float64 // that a block reads more than once
	Rereads  float64 // how many more times

	// RefetchBytes come from DRAM again unless L2 holds ReuseBytes, which is how much
	// the kernel reads before it comes back to them.
	RefetchBytes, ReuseBytes float64
}

// Key is equal for two calls that give the device the same work, whatever their
// scalar values, and whether or not they work in place.
func (k Kernel) Key() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s %s %s", k.Family, k.operator, k.DType)
	switch {
	case k.Matmul != nil:
		fmt.Fprint(&b, *k.Matmul)
	case k.Attention != nil:
		fmt.Fprint(&b, *k.Attention)
	case k.Convolution != nil:
		fmt.Fprint(&b, *k.Convolution)
	case k.Collective != nil:
		fmt.Fprint(&b, *k.Collective)
	}
	for _, p := range k.Passes {
		fmt.Fprint(&b, p)
	}
	return b.String()
}

// SameWork reports whether two kernels differ at most in their operator's name, and so cost the same.
func SameWork(a, b *Kernel) bool {
	if a.Family != b.Family || a.Bytes != b.Bytes || a.InPlace != b.InPlace || !slices.Equal(a.Passes, b.Passes) {
		return false
	}
	renamed := *a
	renamed.operator, renamed.Passes = b.operator, b.Passes
	return reflect.DeepEqual(&renamed, b)
}

// Sizes returns the sizes by which cross-validation holds out whole values: n
// and k of a product, the lengths of attention, the channels of a convolution,
// the width of a row, or else the elements.
func (k Kernel) Sizes() []int {
	switch {
	case k.Matmul != nil:
		return []int{k.Matmul.N, k.Matmul.K}
	case k.Attention != nil:
		return []int{k.Attention.Queries, k.Attention.Keys}
	case k.Convolution != nil:
		return []int{k.Convolution.In, k.Convolution.Out}
	case k.Collective != nil:
		return []int{int(k.Collective.Bytes())}
	case len(k.Passes) == 0:
		return nil
	}
	p := k.Passes[k.main]
	return []int{int(p.Elements / max(p.Rows, 1))}
}

// product multiplies in floating point, which can't overflow.
func product(sizes ...int) float64 {
	p := 1.0
	for _, s := range sizes {
		p *= float64(s)
	}
	return p
}

// count is the product of sizes, cut off at what a tensor can hold.
func count(sizes ...int) int { return int(min(product(sizes...), graph.MaxElements)) }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func indicator(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
