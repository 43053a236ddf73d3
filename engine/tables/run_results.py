"""The rules for an input table that is itself the results of a run, as when one run feeds the next."""

import re
from collections.abc import Mapping
from typing import Any

from ..store.results import COLUMNS, EMBEDDING, PARSED
from .cells import carried_text, is_blank
from .records import InputTable
from .template import Template

_ANSWER_COLUMNS = {
    "text", "reasoning", "tool_calls", PARSED, EMBEDDING, "predicted", "model_predicted", "correct", "confidence",
    "probability", "probabilities", "logprobs", "chosen", "stated_rule", "predicted_normalized", "correct_normalized",
}  # fmt: skip
"""The columns of a run's results that hold a model's answer, or what a study made of it."""
RUN_COLUMNS = {
    *_ANSWER_COLUMNS, *(column.name for column in COLUMNS), "gold", "sample", "baseline_prefix", "baseline_all",
    "blend", "copied", "in_prefix", "prompt_id", "unreadable", "hints_needed", "explanation_key",
    "model_labelled_codes", "feedback", "learned",
}  # fmt: skip
"""The columns that describe the run which wrote them. Under the same names, they would seem to describe the next."""
_GRID_COLUMNS = ("template", "shots")
_PARSED_COLUMN = re.compile(rf"(input_)*{PARSED}")
"""The `parsed` column, of the last run or of one before it."""


def is_result(cells: Mapping[str, Any]) -> bool:
    """Return whether a row, or a table with these columns, comes from a run's results."""
    return "finish_reason" in cells and cells.keys() >= {"id", "model", "key", "status"}


def distinguishing_columns(table: InputTable) -> list[str]:
    """Return the columns that are needed beside the id to tell a run's rows apart, such as `model` and `sample`."""
    values_by_column: dict[str, set[str]] = {"model": set(), "sample": set()}
    grid_columns: set[str] = set()
    previous: Mapping[str, Any] = {}
    for record in table.all_records():
        if not is_result(record.cells) or record.fault:
            continue
        for column, values in values_by_column.items():
            values.add(carried_text(record.cells.get(column)))
        if record.cells["id"] == previous.get("id"):  # A column of the input that has such a name is the same in both.
            grid_columns.update(column for column in _GRID_COLUMNS if record.cells.get(column) != previous.get(column))
        previous = record.cells

    columns = [column for column, values in values_by_column.items() if len(values) > 1]
    return columns + [column for column in _GRID_COLUMNS if column in grid_columns]


def fill_template(template: Template, cells: Mapping[str, Any]) -> str:
    """Return the prompt for a row. An earlier run's reply is passed on only if it is an answer.

    Raises:
        ValueError: The row makes no prompt. The message says why.
    """
    for column in template.columns:
        if column in _ANSWER_COLUMNS and is_result(cells) and cells["status"] != "ok":
            raise ValueError(f"its status is {carried_text(cells['status'])}, so it has no answer to pass on")
        # The plain search comes first because it is much quicker than the pattern.
        if PARSED in column and _PARSED_COLUMN.fullmatch(column) and _has_no_value(column, cells):
            raise ValueError(f"it has no value in {column!r} to pass on")
    return template.fill(cells)


def _has_no_value(column: str, cells: Mapping[str, Any]) -> bool:
    """Return whether a column and all its fields are blank. An export has only the fields, like `parsed.product`."""
    return all(is_blank(cell) for key, cell in cells.items() if key.partition(".")[0] == column)
