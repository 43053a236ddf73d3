"""The command `fanshot gpu-check`. Every start of the command line reads this file, so it imports heavy things late."""

import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from pydantic import Field
from typer import Exit

from ....engine.errors import UsageError, unknown
from ....engine.loading.registry import find_factory
from ....engine.options import Flag, Options
from ....engine.report.terminal import Line
from ..options import Count, Dtype, EngineArgs, Layers
from ..shapes import SHAPES


class GpuCheckOptions(Options):
    """The flags of `fanshot gpu-check`."""

    out: Annotated[Path, Flag("The report, as JSON. [default: gpu-check.json]", "FILE")] = Path("gpu-check.json")
    part: Annotated[
        list[str] | None,
        Flag(
            "Run only plug-in, correctness, vllm, generate, hf, stock-vllm, attention, host, replicas, unshared or "
            "launches. Repeat for several.",
            "NAME",
        ),
    ] = None

    # The model
    shape: Annotated[str, Flag("SmolLM2-135M suits a small GPU. [default: Qwen2.5-7B]", "NAME")] = "Qwen2.5-7B"
    layers: Layers = None

    # The workloads
    prefix_tokens: Annotated[Count, Flag("The prefix's length. [default: 11000]", "N")] = 11_000
    strings: Annotated[Count, Flag("The number of long prompts. [default: 100]", "N")] = 100
    string_tokens: Annotated[Count, Flag("Their length after the prefix. [default: 1250]", "N")] = 1250
    short_strings: Annotated[Count, Flag("The number of short prompts. [default: 256]", "N")] = 256
    short_string_tokens: Annotated[Count, Flag("Their length after the prefix. [default: 100]", "N")] = 100
    max_tokens: Annotated[int, Field(ge=2), Flag("The length of the long replies. [default: 256]", "N")] = 256

    # How it is run
    repeats: Annotated[Count, Flag("The number of timed turns; the median counts. [default: 1]", "N")] = 1
    minutes: Annotated[float, Field(ge=0), Flag("The time for all parts together. [default: 8.5]", "N")] = 8.5
    dtype: Dtype = "auto"
    device: Annotated[str, Flag("cuda, cuda:1, cpu... [default: cuda]", "NAME")] = "cuda"
    vllm: Annotated[Path | None, Flag("The Python of an environment with vLLM. [default: this one]", "PYTHON")] = None
    engine_args: EngineArgs = None


def gpu_check(options: GpuCheckOptions) -> Iterator[Line]:
    """Check and time a GPU in under nine minutes, offline and with random weights.

    It exits with 1 if a part fails, if a result is wrong, or if a kernel fails its start-up check.

    \b
    Example:
      fanshot gpu-check --out gpu-check.json
    """
    start = time.monotonic()
    find_factory("hf")  # If torch is missing, this says what to install.
    from .summary import summary_lines
    from .supervisor import run_parts
    from .workloads import Setup

    _check_shape(options.shape)
    parts = _parts_in_order(options.part, has_vllm=bool(options.vllm or find_spec("vllm")))
    setup = Setup(
        shape=options.shape,
        layers=options.layers,
        prefix_tokens=options.prefix_tokens,
        strings=options.strings,
        string_tokens=options.string_tokens,
        short_strings=options.short_strings,
        short_string_tokens=options.short_string_tokens,
        max_tokens=options.max_tokens,
        repeats=options.repeats,
        device=_device_for(parts, options.device),
        dtype=options.dtype,
        vllm_python=str(options.vllm) if options.vllm else None,
        engine_args=options.engine_args or {},
    )

    seconds_left = 60 * options.minutes - (time.monotonic() - start)  # PyTorch's first import can be slow.
    report = run_parts(setup, parts, seconds_left, options.out)
    yield from summary_lines(report)
    yield f"All figures are in {options.out}."
    if not report["correct"]:
        raise Exit(1)


def _check_shape(shape: str) -> None:
    """Check that a shape is one that fanshot's own Llama decoder runs."""
    from ....backends.hf.models.llama import FAMILIES

    usable_shapes = [name for name, settings in SHAPES.items() if settings["model_type"] in FAMILIES]
    if shape not in usable_shapes:
        raise unknown("shape", shape, usable_shapes)


def _parts_in_order(named: list[str] | None, *, has_vllm: bool) -> list[str]:
    """Return the parts that the user named, or else all of them, in the order in which they run."""
    from .supervisor import PARTS

    if not named:
        return list(PARTS)
    for name in sorted(named):
        if name not in PARTS:
            raise unknown("part", name, PARTS)
        if PARTS[name].needs_vllm and not has_vllm:
            raise UsageError(f"The part {name} needs vLLM; install it, or name its environment with --vllm PYTHON.")
    return [name for name in PARTS if name in named]


def _device_for(parts: list[str], device: str) -> str:
    """Return the device on which these parts run, and refuse a GPU that is not there."""
    import torch

    from .supervisor import PARTS

    if not any(PARTS[name].needs_gpu for name in parts):
        return "cpu"
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise UsageError(
            "PyTorch sees no GPU here; the parts host and launches need none, and --device cpu tries the rest."
        )
    return device
