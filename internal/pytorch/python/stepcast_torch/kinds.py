"""The kinds of step: for each, the inputs that it feeds a model and its loss."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from . import denoisers, language, pictures, sound
from .errors import StepError
from .notes import note
from .options import Options

_CLIP_TOKENS = 77  # the context of CLIP's text encoder
_BYTES = 256  # the vocabulary of a model that names none
_TIMESTEPS = 1000  # of the diffusion noise schedule


@dataclasses.dataclass
class Work:
    """The forward pass of one micro-step, on inputs that are already on the device.

    forward runs under autocast and returns the loss, or the output for eval. Its
    arguments come from prepare, which runs before it without gradients or autocast.
    """

    forward: Callable[..., Any]
    tokens: int = 0
    prepare: Callable[[], tuple[Any, ...]] = tuple


def _integers(o: Options, limit: int, *shape: int) -> Tensor:
    return torch.randint(limit, (o.batch, *shape), device=o.device)


def _normal(o: Options, *shape: int) -> Tensor:
    return torch.randn((o.batch, *shape), dtype=o.dtype, device=o.device)


def _images(o: Options, channels: int, side: int) -> Tensor:
    return _normal(o, channels, side, side).contiguous(memory_format=o.image_format)


def _token_ids(model: Any, o: Options, length: int = 0) -> Tensor:
    sizes = (getattr(config, "vocab_size", None) for config in (model.config.get_text_config(), model.config))
    return _integers(o, next(filter(None, sizes), _BYTES), length or o.seq)


def _text_inputs(model: Any, o: Options) -> dict[str, Any]:
    """Return token ids, with the images that the options ask for; or sound, if that is what the model takes."""
    arguments = inspect.signature(model.forward).parameters
    inputs = sound.audio(model, o)
    if (not inputs or sound.hears_each_token(model.config)) and "input_ids" in arguments:
        inputs |= {"input_ids": _token_ids(model, o)} | language.masks(o)
    if model.main_input_name == "pixel_values" or ("image" in o.given and "pixel_values" in arguments):
        inputs |= pictures.with_text(model, o)
    if "lang_ids" in arguments:  # one language for the whole batch
        inputs["lang_ids"] = torch.zeros(o.batch, dtype=torch.int64, device=o.device)
    config = getattr(model.config, "text_config", model.config)
    if "use_cache" in arguments or (config is not model.config and hasattr(config, "use_cache")):
        inputs["use_cache"] = o.kv_cache
    return inputs


def _own_loss(model: Any, o: Options, inputs: dict[str, Any], labels: Callable[[], dict[str, Tensor]]) -> Work:
    """Return the work of a transformers model that computes its loss from labels."""
    tokens = o.batch * o.seq if "input_ids" in inputs or "pixel_values" not in inputs else 0
    if not o.train:
        return Work(lambda: model(**inputs), tokens)
    inputs = inputs | labels()
    return Work(lambda: model(**inputs).loss, tokens)


def _language_model(model: Any, o: Options) -> Work:
    return _own_loss(model, o, _text_inputs(model, o), lambda: {"labels": _token_ids(model, o)})


def _masked_language_model(model: Any, o: Options) -> Work:
    if model.main_input_name == "input_ids":
        return _language_model(model, o)
    inputs = _text_inputs(model, o)
    with torch.no_grad(), o.autocast():  # a model for any kind of input may answer at a length of its own
        length = model(**inputs).logits.shape[1]
    if length != o.seq:
        note(f"the model predicts {length} tokens for each sample, whatever seq is")
    return _own_loss(model, o, inputs, lambda: {"labels": _token_ids(model, o, length)})


def _causal_language_model(model: Any, o: Options) -> Work:
    if o.objective == "dpo":
        pairs = _text_inputs(model, dataclasses.replace(o, batch=2 * o.batch))
        return Work(lambda: language.preference_loss(model, pairs, o), 2 * o.batch * o.seq)
    if not o.train or o.loss in ("", "fused"):  # Liger replaces the model's own
        return _language_model(model, o)
    inputs, labels = _text_inputs(model, o), _token_ids(model, o)

    def loss() -> Tensor:
        if o.loss == "chunked":
            hidden = model.base_model(**inputs).last_hidden_state
            return language.chunked_loss(hidden, model.get_output_embeddings(), labels)
        return language.next_token_loss(model(**inputs).logits, labels, upcast=o.loss == "plain")

    return Work(loss, o.batch * o.seq)


def _pretraining(model: Any, o: Options) -> Work:
    def labels() -> dict[str, Tensor]:
        return {"labels": _token_ids(model, o), "next_sentence_label": _integers(o, 2)}

    return _own_loss(model, o, _text_inputs(model, o), labels)


def _seq2seq(model: Any, o: Options) -> Work:
    inputs = _text_inputs(model, o)
    if not o.train:  # in training, the model shifts the labels into the decoder
        inputs["decoder_input_ids"] = _token_ids(model, o)
    return _own_loss(model, o, inputs, lambda: {"labels": _token_ids(model, o)})


def _ctc(model: Any, o: Options) -> Work:
    length = max(o.seq // sound.FRAMES_PER_LABEL, 1)
    return _own_loss(model, o, _text_inputs(model, o), lambda: {"labels": _token_ids(model, o, length)})


def _sequence_classification(model: Any, o: Options) -> Work:
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = 0  # a decoder refuses a batch without one
    return _own_loss(model, o, _text_inputs(model, o), lambda: {"labels": _classes(model, o)})


def _token_classification(model: Any, o: Options) -> Work:
    return _own_loss(model, o, _text_inputs(model, o), lambda: {"labels": _integers(o, model.config.num_labels, o.seq)})


def _question_answering(model: Any, o: Options) -> Work:
    def span() -> dict[str, Tensor]:
        return {"start_positions": _integers(o, o.seq), "end_positions": _integers(o, o.seq)}

    return _own_loss(model, o, _text_inputs(model, o), span)


def _classes(model: Any, o: Options) -> Tensor:
    count = model.config.num_labels
    return _normal(o) if count == 1 else _integers(o, count)  # one label means regression


def any_loss(output: Any) -> Tensor:
    """Return the output's loss, or else the mean of its first tensor with a gradient."""
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    fields = vars(output) if hasattr(output, "__dataclass_fields__") else output
    for candidate in (loss, *tree_leaves(fields)):
        if isinstance(candidate, Tensor) and candidate.requires_grad:
            return candidate.mean() if candidate.dim() else candidate
    raise StepError("the model returns no tensor that has a gradient; use --task eval")


