package hf

import (
	"cmp"
	"slices"

	"github.com/stepcast/stepcast/internal/nn"
)

// decoder is a causal language model made of parts. [config.decoder] fills in
// Llama's, and a family's reader swaps those in which it differs.
type decoder struct {
	prefix     string // of the class names, such as "Llama"
	modelClass string // unless it is prefix + "Model"
	layerClass string // unless it is prefix + "DecoderLayer"
	names      decoderNames

	vocabulary, width, mlpWidth int
	layers                      int
	heads, kvHeads, headSize    int
	windows                     []int // each layer's sliding window, or 0

	qkvBias, outBias, mlpBias bool
	attentionDropout          float64
	activation                activation
	tied                      bool
	style                     attentionStyle
	masked                    bool // attention gets a dense mask even where is_causal would do
	bidirectional             bool // transformers 5 lets each token see later ones too
	unpacked                  bool // the model doesn't search its positions for packed samples

	embeddings  func(model *nn.Module, d *decoder) (nn.Layer, *nn.Tensor)
	norm        normPart
	rope        rope
	mixer       mixerPart
	projections func(attention *nn.Module, d *decoder, index int) projections
	mlp         mlpPart
	wiring      wiring
	logits      func(*nn.Tensor) *nn.Tensor // what follows the head, or nil
}

// decoderNames are the attributes under which a family holds its parts.
type decoderNames struct{ model, embeddings, layers, norm, attention, out, mlp string }

var llamaNames = decoderNames{
	model: "model", embeddings: "embed_tokens", layers: "layers", norm: "norm", attention: "self_attn", out: "o_proj", mlp: "mlp",
}

type (
	// A mixer is the block of a layer in which tokens meet: attention, or what stands in for it.
	mixer     func(x *nn.Tensor, p pass) attended
	mixerPart func(layer *nn.Module, d *decoder, index int) mixer
	mlpPart   func(layer *nn.Module, d *decoder, index int) nn.Layer
)

// pass holds what a layer is given besides its input.
type pass struct {
	positions, mask *nn.Tensor
	rotary          rotary
	bias, distances *nn.Tensor // of the encoders with relative positions: added to the scores, and embeddings
	memory          *nn.Tensor // the encoder's output, for a decoder that attends to it
	cache           *kvCache
}

func (p pass) tensors() []*nn.Tensor {
	return []*nn.Tensor{p.positions, p.mask, p.rotary.cos, p.rotary.sin, p.bias, p.distances, p.memory}
}

// run calls a layer of a stack. One that fills a cache hands out more than its result,
// and so can't be copied.
func (p pass) run(layer *nn.Module, x *nn.Tensor, forward func(*nn.Tensor) *nn.Tensor) *nn.Tensor {
	if p.cache != nil {
		return nn.Call(layer, x, forward, p.tensors()...)
	}
	return nn.Block(layer, x, forward, p.tensors()...)
}

func decoderFamily(read func(config) *decoder) func(config) []class {
	return func(c config) []class { return read(c).languageModel().classes(c) }
}

func (d *decoder) languageModel() languageModel {
	return languageModel{
		prefix: d.prefix, modelClass: d.modelClass, attribute: d.names.model, layerClass: d.classOfLayers(),
		backbone: d.backbone, tagger: "score", tied: d.tied, logits: d.logits,
	}
}

func (d *decoder) classOfLayers() string { return cmp.Or(d.layerClass, d.prefix+"DecoderLayer") }

func (d *decoder) backbone(m *nn.Module) backbone {
	stack := d.newStack(m)
	m.State().Honour("sequence_parallel")
	return backbone{stack.weight, func(ids *nn.Tensor, cache *kvCache) *nn.Tensor {
		return nn.Call(m, ids, func(ids *nn.Tensor) *nn.Tensor { return stack.run(stack.embed.Forward(ids), cache, nil) })
	}}
}

// decoderStack holds a decoder's modules.
type decoderStack struct {
	*decoder
	embed     nn.Layer
	weight    *nn.Tensor // of the embeddings
	blocks    []layerBody
	finalNorm nn.Layer
	table     *rotaryEmbedding // nil if the model has none of its own
}

