"""What the page says first. Each finding claims only what its tests show."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from ....engine.report.blocks import Finding
from ....engine.report.model_pairs import ModelPair, Tallies, Tally, pair_models
from ....engine.report.stats import SIGNIFICANCE, corrected
from ....engine.wording import counted, listed
from ..design import DERIVED
from .analysis import LOSSES, WORDS, Analysis, RelationTest, Test, learned

_CLEAR = f"Clear means p < {SIGNIFICANCE} after correction."


def findings(analysis: Analysis) -> Iterator[Finding]:
    main = [group for group in analysis.groups if not group.control]
    if not any(group.instances for group in main):
        yield Finding(f"{analysis.model} has finished no instance", "There is nothing to score yet.")
        return
    yield _learning(analysis)
    yield _derived(analysis) if any(group.learners for group in main) else _without_learners(analysis)
    yield from _doubts(analysis)
    if nearness := [test for test in analysis.distance if test.who == "learners" and test.significant]:
        effects = [f"{t.subject} words in {t.group.name}: {t.first} near, {t.second} far" for t in nearness]
        yield Finding(f"{analysis.model}'s symmetry goes with distance", f"{'; '.join(effects)}. {_CLEAR}")
    controls = (test for test in analysis.relations if test.group.control and test.relation != "identity")
    if unearned := [test for test in controls if test.significant and test.higher]:
        named = "; ".join(f"{test.relation} in {test.group.name}" for test in unearned)
        yield Finding(f"{analysis.model} is above chance in a control", f"The words alone give these away: {named}.")


def _learning(analysis: Analysis) -> Finding:
    fixed = [group for group in analysis.groups if group.has_fixed_words and not group.control]
    apart = "; ".join(f"{learned(group)} in {group.name}" for group in fixed)
    apart = apart and f" With the same words in every instance, which a model may already link: {apart}."
    above = _conditions(test for test in analysis.learning if test.above and not test.group.control)
    verdict = f"It is clearly above chance in {above}." if above else "No condition is clearly above chance."
    unsure = _conditions(test for test in analysis.learning if test.verdict() == LOSSES and not test.group.control)
    if unsure:
        verdict += f" The instances that came that far are above chance in {unsure}, but the lost ones may explain it."
    if not (fresh := analysis.fresh):
        headline = "learned more than its words explain" if above else "was run on fixed words only"
        return Finding(f"{analysis.model} {headline}", f"{apart} {verdict if above else ''}".strip())
    share, chance = learned(fresh), fresh.design.chance_to_learn
    detail = (
        f"That is with fresh words, where a coin would pass about {share.whole * chance.coin:.1f}, and a model that "
        f"ignores the feedback up to {share.whole * chance.sorter:.1f}. {verdict}{apart}"
    )
    if share.whole < fresh.planned:
        headline = f"came to the criterion in only {share.whole:,} of {counted(fresh.planned, 'instance')}"
        return Finding(f"{analysis.model} {headline}", f"It passed in {share.part:,} of those. {detail}")
    is_clear = any(test.above for test in analysis.learning if test.group is fresh)
    return Finding(
        f"{analysis.model} passed the criterion in {share.part:,} of {counted(share.whole, 'instance')}, "
        f"{'clearly' if is_clear else 'not clearly'} above chance",
        detail,
    )


def _without_learners(analysis: Analysis) -> Finding:
    tested = any(test.who == "non-learners" for test in analysis.relations)
    return Finding(
        f"With no learner, {analysis.model} says nothing about equivalence",
        f"Among non-learners, {_above_chance(analysis, 'non-learners')}."
        if tested
        else "Only learners are tested, unless --test-non-learners is given.",
    )


def _derived(analysis: Analysis) -> Finding:
    learners = sum(len(group.tested.get("learners", ())) for group in analysis.groups)
    if not learners:
        return Finding(f"No learner of {analysis.model} has finished the tests", "There is nothing to score yet.")
    shown = _relations(test for test in analysis.relations if test.above and test.who == "learners")
    return Finding(
        f"{analysis.model}'s learners show {shown}"
        if shown
        else f"No relation is clear in {analysis.model}'s learners",
        f"Among {counted(learners, 'learner')}, {_above_chance(analysis, 'learners')}. {_CLEAR}",
    )


def _doubts(analysis: Analysis) -> Iterator[Finding]:
    tests = [t for t in analysis.relations if t.who == "learners" and t.verdict() == WORDS]
    if not tests:
        return
    detail = "; ".join(
        f"{relation} in {conditions}"
        for relation in DERIVED
        if (conditions := _conditions(test for test in tests if test.relation == relation))
    )
    detail = f"Learners score above chance, but a model that already links the words could too: {detail}."
    if any(test.group.has_fixed_words and not test.check for test in tests):
        detail += " For fixed words, --controls no-training,shuffled-feedback can tell."
    if any(not t.group.has_fixed_words and not t.group.design.test_non_learners for t in tests):
        detail += " For fresh words, --test-non-learners can tell."
    yield Finding(f"Some of {analysis.model}'s scores may come from the words alone", detail)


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


def _relations(tests: Iterable[RelationTest]) -> str:
    named = {test.relation for test in tests}
    return listed([relation for relation in DERIVED if relation in named])


def compare_models(analyses: Sequence[Analysis]) -> list[ModelPair]:
    return corrected(
        pair_models(first.model, second.model, measure, _tallies(first, measure), _tallies(second, measure))
        for first, second in combinations(analyses, 2)
        for measure in ("learning", *DERIVED)
    )


def _tallies(analysis: Analysis, measure: str) -> Tallies:
    tallies: dict[tuple[object, object], Tally] = {}
    design = replace(analysis.design, trials=None, test_non_learners=False)  # The rest must be the same.
    for group in (group for group in analysis.groups if not (group.control or group.has_fixed_words)):
        for instance in group.instances:
            if measure == "learning" or instance.probes:
                results = (
                    [instance.learned] if measure == "learning" else instance.results(group.design.directions(measure))
                )
                tallies[(group.condition, instance.number), (instance.trials, design)] = Tally(
                    sum(results), len(results)
                )
    return tallies
