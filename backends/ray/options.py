"""The options that run a model on Ray. The command line reads this file, so it imports nothing heavy."""

from typing import Annotated, Self, TypedDict

from pydantic import Field, model_validator

from ...engine.errors import UsageError
from ...engine.options import Flag, HelpGroup, Options


class RayOptions(Options):
    """`load` takes these for any model that is not hosted, beside that backend's own options."""

    ray: Annotated[
        int | None,
        Field(ge=0),
        Flag(
            "Run N replicas of a local model on Ray. 0 resumes without Ray.",
            "N",
            HelpGroup.LOCAL,
            must_be="a number of replicas",
        ),
    ] = None
    ray_address: Annotated[
        str | None,
        Flag("A Ray cluster's address, or auto. [default: local, which starts one]", "HOST:PORT", HelpGroup.LOCAL),
    ] = None
    ray_gpus: Annotated[
        float | None,
        Field(ge=0, allow_inf_nan=False),
        Flag(
            "The GPUs for each replica. [default: 1, or --tensor-parallel-size]",
            "N",
            HelpGroup.LOCAL,
            must_be="a whole number, or a fraction of one GPU",
        ),
    ] = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.ray is None and (self.ray_address is not None or self.ray_gpus is not None):
            raise UsageError("--ray-address and --ray-gpus need --ray N, the number of replicas.")
        if self.ray_gpus is not None and self.ray_gpus > 1 and not self.ray_gpus.is_integer():
            raise UsageError(f"--ray-gpus must be a whole number, or a fraction of one GPU, not {self.ray_gpus}.")
        return self


class RayKeywords(TypedDict, total=False):
    """`RayOptions` as typed keywords."""

    ray: int | None
    ray_address: str | None
    ray_gpus: float | None
