"""`Subject`, the model under test: a real one, or a published shape with random weights."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...backends.hf.memory import GIB
from ...backends.hf.weights import load_weights
from ...backends.local.model_config import DTYPES, INT8, cpu_has_bfloat16
from ...engine.errors import UsageError, unknown
from ...engine.loading.registry import split_name
from .hooks import HookedBackend
from .peer_client import PeerClient, started_peer
from .random_models import random_model, save_without_weights
from .shapes import SHAPES

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VLLM_NAME = "vLLM"

_HF_GPU_SHARE = 0.2
"""The share of a shared GPU's memory that `hf:` takes beyond its weights."""
_VLLM_GPU_SHARE = 0.4
"""The share of a shared GPU's memory that vLLM takes, with its weights."""
_LONE_VLLM_GPU_SHARE = 0.9


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The model that a benchmark runs, and how to start it in `hf:` and in vLLM."""

    model: str | None = None
    """A hub name or a folder. With neither this nor `shape`, it is `DEFAULT_MODEL`."""
    shape: str | None
    """A name in `SHAPES`, for random weights."""
    layers: int | None
    """The number of layers to cut the shape to."""
    hf_options: dict[str, Any]
    vllm_python: Path | None
    """The Python of an environment with vLLM and fanshot."""
    openvino_python: Path | None = None
    """The Python of an environment with OpenVINO GenAI and fanshot."""
    llama_server: Path | None = None
    """llama.cpp's program of that name."""
    engine_args: dict[str, Any]
    """The user's arguments for vLLM."""
    shares_gpu: bool
    """Whether several systems take turns on the GPU. Each keeps its memory between turns, and so gets only a share."""
    scratch: Path
    """A temporary folder for a shape's config and tokenizer, and for GGUF files."""

    @property
    def title(self) -> str:
        """The model's description in a report."""
        if not self.shape:
            return self.model or DEFAULT_MODEL
        if self.layers:
            return f"{self.shape} shape, {self.layers} layers, random weights"
        return f"{self.shape} shape, random weights"

    def backend(self) -> HookedBackend:
        """Return the model as `hf:`. It has no end token, so that every system writes the same number of tokens.

        Raises:
            UsageError: The model, the shape and the layers do not go together, or a name is unknown.
        """
        if self.shape is None:
            location = self._real_model_name()
        else:
            location = self._save_shape(self.shape)

        backend = HookedBackend(location, **self.hf_options)
        if backend.device.type == "cuda" and self.shares_gpu:
            _, gpu_bytes = torch.cuda.mem_get_info(backend.device)
            backend = HookedBackend(location, **self.hf_options, memory_gib=_HF_GPU_SHARE * gpu_bytes / GIB)
        backend.eos_ids = frozenset()
        return backend

    def lend_weights(self, backend: HookedBackend) -> Any:
        """Load transformers' model, make the backend run it, and return it. Both then use the very same weights.

        If the backend quantizes them, transformers has them in the dtype that is fastest on this processor.
        """
        dtype = DTYPES[backend.dtype]
        if backend.dtype == INT8 and not cpu_has_bfloat16():
            dtype = torch.float32

        if self.shape:
            model = random_model(backend.config, dtype, backend.device)
        else:
            model = load_weights(backend.checkpoint, backend.adapter, backend.config, dtype, backend.device)
        backend.lend(model)
        return model

    def vllm(
        self,
        backend: HookedBackend,
        *,
        through_fanshot: bool = False,
        shared_attention: bool | None = None,
        context_tokens: int | None = None,
        engine_args: Mapping[str, Any] | None = None,
    ) -> AbstractAsyncContextManager[PeerClient]:
        """Return a context in which vLLM runs this model in a process of its own.

        Args:
            backend: The `hf:` backend whose folder and dtype vLLM is to use.
            through_fanshot: Whether it runs as `vllm:` through the engine, and not by a direct call of `LLM.generate`.
            shared_attention: Whether `vllm:` runs with its plug-in. The engine starts on short prompts that warm it up,
                so it cannot decide that by itself.
            context_tokens: The length of vLLM's context. By default, it is the backend's.
            engine_args: Arguments for vLLM that override even the user's.
        """
        if self.vllm_python is None:
            raise UsageError("This benchmark needs --vllm, the Python of an environment with vLLM and fanshot.")

        if backend.dtype == INT8:
            raise UsageError("vLLM has no dtype int8; leave out --vllm.")

        server_arguments: dict[str, Any] = {
            "model": backend.checkpoint.location,
            "dtype": backend.dtype,
            "max_model_len": context_tokens or backend.context_limit,
            "through_fanshot": through_fanshot,
            "engine_args": {**self._default_engine_args(backend.device), **self.engine_args, **(engine_args or {})},
        }
        if shared_attention is not None:
            server_arguments["shared_attention"] = shared_attention
        return started_peer(VLLM_NAME, self.vllm_python, "vllm_server", server_arguments)

    def _real_model_name(self) -> str:
        if self.layers:
            raise UsageError("--layers cuts a --shape; give one.")
        backend_name, model_name = split_name(self.model or DEFAULT_MODEL)
        if backend_name not in (None, "hf"):
            raise UsageError(f"The benchmark takes a hub name or a folder, not a {backend_name}: model.")
        return model_name

    def _save_shape(self, name: str) -> str:
        """Write a shape's config and tokenizer, and return their folder."""
        if self.model is not None:
            raise UsageError("--shape makes up its own weights; leave out --model.")
        if name not in SHAPES:
            raise unknown("shape", name, SHAPES)

        shape = dict(SHAPES[name])
        if self.layers:
            shape["num_hidden_layers"] = self.layers
        save_without_weights(shape, self.scratch)
        return str(self.scratch)

    def _default_engine_args(self, device: torch.device) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        if self.shape:
            arguments["load_format"] = "dummy"  # vLLM then draws random weights of its own.
        if device.type == "cuda":
            arguments["gpu_memory_utilization"] = _VLLM_GPU_SHARE if self.shares_gpu else _LONE_VLLM_GPU_SHARE
            arguments["data_parallel_size"] = 1
        return arguments


def describe_hardware(device: torch.device) -> str:
    """Return a GPU's name, or the processor's instruction set and the number of threads."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
