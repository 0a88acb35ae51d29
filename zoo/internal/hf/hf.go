// Package hf defines the model families of the transformers library, as releases
// 5 and 4.46 run them, and reads their config.json.
package hf

import (
	"maps"
	"slices"
	"strings"

	"github.com/stepcast/stepcast/internal/names"
	"github.com/stepcast/stepcast/internal/nn"
	"github.com/stepcast/stepcast/zoo/internal/settings"
	"github.com/stepcast/stepcast/zoo/internal/spec"
)

// class is a model class of the library: a family's body under one head.
type class struct {
	name  string
	model spec.Model
}

// family reads the config of one model_type.
type family struct {
	// read returns the classes that the config can stand for. The first is
	// assumed if it names none.
	read   func(c config) []class
	traits traits
}

type traits uint8

const (
	// follows446 is set where the definition follows 4.46's own code too.
	follows446 traits = 1 << iota
	// lacksSDPA is set where the library's default attention is eager.
	lacksSDPA
	// hasFlash3 is set where such a family has a kernel in FlashAttention 3.
	hasFlash3
)

// retired maps class names that old configs still hold to today's. Others, such
// as LLaMAForCausalLM, differ only in letter case.
var retired = map[string]string{"T5WithLMHeadModel": "T5ForConditionalGeneration"}

// Types returns the values of model_type that Parse knows.
func Types() []string { return slices.Sorted(maps.Keys(families)) }

// Parse reads a config.json. Errors start with name.
func Parse(name string, text []byte) (spec.Model, error) {
	c, err := readConfig(name, text)
	if err != nil {
		return spec.Model{}, err
	}
	modelType := c.Text("model_type", "")
	f, known := families[modelType]
	switch {
	case modelType == "":
		c.Fail("model_type", "there is no model_type, so this is no transformers config; "+settings.TraceHint)
	case !known:
		c.Unmodelled("model_type", "%v", unknownType(modelType))
	}
	if c.Err() != nil {
		return spec.Model{}, c.Err()
	}
	chosen, keys := c.choose(f.read(c)), c.stepKeys()
	c.refuseVariants()
	model := chosen.model
	model.WeightDecay, model.Defaults = spec.WeightDecay, keys.defaults.Over(model.Defaults)
	if f.traits&lacksSDPA != 0 && keys.foreignAttention == "" {
		model.AutoAttention = "eager"
	}
	// The text goes as it was written, since transformers refuses 1 where it wants 1.0.
	model.Networks = []spec.Network{{Library: "transformers", Class: chosen.name, Config: c.JSON()}}
	model.Define = func(s *nn.State) func() *nn.Tensor {
		for _, w := range c.Warnings() {
			s.Warn("%s", w)
		}
		keys.checkQuantization(s)
		if s.Config().Framework == "megatron" {
			return inMegatron(name, text, modelType, chosen.model.Step)(s)
		}
		keys.check(s)
		if kind := s.Config().Attention; f.traits&lacksSDPA != 0 && kind != "eager" && (kind != "flash3" || f.traits&hasFlash3 == 0) {
			nn.Fail("transformers has no %s attention for %s; use eager", kind, modelType)
		}
		if legacy(s) && f.traits&follows446 == 0 {
			s.Warn("%s is checked against transformers 5 only; 4.46 may run it differently", modelType)
		}
		return chosen.model.Define(s)
	}
	return model, c.Err()
}

// unknownType offers a spelling only for a type that lacks a letter. Names that are as near
// in other ways are other models: gptj is no gpt2, mt5 no t5, and gemma4 no gemma3.
func unknownType(name string) error {
	lacksLetter := func(known string) bool {
		return len(known) == len(name)+1 && names.Slip(name, known) && known[0] == name[0] && known[len(name)] == name[len(name)-1]
	}
	if types := Types(); slices.ContainsFunc(types, func(known string) bool { return strings.EqualFold(name, known) || lacksLetter(known) }) {
		return names.Unknown("model_type", name, types)
	}
	return names.Unknown("model_type", name, nil)
}

// choose returns the class that the config names.
func (c config) choose(classes []class) class {
	listed := c.Names("architectures", "class names")
	if len(listed) == 0 {
		c.Warn("the config names no architecture, so %s is assumed", classes[0].name)
		return classes[0]
	}
	wanted := listed[0]
	if today, ok := retired[wanted]; ok {
		wanted = today
	}
	known := make([]string, len(classes))
	for i, cl := range classes {
		if known[i] = cl.name; strings.EqualFold(cl.name, wanted) {
			return cl
		}
	}
	c.Unmodelled("architectures", "architecture %q is not modelled, only %s", wanted, strings.Join(known, ", "))
	return class{}
}

// legacy reports whether the step follows transformers 4.46 rather than 5.
func legacy(s *nn.State) bool { return s.Config().Transformers == "4.46" }
