package engine

import (
	"fmt"

	"github.com/stepcast/stepcast/gpu"
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/kernel/cost"
	"github.com/stepcast/stepcast/internal/kernel/timing"
	"github.com/stepcast/stepcast/internal/pass/topology"
)

// networkShare is the share of the kernels' time from which a network of known rate is worth a
// warning. One of an assumed rate always is, since the real one may be a hundred times slower.
const networkShare = 0.01

// assumedNetworkGbps returns a node's bandwidth where config names none: that of
// the GPU's usual cluster, less the adapters of the GPUs that a smaller node lacks.
func assumedNetworkGbps(config graph.Config, spec gpu.Spec) float64 {
	return cost.UsualNetworkGbps(spec) * min(1, float64(config.NodeSize())/graph.DefaultGPUsPerNode)
}

// linkWarnings say which links have no measurement behind them.
func linkWarnings(config graph.Config, spec gpu.Spec, calls []timing.Call) (found []string) {
	if _, share := operators(calls, (*timing.Call).OnUnmeasuredNetwork); share > 0 && (share >= networkShare || config.NetworkGbps == 0) {
		warning := fmt.Sprintf("the network between nodes is modelled, not measured, and carries %.2g%% of the kernels' time", 100*share)
		if config.NetworkGbps == 0 {
			warning += fmt.Sprintf("; it is assumed to have %g Gbps a node, so give yours with --network-gbps", assumedNetworkGbps(config, spec))
		}
		found = append(found, warning)
	}
	if _, share := operators(calls, (*timing.Call).OnUnmeasuredLink); share > 0 && spec.Link.Kind != gpu.NVLink {
		found = append(found, "these GPUs exchange over PCIe, where the board's topology can make collectives many times slower than modelled; "+
			"time yours with stepcast profile --collectives")
	}
	if tp := config.Degrees().TP; topology.Collective(config, graph.AllReduce, topology.TP, graph.Float32, 1).Nodes > 1 {
		found = append(found, fmt.Sprintf("tp=%d doesn't divide a node of %d GPUs, so every layer waits for the network", tp, config.NodeSize()))
	}
	return found
}
