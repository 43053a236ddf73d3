"""Divides a run's rows by model, by set-up and by group. Each measure is given for each such slice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....report.runs import RunData
from ....store.manifest import Manifest
from ....wording import counted

TEMPLATE = "template"
SHOTS = "shots"
GROUP = "group"
"""The columns that a run's results gain from several templates, from --shots and from --group-by."""
POSITION = "\0position"
"""A row's place among all the rows of its model."""


@dataclass(frozen=True)
class Grid:
    """The ways in which a run's rows differ, besides their model."""

    template_count: int = 1
    shots: tuple[int, ...] = ()
    has_groups: bool = False

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        template_count = 1
        if isinstance(config.get("template"), list):
            template_count = len(config["template"])
        return cls(template_count, tuple(config.get("shots", ())), "group_by" in config)

    @property
    def columns(self) -> list[pa.Field]:
        columns = []
        if self.template_count > 1:
            columns.append(pa.field(TEMPLATE, pa.int64()))
        if self.shots:
            columns.append(pa.field(SHOTS, pa.int64()))
        if self.has_groups:
            columns.append(pa.field(GROUP, pa.string()))
        return columns

    @property
    def setups(self) -> list[dict[str, int]]:
        """Each set-up's values in the columns that tell it from the others."""
        axes: dict[str, Sequence[int]] = {}
        if self.template_count > 1:
            axes[TEMPLATE] = range(1, self.template_count + 1)
        if len(self.shots) > 1:
            axes[SHOTS] = self.shots
        return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


@dataclass(frozen=True, eq=False)
class Slice:
    """One model's rows under one set-up."""

    model: str
    setup: Mapping[str, int]
    grid: Grid
    rows: pa.Table

    @property
    def label(self) -> str:
        return label_of(self.heading)

    @property
    def heading(self) -> dict[str, Any]:
        """The fields with which its figures begin in JSON."""
        return {"model": self.model, **self.setup}

    def groups(self) -> Iterator[tuple[str | None, pa.Table]]:
        """Yield each group's name and rows, in the order in which the groups first appear."""
        if not self.grid.has_groups:
            return
        names = pc.dictionary_encode(self.rows[GROUP].combine_chunks(), null_encoding="encode")
        codes = names.indices.to_numpy()
        by_group = self.rows.take(codes.argsort(kind="stable"))
        start = 0
        for name, size in zip(names.dictionary.to_pylist(), np.bincount(codes).tolist(), strict=True):
            yield name, by_group.slice(start, size)
            start += size


def setup_words(heading: Mapping[str, Any]) -> list[str]:
    """Return the phrases that name a slice's set-up, such as "template 2" and "5 shots"."""
    words = []
    if TEMPLATE in heading:
        words.append(f"template {heading[TEMPLATE]}")
    if SHOTS in heading:
        words.append(counted(heading[SHOTS], "shot"))
    return words


def label_of(heading: Mapping[str, Any]) -> str:
    return ", ".join([heading["model"], *setup_words(heading)])


def with_setup(heading: Mapping[str, Any], sentence: str) -> str:
    """Return a sentence for the terminal, where the model's name stands above it already."""
    words = setup_words(heading)
    if not words:
        return sentence
    return f"With {' and '.join(words)}: {sentence}"


def whole_and_groups(cell: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return a slice's figures as those of a group called All, and then each of its groups' own."""
    return [{**cell, "group": "All"}, *cell.get("groups", ())]


def slices_of_rows(rows: pa.Table, manifest: Manifest) -> list[Slice]:
    """Return the slices of a run whose rows are in one table."""
    slices: list[Slice] = []
    for job in manifest.jobs:
        model_rows = rows.filter(pc.equal(rows["model"], job.model.label))
        slices += _slices_of_model(job.model.label, model_rows, Grid.of(manifest.config))
    return slices


def slices_of_run(run: RunData) -> list[Slice]:
    slices: list[Slice] = []
    for model in run.models:
        slices += _slices_of_model(model.label, model.rows, Grid.of(run.manifest.config))
    return slices


def _slices_of_model(model: str, rows: pa.Table, grid: Grid) -> Iterator[Slice]:
    rows = rows.append_column(POSITION, pa.array(np.arange(len(rows))))
    for setup in grid.setups:
        setup_rows = rows
        for column, value in setup.items():
            setup_rows = setup_rows.filter(pc.equal(setup_rows[column], value))
        yield Slice(model, setup, grid, setup_rows)


def compared_pairs(slices: Sequence[Slice]) -> Iterator[tuple[Slice, Slice]]:
    """Yield the pairs that differ in one thing: the model, the template, or the number of examples.

    Each number of examples is paired with the next, and the lowest with the highest.
    """
    for first, second in combinations(slices, 2):
        shared_axes = first.heading.keys() & second.heading.keys()
        differences = [axis for axis in shared_axes if first.heading[axis] != second.heading[axis]]
        if len(differences) != 1:
            continue
        if differences == [SHOTS]:
            shots = first.grid.shots
            steps = shots.index(second.setup[SHOTS]) - shots.index(first.setup[SHOTS])
            if steps not in (1, len(shots) - 1):
                continue
        yield first, second
