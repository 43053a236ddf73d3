"""`fanshot bench`, and its report in the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from rich import box
from rich.table import Table
from typer import Exit, Option

from ..backends.vllm.options import parse_engine_args
from ..engine.errors import unknown
from ..engine.loading.registry import find_factory
from ..engine.threads import run_to_end
from ..engine.wording import counted
from .options import Json
from .terminal import show, show_json, stdout, stdout_reserved


def bench(
    part: Annotated[
        str,
        Option(metavar="NAME", help="model: hf: and its peers. vllm: vllm: and LLM.generate. host: all but the model."),
    ] = "model",
    model: Annotated[
        str | None, Option(metavar="NAME", help="A hub name or folder. [default: SmolLM2-135M-Instruct]")
    ] = None,
    shape: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Instead, random weights and no download: SmolLM2-135M, Qwen2.5-7B, Gemma-3-1B, Phi-4-mini, "
            "Qwen3-30B-A3B, Qwen3.5-0.8B.",
        ),
    ] = None,
    layers: Annotated[int | None, Option(min=1, metavar="N", help="Only so many layers of that shape.")] = None,
    language: Annotated[str, Option(metavar="NAME", help="The FLaRe language of the prompts.")] = "first",
    encoding: Annotated[str, Option(metavar="NAME", help="one-many-5 gives the longest prefix.")] = "one-one",
    shots: Annotated[int, Option(min=1, metavar="N", help="Examples in the prefix.")] = 100,
    tests: Annotated[int, Option(min=1, metavar="N", help="Prompts.")] = 24,
    max_tokens: Annotated[int, Option(min=1, metavar="N", help="Above 1, the reasoning prompt is used.")] = 1,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="Data in FLaRe's layout, or `published`. [default: generate it]")
    ] = None,
    repeats: Annotated[int, Option(min=1, metavar="N", help="Timed rounds; the median counts.")] = 3,
    dtype: Annotated[str, Option(metavar="TYPE", help="float32, bfloat16 or float16.")] = "auto",
    device: Annotated[str | None, Option(metavar="NAME", help="cpu, cuda... [default: cuda if present]")] = None,
    vllm: Annotated[
        Path | None, Option(metavar="PYTHON", help="The Python of an environment with vLLM and fanshot.")
    ] = None,
    engine_arg: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An engine argument for that vLLM. Repeat for several.")
    ] = None,
    cuda_graphs: Annotated[
        bool | None, Option(help="Replay decoding steps as CUDA graphs. [default: on]", show_default=False)
    ] = None,
    json: Json = False,
) -> None:
    """Time fanshot beside its peers and the machine's floor.

    It also checks the answers, and exits with 1 if they differ by more than rounding explains.

    \b
    Example:
      fanshot bench --shape Qwen2.5-7B --encoding one-many-5 --max-tokens 16
    """

    find_factory("hf")  # Says what to install if torch is missing.
    from ..benchmarks.flare.study import Sweep
    from ..benchmarks.flare.task import data_folder
    from ..benchmarks.speed.parts import PARTS
    from ..benchmarks.speed.setup import Subject

    if part not in PARTS:
        raise unknown("part", part, PARTS)
    sweep = Sweep(
        languages=[language],
        encodings=[encoding],
        prompts=["immediate" if max_tokens == 1 else "reasoning"],
        shots=shots,
        tests=tests,
        data=data and data_folder(data),
        settings={"max_tokens": max_tokens, "temperature": 0},
    )
    options = {"dtype": dtype, "device": device, "cuda_graphs": cuda_graphs is not False}
    engine_args = parse_engine_args(engine_arg or [])
    with TemporaryDirectory() as scratch, stdout_reserved():
        subject = Subject(model, shape, layers, options, vllm, engine_args, Path(scratch))
        report = run_to_end(PARTS[part](subject, sweep, repeats))
    (show_json if json else _show_report)(report)
    if not report["correct"]:
        raise Exit(1)


def _show_report(report: Mapping[str, Any]) -> None:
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
    show(f"Prefix sharing: {report['prefix_sharing']}")
    if report["floor_seconds"]:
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
    if report["equal_outputs"] is not None:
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
