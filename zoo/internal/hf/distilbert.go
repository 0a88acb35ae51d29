package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

type distilBertConfig struct {
	vocabulary, positions             int
	width, mlpWidth, layers, headSize int
	activation                        activation
	dropout, attentionDropout         float64
}

func distilBert(c config) []class {
	b := &distilBertConfig{
		vocabulary: c.Size("vocab_size", 30522), positions: c.Size("max_position_embeddings", 512), width: c.Size("hidden_size|dim", 768),
		mlpWidth: c.Size("hidden_dim", 3072), layers: c.Layers("num_hidden_layers|n_layers", 6), activation: c.activation("activation", "gelu"),
		dropout: c.Probability("dropout", 0.1), attentionDropout: c.Probability("attention_dropout", 0.1),
	}
	b.headSize = c.Quotient("dim", b.width, "n_heads", c.Size("num_attention_heads|n_heads", 12))
	e := textEncoder{"DistilBert", "distilbert", encoderModel(b.positions, "TransformerBlock"), c.labels(), b.fill}
	tied, last := c.Flag("tie_word_embeddings", true), linearHead("classifier", e.labels, c.Probability("seq_classif_dropout", 0.2))
	return []class{
		e.maskedLM(func(root *nn.Module, embeddings *nn.Tensor) function {
			return nn.Sequence(root.Linear("vocab_transform", b.width, b.width, true), b.activation.layer(root, "activation"),
				root.LayerNorm("vocab_layer_norm", b.width), newVocabulary(root, "vocab_projector", embeddings, tied, true))
		}),
		e.classifier(false, func(root *nn.Module, embeddings *nn.Tensor) function {
			return nn.Sequence(function(firstToken), root.Linear("pre_classifier", b.width, b.width, true), function((*nn.Tensor).ReLU), last(root, embeddings))
		}),
		e.tagger(linearHead("classifier", e.labels, b.dropout)), e.spanFinder(linearHead("qa_outputs", 2, c.Probability("qa_dropout", 0.1))), e.bare(false),
	}
}

func (b *distilBertConfig) fill(m *nn.Module, _ bool) encoderBody {
	checkLength(m.State(), b.positions)
	inner := m.Child("embeddings", "Embeddings")
	embedWords, weight := inner.Embedding("word_embeddings", b.vocabulary, b.width)
	embedPositions, _ := inner.Embedding("position_embeddings", b.positions, b.width)
	norm, positions := inner.LayerNorm("LayerNorm", b.width), inner.TransientBuffer("position_ids", graph.Int64, 1, b.positions)
	embed := inner.Layer(func(ids *nn.Tensor) *nn.Tensor {
		words := embedWords.Forward(ids)
		defer nn.Keep(words)
		return norm.Forward(words.Add(embedPositions.Forward(positions.Slice(1, 0, ids.Size(1))))).Dropout(b.dropout)
	})
	layers := nn.List(m.Child("transformer", "Transformer"), "layer", b.layers, b.newLayer)
	encode := m.Layer(func(ids *nn.Tensor) *nn.Tensor {
		x := embed.Forward(ids)
		defer nn.Keep(x)
		return runLayers(layers, x, pass{mask: bothWaysMask(x)})
	})
	return encoderBody{weight, func(ids *nn.Tensor) encoded { return encoded{hidden: encode.Forward(ids)} }}
}

func (b *distilBertConfig) newLayer(list *nn.Module, name string, _ int) layerBody {
	m := list.Child(name, "TransformerBlock")
	projections := newSelfAttention(m.Child("attention", "DistilBertSelfAttention"), [4]string{"q_lin", "k_lin", "v_lin", "out_lin"}, b.width, b.headSize)
	attention, firstNorm := plainAttention{selfAttention: projections, dropout: b.attentionDropout}, m.LayerNorm("sa_layer_norm", b.width)
	inner := m.Child("ffn", "FFN")
	mlp := inner.Sequential(inner.SplitLinear("lin1", b.width, b.mlpWidth, true, nn.Columns), b.activation.layer(inner, "activation"),
		inner.SplitLinear("lin2", b.mlpWidth, b.width, true, nn.Rows), dropout(b.dropout))
	lastNorm := m.LayerNorm("output_layer_norm", b.width)
	return asLayer(m, func(x *nn.Tensor, p pass) *nn.Tensor {
		mixed := residual{}.attending(firstNorm, x, attention, nil, p)
		defer nn.Keep(mixed.weights)
		return residual{}.around(lastNorm, mixed.out, mlp.Forward)
	})
}
