"""Compile and call the C kernels for a CPU. Without a compiler that has OpenMP, PyTorch's operators are used.

One source serves float32 and bfloat16. It is compiled on first use for this machine's vector width, and runs on
PyTorch's OpenMP threads. `_SOURCES` lists its files in reading order.
"""

import ctypes
import hashlib
import logging
import os
import shlex
import subprocess
from ctypes import c_float, c_int, c_int64, c_void_p
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from ....engine.errors import describe
from ....engine.store.disk import user_cache
from ..layout import AttentionOptions, Level

log = logging.getLogger(__name__)

MAX_HEAD_SIZE = 256
_SOURCES = ("vectors.c", "elements.c", "attention.c", "product.c", "rows.c")
"""They are joined in this order, and compiled as one file."""
_FLAGS = ["-O3", "-march=native", "-ffp-contract=fast", "-fopenmp", "-fPIC", "-shared"]
_DTYPE_FLAGS = {torch.float32: [], torch.bfloat16: ["-DBFLOAT16"]}
_COMPILER_TIMEOUT_SECONDS = 120


class _AttentionOperands(ctypes.Structure):
    """The struct that `attend` takes in attention.c."""

    _fields_ = (
        ("queries", c_void_p),
        ("keys", c_void_p),
        ("values", c_void_p),
        ("output", c_void_p),
        ("totals", c_void_p),
        ("query_stride", c_int64),
        ("heads", c_int64),
        ("group", c_int64),
        ("size", c_int64),
        ("slots", c_int64),
        ("scale", c_float),
        ("softcap", c_float),
    )


class _ProductOperands(ctypes.Structure):
    """The struct that `multiply` takes in product.c."""

    _fields_ = (
        ("input", c_void_p),
        ("weights", c_void_p),
        ("bias", c_void_p),
        ("residual", c_void_p),
        ("output", c_void_p),
        ("rows", c_int64),
        ("depth", c_int64),
        ("width", c_int64),
        ("gated", c_int64),
    )


