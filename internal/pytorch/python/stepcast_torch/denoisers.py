"""Makes the inputs of a diffusers denoiser, as the encoders in front of it would."""

import importlib
import inspect
from typing import Any

import torch
from torch import Tensor

from .errors import StepError
from .notes import note
from .options import Options

VAE_STRIDE = 8  # pixels for each latent, along one side
_TIMESTEPS = 1000
_VIDEO_FRAMES, _FRAME_STRIDE = 81, 4  # Wan's usual clip, and how many frames its VAE joins
_TIME_IDS = 6  # SDXL's original size, crop and target size
_CLIP_TOKENS, _T5_TOKENS = 77, 512
_CLIP_PATCHES = 257  # of the first frame, from which Wan may make a clip
_TEXT_WIDTHS = ("joint_attention_dim", "caption_channels", "text_dim", "text_embed_dim", "cross_attention_dim")


def stride(vae: dict[str, Any], denoiser: dict[str, Any]) -> int:
    """Return the pixels for each latent along one side, as the pipelines work them out."""
    if named := vae.get("scale_factor_spatial") or vae.get("spatial_compression_ratio"):
        return int(named)
    if levels := vae.get("encoder_block_out_channels") or vae.get("block_out_channels") or vae.get("dim_mult"):
        return 1 << (len(levels) - 1)
    if denoiser.get("in_channels", 0) in (1, 3):  # it works on pixels
        return 1
    note(f"there is no vae/config.json to read, so a latent is taken to cover {VAE_STRIDE} by {VAE_STRIDE} pixels")
    return VAE_STRIDE


def sizes(name: str, config: dict[str, Any], o: Options) -> dict[str, int]:
    """Return the seq and image that the class's pipeline uses by default."""
    library = importlib.import_module("diffusers")
    cls = getattr(library, name, None)
    if cls is None:
        raise StepError(f"diffusers {library.__version__} has no {name}; install a later release")
    arguments = inspect.signature(getattr(cls, "forward", cls)).parameters
    if "timestep" not in arguments:
        raise StepError(f"{name} is no denoiser; name the folder of a UNet or a transformer")
    side = config.get("sample_size")
    usual = 480 if _is_video(config) else 1024
    image = side * o.stride if isinstance(side, int) else usual
    text = {"seq": _CLIP_TOKENS if name.startswith("UNet") else _T5_TOKENS}
    return {"image": image} | (text if "encoder_hidden_states" in arguments else {})


def _has_classes(config: Any) -> bool:
    return bool(config.get("num_class_embeds") or config.get("num_embeds_ada_norm"))


def _is_video(config: Any) -> bool:
    patch = config.get("patch_size")
    return isinstance(patch, list | tuple) and len(patch) == 3


def inputs(model: Any, o: Options) -> dict[str, Any]:
    """Return the arguments of the model's forward method."""
    config, arguments = model.config, inspect.signature(model.forward).parameters
    note("the step is the denoiser's alone, on latents and text embeddings that were computed beforehand")

    def normal(*shape: int) -> Tensor:
        return o.normal(o.batch, *shape)

    side = o.image // o.stride
    made: dict[str, Any] = {"timestep": torch.randint(_TIMESTEPS, (o.batch,), device=o.device)}
    if "img_ids" in arguments:  # FLUX packs squares of four latents
        latents = normal((side // 2) ** 2, config.in_channels)
        made["img_ids"] = torch.zeros(latents.shape[1], 3, dtype=o.dtype, device=o.device)
        made["txt_ids"] = torch.zeros(o.seq, 3, dtype=o.dtype, device=o.device)
        made["timestep"] = normal()
    elif "img_shapes" in arguments:  # and so does Qwen-Image
        latents = normal((side // 2) ** 2, config.in_channels)
        made |= {"img_shapes": [[(1, side // 2, side // 2)]] * o.batch, "txt_seq_lens": [o.seq] * o.batch}
        made["encoder_hidden_states_mask"] = torch.ones(o.batch, o.seq, dtype=torch.int64, device=o.device)
    elif _is_video(config):
        note(f"each sample is taken to be a clip of {_VIDEO_FRAMES} frames of {side} by {side} latents")
        latents = normal(config.in_channels, (_VIDEO_FRAMES - 1) // _FRAME_STRIDE + 1, side, side)
    else:
        latents = normal(config.in_channels, side, side).contiguous(memory_format=o.image_format)
    made[next(iter(arguments))] = latents
    widths = [config[key] for key in ("encoder_hid_dim", *_TEXT_WIDTHS) if isinstance(config.get(key), int)]
    if "encoder_hidden_states" in arguments and widths:
        made["encoder_hidden_states"] = normal(o.seq, widths[0])
    if config.get("image_dim"):
        made["encoder_hidden_states_image"] = normal(_CLIP_PATCHES, config.image_dim)
    if "class_labels" in arguments and "encoder_hidden_states" not in arguments and _has_classes(config):
        made["class_labels"] = torch.zeros(o.batch, dtype=torch.int64, device=o.device)
    if "pooled_projections" in arguments:
        made["pooled_projections"] = normal(config.pooled_projection_dim)
    if config.get("guidance_embeds"):
        made["guidance"] = normal()
    if config.get("addition_embed_type") == "text_time":
        pooled = config.projection_class_embeddings_input_dim - _TIME_IDS * config.addition_time_embed_dim
        made["added_cond_kwargs"] = {"text_embeds": normal(pooled), "time_ids": normal(_TIME_IDS)}
    return made
