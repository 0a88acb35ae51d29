"""Records each dispatched operator with its place, results and allocations."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.utils._python_dispatch import TorchDispatchMode

from . import inplace, kernels, syntax
from .scopes import Scopes
from .storages import Ledger, Op, Value
from .values import Values

aten = torch.ops.aten
_UNRECORDED = (aten.detach.default, aten.detach_.default)
_READS = (aten._local_scalar_dense.default, aten.equal.default, aten.allclose.default, aten.nonzero.default)


class Recorder(TorchDispatchMode):
    """Sits above the fake tensors, or above real ones for a check."""

    def __init__(self, *, fake: bool, cuda: bool) -> None:
        super().__init__()
        self.ledger = Ledger()
        self.scopes = Scopes()
        self.values = Values(self.ledger) if fake else None
        self.ops: list[Op] = []
        self.recording = False
        self.scalars_on_host = False  # set while a factory runs that names no GPU
        self._cuda = cuda

    def begin(self) -> None:
        """Start the step that is kept."""
        self.ledger.begin()
        self.recording = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace in ("prim", "profiler") or op in _UNRECORDED:
            return op(*args, **kwargs)
        # torch.tensor() hands lift_fresh its data, which is no tensor of the step.
        fresh = op is aten.lift_fresh.default
        tensors = [] if fresh else list(syntax.tensors_in([*args, *kwargs.values()]))
        inputs = [self.ledger.of(t) for t in tensors]
        takes: list[Value | None] = [None] if fresh else [self.ledger.value(t) for t in tensors if self.recording]
        from_host = all(s.host for s in inputs) if inputs else self.scalars_on_host or _on_numbers(op)
        arguments = syntax.arguments_text(args, kwargs, self._text) if self.recording and not fresh else ""

        result, read = self._run(op, args, kwargs)

        phase, module, recompute = self.scopes.current()
        results = list(syntax.tensors_in([result]))
        for tensor in results:
            if storage := self.ledger.find(tensor):
                storage.bytes = max(storage.bytes, tensor.untyped_storage().nbytes())  # resize_ and out=
                continue
            storage = self.ledger.of(tensor)
            storage.first, storage.module = len(self.ops), module
            storage.kind = "optimizer" if phase == "optimizer" else "activations"
            storage.host = self._cuda and from_host and tensor.dim() == 0
        if self.values:
            self.values.follow(op, args, kwargs, result)
        if self.recording:
            texts = tuple(map(self._text, results))
            arguments = f"({texts[0]})" if fresh else arguments + (kernels.variant(op, args) if self._cuda else "")
            outputs = [self.ledger.of(t) for t in results]
            sync = read and self._cuda and not from_host
            name = syntax.operator_name(op)
            reuse = phase == "backward" and not recompute and inplace.may_reuse(op, args, kwargs)
            reuse = reuse or inplace.adds_bias(op)
            makes = [self.ledger.value(t, made=True) for t in results]
            place = phase, module, recompute
            self.ops.append(Op(name, arguments, texts, inputs, outputs, *place, sync, reuse, takes, makes))
            self.ledger.now = len(self.ops) - 1
        return result

    def _run(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, bool]:
        """Return the operator's result, and whether the host had to read values for it."""
        if self.values is None:
            return op(*args, **kwargs), op in _READS
        if op not in _READS:
            try:
                return kernels.run(op, args, kwargs, cuda=self._cuda), False
            except (DataDependentOutputException, DynamicOutputShapeException):
                pass
        return self.values.read(op, args, kwargs), True

    def _text(self, tensor: Tensor) -> str:
        return syntax.tensor_text(tensor, self.ledger.of(tensor).host)


def _on_numbers(op: Any) -> bool:
    """Report whether an operator that was given no tensor takes one, and so computes on Python's numbers."""
    arguments = op._schema.arguments
    return op is not aten.lift_fresh.default and bool(arguments) and isinstance(arguments[0].type, torch.TensorType)
