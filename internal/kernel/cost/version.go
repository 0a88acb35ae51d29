package cost

import "github.com/stepcast/stepcast/internal/kernel/features"

// revisions counts, for each family, the changes of its costs or its
// feature vector. A test fails if one changes and its count doesn't. Features that are
// only appended need none, since an older model reads no further than its own.
var revisions = map[features.Family]int{
	features.GEMMUnaligned: 2, features.FlashAttentionBackward: 1, features.CuDNNAttentionBackward: 1,
	features.Conv: 2, features.ConvBackward: 2, features.ConvTF32: 2, features.ConvTF32Backward: 2,
	features.ConvFP32: 1, features.ConvFP32Backward: 1, features.Depthwise: 1, features.DepthwiseBackward: 1,
	features.Foreach: 2, features.Reduction: 1, features.Softmax: 1, features.SoftmaxWide: 1,
	features.BatchNorm: 1, features.BatchNormBackward: 1, features.Loss: 2,
	features.GroupNorm: 1, features.GroupNormBackward: 2, features.LayerNormBackward: 1, features.RMSNormBackward: 1,
	features.LayerNorm: 1, features.RMSNorm: 1,
	features.GEMMTF32: 1, features.BMM: 1, features.BMMFP32: 1, features.GEMMFP8: 2, features.GEMMFP8Rowwise: 3,
	features.AllReduce: 1, features.AllGather: 1, features.ReduceScatter: 1, features.SendRecv: 1, features.AllToAll: 1, features.Network: 1,
}

// architectureRevisions counts the changes that touched some architectures alone, so
// that what was learned on the others stays valid. A CPU's compute capability is 0.
func architectureRevisions(sm int) int {
	switch {
	case sm == 0 || sm == ampereSM || sm == hopperSM:
		return 0
	case architectureOf(sm).tensorGEMM == &cardGEMM:
		return 2
	}
	return 1
}

// Version identifies the model of a family on GPUs of a compute capability. A ratio that
// was learned against one version is void for another.
func Version(f features.Family, sm int) int { return 1 + revisions[f] + architectureRevisions(sm) }

// HostVersion identifies the host's costs, as [Version] does a family's. A calibration's
// multiplier on them is void for another version.
const HostVersion = 1
