"""The Explanations section: right answers against right patterns, the paper's Table 1, and the coders' agreement."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

from ....engine.report.blocks import BLANK, Block, Entry, Table, Value, columns, count, decimal
from ....engine.report.groups import grouped
from ....engine.report.runs import RunData
from ....engine.report.stats import cohens_kappa
from ....engine.wording import counted
from ..coding.explanations import Explanation, explanations_in, is_judge
from ..coding.judge import judge_codings
from ..coding.scheme import ATTRIBUTES, ELEMENTS, GROUPS, MEANINGS, METHODS, ORGANISATION, PATTERN, Coding
from ..coding.sheets import stored_codes
from .published import TABLE_1, PublishedCoding
from .solvers import share_value

_INTRODUCTION = (
    "First replies to the reasoning prompt are coded by the paper's Figure 8, pooled over languages, types and "
    "hints. A judge's codes are model-labelled, and only as good as the judge: have people code a sample with "
    "“fanshot codes”, and look at the agreement. As in the paper, finding one of a puzzle's rules counts as "
    "finding its pattern."
)

CodedExplanations = Sequence[tuple[Explanation, Coding]]


@dataclass(frozen=True)
class Coder:
    """A judge model, or a person who filled in a sheet."""

    name: str
    """A judge's name says that its codes are model-labelled."""
    is_judge: bool
    explanations: Sequence[Explanation]
    """All the explanations of its run, coded or not."""
    codings: Mapping[str, Coding | None]
    """Its codings by the key of each explanation. None stands for an unreadable reply of the judge."""

    @property
    def coded(self) -> CodedExplanations:
        """The explanations that it has coded, each with its coding."""
        coded = []
        for explanation in self.explanations:
            coding = self.codings.get(explanation.key)
            if coding:
                coded.append((explanation, coding))
        return coded

    @property
    def unreadable(self) -> int:
        """The number of explanations on which its reply is unreadable."""
        attempted = sum(1 for explanation in self.explanations if explanation.key in self.codings)
        return attempted - len(self.coded)


@dataclass(frozen=True)
class PatternCounts:
    """Counts over the explanations that are coded for whether they found the pattern."""

    explanations: int
    right_answers: int
    right_patterns: int
    both_right: int

    @classmethod
    def of(cls, coded: CodedExplanations) -> Self:
        outcomes = [(explanation.correct, coding[PATTERN]) for explanation, coding in coded if PATTERN in coding]
        return cls(
            explanations=len(outcomes),
            right_answers=sum(1 for answer, _ in outcomes if answer),
            right_patterns=sum(1 for _, pattern in outcomes if pattern),
            both_right=sum(1 for answer, pattern in outcomes if answer and pattern),
        )


@dataclass(frozen=True)
class _CodedGroup:
    """One coder's codings of one model's explanations of one problem. It makes one row of a table."""

    problem: str
    model: str
    coder: str
    coded: CodedExplanations

    def share_true(self, codes: Iterable[str]) -> Value:
        """Return how often these codes are true, of the times that they were given a value."""
        values = []
        for code in codes:
            values += [coding[code] for _, coding in self.coded if code in coding]
        return share_value(values.count(True), len(values))


def read_coders(runs: Sequence[RunData]) -> list[Coder]:
    """Return each run's judges, and the people whose sheets it has imported."""
    coders = []
    for run in runs:
        judges = [model for model in run.models if is_judge(model)]
        sheets = stored_codes(run.folder.path)
        if not judges and not sheets:
            continue

        explanations = explanations_in(run)
        for judge in judges:
            name = f"{judge.label}, model-labelled"
            judged = judge_codings(judge, explanations)
            coders.append(Coder(name, is_judge=True, explanations=explanations, codings=judged))
        for name, codings in sheets.items():
            coders.append(Coder(f"sheet “{name}”", is_judge=False, explanations=explanations, codings=codings))
    return coders


def stale_code_notices(coders: Sequence[Coder]) -> Iterator[str]:
    """Yield a notice for each coder that has codes for explanations which are no longer among the run's results."""
    for coder in coders:
        current_keys = {explanation.key for explanation in coder.explanations}
        stale = len(coder.codings.keys() - current_keys)
        if stale:
            yield (
                f"The {coder.name} codes {counted(stale, 'explanation')} that the latest command leaves out. Those "
                "codes stay stored, and count again if the earlier command is repeated."
            )


def coding_blocks(coders: Sequence[Coder]) -> list[Block]:
    """Return the section's text and those of its tables that have rows, or nothing if there is no coder."""
    if not coders:
        return []

    groups = []
    for coder in coders:
        by_problem_and_model = grouped(coder.coded, lambda pair: (pair[0].puzzle.problem, pair[0].model))
        for (problem, model), coded in by_problem_and_model.items():
            groups.append(_CodedGroup(problem, model, coder.name, coded))
    groups.sort(key=lambda group: group.problem)

    tables = [_coverage_table(coders), _patterns_table(groups), _procedures_table(groups), _agreement_table(coders)]
    return [_INTRODUCTION, *(table for table in tables if table.rows)]


