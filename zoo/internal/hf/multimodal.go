package hf

import (
	"github.com/stepcast/stepcast/internal/nn"
)

// visionLanguage is a tower in front of a decoder. With the image option each sample holds
// one image, whose tokens count in seq. Without it the tower only holds its weights.
type visionLanguage struct {
	prefix     string // of the class names
	decoder    *decoder
	towerLayer string // the class of the tower's layers, or "" if they can't be checkpointed
	// tower creates the tower and what joins it to the decoder.
	tower func(parent *nn.Module) tower
	// blockMask is set where an image's tokens see each other, which needs a dense mask.
	blockMask bool
}

// tower turns images into the decoder's embeddings.
type tower struct {
	images func(s *nn.State) *nn.Tensor
	encode func(images *nn.Tensor) pictured
}

// pictured is a tower's output.
type pictured struct {
	tokens *nn.Tensor   // of all samples
	deep   []*nn.Tensor // to add to those tokens after the decoder's first layers
	held   []*nn.Tensor // until the decoder returns
}

func (v visionLanguage) classes(c config) []class {
	lm := v.decoder.languageModel()
	lm.prefix, lm.modelClass, lm.lmClass, lm.logits = v.prefix, "", v.prefix+"ForConditionalGeneration", nil
	lm.tied = v.decoder.tied || c.Flag("tie_word_embeddings", false)
	lm.backbone = func(m *nn.Module) backbone {
		return v.backbone(v.tower(m), m.Child("language_model", v.decoder.languageModel().classOfModel()))
	}
	return v.takingImages(lm.classes(c)[:2])
}

func (v visionLanguage) takingImages(classes []class) []class {
	for i := range classes {
		model := &classes[i].model
		model.Unused, model.Optional = []string{"channels_last"}, []string{"image"}
		if v.towerLayer != "" {
			model.Checkpoint = []string{v.decoder.classOfLayers(), v.towerLayer}
		}
	}
	return classes
}

// backbone makes m the decoder behind t.
func (v visionLanguage) backbone(t tower, m *nn.Module) backbone {
	s, d := m.State(), *v.decoder
	if s.Config().Image == 0 {
		s.Warn("images are left out: the step is on text alone, and the vision tower only holds its weights; --image adds one to each sample")
		return d.backbone(m)
	}
	d.masked = d.masked || v.blockMask
	stack, images := d.newStack(m), t.images(s)
	return backbone{stack.weight, func(ids *nn.Tensor, cache *kvCache) *nn.Tensor {
		words := stack.embed.Forward(ids)
		seen := t.encode(images)
		defer nn.Keep(append(seen.held, seen.deep...)...)
		x, places := placeImages(ids, words, seen.tokens)
		return nn.Call(m, x, func(x *nn.Tensor) *nn.Tensor {
			return stack.run(x, cache, func(layer int, x *nn.Tensor) *nn.Tensor {
				if layer >= len(seen.deep) {
					return x
				}
				flat := x.Clone().View(-1, d.width)
				return flat.Overwrite(places, flat.Take(places).Add(seen.deep[layer].To(x.DType()))).View(x.Shape()...)
			})
		}, seen.tokens)
	}}
}

// placeImages puts the images' tokens in place of their placeholders among words, and returns where those are.
func placeImages(ids, words, tokens *nn.Tensor) (x, places *nn.Tensor) {
	tokens = tokens.View(-1, tokens.Size(-1))
	if tokens.Size(1) != words.Size(2) {
		nn.Fail("the vision tower gives %d features, and the decoder takes %d", tokens.Size(1), words.Size(2))
	}
	if each := tokens.Size(0) / ids.Size(0); each > ids.Size(1) {
		nn.Fail("the image takes %d tokens, which count in seq; seq %d is too short", each, ids.Size(1))
	}
	mask := ids.CompareInt("eq", 0)
	mask.Sum(false, 0, 1).Item() // the library counts the placeholders on the host
	return words.MaskedScatter(mask.Unsqueeze(-1), tokens.To(words.DType())), ids.State().Empty(ids.DType(), tokens.Size(0))
}

// resized returns the images of a tower that takes one size.
func (g patchGrid) resized(s *nn.State) *nn.Tensor {
	if side := s.Config().Image; side != g.image {
		s.Warn("the model's processor resizes images to %d pixels, so the step takes those, not %d", g.image, side)
	}
	return s.Images(g.channels, g.image)
}
