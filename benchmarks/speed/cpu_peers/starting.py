"""Chooses the settings at which OpenVINO GenAI and llama.cpp are timed, and starts them."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import torch

from ....backends.hf.memory import ModelShape
from ....backends.local.model_config import DTYPES, cpu_has_bfloat16
from ....engine.errors import UsageError
from ..hooks import HookedBackend
from ..peer_client import PeerClient, started_peer
from ..subject import Subject

log = logging.getLogger(__name__)

_CACHED_TOKENS = 32_768
"""OpenVINO's KV cache holds at least this many tokens, which is more than any workload of `make bench` has."""


def cpu_peers(
    subject: Subject, backend: HookedBackend, model: Any
) -> Iterator[AbstractAsyncContextManager[PeerClient]]:
    """Yield a context that runs each peer that was asked for, once with 16-bit weights and once with 8-bit ones.

    Raises:
        UsageError: The peers cannot run this model, or not on the backend's device.
    """
    if backend.device.type != "cpu":
        raise UsageError("OpenVINO and llama.cpp are timed only on a CPU; add --device cpu.")

    # A float32 contest keeps the peers' arithmetic in float32 too. Both read 16-bit weights faster than 32-bit ones.
    arithmetic = "f32"
    if backend.dtype != "float32" and cpu_has_bfloat16():
        arithmetic = "bf16"

    threads = torch.get_num_threads()
    cache_bytes = _CACHED_TOKENS * ModelShape.of(backend.config, DTYPES[backend.dtype]).slot_bytes
    for weight_format in ("F16", "Q8_0"):
        path = _written_gguf(subject.scratch, model, weight_format)
        if subject.openvino_python:
            arguments = {"path": str(path), "threads": threads, "arithmetic": arithmetic, "cache_bytes": cache_bytes}
            name = f"OpenVINO, {weight_format}"
            yield started_peer(name, subject.openvino_python, "cpu_peers.openvino_server", arguments)
        if subject.llama_server:
            arguments = {"path": str(path), "threads": threads, "program": str(subject.llama_server)}
            name = f"llama.cpp, {weight_format}"
            yield started_peer(name, Path(sys.executable), "cpu_peers.llama_cpp_server", arguments)


def _written_gguf(scratch: Path, model: Any, weight_format: str) -> Path:
    try:
        from .gguf_file import write_gguf
    except ModuleNotFoundError as error:
        raise UsageError("OpenVINO and llama.cpp read GGUF files; to write them, run `pip install gguf`.") from error

    log.info("Writing the weights as %s.", weight_format)
    path = scratch / f"{weight_format}.gguf"
    write_gguf(model, weight_format, path)
    return path
