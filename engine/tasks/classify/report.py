"""The report's page on a classification."""

from collections.abc import Iterator, Sequence

import pyarrow.compute as pc

from ...report.blocks import (
    BLANK,
    Block,
    Entry,
    Finding,
    Page,
    Section,
    Table,
    Value,
    columns,
    count,
    decimal,
    p_value,
    percent,
    proportion,
)
from ...report.model_pairs import pair_findings, pair_tables
from ...report.replies import reply_browser
from ...report.runs import ModelRun, RunData
from ...report.usage import notices, usage_section
from ...wording import counted
from .baselines import baselines, sentence, title
from .credit import (
    PART_NAMES,
    blend_of,
    blend_sentences,
    compare_models,
    is_blended,
    scored_rows,
    without_model_sentence,
)
from .scores import Scores, labelled_without_model, scores_of

SAMPLE_ROWS = 1000
_UNINTELLIGIBLE = "(no label)"
_MATRIX_CLASSES = 30
_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


Scored = Sequence[tuple[ModelRun, Scores]]


def classify_page(runs: Sequence[RunData]) -> Page:
    models = []
    asked = []
    findings = []
    accuracies = []
    for run in runs:
        for model in run.models:
            scores, own = scores_of(model)
            models.append((model, scores))
            asked.append((model, own))
            findings.append(_finding(model, scores, own))
            if scores.scored:
                accuracies.append(_accuracy_row(model, scores, own))
    scored = [(model, scores) for model, scores in models if scores.scored]
    pairs, unranked = compare_models([model for model, _ in scored])

    accuracy_blocks: list[Block] = []
    if scored:
        caption = "Each model's own labels, on the inputs for which both were shown the same examples."
        accuracy_blocks.append(_accuracy(accuracies))
        accuracy_blocks += pair_tables("models", "Model against model", caption, "prompts", pairs)
        accuracy_blocks += [*_baselines(scored), _per_class(scored)]
        accuracy_blocks += [_confusion(number, *pair) for number, pair in enumerate(scored, start=1)]
    facts = ["gold", "model_predicted", "confidence"]
    return Page(
        "Classification",
        ", ".join(run.name for run in runs),
        [*notices(runs), *_left_out(asked), *unranked],
        [*pair_findings(pairs, "prompts"), *findings],
        [
            Section("Accuracy", accuracy_blocks),
            Section("Predictions", [_predictions(models), *_weights(models), *_confidence(models)]),
            usage_section(runs),
            Section("Replies", [reply_browser(runs, ["predicted"], facts, SAMPLE_ROWS)]),
        ],
    )


def _left_out(models: Scored) -> Iterator[str]:
    """The scores are those of the models' own labels, which have no copied row, so no input is counted twice."""
    in_prefix = max(scores.in_prefix for _, scores in models)
    if in_prefix:
        yield f"The scores leave out {counted(in_prefix, 'input')} that the prefix shows with the label."
    copied = max(pc.sum(model.rows["copied"], min_count=0).as_py() for model, _ in models)
    if copied:
        yield f"Not asked or scored: {counted(copied, 'input')} that the examples have with that label."


def _finding(model: ModelRun, scores: Scores, own: Scores) -> Finding:
    blend = blend_of(model.rows, model.job.draws)
    subject = model.label
    details: list[str] = []
    if blend:
        subject = f"The blend with {model.label}"
        details += blend_sentences(blend)

    if scores.scored:
        accuracy = proportion(scores.correct, scores.scored)
        headline = f"{subject} is right on {accuracy.note}: accuracy {accuracy.text} {accuracy.interval_text}"
        if blend:
            headline += f"; the model alone is right on {own.correct:,} of {own.scored:,}"
        majority = scores.majority
        details.append(f"Always answering “{majority.label}” scores {majority.gold / scores.scored:.2f}.")
        details += map(sentence, baselines(model.rows, model.job.draws))
    else:
        labelled = scores.predictions.total() - scores.predictions[None]
        headline = f"{subject} labelled {labelled:,} of {counted(len(model.rows), 'input')}"
    details.append(f"Unintelligible replies: {own.predictions[None]:,}. Not answered: {scores.unanswered:,}.")
    without_model = labelled_without_model(scores, own)
    if without_model:
        details.append(without_model_sentence(without_model))
    return Finding(headline, " ".join(details))


def _accuracy_row(model: ModelRun, scores: Scores, own: Scores) -> list[Entry]:
    return [
        model.label,
        model.job.draws["method"],
        proportion(scores.correct, scores.scored),
        proportion(own.correct, own.scored),
        decimal(scores.macro_f1),
        decimal(scores.majority.gold / scores.scored),
    ]


def _accuracy(rows: Sequence[list[Entry]]) -> Table:
    caption = (
        "Over the answered inputs that have a label, with 95% Wilson intervals. “Model alone” is the accuracy of the "
        "model's own labels, where an unintelligible reply counts as wrong. The other figures here, and those by class "
        "and by confidence, are of the predictions, which may be a blend. Macro F1 is the mean over the classes that "
        "occur in the labels or the predictions."
    )
    names = columns("Model", "Method", "Accuracy", "Model alone", "Macro F1", "Commonest class")
    return Table("accuracy", "Overall", caption, names, rows)


