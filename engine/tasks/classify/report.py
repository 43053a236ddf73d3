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
from ...report.model_pairs import ModelPair, pair_findings, pair_tables
from ...report.replies import reply_browser
from ...report.runs import ModelRun, RunData
from ...report.usage import notices, usage_section
from ...wording import counted
from .baselines import baseline_sentence, baseline_title, baselines
from .credit import (
    PART_NAMES,
    blend_of,
    blend_sentences,
    compare_models,
    copied_sentence,
    is_blended,
    without_model_sentence,
)
from .scores import ScoredModel, scored_rows

SAMPLE_ROWS = 1000
"""The number of replies that the page shows."""
_NO_LABEL = "(no label)"
_MAX_UNFOLDED_CLASSES = 30
_MAX_CLASSES_IN_A_MATRIX = 200
"""A confusion matrix grows with the square of the classes, so beyond this only its largest cells are listed."""
_MAX_LISTED_MISTAKES = 1000
_CONFIDENCE_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def classify_page(runs: Sequence[RunData]) -> Page:
    """Return the page on all the models of these runs."""
    models = []
    for run in runs:
        models += [ScoredModel.of(model) for model in run.models]
    with_gold = [model for model in models if model.predicted.scored]
    pairs, unranked = compare_models([model.run for model in with_gold])

    prediction_tables = [_predictions_table(models), *_weights_tables(models), *_confidence_tables(models)]
    replies = reply_browser(runs, ["predicted"], ["gold", "model_predicted", "confidence"], SAMPLE_ROWS)
    sections = [
        Section("Accuracy", _accuracy_blocks(with_gold, pairs)),
        Section("Predictions", prediction_tables),
        usage_section(runs),
        Section("Replies", [replies]),
    ]
    run_names = ", ".join(run.name for run in runs)
    page_notices = [*notices(runs), *_unscored_notices(models), *unranked]
    findings = [*pair_findings(pairs, "prompts"), *map(_finding, models)]
    return Page("Classification", run_names, page_notices, findings, sections)


def _unscored_notices(models: Sequence[ScoredModel]) -> Iterator[str]:
    """Yield notices of the inputs that are not scored. The own scores have no copied row, so none counts twice."""
    in_prefix = max(model.own.in_prefix for model in models)
    if in_prefix:
        yield f"The scores leave out {counted(in_prefix, 'input')} that the prefix shows with the label."
    copied = max(model.copied for model in models)
    if copied:
        yield copied_sentence(copied)


def _finding(model: ScoredModel) -> Finding:
    scores = model.predicted
    blend = blend_of(model.run)
    subject = model.run.label
    details: list[str] = []
    if blend:
        subject = f"The blend with {model.run.label}"
        details += blend_sentences(blend)

    if scores.scored:
        accuracy = proportion(scores.correct, scores.scored)
        headline = f"{subject} is right on {accuracy.note}: accuracy {accuracy.text} {accuracy.interval_text}"
        if blend:
            headline += f"; the model alone is right on {model.own.correct:,} of {model.own.scored:,}"
        details.append(f"Always answering “{scores.majority.label}” scores {scores.majority_accuracy:.2f}.")
        details += map(baseline_sentence, baselines(model.run))
    else:
        labelled = scores.predictions.total() - scores.predictions[None]
        headline = f"{subject} labelled {labelled:,} of {counted(len(model.run.rows), 'input')}"

    details.append(f"Unintelligible replies: {model.own.predictions[None]:,}. Not answered: {scores.unanswered:,}.")
    if model.labelled_without_model:
        details.append(without_model_sentence(model.labelled_without_model))
    return Finding(headline, " ".join(details))


def _accuracy_blocks(models: Sequence[ScoredModel], pairs: Sequence[ModelPair]) -> list[Block]:
    """Return the tables on the models that have scored rows."""
    if not models:
        return []
    pairs_caption = "Each model's own labels, on the inputs for which both were shown the same examples."
    blocks: list[Block] = [_accuracy_table(models)]
    blocks += pair_tables("models", "Model against model", pairs_caption, "prompts", pairs)
    blocks += _baseline_tables(models)
    blocks.append(_class_table(models))
    for number, model in enumerate(models, start=1):
        if len(model.predicted.labels) <= _MAX_CLASSES_IN_A_MATRIX:
            blocks.append(_confusion_table(number, model))
        else:
            blocks += _mistakes_tables(number, model)
    return blocks


