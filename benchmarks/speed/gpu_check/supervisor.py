"""Runs the parts of `fanshot gpu-check`, and compares their times with the targets.

Each part runs in a process of its own, so that one which crashes or hangs loses no other.
"""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

log = logging.getLogger(__name__)

Figures = dict[str, Any]
"""What one part measured, as JSON."""

PART_SHARES = {"correctness": 0.25, "hf": 0.3, "unshared": 0.4, "launches": 0.2, "vllm": 1.0}
"""The parts in the order in which they run, each with the share of the remaining time that it may take."""
_KEPT_LOG_CHARACTERS = 2000


@dataclass(frozen=True)
class Workload:
    """The model and the prompts that every part uses. Each prompt is the shared prefix and a string of its own."""

    shape: str
    layers: int | None
    prefix_tokens: int
    strings: int
    """The number of prompts."""
    string_tokens: int
    """The length of each prompt after the prefix."""
    max_tokens: int
    """The length of a reasoning reply. An immediate reply is one token."""
    repeats: int
    device: str | None
    dtype: str
    vllm_python: str | None
    engine_args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Ratio:
    """One time divided by another. Its target, if it has one, is for the default workload on an H100."""

    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None


def run_parts(workload: Workload, parts: Sequence[str], seconds: float, out: Path) -> dict[str, Any]:
    """Run the parts in turn, and return the report.

    Args:
        workload: What to run.
        parts: Names from `PART_SHARES`. The last one may take all the time that is left.
        seconds: The time for all of them together.
        out: The file for the report. It is written again after every part.
    """
    deadline = time.monotonic() + seconds
    figures: dict[str, Figures] = {}
    report: dict[str, Any] = {"workload": asdict(workload), "versions": _installed_versions(), "parts": figures}
    out.write_text(json.dumps(report))  # If the path cannot be written, that shows before any time is spent.

    for name in parts:
        log.info("Running the part %s.", name)
        allowed_seconds = deadline - time.monotonic()
        if name != parts[-1]:
            allowed_seconds *= PART_SHARES[name]
        figures[name] = _run_part(name, workload, allowed_seconds)

        report["ratios"] = [asdict(ratio) for ratio in _ratios(figures)]
        report["correct"] = all(map(_has_passed, figures.values()))
        out.write_text(json.dumps(report, indent=2))
    return report


def _run_part(name: str, workload: Workload, allowed_seconds: float) -> Figures:
    """Run one part in a new process. Return its figures, or else why it failed and the end of its log."""
    start = time.monotonic()
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    with TemporaryDirectory() as scratch, Path(scratch, "log").open("w+", errors="replace") as output:
        figures_file = Path(scratch, "figures.json")
        command = [sys.executable, "-m", f"{__package__}.parts", name, json.dumps(asdict(workload)), str(figures_file)]
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=environment)
        failure = _wait_for(process, allowed_seconds)

        figures: Figures
        if failure:
            output.seek(0)
            figures = {"failure": failure, "log": output.read()[-_KEPT_LOG_CHARACTERS:]}
        else:
            figures = json.loads(figures_file.read_text())

    figures["part_seconds"] = time.monotonic() - start
    return figures


def _wait_for(process: psutil.Process, allowed_seconds: float) -> str | None:
    """Wait until a process ends or its time is up. Return what went wrong, or None if it succeeded."""
    try:
        exit_code = process.wait(max(0, allowed_seconds))
    except psutil.TimeoutExpired:
        return f"It was stopped after {allowed_seconds:.0f} s."
    finally:
        _kill_with_children(process)

    if exit_code:
        return f"It exited with {exit_code}."
    return None


def _kill_with_children(process: psutil.Process) -> None:
    """Kill a process and its children, which would otherwise keep the GPU from the next part."""
    with suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def _has_passed(figures: Figures) -> bool:
    """Return whether a part ended, with the right logits and no warning. Missing a target for speed is no failure."""
    return figures.get("correct", True) and not figures.get("failure") and not figures.get("warnings")


def _ratios(figures: Mapping[str, Figures]) -> list[Ratio]:
    """Return the ratios for which the parts so far have given both times."""
    hf = reply_seconds(figures, "hf")
    if not hf:
        return []

    floor = figures["hf"]["floor_seconds"]
    ratios = [
        Ratio("Immediate: hf: over the floor", hf["immediate"] / floor["immediate"], at_most=1.6),
        Ratio("Reasoning: hf: over the floor", hf["reasoning"] / floor["reasoning"], at_most=2.0),
    ]

    unshared = reply_seconds(figures, "unshared")
    if unshared and _decode_seconds(hf) > 0:
        ratios.append(Ratio("Decoding: unshared over hf:", _decode_seconds(unshared) / _decode_seconds(hf), at_least=3))

    for kind, seconds in reply_seconds(figures, "vllm").items():
        ratios.append(Ratio(f"{kind.title()}: vLLM over hf:", seconds / hf[kind]))
    return ratios


def reply_seconds(figures: Mapping[str, Figures], part: str) -> dict[str, float]:
    """Return a part's times for "immediate" and "reasoning" replies, or nothing if it has not given them."""
    seconds: dict[str, float] = figures.get(part, {}).get("seconds", {})
    return seconds


def _decode_seconds(seconds: Mapping[str, float]) -> float:
    """Return the time of decoding alone. Both kinds of reply take the same time for the prompts."""
    return seconds["reasoning"] - seconds["immediate"]


def _installed_versions() -> dict[str, str]:
    versions = {}
    for package in ("fanshot", "torch", "transformers", "triton", "vllm"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