def _coverage_table(coders: Sequence[Coder]) -> Table:
    rows: list[list[Entry]] = []
    for coder in coders:
        total = len(coder.explanations)
        coded = len(coder.coded)
        not_coded = total - coded - coder.unreadable
        rows.append([coder.name, count(total), count(coded), count(coder.unreadable), count(not_coded)])

    return Table(
        "coders",
        "Coders",
        "A judge's reply is unreadable unless it gives every code one value. It then enters no other table.",
        columns("Coder", "Explanations", "Coded", "Unreadable", "Not coded"),
        rows,
    )


def _patterns_table(groups: Sequence[_CodedGroup]) -> Table:
    return Table(
        "answers-and-patterns",
        "Right answers against right patterns",
        "The paper's main finding: a right answer need not come from the right rule. Rows marked model-labelled rest "
        "on a judge model. The published figures are for the paper's own few puzzles: Italian agreement with the "
        "appendix answer set, English causatives and the Italian mixture.",
        [
            *columns("Problem", "Model", "Coder", "Right answer", "Right pattern", "Right answers with the pattern"),
            *columns("Answer", "Pattern", group="Published, ChatGPT-4"),
        ],
        [_patterns_row(group) for group in groups],
    )


def _patterns_row(group: _CodedGroup) -> list[Entry]:
    published = [BLANK, BLANK]
    paper = TABLE_1.get(group.problem)
    if paper:
        published = [
            share_value(paper.right_answers, paper.explanations),
            share_value(paper.right_patterns, paper.explanations),
        ]

    counts = PatternCounts.of(group.coded)
    return [
        group.problem,
        group.model,
        group.coder,
        share_value(counts.right_answers, counts.explanations),
        share_value(counts.right_patterns, counts.explanations),
        share_value(counts.both_right, counts.right_answers),
        *published,
    ]


def _procedures_table(groups: Sequence[_CodedGroup]) -> Table:
    """Return the paper's Table 1 for these explanations, with the published row after each problem's own."""
    rows = []
    for problem, groups_of_problem in grouped(groups, lambda group: group.problem).items():
        rows += [_procedures_row(group) for group in groups_of_problem]
        if problem in TABLE_1:
            rows.append(_published_procedures_row(problem, TABLE_1[problem]))

    return Table(
        "table-1",
        "How the explanations go about it (the paper's Table 1)",
        "Elements and attributes are shares of all that could be named. Rows marked model-labelled rest on a judge "
        "model, and ChatGPT-4's are the published ones.",
        [
            *columns("Problem", "Model", "Coder"),
            *columns("Elements", "Attributes", group="Identified"),
            *columns("One at a time", "Pairwise", "Row-wise", "Unordered", group="Organisation of mentions"),
            *columns("By rule", "By elimination", group="Finding answers"),
        ],
        rows,
    )


def _procedures_row(group: _CodedGroup) -> list[Entry]:
    identified = [group.share_true(ELEMENTS), group.share_true(ATTRIBUTES)]
    procedures = [group.share_true([code]) for code in [*ORGANISATION, *METHODS]]
    return [group.problem, group.model, group.coder, *identified, *procedures]


def _published_procedures_row(problem: str, paper: PublishedCoding) -> list[Entry]:
    identified = [share_value(*paper.elements), share_value(*paper.attributes)]
    procedures = [share_value(times, paper.explanations) for times in paper.procedures]
    return [problem, "ChatGPT-4", "the paper's author", *identified, *procedures]


def _agreement_table(coders: Sequence[Coder]) -> Table:
    rows: list[list[Entry]] = []
    for first, second in combinations(coders, 2):
        rows += _agreement_rows(first, second)

    return Table(
        "agreement",
        "Agreement between coders",
        "Over the codes that both gave. Cohen's kappa is 0 for chance agreement and 1 for full agreement; it has no "
        "value where both give one answer throughout. Pooling codes of different frequency raises it.",
        columns("Coder", "Other coder", "Codes", "Agreed", "Kappa"),
        rows,
    )


def _agreement_rows(first: Coder, second: Coder) -> Iterator[list[Entry]]:
    """Yield a row for each group of codes, and one for all codes, where both coders gave any."""
    code_groups = {**GROUPS, "all": list(MEANINGS)}
    for group_name, codes in code_groups.items():
        pairs = _paired_values(first, second, codes)
        if not pairs:
            continue
        agreed = sum(1 for ours, theirs in pairs if ours == theirs)
        first_values, second_values = zip(*pairs, strict=True)
        kappa = cohens_kappa(first_values, second_values)
        yield [first.name, second.name, group_name, share_value(agreed, len(pairs)), decimal(kappa)]


def _paired_values(first: Coder, second: Coder, codes: Sequence[str]) -> list[tuple[bool, bool]]:
    """Return the two coders' values wherever both gave one of these codes to the same explanation."""
    pairs = []
    for explanation, ours in first.coded:
        theirs = second.codings.get(explanation.key) or {}
        pairs += [(ours[code], theirs[code]) for code in codes if code in ours and code in theirs]
    return pairs
