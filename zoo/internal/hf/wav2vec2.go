package hf

import (
	"math"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/settings"
)

// framesPerLabel is how many frames of speech one character takes: 50 frames a second at about 12 characters.
const framesPerLabel = 4

// wav2vec2Config takes a waveform that is just long enough for seq frames.
type wav2vec2Config struct {
	filters                           []nn.Filter
	normsEveryFilter                  bool
	width, mlpWidth, layers, headSize int
	positionTaps, positionGroups      int
	residual                          residual
	activation, filterActivation      activation
	hasMaskVector, masks              bool

	attentionDropout, activationDropout, projectionDropout float64
}

func wav2vec2(c config) []class {
	w := &wav2vec2Config{
		filters: c.waveFilters(), normsEveryFilter: c.Text("feat_extract_norm", "group") == "layer",
		width: c.Size("hidden_size", 768), mlpWidth: c.Size("intermediate_size", 3072), layers: c.Layers("num_hidden_layers", 12),
		positionTaps: c.Size("num_conv_pos_embeddings", 128), positionGroups: c.Size("num_conv_pos_embedding_groups", 16),
		residual:   residual{c.Flag("do_stable_layer_norm", false), c.Probability("hidden_dropout", 0.1)},
		activation: c.activation("hidden_act", "gelu"), filterActivation: c.activation("feat_extract_activation", "gelu"),
		attentionDropout: c.Probability("attention_dropout", 0.1), activationDropout: c.Probability("activation_dropout", 0.1),
		projectionDropout: c.Probability("feat_proj_dropout", 0),
	}
	w.headSize = c.Quotient("hidden_size", w.width, "num_attention_heads", c.Size("num_attention_heads", 12))
	c.Quotient("hidden_size", w.width, "num_conv_pos_embedding_groups", w.positionGroups)
	times := c.Probability("mask_time_prob", 0.05) > 0
	w.hasMaskVector, w.masks = times || c.Probability("mask_feature_prob", 0) > 0, times && c.Flag("apply_spec_augment", true)
	if c.Flag("add_adapter", false) || c.Value("adapter_attn_dim") != nil {
		c.Unmodelled("add_adapter", "wav2vec2's adapters are not modelled")
	}
	c.skipsNoLayers(0.1, "layerdrop")
	base := textModel(0, slices.Compact([]string{w.filterClass(0), w.filterClass(len(w.filters) - 1), w.layerClass()})...)
	base.Unused = append(base.Unused, "kv_cache")
	vocabulary, finalDropout := c.Size("vocab_size", 32), c.Probability("final_dropout", 0.1)
	return []class{
		newClass("Wav2Vec2ForCTC", "ctc", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			s, body := root.State(), w.fill(root.Child("wav2vec2", "Wav2Vec2Model"))
			logits := nn.Sequence(body, root.Dropout("dropout", finalDropout), root.Linear("lm_head", w.width, vocabulary, true))
			if !s.Training() {
				return w.waveform(s), logits
			}
			labels := s.Input(graph.Int64, s.Config().Batch, max(s.Config().Seq/framesPerLabel, 1))
			return w.waveform(s), func(x *nn.Tensor) *nn.Tensor { return nn.CTCLoss(logits(x), labels) }
		}),
		headless("Wav2Vec2Model", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			return w.waveform(root.State()), w.fill(root).Forward
		}),
	}
}

func (c config) waveFilters() []nn.Filter {
	read := func(key string, fallback ...float64) []float64 {
		sizes := c.Numbers(key, "sizes")
		if len(sizes) > settings.MaxLayers || slices.ContainsFunc(sizes, func(v float64) bool { return v < 1 || v > settings.MaxSize || v != math.Trunc(v) }) {
			c.Fail(key, "%s must be a list of whole numbers from 1 to %d", key, settings.MaxSize)
		} else if len(sizes) > 0 {
			return sizes
		}
		return fallback
	}
	widths := read("conv_dim", slices.Repeat([]float64{512}, 7)...)
	kernels, strides := read("conv_kernel", 10, 3, 3, 3, 3, 2, 2), read("conv_stride", 5, 2, 2, 2, 2, 2, 2)
	if len(kernels) != len(widths) || len(strides) != len(widths) {
		c.Fail("conv_dim", "conv_dim, conv_kernel and conv_stride must be equally long")
		widths = widths[:1]
	}
	filters, in := make([]nn.Filter, len(widths)), 1
	for i, width := range widths {
		filters[i] = nn.Filter{In: in, Out: int(width), Kernel: []int{int(kernels[i])}, Stride: []int{int(strides[i])}, Bias: c.Flag("conv_bias", false)}
		in = int(width)
	}
	return filters
}

func (w *wav2vec2Config) waveform(s *nn.State) *nn.Tensor {
	samples := s.Config().Seq
	for _, f := range slices.Backward(w.filters) {
		if samples = (samples-1)*f.Stride[0] + f.Kernel[0]; samples > math.MaxInt32 {
			nn.Fail("seq %d takes more than %d samples of audio", s.Config().Seq, math.MaxInt32)
		}
	}
	return s.Input(s.DType(), s.Config().Batch, samples)
}

func (w *wav2vec2Config) filterClass(index int) string {
	switch {
	case w.normsEveryFilter:
		return "Wav2Vec2LayerNormConvLayer"
	case index == 0:
		return "Wav2Vec2GroupNormConvLayer"
	}
	return "Wav2Vec2NoLayerNormConvLayer"
}

