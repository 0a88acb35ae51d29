package hf

import (
	"math"
	"slices"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/settings"
)

func qwen25VL(c config) []class {
	text := c
	if c.Value("text_config") != nil { // older configs have the decoder's keys at the top
		text = c.object("text_config")
	}
	d := text.qwen(decoder{
		prefix: "Qwen2_5_VL", modelClass: "Qwen2_5_VLTextModel", vocabulary: 152064, width: 8192, mlpWidth: 29568, layers: 80,
		heads: 64, kvHeads: 8, qkvBias: true, unpacked: true,
	}, 80)
	d.rope.axes, d.rope.table = true, axesTable
	vision := c.object("vision_config")
	t := vision.qwenTower(qwenTower{prefix: "Qwen2_5_VL", layers: 32, width: 3584, mlpWidth: 3420, patch: 14}, "silu")
	t.window = max(vision.Size("window_size", 112)/t.merge/t.patch, 1)
	t.seesAll = vision.listedLayers("fullatt_block_indexes", func(layer int) bool { return layer < 32 && everyNth(8)(layer) })
	return t.before(d).classes(c)
}

func qwen3VL(c config) []class {
	d := c.object("text_config").decoder(decoder{
		prefix: "Qwen3VLText", vocabulary: 151936, width: 4096, mlpWidth: 22016, layers: 32, heads: 32, kvHeads: 32, headSize: 128,
	})
	d.readAttentionBias(c.object("text_config"), false)
	d.tied = false // only the key at the top counts
	d.projections, d.rope.axes, d.rope.table = normedProjections("_norm"), true, axesTable
	vision := c.object("vision_config")
	t := vision.qwen3Tower("Qwen3VL")
	if t.deep = []float64{8, 16, 24}; vision.Value("deepstack_visual_indexes") != nil {
		t.deep = vision.Numbers("deepstack_visual_indexes", "layer numbers")
	}
	if len(t.deep) > settings.MaxLayers {
		c.Fail("deepstack_visual_indexes", "deepstack_visual_indexes has more than %d entries", settings.MaxLayers)
	}
	return t.before(d).classes(c)
}

func qwen35(c config) []class {
	d := qwen35Text(c.object("text_config"))
	d.tied = false // only the key at the top counts
	return c.object("vision_config").qwen3Tower("Qwen3_5").before(d).classes(c)
}

// qwenTower takes the patches of all images as one sequence, at any resolution, and attends
// to each image by itself. Each square of patches then becomes a token.
type qwenTower struct {
	prefix                         string
	layers, width, mlpWidth, heads int
	patch, frames, channels, merge int
	out                            int
	activation                     activation

	// Qwen2.5 has RMS norms, a gated MLP, and most layers attend within windows of this many tokens a side.
	window  int
	seesAll func(layer int) bool
	// Qwen3 has this many learned positions, and also merges the outputs of the deep layers.
	positions int
	deep      []float64
}

func (c config) qwenTower(t qwenTower, activation string) qwenTower {
	t.layers, t.width, t.mlpWidth = c.Layers("depth", t.layers), c.Size("hidden_size", t.width), c.Size("intermediate_size", t.mlpWidth)
	t.heads, t.patch, t.frames = c.Size("num_heads", 16), c.Layers("patch_size", t.patch), c.Layers("temporal_patch_size", 2)
	t.channels, t.merge, t.out = c.Layers("in_channels", 3), c.Layers("spatial_merge_size", 2), c.Size("out_hidden_size", 3584)
	t.activation = c.activation("hidden_act", activation)
	if c.Quotient("hidden_size", t.width, "num_heads", t.heads)%4 != 0 {
		c.Fail("num_heads", "the vision tower's heads must be a multiple of 4 wide")
	}
	return t
}

func (c config) qwen3Tower(prefix string) qwenTower {
	t := c.qwenTower(qwenTower{prefix: prefix, layers: 27, width: 1152, mlpWidth: 4304, patch: 16}, "gelu_pytorch_tanh")
	t.positions, t.seesAll = c.Size("num_position_embeddings", 2304), not(noLayer)
	return t
}

func (t qwenTower) before(d *decoder) visionLanguage {
	return visionLanguage{prefix: t.prefix, decoder: d, towerLayer: t.prefix + "VisionBlock", tower: t.new}
}

// across returns the tokens along the side of an image, which the processor rounds to whole tokens.
func (t qwenTower) across(s *nn.State) int {
	return max(int(math.RoundToEven(float64(s.Config().Image)/float64(t.patch*t.merge))), 1)
}

