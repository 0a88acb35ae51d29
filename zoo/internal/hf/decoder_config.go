package hf

import (
	"slices"

	"github.com/stepcast/stepcast/internal/names"
	"github.com/stepcast/stepcast/zoo/internal/settings"
)

// decoder reads the keys that Llama's relatives share, and gives the result Llama's
// parts. defaults holds the family's sizes; where it has no key-value heads or
// head size, they follow from the rest.
func (c config) decoder(defaults decoder) *decoder {
	d := defaults
	d.vocabulary = c.Size("vocab_size", d.vocabulary)
	d.width = c.Size("hidden_size", d.width)
	d.mlpWidth = c.Size("intermediate_size", d.mlpWidth)
	d.layers = c.Layers("num_hidden_layers", d.layers)
	d.heads = c.Size("num_attention_heads", d.heads)
	if d.kvHeads = c.Optional("num_key_value_heads", d.kvHeads); d.kvHeads == 0 {
		d.kvHeads = d.heads
	}
	c.Quotient("num_attention_heads", d.heads, "num_key_value_heads", d.kvHeads)
	if d.headSize = c.Size("head_dim", d.headSize); d.headSize == 0 {
		d.headSize = max(d.width/d.heads, 1) // rounded down, as the library does
	}
	if d.headSize%2 != 0 {
		c.Fail("head_dim", "rotary embeddings need an even head size, not %d", d.headSize)
	}
	d.activation = c.activation("hidden_act", "silu")
	d.attentionDropout = c.Probability("attention_dropout", 0)
	d.tied, d.bidirectional = c.Flag("tie_word_embeddings", d.tied), !c.Flag("is_causal", true)
	d.names, d.style, d.rope.width = llamaNames, attentionStyle{floatSoftmax: true}, d.headSize
	d.embeddings, d.norm, d.wiring = plainEmbeddings, rmsNorm(llamaNorm), normsBefore
	d.mixer, d.projections, d.mlp = rotaryAttention, separateProjections, gatedMLP
	d.setWindow(0)
	return &d
}

func (d *decoder) readAttentionBias(c config, fallback bool) {
	d.qkvBias = c.Flag("attention_bias", fallback)
	d.outBias = d.qkvBias
}

// window reads sliding_window, and returns 0 for none. Configs switch it off
// with null, with 0, or with a number that no sequence reaches.
func (c config) window(fallback int) int {
	if size, ok := c.Value("sliding_window").(float64); ok && (size == 0 || size > settings.MaxSize) {
		return 0
	}
	return c.Optional("sliding_window", fallback)
}

func (d *decoder) setWindow(window int) { d.windows = slices.Repeat([]int{window}, d.layers) }

// readWindows gives window to the layers that layer_types names, or else to
// those that slides picks. It returns which those are.
func (d *decoder) readWindows(c config, window int, slides func(layer int) bool) func(layer int) bool {
	slides = c.layersOfType("sliding_attention", d.layers, slides)
	d.setWindowWhere(window, slides)
	return slides
}

func (d *decoder) setWindowWhere(window int, picks func(layer int) bool) {
	for layer := range d.windows {
		if picks(layer) {
			d.windows[layer] = window
		}
	}
}

// layersOfType picks the layers for which layer_types names kind; the others must have
// full attention. Without that key it returns fallback.
func (c config) layersOfType(kind string, layers int, fallback func(layer int) bool) func(layer int) bool {
	types, known := c.Names("layer_types", "names"), []string{"full_attention", kind}
	if types == nil {
		return fallback
	}
	if len(types) != layers {
		c.Fail("layer_types", "layer_types has %d entries for %d layers", len(types), layers)
		return fallback
	}
	for _, name := range types {
		if !slices.Contains(known, name) && name != "attention" { // an older word for full attention
			c.Fail("layer_types", "%v", names.Unknown("layer type", name, known))
		}
	}
	return func(layer int) bool { return types[layer] == kind }
}

// listedLayers picks the layers whose numbers stand under key. Without that key it returns fallback.
func (c config) listedLayers(key string, fallback func(layer int) bool) func(layer int) bool {
	if c.Value(key) == nil {
		return fallback
	}
	listed := c.Numbers(key, "layer numbers")
	return func(layer int) bool { return slices.Contains(listed, float64(layer)) }
}

// rotatedLayers reads no_rope_layers, in which, despite its name, 1 marks a layer with rotary embeddings.
func (c config) rotatedLayers(layers int) func(layer int) bool {
	marks := c.Numbers("no_rope_layers", "zeros and ones")
	if len(marks) >= layers {
		return func(layer int) bool { return marks[layer] != 0 }
	}
	if len(marks) > 0 {
		c.Fail("no_rope_layers", "no_rope_layers has %d entries for %d layers", len(marks), layers)
	}
	return not(everyNth(c.Size("no_rope_layer_interval", 4)))
}

func noLayer(int) bool { return false }
