"""The options of `vllm:`. The command line reads this file, so it imports nothing heavy."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from ...engine.options import Flag, HelpGroup
from ..local.options import LocalKeywords, LocalOptions
from ..options import parse_assignment, refuse_conflicts


def parse_engine_args(texts: list[str]) -> dict[str, Any]:
    """Return the engine arguments that the texts of --engine-arg give. A name may be written as vLLM's flag is."""
    assignments = []
    for text in texts:
        name, value = parse_assignment(text)
        assignments.append((_as_keyword(name), value))

    refuse_conflicts("--engine-arg", assignments)
    return dict(assignments)


def _as_keyword(name: str) -> str:
    return name.lstrip("-").replace("-", "_")


def _with_keyword_names(arguments: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    if arguments is None:
        return None
    return {_as_keyword(name): value for name, value in arguments.items()}


class VllmOptions(LocalOptions):
    """How `vllm:` sets up its engine."""

    tensor_parallel_size: Annotated[
        int | None,
        Field(ge=1),
        Flag("vllm: the GPUs for each replica. [default: the fewest that hold the model]", "N", HelpGroup.LOCAL),
    ] = None
    data_parallel_size: Annotated[
        int | None,
        Field(ge=1),
        Flag("vllm: the number of replicas. [default: as many as the GPUs hold]", "N", HelpGroup.LOCAL),
    ] = None
    shared_attention: Annotated[
        bool | None,
        Flag(
            "vllm: read a shared prefix once a step. [default: on for a long prefix and replies of several tokens]",
            group=HelpGroup.LOCAL,
            name="--shared-attention/--no-shared-attention",
        ),
    ] = None
    engine_args: Annotated[
        Mapping[str, Any] | None,
        AfterValidator(_with_keyword_names),
        Flag(
            "vllm: any engine argument. Repeat for several.",
            "NAME=VALUE",
            HelpGroup.LOCAL,
            "--engine-arg",
            parse=parse_engine_args,
            repeatable=True,
            must_be="names with their values",
        ),
    ] = None
    keyed_engine_args: Annotated[
        Mapping[str, Any] | None,
        Flag("The tuning arguments that an earlier run folder has in its keys.", hidden=True, pinned=True),
    ] = None


class VllmKeywords(LocalKeywords, total=False):
    """`VllmOptions` as typed keywords."""

    tensor_parallel_size: int | None
    data_parallel_size: int | None
    shared_attention: bool | None
    engine_args: Mapping[str, Any] | None
    keyed_engine_args: Mapping[str, Any] | None
