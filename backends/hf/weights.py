"""Load a checkpoint's weights and adapter with transformers. Of a multimodal one, only the text side is kept."""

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

_QUANTIZATION_PACKAGES = {
    "awq": {"gptqmodel": "gptqmodel"},
    "gptq": {"gptqmodel": "gptqmodel", "optimum": "optimum"},
    "compressed-tensors": {"compressed-tensors": "compressed_tensors"},
    "bitsandbytes": {"bitsandbytes": "bitsandbytes"},
}
"""The packages that each method needs, each with the module that it installs."""


def model_class(config: Any) -> Any:
    """Return transformers' class for this model, or None if the model does not continue text."""
    if config.is_encoder_decoder:
        return None
    for classes_by_config in (MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING):
        if type(config) in classes_by_config:
            return classes_by_config[type(config)]
    return None


def auto_class(config: Any) -> Any:
    """Return the `AutoModel` class that loads this model. The model must continue text."""
    if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    return AutoModelForImageTextToText


def load_weights(
    checkpoint: Checkpoint, adapter: Adapter | None, config: Any, dtype: torch.dtype, device: torch.device
) -> Any:
    """Return transformers' model on the device, with the adapter applied.

    Raises:
        UsageError: The weights cannot be read, are incomplete, or do not fit.
    """
    try:
        model = _load_model(checkpoint, config, dtype, device)
        if adapter:
            _load_adapter(adapter, model)
            _merge_linear_adapters(model)
    except Exception as error:
        if is_out_of_memory(error.__cause__ or error):
            raise too_large(device) from error
        raise
    return model.eval()


def model_without_weights(config: Any) -> Any:
    """Return the text side of transformers' model on the meta device, where a weight has only a shape."""
    with torch.device("meta"):
        model = auto_class(config).from_config(deepcopy(config))
    _drop_encoders(model)
    return model


def too_large(device: torch.device) -> UsageError:
    """Return the error for weights that do not fit on the device."""
    if device.type == "cuda":
        return UsageError(f"The weights do not fit on {device}; use vllm:, which spreads a model over several GPUs.")
    return UsageError(f"The weights do not fit on {device}; use a smaller --dtype, or a smaller model.")


def quantization_arguments(checkpoint: Checkpoint, config: Any, device: torch.device) -> dict[str, Any]:
    """Return what `from_pretrained` needs for a quantized checkpoint, or raise UsageError if it cannot load here."""
    settings = quantization_of(config)
    if not settings:
        return {}
    method = settings.get("quant_method") or "an unnamed method"
    opening = f"{checkpoint.location} is quantized with {method}"

    needed_packages = _QUANTIZATION_PACKAGES.get(method, {})
    missing_packages = [package for package, module in needed_packages.items() if not find_spec(module)]
    if missing_packages:
        raise UsageError(f"{opening}; use vllm:, or install {' and '.join(missing_packages)}.")

    if method == "fp8":  # Its own matrix products would run kernels that are fetched from the hub.
        return {"quantization_config": FineGrainedFP8Config.from_dict({**settings, "dequantize": True})}

    device_map = {"": device}
    try:  # transformers would load an unknown method's weights without their scales.
        quantizer = AutoHfQuantizer.from_config(dict(settings), pre_quantized=True)
        quantizer.validate_environment(device_map=device_map)
    except Exception as error:
        raise UsageError(f"{opening}, which hf: cannot load here ({describe(error)}); use vllm:.") from error
    return {"device_map": device_map}


def sharing_weights(model: Any) -> Any:
    """Return a copy of the model that has modules and settings of its own, over the same tensors."""
    return deepcopy(model, {id(weight): weight for weight in model.parameters()})


def _load_model(checkpoint: Checkpoint, config: Any, dtype: torch.dtype, device: torch.device) -> Any:
    arguments = {"dtype": dtype, "trust_remote_code": False, **quantization_arguments(checkpoint, config, device)}
    from_pretrained = auto_class(config).from_pretrained
    model, loading_info = checkpoint.read("weights", from_pretrained, output_loading_info=True, **arguments)
    _drop_encoders(model)

    missing = loading_info["missing_keys"] & model.state_dict().keys()
    if missing:  # transformers has filled them at random.
        raise UsageError(f"The weights of {checkpoint.location} lack {min(missing)}; name a complete language model.")
    if "device_map" not in arguments:
        model.to(device)
    return model


def _load_adapter(adapter: Adapter, model: Any) -> None:
    if hasattr(model, "peft_config"):  # transformers has loaded an adapter that lies in the model's own folder.
        return

    folder = str(adapter.download().parent)
    try:
        loading_info = model.load_adapter(folder, ignore_mismatched_sizes=True)
    except Exception as error:
        raise adapter.loading_error(error) from error

    if loading_info.mismatched_keys:
        name, saved_shape, expected_shape = min(loading_info.mismatched_keys)
        raise adapter.mismatch_error(f"its {name} has the shape {tuple(saved_shape)}, not {tuple(expected_shape)}")
    unmatched = {*loading_info.missing_keys, *loading_info.unexpected_keys}
    if unmatched:
        raise adapter.mismatch_error(f"only one of them has {min(unmatched)}")


def _merge_linear_adapters(model: Any) -> None:
    """Merge LoRA into the weights of each ordinary linear layer, where it then costs nothing.

    Any other LoRA stays a module, as on an output head that shares its weights with the embeddings.
    """
    from peft.tuners.lora import Linear as LoraLinear

    embedding_weights = model.get_input_embeddings().weight
    for path, module in list(model.named_modules()):
        if type(module) is not LoraLinear:
            continue
        base_layer = module.base_layer
        if type(base_layer) is nn.Linear and base_layer.weight is not embedding_weights:
            module.merge()
            model.set_submodule(path, base_layer)


def _drop_encoders(model: Any) -> None:
    """Free the weights for images and sound."""
    for modality in ("image", "audio"):
        encoder = model.get_encoder(modality)
        if encoder in (None, model, model.base_model):  # The model has no encoder for it.
            continue
        for module in encoder.modules():
            for name, _ in list(module.named_parameters(recurse=False)):
                setattr(module, name, None)
