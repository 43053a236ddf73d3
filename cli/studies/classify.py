"""A classification in the terminal: how the labels fell and, where the inputs have labels, the accuracy."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...engine.store.manifest import Manifest
from ...engine.tasks.classify.report import SAMPLE_ROWS, classify_page
from ...engine.tasks.classify.scores import SCORED_COLUMNS, Scores
from ...engine.tasks.classify.study import STUDY
from ...engine.wording import counted
from ..terminal import show
from . import StudyView

_LISTED_LABELS = 10


def _scores(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    scored = rows.select(SCORED_COLUMNS)
    cells = [
        {
            "model": job.model.label,
            "method": job.draws["method"],
            **Scores.of(scored.filter(pc.equal(rows["model"], job.model.label)), list(job.draws["shots"])).as_json(),
        }
        for job in manifest.jobs
    ]
    return {"cells": cells}


def _show_scores(summary: Mapping[str, Any], model: str) -> None:
    [cell] = [cell for cell in summary["cells"] if cell["model"] == model]
    if predicted := (+Counter(cell["predictions"])).most_common():
        rest = f", and {len(predicted) - _LISTED_LABELS:,} more labels" * (len(predicted) > _LISTED_LABELS)
        show(f"By {cell['method']}: " + ", ".join(f"{n:,} {label}" for label, n in predicted[:_LISTED_LABELS]) + rest)
    if cell["unintelligible"]:
        show(f"{counted(cell['unintelligible'], 'reply', 'replies')} named no single label.", style="yellow")
    if cell["scored"]:
        interval = "95% interval {:.2f} to {:.2f}".format(*cell["interval"])
        show(f"Accuracy {cell['accuracy']:.2f}, {cell['correct']:,} of {cell['scored']:,} ({interval})")
        show(f"Macro F1 {cell['macro_f1']:.2f}; the commonest class alone has accuracy {cell['majority_accuracy']:.2f}")
    if cell["in_prefix"]:
        show(f"Not scored: {counted(cell['in_prefix'], 'input')} that the prefix shows with the label.", style="dim")


def _running_score(row: Mapping[str, Any]) -> bool | None:
    return None if row.get("in_prefix") else row.get("correct")


VIEW = StudyView(STUDY, classify_page, _scores, _show_scores, SAMPLE_ROWS, _running_score)
