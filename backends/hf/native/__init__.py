"""Compile and call the C kernels for a CPU. Without a compiler that has OpenMP, torch's operators are used."""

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
_FLAGS = ["-O3", "-march=native", "-ffp-contract=fast", "-fopenmp", "-fPIC", "-shared"]
_DTYPE_FLAGS = {torch.float32: [], torch.bfloat16: ["-DBFLOAT16"]}


class _Operands(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("queries", "keys", "values", "output", "totals")),
        *((name, c_int64) for name in ("query_stride", "heads", "group", "size", "slots")),
        *((name, c_float) for name in ("scale", "softcap")),
    )


class _Product(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("input", "weights", "bias", "residual", "output")),
        *((name, c_int64) for name in ("rows", "depth", "width", "gated")),
    )


class CpuKernels:
    """Every tensor is in main memory, and of the library's dtype. Only the output of attention is always float32."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.attend.argtypes = [ctypes.POINTER(_Operands), c_void_p, c_void_p, c_void_p, c_int64, c_int, c_int]
        library.multiply.argtypes = [ctypes.POINTER(_Product), c_int]
        self.panel_columns: int = library.panel_columns()
        self.elements_per_word: int = library.elements_per_word()
        """2 where the processor multiplies bfloat16 in pairs."""
        library.normalize.argtypes = [c_void_p, c_void_p, c_void_p, c_int64, c_int64, c_float, c_int]
        library.rotate.argtypes = [c_void_p, c_int64, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_int]

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        level: Level,
        options: AttentionOptions,
        output: Tensor,
        total: Tensor,
    ) -> None:
        _, heads, group, size = queries.shape
        assert size <= MAX_HEAD_SIZE
        assert all(t.is_contiguous() for t in (queries[0], keys, values, output, total))
        pointers = (tensor.data_ptr() for tensor in (queries, keys, values, output, total))
        sizes = queries.stride(0), heads, group, size, keys.shape[1]
        operands = _Operands(*pointers, *sizes, options.scale, options.softcap or 0)
        rows, blocks = level.row_numbers.ctypes.data, level.table.ctypes.data
        hidden = None if level.hidden_keys is None else level.hidden_keys.ctypes.data
        self._library.attend(operands, rows, hidden, blocks, len(level.blocks), level.causal, torch.get_num_threads())

    def multiply(self, inputs: Tensor, panels: Tensor, bias: Tensor, residual: Tensor | None, *, gated: bool) -> Tensor:
        """The panels are (panels, depth in words, columns, elements of a word), and the bias is float32."""
        output = inputs.new_empty(len(inputs), bias.numel() // 2 if gated else bias.numel())
        words = (inputs.float() if self.elements_per_word == 1 else inputs).contiguous()
        residual, depth = None if residual is None else residual.contiguous(), panels.shape[1]
        assert (inputs.shape[1], inputs.dtype) == (depth * self.elements_per_word, panels.dtype)
        pointers = (None if tensor is None else tensor.data_ptr() for tensor in (words, panels, bias, residual, output))
        self._library.multiply(_Product(*pointers, len(inputs), depth, output.shape[1], gated), torch.get_num_threads())
        return output

    def normalize(self, inputs: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        inputs, size = inputs.contiguous(), inputs.shape[-1]
        output = torch.empty_like(inputs)
        pointers = (tensor.data_ptr() for tensor in (inputs, weight, output))
        self._library.normalize(*pointers, inputs.numel() // size, size, epsilon, torch.get_num_threads())
        return output

    def rotate(self, vectors: Tensor, cos: Tensor, sin: Tensor) -> None:
        assert all(tensor.is_contiguous() for tensor in (vectors[0], cos, sin))
        assert cos.shape == sin.shape == (len(vectors), vectors.shape[2])
        angles = cos.data_ptr(), sin.data_ptr()
        self._library.rotate(vectors.data_ptr(), vectors.stride(0), *angles, *vectors.shape, torch.get_num_threads())


@cache
def cpu_kernels(dtype: torch.dtype) -> CpuKernels | None:
    if dtype not in _DTYPE_FLAGS:
        return None
    compiler = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS, *_DTYPE_FLAGS[dtype]]
    try:
        return CpuKernels(_load(compiler, b"".join((files(__package__) / name).read_bytes() for name in _SOURCES)))
    except (OSError, RuntimeError, subprocess.SubprocessError) as error:
        log.info("fanshot's CPU kernels need a C compiler with OpenMP, so slower ones are used (%s).", describe(error))
        return None


def _load(compiler: list[str], source: bytes) -> ctypes.CDLL:
    """Machines that share a home folder may differ, so a build is named by all that the compiler sees here."""
    target = _run([*compiler, "-dM", "-E", "-x", "c", "-"], b"")
    name = hashlib.sha256(ascii(compiler).encode() + target + source).hexdigest()[:32] + ".so"
    folder = user_cache() / "kernels"
    try:
        return ctypes.CDLL(str(folder / name))
    except OSError:
        folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:  # Several processes may compile at once, and hold no lock.
        _run([*compiler, "-x", "c", "-", "-lm", "-o", str(built := Path(scratch, name))], source)
        return ctypes.CDLL(str(built.replace(folder / name)))


def _run(command: list[str], source: bytes) -> bytes:
    result = subprocess.run(command, input=source, capture_output=True, timeout=120, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr.decode(errors="replace"))
    return result.stdout
