"""What the benchmarks run: a model, real or random, and vLLM's settings."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...backends.hf.backend import TransformersBackend
from ...backends.local.backend import DTYPES
from ...engine.errors import UsageError, unknown
from ...engine.loading.registry import split_name
from .outside import Outside, outside
from .shapes import SHAPES, random_model, save_without_weights

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Subject:
    model: str | None
    shape: str | None
    options: dict[str, Any]
    vllm_python: Path | None
    engine_args: dict[str, Any]
    scratch: Path

    @property
    def title(self) -> str:
        return f"{self.shape} shape, random weights" if self.shape else self.model or DEFAULT_MODEL

    def backend(self) -> TransformersBackend:
        """It has no end token, so that every system writes the same number of tokens."""
        if self.shape is None:
            named, name = split_name(self.model or DEFAULT_MODEL)
            if named not in (None, "hf"):
                raise UsageError(f"The benchmark takes a hub name or a folder, not a {named}: model.")
        elif self.model is not None or self.vllm_python:
            raise UsageError("--shape makes up its own weights; leave out --model and --vllm.")
        elif self.shape not in SHAPES:
            raise unknown("shape", self.shape, SHAPES)
        else:
            save_without_weights(SHAPES[self.shape], self.scratch)
            name = str(self.scratch)
        backend = TransformersBackend(name, **self.options)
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
        setup = {
            "model": backend.checkpoint.location,
            "dtype": backend.dtype,
            "max_model_len": backend.context_limit,
            "engine_args": self.engine_args,
            "through_fanshot": through_fanshot,
        }
        return outside([str(self.vllm_python), "-m", f"{__package__}.vllm_process"], setup | overrides)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
