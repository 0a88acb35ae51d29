"""Turns a failure into one line for the user."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable


class StepError(Exception):
    """A failure whose message already says what to do."""


class DataError(StepError):
    """Code has read a value that a trace doesn't have."""


def within(path: str, *packages: str) -> bool:
    """Report whether a source file belongs to one of the top-level packages."""
    specs = [getattr(sys.modules.get(package), "__spec__", None) for package in packages]
    folders = [os.path.dirname(spec.origin) for spec in specs if spec]
    return any(path.startswith((folder + "/", folder + os.sep)) for folder in folders)


def culprit(frames: Iterable[traceback.FrameSummary]) -> traceback.FrameSummary | None:
    """Return the innermost frame of model code: not PyTorch's, Python's or ours."""
    stdlib = sysconfig.get_path("stdlib")
    for frame in reversed(list(frames)):
        path = frame.filename
        builtin = path.startswith("<") or (path.startswith(stdlib) and "-packages" not in path)
        if not builtin and not within(path, "torch", "stepcast_torch"):
            return frame
    return None


def describe(error: BaseException) -> str:
    """Return "file:line: cause", with the place left out where there is none."""
    if isinstance(error, SyntaxError):
        return f"{_short(error.filename or '')}:{error.lineno}: {error.msg}"
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    cause = " ".join(lines[: 2 if lines and lines[0].endswith(":") else 1])
    if isinstance(error, ModuleNotFoundError):
        cause = f"this Python has no module {error.name}; install it or choose another Python"
    elif not isinstance(error, StepError):
        cause = f"{type(error).__name__}: {cause}".removesuffix(": ")
    frame = culprit(traceback.extract_tb(error.__traceback__))
    return f"{_short(frame.filename)}:{frame.lineno}: {cause}" if frame else cause


def _short(path: str) -> str:
    return path.split("-packages" + os.sep)[-1]
