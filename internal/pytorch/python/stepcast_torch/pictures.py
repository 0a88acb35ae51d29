"""Makes the images that go with a transformers model, in the form that its processor gives them."""

import importlib
import inspect
import math
from typing import Any

import torch
from torch import Tensor

from .errors import StepError
from .notes import note
from .options import Options

_MOST_TILES = 4  # along a side, in the processors of Llama 4 and Idefics 3
_POOLED_TOKENS = 280  # for one image, in Gemma 4's processor

Inputs = dict[str, Any]


def usual_side(vision: Any) -> int | None:
    """Return the side of the images that a vision model's config names, in pixels."""
    if hasattr(vision, "num_patches") and not hasattr(vision, "image_size"):
        return int(math.isqrt(vision.num_patches) * vision.patch_size)
    side = getattr(vision, "image_size", None)
    return side[-1] if isinstance(side, list | tuple) else side


def alone(model: Any, o: Options) -> Inputs:
    """Return an image or a clip for each sample, for a model that generates no text from it."""
    vision = _tower(model)
    if "spatial_shapes" in inspect.signature(model.forward).parameters:
        return _patch_rows(model, vision, o)
    if (frames := getattr(vision, "num_frames", None)) and "ForImage" not in type(model).__name__:
        return {"pixel_values": _squares(vision, o, o.image, o.batch, frames)}
    return {"pixel_values": _squares(vision, o, o.image, o.batch).contiguous(memory_format=o.image_format)}


def with_text(model: Any, o: Options) -> Inputs:
    """Return an image for each sample, and token ids that start with its placeholders if the model has those."""
    arguments = inspect.signature(model.forward).parameters
    make = next((make for argument, make in _FORMS.items() if argument in arguments), _fixed)
    images = make(model, _tower(model), o)
    placeholder = getattr(model.config, "image_token_id", None)
    if placeholder is None or "cross_attention_mask" in images:
        return images
    llama4 = {"vision_feature_select_strategy": "default"} if model.config.model_type == "llama4" else {}
    with torch.no_grad(), o.autocast():
        count = _count_tokens(model.get_image_features(**images, **llama4)) // o.batch
    if count > o.seq:
        raise StepError(f"the image takes {count} tokens, which count in seq; seq {o.seq} is too short")
    marks = (torch.arange(o.seq, device=o.device) < count).long().repeat(o.batch, 1)
    types = {name: marks for name in ("token_type_ids", "mm_token_type_ids") if name in arguments}
    return images | types | {"input_ids": marks * (placeholder - 1) + 1}


def _tower(model: Any) -> Any:
    return getattr(model.config, "vision_config", None) or getattr(model.config, "encoder", None) or model.config


def _squares(vision: Any, o: Options, side: int, *counts: int) -> Tensor:
    return o.normal(*counts, getattr(vision, "num_channels", 3), side, side)


def _each(o: Options, values: Any) -> Tensor:
    return torch.tensor([values] * o.batch, device=o.device)


def _tiles(vision: Any, o: Options) -> int:
    """Return the tiles that cover the image, with one more that shows all of it."""
    tiles = min(math.ceil(o.image / vision.image_size), _MOST_TILES) ** 2
    return int(tiles + (tiles > 1))


def _fixed(model: Any, vision: Any, o: Options) -> Inputs:
    side, tiles = usual_side(vision) or o.image, 1
    if model.config.model_type == "llama4":
        tiles = _tiles(vision, o)
    elif side != o.image:
        note(
            f"the model takes images of {side} pixels, so each sample has one of those, not of {o.image}; "
            "a processor that cuts large images into tiles makes more"
        )
    return {"pixel_values": _squares(vision, o, side, o.batch * tiles)}


def _joined_patches(_model: Any, vision: Any, o: Options) -> Inputs:
    """Put the patches of all the images in one list, as Qwen-VL takes them."""
    merge = vision.spatial_merge_size
    side = max(round(o.image / (vision.patch_size * merge)), 1) * merge
    values = getattr(vision, "in_channels", 3) * getattr(vision, "temporal_patch_size", 1) * vision.patch_size**2
    return {"pixel_values": o.normal(o.batch * side * side, values), "image_grid_thw": _each(o, [1, side, side])}


