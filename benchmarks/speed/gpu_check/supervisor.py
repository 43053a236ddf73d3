"""Runs the parts of `fanshot gpu-check` within their time, and writes the report.

Each part runs in a process of its own, so that one which crashes or hangs loses no other.
"""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil

from .ratios import ratios_of
from .workloads import Figures, Setup

log = logging.getLogger(__name__)


class Part(NamedTuple):
    function: str
    """Its module in this package, and its function there."""
    max_share: float
    """The share of all the time after which it is stopped, so that one which hangs leaves time for the next."""
    needs_vllm: bool = False
    needs_gpu: bool = True


PARTS = {
    "plug-in": Part("probes:plug_in_part", 0.15),
    "correctness": Part("checks:correctness_part", 0.3),
    "vllm": Part("timings:vllm_part", 0.4, needs_vllm=True),
    "generate": Part("timings:generate_part", 0.35, needs_vllm=True),
    "hf": Part("timings:hf_part", 0.35),
    "stock-vllm": Part("timings:stock_vllm_part", 0.35, needs_vllm=True),
    "attention": Part("probes:attention_part", 0.15),
    "host": Part("probes:host_part", 0.15, needs_gpu=False),
    "replicas": Part("checks:replicas_part", 0.25),
    "unshared": Part("timings:unshared_part", 0.3),
    "launches": Part("probes:launches_part", 0.15, needs_gpu=False),
}
"""The parts in the order in which they run. The most valuable come first, because the time may not reach to all."""
_KEPT_LOG_CHARACTERS = 4000


def run_parts(setup: Setup, names: Sequence[str], seconds: float, out: Path) -> dict[str, Any]:
    """Run the parts in turn, and return the report.

    Args:
        setup: What to run.
        names: Names from `PARTS`.
        seconds: The time for all of them together.
        out: The file for the report. It is written again after every part.
    """
    deadline = time.monotonic() + seconds
    parts: dict[str, Figures] = {}
    report: dict[str, Any] = {"setup": asdict(setup), "versions": _installed_versions(), "parts": parts}
    out.write_text(json.dumps(report))  # If the path cannot be written, that shows before any time is spent.

    has_vllm = bool(setup.vllm_python or find_spec("vllm"))
    runnable = [name for name in names if has_vllm or not PARTS[name].needs_vllm]
    for name in names:
        seconds_left = deadline - time.monotonic()
        if name not in runnable:
            parts[name] = {"skipped": "vLLM is not installed."}
        elif seconds_left <= 0:
            parts[name] = {"unfinished": True}
        else:
            later_shares = sum(PARTS[later].max_share for later in runnable[runnable.index(name) + 1 :])
            own_seconds = max(PARTS[name].max_share * seconds, seconds_left - later_shares * seconds)
            parts[name] = _run_part(name, setup, own_seconds, seconds_left)

        report["ratios"] = [asdict(ratio) for ratio in ratios_of(parts)]
        report["correct"] = all(map(_has_passed, parts.values()))
        report["finished"] = not any(figures.get("unfinished") for figures in parts.values())
        out.write_text(json.dumps(report, indent=2))
    return report


def _run_part(name: str, setup: Setup, own_seconds: float, seconds_left: float) -> Figures:
    """Run one part in a new process, and return the figures that it gave and what went wrong, if anything did.

    A part that outlasts its own time has failed. One that the end of all the time cuts short is only unfinished.
    """
    log.info("Running the part %s.", name)
    start = time.monotonic()
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    with TemporaryDirectory() as scratch, Path(scratch, "log").open("w+", errors="replace") as output:
        figures_file = Path(scratch, "figures.json")
        figures_file.write_text("{}")
        command = [sys.executable, "-P", "-m", f"{__package__}.part_process"]
        command += [name, json.dumps(asdict(setup)), str(figures_file)]
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=environment)
        exit_code = _wait_for(process, min(own_seconds, seconds_left))

        figures: Figures = json.loads(figures_file.read_text())
        if exit_code != 0:
            output.seek(0)
            figures["log"] = output.read()[-_KEPT_LOG_CHARACTERS:]

    if exit_code is None and own_seconds >= seconds_left:
        figures["unfinished"] = True
    elif exit_code is None:
        figures["failure"] = f"It was stopped after {own_seconds:.0f} s."
    elif exit_code:
        figures["failure"] = f"It exited with {exit_code}."
    figures["part_seconds"] = time.monotonic() - start
    return figures


def _wait_for(process: psutil.Process, seconds: float) -> int | None:
    """Wait until a process ends, and return its exit code. If its time is up first, kill it and return None."""
    try:
        return process.wait(seconds)
    except psutil.TimeoutExpired:
        return None
    finally:
        _kill_with_children(process)


def _kill_with_children(process: psutil.Process) -> None:
    """Kill a process and its children, which would otherwise keep the GPU from the next part."""
    with suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def _has_passed(figures: Figures) -> bool:
    """Return whether a part had no wrong result, failure or warning. Missing a target for speed is no failure."""
    return figures.get("correct", True) and not figures.get("failure") and not figures.get("warnings")


def _installed_versions() -> dict[str, str]:
    versions = {}
    for package in ("fanshot", "torch", "transformers", "triton", "vllm"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