func (w *wav2vec2Config) layerClass() string {
	if w.residual.normFirst {
		return "Wav2Vec2EncoderLayerStableLayerNorm"
	}
	return "Wav2Vec2EncoderLayer"
}

func (w *wav2vec2Config) fill(m *nn.Module) nn.Layer {
	s, features := m.State(), w.filters[len(w.filters)-1].Out
	var maskVector *nn.Tensor
	if w.hasMaskVector {
		maskVector = m.Parameter("masked_spec_embed", w.width)
	}
	extract, inner := w.newExtractor(m), m.Child("feature_projection", "Wav2Vec2FeatureProjection")
	norm := inner.LayerNorm("layer_norm", features)
	project := nn.Sequence(inner.Linear("projection", features, w.width, true), inner.Dropout("dropout", w.projectionDropout))
	encode := w.newEncoder(m)
	return m.Layer(func(waveform *nn.Tensor) *nn.Tensor {
		normed := norm.Forward(extract.Forward(waveform).Transpose(1, 2))
		defer nn.Keep(normed)
		x := project(normed)
		if w.masks && s.Training() { // SpecAugment
			x = x.MaskedAssign(s.Empty(graph.Bool, x.ShapeWith(1)...), maskVector.To(x.DType()))
		}
		return encode.Forward(x)
	})
}

func (w *wav2vec2Config) newExtractor(parent *nn.Module) nn.Layer {
	m, flip := parent.Child("feature_extractor", "Wav2Vec2FeatureEncoder"), function(func(x *nn.Tensor) *nn.Tensor { return x.Transpose(-2, -1) })
	var first *nn.Tensor
	layers := nn.Sequence(nn.List(m, "conv_layers", len(w.filters), func(list *nn.Module, name string, i int) nn.Layer {
		layer, f := list.Child(name, w.filterClass(i)), w.filters[i]
		conv := layer.Child("conv", "Conv1d")
		weight, bias := f.Parameters(conv)
		steps := []nn.Layer{conv.Layer(func(x *nn.Tensor) *nn.Tensor { return f.Apply(x, weight, bias) })}
		if i == 0 {
			first = weight
		}
		if w.normsEveryFilter {
			steps = append(steps, flip, layer.LayerNorm("layer_norm", f.Out), flip)
		} else if i == 0 {
			steps = append(steps, layer.GroupNorm("layer_norm", f.Out, f.Out))
		}
		return layer.Sequential(append(steps, w.filterActivation.layer(layer, "activation"))...)
	})...)
	return m.Layer(func(waveform *nn.Tensor) *nn.Tensor { return layers(waveform.Unsqueeze(1).Differentiated(first)) })
}

func (w *wav2vec2Config) newEncoder(parent *nn.Module) nn.Layer {
	m := parent.Child("encoder", "Wav2Vec2Encoder")
	position, norm := w.newPositions(m), m.LayerNorm("layer_norm", w.width)
	layers := nn.List(m, "layers", w.layers, w.newLayer)
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		places := position.Forward(x)
		defer nn.Keep(places)
		if w.residual.normFirst {
			return norm.Forward(runLayers(layers, x.Add(places).Dropout(w.residual.dropout), pass{}))
		}
		return runLayers(layers, norm.Forward(x.Add(places)).Dropout(w.residual.dropout), pass{})
	})
}

// newPositions creates the wide convolution, with a weight norm, that stands in for position embeddings.
func (w *wav2vec2Config) newPositions(encoder *nn.Module) nn.Layer {
	m := encoder.Child("pos_conv_embed", "Wav2Vec2PositionalConvEmbedding")
	conv := m.Child("conv", "ParametrizedConv1d")
	bias, parts := conv.Parameter("bias", w.width), conv.Child("parametrizations", "ModuleDict").Child("weight", "ParametrizationList")
	length, direction := parts.Parameter("original0", 1, 1, w.positionTaps), parts.Parameter("original1", w.width, w.width/w.positionGroups, w.positionTaps)
	filter, activation := nn.Filter{Kernel: []int{w.positionTaps}, Padding: w.positionTaps / 2, Groups: w.positionGroups}, w.filterActivation.layer(m, "activation")
	return m.Layer(func(x *nn.Tensor) *nn.Tensor {
		return activation.Forward(filter.Apply(x.Transpose(1, 2), nn.WeightNorm(direction, length), bias).Slice(2, 0, x.Size(1))).Transpose(1, 2)
	})
}

func (w *wav2vec2Config) newLayer(list *nn.Module, name string, _ int) layerBody {
	m := list.Child(name, w.layerClass())
	projections := newSelfAttention(m.Child("attention", "Wav2Vec2Attention"), [4]string{"q_proj", "k_proj", "v_proj", "out_proj"}, w.width, w.headSize)
	attention, firstNorm := plainAttention{selfAttention: projections, dropout: w.attentionDropout}, m.LayerNorm("layer_norm", w.width)
	inner := m.Child("feed_forward", "Wav2Vec2FeedForward")
	mlp := inner.Sequential(inner.SplitLinear("intermediate_dense", w.width, w.mlpWidth, true, nn.Columns), w.activation.layer(inner, "intermediate_act_fn"),
		dropout(w.activationDropout), inner.SplitLinear("output_dense", w.mlpWidth, w.width, true, nn.Rows))
	lastNorm := m.LayerNorm("final_layer_norm", w.width)
	return asLayer(m, func(x *nn.Tensor, p pass) *nn.Tensor {
		mixed := w.residual.attending(firstNorm, x, attention, nil, p)
		defer nn.Keep(mixed.weights)
		return w.residual.around(lastNorm, mixed.out, mlp.Forward)
	})
}
