"""Prints the default config of each class in four of transformers' auto classes, with few layers, as JSON lines."""

import json
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

TASKS = ("CAUSAL_LM", "MASKED_LM", "SEQ_TO_SEQ_CAUSAL_LM", "IMAGE_CLASSIFICATION")
DEPTHS = (
    *("num_hidden_layers", "num_layers", "n_layer", "n_layers", "depth"),
    *("encoder_layers", "decoder_layers", "num_encoder_layers", "num_decoder_layers", "num_blocks"),
)
FEWEST, MOST = 2, 6


def second(items: list[Any], item: Any) -> int:
    """Return how many of the items it takes to have this one twice, or 0 if all of them don't."""
    return items.index(item, items.index(item) + 1) + 1 if items.count(item) > 1 else 0


def shallow(values: dict[str, Any]) -> dict[str, Any]:
    """Keep the first layers, and as many as it takes to have one of each kind."""
    values = {key: shallow(value) if isinstance(value, dict) else value for key, value in values.items()}
    for key in DEPTHS:
        depth = values.get(key)
        if not isinstance(depth, int) or depth <= MOST:
            continue
        lists = {name: items for name, items in values.items() if isinstance(items, list) and len(items) == depth}
        kinds = [items for name, items in lists.items() if name.endswith(("type", "types"))]
        kept = max([FEWEST] + [items.index(item) + 1 for items in kinds for item in items])
        if key == "num_hidden_layers":
            kept = max([kept] + [second(items, "hybrid") for items in kinds])  # which shares the first one's weights
            if values.get("num_kv_shared_layers"):  # a layer borrows its keys from an earlier one of its kind
                values["num_kv_shared_layers"], kept = 1, kept + 1
            kept = max(kept, min((values.get("first_k_dense_replace") or 0) + 1, MOST))
        values |= {name: items[:kept] for name, items in lists.items()} | {key: kept}
    if isinstance(values.get("depths"), list):
        values["depths"] = [min(depth, FEWEST) for depth in values["depths"]]
    return values


def floats(values: dict[str, Any]) -> Any:
    """Read infinity as transformers writes it."""
    return float(values["__float__"]) if "__float__" in values else values


def default_config(model_type: str, name: str) -> dict[str, Any]:
    """Return the shallow config, or the whole one if its class won't take that."""
    cls = transformers.CONFIG_MAPPING[model_type]
    try:
        whole: dict[str, Any] = json.loads(cls().to_json_string()) | {"architectures": [name]}
    except Exception:  # it has no defaults, and stepcast should say so
        return {"model_type": model_type, "architectures": [name]}
    try:
        cls.from_dict(json.loads(json.dumps(shallow(whole)), object_hook=floats))
    except Exception:  # each class has checks of its own
        return whole
    return shallow(whole)


for task in TASKS:
    for model_type, names in getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES").items():
        name = names if isinstance(names, str) else names[0]
        print(json.dumps({"type": model_type, "class": name, "config": json.dumps(default_config(model_type, name))}))
