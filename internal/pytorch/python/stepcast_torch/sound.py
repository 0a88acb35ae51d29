"""Makes the audio that goes with a transformers model, as its processor would."""

from typing import Any

from .errors import StepError
from .options import Options

FRAMES_PER_LABEL = 4  # of speech: 50 frames a second at about 12 characters
_SAMPLES_PER_FRAME = 320  # 20 ms at 16 kHz


def hears_each_token(config: Any) -> bool:
    """Report whether a model adds a stretch of sound to every token of its text."""
    return hasattr(config, "audio_length_per_tok")


def audio(model: Any, o: Options) -> dict[str, Any]:
    """Return seq frames of sound, or a whole window where the encoder takes no less; or nothing for other models."""
    config = getattr(model.config, "encoder", None) or model.config
    name = model.main_input_name
    if hears_each_token(config):
        frames = o.seq * config.audio_length_per_tok
        return {"input_features": o.normal(o.batch, config.audio_config.num_mel_bins, frames)}
    if name == "input_values" and hasattr(config, "max_length") and hasattr(config, "num_mel_bins"):
        return {name: o.normal(o.batch, config.max_length, config.num_mel_bins)}
    if name == "input_values":
        samples = o.seq
        filters = zip(getattr(config, "conv_kernel", ()), getattr(config, "conv_stride", ()), strict=True)
        for kernel, stride in reversed(list(filters) or [(_SAMPLES_PER_FRAME, _SAMPLES_PER_FRAME)]):
            samples = (samples - 1) * stride + kernel
        return {name: o.normal(o.batch, samples)}
    if name != "input_features":
        return {}
    if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        return {name: o.normal(o.batch, config.num_mel_bins, 2 * config.max_source_positions)}
    for key in ("feature_projection_input_dim", "input_feat_per_channel", "num_mel_bins"):
        if hasattr(config, key):
            return {name: o.normal(o.batch, o.seq, getattr(config, key))}
    raise StepError(f"stepcast can't tell what audio features {type(model).__name__} takes; trace a script")
