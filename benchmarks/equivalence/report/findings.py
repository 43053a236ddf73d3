"""What a reader wants to know first. Nothing is claimed that its test does not bear out."""

from collections.abc import Iterable, Iterator

from ....engine.report.blocks import Finding
from ....engine.wording import counted
from ..design import DERIVED
from .analysis import Analysis, Test


def findings(analysis: Analysis) -> Iterator[Finding]:
    main = [group for group in analysis.groups if not group.control]
    finished, learners = sum(len(group.instances) for group in main), sum(len(group.learners) for group in main)
    if not finished:
        yield Finding(f"{analysis.model} has finished no instance", "There is nothing to score yet.")
        return
    above = _conditions(test for test in analysis.learning if test.above and not test.group.control)
    yield Finding(
        f"{analysis.model} passed the criterion in {learners:,} of {counted(finished, 'instance')}",
        f"Guessing would pass about {finished * main[0].chance_to_learn:.1f}. "
        + (f"It is above chance in {above}." if above else "No condition is clearly above chance."),
    )
    yield _derived(analysis, convincing=bool(above)) if learners else _without_learners(analysis)
    if nearness := [test for test in analysis.distance if test.who == "learners" and test.significant]:
        effects = [f"{t.subject} words in {t.group.name}: {t.first} near, {t.second} far" for t in nearness]
        yield Finding(f"{analysis.model}'s symmetry goes with distance", f"{'; '.join(effects)}.")
    if unearned := [
        test for test in analysis.relations if test.group.control and test.above and test.relation != "identity"
    ]:
        listed = "; ".join(f"{test.relation} in {test.group.name}" for test in unearned)
        yield Finding(
            f"{analysis.model} is above chance in a control", f"The words alone give these tests away: {listed}."
        )


def _without_learners(analysis: Analysis) -> Finding:
    tested = any(test.who == "non-learners" for test in analysis.relations)
    return Finding(
        f"With no learner, {analysis.model} says nothing about equivalence",
        f"Among non-learners, {_above_chance(analysis, 'non-learners')}."
        if tested
        else "Only learners are tested, unless --test-non-learners is given.",
    )


def _derived(analysis: Analysis, *, convincing: bool) -> Finding:
    learners = sum(len(group.tested.get("learners", ())) for group in analysis.groups)
    if not learners:
        return Finding(f"No learner of {analysis.model} has finished the tests", "There is nothing to score yet.")
    shown = [r for r in DERIVED if any(t.above for t in analysis.relations if (t.who, t.relation) == ("learners", r))]
    listed = " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]])) or "no derived relation"
    caveat = "" if convincing else " They may have passed the criterion by luck."
    return Finding(
        f"{analysis.model}'s learners show {listed}",
        f"Among {counted(learners, 'learner')}, {_above_chance(analysis, 'learners')}.{caveat}",
    )


def _above_chance(analysis: Analysis, who: str) -> str:
    where = {
        relation: _conditions(t for t in analysis.relations if t.above and (t.who, t.relation) == (who, relation))
        for relation in DERIVED
    }
    if not any(where.values()):
        return "no relation is clearly above chance"
    return "clearly above chance are: " + "; ".join(
        f"{relation} in {conditions or 'no condition'}" for relation, conditions in where.items()
    )


def _conditions(tests: Iterable[Test]) -> str:
    return ", ".join(test.group.name for test in tests)
