package hf

import (
	"slices"
	"strings"

	"github.com/stepcast/stepcast/graph"
	"github.com/stepcast/stepcast/internal/nn"
)

// stepKeys are the keys of any family's config that change the step, and not the model.
type stepKeys struct {
	defaults graph.Config // the options that they stand for; a flag overrides them
	// foreignAttention is an attn_implementation that no value of --attention stands for.
	foreignAttention string
	keepsHidden      bool
	quantized        bool // there is a quantization_config
	plainScales      bool // its 4-bit weights lack double quantization
	slices           int  // pretraining_tp
}

func (c config) stepKeys() stepKeys {
	k := stepKeys{keepsHidden: c.Flag("output_hidden_states", false), slices: c.Index("pretraining_tp", 1)}
	if c.Flag("gradient_checkpointing", false) {
		k.defaults.AC = "full"
	}
	if k.quantized = c.Value("quantization_config") != nil; k.quantized {
		k.defaults.Quantize, k.plainScales = bitsAndBytes(c.Value("quantization_config"))
	}
	switch name := c.implementation("attn_implementation"); {
	case name == "eager" || name == "sdpa":
		k.defaults.Attention = name
	case name == "flash_attention_3" || strings.HasSuffix(name, "flash-attn3"):
		k.defaults.Attention = "flash3"
	case name == "flash_attention_2" || strings.HasSuffix(name, "flash-attn2") || strings.HasSuffix(name, "flash-attn"):
		k.defaults.Attention = "flash2"
	case name == "" && c.Flag("output_attentions", false): // only eager attention has weights to return
		k.defaults.Attention = "eager"
	default:
		k.foreignAttention = name
	}
	if c.Flag("output_attentions", false) {
		c.Warn("output_attentions keeps every layer's attention weights to the end of the forward pass, which is left out")
	}
	if name := c.implementation("experts_implementation"); name != "" && name != "grouped_mm" {
		c.Fail("experts_implementation", "experts_implementation %q is not modelled, only grouped_mm", name)
	}
	if c.Nested("fusion_config").Len() > 0 {
		c.Warn("fusion_config is left out: the modules that it fuses are costed as they are written")
	}
	return k
}

// refuseVariants fails on the keys with which the library changes any family's layers.
func (c config) refuseVariants() {
	for _, part := range []config{c, c.object("text_config"), c.object("vision_config")} {
		for _, key := range []string{"chunk_size_feed_forward", "pruned_heads", "per_layer_config"} {
			if value := part.Value(key); value != nil && value != 0.0 && !isEmptyObject(value) {
				c.Unmodelled(key, "%s is not modelled", key)
			}
		}
	}
}

// staysCausal is for the decoders that don't follow is_causal.
func (c config) staysCausal() {
	if !c.Flag("is_causal", true) {
		c.Unmodelled("is_causal", "is_causal: false is not modelled for this model_type")
	}
}

// bitsAndBytes returns the value of --quantize that a quantization_config stands for, or "" if
// there is none, as for another library or where some of the layers keep 16 bits.
func bitsAndBytes(value any) (quantize string, plainScales bool) {
	keys, _ := value.(map[string]any)
	skipped, _ := keys["llm_int8_skip_modules"].([]any)
	switch method := keys["quant_method"]; {
	case method != nil && method != "bitsandbytes", slices.ContainsFunc(skipped, func(name any) bool { return name != "lm_head" }):
	case keys["load_in_4bit"] == true:
		return "nf4", keys["bnb_4bit_use_double_quant"] != true
	case keys["load_in_8bit"] == true:
		return "int8", false
	}
	return "", false
}

func (k stepKeys) checkQuantization(s *nn.State) {
	switch quantize := s.Config().Quantize; {
	case quantize == "" && k.defaults.Quantize != "":
		s.Warn("quantization_config is left out, since quantized weights can't be trained; give --lora for QLoRA")
	case quantize == "" && k.quantized:
		s.Warn("quantization_config is left out: the weights are counted unquantised; --quantize takes bitsandbytes' nf4 and int8")
	case quantize == "nf4" && k.plainScales:
		s.Warn("double quantization is assumed; without it, the 4-bit weights take 9%% more memory")
	}
}

func isEmptyObject(value any) bool {
	object, ok := value.(map[string]any)
	return ok && len(object) == 0
}

// implementation reads the name of a kind of kernel. The key may start with an underscore,
// and may hold a name for each part of a multimodal model, of which the text's counts.
func (c config) implementation(key string) string {
	for _, spelling := range []string{key, "_" + key} {
		if _, each := c.Value(spelling).(map[string]any); each {
			return c.object(spelling).Text("text_config|", "")
		}
	}
	return c.Text(key+"|_"+key, "")
}

// check refuses what the keys ask for and the step can't follow.
func (k stepKeys) check(s *nn.State) {
	if k.foreignAttention != "" && s.Config().Attention == "auto" {
		nn.Fail("the config's attn_implementation, %q, is not modelled; choose another with --attention", k.foreignAttention)
	}
	if k.slices > 1 && legacy(s) {
		s.Warn("pretraining_tp is left out: transformers 4.46 cuts each matmul into %d, which is slower", k.slices)
	}
	if k.keepsHidden && !s.Training() { // in training, backward holds them anyway
		s.Warn("output_hidden_states keeps every layer's output, which the peak memory leaves out")
	}
}
