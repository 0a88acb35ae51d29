// Package megatron defines Megatron Core's GPTModel (megatron/core/models/gpt and
// transformer/), which runs the sizes of other libraries' decoders with layers of its own.
// Activations are [length, batch, width].
package megatron

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// The classes that full and selective recomputation run again.
const (
	LayerClass = "TransformerLayer"
	CoreClass  = "DotProductAttention"
)

// vocabularyMultiple is make_vocab_size_divisible_by, which holds for each rank's part.
const vocabularyMultiple = 128

// GPT describes a decoder.
type GPT struct {
	Vocabulary, Width, MLPWidth, Layers int
	Heads, KVHeads, HeadSize            int
	Windows                             []int // each layer's sliding window, or 0; may be nil
	// Positions is the size of the table of learned positions, or 0 for rotary ones. A model
	// that has it is GPT-2's kind, with layer norms and a GELU in place of RMS norms and SwiGLU.
	Positions                       int
	QKVBias, OutBias, MLPBias       bool
	QKNorm, Tied                    bool
	HiddenDropout, AttentionDropout float64
	Latent                          *Latent
	Experts                         *Experts
}

// Define creates the modules and inputs, and returns the forward pass.
func (g GPT) Define(s *nn.State) func() *nn.Tensor {
	c := s.Config()
	switch {
	case !s.CUDA():
		nn.Fail("framework megatron is modelled only on a GPU")
	case c.AC == "attention" && len(c.ACModules) > 0:
		nn.Fail("ac attention chooses its own modules; leave out ac_modules")
	}
	s.Honour("megatron")
	s.Honour("sequence_parallel")
	if seq := c.Seq * c.Degrees().Contexts(); g.Positions > 0 && seq > g.Positions {
		nn.Fail("seq %d is longer than the model's %d learned positions", seq, g.Positions)
	}
	root := s.Root("GPTModel")
	embed, table := g.newEmbedding(root)
	decoder := root.Child("decoder", "TransformerBlock")
	layers := nn.List(decoder, "layers", g.Layers, g.newLayer)
	norm := g.newNorm(decoder, "final_layernorm", g.Width)
	head := root.OutputLayer("output_layer", table, g.Tied)
	ids, labels := s.Input(graph.Int64, c.Seq, c.Batch), s.Input(graph.Int64, c.Seq, c.Batch)
	return func() *nn.Tensor {
		return nn.Call(root, ids, func(ids *nn.Tensor) *nn.Tensor {
			x := embed.Forward(ids)
			for _, layer := range layers {
				x = layer(x)
			}
			logits := head.Forward(norm.Forward(x))
			if !s.Training() {
				return logits
			}
			return nn.ParallelCrossEntropy(logits, labels).MeanAll()
		})
	}
}

func (g GPT) newEmbedding(root *nn.Module) (nn.Layer, *nn.Tensor) {
	s, m := root.State(), root.Child("embedding", "LanguageModelEmbedding")
	multiple, words := vocabularyMultiple*s.Config().Degrees().TP, m.Child("word_embeddings", "VocabParallelEmbedding")
	table := words.Parameter("weight", (g.Vocabulary+multiple-1)/multiple*multiple, g.Width).ShardedVocabulary()
	lookUp := words.Layer(func(ids *nn.Tensor) *nn.Tensor { return nn.LookUp(table, ids).Reduced() })
	if g.Positions == 0 {
		return m.Layer(lookUp.Forward), table
	}
	places, _ := m.Embedding("position_embeddings", g.Positions, g.Width)
	return m.Layer(func(ids *nn.Tensor) *nn.Tensor {
		x := lookUp.Forward(ids)
		return x.Add(places.Forward(ids.Slice(0, 0, x.Size(0)))).Dropout(g.HiddenDropout)
	}), table
}

func (g GPT) newNorm(parent *nn.Module, name string, width int) nn.Layer {
	if g.Positions > 0 {
		return parent.LayerNorm(name, width)
	}
	return rmsNorm(parent.Child(name, "RMSNorm"), width)
}

func (g GPT) newLayer(list *nn.Module, name string, index int) func(*nn.Tensor) *nn.Tensor {
	m := list.Child(name, LayerClass)
	attention := nn.Sequence(g.newNorm(m, "input_layernorm", g.Width), g.newAttention(m, index))
	norm := g.newNorm(m, "pre_mlp_layernorm", g.Width)
	var mlp nn.Layer
	if g.Experts != nil && g.Experts.In(index) {
		mlp = g.newMixture(m)
	} else {
		mlp = g.newMLP(m, "mlp", g.MLPWidth)
	}
	return func(x *nn.Tensor) *nn.Tensor {
		return nn.Block(m, x, func(x *nn.Tensor) *nn.Tensor {
			x = attention(x).DropoutAdd(g.HiddenDropout, x)
			return mlp.Forward(norm.Forward(x)).DropoutAdd(g.HiddenDropout, x)
		})
	}
}

func (g GPT) newMLP(parent *nn.Module, name string, inner int) nn.Layer {
	m, features, activation := parent.Child(name, "MLP"), inner, (*nn.Tensor).GELUTanh
	if g.Positions == 0 {
		features, activation = 2*inner, swiGLU
	}
	up := m.ParallelLinear("linear_fc1", nn.Projection{In: g.Width, Out: features, Bias: g.MLPBias, Split: nn.Columns})
	down := m.ParallelLinear("linear_fc2", nn.Projection{In: inner, Out: g.Width, Bias: g.MLPBias, Split: nn.Rows})
	return m.Layer(func(x *nn.Tensor) *nn.Tensor { return down.Forward(activation(up.Forward(x))) })
}
