"""Completes the recipe of a model that only its library knows: its class, its kind of step and its sizes."""

import copy
import dataclasses
import importlib
import inspect
import json
from typing import Any

from . import denoisers, pictures, sound
from .errors import StepError
from .header import applied
from .networks import ALL_LAYERS, with_floats
from .notes import note, stand_ins
from .options import Options

# The first of these tables that has a model type gives its class.
_TABLES = (
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM",
    "MODEL_FOR_SPEECH_SEQ_2_SEQ",
    "MODEL_FOR_MASKED_LM",
    "MODEL_FOR_IMAGE_TEXT_TO_TEXT",
    "MODEL_FOR_CAUSAL_LM",
    "MODEL_FOR_CTC",
    "MODEL_FOR_IMAGE_CLASSIFICATION",
    "MODEL_FOR_AUDIO_CLASSIFICATION",
    "MODEL",
)
_KINDS = {
    "SequenceClassification": "sequence-classification",
    "AudioClassification": "sequence-classification",
    "TokenClassification": "token-classification",
    "QuestionAnswering": "question-answering",
    "ImageClassification": "image-classification",
    "MaskedLM": "masked-lm",
    "CTC": "ctc",
}
_LANGUAGE = ("CausalLM", "LMHead", "ConditionalGeneration", "Seq2Seq", "ForMultimodalLM")
_IMAGENET_CLASSES = 1000
_ATTENTION = {"eager": "eager", "sdpa": "sdpa", "flash_attention_2": "flash2", "flash_attention_3": "flash3"}

Keys = dict[str, Any]


def resolve(recipe: Keys, options: Options, config: Keys) -> tuple[Keys, Options, Keys]:
    """Return the full recipe, and the options and the header's config with the model's own defaults."""
    network = dict(recipe["networks"][0])
    network["config"] = with_floats(json.loads(network.get("config") or "{}"))
    if network["library"] == "diffusers":
        stride = denoisers.stride(json.loads(network.get("vae") or "{}"), network["config"])
        options = dataclasses.replace(options, stride=stride)
    complete = {"transformers": _transformers, "timm": _timm, "diffusers": _diffusers}[network["library"]]
    kind, sizes = complete(network, options)
    unused = {"seq", "image"} - sizes.keys()
    for key in sorted(unused & options.given):
        note(f"{key}={getattr(options, key)} is ignored: it doesn't apply to this model")
    own = sizes | _step_keys(network["config"], options)
    defaults: Keys = {key: value for key, value in own.items() if key not in options.given}
    options = dataclasses.replace(options, **defaults)
    checkpoint = options.ac_modules or ([ALL_LAYERS] if options.ac == "full" else [])
    config = applied(options, text=False) | defaults | {key: config[key] for key in config.keys() - unused}
    return recipe | {"step": kind, "networks": [network], "checkpoint": checkpoint}, options, config


def _step_keys(values: Keys, options: Options) -> Keys:
    """Return the options that a config's keys stand for."""
    keys: Keys = {"ac": "full"} if values.get("gradient_checkpointing") and options.train else {}
    name = values.get("attn_implementation") or values.get("_attn_implementation")
    if name and "attention" not in options.given:
        if not isinstance(name, str) or name not in _ATTENTION:
            raise StepError(f"the config's attn_implementation, {name!r}, can't be traced; choose one with --attention")
        keys["attention"] = _ATTENTION[name]
    return keys


def _timm(network: dict[str, Any], _options: Options) -> tuple[str, dict[str, int]]:
    timm = importlib.import_module("timm")
    name = network["class"]
    if not timm.is_model(name):
        raise StepError(f"timm {timm.__version__} has no model {name}")
    card = timm.models.get_pretrained_cfg(name)
    network["config"] = {"num_classes": getattr(card, "num_classes", 0) or _IMAGENET_CLASSES}
    return "image-classification", {"image": card.input_size[-1] if card else 224}


def _diffusers(network: dict[str, Any], options: Options) -> tuple[str, dict[str, int]]:
    return "denoiser", denoisers.sizes(network["class"], network["config"], options)