def _accuracy_table(models: Sequence[ScoredModel]) -> Table:
    rows: list[list[Entry]] = []
    for model in models:
        scores = model.predicted
        accuracy = proportion(scores.correct, scores.scored)
        own_accuracy = proportion(model.own.correct, model.own.scored)
        macro_f1 = decimal(scores.macro_f1)
        majority_accuracy = decimal(scores.majority_accuracy)
        rows.append(
            [model.run.label, model.run.job.draws["method"], accuracy, own_accuracy, macro_f1, majority_accuracy]
        )

    caption = (
        "Over the answered inputs that have a label, with 95% Wilson intervals. “Model alone” is the accuracy of the "
        "model's own labels, where an unintelligible reply counts as wrong. The other figures here, and those by class "
        "and by confidence, are of the predictions, which may be a blend. Macro F1 is the mean over the classes that "
        "occur in the labels or the predictions."
    )
    headers = columns("Model", "Method", "Accuracy", "Model alone", "Macro F1", "Commonest class")
    return Table("accuracy", "Overall", caption, headers, rows)


def _baseline_tables(models: Sequence[ScoredModel]) -> list[Table]:
    """Return the table of the baselines, or no table if none labelled a scored row."""
    rows: list[list[Entry]] = []
    for model in models:
        for baseline in baselines(model.run):
            blend_accuracy = BLANK
            if is_blended(model.run.job.draws):
                blend_accuracy = proportion(baseline["blend_correct"], baseline["scored"])
            baseline_accuracy = proportion(baseline["correct"], baseline["scored"])
            own_accuracy = proportion(baseline["model_correct"], baseline["scored"])
            accuracies = [baseline_accuracy, own_accuracy, blend_accuracy]
            tests = [p_value(baseline["p_value"]), p_value(baseline.get("blend_p_value"))]
            rows.append([model.run.label, baseline_title(baseline), *accuracies, *tests])
    if not rows:
        return []

    caption = (
        "A linear SVM on the TF-IDF of words and characters, which needs no language model. All are scored on the "
        "inputs that the baseline was not trained on. Each test is McNemar's exact one, against the baseline."
    )
    headers = [
        *columns("Model", "Baseline"),
        *columns("Baseline", "Model", "Blend", group="Accuracy"),
        *columns("Model", "Blend", group="p"),
    ]
    return [Table("baselines", "Against a baseline", caption, headers, rows)]


def _class_table(models: Sequence[ScoredModel]) -> Table:
    rows: list[list[Entry]] = []
    for model in models:
        for score in model.predicted.classes:
            precision = proportion(score.right, score.predicted)
            recall = proportion(score.right, score.gold)
            rows.append([model.run.label, score.label, count(score.gold), precision, recall, decimal(score.f1)])

    caption = (
        "Precision is the share of a class's predictions that are right, and recall the share of its inputs found."
    )
    headers = columns("Model", "Class", "Inputs", "Precision", "Recall", "F1")
    return Table("classes", "By class", caption, headers, rows)


def _confusion_table(number: int, model: ScoredModel) -> Table:
    scores = model.predicted
    predicted_labels: list[str | None] = list(scores.labels)
    if any(predicted is None for _, predicted in scores.confusion):
        predicted_labels.append(None)

    rows = []
    for true_class in scores.classes:
        row: list[Entry] = [true_class.label]
        for predicted in predicted_labels:
            inputs = scores.confusion[true_class.label, predicted]
            shade = inputs / max(true_class.gold, 1)
            if inputs and predicted != true_class.label:
                shade = -shade
            row.append(Value(f"{inputs:,}", inputs, shade=shade))
        rows.append(row)

    title = f"Confusion matrix of {model.run.label}"
    caption = "Rows are the true classes. The shade is the share of the row: blue where right, red where wrong."
    predicted_names = [label or _NO_LABEL for label in predicted_labels]
    headers = [*columns("True class"), *columns(*predicted_names, group="Predicted")]
    is_large = len(predicted_labels) > _MAX_UNFOLDED_CLASSES
    return Table(f"confusion-{number}", title, caption, headers, rows, folded=is_large)


