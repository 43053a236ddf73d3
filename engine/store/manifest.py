"""run.json: what the latest command asked for, in enough detail to carry on without it."""

import platform
from contextlib import suppress
from datetime import date
from importlib import metadata
from typing import Any

from pydantic import BaseModel

from ..backend import ModelSpec
from .formats import FORMAT

OWN_STUDY = "python:"
"""This is put before the name of a program's own study, so that no registered study can ever have that name."""


class JobRecord(BaseModel):
    """One model's share of a run."""

    model: ModelSpec
    identity: dict[str, Any]
    context_limit: int | None
    items: str
    """The name of its file in items/."""
    draws: dict[str, Any]
    """What the study drew at random for this model, such as symbol maps, and a fingerprint of the user's tables."""
    depends_on: list[str] = []
    """The labels of the jobs that must end before this one begins."""


class Manifest(BaseModel):
    """The content of run.json."""

    format: int = FORMAT
    first_format: int = FORMAT
    """The format in which the run began."""
    day: date | None = None
    """The day on which the run began, which chat templates print as today's for as long as it lasts."""
    study: str | None = None
    """The study's name. It is None in a folder that has only served direct calls."""
    study_version: int = 1
    config: dict[str, Any] = {}
    budget_usd: float | None = None
    jobs: list[JobRecord] = []
    models_seen: dict[str, ModelSpec] = {}
    """By label, every model that has run here. A model that one command leaves out keeps its pins for the next."""
    versions: dict[str, str] = {}

    @property
    def work(self) -> object:
        """The part of the manifest that the results and a split into shards depend on."""
        return self.study_version, [(job.model.label, job.identity, job.items, job.context_limit) for job in self.jobs]


def installed_versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that can change a result."""
    versions = {"python": platform.python_version()}
    for package in ("fanshot", "genai-prices", "pyarrow", "tokenizers", "torch", "transformers", "vllm"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
