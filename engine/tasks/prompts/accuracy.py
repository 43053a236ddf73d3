"""A scored run's accuracy, by a majority vote over each question's samples, and paired tests between models."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, groupby
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...report.blocks import Entry, Finding, Page, Section, Table, Value, columns, count, decimal, p_value, proportion
from ...report.runs import RunData
from ...report.stats import SIGNIFICANCE, holm, paired_test, wilson
from ...report.terminal import Line, warning
from ...report.usage import plain_page
from ...solving import REPLIED
from ...store.manifest import Manifest
from ...wording import counted
from .comparing import comparable
from .questions import Questions, contents, numbered


@dataclass
class Votes:
    """One model's. A question counts once all its samples have a reply."""

    model: str
    right: dict[int, bool]
    """By the position of the question's first item."""
    golds: dict[int, Hashable]
    """The right answers, by the same positions."""
    content: Questions | None = None
    """The models of one run share it. Only a comparison across runs reads it."""
    questions: int = 0
    samples: int = 0
    right_samples: int = 0
    unread_samples: int = 0

    @classmethod
    def of(cls, model: str, rows: pa.Table, content: Questions | None = None) -> Self:
        """A tie goes to the answer that was sampled first."""
        votes = cls(model, {}, {}, content)
        kept = rows.select(["id", "status", "gold", "predicted", "correct"])
        kept = kept.append_column("position", pa.array(np.arange(len(kept))))
        stream = (row for batch in kept.to_batches() for row in batch.to_pylist() if row["gold"] is not None)
        for _, group in groupby(stream, lambda row: row["id"]):
            samples = list(group)
            question = samples[0]["position"]
            votes.golds[question] = comparable(samples[0]["gold"])
            votes.questions += 1
            if all(row["status"] in REPLIED for row in samples):
                answers = Counter(comparable(row["predicted"]) for row in samples if row["predicted"] is not None)
                right = {comparable(row["predicted"]) for row in samples if row["correct"]}
                votes.right[question] = bool(answers) and answers.most_common(1)[0][0] in right
                votes.samples += len(samples)
                votes.right_samples += sum(row["correct"] for row in samples)
                votes.unread_samples += len(samples) - answers.total()
        return votes

    def as_json(self) -> dict[str, Any]:
        scored, correct = len(self.right), sum(self.right.values())
        return {
            "model": self.model,
            "questions": self.questions,
            "scored": scored,
            "correct": correct,
            "accuracy": correct / scored if scored else None,
            "interval": wilson(correct / scored, scored) if scored else None,
            "samples": self.samples,
            "sample_accuracy": self.right_samples / self.samples if scored else None,
            "unintelligible": self.unread_samples,
        }


def comparisons(models: Sequence[Votes]) -> list[dict[str, Any]]:
    """McNemar's exact test for each pair, on the questions that both answered, with Holm's adjustment."""
    pairs = []
    for first, second in combinations(models, 2):
        gains = []
        for ours, theirs in _shared_questions(first, second):
            if ours in first.right and theirs in second.right:
                gains.append(first.right[ours] - second.right[theirs])
        if gains:
            test = paired_test(sorted(gains), [1] * len(gains))
            counts = {"questions": len(gains), "only_first": gains.count(1), "only_second": gains.count(-1)}
            pairs.append({"first": first.model, "second": second.model, **counts, **test._asdict()})
    return [pair | {"p_value": p} for pair, p in zip(pairs, holm([pair["p_value"] for pair in pairs]), strict=True)]


def _shared_questions(first: Votes, second: Votes) -> list[tuple[int, int]]:
    """The positions in either run of each question that has the same content and the same right answer in both."""
    if first.content is None or second.content is None or first.content is second.content:
        return [(position, position) for position in first.golds]
    shared: list[tuple[int, int]] = []
    for our_content, their_content in contents(first.content, second.content):
        ours = _positions_by_content(first, our_content)
        theirs = _positions_by_content(second, their_content)
        found = [(ours[key], theirs[key]) for key in ours if key in theirs]
        shared = max(shared, found, key=len)
        if len(shared) == min(len(ours), len(theirs)):
            break
    return shared


def _positions_by_content(votes: Votes, content: Sequence[int]) -> dict[Hashable, int]:
    keys = [(content[position], gold) for position, gold in votes.golds.items()]
    return dict(zip(numbered(keys), votes.golds, strict=True))


def summary(rows: pa.Table, manifest: Manifest) -> dict[str, Any]:
    labels = [job.model.label for job in manifest.jobs]
    models = [Votes.of(label, rows.filter(pc.equal(rows["model"], label))) for label in labels]
    return {"cells": [votes.as_json() for votes in models], "comparisons": comparisons(models)}


