"""Who learned, what they derived, and what that depends on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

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
from ..design import DERIVED, Chance
from ..outcomes import Accuracy
from .analysis import POOLED, Analysis, Contrast, Share, Test, arrow, learned

_MOST_OPEN_ROWS = 20
_HOLM = "Holm's correction covers one model's rows here, and the verdict holds it to 0.05."
_CHANCE = (
    "The chance levels are those of a coin, and of a sorter, which puts the words into classes at random and keeps to "
    "that. Fixed words have none."
)
_FIXED_CHECK = (
    "With fixed words the check needs both controls: it is the corrected p of Fisher's test on who passes, against "
    "shuffled feedback, and 1 if most pass with no training."
)
_POOLED = f"“{POOLED}” is all the conditions with fresh words."
CHANCE_COLUMNS = columns("Coin", "Sorter", group="Chance")


def chance_values(chance: Chance | None) -> list[Value]:
    return [Value(f"{p:.2f}" if p >= 0.005 else "<0.01", p) for p in chance] if chance else [BLANK, BLANK]


def learning_tables(analyses: Sequence[Analysis]) -> list[Block]:
    rows: list[list[Entry]] = [
        [
            analysis.model,
            test.group.name,
            proportion(*learned(test.group)),
            *chance_values(None if test.group.has_fixed_words else analysis.design.chance_to_learn),
            *_checked_outcome(test),
        ]
        for analysis in analyses
        for test in analysis.learning
    ]
    heads = [*columns("Model", "Condition", "Learned"), *CHANCE_COLUMNS, *columns("p", "Holm p", "Check", "Verdict")]
    caption = (
        "An instance has learned if it gets every trained pair right in the criterion. "
        f"{_POOLED} {_CHANCE} No model that ignores the feedback passes more often than the sorter, and p is the "
        "binomial chance that the sorter passes so many of those that came to the criterion. Where errors or overflows "
        "ended some sooner, the check asks whether the result would hold if all of those had failed. "
        f"{_FIXED_CHECK} {_HOLM}"
    )
    return _table("learning", "Instances that learned", caption, heads, rows) + _contrasts(
        "learning-compared",
        "Learning, compared",
        "The share that learned in each condition, against another or against its own control.",
        ["Against", "Learned", "Learned there"],
        [contrast for analysis in analyses for contrast in analysis.between],
    )


def relation_tables(analyses: Sequence[Analysis]) -> list[Block]:
    rows: list[list[Entry]] = [
        [
            analysis.model,
            test.group.name,
            test.who,
            count(len(test.group.tested[test.who])),
            test.relation,
            accuracy_value(test.accuracy),
            decimal(analysis.design.chance),
            *_checked_outcome(test),
        ]
        for analysis in analyses
        for test in analysis.relations
        if test.accuracy
    ]
    heads = columns(
        "Model", "Condition", "Who", "Instances", "Relation", "Accuracy", "Chance", "p", "Holm p", "Check", "Verdict"
    )
    caption = (
        "The instance is the unit. Intervals are from 10,000 bootstrap samples of instances, or Wilson's where all "
        "agree, and p is from a two-sided sign-flip test against chance. An unintelligible reply counts as wrong, "
        f"which can put a score below chance. {_POOLED} The check is the corrected p of a second test, which rules out "
        "links that the model had beforehand. With fresh words it is the same test over all instances. An untested one "
        "counts at chance, but as wrong in what rests on words that it linked against the classes. "
        f"{_FIXED_CHECK} {_HOLM}"
    )
    return [*_table("relations", "Accuracy against chance", caption, heads, rows), *_passes(analyses)]


def dependence_tables(analyses: Sequence[Analysis]) -> list[Block]:
    return _contrasts(
        "transitivity-given-symmetry",
        "Transitivity, with symmetry and without",
        "The share that passes a transitive direction. The paper gives both 58% and 85%: the first reads as either "
        "direction given either symmetry, the second as a direction given the symmetry that it rests on. "
        f"{_POOLED}",
        ["Reading", "With", "Without"],
        [contrast for analysis in analyses for contrast in analysis.dependence],
    )


def distance_tables(analyses: Sequence[Analysis]) -> list[Block]:
    return _contrasts(
        "symmetry-by-distance",
        "Symmetry, for near and far words",
        "The share that passes the first symmetry (B→A in the paper's structure), by the cosine distance within one "
        "set. Near and far are the outer quartiles in the distance condition, and the two sides of the median in "
        "categories.",
        ["Set", "Near", "Far"],
        [contrast for analysis in analyses for contrast in analysis.distance],
    )


def reply_tables(analyses: Sequence[Analysis]) -> list[Block]:
    rows: list[list[Entry]] = []
    for group in (group for analysis in analyses for group in analysis.groups):
        replies = sum((instance.replies for instance in group.instances), Counter[str]())
        shares = [percent(replies[kind], replies["all"]) for kind in ("unintelligible", "cut off")]
        first = percent(replies["first option"], replies["all"] - replies["unintelligible"])
        unfinished = count(group.unfinished)
        rows.append([group.model, group.name, unfinished, count(replies["all"]), *shares, first])
    heads = columns(
        "Model", "Condition", "Unfinished instances", "Replies", "Unintelligible", "Cut off", "First option"
    )
    caption = (
        "A reply is unintelligible unless it names exactly one option, and neither denies it nor takes it back. It is "
        "cut off if it reached --max-tokens. The "
        "first option's share is of the intelligible replies. An instance with a failed request is unfinished. It "
        "counts for learning if it got through the criterion, and for no test."
    )
    return _table("replies", "How the models replied", caption, heads, rows)


def accuracy_value(accuracy: Accuracy | None) -> Value:
    return BLANK if accuracy is None else Value(f"{accuracy.mean:.2f}", accuracy.mean, accuracy.interval)


def _passes(analyses: Sequence[Analysis]) -> list[Block]:
    rows: list[list[Entry]] = []
    for group in (group for analysis in analyses for group in analysis.with_pooled):
        directions = [direction for relation in DERIVED for direction in group.design.directions(relation)]
        for who, instances in group.tested.items():
            for name, tested in (
                ({arrow(d): [d] for d in directions} | {"all": directions}).items() if instances else ()
            ):
                share = Share(sum(instance.passes(*tested) for instance in instances), len(instances))
                chance = None if group.has_fixed_words else group.design.chance_to_pass(*tested)
                rows.append([group.model, group.name, who, name, proportion(*share), *chance_values(chance)])
    heads = [*columns("Model", "Condition", "Who", "Direction", "Passed"), *CHANCE_COLUMNS]
    caption = "To pass a direction is to get all its probes right. Those who pass them all have formed the classes."
    return _table("directions", "Instances that pass each direction", f"{caption} {_CHANCE}", heads, rows, folded=True)


def _contrasts(name: str, title: str, caption: str, heads: list[str], contrasts: Sequence[Contrast]) -> list[Block]:
    rows: list[list[Entry]] = [
        [
            c.group.model,
            c.group.name if c.who == "all" else f"{c.group.name}, {c.who}",
            c.subject,
            proportion(*c.first),
            proportion(*c.second),
            *chance_values(c.chance),
            *_outcome(
                c, c.verdict("higher", "lower", "no clear difference") if c.p_value is not None else "one side is empty"
            ),
        ]
        for c in contrasts
        if c.first.whole or c.second.whole
    ]
    named = [*columns("Model", "Condition", *heads), *CHANCE_COLUMNS, *columns("p", "Holm p", "Verdict")]
    return _table(name, title, f"{caption} {_CHANCE} The test is Fisher's, two-sided. {_HOLM}", named, rows)


def _outcome(test: Test, verdict: str) -> list[Entry]:
    return [p_value(test.p_value), p_value(test.adjusted_p), verdict]


def _checked_outcome(test: Test) -> list[Entry]:
    check = p_value(test.check.adjusted_p if test.check else None)
    if test.check and test.check.significant and not test.check.higher:
        check = replace(check, note="lower")
    return [p_value(test.p_value), p_value(test.adjusted_p), check, test.verdict()]


def _table(
    name: str, title: str, caption: str, heads: Sequence[Column], rows: list[list[Entry]], folded: bool = False
) -> list[Block]:
    """One model's name would fill a column to no purpose."""
    skip = len({row[0] for row in rows}) == 1
    folded = folded or len(rows) > _MOST_OPEN_ROWS
    return [Table(name, title, caption, heads[skip:], [row[skip:] for row in rows], folded)] if rows else []