func (t qwenTower) patches(s *nn.State) *nn.Tensor {
	side := t.across(s) * t.merge
	if side > settings.MaxSize>>12 {
		nn.Fail("image %d is too large", s.Config().Image)
	}
	return s.Input(s.DType(), s.Config().Batch*side*side, t.channels*t.frames*t.patch*t.patch)
}

// segments returns the lengths of the runs of patches within which a layer attends.
func (t qwenTower) segments(s *nn.State, layer int) []int {
	across, window := t.across(s), t.window
	if t.seesAll(layer) {
		window = across
	}
	var lengths []int
	for top := 0; top < across; top += window {
		for left := 0; left < across; left += window {
			lengths = append(lengths, min(window, across-top)*min(window, across-left)*t.merge*t.merge)
		}
	}
	if len(lengths)*s.Config().Batch > settings.MaxSize>>8 {
		nn.Fail("the batch's images have too many windows")
	}
	return slices.Repeat(lengths, s.Config().Batch)
}

func (t qwenTower) newNorm(parent *nn.Module, name string, width int) nn.Layer {
	if t.window > 0 {
		return rmsNorm(llamaNorm)(parent, t.prefix, name, width)
	}
	return parent.LayerNorm(name, width)
}

func (t qwenTower) new(parent *nn.Module) tower {
	m := parent.Child("visual", t.prefix+"VisionModel")
	s, embed := m.State(), t.newEmbeddings(m)
	blocks := nn.List(m, "blocks", t.layers, t.newBlock)
	merger := t.newMerger(m, "merger", false)
	deep := nn.List(m, "deepstack_merger_list", len(t.deep), func(list *nn.Module, name string, _ int) nn.Layer { return t.newMerger(list, name, true) })
	return tower{t.patches, func(patches *nn.Tensor) pictured {
		return nn.Call(m, patches, func(patches *nn.Tensor) (out pictured) {
			x := embed(patches)
			half := sinesOf(s.Empty(graph.Float32, x.Size(0), t.width/t.heads/2))
			table := rotary{nn.Cat(-1, half.cos, half.cos), nn.Cat(-1, half.sin, half.sin)}
			for i, block := range blocks {
				x = block(x, table)
				if at := slices.Index(t.deep, float64(i)); at >= 0 {
					out.deep = append(out.deep, deep[at].Forward(x))
				}
			}
			if out.tokens = merger.Forward(x); t.window > 0 {
				out.tokens = out.tokens.Take(s.Arange(out.tokens.Size(0)))
			} else {
				out.held = []*nn.Tensor{x, out.tokens}
			}
			nn.Keep(table.cos, table.sin, x)
			out.tokens = nn.Cat(0, out.tokens.Chunk(s.Config().Batch, 0)...)
			return out
		})
	}}
}

// newEmbeddings projects the patches. Qwen2.5 then sorts them by window, and Qwen3 adds positions
// that it interpolates between the four nearest learned ones.
func (t qwenTower) newEmbeddings(tower *nn.Module) function {
	const neighbours = 4
	s, m, kernel := tower.State(), tower.Child("patch_embed", t.prefix+"VisionPatchEmbed"), []int{t.frames, t.patch, t.patch}
	filter := m.Filter("proj", nn.Filter{In: t.channels, Out: t.width, Kernel: kernel, Stride: kernel, Bias: t.window == 0})
	project := m.Layer(func(x *nn.Tensor) *nn.Tensor {
		return filter.Forward(x.View(-1, t.channels, t.frames, t.patch, t.patch)).View(-1, t.width)
	})
	if t.window > 0 {
		return func(patches *nn.Tensor) *nn.Tensor {
			squares := project.Forward(patches).View(-1, t.merge*t.merge, t.width)
			return squares.Take(s.Arange(squares.Size(0))).View(-1, t.width)
		}
	}
	embedPositions, _ := tower.Embedding("pos_embed", t.positions, t.width)
	return func(patches *nn.Tensor) *nn.Tensor {
		x := project.Forward(patches)
		nearest := embedPositions.Forward(s.Empty(graph.Int64, x.Size(0), neighbours))
		return x.Add(nearest.Mul(s.Empty(graph.Float32, x.Size(0), neighbours, 1)).Sum(false, 1).To(x.DType()))
	}
}

