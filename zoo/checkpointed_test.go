package zoo

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"testing"

	"github.com/stepcast/stepcast/internal/dev/testenv"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

// The parity tests hand our own list to PyTorch, so they can't tell if it is the library's.
func TestFullCheckpointingWrapsWhatTransformersDoes(t *testing.T) {
	python := testenv.Python(t)
	t.Parallel()
	var networks []spec.Network
	var ours [][]string
	for _, c := range slices.Concat(decoderCases, recentDecoders, bothEras, currentEra, otherShapes) {
		m, err := c.model()
		if err != nil {
			t.Fatal(err)
		}
		networks, ours = append(networks, m.spec.Networks[0]), append(ours, slices.Sorted(slices.Values(m.spec.Checkpoint)))
	}
	input, err := json.Marshal(networks)
	if err != nil {
		t.Fatal(err)
	}
	var log bytes.Buffer
	run := exec.CommandContext(t.Context(), python, "testdata/checkpointed.py")
	run.Stdin, run.Stderr = bytes.NewReader(input), &log
	output, err := run.Output()
	var theirs [][]string
	if err != nil || json.Unmarshal(output, &theirs) != nil || len(theirs) != len(ours) {
		t.Fatalf("%v\n%s%s", err, output, &log)
	}
	for i, n := range networks {
		if n.Class != "MPNetModel" && !slices.Equal(ours[i], theirs[i]) { // the library has no checkpoints for MPNet
			t.Errorf("%s: we wrap %v, and transformers %v", n.Class, ours[i], theirs[i])
		}
	}
}
