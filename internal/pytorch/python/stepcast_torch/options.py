"""The build options: graph.Config on the Python side."""

import dataclasses
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from .errors import StepError

# The installed releases run whatever these say, and the graph's header tells of a difference.
_RELEASES = {"torch", "transformers"}


@dataclasses.dataclass(frozen=True)
class Options:
    """The fields of graph.Config that shape a step, and the device that it runs on."""

    task: str
    batch: int
    seq: int
    image: int
    precision: str
    attention: str
    optimizer: str
    optimizer_impl: str
    accumulate: int
    ac: str
    ac_modules: Sequence[str] = ()
    kv_cache: bool = False
    clip_grad: bool = False
    channels_last: bool = False
    lora: int = 0
    lora_modules: Sequence[str] = ()
    ema: bool = False
    transformers: str = "5"  # the release to follow where the installed one doesn't decide
    framework: str = "transformers"
    kernels: str = "torch"
    fused_ops: Sequence[str] = ()
    loss: str = ""
    quantize: str = "none"
    lora_dropout: float = 0.0
    lora_dtype: str = ""
    objective: str = "sft"
    batching: str = "padded"
    document: int = 0
    padding_mask: bool = False
    ac_reentrant: bool = False
    device: str = "cpu"
    stride: int = 8  # of a denoiser's VAE: pixels for each latent, along one side
    given: frozenset[str] = frozenset()  # the options that are set, and not defaults

    @classmethod
    def read(cls, request: dict[str, Any], device: str = "cpu") -> "Options":
        """Take a request's options over its defaults, and refuse one that no field stands for."""
        known = {field.name for field in dataclasses.fields(cls)} - {"device", "stride", "given"}
        defaults, chosen = request.get("defaults", {}), request["options"]
        others = chosen.keys() - known - _RELEASES
        if unknown := sorted(key for key in others if chosen[key] != defaults.get(key)):
            raise StepError(f"stepcast can't run {', '.join(unknown)} in PyTorch; leave that option out")
        values = {key: value for key, value in (defaults | chosen).items() if key in known}
        return cls(device=device, given=frozenset(chosen), **values)

    @property
    def train(self) -> bool:
        """Whether the step has a loss and a backward pass."""
        return self.task == "train"

    @property
    def dtype(self) -> torch.dtype:
        """The type of the weights and of floating-point inputs."""
        halves = {"fp16": torch.float16, "bf16": torch.bfloat16, "bf16-amp": torch.bfloat16}
        return halves.get(self.precision, torch.float32)

    @property
    def autocast_dtype(self) -> torch.dtype | None:
        """The type that autocast computes in, if it is on."""
        return {"amp-fp16": torch.float16, "amp-bf16": torch.bfloat16, "bf16-amp": torch.bfloat16}.get(self.precision)

    @property
    def flash(self) -> bool:
        """Whether attention runs in the flash-attn package."""
        return self.attention in ("flash2", "flash3")

    def refuse(self, keys: Sequence[str], subject: str) -> None:
        """Fail if one of the options is set, since subject has no place for it."""
        for field in dataclasses.fields(self):
            if field.name in keys and getattr(self, field.name) not in (field.default, "longest"):
                raise StepError(f"{subject} can't take --{field.name.replace('_', '-')}; leave that option out")

    @property
    def image_format(self) -> torch.memory_format:
        """The layout of images and convolution weights."""
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def autocast(self) -> AbstractContextManager[Any]:
        """Return the context for the forward pass and the loss."""
        dtype = self.autocast_dtype
        return torch.autocast(torch.device(self.device).type, dtype) if dtype else nullcontext()

    def normal(self, *shape: int) -> torch.Tensor:
        """Return a random input in the weights' type."""
        return torch.randn(shape, dtype=self.dtype, device=self.device)
