"""Turns the report of `fanshot gpu-check` into lines for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from ....engine.report.terminal import Line, warning
from ....engine.wording import printable
from .supervisor import Figures, reply_seconds


class _Row(NamedTuple):
    name: str
    measured: str
    target: str = ""


def summary_lines(report: Mapping[str, Any]) -> Iterator[Line]:
    """Yield a table of the figures beside their targets, and then whatever went wrong."""
    parts = report["parts"]
    hf = parts.get("hf", {})
    if hf.get("hardware"):
        heading = f"{report['workload']['shape']} shape, random weights, {hf['dtype']}, {hf['hardware']}"
        yield Text(printable(heading), "bold")

    rows = [*_logit_rows(parts), *_time_rows(parts), *map(_ratio_row, report["ratios"]), *_launch_rows(parts)]
    table = Table("", "measured", "target", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    yield table

    for name, figures in parts.items():
        yield from _problem_lines(name, figures)


def _logit_rows(parts: Mapping[str, Figures]) -> Iterator[_Row]:
    models = parts.get("correctness", {}).get("models", {})
    for name, figures in models.items():
        measured = f"{figures['logit_error']:.2g}"
        if not figures["correct"]:
            measured += ", WRONG"
        yield _Row(f"Logit error: {name}", measured, f"at most {figures['logit_tolerance']:.2g}")


def _time_rows(parts: Mapping[str, Figures]) -> Iterator[_Row]:
    seconds_by_system = {
        "The floor": parts.get("hf", {}).get("floor_seconds"),
        "hf:": reply_seconds(parts, "hf"),
        "Unshared": reply_seconds(parts, "unshared"),
        "vLLM": reply_seconds(parts, "vllm"),
    }
    for system, seconds in seconds_by_system.items():
        if seconds:
            yield _Row(f"{system}, immediate; reasoning", f"{seconds['immediate']:.2f} s; {seconds['reasoning']:.2f} s")


def _ratio_row(ratio: Mapping[str, Any]) -> _Row:
    target = ""
    if ratio["at_most"]:
        target = f"at most {ratio['at_most']:g}×"
    elif ratio["at_least"]:
        target = f"at least {ratio['at_least']:g}×"
    return _Row(ratio["name"], f"{ratio['value']:.2f}×", target)


def _launch_rows(parts: Mapping[str, Figures]) -> Iterator[_Row]:
    counts = parts.get("launches", {})
    if "fused" in counts:
        yield _launch_row("A decode step", counts["fused"], target="400; 1 GB")
        yield _launch_row("Without Triton", counts["unfused"])


def _launch_row(name: str, count: Mapping[str, int], target: str = "") -> _Row:
    measured = f"{count['launches']}; {count['avoidable_bytes'] / 1e9:.2f} GB"
    return _Row(f"{name}: launches; avoidable traffic", measured, target)


def _problem_lines(name: str, figures: Figures) -> Iterator[Line]:
    """Yield a part's warnings, and why it failed or was skipped."""
    for message in figures.get("warnings", ()):
        yield warning(f"{name}: {message}")
    if figures.get("failure"):
        last_log_line = figures["log"].strip().split("\n")[-1]
        yield Text(printable(f"The part {name} FAILED. {figures['failure']} {last_log_line}"), "red")
    if figures.get("skipped"):
        yield f"The part {name} was skipped: {figures['skipped']}"