func (d *decoder) newStack(m *nn.Module) decoderStack {
	stack := decoderStack{decoder: d}
	stack.embed, stack.weight = d.embeddings(m, d)
	stack.blocks = nn.List(m, d.names.layers, d.layers, d.newLayer)
	stack.finalNorm = d.newNorm(m, d.names.norm, d.width)
	if d.rope.width > 0 && (!legacy(m.State()) || !d.rope.legacyPerLayer) {
		stack.table = new(d.newRotary(m))
	}
	return stack
}

// run takes embeddings to the last hidden state. after, which may be nil, changes each layer's output.
func (d decoderStack) run(x *nn.Tensor, cache *kvCache, after func(layer int, x *nn.Tensor) *nn.Tensor) *nn.Tensor {
	passes := d.passes(x, cache)
	for _, p := range passes {
		defer nn.Keep(p.tensors()...)
	}
	x = x.Scattered(1)
	defer nn.Keep(x)
	for i, layer := range d.blocks {
		if x = layer(x, passes[d.windows[i]]); after != nil {
			x = after(i, x)
		}
	}
	return d.finalNorm.Forward(x).Gathered(1)
}

// passes returns what the layers are given, by their window.
func (d decoderStack) passes(x *nn.Tensor, cache *kvCache) map[int]pass {
	if d.rope.width == 0 { // nothing attends
		return map[int]pass{0: {cache: cache}}
	}
	positions := positionIDs(x.State(), x.Size(1))
	windows, passes := slices.Compact(slices.Sorted(slices.Values(d.windows))), map[int]pass{}
	for _, window := range windows {
		passes[window] = pass{positions: positions, mask: d.mask(x, positions, cache, window), cache: cache}
	}
	var table rotary
	for i, window := range windows {
		if d.table != nil && (i == 0 || d.rope.perWindow) {
			table = d.table.forward(x, positions)
		}
		p := passes[window]
		p.rotary = table
		passes[window] = p
	}
	return passes
}

func (d *decoder) mask(x, positions *nn.Tensor, cache *kvCache, window int) *nn.Tensor {
	if d.unpacked {
		positions = nil
	}
	mask := sampleMask(x, positions, cache, window)
	if mask == nil && d.masked && !x.State().TakesPatterns() {
		return allowedPairs(x.State(), x.Size(1), window).Expand(x.Size(0), -1, -1, -1)
	}
	return mask
}

func (d *decoder) newLayer(list *nn.Module, name string, index int) layerBody {
	m := list.Child(name, d.classOfLayers())
	m.Vary(d.windows[index])
	body := d.wiring(m, d, acrossSequence(d.mixer(m, d, index)), m.State().AcrossSequence(d.mlp(m, d, index)))
	return func(x *nn.Tensor, p pass) *nn.Tensor {
		return p.run(m, x, func(x *nn.Tensor) *nn.Tensor { return body(x, p) })
	}
}

// acrossSequence is [nn.State.AcrossSequence] for a mixer.
func acrossSequence(mix mixer) mixer {
	return func(x *nn.Tensor, p pass) attended {
		mixed := mix(x.Gathered(1), p)
		mixed.out = mixed.out.Scattered(1)
		return mixed
	}
}

// either returns the part that is yes in the layers that picks selects, and no in the others.
func either[P ~func(*nn.Module, *decoder, int) T, T any](picks func(layer int) bool, yes, no P) P {
	return func(layer *nn.Module, d *decoder, index int) T {
		if layer.Vary(picks(index)); picks(index) {
			return yes(layer, d, index)
		}
		return no(layer, d, index)
	}
}

// everyNth picks the last layer of each n.
func everyNth(n int) func(layer int) bool { return func(layer int) bool { return (layer+1)%n == 0 } }

func not(picks func(layer int) bool) func(layer int) bool {
	return func(layer int) bool { return !picks(layer) }
}

func plainEmbeddings(model *nn.Module, d *decoder) (nn.Layer, *nn.Tensor) {
	return model.Embedding(d.names.embeddings, d.vocabulary, d.width)
}

// embeddingsThen returns plain embeddings that pass through f.
func embeddingsThen(f function) func(*nn.Module, *decoder) (nn.Layer, *nn.Tensor) {
	return func(model *nn.Module, d *decoder) (nn.Layer, *nn.Tensor) {
		embed, weight := plainEmbeddings(model, d)
		return function(nn.Sequence(embed, f)), weight
	}
}
