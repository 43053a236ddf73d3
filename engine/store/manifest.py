"""run.json: what the latest command asked for, in enough detail to carry on without it."""

import platform
from contextlib import suppress
from datetime import date
from importlib import metadata
from typing import Any

from pydantic import BaseModel

FORMAT = 3
OWN_STUDY = "python:"
"""Begins the name of a user's own study, so that none of ours can ever take it."""


class ModelSetup(BaseModel):
    """How to load a model again."""

    label: str
    """The model as the user named it, and as the results do."""
    backend: str
    """Empty for one that a program made for itself."""
    arguments: dict[str, Any]
    """The backend's, as the user gave them, `name` among them."""
    pins: dict[str, Any] = {}
    """What the backend made of them, such as the commit for a branch. These take their place."""


class JobRecord(BaseModel):
    """One model's share of a run."""

    model: ModelSetup
    identity: dict[str, Any]
    context_limit: int | None
    items: str
    """The file in items/."""
    draws: dict[str, Any]
    """What the study drew at random for this model, such as symbol maps, and a fingerprint of the user's tables."""
    follows: bool = False


class Manifest(BaseModel):
    format: int = FORMAT
    first_format: int = 1
    """The format in which the run began."""
    day: date | None = None
    """The day on which the run began, which chat templates print as today's for as long as it lasts."""
    study: str | None = None
    """None in a folder that has only served direct calls."""
    study_version: int = 1
    config: dict[str, Any] = {}
    budget_usd: float | None = None
    jobs: list[JobRecord] = []
    models_seen: dict[str, ModelSetup] = {}
    """By label, every model that has run here: one that sits out a command keeps its pins."""
    versions: dict[str, str] = {}

    @property
    def work(self) -> object:
        """The part of the manifest that the results and a split into shards depend on."""
        return self.study_version, [(job.model.label, job.identity, job.items, job.context_limit) for job in self.jobs]


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("fanshot", "genai-prices", "pyarrow", "tokenizers", "torch", "transformers", "vllm"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