def _hidden(output: Any) -> Tensor:
    hidden = getattr(output, "last_hidden_state", None)
    return any_loss(output) if hidden is None else hidden


def _features(model: Any, o: Options) -> Work:
    text = model.main_input_name != "pixel_values"
    inputs = _text_inputs(model, o) if text else pictures.alone(model, o)
    if "decoder_input_ids" in inspect.signature(model.forward).parameters:
        inputs["decoder_input_ids"] = _token_ids(model, o)

    def forward() -> Any:
        if not o.train:
            return model(**inputs)
        return _hidden(model(**inputs)).mean()

    return Work(forward, o.batch * o.seq if text else 0)


def _image_classification(model: Any, o: Options) -> Work:
    if hasattr(model, "main_input_name"):
        return _own_loss(model, o, pictures.alone(model, o), lambda: {"labels": _classes(model, o)})
    first = next(m for m in model.modules() if isinstance(m, torch.nn.Conv2d))
    images = _images(o, first.in_channels, o.image)
    if not o.train:
        return Work(lambda: model(images))
    heads = [m.out_features for m in model.modules() if isinstance(m, torch.nn.Linear)]
    labels = _integers(o, getattr(model, "num_classes", 0) or heads[-1])
    return Work(lambda: functional.cross_entropy(model(images), labels))


def _clip(model: Any, o: Options) -> Work:
    ids = _token_ids(model, o)
    inputs = {"input_ids": ids} | pictures.alone(model, o)
    if not hasattr(model, "logit_bias"):  # with a sigmoid loss, text is padded to one length and has no mask
        inputs["attention_mask"] = torch.ones_like(ids)
    return Work(lambda: model(**inputs, return_loss=True).loss if o.train else model(**inputs), o.batch * o.seq)


