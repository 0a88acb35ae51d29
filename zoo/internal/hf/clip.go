package hf

import (
	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

const clipLayer = "CLIPEncoderLayer"

func clip(c config) []class {
	// Old configs hold a second copy of each tower's keys, which takes precedence.
	text, vision := c.object("text_config_dict|text_config").clipText(), c.object("vision_config_dict|vision_config").clipVision()
	shared, labels := c.Size("projection_dim", 512), c.labels()
	both := spec.Model{
		Checkpoint: []string{clipLayer}, Unused: []string{"kv_cache"},
		Defaults: graph.Config{Seq: text.positions, Image: vision.grid.image},
	}
	return []class{
		newClass("CLIPModel", "clip", both, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			return contrastive(root, text, vision, shared)
		}),
		newClass("CLIPForImageClassification", "image-classification", vision.grid.model(clipLayer),
			func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
				return vision.classifier(root, labels)
			}),
	}
}

func clipTextOnly(c config) []class {
	text, shared := c.clipText(), c.Size("projection_dim", 512)
	base := textModel(text.positions, clipLayer)
	base.Unused = append(base.Unused, "kv_cache")
	return []class{
		headless("CLIPTextModel", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			tower := text.fill(ownTower(root, "text_model", "Text"))
			return tokens(root.State()), func(ids *nn.Tensor) *nn.Tensor { return tower(ids, nil).hidden }
		}),
		headless("CLIPTextModelWithProjection", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			tower := text.fill(root.Child("text_model", towerClass(root.State(), "Text")))
			project := root.Linear("text_projection", text.width, shared, false)
			return tokens(root.State()), func(ids *nn.Tensor) *nn.Tensor { return tower(ids, nil).beside(project) }
		}),
	}
}

func clipVisionOnly(c config) []class {
	vision, shared := c.clipVision(), c.Size("projection_dim", 512)
	base := vision.grid.model(clipLayer)
	return []class{
		headless("CLIPVisionModel", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			tower := vision.fill(ownTower(root, "vision_model", "Vision"))
			return vision.grid.images(root.State()), func(images *nn.Tensor) *nn.Tensor { return tower(images).hidden }
		}),
		headless("CLIPVisionModelWithProjection", base, func(root *nn.Module) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
			tower := vision.fill(root.Child("vision_model", towerClass(root.State(), "Vision")))
			project := root.Linear("visual_projection", vision.width, shared, false)
			return vision.grid.images(root.State()), func(images *nn.Tensor) *nn.Tensor { return tower(images).beside(project) }
		}),
	}
}

// beside returns all tokens, after projecting the one that stands for the sample.
func (e encoded) beside(project nn.Layer) *nn.Tensor {
	project.Forward(e.pooled)
	return e.hidden
}

// contrastive matches each text of the batch with its image, and each image with its text.
func contrastive(root *nn.Module, text clipText, vision clipVision, shared int) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
	s := root.State()
	temperature := root.Parameter("logit_scale")
	encodeText := text.fill(root.Child("text_model", towerClass(s, "Text")))
	encodeImages := vision.fill(root.Child("vision_model", towerClass(s, "Vision")))
	projectImages := root.Linear("visual_projection", vision.width, shared, false)
	projectText := root.Linear("text_projection", text.width, shared, false)
	ids, padding := tokens(s), tokens(s)
	return vision.grid.images(s), func(pixels *nn.Tensor) *nn.Tensor {
		var imageVectors *nn.Tensor
		images := encodeImages(pixels)
		if !legacy(s) { // 4.46 runs both towers first
			imageVectors = projectImages.Forward(images.pooled)
		}
		texts := encodeText(ids, padding)
		if legacy(s) {
			imageVectors = projectImages.Forward(images.pooled)
		}
		defer nn.Keep(images.hidden, texts.hidden)
		textVectors := projectText.Forward(texts.pooled)
		imageVectors, textVectors = unitLength(imageVectors), unitLength(textVectors)
		logits := textVectors.MatMul(imageVectors.T()).Mul(temperature.Exp())
		if !s.Training() {
			return logits
		}
		matches := s.Arange(logits.Size(0))
		return nn.CrossEntropy(logits, matches).Add(nn.CrossEntropy(logits.T(), matches)).DivScalar(2)
	}
}

func unitLength(x *nn.Tensor) *nn.Tensor { return x.Div(x.Pow(2).Sum(true, -1).Pow(0.5)) }

func (v clipVision) classifier(root *nn.Module, classes int) (*nn.Tensor, func(*nn.Tensor) *nn.Tensor) {
	s := root.State()
	tower := v.fill(root.Child("vision_model", towerClass(s, "Vision")))
	head, loss := root.Linear("classifier", v.width, classes, true), classifierLoss(s, classes)
	return v.grid.images(s), func(images *nn.Tensor) *nn.Tensor {
		hidden := tower(images).hidden
		defer nn.Keep(hidden)
		return loss(head.Forward(hidden.Index(nn.All, nn.Span(1, nn.End), nn.All).Mean(false, 1)))
	}
}
