"""The options of `hf:`. The command line reads this file, so it imports nothing heavy."""

from typing import Annotated

from pydantic import Field

from ...engine.options import Flag, HelpGroup
from ..local.options import LocalKeywords, LocalOptions


class HfOptions(LocalOptions):
    """Where and how `hf:` runs a model."""

    device: Annotated[
        str | None,
        Flag("hf: cpu, cuda:1, or several devices with commas. [default: every GPU]", "NAME", HelpGroup.LOCAL),
    ] = None
    memory_gib: Annotated[
        float | None,
        Field(gt=0, allow_inf_nan=False),
        Flag(
            "hf: the memory to use beyond the weights.",
            "GIB",
            HelpGroup.LOCAL,
            "--memory",
            must_be="a number of GiB above 0",
        ),
    ] = None
    cuda_graphs: Annotated[
        bool,
        Flag(
            "hf: replay decoding steps as CUDA graphs. [default: on]",
            group=HelpGroup.LOCAL,
            name="--cuda-graphs/--no-cuda-graphs",
        ),
    ] = True


class HfKeywords(LocalKeywords, total=False):
    """`HfOptions` as typed keywords."""

    device: str | None
    memory_gib: float | None
    cuda_graphs: bool
