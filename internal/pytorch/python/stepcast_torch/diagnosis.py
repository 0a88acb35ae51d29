"""Says why a library's model failed, and what the user can do. The user didn't write that code."""

import ast
import contextlib
import functools
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .errors import DataError, StepError, describe, within
from .options import Options

_LIBRARIES = ("transformers", "timm", "diffusers")
_TYPE_CLASH = re.compile(r"dtype|scalar type|should be the same")
_OWN_SCRIPT = "trace a script that builds the model and its inputs (stepcast trace file.py:build)"

Place = tuple[FrameType, int]  # a frame, and the line that it had reached


class HalfError(StepError):
    """A failure that comes of 16-bit weights."""


@contextlib.contextmanager
def explaining(library: str, options: Options) -> Iterator[None]:
    """Turn what goes wrong in the library's code into a StepError."""
    try:
        yield
    except Exception as error:
        explained = _explain(error, library, options)
        if explained is None:
            raise
        raise explained from error


def _explain(error: Exception, library: str, options: Options) -> StepError | None:
    if isinstance(error, ModuleNotFoundError) or (isinstance(error, StepError) and not isinstance(error, DataError)):
        return None
    places = [place for place in _places(error) if within(place[0].f_code.co_filename, *_LIBRARIES)]
    release, detail = f"{library} {getattr(sys.modules.get(library), '__version__', '')}", describe(error)
    at = f" ({detail.partition(': ')[0]})" if places else ""
    if isinstance(error, DataError):
        return StepError(
            f"this model chooses its operators by its data's values, which a trace doesn't have{at}; "
            "record a real step with PyTorch's profiler, and give predict that file"
        )
    if isinstance(error, ImportError) and (needed := re.search(r"requires the (\S+) library", str(error))):
        return StepError(f"this model needs the {needed[1]} package; install it in this Python")
    if unset := _unset_keys(error, places):
        return StepError(
            f"{release} itself can't build this model, since the config has no value for {' and '.join(unset)}{at}; "
            f"add {'it' if len(unset) == 1 else 'them'}, or use a checkpoint's own config.json"
        )
    if places and places[0][0].f_code.co_name in ("from_dict", "from_config", "_from_config", "create_model"):
        return StepError(
            f"{release} itself can't build this model from this config ({detail}); "
            "correct the config, or use a checkpoint's own"
        )
    if isinstance(error, RuntimeError) and _TYPE_CLASH.search(str(error)) and "16" in options.precision:
        kind = HalfError if options.dtype.itemsize == 2 else StepError
        return kind(f"{release} can't run this model in {options.precision} ({detail}); use --precision fp32 or tf32")
    if places and _is_deliberate(error, places[-1]):
        return StepError(f"{release} refuses this step ({detail}); change the config or the options, or {_OWN_SCRIPT}")
    if "image" not in options.given and any(frame.f_locals.get("pixel_values", 0) is None for frame, _ in places):
        return StepError(f"this model fails on text alone ({detail}); give --image, or {_OWN_SCRIPT}")
    return StepError(f"the inputs that stepcast makes don't suit this model ({detail}); {_OWN_SCRIPT}")


def _places(error: BaseException) -> Iterator[Place]:
    link = error.__traceback__
    while link:
        yield link.tb_frame, link.tb_lineno
        link = link.tb_next


def _is_deliberate(error: Exception, place: Place) -> bool:
    """Report whether the library's own check raised the error, and no operator that it called."""
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    return innermost.filename == place[0].f_code.co_filename and (innermost.line or "").startswith(("raise", "assert"))


def _is_config(value: Any) -> bool:
    return any(cls.__name__.lower() == "pretrainedconfig" for cls in type(value).__mro__)


def _unset_keys(error: Exception, places: list[Place]) -> list[str]:
    """Return the config's keys whose lack is the cause of the error, if that is what it is."""
    configs = [value for frame, _ in places for value in _held(frame) if _is_config(value)]
    if isinstance(error, AttributeError) and _is_config(error.obj) and error.name:
        parts = [key for key in getattr(error.obj, "sub_configs", ()) if vars(error.obj).get(key) is None]
        holders = [key for config in configs for key, value in vars(config).items() if value is error.obj]
        return parts or [".".join([*holders[:1], error.name])]
    if not isinstance(error, TypeError | KeyError):
        return []
    for frame, line in reversed(places):
        values = _operands(frame, line)
        if isinstance(error, KeyError):
            tables = [name for name, value in values.items() if isinstance(value, dict) and _key(name, configs)][:1]
            return [f"{name}.{error.args[0]}" for name in tables]
        keys = (_key(name, configs) for name, value in values.items() if value is None)
        if unset := [key for key in keys if any(vars(config).get(key, 0) is None for config in configs)]:
            return list(dict.fromkeys(unset))
    return []


def _held(frame: FrameType) -> list[Any]:
    return [*frame.f_locals.values(), getattr(frame.f_locals.get("self"), "__dict__", {}).get("config")]


def _key(name: str, configs: list[Any]) -> str:
    """Return the key in the file that an attribute's name stands for, or "" if it is none."""
    keys = ((config, config.attribute_map.get(name, name)) for config in configs)
    return next((key for config, key in keys if key in vars(config)), "")


def _operands(frame: FrameType, line: int) -> dict[str, Any]:
    """Return the variables and attributes of the statement at a line, each by the name that it has in the config."""
    nodes = list(ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))))
    copies = {  # self.top_k = config.num_experts_per_tok
        ast.unparse(node.targets[0]): node.value.attr
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Attribute)
    }
    around = [node for node in nodes if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)]
    values = {}
    for node in ast.walk(around[-1]) if around else ():
        if isinstance(node, ast.Name | ast.Attribute):
            text = ast.unparse(node)
            root, *names = text.split(".")
            with contextlib.suppress(KeyError, AttributeError):
                value = functools.reduce(getattr, names, frame.f_locals[root])
                values[text.rpartition(".")[2]] = values[copies.get(text, text)] = value
    return values
