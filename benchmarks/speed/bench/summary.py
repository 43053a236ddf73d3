"""Turns the report of `fanshot bench` into lines for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from ....engine.report.terminal import Line, warning
from ....engine.wording import counted, printable

_GIB = 1 << 30


def summary_lines(report: Mapping[str, Any]) -> Iterator[Line]:
    """Yield the summary of any part's report."""
    yield Text(printable(f"{report['model']}, {report['dtype']}, {report['hardware']}"), "bold")
    if "races" not in report:
        yield from _contest_lines(report)
        return

    for race in report["races"]:
        yield f"{race['name']}: {race['count']:,}"
        yield from _timing_lines(race["timings"])
        if not race["agree"]:
            yield Text("The two DISAGREE.", "red")


def _contest_lines(report: Mapping[str, Any]) -> Iterator[Line]:
    prompts = counted(report["prompts"], "prompt")
    yield (
        f"{prompts}: {report['prompt_tokens']:,} tokens in, "
        f"{report['computed_prompt_tokens']:,} of them computed; {report['output_tokens']:,} out"
    )
    yield from _timing_lines(report["timings"])
    yield f"Prefix sharing: {report['prefix_sharing']}"

    if report["floor_seconds"]:
        rates = report["rates"]
        yield (
            f"The floor is {report['floor_seconds']:.2f} s, at {rates['flops'] / 1e9:,.0f} GFLOP/s and "
            f"{rates['bytes'] / 1e9:,.0f} GB/s. fanshot takes {report['times_floor']:.2f}× that."
        )

    error = f"off by {report['logit_error']:.2g}, where {report['logit_tolerance']:.2g} is allowed"
    if report["correct"]:
        yield f"Logits agree with plain transformers in float32: {error}."
    else:
        yield Text(f"Logits DISAGREE with plain transformers in float32: {error}.", "red")
    if report["dtype"] != "float32":
        yield f"Plain transformers in {report['dtype']} is off by {report['plain_logit_error']:.2g}."

    if report["equal_outputs"] is not None:
        yield f"Texts equal the fastest peer's for {report['equal_outputs']} of {prompts}."


def _timing_lines(timings: Sequence[Mapping[str, Any]]) -> Iterator[Line]:
    """Yield a table of the systems that ran, and a warning for each one that did not."""
    last_heading = "peak GiB"
    if "per_second" in timings[0]:
        last_heading = "a second"

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("system")
    for heading in ("seconds", "spread", "× fanshot", last_heading):
        table.add_column(heading, justify="right", no_wrap=True)
    for timing in timings:
        if timing["seconds"]:
            table.add_row(*_timing_cells(timing))
    yield table

    for timing in timings:
        if timing["failure"]:
            yield warning(f"{timing['system']} did not run: {timing['failure']}")


def _timing_cells(timing: Mapping[str, Any]) -> list[str]:
    if timing["scaled_from_prompts"]:
        spread = f"scaled from {timing['scaled_from_prompts']}"
    else:
        spread = f"{min(timing['seconds']):.2f}-{max(timing['seconds']):.2f}"

    if "per_second" in timing:
        rate_or_memory = timing["per_second"]
    else:
        rate_or_memory = (timing["peak_bytes"] or 0) / _GIB

    return [
        timing["system"],
        f"{timing['median_seconds']:.2f}",
        spread,
        f"{timing['times_fanshot']:.2f}",
        f"{rate_or_memory:,.1f}",
    ]
