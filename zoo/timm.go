package zoo

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/internal/names"
	"github.com/stepcast/stepcast/zoo/internal/spec"
	"github.com/stepcast/stepcast/zoo/internal/vision"
)

const timmScheme = "timm:"

func lookupTimm(name string) (*Model, error) {
	models, bare := vision.Timm(), strings.TrimPrefix(name, timmScheme)
	sizes, known := models[bare]
	if !known {
		return nil, spec.Unsupported(fmt.Errorf("without Python, %w", names.Unknown("timm model", bare, slices.Sorted(maps.Keys(models)))))
	}
	model := sizes.Model()
	model.WeightDecay = spec.WeightDecay
	return newModel(name, model), nil
}
