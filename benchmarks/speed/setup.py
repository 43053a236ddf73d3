"""What the benchmarks run: a real model, or a real shape with random weights that needs no download."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from itertools import count, islice, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, PreTrainedTokenizerFast

from ...backends.hf.backend import TransformersBackend
from ...backends.hf.memory import GIB
from ...backends.hf.weights import auto_class, model_class
from ...backends.local.model_config import DTYPES
from ...engine.errors import UsageError, unknown
from ...engine.loading.registry import split_name
from .outside import Outside, outside
from .shapes import SHAPES

_SPECIAL = ["<|im_start|>", "<|im_end|>"]
_CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_OUR_GPU_SHARE, _VLLM_GPU_SHARE = 0.2, 0.4
"""Systems keep their memory between turns. Our share is beside the weights, and vLLM's includes its own."""
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def save_without_weights(shape: Mapping[str, Any], folder: Path) -> None:
    config = AutoConfig.for_model(**shape)
    text = config.get_text_config()
    text.bos_token_id, text.eos_token_id, text.pad_token_id = 0, 1, None
    config.architectures = [model_class(config).__name__]  # vLLM goes by it.
    config.save_pretrained(folder)
    _made_up_tokenizer(text.vocab_size).save_pretrained(folder)


def random_model(config: Any, dtype: torch.dtype, device: torch.device) -> Any:
    torch.manual_seed(0)
    with device:
        return auto_class(config).from_config(config, dtype=dtype).eval()


def _made_up_tokenizer(size: int) -> Any:
    """Byte-level BPE whose further tokens are the words " a", " b", … " aa", " ab", …"""
    tokens = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    spellings = (letters for length in count(1) for letters in product(ascii_lowercase, repeat=length))
    words = ["Ġ" + "".join(letters) for letters in islice(spellings, size - len(tokens))]
    vocabulary = {token: number for number, token in enumerate(tokens + words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[(word[:-1], word[-1]) for word in words]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_SPECIAL[1], chat_template=_CHAT_TEMPLATE)


@dataclass(frozen=True)
class Subject:
    model: str | None
    shape: str | None
    layers: int | None
    options: dict[str, Any]
    vllm_python: Path | None
    engine_args: dict[str, Any]
    scratch: Path

    @property
    def title(self) -> str:
        cut = f", {self.layers} layers" if self.layers else ""
        return f"{self.shape} shape{cut}, random weights" if self.shape else self.model or DEFAULT_MODEL

    def backend(self) -> TransformersBackend:
        """It has no end token, so that every system writes the same number of tokens."""
        if self.shape is None:
            if self.layers:
                raise UsageError("--layers cuts a --shape; give one.")
            named, name = split_name(self.model or DEFAULT_MODEL)
            if named not in (None, "hf"):
                raise UsageError(f"The benchmark takes a hub name or a folder, not a {named}: model.")
        elif self.model is not None:
            raise UsageError("--shape makes up its own weights; leave out --model.")
        elif self.shape not in SHAPES:
            raise unknown("shape", self.shape, SHAPES)
        else:
            save_without_weights(
                SHAPES[self.shape] | ({"num_hidden_layers": self.layers} if self.layers else {}), self.scratch
            )
            name = str(self.scratch)
        backend = TransformersBackend(name, **self.options)
        if backend.device.type == "cuda" and "memory_gib" not in self.options:
            gib = _OUR_GPU_SHARE * torch.cuda.mem_get_info(backend.device)[1] / GIB
            backend = TransformersBackend(name, **self.options, memory_gib=gib)
        backend.eos_ids = frozenset()
        return backend

    def lend_weights(self, backend: TransformersBackend) -> Any:
        """They stay loaded, so that transformers runs the very same ones."""
        model = (
            random_model(backend.config, DTYPES[backend.dtype], backend.device)
            if self.shape
            else backend.load_weights()
        )
        backend.lend(model)
        return model

    def vllm(
        self, backend: TransformersBackend, *, through_fanshot: bool = False, **overrides: Any
    ) -> AbstractAsyncContextManager[Outside]:
        if self.vllm_python is None:
            raise UsageError("This benchmark needs --vllm, the Python of an environment with vLLM and fanshot.")
        defaults: dict[str, Any] = {"load_format": "dummy"} if self.shape else {}
        if backend.device.type == "cuda":
            defaults |= {"gpu_memory_utilization": _VLLM_GPU_SHARE, "data_parallel_size": 1}
        overrides["engine_args"] = defaults | self.engine_args | overrides.get("engine_args", {})
        setup = {
            "model": backend.checkpoint.location,
            "dtype": backend.dtype,
            "max_model_len": backend.context_limit,
            "through_fanshot": through_fanshot,
        }
        return outside([str(self.vllm_python), "-m", f"{__package__}.vllm_process"], setup | overrides)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
