"""The options of `make bench-all`, and its table of ratios."""

import asyncio
import math
import sys
from enum import StrEnum
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import typer

from ..timing import Timing
from .cases import CASES
from .measuring import Bench, Case, Outcome

_HEADER = "| Case | Input | fanshot | Yardstick | Its time | Ratio | Peak memory |\n|---|--:|--:|---|--:|--:|--:|"


class Size(StrEnum):
    SMALL = "small"
    LARGE = "large"
    BOTH = "both"


def main(
    patterns: Annotated[list[str] | None, typer.Argument(help="Cases, such as status or 'py-*'.")] = None,
    size: Annotated[Size, typer.Option(help="The inputs to use.")] = Size.BOTH,
    repeats: Annotated[int, typer.Option(min=1, help="The number of timed rounds; the median counts.")] = 3,
    cpu: Annotated[bool, typer.Option("--cpu", help="Count the CPU's time, for a busy machine.")] = False,
    vllm: Annotated[Path | None, typer.Option(help="The Python of an environment with vLLM and fanshot.")] = None,
) -> None:
    """Time what a user waits for beside plain yardsticks, and print the worst ratio first.

    It exits with 1 if fanshot's side of a case fails.
    """
    bench = Bench(repeats, cpu, vllm)
    outcomes = []
    for case in _chosen_cases(patterns or ["*"]):
        for count in _counts(case, size):
            print(f"Timing {case.name}, at size {count:,}.", file=sys.stderr)
            outcomes.append(asyncio.run(bench.measure(case, count)))

    outcomes.sort(key=lambda outcome: outcome.ratio or -math.inf, reverse=True)
    print(_HEADER)
    for outcome in outcomes:
        print(_table_row(outcome))
    for outcome in outcomes:
        _print_notes(outcome)
    if any(outcome.fanshot.failure for outcome in outcomes):
        raise typer.Exit(1)


def _chosen_cases(patterns: list[str]) -> list[Case]:
    chosen: dict[str, Case] = {}
    for pattern in patterns:
        matching = {case.name: case for case in CASES if fnmatch(case.name, pattern)}
        if not matching:
            names = ", ".join(case.name for case in CASES)
            raise typer.BadParameter(f"No case is named like {pattern!r}. The cases are {names}.")
        chosen |= matching
    return list(chosen.values())


def _counts(case: Case, size: Size) -> list[int]:
    """Return the sizes at which to time a case, each once."""
    if size == Size.SMALL:
        return [case.workload.small]
    if size == Size.LARGE:
        return [case.workload.large]
    return sorted({case.workload.small, case.workload.large})


def _table_row(outcome: Outcome) -> str:
    case = outcome.case
    input_text = ""
    if case.workload.unit:
        input_text = f"{outcome.size:,} {case.workload.unit}"
    ratio_text = ""
    if outcome.ratio:
        ratio_text = f"{outcome.ratio:.2f}×"
    memory_text = ""
    if outcome.fanshot.peak_bytes and outcome.fanshot.seconds and outcome.fanshot.median_seconds > 1:
        memory_text = f"{outcome.fanshot.peak_bytes / 1e9:.2f} GB"  # Polling would miss a shorter process's peak.

    times = [_time_text(outcome.fanshot), case.yardstick.name, _time_text(outcome.yardstick)]
    return f"| {' | '.join([case.name, input_text, *times, ratio_text, memory_text])} |"


def _time_text(timing: Timing) -> str:
    if timing.failure:
        return "Not timed"
    return f"{timing.median_seconds:.3g} s"


def _print_notes(outcome: Outcome) -> None:
    place = f"{outcome.case.name}, at size {outcome.size:,}"
    if outcome.product_bytes is not None:
        print(f"\n{place}: {outcome.case.product} has {outcome.product_bytes / 1e6:.2f} MB.")
    for timing in (outcome.fanshot, outcome.yardstick):
        if timing.failure:
            print(f"\n{place}: {timing.system} was not timed. {timing.failure}")


if __name__ == "__main__":
    typer.run(main)
