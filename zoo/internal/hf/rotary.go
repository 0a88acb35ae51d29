package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// rope says how a decoder rotates queries and keys. Its zero functions are Llama's.
type rope struct {
	width   int  // of the rotated part of a head
	partial bool // the rest of the head is joined to that part, even where there is no rest
	axes    bool // each token has a position in time, height and width

	table  func(angles *nn.Tensor, dtype graph.DType) rotary
	rotate func(nn.Rotary) (query, key *nn.Tensor)
	layers func(layer int) bool // those that rotate

	perWindow      bool // sliding and full layers have a table each
	legacyPerLayer bool // each layer of 4.46 computes its own table
}

func (r rope) apply(table rotary, query, key *nn.Tensor) (*nn.Tensor, *nn.Tensor) {
	switch {
	case r.partial:
		return table.applyToPart(query, key)
	case r.rotate != nil:
		return nn.Rotary{Query: query, Key: key, Cos: table.cos, Sin: table.sin, Own: r.rotate}.Forward()
	}
	return table.apply(query, key)
}

// readPartial makes r rotate the share of each head that the config gives.
func (r *rope) readPartial(c config, share float64) {
	r.width, r.partial = c.rotaryWidth(r.width, "partial_rotary_factor", share), true
}

// rotary is a table of rotary position embeddings, [1, length, head size].
type rotary struct{ cos, sin *nn.Tensor }

// rotaryEmbedding computes that table.
type rotaryEmbedding struct {
	module      *nn.Module
	frequencies *nn.Tensor
	table       func(angles *nn.Tensor, dtype graph.DType) rotary
	axes        bool
}

func newRotaryEmbedding(parent *nn.Module, class string, width int) rotaryEmbedding {
	m := parent.Child("rotary_emb", class)
	r := rotaryEmbedding{module: m, frequencies: m.TransientBuffer("inv_freq", graph.Float32, width/2), table: doubledTable}
	if !legacy(m.State()) {
		m.TransientBuffer("original_inv_freq", graph.Float32, width/2)
	}
	return r
}

func (d *decoder) newRotary(parent *nn.Module) rotaryEmbedding {
	r := newRotaryEmbedding(parent, d.prefix+"RotaryEmbedding", d.rope.width)
	r.axes = d.rope.axes
	if d.rope.table != nil {
		r.table = d.rope.table
	} else if d.rope.legacyPerLayer && legacy(parent.State()) {
		r.table = unscaledTable
	}
	return r
}

// forward returns the table for x.
func (r rotaryEmbedding) forward(x, positions *nn.Tensor) rotary {
	return nn.Call(r.module, x, func(x *nn.Tensor) (table rotary) {
		rows := positions
		if r.axes {
			rows = positions.Expand(3*x.Size(0), -1)
		}
		frequencies := r.frequencies.Index(nn.NewAxis, nn.All, nn.NewAxis).Expand(rows.Size(0), -1, 1)
		steps := rows.Index(nn.All, nn.NewAxis, nn.All).Float()
		x.State().NoAutocast(func() { table = r.table(frequencies.MatMul(steps).Transpose(1, 2), x.DType()) })
		return table
	}, positions)
}

// sinesOf returns the table of angles, times the attention factor, which most often is 1.
func sinesOf(angles *nn.Tensor) rotary {
	table := rotary{angles.Cos(), angles.Sin()}
	return rotary{scaled(table.cos), scaled(table.sin)}
}

func (r rotary) to(dtype graph.DType) rotary { return rotary{r.cos.To(dtype), r.sin.To(dtype)} }

// doubledTable has each angle once for either half of a head.
func doubledTable(angles *nn.Tensor, dtype graph.DType) rotary {
	return sinesOf(nn.Cat(-1, angles, angles)).to(dtype)
}

func unscaledTable(angles *nn.Tensor, dtype graph.DType) rotary {
	angles = nn.Cat(-1, angles, angles)
	return rotary{angles.Cos(), angles.Sin()}.to(dtype)
}

// apply rotates queries and keys.
func (r rotary) apply(query, key *nn.Tensor) (*nn.Tensor, *nn.Tensor) {
	return nn.Rotary{Query: query, Key: key, Cos: r.cos, Sin: r.sin, Own: rotateHalves}.Forward()
}

// rotateHalves is apply_rotary_pos_emb.
func rotateHalves(r nn.Rotary) (query, key *nn.Tensor) { return rotateWith(rotateHalf, r) }

// rotateWith rotates by a function that turns each pair of features by a right angle.
func rotateWith(turn function, r nn.Rotary) (query, key *nn.Tensor) {
	cos, sin := r.Cos.Unsqueeze(1), r.Sin.Unsqueeze(1)
	rotate := func(x *nn.Tensor) *nn.Tensor { return x.Mul(cos).Add(turn(x).Mul(sin)) }
	defer nn.Keep(r.Query, r.Key)
	return rotate(r.Query), rotate(r.Key)
}

// applyToPart rotates as much of each head as the table covers, and joins the
// rest to it with a copy, even where there is no rest.
func (r rotary) applyToPart(query, key *nn.Tensor) (*nn.Tensor, *nn.Tensor) {
	width := r.cos.Size(-1)
	front, back := nn.Span(0, width), nn.Span(width, nn.End)
	queryFront, queryBack := query.Index(nn.Ellipsis, front), query.Index(nn.Ellipsis, back)
	keyFront, keyBack := key.Index(nn.Ellipsis, front), key.Index(nn.Ellipsis, back)
	queryFront, keyFront = r.apply(queryFront, keyFront)
	return nn.Cat(-1, queryFront, queryBack), nn.Cat(-1, keyFront, keyBack)
}

// rotaryWidth returns how much of a head is rotated, where the share is the first of keys.
func (c config) rotaryWidth(headSize int, keys string, share float64) int {
	fraction := func(v float64) bool { return v > 0 && v <= 1 && int(float64(headSize)*v) >= 2 }
	const want = "a share of the head, above 0 and at most 1"
	share = c.Number(keys, share, want, fraction)
	share = c.object("rope_parameters|rope_scaling").Number("partial_rotary_factor", share, want, fraction)
	width := int(float64(headSize) * share)
	return max(min(width+width%2, headSize-headSize%2), 2)
}

func rotateHalf(x *nn.Tensor) *nn.Tensor {
	half := x.Size(-1) / 2
	first, second := x.Index(nn.Ellipsis, nn.Span(0, half)), x.Index(nn.Ellipsis, nn.Span(half, nn.End))
	return nn.Cat(-1, second.Neg(), first)
}
