"""`fanshot gpu-check`, and its report in the terminal."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from rich import box
from rich.table import Table
from rich.text import Text
from typer import Exit, Option

from ..backends.vllm.options import parse_engine_args
from ..engine.errors import UsageError, unknown
from ..engine.loading.registry import find_factory
from .terminal import show, stdout

_SYSTEMS = {"hf:": "hf", "Unshared": "unshared", "vLLM": "vllm"}


def gpu_check(
    out: Annotated[Path, Option(metavar="FILE", help="The report, as JSON.")] = Path("gpu-check.json"),
    part: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Only correctness, hf, unshared, launches or vllm. Repeat for several."),
    ] = None,
    shape: Annotated[str, Option(metavar="NAME", help="Qwen2.5-7B, or SmolLM2-135M for a small GPU.")] = "Qwen2.5-7B",
    layers: Annotated[int | None, Option(min=1, metavar="N", help="Only so many layers of that shape.")] = None,
    prefix_tokens: Annotated[int, Option(min=1, metavar="N", help="The prefix's length.")] = 11_000,
    strings: Annotated[int, Option(min=1, metavar="N", help="Prompts.")] = 100,
    string_tokens: Annotated[int, Option(min=1, metavar="N", help="Each prompt's own length.")] = 1250,
    max_tokens: Annotated[int, Option(min=2, metavar="N", help="The length of the long replies.")] = 256,
    repeats: Annotated[int, Option(min=1, metavar="N", help="Timed rounds; the median counts.")] = 2,
    minutes: Annotated[float, Option(min=0, metavar="N", help="The time for all parts together.")] = 9.5,
    dtype: Annotated[str, Option(metavar="TYPE", help="float32, bfloat16 or float16.")] = "auto",
    device: Annotated[str, Option(metavar="NAME", help="cuda, cuda:1, cpu...")] = "cuda",
    vllm: Annotated[
        Path | None, Option(metavar="PYTHON", help="The Python of an environment with vLLM. [default: this one]")
    ] = None,
    engine_arg: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An engine argument for vLLM. Repeat for several.")
    ] = None,
) -> None:
    """Check and time a GPU in ten minutes, offline and with random weights.

    It exits with 1 if a part fails, if logits are wrong, or if a kernel fails its start-up check.

    \b
    Example:
      fanshot gpu-check --out gpu-check.json
    """

    find_factory("hf")  # Says what to install if torch is missing.
    import torch

    from ..backends.hf.models.llama import FAMILIES
    from ..benchmarks.speed import gpu_check as check
    from ..benchmarks.speed.shapes import SHAPES

    shapes = [name for name, settings in SHAPES.items() if settings["model_type"] in FAMILIES]
    if shape not in shapes:
        raise unknown("shape", shape, shapes)
    if strange := set(part or ()) - check.PART_SHARES.keys():
        raise unknown("part", min(strange), check.PART_SHARES)
    parts = [name for name in check.PART_SHARES if not part or name in part]
    if parts == ["launches"]:
        device = "cpu"
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise UsageError("PyTorch sees no GPU here; --part launches needs none, and --device cpu tries the rest.")
    engine_args = parse_engine_args(engine_arg or [])
    sizes = prefix_tokens, strings, string_tokens, max_tokens, repeats
    workload = check.Workload(shape, layers, *sizes, device, dtype, str(vllm) if vllm else None, engine_args)
    report = check.gpu_check(workload, parts, 60 * minutes, out)
    _show_report(report)
    show(f"All figures are in {out}.")
    if not report["correct"]:
        raise Exit(1)


def _show_report(report: Mapping[str, Any]) -> None:
    if hardware := (ours := report["parts"].get("hf", {})).get("hardware"):
        show(f"{report['workload']['shape']} shape, random weights, {ours['dtype']}, {hardware}", style="bold")
    table = Table("", "measured", "target", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in _rows(report):
        table.add_row(*map(Text, row))
    stdout.print(table)
    for name, figures in report["parts"].items():
        for warning in figures.get("warnings", ()):
            show(f"{name}: {warning}", style="yellow")
        if failure := figures.get("failure"):
            show(f"The part {name} FAILED. {failure} {figures['log'].strip().rpartition(chr(10))[2]}", style="red")
        if reason := figures.get("skipped"):
            show(f"The part {name} was skipped: {reason}")


def _rows(report: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    parts = report["parts"]
    for name, errors in parts.get("correctness", {}).get("models", {}).items():
        measured = f"{errors['logit_error']:.2g}" if errors["correct"] else f"{errors['logit_error']:.2g}, WRONG"
        yield f"Logit error: {name}", measured, f"at most {errors['logit_tolerance']:.2g}"
    timed = {"The floor": parts.get("hf", {}).get("floor_seconds")}
    timed |= {name: parts.get(part, {}).get("seconds") for name, part in _SYSTEMS.items()}
    for system, seconds in timed.items():
        if seconds:
            yield f"{system}, immediate; reasoning", "{immediate:.2f} s; {reasoning:.2f} s".format(**seconds), ""
    for ratio in report["ratios"]:
        targets = (f"{bound.replace('_', ' ')} {ratio[bound]:g}×" for bound in ("at_most", "at_least") if ratio[bound])
        yield ratio["name"], f"{ratio['value']:.2f}×", next(targets, "")
    for kind, name, target in (("fused", "A decode step", "400; 1 GB"), ("unfused", "Without Triton", "")):
        if count := parts.get("launches", {}).get(kind):
            yield (
                f"{name}: launches; avoidable traffic",
                f"{count['launches']}; {count['avoidable_bytes'] / 1e9:.2f} GB",
                target,
            )
