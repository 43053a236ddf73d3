"""The options that `fanshot bench` and `fanshot gpu-check` share."""

from typing import Annotated, Any

from pydantic import Field

from ...backends.vllm.options import parse_engine_args
from ...engine.options import Flag

Count = Annotated[int, Field(ge=1)]
Layers = Annotated[int | None, Field(ge=1), Flag("Use only this many layers of the shape.", "N")]
Dtype = Annotated[str, Flag("float32, bfloat16, float16 or int8. [default: auto]", "TYPE")]
EngineArgs = Annotated[
    dict[str, Any] | None,
    Flag(
        "An engine argument for vLLM. Repeat for several.",
        "NAME=VALUE",
        name="--engine-arg",
        parse=parse_engine_args,
        repeatable=True,
    ),
]
