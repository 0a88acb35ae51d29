"""Models that only their library knows: the inputs that they get, and what a failure says."""

import json

import pytest
import transformers
from steps import CPU, H100, LAYERS, OPTIONS, TEXT, calls

from stepcast_torch import notes
from stepcast_torch.errors import StepError
from stepcast_torch.trace import trace

ONE = {"num_hidden_layers": 1}
SMALL = TEXT | ONE | {"num_key_value_heads": 4, "head_dim": 16, "pad_token_id": 0}
TOWER = LAYERS | ONE | {"patch_size": 8, "image_size": 32}


def traced(cls, model_type, config, target=H100, fake=True, **options):
    text = json.dumps({"model_type": model_type, "architectures": [cls]} | config)
    recipe = {"step": "auto", "networks": [{"library": "transformers", "class": "", "config": text}]}
    request = {"model": "test", "config": {}, "defaults": OPTIONS, "target": target, "recipe": recipe}
    return trace(request | {"options": {"optimizer": "none"} | options}, fake=fake)


@pytest.mark.parametrize(
    ("cls", "model_type", "config", "options"),
    [
        ("Siglip2ForImageClassification", "siglip2", {"vision_config": LAYERS | ONE | {"num_patches": 16}}, {}),
        ("GitForCausalLM", "git", TEXT | ONE | {"vision_config": TOWER}, {"image": 32}),
        (
            "Idefics3ForConditionalGeneration",
            "idefics3",
            {"text_config": SMALL, "vision_config": TOWER, "image_token_id": 9},
            {"image": 64},
        ),
    ],
)
def test_images_give_the_step_of_a_real_run(cls, model_type, config, options):
    fake, real = (traced(cls, model_type, config, CPU, fake, **options) for fake in (True, False))
    for name in ("mm", "addmm", "convolution"):
        assert calls(fake, name) == calls(real, name)
    assert calls(fake, "addmm")


def test_weights_left_in_fp32_are_cast():
    g = traced("DebertaForMaskedLM", "deberta", TEXT | ONE, precision="bf16")
    assert all(p["tensor"].startswith("bf16") for p in g["parameters"] if not p.get("buffer"))
    assert any(".to(torch.bfloat16)" in warning for warning in g["warnings"])


@pytest.mark.parametrize(
    ("name", "want"), [("RwkvForCausalLM", "kernels of its own"), ("xLSTMModel", "lacks xlstm"), ("BloomModel", None)]
)
def test_code_that_stands_in_for_kernels_is_flagged(name, want):
    warnings = []
    with notes.collecting(warnings):
        notes.stand_ins(getattr(transformers, name))
    assert [want in warning for warning in warnings] == ([True] if want else [])


def test_arithmetic_on_sizes_stays_on_the_host():
    g = traced("LongformerForMaskedLM", "longformer", TEXT | ONE | {"attention_window": 8}, task="eval")
    divisions = [call for call in g["calls"] if call["call"].startswith("div.Tensor_mode(2")]
    assert divisions and all(call["results"][0].startswith("host:") for call in divisions)


@pytest.mark.parametrize(
    ("cls", "model_type", "config", "options", "message"),
    [
        ("MinistralForCausalLM", "ministral", SMALL | {"head_dim": None}, {}, "has no value for head_dim .*; add it"),
        ("EncoderDecoderModel", "encoder-decoder", {}, {}, "itself can't build this model from this config"),
        ("FNetForMaskedLM", "fnet", TEXT | ONE, {"precision": "bf16"}, "in bf16 .*; use --precision fp32"),
        ("GitForCausalLM", "git", TEXT | ONE | {"vision_config": TOWER}, {"seq": 8}, "text alone .*; give --image"),
        ("IBertForMaskedLM", "ibert", TEXT | ONE, {}, "by its data's values.*quant_modules.py"),
        ("GPT2LMHeadModel", "gpt2", {"n_layer": 1, "n_positions": 8}, {"seq": 9}, "8 rows is asked for row 8"),
    ],
)
def test_a_failure_says_what_to_do(cls, model_type, config, options, message):
    with pytest.raises(StepError, match=message):
        traced(cls, model_type, config, **options)


def test_a_unet_is_checkpointed_as_diffusers_does_it():
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2, "add_attention": False}
    config = blocks | {"block_out_channels": [32, 32], "layers_per_block": 1, "sample_size": 8, "in_channels": 3}
    network = {"library": "diffusers", "class": "UNet2DModel", "config": json.dumps(config)}
    request = {"model": "test", "config": {}, "defaults": OPTIONS, "target": H100}
    g = trace(request | {"options": {"ac": "full"}, "recipe": {"step": "auto", "networks": [network]}})
    again = {g["modules"][op["module"]]["path"] for op in g["ops"] if op.get("recompute")}
    assert again and all(".resnets." in path for path in again)
    assert g["config"]["image"] == 8
