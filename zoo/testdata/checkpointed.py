"""Print, for each network on standard input, the classes that gradient_checkpointing_enable() wraps."""

import json
import sys

import torch
import transformers
from transformers.modeling_layers import GradientCheckpointingLayer


def wrapped(name: str, keys: dict[str, object]) -> list[str]:
    model_class = getattr(transformers, name)
    with torch.device("meta"):
        model = model_class(model_class.config_class.from_dict(keys))
    return sorted({type(m).__name__ for m in model.modules() if isinstance(m, GradientCheckpointingLayer)})


json.dump([wrapped(n["class"], n["config"]) for n in json.load(sys.stdin)], sys.stdout)