def _encode(vae: Any, images: Tensor) -> Tensor:
    latents: Tensor = vae.encode(images).latent_dist.sample() * vae.config.scaling_factor
    return latents


def _mse(o: Options, prediction: Tensor, target: Tensor) -> Tensor:
    return functional.mse_loss(prediction, target) if o.train else prediction


def _stable_diffusion(root: Any, o: Options) -> Work:
    ids, images = _token_ids(root.text_encoder, o), _images(o, 3, o.image)
    timesteps = _integers(o, _TIMESTEPS)
    signal, spread = _normal(o, 1, 1, 1), _normal(o, 1, 1, 1)  # the schedule at those timesteps

    def prepare() -> tuple[Tensor, ...]:
        text = root.text_encoder(ids).last_hidden_state
        latents = _encode(root.vae, images)
        noise = torch.randn_like(latents)
        return signal * latents + spread * noise, text, noise

    def forward(noisy: Tensor, text: Tensor, noise: Tensor) -> Tensor:
        return _mse(o, root.unet(noisy, timesteps, text).sample, noise)

    return Work(forward, prepare=prepare)


def _flux(root: Any, o: Options) -> Work:
    clip_ids = _token_ids(root.text_encoder, o, _CLIP_TOKENS)
    t5_ids, images = _token_ids(root.text_encoder_2, o), _images(o, 3, o.image)
    time, signal, spread = _normal(o), _normal(o, 1, 1), _normal(o, 1, 1)
    side = o.image // 2 ** len(root.vae.config.block_out_channels)  # in patches of 2 x 2 latents
    fixed = {
        "timestep": time,
        "guidance": time if root.transformer.config.guidance_embeds else None,
        "img_ids": torch.zeros(side * side, 3, dtype=o.dtype, device=o.device),
        "txt_ids": torch.zeros(o.seq, 3, dtype=o.dtype, device=o.device),
    }

    def prepare() -> tuple[Tensor, ...]:
        pooled = root.text_encoder(clip_ids).pooler_output
        text = root.text_encoder_2(t5_ids).last_hidden_state
        latents = _encode(root.vae, images).view(o.batch, -1, side, 2, side, 2)
        latents = latents.permute(0, 2, 4, 1, 3, 5).reshape(o.batch, side * side, -1)
        noise = torch.randn_like(latents)
        return signal * latents + spread * noise, text, pooled, noise - latents

    def forward(noisy: Tensor, text: Tensor, pooled: Tensor, target: Tensor) -> Tensor:
        return _mse(o, root.transformer(noisy, text, pooled, **fixed).sample, target)

    return Work(forward, prepare=prepare)


def _mmdit(model: Any, o: Options) -> Work:
    config, side = model.config, o.image // denoisers.VAE_STRIDE
    latents, target = _images(o, config.in_channels, side), _images(o, model.out_channels, side)
    text, pooled = _normal(o, o.seq, config.joint_attention_dim), _normal(o, config.pooled_projection_dim)
    timesteps = _integers(o, _TIMESTEPS)
    return Work(lambda: _mse(o, model(latents, text, pooled, timesteps).sample, target))


def _denoiser(model: Any, o: Options) -> Work:
    inputs = denoisers.inputs(model, o)
    with torch.no_grad(), o.autocast():
        target = torch.randn_like(model(**inputs).sample, dtype=o.dtype)
    return Work(lambda: _mse(o, model(**inputs).sample, target))


KINDS: dict[str, Callable[[Any, Options], Work]] = {
    "causal-lm": _causal_language_model,
    "masked-lm": _masked_language_model,
    "pretraining": _pretraining,
    "seq2seq": _seq2seq,
    "sequence-classification": _sequence_classification,
    "token-classification": _token_classification,
    "question-answering": _question_answering,
    "ctc": _ctc,
    "denoiser": _denoiser,
    "features": _features,
    "image-classification": _image_classification,
    "clip": _clip,
    "stable-diffusion": _stable_diffusion,
    "flux": _flux,
    "mmdit": _mmdit,
}
