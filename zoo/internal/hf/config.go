package hf

import (
	"encoding/json"

	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/settings"
)

// config is a config.json, or an object nested in one, with the readers that families share.
type config struct{ settings.Object }

func readConfig(name string, text []byte) (config, error) {
	object, err := settings.Parse(name, text)
	return config{object}, err
}

func (c config) object(keys string) config { return config{c.Nested(keys)} }

// labels returns the number of classes of a classifier.
func (c config) labels() int {
	if named := c.Nested("id2label").Len(); named > 0 {
		return c.Size("num_labels", named)
	}
	return c.Size("num_labels", 2)
}

// readValues applies read to a config that the zoo itself holds, while a graph is built.
func readValues[T any](values map[string]any, read func(config) T) T {
	text, err := json.Marshal(values)
	if err != nil {
		nn.Fail("%w", err)
	}
	c, err := readConfig("the encoder's config", text)
	if err != nil {
		nn.Fail("%w", err)
	}
	result := read(c)
	if c.Err() != nil {
		nn.Fail("%w", c.Err())
	}
	return result
}
