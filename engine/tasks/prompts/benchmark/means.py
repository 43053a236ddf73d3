"""The mean of each numeric field of `parsed`, such as a judge's grade, with its interval."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from ....report.blocks import Block, Entry, Finding, Section, Table, Value, columns, count
from ....report.groups import grouped
from ....report.runs import RunData
from ....report.stats import ratio_interval
from ....report.terminal import Line
from ....request import unwrapped_schema
from ....store.manifest import Manifest
from ....store.schema_types import arrow_type
from ....wording import counted
from .curve import Cell, curves
from .slices import Slice, label_of, slices_of_rows, slices_of_run, whole_and_groups, with_setup

FieldPath = tuple[str, ...]
"""The names that lead to a field. It is empty if the whole reply is a number."""
_MAX_MAGNITUDE = 1e100
"""Larger numbers are left out, since their squares could not be summed."""
_MAX_FIELDS_IN_FINDINGS = 3


def numeric_fields(config: Mapping[str, Any]) -> list[FieldPath]:
    """Return the fields that a run's JSON Schema declares as numbers, outside any list."""
    if not config.get("json_schema") or config.get("choices") or config.get("score"):
        return []
    schema, _ = unwrapped_schema(config["json_schema"])
    return list(_numbers_within(arrow_type(json.loads(schema)), ()))


def _numbers_within(kind: pa.DataType, path: FieldPath) -> Iterator[FieldPath]:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        yield path
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from _numbers_within(field.type, (*path, field.name))


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    return {"means": _cells(slices_of_rows(rows, manifest), numeric_fields(manifest.config))}


def summary_lines(status: Mapping[str, Any], model: str) -> Iterator[Line]:
    for cell in status["means"]:
        if cell["model"] != model or not cell["count"]:
            continue
        yield with_setup(cell, f"Mean of {cell['field']} {_phrase(cell)}")
        for group in cell.get("groups", ()):
            if group["count"]:
                yield f"  {group['group'] or 'No group'}: {_phrase(group)}"


def page_part(runs: Sequence[RunData]) -> tuple[list[Finding], Section]:
    cells = []
    for run in runs:
        cells += _cells(slices_of_run(run), numeric_fields(run.manifest.config))
    cells = [cell for cell in cells if cell["count"]]

    findings = []
    blocks: list[Block] = []
    for number, (field, field_cells) in enumerate(grouped(cells, lambda cell: cell["field"]).items(), start=1):
        blocks += curves(f"mean-curve-{number}", f"Mean of {field}", field_cells, "mean")
        if number <= _MAX_FIELDS_IN_FINDINGS:
            findings += [Finding(label_of(cell), f"Mean of {field} {_phrase(cell)}.") for cell in field_cells]
    if cells:
        blocks.append(_table(cells))
    return findings, Section("Means", blocks)


def _cells(slices: Sequence[Slice], fields: Sequence[FieldPath]) -> list[dict[str, Any]]:
    if not fields:
        return []
    cells = []
    for each in slices:
        overall = _figures(each.rows, fields)
        by_group = {name: _figures(rows, fields) for name, rows in each.groups()}
        for path in fields:
            cell = {**each.heading, "field": ".".join(("parsed", *path)), **overall[path]}
            if by_group:
                cell["groups"] = [{"group": name, **figures[path]} for name, figures in by_group.items()]
            cells.append(cell)
    return cells


def _figures(rows: pa.Table, fields: Sequence[FieldPath]) -> dict[FieldPath, dict[str, Any]]:
    """Return each field's figures. The samples of one row are not independent, so they are averaged first."""
    values = np.full((len(rows), len(fields)), np.nan)
    number = 0
    for batch in rows.select(["status", "text"]).to_batches():
        for status, text in zip(batch["status"].to_pylist(), batch["text"].to_pylist(), strict=True):
            if status == "ok":
                values[number] = _numbers_in(text, fields)
            number += 1

    samples = rows["sample"].fill_null(0).to_numpy()
    questions = np.cumsum(np.diff(samples, prepend=0) != 1)  # A row's samples stand together, and count up.
    figures = {}
    for path, column in zip(fields, values.T, strict=True):
        is_known = ~np.isnan(column)
        sums = np.bincount(questions[is_known], column[is_known])
        counts = np.bincount(questions[is_known])
        figures[path] = _mean_of(sums[counts > 0] / counts[counts > 0])
    return figures


def _numbers_in(text: str, fields: Sequence[FieldPath]) -> list[float]:
    """Return each field's value in a reply, or NaN where it has none."""
    try:
        parsed = from_json(text)
    except ValueError:  # The reply calls a tool instead.
        parsed = None

    numbers = []
    for path in fields:
        value = parsed
        for name in path:
            if isinstance(value, dict):
                value = value.get(name)
        if type(value) in (int, float) and abs(value) < _MAX_MAGNITUDE:
            numbers.append(float(value))
        else:
            numbers.append(np.nan)
    return numbers


def _mean_of(values: np.ndarray[Any, Any]) -> dict[str, Any]:
    figures: dict[str, Any] = {"count": len(values), "mean": None, "interval": None}
    if len(values):
        figures["mean"] = float(values.mean())
    if len(values) > 1:
        figures["interval"] = ratio_interval(values, np.ones(len(values)))
    return figures


def _phrase(cell: Cell) -> str:
    phrase = f"{cell['mean']:,.3f}, over {counted(cell['count'], 'row')}"
    if cell["interval"]:
        low, high = cell["interval"]
        phrase += f" (95% interval {low:,.3f} to {high:,.3f})"
    return phrase


def _table(cells: Sequence[Cell]) -> Table:
    rows: list[list[Entry]] = []
    for cell in cells:
        for figures in whole_and_groups(cell):
            if figures["count"]:
                mean = Value(f"{figures['mean']:.2f}", figures["mean"], figures["interval"])
                rows.append(
                    [label_of(cell), cell["field"], figures["group"] or "No group", count(figures["count"]), mean]
                )

    caption = (
        "Over the rows whose reply has the field, with Student's 95% intervals. A row's samples are averaged first."
    )
    return Table("means", "By model", caption, columns("Model", "Field", "Group", "Rows", "Mean"), rows)
