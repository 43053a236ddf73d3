"""A benchmark's report, for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table

from ...engine.wording import counted
from ..terminal import show, stdout


def show_report(report: Mapping[str, Any]) -> None:
    show(f"{report['model']}, {report['dtype']}, {report['hardware']}", style="bold")
    for race in report.get("races", ()):
        show(f"{race['name']}: {race['count']:,}")
        _show_timings(race["timings"])
        if not race["agree"]:
            show("The two DISAGREE.", style="red")
    if "races" not in report:
        _show_contest(report)


def _show_contest(report: Mapping[str, Any]) -> None:
    show(
        f"{counted(report['prompts'], 'prompt')}: {report['prompt_tokens']:,} tokens in, "
        f"{report['computed_prompt_tokens']:,} of them computed; {report['output_tokens']:,} out"
    )
    _show_timings(report["timings"])
    show(
        f"The floor is {report['floor_seconds']:.2f} s, at {report['rates']['flops'] / 1e9:,.0f} GFLOP/s and "
        f"{report['rates']['bytes'] / 1e9:,.0f} GB/s. fanshot takes {report['times_floor']:.2f}× that."
    )
    show(
        f"Logits {'agree' if report['correct'] else 'DISAGREE'} with plain transformers in float32: "
        f"off by {report['logit_error']:.2g}, where {report['logit_tolerance']:.2g} is allowed.",
        style=None if report["correct"] else "red",
    )
    if report["dtype"] != "float32":
        show(f"Plain transformers in {report['dtype']} is off by {report['plain_logit_error']:.2g}.")
    show(f"Texts equal the fastest peer's for {report['equal_outputs']} of {counted(report['prompts'], 'prompt')}.")


def _show_timings(timings: Sequence[Mapping[str, Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("system")
    for heading in ("seconds", "spread", "× fanshot", "a second" if "per_second" in timings[0] else "peak GiB"):
        table.add_column(heading, justify="right", no_wrap=True)
    for timing in (timing for timing in timings if timing["seconds"]):
        seconds, scaled = timing["seconds"], timing["scaled_from_prompts"]
        spread = f"scaled from {scaled}" if scaled else f"{min(seconds):.2f}-{max(seconds):.2f}"
        last = timing.get("per_second") or (timing["peak_bytes"] or 0) / (1 << 30)
        figures = f"{timing['median_seconds']:.2f}", spread, f"{timing['times_fanshot']:.2f}", f"{last:,.1f}"
        table.add_row(timing["system"], *figures)
    stdout.print(table)
    for timing in (timing for timing in timings if timing["failure"]):
        show(f"{timing['system']} did not run: {timing['failure']}", style="yellow")
