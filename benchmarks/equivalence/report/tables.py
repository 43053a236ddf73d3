"""The tables of how many instances learned, what they derived, and what that depends on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from ....engine.report.blocks import (
    BLANK,
    Block,
    Column,
    Entry,
    Table,
    Value,
    columns,
    count,
    decimal,
    p_value,
    percent,
    proportion,
)
from ..design import DERIVED_RELATIONS, Chance
from ..outcomes import EVERYONE, Accuracy, Group, count_replies
from .analysis import POOLED, Analysis, arrow, chance_to_learn, learned_share
from .significance import Contrast, HypothesisTest

_MAX_OPEN_ROWS = 20
"""A longer table starts collapsed."""
_CHANCE_COLUMNS = columns("Coin", "Sorter", group="Chance")
_OUTCOME_COLUMNS = columns("p", "Holm p", "Check", "Verdict")

# Sentences that several captions share.
_ON_HOLM = "Holm's correction covers one model's rows here, and the verdict holds it to 0.05."
_ON_CHANCE = (
    "The chance levels are those of a coin, and of a sorter, which puts the words into classes at random and keeps to "
    "that. Fixed words have none."
)
_ON_FIXED_WORDS = (
    "With fixed words the check needs both controls: it is the corrected p of Fisher's test on who passes, against "
    "shuffled feedback, and 1 if most pass with no training."
)
_ON_POOLED = f"“{POOLED}” is all the conditions with fresh words."


def learning_tables(analyses: Sequence[Analysis]) -> list[Block]:
    """Tabulate the share of each group that met the criterion, and its test against chance."""
    rows: list[list[Entry]] = []
    for analysis in analyses:
        for test in analysis.learning:
            learned = proportion(*learned_share(test.group))
            chance = _chance_values(chance_to_learn(test.group))
            rows.append([analysis.model, test.group.name, learned, *chance, *_outcome_entries(test)])

    headings = [*columns("Model", "Condition", "Learned"), *_CHANCE_COLUMNS, *_OUTCOME_COLUMNS]
    caption = (
        "An instance has learned if it gets every trained pair right in the criterion. "
        f"{_ON_POOLED} {_ON_CHANCE} No model that ignores the feedback passes more often than the sorter, and p is the "
        "binomial chance that the sorter passes so many of those that came to the criterion. Where errors or overflows "
        "ended some sooner, the check asks whether the result would hold if all of those had failed. "
        f"{_ON_FIXED_WORDS} {_ON_HOLM}"
    )
    return _table_if_any("learning", "Instances that learned", caption, headings, rows)


def learning_contrast_tables(analyses: Sequence[Analysis]) -> list[Block]:
    """Tabulate the comparisons of learning between conditions, and with their controls."""
    return _contrast_tables(
        "learning-compared",
        "Learning, compared",
        "The share that learned in each condition, against another or against its own control.",
        columns("Against", "Learned", "Learned there"),
        chain.from_iterable(analysis.learning_contrasts for analysis in analyses),
    )


def relation_tables(analyses: Sequence[Analysis]) -> list[Block]:
    """Tabulate each tested cohort's accuracy in each derived relation, and its test against chance."""
    rows: list[list[Entry]] = []
    for analysis in analyses:
        for test in analysis.relations:
            if test.accuracy is None:
                continue
            instance_count = len(test.group.cohorts[test.cohort])
            row: list[Entry] = [analysis.model, test.group.name, test.cohort, count(instance_count), test.relation]
            row += [accuracy_value(test.accuracy), decimal(analysis.design.chance), *_outcome_entries(test)]
            rows.append(row)

    headings = [*columns("Model", "Condition", "Who", "Instances", "Relation", "Accuracy", "Chance"), *_OUTCOME_COLUMNS]
    caption = (
        "The instance is the unit. Intervals are from 10,000 bootstrap samples of instances, or Wilson's where all "
        "agree, and p is from a two-sided sign-flip test against chance. An unintelligible reply counts as wrong, "
        f"which can put a score below chance. {_ON_POOLED} The check is the corrected p of a second test, which rules "
        "out links that the model had beforehand. With fresh words it is the same test over all instances. An untested "
        "one counts at chance, but as wrong in what rests on words that it linked against the classes. "
        f"{_ON_FIXED_WORDS} {_ON_HOLM}"
    )
    return _table_if_any("relations", "Accuracy against chance", caption, headings, rows)


def direction_tables(analyses: Sequence[Analysis]) -> list[Block]:
    """Tabulate the share of each tested cohort that passes each derived direction, and that passes them all."""
    rows = []
    for analysis in analyses:
        for group in analysis.groups_with_pooled:
            for cohort, instances in group.cohorts.items():
                if instances:
                    rows += _direction_rows(group, cohort)

    headings = [*columns("Model", "Condition", "Who", "Direction", "Passed"), *_CHANCE_COLUMNS]
    caption = (
        "To pass a direction is to get all its probes right. Those who pass them all have formed the classes. "
        f"{_ON_CHANCE}"
    )
    return _table_if_any("directions", "Instances that pass each direction", caption, headings, rows, collapse=True)


