"""Computes the few values that a real run reads, beside the fake tensors.

Libraries look at positions, masks and step counters to choose a path, and skip
those checks or fail on fake tensors. So small tensors whose inputs are all known
are also computed for real.
"""

import sys
import traceback
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_map_only

from .errors import DataError, StepError, culprit, within
from .storages import Ledger, Storage
from .syntax import operator_name, tensors_in

# Enough for the token ids of a large batch, and for tables of rates or frequencies.
_MAX_INTEGERS = 1 << 22
_MAX_FLOATS = 1 << 12

_USUALLY = {torch.ops.aten.all.default: True, torch.ops.aten.any.default: False}
_FILLS = {
    torch.ops.aten.ones_like.default: 1,
    torch.ops.aten.new_ones.default: 1,
    torch.ops.aten.zeros_like.default: 0,
    torch.ops.aten.new_zeros.default: 0,
}
_COUNTS = (torch.ops.aten.sum.dim_IntList, torch.ops.aten.all.dim)
# The operators that choose indices, and which of their arguments is the dimension.
_CHOICES = {torch.ops.aten.topk.default: 2, torch.ops.aten.argmax.default: 1, torch.ops.aten.max.dim: 1}

_DEPENDS = "this line depends on a tensor's values, which a trace doesn't have; take one branch, or use torch.where"


class Unknown(float):
    """What item() returns for a loss or the like: fit to log and to compute with, not to branch on."""

    def _same(self, *_: object) -> "Unknown":
        return self

    def _refuse(self, *_: object) -> NoReturn:
        raise DataError(_DEPENDS)

    def _order(self, _: object) -> bool:
        """Let Adafactor take the larger of two step sizes, which changes no operator."""
        if not sys._getframe(1).f_globals["__name__"].startswith("torch.optim."):
            raise DataError(_DEPENDS)
        return False

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _same
    __neg__ = __abs__ = __pow__ = __rpow__ = __mod__ = __floordiv__ = _same
    __lt__ = __gt__ = _order
    __bool__ = __int__ = __le__ = __ge__ = __eq__ = __ne__ = _refuse
    __hash__ = float.__hash__


