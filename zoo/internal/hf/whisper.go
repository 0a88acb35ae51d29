package hf

import "github.com/stepcast/stepcast/internal/nn"

// whisperConfig always encodes a whole window of audio, 30 seconds in the released models. seq is the decoder's length.
type whisperConfig struct {
	translator
	bins, frames, positions int // frames are the encoder's tokens, each from two frames of the spectrogram
}

func whisper(c config) []class {
	w := whisperConfig{
		translator: c.translator(translator{prefix: "Whisper", vocabulary: 51865, width: 384, residual: residual{normFirst: true}, packed: true}, 4, 6, 1536),
		bins:       c.Size("num_mel_bins", 80), frames: c.Size("max_source_positions", 1500), positions: c.Size("max_target_positions", 448),
	}
	base := textModel(w.positions, w.layerClasses()...)
	return []class{
		newClass("WhisperForConditionalGeneration", "seq2seq", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			body := w.fill(root.Child("model", "WhisperModel"))
			head := w.vocabularyHead(root, "proj_out", body.embeddings)
			return body.under(func(hidden, labels *nn.Tensor) *nn.Tensor { return tokenLoss(head.Forward(hidden), labels) }, true)
		}),
		headless("WhisperModel", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			return w.fill(root).under(lastHidden, false)
		}),
	}
}

func (w whisperConfig) fill(parent *nn.Module) translation {
	s := parent.State()
	checkLength(s, w.positions)
	encode, m := w.newEncoder(parent), parent.Child("decoder", "WhisperDecoder")
	embedWords, weight := m.Embedding("embed_tokens", w.vocabulary, w.width)
	table := m.Child("embed_positions", "WhisperPositionalEmbedding").Parameter("weight", w.positions, w.width)
	layers, norm := w.newDecoderLayers(m), m.LayerNorm("layer_norm", w.width)
	return translation{
		input: s.Input(s.DType(), s.Config().Batch, w.bins, 2*w.frames), embeddings: weight, encode: encode.Forward,
		decode: func(ids, memory *nn.Tensor, cache *kvCache) *nn.Tensor {
			return nn.Call(m, ids, func(ids *nn.Tensor) *nn.Tensor {
				words, positions := embedWords.Forward(ids), positionIDs(s, ids.Size(1)).Repeat(ids.Size(0))
				places := table.Take(positions)
				x, mask := words.Add(places).Dropout(w.residual.dropout), causalMask(words, positions, cache, 0)
				defer nn.Keep(words, places, mask)
				return norm.Forward(layers(x, memory, pass{mask: mask, cache: cache}))
			}, memory)
		},
	}
}

func (w whisperConfig) newEncoder(parent *nn.Module) nn.Layer {
	const largestHalf = 65504
	m, gelu := parent.Child("encoder", "WhisperEncoder"), function((*nn.Tensor).GELU)
	filters := nn.Sequence(
		m.Filter("conv1", nn.Filter{In: w.bins, Out: w.width, Kernel: []int{3}, Padding: 1, Bias: true}), gelu,
		m.Filter("conv2", nn.Filter{In: w.width, Out: w.width, Kernel: []int{3}, Stride: []int{2}, Padding: 1, Bias: true}), gelu,
	)
	embedPositions, table := m.Embedding("embed_positions", w.frames, w.width)
	table.Fixed()
	layers := w.newEncoderLayers(m, func(x *nn.Tensor) *nn.Tensor { return x.Clip(-largestHalf, largestHalf) })
	norm := m.LayerNorm("layer_norm", w.width)
	return m.Layer(func(spectrogram *nn.Tensor) *nn.Tensor {
		sounds := filters(spectrogram).Permute(0, 2, 1)
		defer nn.Keep(sounds)
		return norm.Forward(runLayers(layers, sounds.Add(embedPositions.Forward(m.State().Arange(w.frames))).Dropout(w.residual.dropout), pass{}))
	})
}
