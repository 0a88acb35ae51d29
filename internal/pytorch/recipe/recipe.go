// Package recipe carries the JSON from which the embedded Python builds a zoo
// model's step. That JSON changes with the Python, so the zoo doesn't export it.
package recipe

import (
	"errors"

	"github.com/stepcast/stepcast/graph"
)

// ErrNone reports a zoo model that follows code which the embedded Python doesn't know.
var ErrNone = errors.New("no library that stepcast can call builds this model in PyTorch")

// Writer returns the resolved options of a step, and its recipe. A model embeds it.
type Writer func(graph.Config) (graph.Config, []byte, error)

func (w Writer) writer() Writer { return w }

// Of returns the resolved options and the recipe of a zoo model's step.
func Of(model interface{ writer() Writer }, config graph.Config) (graph.Config, []byte, error) {
	return model.writer()(config)
}
