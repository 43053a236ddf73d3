"""The perplexity of the texts that `--score` names: as JSON, as lines for the terminal, and on the report's page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....report.blocks import Block, Entry, Finding, Section, Table, columns, count, decimal
from ....report.runs import RunData
from ....report.stats import ratio_interval
from ....report.terminal import Line, warning
from ....store.manifest import Manifest
from ....wording import counted
from .curve import Cell, curves
from .slices import Slice, label_of, slices_of_rows, slices_of_run, whole_and_groups, with_setup
from .studies import UNITS, perplexity


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    return {"perplexity": [_cell(each) for each in slices_of_rows(rows, manifest)]}


def summary_lines(status: Mapping[str, Any], model: str) -> Iterator[Line]:
    for cell in status["perplexity"]:
        if cell["model"] != model or not cell["scored"]:
            continue
        yield with_setup(cell, _sentence(cell))
        for group in cell.get("groups", ()):
            if group["scored"]:
                yield f"  {group['group'] or 'No group'}: {_sentence(group)}"
        if cell["scored"] < cell["texts"]:
            yield warning(f"That leaves out {cell['texts'] - cell['scored']:,} of {counted(cell['texts'], 'text')}.")


def page_part(runs: Sequence[RunData]) -> tuple[list[Finding], Section]:
    cells: list[Cell] = []
    for run in runs:
        if "score" in run.manifest.config:
            cells += map(_cell, slices_of_run(run))
    cells = [cell for cell in cells if cell["scored"]]

    blocks: list[Block] = [*curves("perplexity-curve", "Perplexity of a token", cells, "token_perplexity")]
    if cells:
        blocks.append(_table(cells))
    return [Finding(label_of(cell), _sentence(cell)) for cell in cells], Section("Perplexity", blocks)


def _cell(rows: Slice) -> dict[str, Any]:
    cell = rows.heading | _figures(rows.rows)
    if rows.grid.has_groups:
        cell["groups"] = [{"group": name, **_figures(group_rows)} for name, group_rows in rows.groups()]
    return cell


def _figures(rows: pa.Table) -> dict[str, Any]:
    """Return the perplexities of all the texts together, in which a long text weighs more than a short one."""
    scored = rows.select(["log_likelihood", *(f"scored_{unit}s" for unit in UNITS)])
    scored = scored.filter(scored["log_likelihood"].is_valid())
    log_likelihoods = scored["log_likelihood"].to_numpy()
    total = float(log_likelihoods.sum())

    figures: dict[str, Any] = {"texts": len(rows), "scored": len(scored), "log_likelihood": total, "interval": None}
    for unit in UNITS:
        figures[f"{unit}s"] = pc.sum(scored[f"scored_{unit}s"], skip_nulls=False).as_py() or 0
        figures[f"{unit}_perplexity"] = perplexity(total, figures[f"{unit}s"])
    if not math.isfinite(total):  # JSON has no infinity.
        figures["log_likelihood"] = None
    elif len(scored) > 1 and figures["tokens"]:  # A backend of the user's own may count no tokens.
        loss_interval = ratio_interval(-log_likelihoods, scored["scored_tokens"].to_numpy())
        figures["interval"] = np.exp(np.clip(loss_interval, 0, 700)).tolist()
    return figures


def _sentence(cell: Cell) -> str:
    parts = [f"{cell[f'{unit}_perplexity']:,.3f} a {unit}" for unit in UNITS if cell[f"{unit}_perplexity"]]
    return f"Perplexity {', '.join(parts) or 'too high to give'}, over {counted(cell['scored'], 'text')}"


def _table(cells: Sequence[Cell]) -> Table:
    rows: list[list[Entry]] = []
    for cell in cells:
        for figures in whole_and_groups(cell):
            perplexities = [decimal(figures[f"{unit}_perplexity"], 3) for unit in UNITS]
            counts = [count(figures["scored"]), count(figures["tokens"])]
            rows.append([label_of(cell), figures["group"] or "No group", *counts, *perplexities])

    caption = (
        "e to the power of the texts' whole negative log-likelihood, divided by their tokens, their words or their "
        "bytes. Only the last two can be compared between models with different tokenizers."
    )
    headers = [*columns("Model", "Group", "Texts", "Tokens"), *columns("Token", "Word", "Byte", group="Perplexity")]
    return Table("perplexity", "By model", caption, headers, rows)
