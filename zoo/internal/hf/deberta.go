package hf

import (
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// disentangled is DeBERTa's attention, which also scores queries and keys against embeddings of their distance.
type disentangled struct {
	*bertConfig
	span   int  // distances on either side
	normed bool // the table passes through a layer norm
}

func debertaV2(c config) []class {
	b := c.bertSized(bertConfig{prefix: "DebertaV2", vocabulary: 128100, width: 1536, mlpWidth: 6144, layers: 24}, 24)
	a := disentangled{bertConfig: b, span: b.positions, normed: strings.Contains(c.Text("norm_rel_ebd", "none"), "layer_norm")}
	for _, key := range []string{"max_relative_positions", "position_buckets"} { // -1 switches them off
		if size, _ := c.Value(key).(float64); size > 0 {
			a.span = c.Size(key, a.span)
		}
	}
	kinds := strings.Split(strings.ToLower(strings.ReplaceAll(stringOrList(c, "pos_att_type"), " ", "")), "|")
	if !c.Flag("relative_attention", false) || !c.Flag("share_att_key", false) || !slices.Contains(kinds, "c2p") || !slices.Contains(kinds, "p2c") ||
		c.Flag("position_biased_input", true) || c.Index("type_vocab_size", 0) > 0 || c.Index("conv_kernel_size", 0) > 0 ||
		c.Size("embedding_size", b.width) != b.width || !c.Flag("legacy", true) {
		c.Unmodelled("model_type", "DeBERTa is modelled only as its version 3 is configured")
	}
	if c.Size("attention_head_size", b.headSize) != b.headSize {
		c.Unmodelled("attention_head_size", "attention_head_size is modelled only as hidden_size / num_attention_heads")
	}
	b.embeddings, b.context, b.attention, b.keepsStates = a.newEmbeddings, a.newContext, a.attention, true
	e := b.encoder(c, "deberta", 0)
	predict := func(root *nn.Module, embeddings *nn.Tensor) function {
		heads := root.Child("cls", "LegacyDebertaV2OnlyMLMHead")
		return heads.Sequential(b.newPredictions(heads, embeddings)).Forward
	}
	poolerDropout, activation := c.Probability("pooler_dropout", 0), c.activation("pooler_hidden_act", "gelu")
	last := linearHead("classifier", e.labels, c.Probability("cls_dropout", b.dropout))
	classify := func(root *nn.Module, embeddings *nn.Tensor) function {
		m := root.Child("pooler", "ContextPooler")
		pool := m.Sequential(function(firstToken), dropout(poolerDropout), m.Linear("dense", b.width, b.width, true), function(activation.apply))
		return nn.Sequence(pool, last(root, embeddings))
	}
	return []class{
		e.maskedLM(predict), e.classifier(false, classify), e.tagger(linearHead("classifier", e.labels, b.dropout)),
		e.spanFinder(linearHead("qa_outputs", 2, 0)), e.bare(false),
	}
}

// stringOrList reads names that are either listed or joined by "|", and returns them joined.
func stringOrList(c config, key string) string {
	if joined, ok := c.Value(key).(string); ok {
		return joined
	}
	return strings.Join(c.Names(key, "names"), "|")
}

func (a disentangled) newEmbeddings(parent *nn.Module) (nn.Layer, *nn.Tensor) {
	m := parent.Child("embeddings", "DebertaV2Embeddings")
	embed, weight := m.Embedding("word_embeddings", a.vocabulary, a.width)
	norm := m.LayerNorm("LayerNorm", a.width)
	return m.Layer(func(ids *nn.Tensor) *nn.Tensor {
		words := embed.Forward(ids)
		defer nn.Keep(words, words.ZerosLike()) // in place of positions
		x := norm.Forward(words)
		return x.Mul(m.State().Ones(x.DType(), ids.Size(0), ids.Size(1), 1)).Dropout(a.dropout)
	}), weight
}

// newContext gives the layers a dense mask, the bucket of each pair of tokens, and the buckets' embeddings.
func (a disentangled) newContext(encoder *nn.Module) func(*nn.Tensor) pass {
	s := encoder.State()
	_, table := encoder.Embedding("rel_embeddings", 2*a.span, a.width)
	var norm nn.Layer
	if a.normed {
		norm = encoder.LayerNorm("LayerNorm", a.width)
	}
	return func(x *nn.Tensor) pass {
		batch, length := x.Size(0), x.Size(1)
		present := paddingInput(x)
		if present == nil {
			present = s.Ones(graph.Float32, batch, length)
		}
		mask := present.View(batch, 1, 1, length).Mul(present.View(batch, 1, length, 1))
		distances := s.Arange(length).Unsqueeze(1).Sub(s.Arange(length).Unsqueeze(0))
		buckets := nn.Where(distances.Abs().CompareInt("le", a.span), distances.Float(), distances.Abs().DivScalar(2).Log()).To(graph.Int64)
		return pass{mask: mask, positions: buckets.Unsqueeze(0), distances: through(norm, table)}
	}
}

func (a disentangled) attention(block *nn.Module) mixer {
	m := block.Child("self", "DisentangledSelfAttention")
	s, p := m.State(), newSelfAttention(m, [4]string{"query_proj", "key_proj", "value_proj"}, a.width, a.headSize)
	output := a.newOutput(block, "DebertaV2SelfOutput", a.width)
	flatHeads := func(project nn.Layer, x *nn.Tensor) *nn.Tensor {
		return splitHeads(project.Forward(x), a.headSize).Contiguous().View(-1, x.Size(1), a.headSize)
	}
	scale := func(x *nn.Tensor) *nn.Tensor { return x.Div(s.HostScalar(x.DType())) }
	return func(x *nn.Tensor, c pass) attended {
		batch, length := x.Size(0), x.Size(1)
		mixed := nn.Call(m, x, func(x *nn.Tensor) *nn.Tensor {
			query, key, value := flatHeads(p.query, x), flatHeads(p.key, x), flatHeads(p.value, x)
			scores := query.BMM(scale(key.Transpose(-1, -2)))
			table := c.distances.Dropout(a.dropout).Unsqueeze(0)
			tableQuery, tableKey := flatHeads(p.query, table).Repeat(batch), flatHeads(p.key, table).Repeat(batch)
			nearby := func(x, table, distances *nn.Tensor) *nn.Tensor {
				return x.BMM(table.Transpose(-1, -2)).Gather(-1, distances.AddInt(a.span).Clip(0, 1).Expand(x.Size(0), length, length))
			}
			fromQuery := nearby(query, tableKey, c.positions)
			relative := scale(fromQuery).AddInt(0)
			fromKey := nearby(key, tableQuery, c.positions.Neg()).Transpose(-1, -2)
			relative = relative.AddInPlace(scale(fromKey))
			nn.Keep(fromQuery, fromKey, tableQuery, tableKey)
			scores = scores.Add(relative).View(batch, -1, length, length).MaskedFill(c.mask.To(graph.Bool).Not(), lowest)
			weights := scores.Softmax(-1).Dropout(a.attentionDropout)
			defer nn.Keep(query, key, value, relative, scores, weights)
			return mergeHeads(weights.View(-1, length, length).BMM(value).View(batch, -1, length, a.headSize))
		})
		return attended{out: output(mixed, x)}
	}
}
