"""The command `fanshot bench`. Every start of the command line reads this file, so it imports heavy things late."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit

from ....engine.errors import unknown
from ....engine.loading.registry import find_factory
from ....engine.options import Flag, HelpGroup, Options
from ....engine.report.terminal import Line
from ....engine.threads import run_to_end
from ..options import Count, Dtype, EngineArgs, Layers
from ..shapes import SHAPES
from .summary import summary_lines

if TYPE_CHECKING:
    from ...flare.study import Sweep


class BenchOptions(Options):
    """The flags of `fanshot bench`."""

    part: Annotated[
        str,
        Flag(
            "What to time: model (hf: and its peers), vllm (vllm: and LLM.generate) or host (all but the model). "
            "[default: model]",
            "NAME",
        ),
    ] = "model"

    # The model
    model: Annotated[str | None, Flag("A hub name or folder. [default: SmolLM2-135M-Instruct]", "NAME")] = None
    shape: Annotated[str | None, Flag(f"Instead, random weights and no download: {', '.join(SHAPES)}.", "NAME")] = None
    layers: Layers = None

    # The workload
    language: Annotated[str, Flag("The FLaRe language of the prompts. [default: first]", "NAME")] = "first"
    encoding: Annotated[str, Flag("one-many-5 gives the longest prefix. [default: one-one]", "NAME")] = "one-one"
    shots: Annotated[Count, Flag("The number of examples in the prefix. [default: 100]", "N")] = 100
    tests: Annotated[Count, Flag("The number of prompts. [default: 24]", "N")] = 24
    max_tokens: Annotated[Count, Flag("A reply's length. Above 1, the reasoning prompt is used. [default: 1]", "N")] = 1
    data: Annotated[Path | None, Flag("Data in FLaRe's layout, or `published`. [default: generate it]", "DIR")] = None

    # How it is run
    repeats: Annotated[Count, Flag("The number of timed rounds; the median counts. [default: 3]", "N")] = 3
    dtype: Dtype = "auto"
    device: Annotated[str | None, Flag("cpu, cuda... [default: cuda if present]", "NAME")] = None
    vllm: Annotated[Path | None, Flag("The Python of an environment with vLLM and fanshot.", "PYTHON")] = None
    engine_args: EngineArgs = None
    openvino: Annotated[
        Path | None, Flag("The Python of an environment with OpenVINO GenAI and fanshot.", "PYTHON")
    ] = None
    llama_cpp: Annotated[Path | None, Flag("llama.cpp's program llama-server.", "FILE")] = None
    cuda_graphs: Annotated[
        bool, Flag("Replay decoding steps as CUDA graphs. [default: on]", name="--cuda-graphs/--no-cuda-graphs")
    ] = True
    as_json: Annotated[bool, Flag("Print the report as JSON.", group=HelpGroup.RUN, name="--json")] = False


def bench(options: BenchOptions) -> Iterator[Line]:
    """Time fanshot beside its peers and the machine's floor.

    It also checks the answers, and exits with 1 if they differ by more than rounding explains.

    \b
    Example:
      fanshot bench --shape Qwen2.5-7B --encoding one-many-5 --max-tokens 16
    """
    # This is no generator, so the measuring is over, and standard output is free again, before a line is printed.
    report = _measure(options)
    return _output(report, as_json=options.as_json)


def _measure(options: BenchOptions) -> dict[str, Any]:
    """Run the chosen part, and return its report."""
    find_factory("hf")  # If torch is missing, this says what to install.
    from ..subject import Subject
    from .parts import PARTS

    if options.part not in PARTS:
        raise unknown("part", options.part, PARTS)
    run_part = PARTS[options.part]
    workload = _workload(options)

    with TemporaryDirectory() as scratch:
        subject = Subject(
            model=options.model,
            shape=options.shape,
            layers=options.layers,
            hf_options={"dtype": options.dtype, "device": options.device, "cuda_graphs": options.cuda_graphs},
            vllm_python=options.vllm,
            openvino_python=options.openvino,
            llama_server=options.llama_cpp,
            engine_args=options.engine_args or {},
            shares_gpu=True,
            scratch=Path(scratch),
        )
        return run_to_end(run_part(subject, workload, options.repeats))


def _workload(options: BenchOptions) -> "Sweep":
    """Return one cell of the FLaRe study, whose prompts all share a prefix, with greedy decoding."""
    from ...flare.study import Sweep
    from ...flare.task import data_folder

    prompt_style = "reasoning"
    if options.max_tokens == 1:
        prompt_style = "immediate"

    data = None
    if options.data:
        data = data_folder(options.data)

    return Sweep(
        languages=[options.language],
        encodings=[options.encoding],
        prompts=[prompt_style],
        shots=options.shots,
        tests=options.tests,
        data=data,
        settings={"max_tokens": options.max_tokens, "temperature": 0},
    )


def _output(report: Mapping[str, Any], *, as_json: bool) -> Iterator[Line]:
    """Yield the lines to print, and then exit with 1 if the answers were wrong."""
    if as_json:
        yield from json.dumps(report, indent=2).splitlines()
    else:
        yield from summary_lines(report)
    if not report["correct"]:
        raise Exit(1)