def _mistakes_tables(number: int, model: ScoredModel) -> list[Table]:
    """Return the table of the commonest mistakes, or no table if there is no mistake."""
    scores = model.predicted
    inputs_by_class = {score.label: score.gold for score in scores.classes}
    mistakes = []
    for (gold, predicted), inputs in scores.confusion.items():
        if predicted != gold:
            mistakes.append((gold, predicted or _NO_LABEL, inputs))
    if not mistakes:
        return []
    mistakes.sort(key=lambda mistake: (-mistake[2], mistake))

    rows: list[list[Entry]] = []
    for gold, predicted, inputs in mistakes[:_MAX_LISTED_MISTAKES]:
        rows.append([gold, predicted, count(inputs), percent(inputs, inputs_by_class[gold])])

    title = f"Commonest mistakes of {model.run.label}"
    caption = (
        f"There are too many classes for a confusion matrix. This lists {len(rows):,} of the "
        f"{counted(len(mistakes), 'pair')} of a true class and a wrong prediction, the commonest first."
    )
    headers = columns("True class", "Predicted", "Inputs", "Share of the class")
    return [Table(f"mistakes-{number}", title, caption, headers, rows, folded=True)]


def _predictions_table(models: Sequence[ScoredModel]) -> Table:
    rows: list[list[Entry]] = []
    for model in models:
        predictions = model.predicted.predictions
        labels: list[str | None] = list(model.predicted.labels)
        if predictions[None]:
            labels.append(None)
        for label in labels:
            shots = count(model.run.job.draws["shots"].get(label))
            share = percent(predictions[label], predictions.total())
            rows.append([model.run.label, label or _NO_LABEL, shots, count(predictions[label]), share])

    caption = "Of all answered inputs, beside the examples of each class that the prefix shows."
    headers = columns("Model", "Label", "Examples", "Predicted", "Share")
    return Table("predictions", "By label", caption, headers, rows)


def _weights_tables(models: Sequence[ScoredModel]) -> list[Table]:
    """Return the table of the blends' weights, or no table if no model has a blend."""
    rows: list[list[Entry]] = []
    for model in models:
        blend = blend_of(model.run)
        if blend and blend["weights"]:
            weights = [decimal(blend["weights"][part]) for part in PART_NAMES]
            held_out_accuracy = proportion(blend["held_out"]["right"], blend["held_out"]["replied"])
            rows.append([model.run.label, held_out_accuracy, *weights])
    if not rows:
        return []

    caption = (
        "A label's score is the weighted sum of these parts, fitted on held-out examples. Each part has its own "
        "scale, so the weights of two parts cannot be compared."
    )
    headers = [*columns("Model", "Alone on held-out examples"), *columns(*PART_NAMES.values(), group="Weight of")]
    return [Table("blend", "The blend", caption, headers, rows)]


def _confidence_tables(models: Sequence[ScoredModel]) -> list[Table]:
    """Return the table of accuracy by confidence, or no table if no prediction has a confidence."""
    rows: list[list[Entry]] = []
    for model in models:
        rows += _confidence_rows(model.run)
    if not rows:
        return []

    caption = (
        "Confidence is the predicted label's probability among the labels. It may be off where the inputs are unlike "
        "the examples, or there is no blend, so choose a threshold by the accuracy beside it."
    )
    headers = columns("Model", "Confidence at least", "Share of inputs", "Accuracy")
    return [Table("confidence", "By confidence", caption, headers, rows)]


def _confidence_rows(model: ModelRun) -> Iterator[list[Entry]]:
    """Yield a row for each threshold that any prediction reaches."""
    rows = model.rows.select(["status", "gold", "in_prefix", "correct", "confidence"])
    rows_with_confidence = len(rows["confidence"].drop_null())
    if not rows_with_confidence:
        return
    for threshold in _CONFIDENCE_THRESHOLDS:
        confident = rows.filter(pc.field("confidence") >= threshold)
        if len(confident):
            correct = scored_rows(confident)["correct"].to_pylist()
            accuracy = proportion(correct.count(True), len(correct))
            yield [model.label, decimal(threshold), percent(len(confident), rows_with_confidence), accuracy]
