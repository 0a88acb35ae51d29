"""Collects what a trace had to assume, for the graph's warnings."""

import ast
import contextlib
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

_lists: list[list[str]] = []


@contextlib.contextmanager
def collecting(warnings: list[str]) -> Iterator[None]:
    """Add each note to warnings while the context lasts."""
    _lists.append(warnings)
    try:
        yield
    finally:
        _lists.pop()


def note(text: str) -> None:
    """Tell the user, once."""
    if _lists and text not in _lists[-1]:
        _lists[-1].append(text)


@contextlib.contextmanager
def slow_paths() -> Iterator[None]:
    """Note each package of kernels that transformers misses while the context lasts."""
    library = sys.modules.get("transformers.integrations.hub_kernels")
    with mock.patch.object(library.logger, "warning_once", _logged) if library else contextlib.nullcontext():
        yield


def _logged(message: str, *_: Any, **__: Any) -> None:
    if missing := re.search(r"falling back .* because `([\w-]+)`", message):
        _lacks(missing[1])


def _lacks(package: str) -> None:
    note(
        f"this Python lacks {package}, so transformers' slow path is traced; "
        "with that package the step is faster and needs less memory"
    )


def stand_ins(cls: type) -> None:
    """Note the kernels that the module of a transformers model replaces with other code, and logs nothing of."""
    module = sys.modules[cls.__module__]
    source = inspect.getsource(module)
    if "get_kernel(" in source:
        note(
            f"{cls.__name__} can load CUDA kernels of its own, which a trace can't run, so the code that "
            "stands in for them is traced; the real step may be much faster or slower"
        )
    for node in ast.parse(source).body:
        if isinstance(node, ast.If) and any(isinstance(other, ast.ClassDef) for other in node.orelse):
            test = re.fullmatch(r"(is_(\w+)_available)\(\)", ast.unparse(node.test))
            if test and not getattr(module, test[1])():
                _lacks(test[2])