class CpuKernels:
    """The compiled kernels, as functions of tensors in main memory.

    A tensor has the dtype that the library was compiled for, unless a method says that it is float32.
    """

    def __init__(self, library: ctypes.CDLL) -> None:
        attention_operands = ctypes.POINTER(_AttentionOperands)
        library.attend.argtypes = [attention_operands, c_void_p, c_void_p, c_void_p, c_int64, c_int, c_int]
        library.multiply.argtypes = [ctypes.POINTER(_ProductOperands), c_int]
        library.normalize.argtypes = [c_void_p, c_void_p, c_void_p, c_int64, c_int64, c_float, c_int]
        library.rotate.argtypes = [c_void_p, c_int64, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_int]
        self._library = library

        self.panel_columns: int = library.panel_columns()
        """How many output features one panel of a weight has."""
        self.elements_per_word: int = library.elements_per_word()
        """It is 2 where the processor multiplies bfloat16 in pairs, and otherwise 1."""

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        level: Level,
        options: AttentionOptions,
        output: Tensor,
        total_lse: Tensor,
    ) -> None:
        """Attend over one level, and merge that into the float32 output. `attention.Kernel` gives the shapes."""
        _, key_heads, group, head_size = queries.shape
        assert head_size <= MAX_HEAD_SIZE
        assert all(tensor.is_contiguous() for tensor in (queries[0], keys, values, output, total_lse))

        operands = _AttentionOperands(
            queries=queries.data_ptr(),
            keys=keys.data_ptr(),
            values=values.data_ptr(),
            output=output.data_ptr(),
            totals=total_lse.data_ptr(),
            query_stride=queries.stride(0),
            heads=key_heads,
            group=group,
            size=head_size,
            slots=keys.shape[1],
            scale=options.scale,
            softcap=options.softcap or 0,
        )
        rows = level.row_numbers.ctypes.data
        blocks = level.table.ctypes.data
        hidden_keys = None
        if level.hidden_keys is not None:
            hidden_keys = level.hidden_keys.ctypes.data
        threads = torch.get_num_threads()
        self._library.attend(operands, rows, hidden_keys, blocks, len(level.blocks), level.causal, threads)

    def multiply(self, inputs: Tensor, panels: Tensor, bias: Tensor, residual: Tensor | None, *, gated: bool) -> Tensor:
        """Return a linear layer's output, as (rows, output features).

        Args:
            inputs: The layer's input, as (rows, input features).
            panels: The weights, as (panels, input features in words, columns, elements of a word).
            bias: The biases in float32, as (panels, columns).
            residual: A tensor to add to the output.
            gated: Whether to give silu(the first half of each panel) * its second half.
        """
        depth_words = panels.shape[1]
        assert inputs.shape[1] == depth_words * self.elements_per_word
        assert inputs.dtype == panels.dtype

        output_features = bias.numel()
        if gated:
            output_features //= 2
        output = inputs.new_empty(len(inputs), output_features)

        if self.elements_per_word == 1:
            inputs = inputs.float()
        inputs = inputs.contiguous()
        residual_address = None
        if residual is not None:
            residual = residual.contiguous()
            residual_address = residual.data_ptr()

        operands = _ProductOperands(
            input=inputs.data_ptr(),
            weights=panels.data_ptr(),
            bias=bias.data_ptr(),
            residual=residual_address,
            output=output.data_ptr(),
            rows=len(inputs),
            depth=depth_words,
            width=output_features,
            gated=gated,
        )
        self._library.multiply(operands, torch.get_num_threads())
        return output

    def normalize(self, inputs: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        """Return the RMS norm of `inputs` along the last axis."""
        inputs = inputs.contiguous()
        output = torch.empty_like(inputs)
        size = inputs.shape[-1]
        rows = inputs.numel() // size
        threads = torch.get_num_threads()
        self._library.normalize(inputs.data_ptr(), weight.data_ptr(), output.data_ptr(), rows, size, epsilon, threads)
        return output

    def rotate(self, vectors: Tensor, cos: Tensor, sin: Tensor) -> None:
        """Apply the rotary embedding to (rows, heads, D) in place. The cosines and the sines are (rows, D)."""
        rows, heads, head_size = vectors.shape
        assert all(tensor.is_contiguous() for tensor in (vectors[0], cos, sin))
        assert cos.shape == sin.shape == (rows, head_size)

        threads = torch.get_num_threads()
        self._library.rotate(
            vectors.data_ptr(), vectors.stride(0), cos.data_ptr(), sin.data_ptr(), rows, heads, head_size, threads
        )


@cache
def cpu_kernels(dtype: torch.dtype) -> CpuKernels | None:
    """Return the kernels for a dtype, or None if there are none for it or they cannot be compiled here."""
    if dtype not in _DTYPE_FLAGS:
        return None

    compiler = shlex.split(os.environ.get("CC") or "cc")
    command = [*compiler, *_FLAGS, *_DTYPE_FLAGS[dtype]]
    try:
        source = b"".join((files(__package__) / name).read_bytes() for name in _SOURCES)
        return CpuKernels(_load_library(command, source))
    except (OSError, RuntimeError, subprocess.SubprocessError) as error:
        log.info("fanshot's CPU kernels need a C compiler with OpenMP, so slower ones are used (%s).", describe(error))
        return None


def _load_library(command: list[str], source: bytes) -> ctypes.CDLL:
    """Load the library from the user's cache, compiling it first if it is not there.

    Machines that share a home folder may differ, so its name also depends on the macros that the compiler defines here.
    """
    macros = _run_compiler([*command, "-dM", "-E", "-x", "c", "-"], b"")
    digest = hashlib.sha256(ascii(command).encode() + macros + source).hexdigest()
    path = user_cache() / "kernels" / f"{digest[:32]}.so"
    try:
        return ctypes.CDLL(str(path))
    except OSError:
        path.parent.mkdir(parents=True, exist_ok=True)

    with TemporaryDirectory(dir=path.parent) as scratch:  # Several processes may compile at once, and hold no lock.
        built = Path(scratch, path.name)
        _run_compiler([*command, "-x", "c", "-", "-lm", "-o", str(built)], source)
        built.replace(path)
    return ctypes.CDLL(str(path))


def _run_compiler(command: list[str], source: bytes) -> bytes:
    """Return what the compiler prints for this source, or raise RuntimeError with its errors."""
    result = subprocess.run(command, input=source, capture_output=True, timeout=_COMPILER_TIMEOUT_SECONDS, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr.decode(errors="replace"))
    return result.stdout