def summary_lines(status: Mapping[str, Any], model: str) -> Iterator[Line]:
    [cell], [totals] = ([each for each in status[name] if each["model"] == model] for name in ("cells", "models"))
    if cell["scored"]:
        yield _accuracy(cell)
    yield from map(warning, _caveats(cell))
    if totals["cut_off"]:
        yield warning(
            f"{counted(totals['cut_off'], 'reply', 'replies')} reached the token limit, and so may be unfinished."
        )
    yield from (f"{_verdict(pair)}. {_evidence(pair)}" for pair in status["comparisons"] if pair["second"] == model)


def scored_page(runs: Sequence[RunData]) -> Page:
    models = [votes for run in runs for votes in _votes_of(run, is_compared=len(runs) > 1)]
    cells, pairs, page = [votes.as_json() for votes in models if votes.right], comparisons(models), plain_page(runs)
    findings = [Finding(f"{cell['model']}: {_accuracy(cell)}", " ".join(_caveats(cell))) for cell in cells]
    findings += [Finding(_verdict(pair), _evidence(pair)) for pair in pairs]
    findings += _unpaired(models, pairs)
    tables = [*([_accuracy_table(cells)] if cells else []), *([_pairs_table(pairs)] if pairs else [])]
    return replace(page, findings=findings or page.findings, sections=[Section("Accuracy", tables), *page.sections])


def _votes_of(run: RunData, *, is_compared: bool) -> list[Votes]:
    scored = [model for model in run.models if "gold" in model.rows.column_names]
    content = None
    if scored and is_compared:
        content = Questions(run.folder.read_items(scored[0].job.items))
    return [Votes.of(model.label, model.rows, content) for model in scored]


def _unpaired(models: Sequence[Votes], pairs: Sequence[Mapping[str, Any]]) -> Iterator[Finding]:
    compared = {(pair["first"], pair["second"]) for pair in pairs}
    for first, second in combinations(models, 2):
        if first.right and second.right and (first.model, second.model) not in compared:
            yield Finding(
                f"{first.model} and {second.model} are not compared",
                "No question with the same content and the same right answer has a reply from both.",
            )


def _accuracy(cell: Mapping[str, Any]) -> str:
    text = "Accuracy {accuracy:.3f}, {correct:,} of {scored:,} (95% interval {interval[0]:.3f} to {interval[1]:.3f})"
    vote = ", by majority vote; one sample has {sample_accuracy:.3f}" if cell["samples"] > cell["scored"] else ""
    return (text + vote).format(**cell)


def _caveats(cell: Mapping[str, Any]) -> Iterator[str]:
    if left := cell["questions"] - cell["scored"]:
        yield f"That leaves out {left:,} of {counted(cell['questions'], 'question')}, which lack a reply."
    if cell["unintelligible"]:
        yield f"No single answer could be read in {counted(cell['unintelligible'], 'reply', 'replies')}."
    if cell["sample_accuracy"] == 0:
        yield "No reply is right. Check that `predicted` and `gold` have one form: the letter B is not the index 1."


def _verdict(pair: Mapping[str, Any]) -> str:
    if pair["p_value"] >= SIGNIFICANCE:
        return f"No clear difference between {pair['first']} and {pair['second']}"
    better, worse = ("first", "second") if pair["difference"] > 0 else ("second", "first")
    return f"{pair[better]} is more accurate than {pair[worse]}"


def _evidence(pair: Mapping[str, Any]) -> str:
    return (
        "Of {questions:,} shared questions, {only_first:,} are right only with {first}, and {only_second:,} only with "
        "{second} (p = {p_value:.2g})."
    ).format(**pair)


def _accuracy_table(cells: Sequence[Mapping[str, Any]]) -> Table:
    rows: list[list[Entry]] = [
        [
            c["model"],
            count(c["questions"]),
            proportion(c["correct"], c["scored"]),
            decimal(c["sample_accuracy"]),
            count(c["unintelligible"]),
        ]
        for c in cells
    ]
    caption = (
        "Over the questions whose samples all have a reply, with 95% Wilson intervals. A question's answer is the "
        "commonest among its samples. With no answer in any, it counts as wrong."
    )
    names = columns("Model", "Questions", "Accuracy", "Of one sample", "Replies with no answer")
    return Table("accuracy", "By model", caption, names, rows)


def _pairs_table(pairs: Sequence[Mapping[str, Any]]) -> Table:
    rows: list[list[Entry]] = [
        [
            p["first"],
            p["second"],
            count(p["questions"]),
            Value(f"{p['difference']:+.2f}", p["difference"], p["interval"]),
            p_value(p["p_value"]),
        ]
        for p in pairs
    ]
    caption = (
        "The first's accuracy less the second's, on the questions that both answered. "
        "The test is McNemar's exact one, with Holm's adjustment."
    )
    return Table("comparisons", "Paired", caption, columns("First", "Second", "Questions", "Difference", "p"), rows)