def _transformers(network: dict[str, Any], options: Options) -> tuple[str, dict[str, int]]:
    values = network["config"]
    cls = network["class"] = _own_class(network) if network.get("code") else _class_of(values)
    parts = [v for v in values.values() if isinstance(v, dict) and v.get("model_type") == cls.config_class.model_type]
    if parts and cls.config_class.model_type != values.get("model_type"):
        values = network["config"] = parts[0]  # the class is one part alone, such as the language model
    config = cls.config_class.from_dict(copy.deepcopy(values))
    stand_ins(cls)
    kind = _kind_of(cls, config)
    sizes = _sizes(cls, config, kind, options)
    if kind == "features" and options.train:
        note(f"stepcast knows no loss for {cls.__name__}, so it takes the mean of its first output")
    if values.get("quantization_config") and options.quantize == "none":
        note("quantization_config is left out: the weights are counted unquantised")
    return kind, sizes


def _sizes(cls: Any, config: Any, kind: str, options: Options) -> dict[str, int]:
    """Return the model's own seq and image, or the one of them that it takes."""
    arguments = inspect.signature(cls.forward).parameters
    sizes = {}
    sees = cls.main_input_name == "pixel_values" or kind in ("clip", "image-classification")
    if sees:
        sizes["image"] = pictures.usual_side(getattr(config, "vision_config", None) or config) or options.image
    elif "image" in options.given and "pixel_values" in arguments:
        sizes["image"] = options.image
    elif "pixel_values" in arguments:
        note("images are left out: the step is on text alone; --image adds one to each sample")
    if "input_features" in arguments and cls.main_input_name == "input_ids" and not sound.hears_each_token(config):
        note("sound is left out: the step is on text alone")
    if not sees or kind in ("clip", "causal-lm", "seq2seq"):
        positions = getattr(getattr(config, "text_config", None) or config, "max_position_embeddings", None)
        sizes["seq"] = options.seq
        if isinstance(positions, int) and positions > 0:  # a model that reads pixels as tokens takes a whole image
            sizes["seq"] = positions if "ForImageClassification" in cls.__name__ else min(options.seq, positions)
    return sizes


def _kind_of(cls: Any, config: Any) -> str:
    arguments = inspect.signature(cls.forward).parameters
    if "return_loss" in arguments and {"input_ids", "pixel_values"} <= arguments.keys():
        return "clip"
    if "labels" not in arguments:
        return "features"
    if "ForImageClassification" in cls.__name__ and "input_ids" in arguments:  # pixels as tokens, or after a prompt
        return "features" if "pixel_values" in arguments else "sequence-classification"
    for task, kind in _KINDS.items():
        if cls.__name__.endswith(task) or f"For{task}" in cls.__name__:
            return kind
    if "decoder_input_ids" in arguments:
        return "seq2seq"
    listed = cls.__name__ in _names("MODEL_FOR_CAUSAL_LM", config.model_type)
    return "causal-lm" if listed or any(part in cls.__name__ for part in _LANGUAGE) else "features"


def _names(table: str, model_type: str) -> list[str]:
    tables = importlib.import_module("transformers.models.auto.modeling_auto")
    names = getattr(tables, f"{table}_MAPPING_NAMES", {}).get(model_type, ())
    return [names] if isinstance(names, str) else list(names)


def _class_of(values: dict[str, Any]) -> Any:
    library = importlib.import_module("transformers")
    model_type, listed = values.get("model_type", ""), values.get("architectures") or []
    offered = [name for table in _TABLES for name in _names(table, model_type)]
    if listed and (offered or not values.get("auto_map")) and hasattr(library, listed[0]):
        return getattr(library, listed[0])
    missing = f"class {listed[0]}" if listed and offered else f"model_type {model_type!r}"
    if values.get("auto_map") and (listed or not offered):
        raise StepError(
            f"transformers {library.__version__} has no {missing}, which needs the repository's own code; "
            "if you trust that code, run stepcast trace --trust-remote-code"
        )
    if listed or not offered:
        raise StepError(f"transformers {library.__version__} has no {missing}")
    note(f"the config names no architecture, so {offered[0]} is assumed")
    return getattr(library, offered[0])


def _own_class(network: dict[str, Any]) -> Any:
    """Import the class from the repository that the user trusts, if its config names one."""
    values = network["config"]
    offered = {key: value for key, value in values.get("auto_map", {}).items() if key.startswith("AutoModel")}
    if not offered:
        return _class_of(values)
    wanted = (values.get("architectures") or [""])[0]
    named = [reference for reference in offered.values() if reference.endswith(f".{wanted}")]
    load = importlib.import_module("transformers.dynamic_module_utils").get_class_from_dynamic_module
    repository, _, revision = network["code"].partition("@") if not network.get("local") else (network["code"], "", "")
    return load((named or list(offered.values()))[0], repository, revision=revision or None)
