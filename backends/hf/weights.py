"""Loading a checkpoint's weights with transformers. Of a multimodal one, only the text side is kept."""

from copy import deepcopy
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from ...engine import UsageError
from ..local.checkpoint import Checkpoint
from .memory import is_out_of_memory

_AUTO_CLASSES = (
    (MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM),
    (MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoModelForImageTextToText),
)


def model_class(config: Any) -> Any:
    """None if the model does not continue text."""
    classes = [mapping[type(config)] for mapping, _ in _AUTO_CLASSES if type(config) in mapping]
    return classes[0] if classes and not config.is_encoder_decoder else None


def auto_class(config: Any) -> Any:
    return next(auto for mapping, auto in _AUTO_CLASSES if type(config) in mapping)


def load_weights(checkpoint: Checkpoint, config: Any, dtype: torch.dtype, device: torch.device) -> Any:
    model, report = checkpoint.read(
        "weights", auto_class(config).from_pretrained, dtype=dtype, trust_remote_code=False, output_loading_info=True
    )
    _drop_encoders(model)
    if missing := sorted(report["missing_keys"] & model.state_dict().keys()):  # transformers fills them at random.
        raise UsageError(f"The weights of {checkpoint.location} lack {missing[0]}; name a complete language model.")
    try:
        return model.to(device).eval()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise UsageError(
            f"The weights do not fit on {device}; use vllm: with --tensor-parallel-size, or a smaller --dtype."
        ) from error


def sharing_weights(model: Any) -> Any:
    """A copy with modules and settings of its own, over the same tensors."""
    return deepcopy(model, {id(weight): weight for weight in model.parameters()})


def _drop_encoders(model: Any) -> None:
    """Free the weights for images and sound."""
    for modality in ("image", "audio"):
        if (encoder := model.get_encoder(modality)) not in (None, model, model.base_model):
            for module in encoder.modules():
                for name, _ in list(module.named_parameters(recurse=False)):
                    setattr(module, name, None)
