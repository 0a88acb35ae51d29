"""Builds the networks that a recipe names, with random weights."""

import collections
import contextlib
import copy
import functools
import importlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, cast

import torch
from torch import nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts, noop_context_fn

from .errors import StepError
from .notes import note
from .options import Options

# The keys of a config that the step's options stand for.
_STEP_KEYS = ("quantization_config", "gradient_checkpointing", "attn_implementation", "_attn_implementation")
ALL_LAYERS = "*"  # stands for the layers that the model's library would checkpoint


def build_root(specs: Sequence[dict[str, Any]], options: Options) -> tuple[nn.Module, list[nn.Module]]:
    """Return the root module and those of its networks that are frozen."""
    if not specs:
        raise StepError("the recipe has no networks")
    networks = {spec.get("name", ""): _build(spec, options) for spec in specs}
    frozen = [networks[spec.get("name", "")] for spec in specs if spec.get("frozen")]
    root = networks[""] if list(networks) == [""] else nn.ModuleDict(networks)
    root.train(options.train)
    for network in frozen:
        network.eval().requires_grad_(False)
    return root, frozen


def to_channels_last(network: nn.Module) -> None:
    """Store the four-dimensional weights and buffers with channels innermost."""
    network._apply(lambda t: t.to(memory_format=torch.channels_last) if t.dim() == 4 else t)


def checkpoint_modules(
    root: nn.Module,
    names: Sequence[str],
    frozen: Sequence[nn.Module] = (),
    *,
    reentrant: bool = False,
    ac: str = "full",
) -> None:
    """Checkpoint each module whose class or path is named, and keep its path."""
    skipped = {module for network in frozen for module in network.modules()}
    if list(names) == [ALL_LAYERS]:
        if ac == "full" and not reentrant and _own_checkpointing(root):
            return
        names = _library_layers(root) or repeated_layers(root)
    unused = set(names)
    every, seen = int(ac.removeprefix("every-")) if ac.startswith("every-") else 1, collections.Counter[type]()
    for path, module in root.named_modules():
        matches = {path, type(module).__name__}.intersection(names)
        unused -= matches
        seen[type(module)] += 1
        if matches and module not in skipped and (path in matches or seen[type(module)] % every == 0):
            module._call_impl = functools.partial(_checkpointed, module, reentrant, ac == "selective")
    if unused:
        raise StepError(f"no module to checkpoint has the class or path {', '.join(sorted(unused))}")


def _own_checkpointing(root: Any) -> bool:
    """Switch on the checkpoints of diffusers or timm, and report whether the model has those."""
    if getattr(root, "_supports_gradient_checkpointing", False):
        root.enable_gradient_checkpointing(functools.partial(checkpoint, use_reentrant=False, preserve_rng_state=False))
        return True
    with contextlib.suppress(AttributeError, AssertionError):  # timm's models assert that they have none
        root.set_grad_checkpointing(True)
        return True
    return False


def _library_layers(root: nn.Module) -> list[str]:
    """Return the paths of the outermost layers that transformers marks for checkpointing."""
    paths: list[str] = []
    for path, module in root.named_modules():
        marked = any(cls.__name__ == "GradientCheckpointingLayer" for cls in type(module).__mro__)
        if marked and not any(path.startswith(f"{outer}.") for outer in paths):
            paths.append(path)
    return paths


def repeated_layers(model: nn.Module) -> list[str]:
    """Return the paths of the outermost repeated layers: like siblings in a list."""
    paths: list[str] = []
    for path, module in model.named_modules():
        inside = any(f"{path}.".startswith(f"{block}.") for block in paths)
        if inside or not isinstance(module, nn.ModuleList | nn.Sequential):
            continue
        classes = [type(child) for child in module.children()]
        for name, child in module.named_children():
            if classes.count(type(child)) > 1 and list(child.parameters()) and not isinstance(child, nn.ModuleList):
                paths.append(f"{path}.{name}".lstrip("."))
    if not paths:
        raise StepError("the model has no list of repeated layers to checkpoint; name some with --ac-modules")
    return paths


def _checkpointed(module: nn.Module, reentrant: bool, selective: bool, /, *args: Any, **kwargs: Any) -> Any:
    call = functools.partial(nn.Module._call_impl, module, **kwargs)
    if reentrant and args[0].is_floating_point():
        args[0].requires_grad_()  # as enable_input_require_grads does, or frozen embeddings would end backward
    contexts = _selection if selective else noop_context_fn
    return checkpoint(call, *args, use_reentrant=reentrant, preserve_rng_state=False, context_fn=contexts)


