"""The coded explanations: right answers against right patterns, the paper's Table 1, and agreement among coders."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from ....engine.report.blocks import BLANK, Block, Entry, Table, columns, count, decimal
from ....engine.report.groups import grouped
from ....engine.report.runs import RunData
from ....engine.report.stats import cohens_kappa
from ....engine.wording import counted
from ..coding.judge import Explanation, explanations_in, is_judge, judge_codings
from ..coding.scheme import ATTRIBUTES, ELEMENTS, GROUPS, MEANINGS, METHODS, ORGANISATION, PATTERN, Coding
from ..coding.sheets import stored_codes
from .published import TABLE_1
from .solvers import share

_PAPER = ("ChatGPT-4", "the paper's author")
_PROCEDURES = [*ORGANISATION, *METHODS]
Coded = Sequence[tuple[Explanation, Coding]]


@dataclass(frozen=True)
class Coder:
    name: str
    """A judge's says that its codes are model-labelled."""
    is_judge: bool
    explanations: Sequence[Explanation]
    """All those of its run."""
    codings: Mapping[str, Coding | None]

    @property
    def coded(self) -> Coded:
        return [(e, coding) for e in self.explanations if (coding := self.codings.get(e.key))]

    @property
    def unreadable(self) -> int:
        return sum(e.key in self.codings for e in self.explanations) - len(self.coded)


def read_coders(runs: Sequence[RunData]) -> list[Coder]:
    coders = []
    for run in runs:
        judges, people = list(filter(is_judge, run.models)), stored_codes(run.folder.path)
        found = explanations_in(run) if judges or people else []
        coders += [
            Coder(f"{judge.label}, model-labelled", True, found, judge_codings(judge, found)) for judge in judges
        ]
        coders += [Coder(f"sheet “{name}”", False, found, codings) for name, codings in people.items()]
    return coders


def stale_codes(coders: Sequence[Coder]) -> Iterator[str]:
    for coder in coders:
        if stale := len(coder.codings.keys() - {explanation.key for explanation in coder.explanations}):
            yield (
                f"The {coder.name} codes {counted(stale, 'explanation')} that the latest command leaves out. Those "
                "codes stay stored, and count again if the earlier command is repeated."
            )


def answers_and_patterns(coded: Coded) -> tuple[int, int, int, int]:
    """Explanations with a code for the pattern; then those with the right answer, the right pattern, and both."""
    pairs = [(explanation.correct, coding[PATTERN]) for explanation, coding in coded if PATTERN in coding]
    return len(pairs), sum(a for a, _ in pairs), sum(p for _, p in pairs), sum(a and p for a, p in pairs)


def coding_blocks(coders: Sequence[Coder]) -> list[Block]:
    if not coders:
        return []
    groups = {
        (problem, model, coder.name): coded
        for coder in coders
        for (problem, model), coded in grouped(
            coder.coded, lambda pair: (pair[0].puzzle.problem, pair[0].model)
        ).items()
    }
    ordered = dict(sorted(groups.items(), key=lambda entry: entry[0][0]))
    tables = [_coverage(coders), *([_patterns(ordered), _table_1(ordered)] if groups else []), _agreement(coders)]
    return [
        "First replies to the reasoning prompt are coded by the paper's Figure 8, pooled over languages, types and "
        "hints. A judge's codes are model-labelled, and only as good as the judge: have people code a sample with "
        "“fanshot codes”, and look at the agreement. As in the paper, finding one of a puzzle's rules counts as "
        "finding its pattern.",
        *(table for table in tables if table.rows),
    ]


def _coverage(coders: Sequence[Coder]) -> Table:
    rows: list[list[Entry]] = []
    for coder in coders:
        total, coded = len(coder.explanations), len(coder.coded)
        rows.append([coder.name, *map(count, (total, coded, coder.unreadable, total - coded - coder.unreadable))])
    caption = "A judge's reply is unreadable unless it gives every code one value. It then enters no other table."
    return Table(
        "coders", "Coders", caption, columns("Coder", "Explanations", "Coded", "Unreadable", "Not coded"), rows
    )


def _patterns(groups: Mapping[tuple[str, str, str], Coded]) -> Table:
    rows: list[list[Entry]] = []
    for names, coded in groups.items():
        total, answers, patterns, both = answers_and_patterns(coded)
        paper = TABLE_1.get(names[0])
        published = [share(n, paper.explanations) for n in (paper.right_answers, paper.right_patterns)] if paper else []
        own = [share(answers, total), share(patterns, total), share(both, answers)]
        rows.append([*names, *own, *(published or [BLANK, BLANK])])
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
        rows,
    )


def _table_1(groups: Mapping[tuple[str, str, str], Coded]) -> Table:
    rows: list[list[Entry]] = []
    for problem, names in grouped(groups, lambda names: names[0]).items():
        for name in names:
            parts = [list(ELEMENTS), list(ATTRIBUTES), *([code] for code in _PROCEDURES)]
            values = ([coding[code] for _, coding in groups[name] for code in part if code in coding] for part in parts)
            rows.append([*name, *(share(sum(given), len(given)) for given in values)])
        if paper := TABLE_1.get(problem):
            procedures = (share(times, paper.explanations) for times in paper.procedures)
            rows.append([problem, *_PAPER, share(*paper.elements), share(*paper.attributes), *procedures])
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


def _agreement(coders: Sequence[Coder]) -> Table:
    return Table(
        "agreement",
        "Agreement between coders",
        "Over the codes that both gave. Cohen's kappa is 0 for chance agreement and 1 for full agreement; it has no "
        "value where both give one answer throughout. Pooling codes of different frequency raises it.",
        columns("Coder", "Other coder", "Codes", "Agreed", "Kappa"),
        [row for first, second in combinations(coders, 2) for row in _agreement_rows(first, second)],
    )


def _agreement_rows(first: Coder, second: Coder) -> Iterator[list[Entry]]:
    both = [(ours, theirs) for e, ours in first.coded if (theirs := second.codings.get(e.key))]
    for group, codes in {**GROUPS, "all": list(MEANINGS)}.items():
        if pairs := [(a[code], b[code]) for a, b in both for code in codes if code in a and code in b]:
            agreed, kappa = sum(a == b for a, b in pairs), cohens_kappa(*zip(*pairs, strict=True))
            yield [first.name, second.name, group, share(agreed, len(pairs)), decimal(kappa)]
