"""Writes one of transformers' models as a GGUF file, which both OpenVINO GenAI and llama.cpp read."""

from pathlib import Path
from typing import Any

import gguf
import torch
from torch import Tensor

from ....engine.errors import UsageError

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen2": gguf.MODEL_ARCH.QWEN2, "qwen3": gguf.MODEL_ARCH.QWEN3}
"""The model types that OpenVINO's reader knows."""


def write_gguf(model: Any, weight_format: str, path: Path) -> None:
    """Write a model's dimensions and weights.

    Args:
        model: transformers' model.
        weight_format: GGUF's name for the type of the matrices, such as F16, BF16 or Q8_0.
        path: The file to write.

    Raises:
        UsageError: The model is of a kind that this cannot write.
    """
    config = model.config
    if config.model_type not in _ARCHITECTURES or config.rope_parameters["rope_type"] != "default":
        raise UsageError("OpenVINO and llama.cpp are timed only on Llama, Qwen2 and Qwen3 with unscaled positions.")

    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{weight_format}"])
    _add_dimensions(writer, model)
    _add_vocabulary(writer, config.vocab_size)
    _add_weights(writer, model, gguf.GGMLQuantizationType[weight_format])

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_dimensions(writer: gguf.GGUFWriter, model: Any) -> None:
    config = model.config
    head_size = model.model.layers[0].self_attn.head_dim
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """Make up a vocabulary. The peers get token ids, but refuse a file with none, or a reply that is not UTF-8."""
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([str(number) for number in range(size)])
    writer.add_token_types([gguf.TokenType.CONTROL] + [gguf.TokenType.NORMAL] * (size - 1))
    writer.add_token_merges(["1 1"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)


def _add_weights(writer: gguf.GGUFWriter, model: Any, matrix_type: gguf.GGMLQuantizationType) -> None:
    config = model.config
    names = gguf.get_tensor_name_map(_ARCHITECTURES[config.model_type], config.num_hidden_layers)
    head_size = model.model.layers[0].self_attn.head_dim
    for name, parameter in model.named_parameters():
        weight = parameter.detach().float().cpu()
        if config.model_type == "llama" and (".q_proj." in name or ".k_proj." in name):
            weight = _with_rotary_pairs_adjacent(weight, head_size)

        stored_type = gguf.GGMLQuantizationType.F32
        if weight.ndim == 2:
            stored_type = matrix_type
        stored_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        assert stored_name
        writer.add_tensor(stored_name, gguf.quantize(weight.numpy(), stored_type), raw_dtype=stored_type)


def _with_rotary_pairs_adjacent(weight: Tensor, head_size: int) -> Tensor:
    """Reorder each head's rows. transformers rotates row i with row i + D/2, and GGUF's Llama with its neighbour."""
    return torch.unflatten(weight, 0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)
