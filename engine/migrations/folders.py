"""Reading the run.json, the rows and the models of an earlier format as today's."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import pyarrow as pa

from ..backend import Backend
from ..errors import UsageError
from ..solving import CONTEXT_LIMIT, Record
from ..store.journal import FIELDS, Kind
from .backends import history_of

FINISHED_ROWS = {1: "rows", 2: "finished"}
"""By format, the kind of journal record that holds the rows of a finished item."""

_SWITCHES = {"thinking", "raw", "drop_settings", "off_peak", "cuda_graphs"}
_FORMAT_1_INTRODUCTION = (
    "Let us play a game in a made-up language. In each round I show you a word and some options, and you pick the "
    "option that {relation} the word. You cannot know at first how the words are linked, so guess, and learn from my "
    "feedback."
)


class FolderMigrations:
    """The answers to the core's questions. `store.formats.Migrations` says what each one means."""

    row_kinds = (FINISHED_ROWS[2], "unfinished", FINISHED_ROWS[1], "failure")

    def upgrade_manifest(self, content: dict[str, Any]) -> dict[str, Any]:
        content.setdefault("first_format", 1)
        jobs = content.get("jobs", [])
        solvers = [job["model"]["label"] for job in jobs if not job.get("follows")]
        for job in jobs:
            if job.pop("follows", False):  # A judge followed all the other jobs.
                job["depends_on"] = solvers
            if _has_first_recipe(job["identity"]):
                best_of = f"we kept the best of {job['identity']['runs']} by validation loss"
                job["draws"]["training_recipe"] = f"for at most 200 epochs, and {best_of}"

        for model in [*(job["model"] for job in jobs), *content.get("models_seen", {}).values()]:
            _write_switches_as_truth_values(model["arguments"])
        if content.get("study") == "equivalence" and "wording" not in content["config"]:
            _write_out_wording(content["config"])
        return content

    def upgrade_row(self, row: Record) -> Record:
        if (
            row["status"] == "context_overflow" and "context_limit" in row
        ):  # Format 1 used a name that a column may have.
            return {CONTEXT_LIMIT: row["context_limit"], **row}
        return row

    def frame_schema(self, kind: str, folder_format: int) -> pa.Schema:
        fields = FIELDS[Kind.FINISHED]
        if kind == Kind.REPLY:
            fields = FIELDS[Kind.REPLY]
        if folder_format == 2:
            return pa.schema(fields, {"kind": kind, "format": "2"})
        fields = list(takewhile(lambda field: field[0] != "reasoning", fields))
        return pa.schema(fields, {"kind": kind})

    def fingerprint_sources(self, sources: dict[str, Any]) -> dict[str, Any]:
        if sources["format"] == 1:
            return {name: value for name, value in sources.items() if name != "format"}
        return sources

    def options_for_stored_keys(
        self, backend: Backend, first_format: int, recorded: Sequence[Mapping[str, Any]]
    ) -> dict[str, Any]:
        if first_format == 1:
            return history_of(backend).format_1_options(recorded)
        return {}

    def unrecorded_dtype(self, backend: Backend, first_format: int) -> str | None:
        if first_format == 1:
            return history_of(backend).format_1_dtype()
        return None

    def backend_for_record(self, backend: Backend, recorded: Mapping[str, Any]) -> Backend | None:
        if recorded in (backend.identity, history_of(backend).format_2_identity()):
            return backend
        if _has_first_recipe(recorded) and backend.identity.get("backend") == "scratch":
            return _RetiredRecipe(recorded)
        return None


class _RetiredRecipe(Backend):
    """A `scratch:` model of format 1. Its stored replies are used, but its way of training no longer exists."""

    def __init__(self, identity: Mapping[str, Any]) -> None:
        self.identity = identity

    async def start(self) -> None:
        raise UsageError(
            "This run trained its scratch: model by a recipe that fanshot no longer has, so its pending rows cannot be "
            "answered. Repeat the original command to train by today's recipe; the present results are kept."
        )


def _has_first_recipe(identity: Mapping[str, Any]) -> bool:
    return identity.get("backend") == "scratch" and identity.get("recipe") == 1


def _write_switches_as_truth_values(arguments: dict[str, Any]) -> None:
    """`load` did not check its keywords then, so a program could record a switch as 1 or 0."""
    for name in _SWITCHES & arguments.keys():
        if isinstance(arguments[name], int):
            arguments[name] = bool(arguments[name])


def _write_out_wording(config: dict[str, Any]) -> None:
    """Record the one wording that the equivalence study had in format 1, for the report's methods."""
    relation = "goes with"
    if config["design"]["non_matching"]:
        relation = "does not go with"
    config["template"] = "goes-with"
    config["wording"] = {
        "introduction": _FORMAT_1_INTRODUCTION.format(relation=relation),
        "question": "Word: {sample}. Options: {options}. Reply with one word.",
        "conjunction": "or",
        "right": "Great!",
        "wrong": "Wrong",
    }
