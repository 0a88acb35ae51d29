package hf

import (
	"math"

	"github.com/stepcast/stepcast/internal/nn"
)

func roberta(c config) []class { return c.bertLike("Roberta", 50265).robertaClasses(c, "roberta") }
func xlmRoberta(c config) []class {
	return c.bertLike("XLMRoberta", 30522).robertaClasses(c, "roberta")
}

// mpnet adds one learned bias, by the distance from query to key, to the scores of every layer.
func mpnet(c config) []class {
	b, buckets := c.bertLike("MPNet", 30527), c.Size("relative_attention_num_buckets", 32)
	b.segments, b.attention = 0, b.mpnetAttention
	b.context = func(encoder *nn.Module) func(*nn.Tensor) pass {
		lookUp, table := encoder.Embedding("relative_attention_bias", buckets, b.width/b.headSize)
		table.Sharded(1)
		return func(x *nn.Tensor) pass {
			distances := distanceBuckets(x.State(), x.Size(1), buckets, false)
			return pass{mask: bothWaysMask(x), bias: lookUp.Forward(distances).Permute(2, 0, 1).Unsqueeze(0).Expand(x.Size(0), -1, -1, -1).Contiguous()}
		}
	}
	return b.robertaClasses(c, "mpnet")
}

// robertaClasses gives b positions that start after the padding token's, and RoBERTa's heads.
func (b *bertConfig) robertaClasses(c config, attribute string) []class {
	b.countsPositions, b.skipped = true, c.Index("pad_token_id", 1)+1
	if b.skipped >= b.positions {
		c.Fail("max_position_embeddings", "max_position_embeddings must be more than pad_token_id + 1")
	}
	e, p := b.encoder(c, attribute, b.positions-b.skipped), c.Probability("classifier_dropout", b.dropout)
	predict := func(root *nn.Module, embeddings *nn.Tensor) function {
		m := root.Child("lm_head", b.prefix+"LMHead")
		bias := m.Parameter("bias", b.vocabulary)
		return m.Sequential(m.Linear("dense", b.width, b.width, true), function((*nn.Tensor).GELU), m.LayerNorm("layer_norm", b.width),
			b.newDecoder(m, embeddings, bias)).Forward
	}
	classify := func(root *nn.Module, _ *nn.Tensor) function {
		m := root.Child("classifier", b.prefix+"ClassificationHead")
		return m.Sequential(function(firstToken), dropout(p), m.Linear("dense", b.width, b.width, true), function((*nn.Tensor).Tanh), dropout(p),
			m.Linear("out_proj", b.width, e.labels, true)).Forward
	}
	return []class{
		e.maskedLM(predict), e.classifier(false, classify), e.tagger(linearHead("classifier", e.labels, p)),
		e.spanFinder(linearHead("qa_outputs", 2, 0)), e.bare(true),
	}
}

func (b *bertConfig) mpnetAttention(block *nn.Module) mixer {
	m := block.Child("attn", "MPNetSelfAttention")
	a, norm := newSelfAttention(m, [4]string{"q", "k", "v", "o"}, b.width, b.headSize), block.LayerNorm("LayerNorm", b.width)
	return func(x *nn.Tensor, p pass) attended {
		mixed := nn.Call(m, x, func(x *nn.Tensor) *nn.Tensor {
			query, key, value := a.heads(x)
			scores := query.MatMul(key.Transpose(-1, -2)).DivScalar(math.Sqrt(float64(b.headSize))).AddInPlace(p.bias)
			if p.mask != nil {
				scores = scores.Add(p.mask)
			}
			weights := scores.Softmax(-1).Dropout(b.attentionDropout)
			defer nn.Keep(query, key, value, scores, weights)
			return a.out.Forward(mergeHeads(weights.MatMul(value)))
		})
		defer nn.Keep(mixed)
		return attended{out: norm.Forward(mixed.Dropout(b.dropout).Add(x))}
	}
}
