"""Runs ordinary model code on fake CPU tensors, along the path of a real run."""

import contextlib
import functools
import importlib
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_map_only

from .recorder import Recorder
from .values import Unknown

_SCALAR_FACTORIES = (
    torch.tensor,
    torch.as_tensor,
    torch.scalar_tensor,
    torch.rand,
    torch.randn,
    torch.randint,
    torch.zeros,
    torch.ones,
    torch.full,
    torch.empty,
)


@contextlib.contextmanager
def fake_tensors(recorder: Recorder) -> Iterator[None]:
    """Make every new tensor fake, and hide that from code that would act on it."""
    values = recorder.values
    assert values is not None

    def export(tensor: Tensor, method: str, **kwargs: Any) -> Any:
        values.require([tensor])
        with no_dispatch():
            return getattr(values.real(tensor), method)(**kwargs)

    def formatted(tensor: Tensor, spec: str) -> str:
        return format(tensor.item(), spec) if tensor.dim() == 0 else object.__format__(tensor, spec)

    def swap(parameter: Tensor, converted: Tensor) -> None:
        parameter.data = converted.data

    set_default = DeviceContext.__init__
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context
        for method in ("tolist", "numpy"):
            patch(mock.patch.object(FakeTensor, method, functools.partialmethod(export, method)))
        patch(mock.patch.object(FakeTensor, "__format__", formatted))
        # Module.to swaps fake parameters, which fails because the mode refers to them.
        patch(mock.patch.object(torch.utils, "swap_tensors", swap))
        # It draws again until all values lie within its bounds.
        patch(mock.patch.object(torch.nn.init, "_no_grad_trunc_normal_", lambda tensor, *_, **__: tensor))
        patch(mock.patch.object(torch.cuda, "synchronize", lambda *_, **__: None))
        patch(mock.patch.object(DeviceContext, "__init__", lambda self, device: set_default(self, _stand_in(device))))
        for name in ("torch.optim.optimizer", "torch.utils._foreach_utils"):
            module = importlib.import_module(name)
            patch(mock.patch.object(module, "_foreach_supported_types", [*module._foreach_supported_types, FakeTensor]))
        with contextlib.suppress(ImportError):
            # transformers builds a dense mask for fake tensors where a real run passes is_causal.
            checks = importlib.import_module("transformers.utils.import_utils")
            patch(mock.patch.object(checks, "is_fake_tensor", lambda _: False, create=True))
        patch(FakeTensorMode(allow_non_fake_inputs=True))
        patch(_Placement(recorder))
        stack.callback(_forget_default_device)
        yield


def _forget_default_device() -> None:
    if getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None):
        torch.set_default_device(None)


class _Placement(TorchFunctionMode):
    """Lets the CPU stand in for the GPU, and tells the recorder what stays on the host."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is Tensor.cuda:
            return args[0]
        if func is Tensor.item and self._recorder.values and self._recorder.values.hides(args[0]):
            with mock.patch.object(self._recorder.values, "guessing", True):
                return Unknown(func(*args))
        if func is functional.ctc_loss:
            return _ctc_loss(*args[:2])
        if func is torch.tensor and args and isinstance(args[0], list | tuple):  # which would read their memory
            args = [tree_map_only(Tensor, lambda t: t.tolist(), args[0]), *args[1:]]
        if func is Tensor.to:
            args = [args[0], *map(_stand_in, args[1:])]
        device = kwargs.get("device")
        if device is not None:
            kwargs["device"] = _stand_in(device)
        # A device object, such as x.device, is the step's device; the word "cpu" is the host.
        if (device is None or device == "cpu") and func in _SCALAR_FACTORIES:
            with mock.patch.object(self._recorder, "scalars_on_host", True):
                return func(*args, **kwargs)
        return func(*args, **kwargs)


def _ctc_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """Return the loss of samples that all fill the batch. PyTorch's own code reads their lengths from memory."""
    frames, batch, _ = scores.shape
    losses, _ = torch._ctc_loss(scores, targets, [frames] * batch, [targets.numel() // batch] * batch)
    return losses.sum()


def _stand_in(value: Any) -> Any:
    gpu = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return torch.device("cpu") if gpu else value
