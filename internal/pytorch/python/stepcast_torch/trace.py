"""Traces a step into a graph file."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from . import auto, cuda, diagnosis, flash, header, inplace, notes, script
from .errors import StepError
from .export import Exporter, weights
from .fake import fake_tensors
from .options import Options
from .recorder import Recorder
from .step import Step, from_recipe, settings
from .storages import Storage


def trace(request: dict[str, Any], *, fake: bool = True, build: Callable[..., Any] | None = None) -> dict[str, Any]:
    """Return the graph of a request's step.

    With fake off, the step really runs, on the CPU. build stands in for the function of the request's script.
    """
    recipe = request.get("recipe", {})
    if recipe.get("step") != "auto":
        return _trace(request, fake, build)
    network = recipe["networks"][0]
    try:
        with diagnosis.explaining(network["library"], Options.read(request)):
            return _trace(request, fake, build)
    except diagnosis.HalfError as error:  # a model may have made some weights in fp32, whatever it was asked
        try:
            return _trace(request | {"recipe": recipe | {"networks": [network | {"cast": True}]}}, fake, build)
        except Exception:
            raise error from None


def _trace(request: dict[str, Any], fake: bool, build: Callable[..., Any] | None) -> dict[str, Any]:
    options = Options.read(request)
    target = request["target"]
    on_cuda = target["device"] == "cuda"
    recorder = Recorder(fake=fake, cuda=on_cuda)
    warnings: list[str] = []
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(_no_collection())
        enter(notes.collecting(warnings))
        recipe, config = request.get("recipe", {}), request["config"]
        if recipe.get("step") == "auto":
            recipe, options, config = auto.resolve(recipe, options, config)
        enter(settings(options))
        enter(flash.stand_in(options))
        if on_cuda:
            enter(cuda.emulation(target["sm"]))
        if fake:
            enter(fake_tensors(recorder))
        enter(recorder)
        if request.get("script"):
            step = script.from_script(build or enter(script.loaded(request["script"], warnings)), options)
        else:
            step = from_recipe(recipe, options)
        enter(recorder.scopes.following())
        enter(notes.slow_paths())
        root = _warm_up(step, recorder)
        parts = _record(step, root, recorder)
    if step.root is None:
        config = header.observed(config, parts, warnings)
    elif request.get("script"):
        config = header.applied(options, text=step.tokens > 0) | config
    return parts | {
        "format": "stepcast-graph",
        "version": 2,
        "model": request["model"],
        "config": header.with_installed_releases(config, warnings),
        "target": target,
        "samples": options.batch * step.accumulate,
        "tokens": step.tokens * step.accumulate,
        "warnings": warnings + (cuda.caveats(root) if on_cuda else []),
    }


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Keep lifetimes free of the cycle collector's timing."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _warm_up(step: Step, recorder: Recorder) -> nn.Module:
    """Run the first step, in which optimizers make their state, and return the root module."""
    for storage in recorder.ledger.storages:
        storage.kind, storage.sampled = "other", True
    if step.root is not None:
        _claim(step.root, recorder)
    step.micro_step()
    step.update()
    root = _root_of(list(recorder.scopes.outermost)) if step.root is None else step.root
    _claim(root, recorder)
    return root


def _record(step: Step, root: nn.Module, recorder: Recorder) -> dict[str, Any]:
    """Run the second step, and return all of its graph but the header."""
    ledger, scopes = recorder.ledger, recorder.scopes
    gradients: dict[int, tuple[Storage, int]] = {}

    def gradient_ready(parameter: Tensor) -> None:
        assert parameter.grad is not None
        storage = ledger.of(parameter.grad)
        storage.kind = "gradients"
        gradients[id(parameter)] = storage, ledger.now

    for parameter in root.parameters():
        if parameter.requires_grad and not step.frees_gradients:
            parameter.register_post_accumulate_grad_hook(gradient_ready)
    step.watchers.append(gradient_ready)

    gc.collect(0)  # with the collector off, all garbage is in the youngest generation
    recorder.begin()
    repeats = []
    # The first micro-step makes the gradients, and each later one adds to them.
    for count in (1, step.accumulate - 1)[: step.accumulate]:
        first, scopes.phase = len(recorder.ops), "forward"
        step.micro_step()
        if count > 1:
            repeats.append({"first": first, "last": ledger.now, "count": count})
    step.update()
    recorder.recording = False
    if not recorder.ops:
        raise StepError("the step runs no operators")

    merged = inplace.restore(recorder.ops, ledger)
    gradients = {key: (merged.get(storage, storage), ready) for key, (storage, ready) in gradients.items()}
    exporter = Exporter(recorder, root)
    parts = exporter.operators() | {"repeats": repeats, "storages": exporter.storages(), "modules": exporter.modules()}
    parts["parameters"] = exporter.parameters(step.frozen, gradients)
    ledger.end()
    return parts


def _claim(root: nn.Module, recorder: Recorder) -> None:
    """Mark the storages of the parameters and buffers."""
    for _, module, tensor, flags in reversed(weights(root)):
        storage = recorder.ledger.of(tensor)
        storage.module, storage.host = module, False
        if flags.get("buffer"):
            storage.kind, storage.sampled = "other", False
        else:
            storage.kind, storage.values = "parameters", None
            recorder.scopes.owners[id(tensor)] = module
            if tensor.grad is not None:  # a step function may clear them late
                recorder.ledger.of(tensor.grad).kind = "gradients"


def _root_of(called: list[nn.Module]) -> nn.Module:
    """Return the model that a step function calls, or a list of them if there are several."""
    inner = {child for module in called for child in module.modules() if child is not module}
    models = [module for module in called if module not in inner and weights(module)]
    return models[0] if len(models) == 1 else nn.ModuleList(models)