def _baselines(models: Scored) -> list[Table]:
    rows: list[list[Entry]] = []
    for model, _ in models:
        for baseline in baselines(model.rows, model.job.draws):
            blend = BLANK
            if is_blended(model.job.draws):
                blend = proportion(baseline["blend_correct"], baseline["scored"])
            alone = proportion(baseline["model_correct"], baseline["scored"])
            accuracies = [proportion(baseline["correct"], baseline["scored"]), alone, blend]
            tests = [p_value(baseline["p_value"]), p_value(baseline.get("blend_p_value"))]
            rows.append([model.label, title(baseline), *accuracies, *tests])
    caption = (
        "A linear SVM on the TF-IDF of words and characters, which needs no language model. All are scored on the "
        "inputs that the baseline was not trained on. Each test is McNemar's exact one, against the baseline."
    )
    names = [
        *columns("Model", "Baseline"),
        *columns("Baseline", "Model", "Blend", group="Accuracy"),
        *columns("Model", "Blend", group="p"),
    ]
    return [Table("baselines", "Against a baseline", caption, names, rows)] if rows else []


def _weights(models: Scored) -> list[Table]:
    rows: list[list[Entry]] = []
    for model, _ in models:
        blend = blend_of(model.rows, model.job.draws)
        if blend and blend["weights"]:
            weights = [decimal(blend["weights"][part]) for part in PART_NAMES]
            alone = proportion(blend["held_out"]["right"], blend["held_out"]["replied"])
            rows.append([model.label, alone, *weights])
    caption = (
        "A label's score is the weighted sum of these parts, fitted on held-out examples. Each part has its own "
        "scale, so the weights of two parts cannot be compared."
    )
    names = [*columns("Model", "Alone on held-out examples"), *columns(*PART_NAMES.values(), group="Weight of")]
    return [Table("blend", "The blend", caption, names, rows)] if rows else []


def _per_class(models: Scored) -> Table:
    rows: list[list[Entry]] = [
        [
            model.label,
            c.label,
            count(c.gold),
            proportion(c.right, c.predicted),
            proportion(c.right, c.gold),
            decimal(c.f1),
        ]
        for model, scores in models
        for c in scores.classes
    ]
    caption = (
        "Precision is the share of a class's predictions that are right, and recall the share of its inputs found."
    )
    return Table("classes", "By class", caption, columns("Model", "Class", "Inputs", "Precision", "Recall", "F1"), rows)


def _confusion(number: int, model: ModelRun, scores: Scores) -> Table:
    guesses = [*scores.labels, *([None] if any(guess is None for _, guess in scores.confusion) else [])]
    rows: list[list[Entry]] = [
        [c.label, *(_shaded(scores.confusion[c.label, guess], c.gold, right=guess == c.label) for guess in guesses)]
        for c in scores.classes
    ]
    return Table(
        f"confusion-{number}",
        f"Confusion matrix of {model.label}",
        "Rows are the true classes. The shade is the share of the row: blue where right, red where wrong.",
        [*columns("True class"), *columns(*(guess or _UNINTELLIGIBLE for guess in guesses), group="Predicted")],
        rows,
        folded=len(guesses) > _MATRIX_CLASSES,
    )


def _shaded(part: int, whole: int, *, right: bool) -> Value:
    return Value(f"{part:,}", part, shade=(1 if right else -1) * part / max(whole, 1))


def _predictions(models: Scored) -> Table:
    rows: list[list[Entry]] = [
        [
            model.label,
            label or _UNINTELLIGIBLE,
            count(model.job.draws["shots"].get(label)),
            count(scores.predictions[label]),
            percent(scores.predictions[label], scores.predictions.total()),
        ]
        for model, scores in models
        for label in (*scores.labels, *([None] if scores.predictions[None] else []))
    ]
    caption = "Of all answered inputs, beside the examples of each class that the prefix shows."
    return Table("predictions", "By label", caption, columns("Model", "Label", "Examples", "Predicted", "Share"), rows)


def _confidence(models: Scored) -> list[Table]:
    caption = (
        "Confidence is the predicted label's probability among the labels. It may be off where the inputs are unlike "
        "the examples, or there is no blend, so choose a threshold by the accuracy beside it."
    )
    rows = [row for model, _ in models for row in _thresholds(model)]
    names = columns("Model", "Confidence at least", "Share of inputs", "Accuracy")
    return [Table("confidence", "By confidence", caption, names, rows)] if rows else []


def _thresholds(model: ModelRun) -> Iterator[list[Entry]]:
    rated = model.rows.select(["status", "gold", "in_prefix", "correct", "confidence"])
    whole = len(rated["confidence"].drop_null())
    for threshold in _THRESHOLDS if whole else ():
        if len(sure := rated.filter(pc.field("confidence") >= threshold)):
            correct = scored_rows(sure)["correct"].to_pylist()
            yield [model.label, decimal(threshold), percent(len(sure), whole), proportion(sum(correct), len(correct))]
