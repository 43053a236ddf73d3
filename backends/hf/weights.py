"""Loading a checkpoint's weights and adapter with transformers. Of a multimodal one, only the text side is kept."""

from copy import deepcopy
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    FineGrainedFP8Config,
)
from transformers.quantizers import AutoHfQuantizer

from ...engine import UsageError
from ...engine.errors import describe
from ..local.checkpoint import Checkpoint
from ..local.model_config import quantization_of
from ..local.sources import Adapter
from .memory import is_out_of_memory

_AUTO_CLASSES = (
    (MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM),
    (MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoModelForImageTextToText),
)
_QUANTIZATION_PACKAGES = {
    "awq": {"gptqmodel": "gptqmodel"},
    "gptq": {"gptqmodel": "gptqmodel", "optimum": "optimum"},
    "compressed-tensors": {"compressed-tensors": "compressed_tensors"},
    "bitsandbytes": {"bitsandbytes": "bitsandbytes"},
}
"""By method: each package to install, with its module."""


def model_class(config: Any) -> Any:
    """None if the model does not continue text."""
    classes = [mapping[type(config)] for mapping, _ in _AUTO_CLASSES if type(config) in mapping]
    return classes[0] if classes and not config.is_encoder_decoder else None


def auto_class(config: Any) -> Any:
    return next(auto for mapping, auto in _AUTO_CLASSES if type(config) in mapping)


def load_weights(
    checkpoint: Checkpoint, adapter: Adapter | None, config: Any, dtype: torch.dtype, device: torch.device
) -> Any:
    arguments = {"dtype": dtype, "trust_remote_code": False, **quantization_arguments(checkpoint, config, device)}
    try:
        model, report = checkpoint.read(
            "weights", auto_class(config).from_pretrained, output_loading_info=True, **arguments
        )
        _drop_encoders(model)
        if missing := sorted(report["missing_keys"] & model.state_dict().keys()):  # transformers fills them at random.
            raise UsageError(f"The weights of {checkpoint.location} lack {missing[0]}; name a complete language model.")
        if "device_map" not in arguments:
            model.to(device)
        if adapter:
            _apply(adapter, model)
    except Exception as error:
        if is_out_of_memory(error.__cause__ or error):
            raise too_large(device) from error
        raise
    return model.eval()


def too_large(device: torch.device) -> UsageError:
    if device.type == "cuda":
        return UsageError(f"The weights do not fit on {device}; use vllm:, which spreads a model over several GPUs.")
    return UsageError(f"The weights do not fit on {device}; use a smaller --dtype, or a smaller model.")


def quantization_arguments(checkpoint: Checkpoint, config: Any, device: torch.device) -> dict[str, Any]:
    """What `from_pretrained` needs for a quantized checkpoint. If it cannot load here, the error says what would do."""
    if not (settings := quantization_of(config)):
        return {}
    method = settings.get("quant_method") or "an unnamed method"
    opening = f"{checkpoint.location} is quantized with {method}"
    if absent := [
        package for package, module in _QUANTIZATION_PACKAGES.get(method, {}).items() if not find_spec(module)
    ]:
        raise UsageError(f"{opening}; use vllm:, or install {' and '.join(absent)}.")
    if method == "fp8":  # Its own products would run kernels that are fetched from the hub.
        return {"quantization_config": FineGrainedFP8Config.from_dict({**settings, "dequantize": True})}
    try:  # transformers would load an unknown method's weights without their scales.
        AutoHfQuantizer.from_config(dict(settings), pre_quantized=True).validate_environment(device_map={"": device})
    except Exception as error:
        raise UsageError(f"{opening}, which hf: cannot load here ({describe(error)}); use vllm:.") from error
    return {"device_map": {"": device}}


def _apply(adapter: Adapter, model: Any) -> None:
    """LoRA on an ordinary linear layer is merged into its weights, and so costs nothing. Any other stays a module."""
    from peft.tuners.lora import Linear

    if not hasattr(model, "peft_config"):  # transformers has loaded one that lies in the model's own folder.
        folder = str(adapter.download().parent)
        try:
            report = model.load_adapter(folder, ignore_mismatched_sizes=True)
        except Exception as error:
            raise adapter.loading_error(error) from error
        if report.mismatched_keys:
            name, saved, expected = min(report.mismatched_keys)
            raise adapter.mismatch_error(f"its {name} has the shape {tuple(saved)}, not {tuple(expected)}")
        if strange := sorted({*report.missing_keys, *report.unexpected_keys}):
            raise adapter.mismatch_error(f"only one of them has {strange[0]}")
    embedding = model.get_input_embeddings().weight
    for path, module in list(model.named_modules()):
        if type(module) is Linear and type(base := module.base_layer) is nn.Linear and base.weight is not embedding:
            module.merge()
            model.set_submodule(path, base)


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