def _selection() -> Any:
    """Keep what torchtitan does: the results of attention, of every second matmul, and FP8's amax."""
    products = collections.Counter[bool]()

    def policy(context: Any, op: Any, *_: Any, **__: Any) -> CheckpointPolicy:
        name = op.name().removeprefix("aten::")
        products[context.is_recompute] += name == "mm"
        kept = products[context.is_recompute] % 2 == 1 if name == "mm" else name == "max" or "attention" in name
        return CheckpointPolicy.MUST_SAVE if kept else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


def _build(spec: dict[str, Any], options: Options) -> nn.Module:
    library = spec.get("library")
    if library not in _LIBRARIES:
        raise StepError(f"library {library!r} is unknown; use one of {', '.join(_LIBRARIES)}")
    with torch.device(options.device):
        network = _LIBRARIES[library](spec["class"], copy.deepcopy(spec.get("config") or {}), options)
    if spec.get("cast"):
        note(f"the model fails as its library loads it, with weights in fp32; the step is after .to({options.dtype})")
        nn.Module.to(network, options.dtype)
    if options.channels_last:
        to_channels_last(network)
    return network.to(options.device)


def _constructor(library: str, name: str) -> Any:
    constructor = getattr(importlib.import_module(library), name, None)
    if constructor is None:
        raise StepError(f"{library} has no {name}")
    return constructor


def _transformers(name: Any, values: dict[str, Any], options: Options) -> nn.Module:
    """Build a model from its class, or from that class's name."""
    cls = _constructor("transformers", name) if isinstance(name, str) else name
    version = importlib.import_module("transformers").__version__
    for key in _STEP_KEYS:
        values.pop(key, None)
    untied = values.get("tie_word_embeddings") is False
    config = cls.config_class.from_dict(with_floats(values))
    _complete(config, options)
    # As from_pretrained does it, so that rotary frequencies stay in fp32.
    settings: dict[str, Any] = {"torch_dtype" if version.startswith("4.") else "dtype": options.dtype}
    if options.attention != "auto":
        settings["attn_implementation"] = options.attention
    network = cls._from_config(config, **settings)
    _widen(network, getattr(network, "_keep_in_fp32_modules_strict", None) or ())
    # transformers 5 ties every T5 that is built from a config alone.
    head = network.get_output_embeddings() if untied else None
    if head is not None and head.weight is network.get_input_embeddings().weight:
        head.weight = nn.Parameter(head.weight.detach().clone())
    return cast(nn.Module, network)


def with_floats(value: Any) -> Any:
    """Read infinity as transformers 5 writes it."""
    if isinstance(value, dict):
        return (
            float(value["__float__"]) if list(value) == ["__float__"] else {k: with_floats(v) for k, v in value.items()}
        )
    return [with_floats(item) for item in value] if isinstance(value, list) else value


def _complete(config: Any, options: Options) -> None:
    """Supply the special tokens that training needs, since any token costs the same, and let every layer run."""
    if getattr(config, "is_encoder_decoder", False):
        for key in ("decoder_start_token_id", "pad_token_id"):
            if getattr(config, key, None) is None:
                setattr(config, key, 0)
    for key, value in list(vars(config).items()):
        if key.endswith("layerdrop") and value:
            note(f"{key} is left out: every layer runs, where training skips {value:.0%} of them on average")
            setattr(config, key, 0.0)
        elif key == "use_cache":  # not every model names it among its arguments
            config.use_cache = options.kv_cache
        elif hasattr(value, "model_type"):
            _complete(value, options)


def _widen(network: nn.Module, names: Collection[str]) -> None:
    """Put the buffers of those names in fp32, as loading a checkpoint does."""
    for module in network.modules():
        for name, buffer in list(module.named_buffers(recurse=False)):
            if name in names:
                setattr(module, name, buffer.float())


def _timm(name: str, values: dict[str, Any], options: Options) -> nn.Module:
    timm = importlib.import_module("timm")
    timm.layers.set_fused_attn(options.attention != "eager", experimental=options.attention != "auto")
    try:
        network: nn.Module = timm.create_model(name, pretrained=False, **values)
    finally:
        timm.layers.set_fused_attn(True)
    return network.to(options.dtype)


def _torchvision(name: str, values: dict[str, Any], options: Options) -> nn.Module:
    network: nn.Module = _constructor("torchvision.models", name)(**values)
    return network.to(options.dtype)


def _diffusers(name: str, values: dict[str, Any], options: Options) -> nn.Module:
    network: nn.Module = _constructor("diffusers", name).from_config(values)
    if name == "AutoencoderKL":  # training only encodes
        del network.decoder, network.post_quant_conv
    return nn.Module.to(network, options.dtype)


_LIBRARIES: dict[str, Callable[[str, dict[str, Any], Options], nn.Module]] = {
    "transformers": _transformers,
    "timm": _timm,
    "torchvision": _torchvision,
    "diffusers": _diffusers,
}
