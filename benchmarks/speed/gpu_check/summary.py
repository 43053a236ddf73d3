"""Turns the report of `fanshot gpu-check` into lines for the terminal."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from ....engine.report.terminal import Line, warning
from ....engine.wording import printable
from .ratios import seconds_of
from .workloads import LONG_PROMPTS, ONE_TOKEN, RAGGED, SHORT_PROMPTS, Figures

_Parts = Mapping[str, Figures]
_Row = list[str]
_WORKLOADS = (SHORT_PROMPTS, LONG_PROMPTS, ONE_TOKEN, RAGGED)


def summary_lines(report: Mapping[str, Any]) -> Iterator[Line]:
    """Yield tables of the figures beside their targets, and then whatever went wrong."""
    parts = report["parts"]
    hf = parts.get("hf", {})
    if hf.get("hardware"):
        yield Text(
            printable(f"{report['setup']['shape']} shape, random weights, {hf['dtype']}, {hf['hardware']}"), "bold"
        )

    yield from _table(["Check", "measured", "target"], _check_rows(parts))
    yield from _table(["Seconds", *_WORKLOADS], _time_rows(parts))
    yield from _table(["Ratio (target)", *_WORKLOADS], _ratio_rows(report["ratios"]))
    yield from _table(["A layer's attention, ms", "prefill", "decode", "first prefill"], _attention_rows(parts))
    yield from _table(
        ["The host's decode steps", "replayed (≥ 80%)", "ms a step (≤ 2)", "sequences"], _host_rows(parts)
    )
    yield from _table(["A decode step", "launches", "avoidable traffic"], _launch_rows(parts))

    for name, figures in parts.items():
        yield from _problem_lines(name, figures)


def _table(headings: _Row, rows: Iterable[_Row]) -> Iterator[Table]:
    """Yield a table, unless it would have no rows."""
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    if table.row_count:
        yield table


def _check_rows(parts: _Parts) -> Iterator[_Row]:
    plug_in = parts.get("plug-in", {})
    if "largest_error" in plug_in:
        yield ["The plug-in's error, without vLLM", _judged(f"{plug_in['largest_error']:.2g}", plug_in["correct"])]

    correctness = parts.get("correctness", {})
    for name, figures in correctness.get("models", {}).items():
        measured = _judged(f"{figures['logit_error']:.2g}", figures["correct"])
        yield [f"Logit error: {name}", measured, f"at most {figures['logit_tolerance']:.2g}"]
    if "sampler_agrees" in correctness:
        yield ["Sampled tokens, beside the CPU's", _sameness(correctness["sampler_agrees"])]

    replicas = parts.get("replicas", {})
    if "devices" in replicas:
        yield [f"Texts on {replicas['devices']}, beside one device's", _sameness(replicas["correct"])]
    for name in ("vllm", "stock-vllm"):
        figures = parts.get(name, {})
        if "prefix_sharing" in figures:
            yield [f"Prefix sharing in the part {name}", _judged(figures["prefix_sharing"], figures["correct"])]


def _judged(measured: str, is_correct: bool) -> str:
    if is_correct:
        return measured
    return f"{measured}, WRONG"


def _sameness(is_same: bool) -> str:
    if is_same:
        return "the same"
    return _judged("different", is_correct=False)


def _time_rows(parts: _Parts) -> Iterator[_Row]:
    seconds_by_system = {
        "vllm:": seconds_of(parts, "vllm"),
        "Stock vllm:": seconds_of(parts, "stock-vllm"),
        "LLM.generate": seconds_of(parts, "generate"),
        "hf:": seconds_of(parts, "hf"),
        "hf:, first turn": parts.get("hf", {}).get("first_seconds"),
        "hf:, unshared": seconds_of(parts, "unshared"),
        "The floor": parts.get("hf", {}).get("floor_seconds"),
    }
    for system, seconds in seconds_by_system.items():
        if seconds:
            yield [system, *_cells(seconds, _WORKLOADS)]


def _cells(values: Mapping[str, float], names: Iterable[str]) -> list[str]:
    """Return the named values as text, with an empty cell for each that was not measured."""
    texts = {name: f"{value:.2f}" for name, value in values.items()}
    return [texts.get(name, "") for name in names]


def _ratio_rows(ratios: Iterable[Mapping[str, Any]]) -> Iterator[_Row]:
    cells_by_name: dict[str, dict[str, str]] = {}
    for ratio in ratios:
        cell = f"{ratio['value']:.2f}×"
        if ratio["at_most"]:
            cell += f" (≤ {ratio['at_most']:g})"
        elif ratio["at_least"]:
            cell += f" (≥ {ratio['at_least']:g})"
        cells = cells_by_name.setdefault(ratio["name"], dict.fromkeys(_WORKLOADS, ""))
        cells[ratio["workload"]] = cell

    for name, cells in cells_by_name.items():
        yield [name, *cells.values()]


def _attention_rows(parts: _Parts) -> Iterator[_Row]:
    for name, figures in parts.get("attention", {}).get("kernels", {}).items():
        yield [name, *_cells(figures, ["prefill_ms", "decode_ms", "first_prefill_ms"])]


def _host_rows(parts: _Parts) -> Iterator[_Row]:
    for name, steps in parts.get("host", {}).get("workloads", {}).items():
        yield [name, f"{steps['replayed_share']:.0%}", f"{steps['decode_ms']:.2f}", f"{steps['mean_batch']:.0f}"]


def _launch_rows(parts: _Parts) -> Iterator[_Row]:
    counts = parts.get("launches", {})
    if "fused" not in counts:
        return
    fused = counts["fused"]
    unfused = counts["unfused"]
    yield ["With Triton", f"{fused['launches']} (≤ 400)", f"{fused['avoidable_bytes'] / 1e9:.2f} GB (≤ 1)"]
    yield ["Without", str(unfused["launches"]), f"{unfused['avoidable_bytes'] / 1e9:.2f} GB"]


def _problem_lines(name: str, figures: Figures) -> Iterator[Line]:
    """Yield a part's warnings, and why it failed or gave less than it could."""
    for message in figures.get("warnings", ()):
        yield warning(f"{name}: {message}")
    if figures.get("failure"):
        last_log_line = figures.get("log", "").strip().split("\n")[-1]
        yield Text(printable(f"The part {name} FAILED. {figures['failure']} {last_log_line}"), "red")
    if figures.get("unfinished"):
        yield warning(f"The time ran out for the part {name}; run it with --part {name}.")
    if figures.get("skipped"):
        yield f"The part {name} was skipped: {figures['skipped']}"