def _direction_rows(group: Group, cohort: str) -> list[list[Entry]]:
    all_directions = group.design.directions(*DERIVED_RELATIONS)
    directions_by_row = {arrow(direction): [direction] for direction in all_directions}
    directions_by_row["all"] = all_directions

    instances = group.cohorts[cohort]
    rows: list[list[Entry]] = []
    for name, directions in directions_by_row.items():
        passing = [instance for instance in instances if instance.passes(*directions)]
        chance = None
        if not group.has_fixed_words:
            chance = group.design.chance_to_pass(*directions)
        share = proportion(len(passing), len(instances))
        rows.append([group.model, group.name, cohort, name, share, *_chance_values(chance)])
    return rows


def dependence_tables(analyses: Sequence[Analysis]) -> list[Block]:
    """Tabulate how transitivity depends on symmetry."""
    return _contrast_tables(
        "transitivity-given-symmetry",
        "Transitivity, with symmetry and without",
        "The share that passes a transitive direction. The paper gives both 58% and 85%: the first reads as either "
        "direction given either symmetry, the second as a direction given the symmetry that it rests on. "
        f"{_ON_POOLED}",
        columns("Reading", "With", "Without"),
        chain.from_iterable(analysis.dependence for analysis in analyses),
    )


def distance_tables(analyses: Sequence[Analysis]) -> list[Block]:
    """Tabulate how symmetry depends on the distance between a set's words."""
    return _contrast_tables(
        "symmetry-by-distance",
        "Symmetry, for near and far words",
        "The share that passes the first symmetry (B→A in the paper's structure), by the cosine distance within one "
        "set. Near and far are the outer quartiles in the distance condition, and the two sides of the median in "
        "categories.",
        columns("Set", "Near", "Far"),
        chain.from_iterable(analysis.distance for analysis in analyses),
    )


def reply_tables(analyses: Sequence[Analysis]) -> list[Block]:
    """Tabulate how many of each group's replies were unintelligible, cut off, or simply the first option."""
    rows = []
    for analysis in analyses:
        rows += [_reply_row(group) for group in analysis.groups]

    headings = columns(
        "Model", "Condition", "Unfinished instances", "Replies", "Unintelligible", "Cut off", "First option"
    )
    caption = (
        "A reply is unintelligible unless it names exactly one option, and neither denies it nor takes it back. It is "
        "cut off if it reached --max-tokens. The first option's share is of the intelligible replies. An instance with "
        "a failed request is unfinished. It counts for learning if it got through the criterion, and for no test."
    )
    return _table_if_any("replies", "How the models replied", caption, headings, rows)


def _reply_row(group: Group) -> list[Entry]:
    replies = count_replies([group])
    return [
        group.model,
        group.name,
        count(group.unfinished_count),
        count(replies.total),
        percent(replies.unintelligible, replies.total),
        percent(replies.cut_off, replies.total),
        percent(replies.first_option, replies.total - replies.unintelligible),
    ]


def accuracy_value(accuracy: Accuracy | None) -> Value:
    if accuracy is None:
        return BLANK
    return Value(f"{accuracy.mean:.2f}", accuracy.mean, accuracy.interval)


def _chance_values(chance: Chance | None) -> list[Value]:
    """Return the entries under `_CHANCE_COLUMNS`."""
    if chance is None:
        return [BLANK, BLANK]
    return [_probability_value(chance.coin), _probability_value(chance.sorter)]


def _probability_value(probability: float) -> Value:
    if probability < 0.005:
        return Value("<0.01", probability)
    return decimal(probability)


def _outcome_entries(test: HypothesisTest) -> list[Entry]:
    """Return the entries under `_OUTCOME_COLUMNS`."""
    check = BLANK
    if test.check:
        check = p_value(test.check.adjusted_p)
        if test.check.is_significant and not test.check.is_higher:
            check = replace(check, note="lower")
    return [p_value(test.p_value), p_value(test.adjusted_p), check, test.verdict()]


def _contrast_tables(
    name: str, title: str, caption: str, own_headings: Sequence[Column], contrasts: Iterable[Contrast]
) -> list[Block]:
    """Tabulate some contrasts. `own_headings` name their subject, their first share and their second share."""
    rows = [_contrast_row(contrast) for contrast in contrasts if contrast.first.whole or contrast.second.whole]
    headings = [*columns("Model", "Condition"), *own_headings, *_CHANCE_COLUMNS, *columns("p", "Holm p", "Verdict")]
    caption = f"{caption} {_ON_CHANCE} The test is Fisher's, two-sided. {_ON_HOLM}"
    return _table_if_any(name, title, caption, headings, rows)


def _contrast_row(contrast: Contrast) -> list[Entry]:
    condition = contrast.group.name
    if contrast.cohort != EVERYONE:
        condition += f", {contrast.cohort}"
    verdict = contrast.verdict()
    if contrast.p_value is None:
        verdict = "one side is empty"

    return [
        contrast.group.model,
        condition,
        contrast.subject,
        proportion(*contrast.first),
        proportion(*contrast.second),
        *_chance_values(contrast.chance),
        p_value(contrast.p_value),
        p_value(contrast.adjusted_p),
        verdict,
    ]


def _table_if_any(
    name: str, title: str, caption: str, headings: Sequence[Column], rows: list[list[Entry]], *, collapse: bool = False
) -> list[Block]:
    """Return a table if there are rows. Its first column, the model, is dropped if all rows have the same."""
    if not rows:
        return []
    if len({row[0] for row in rows}) == 1:
        headings = headings[1:]
        rows = [row[1:] for row in rows]
    return [Table(name, title, caption, headings, rows, folded=collapse or len(rows) > _MAX_OPEN_ROWS)]