// newMerger joins each square of patches. With late, its norm comes after the joining.
func (t qwenTower) newMerger(parent *nn.Module, name string, late bool) nn.Layer {
	m, wide := parent.Child(name, t.prefix+"VisionPatchMerger"), t.width*t.merge*t.merge
	join, gelu := function(func(x *nn.Tensor) *nn.Tensor { return x.View(-1, wide) }), function((*nn.Tensor).GELU)
	mlp := func(m *nn.Module, first, second string) function {
		return nn.Sequence(m.SplitLinear(first, wide, wide, true, nn.Columns), gelu, m.SplitLinear(second, wide, t.out, true, nn.Rows))
	}
	switch {
	case t.window > 0:
		return m.Sequential(t.newNorm(m, "ln_q", t.width), join, mlp(m.Child("mlp", "Sequential"), "0", "2"))
	case late:
		return m.Sequential(join, t.newNorm(m, "norm", wide), mlp(m, "linear_fc1", "linear_fc2"))
	}
	return m.Sequential(t.newNorm(m, "norm", t.width), join, mlp(m, "linear_fc1", "linear_fc2"))
}

func (t qwenTower) newBlock(list *nn.Module, name string, index int) func(*nn.Tensor, rotary) *nn.Tensor {
	m := list.Child(name, t.prefix+"VisionBlock")
	m.Vary(t.seesAll(index))
	firstNorm, secondNorm, attention := t.newNorm(m, "norm1", t.width), t.newNorm(m, "norm2", t.width), t.newAttention(m, index)
	var mlp nn.Layer
	if inner := m.Child("mlp", t.prefix+"VisionMLP"); t.window > 0 {
		mlp = gatedShape{width: t.width, inner: t.mlpWidth, bias: true, activation: t.activation}.fill(inner)
	} else {
		mlp = inner.Sequential(inner.SplitLinear("linear_fc1", t.width, t.mlpWidth, true, nn.Columns), t.activation.layer(inner, "act_fn"),
			inner.SplitLinear("linear_fc2", t.mlpWidth, t.width, true, nn.Rows))
	}
	return func(x *nn.Tensor, table rotary) *nn.Tensor {
		return nn.Block(m, x, func(x *nn.Tensor) *nn.Tensor {
			x = x.Add(attention(firstNorm.Forward(x), table))
			return x.Add(mlp.Forward(secondNorm.Forward(x)))
		}, table.cos, table.sin)
	}
}

func (t qwenTower) newAttention(block *nn.Module, index int) func(*nn.Tensor, rotary) *nn.Tensor {
	m := block.Child("attn", t.prefix+"VisionAttention")
	s, heads := m.State(), shareHeads(m, t.heads)
	qkv, out := m.SplitLinear("qkv", t.width, 3*t.width, true, nn.Columns), m.SplitLinear("proj", t.width, t.width, true, nn.Rows)
	return func(x *nn.Tensor, table rotary) *nn.Tensor {
		return nn.Call(m, x, func(x *nn.Tensor) *nn.Tensor {
			parts := qkv.Forward(x).Reshape(x.Size(0), 3, heads, -1).Permute(1, 0, 2, 3).Unbind(0)
			query, key := inFloat(rotateHalf)(nn.Rotary{Query: parts[0], Key: parts[1], Cos: table.cos, Sin: table.sin})
			defer nn.Keep(query, key, parts[2])
			return out.Forward(attendInSegments(query, key, parts[2], t.segments(s, index)))
		})
	}
}

// attendInSegments attends within runs of [length, heads, size]. The library calls attention once for each
// run, unless it has FlashAttention, which takes them all at once and is costed as if they were equally long.
func attendInSegments(query, key, value *nn.Tensor, lengths []int) *nn.Tensor {
	s, style := query.State(), attentionStyle{floatSoftmax: true}
	if kind := s.Config().Attention; kind == "flash2" || kind == "flash3" {
		runs := len(lengths)
		for query.Size(0)%runs != 0 {
			runs--
		}
		batched := func(x *nn.Tensor) *nn.Tensor { return x.View(runs, -1, x.Size(1), x.Size(2)).Transpose(1, 2) }
		return style.attend(nn.Attention{Query: batched(query), Key: batched(key), Value: batched(value)}, nil).out.View(query.Size(0), -1)
	}
	s.Arange(1).Item() // the lengths go to the host
	split := func(x *nn.Tensor) []*nn.Tensor { return x.Transpose(0, 1).Unsqueeze(0).SplitSizes(lengths, 2) }
	queries, keys, values := split(query), split(key), split(value)
	outs := make([]*nn.Tensor, len(lengths))
	for i := range outs {
		outs[i] = style.attend(nn.Attention{Query: queries[i], Key: keys[i], Value: values[i]}, nil).out
	}
	return nn.Cat(1, outs...).View(query.Size(0), -1)
}
