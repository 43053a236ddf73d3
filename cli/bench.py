"""`fanshot bench`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Exit, Option

from ..benchmarks.flare.task import Data, data_folder
from ..engine.threads import run_to_end
from .options import CudaGraphs, Execution, Json


def bench(
    part: Annotated[
        str,
        Option(metavar="NAME", help="model: hf: and its peers. vllm: vllm: and LLM.generate. host: all but the model."),
    ] = "model",
    model: Annotated[
        str | None, Option(metavar="NAME", help="A hub name or folder. [default: SmolLM2-135M-Instruct]")
    ] = None,
    shape: Annotated[
        str | None, Option(metavar="NAME", help="Instead, random weights and no download: SmolLM2-135M, Qwen2.5-7B.")
    ] = None,
    language: Annotated[str, Option(metavar="NAME", help="The FLaRe language of the prompts.")] = "first",
    encoding: Annotated[str, Option(metavar="NAME", help="one-many-5 gives the longest prefix.")] = "one-one",
    shots: Annotated[int, Option(min=1, metavar="N", help="Examples in the prefix.")] = 100,
    tests: Annotated[int, Option(min=1, metavar="N", help="Prompts.")] = 24,
    max_tokens: Annotated[int, Option(min=1, metavar="N", help="Above 1, the reasoning prompt is used.")] = 1,
    data: Data = None,
    repeats: Annotated[int, Option(min=1, metavar="N", help="Timed rounds; the median counts.")] = 3,
    dtype: Annotated[str, Option(metavar="TYPE", help="float32, bfloat16 or float16.")] = "auto",
    device: Annotated[str | None, Option(metavar="NAME", help="cpu, cuda... [default: cuda if present]")] = None,
    vllm: Annotated[
        Path | None, Option(metavar="PYTHON", help="The Python of an environment with vLLM and fanshot.")
    ] = None,
    engine_arg: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An engine argument for that vLLM. Repeat for several.")
    ] = None,
    cuda_graphs: CudaGraphs = None,
    json: Json = False,
) -> None:
    """Time fanshot beside its peers and the machine's floor.

    It also checks the answers, and exits with 1 if they differ by more than rounding explains.

    \b
    Example:
      fanshot bench --shape Qwen2.5-7B --encoding one-many-5 --max-tokens 16
    """
    from ..benchmarks.flare.study import Sweep
    from ..engine.errors import unknown
    from ..engine.loading.registry import find_factory
    from .terminal import show_json, stdout_reserved

    find_factory("hf")  # Says what to install if torch is missing.
    from .speed.parts import PARTS
    from .speed.setup import Subject
    from .speed.showing import show_report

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
    options = {"dtype": dtype, "device": device, "cuda_graphs": bool(cuda_graphs)}
    engine_args = Execution(engine_arg=engine_arg).arguments().get("engine_args", {})
    with TemporaryDirectory() as scratch, stdout_reserved():
        subject = Subject(model, shape, options, vllm, engine_args, Path(scratch))
        report = run_to_end(PARTS[part](subject, sweep, repeats))
    (show_json if json else show_report)(report)
    if not report["correct"]:
        raise Exit(1)
