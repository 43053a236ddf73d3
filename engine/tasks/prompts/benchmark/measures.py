"""Which study a run's options call for, and which measures its summary and its report then show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import pyarrow as pa

from ....report.blocks import Page
from ....report.runs import RunData
from ....report.terminal import Line, warning
from ....report.usage import plain_page
from ....store.manifest import Manifest
from ....study import ONE_REPLY, Study
from ....wording import counted
from ..scoring import SCORED
from . import accuracy, means, perplexity
from .slices import Grid
from .studies import CHOOSING, LIKELIHOOD

_MEASURES = {"cells": accuracy, "perplexity": perplexity, "means": means}
"""Each has `summary`, `summary_lines` and `page_part`, and stands under the field that it adds to the status."""


def study_for(config: Mapping[str, Any]) -> Study:
    study = ONE_REPLY
    if config.get("choices"):
        study = CHOOSING
    elif config.get("score"):
        study = LIKELIHOOD
    elif config.get("gold") or config.get("extract"):
        study = SCORED

    grid_columns = Grid.of(config).columns
    if grid_columns:
        return replace(study, columns=[*study.columns, *grid_columns])
    return study


def measures_for(config: Mapping[str, Any]) -> list[ModuleType]:
    measures: list[ModuleType] = []
    if config.get("gold") or config.get("extract"):
        measures.append(accuracy)
    if config.get("score"):
        measures.append(perplexity)
    if means.numeric_fields(config):
        measures.append(means)
    return measures


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for measure in measures_for(manifest.config):
        figures |= measure.summary(rows, manifest)
    return figures


def summary_lines(status: Mapping[str, Any], model: str) -> Iterator[Line]:
    for field, measure in _MEASURES.items():
        if field in status:
            yield from measure.summary_lines(status, model)

    [totals] = [each for each in status["models"] if each["model"] == model]
    if totals["cut_off"]:
        replies = counted(totals["cut_off"], "reply", "replies")
        yield warning(f"{replies} reached the token limit, and so may be unfinished.")


def page(runs: Sequence[RunData]) -> Page:
    """Return the page of plain prompts, led by each measure that any of the runs has."""
    findings = []
    sections = []
    for measure in _MEASURES.values():
        own_findings, section = measure.page_part(runs)
        findings += own_findings
        sections.append(section)

    plain = plain_page(runs)
    return replace(plain, findings=findings or plain.findings, sections=[*sections, *plain.sections])