def _patch_rows(model: Any, vision: Any, o: Options) -> Inputs:
    """Give each image a row of patches, as SigLIP 2 takes them."""
    merge = getattr(model.config, "downsample_factor", 1)
    side = max(round(o.image / (vision.patch_size * merge)), 1) * merge
    return {
        "pixel_values": o.normal(o.batch, side * side, vision.num_channels * vision.patch_size**2),
        "pixel_attention_mask": torch.ones(o.batch, side * side, dtype=torch.int32, device=o.device),
        "spatial_shapes": _each(o, [side, side]),
    }


def _placed_patches(_model: Any, vision: Any, o: Options) -> Inputs:
    """Fill a budget of patches with the largest square, and pad the rest, as Gemma 4 takes them."""
    side = math.isqrt(_POOLED_TOKENS) * vision.pooling_kernel_size
    budget = _POOLED_TOKENS * vision.pooling_kernel_size**2
    note(f"the model's processor scales any image to {side * vision.patch_size} pixels by default, so the step does")
    places = [[at % side, at // side] if at < side * side else [-1, -1] for at in range(budget)]
    return {"pixel_values": o.normal(o.batch, budget, 3 * vision.patch_size**2), "image_position_ids": _each(o, places)}


def _padded_tiles(_model: Any, vision: Any, o: Options) -> Inputs:
    """Pad each image to the most tiles, for a decoder that attends to them from outside its text."""
    tiles = vision.max_num_tiles
    return {
        "pixel_values": _squares(vision, o, vision.image_size, o.batch, 1, tiles),
        "aspect_ratio_ids": _each(o, [1]),
        "aspect_ratio_mask": _each(o, [[1] * tiles]),
        "cross_attention_mask": torch.ones(o.batch, o.seq, 1, tiles, dtype=torch.int64, device=o.device),
    }


def _sized(model: Any, vision: Any, o: Options) -> Inputs:
    """Give each image's size beside it: in tiles as LLaVA-NeXT takes it, or whole as Pixtral does."""
    if grids := getattr(model.config, "image_grid_pinpoints", None):
        choose = importlib.import_module("transformers.image_processing_utils").select_best_resolution
        tiles = 1 + math.prod(length // vision.image_size for length in choose((o.image, o.image), grids))
        pixels = _squares(vision, o, vision.image_size, o.batch, tiles)
        return {"pixel_values": pixels, "image_sizes": _each(o, [o.image, o.image])}
    if not hasattr(model.config, "spatial_merge_size"):  # other models take the argument and have no use for it
        return _fixed(model, vision, o)
    stride = vision.patch_size * model.config.spatial_merge_size
    side = math.ceil(min(o.image, vision.image_size) / stride) * stride
    return {"pixel_values": _squares(vision, o, side, o.batch), "image_sizes": _each(o, [side, side])}


def _stacked_tiles(_model: Any, vision: Any, o: Options) -> Inputs:
    """Give each sample a stack of tiles, as Idefics 3 takes them."""
    tiles = _tiles(vision, o)
    note(
        f"each image is cut into {tiles} tiles of {vision.image_size} pixels; "
        "the processor may enlarge images first, so give --image its longest_edge"
    )
    return {"pixel_values": _squares(vision, o, vision.image_size, o.batch, tiles)}


# The first of these arguments that a model's forward method has tells the form of its images.
_FORMS = {
    "image_grid_thw": _joined_patches,
    "spatial_shapes": _patch_rows,
    "image_position_ids": _placed_patches,
    "aspect_ratio_ids": _padded_tiles,
    "image_sizes": _sized,
    "pixel_attention_mask": _stacked_tiles,
}


def _count_tokens(features: Any) -> int:
    if isinstance(features, Tensor):
        return features.numel() // features.shape[-1]
    if isinstance(features, list | tuple):
        return sum(map(_count_tokens, features))
    pooled = features.pooler_output
    return _count_tokens(features.last_hidden_state if pooled is None else pooled)