class Values:
    """The known contents of fake tensors, kept with their storages."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.guessing = False  # set while a read may return a stand-in
        self._matches: Storage | None = None  # the last test of data for equality with a number

    def follow(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        """Repeat an operator on real values, or forget what it overwrote."""
        if op is torch.ops.aten.lift_fresh.default:
            if _small(result):
                self._keep(result, args[0], sampled=False)
            return
        if op is torch.ops.aten.embedding.default:
            self._check_rows(*args[:2])
        written = _written(op, args, kwargs)
        inputs = list(tensors_in([*args, *kwargs.values()]))
        storages = [self._ledger.of(t) for t in inputs]
        outputs = list(tensors_in([result]))
        if not written and all(self._ledger.of(t) in storages for t in outputs):
            return  # a view, or a value that was read
        computable = "empty" not in operator_name(op) and all(map(self._known, inputs)) and all(map(_small, outputs))
        real = self._compute(op, args, kwargs) if computable else NotImplemented
        sampled = torch.Tag.nondeterministic_seeded in op.tags or any(s.sampled for s in storages)
        if not computable and not written:
            self._guess(op, args, outputs)
        for storage in map(self._ledger.of, written):
            storage.sampled = sampled
            if real is NotImplemented:
                storage.values = None
        if real is not NotImplemented and not written:
            for fake, value in zip(outputs, tensors_in([real]), strict=False):
                self._keep(fake, value, sampled)

    def _check_rows(self, table: Tensor, indices: Tensor) -> None:
        """Refuse positions past the end of their table, as a real run does."""
        if self._known(indices) and indices.numel() and not self._ledger.of(indices).sampled:
            with no_dispatch():
                row = int(self.real(indices).max())
            if row >= table.shape[0]:
                raise StepError(f"an embedding of {table.shape[0]} rows is asked for row {row}; is seq too long?")

    def _guess(self, op: Any, args: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        """Give transformers the usual answer where it looks at data: it is finite, not blank, and routed evenly."""
        if op is torch.ops.aten.eq.Scalar and args[0].is_floating_point():
            self._matches = self._ledger.of(outputs[0])
        elif op in _COUNTS and self._ledger.of(args[0]) is self._matches and _small(outputs[0]):
            with no_dispatch():
                self._keep(outputs[0], torch.zeros(outputs[0].shape), sampled=True)
        elif op in _USUALLY:
            with no_dispatch():
                self._keep(outputs[0], torch.tensor(_USUALLY[op]), sampled=True)
        elif op in _FILLS and _small(outputs[0]):
            with no_dispatch():
                self._keep(outputs[0], torch.tensor(_FILLS[op]).expand(outputs[0].shape), sampled=False)
        elif op in _CHOICES and _small(outputs[-1]) and args[0].is_floating_point() and args[0].dim():
            indices, at = outputs[-1], _CHOICES[op]
            count = args[0].shape[args[at] if len(args) > at and args[at] is not None else -1]
            with no_dispatch():
                self._keep(indices, torch.arange(indices.numel()).remainder(count).view(indices.shape), sampled=True)

    def read(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run an operator whose result, or its shape, depends on its inputs' values."""
        if self.guessing:
            return 1.0
        inputs = list(tensors_in([*args, *kwargs.values()]))
        needed = list(tensors_in(args[1])) if op is torch.ops.aten.index.Tensor else inputs
        self.require(needed)
        if all(map(self._known, inputs)):
            real = self._compute(op, args, kwargs, strict=True)
            return tree_map_only(Tensor, lambda t: torch.empty(t.shape, dtype=t.dtype, device="cpu"), real)
        # Only the mask is known, and that settles the shape.
        size, indices = args[0].shape, tree_map_only(Tensor, self.real, args[1])
        with no_dispatch():
            shape = op(torch.zeros((), dtype=torch.bool).expand(size), indices).shape
        return torch.empty(shape, dtype=args[0].dtype)

    def require(self, tensors: Sequence[Tensor]) -> None:
        """Fail unless the tensors' values are known and the caller may rely on them."""
        storages = [self._ledger.of(t) for t in tensors]
        if not all(map(self._known, tensors)) or (any(map(_depends_on_data, storages)) and not _library_asks()):
            raise DataError(_DEPENDS)

    def hides(self, tensor: Tensor) -> bool:
        """Report whether this is a floating-point tensor whose values the step computes from data."""
        return tensor.is_floating_point() and (not self._known(tensor) or _depends_on_data(self._ledger.of(tensor)))

    def real(self, tensor: Tensor) -> Tensor:
        """Return a real tensor over the known contents of a fake one."""
        if not isinstance(tensor, FakeTensor):
            return tensor
        values = self._ledger.of(tensor).values
        assert values is not None
        with no_dispatch():
            real = torch.empty(0, dtype=tensor.dtype, device="cpu")
            return real.set_(values, tensor.storage_offset(), tensor.shape, tensor.stride())

    def _known(self, tensor: Tensor) -> bool:
        return not isinstance(tensor, FakeTensor) or self._ledger.of(tensor).values is not None

    def _compute(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], strict: bool = False) -> Any:
        real_args, real_kwargs = tree_map_only(Tensor, self.real, (args, kwargs))
        try:
            with no_dispatch():
                return op(*real_args, **real_kwargs)
        except (RuntimeError, IndexError):  # such as an operator that only CUDA has
            if strict:
                raise
            return NotImplemented

    def _keep(self, fake: Tensor, value: Tensor, sampled: bool) -> None:
        storage = self._ledger.of(fake)
        if fake.shape == value.shape:
            storage.values, storage.sampled = torch.UntypedStorage(storage.bytes), sampled
            with no_dispatch():
                self.real(fake).copy_(value)


def _small(tensor: Tensor) -> bool:
    return tensor.numel() <= (_MAX_FLOATS if tensor.is_floating_point() else _MAX_INTEGERS)


def _depends_on_data(storage: Storage) -> bool:
    return storage.sampled and not storage.host


def _library_asks() -> bool:
    """Report whether the reader is one of transformers' checks of ids and masks."""
    stack = traceback.StackSummary.extract(traceback.walk_stack(sys._getframe()), lookup_lines=False)
    frame = culprit(reversed(stack))
    return frame is None or within(frame.filename, "transformers")


def _written(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
    if not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
        return []
    values = [
        args[i] if i < len(args) else kwargs.get(argument.name)
        for i, argument in enumerate(op._schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]
    return list(tensors_in(values))
