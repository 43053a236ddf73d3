"""`fanshot gpu-check`: runs each part apart, so that one that crashes or hangs loses no other, and sets the targets."""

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
from typing import Any, NamedTuple

import psutil

log = logging.getLogger(__name__)

PART_SHARES = {"correctness": 0.25, "hf": 0.3, "unshared": 0.4, "launches": 0.2, "vllm": 1.0}
"""In order, each with the share of the time left that it may take."""
_LOG_CHARS = 2000


@dataclass(frozen=True)
class Workload:
    shape: str
    layers: int | None
    prefix_tokens: int
    strings: int
    string_tokens: int
    max_tokens: int
    repeats: int
    device: str | None
    dtype: str
    vllm_python: str | None
    engine_args: dict[str, Any] = field(default_factory=dict)


class Ratio(NamedTuple):
    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None
    """The targets are for the default workload on an H100."""


def gpu_check(workload: Workload, parts: Sequence[str], seconds: float, out: Path) -> dict[str, Any]:
    """The report, which is written to `out` after every part."""
    deadline, figures = time.monotonic() + seconds, dict[str, dict[str, Any]]()
    report: dict[str, Any] = {"workload": asdict(workload), "versions": _versions(), "parts": figures}
    out.write_text(json.dumps(report))  # A path that cannot be written shows now.
    for name in parts:
        log.info("Running the part %s.", name)
        share = 1.0 if name == parts[-1] else PART_SHARES[name]
        figures[name] = _run_part(name, workload, share * (deadline - time.monotonic()))
        report["ratios"] = [ratio._asdict() for ratio in _ratios(figures)]
        report["correct"] = all(map(_has_passed, figures.values()))
        out.write_text(json.dumps(report, indent=2))
    return report


def _run_part(name: str, workload: Workload, seconds: float) -> dict[str, Any]:
    began, offline = time.monotonic(), os.environ | {"HF_HUB_OFFLINE": "1"}
    with TemporaryDirectory() as scratch, Path(scratch, "log").open("w+", errors="replace") as output:
        result = Path(scratch, "figures.json")
        command = [sys.executable, "-m", f"{__package__}.gpu_parts", name, json.dumps(asdict(workload)), str(result)]
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=offline)
        try:
            failure = f"It exited with {code}." if (code := process.wait(max(0, seconds))) else None
        except psutil.TimeoutExpired:
            failure = f"It was stopped after {seconds:.0f} s."
        finally:
            _kill(process)
        output.seek(0)
        figures = (
            {"failure": failure, "log": output.read()[-_LOG_CHARS:]} if failure else json.loads(result.read_text())
        )
    return {**figures, "part_seconds": time.monotonic() - began}


def _kill(process: psutil.Process) -> None:
    """With its children, which would keep the GPU from the next part."""
    with suppress(psutil.NoSuchProcess):
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def _has_passed(figures: Mapping[str, Any]) -> bool:
    return figures.get("correct", True) and not figures.get("failure") and not figures.get("warnings")


def _ratios(figures: Mapping[str, Mapping[str, Any]]) -> list[Ratio]:
    ours, unshared, vllm = (figures.get(name, {}).get("seconds", {}) for name in ("hf", "unshared", "vllm"))
    if not ours:
        return []
    floor = figures["hf"]["floor_seconds"]
    ratios = [
        Ratio("Immediate: hf: over the floor", ours["immediate"] / floor["immediate"], at_most=1.6),
        Ratio("Reasoning: hf: over the floor", ours["reasoning"] / floor["reasoning"], at_most=2.0),
    ]
    if unshared and _decode_seconds(ours) > 0:
        ratios.append(
            Ratio("Decoding: unshared over hf:", _decode_seconds(unshared) / _decode_seconds(ours), at_least=3)
        )
    return ratios + [Ratio(f"{name.title()}: vLLM over hf:", vllm[name] / ours[name]) for name in vllm]


def _decode_seconds(seconds: Mapping[str, float]) -> float:
    return seconds["reasoning"] - seconds["immediate"]


def _versions() -> dict[str, str]:
    versions = {}
    for package in ("fanshot", "torch", "transformers", "triton", "vllm"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
