"""The headlines of the page. Each claims only what its tests show."""

from collections.abc import Iterable, Sequence

from ....engine.report.blocks import Finding
from ....engine.report.stats import SIGNIFICANCE
from ....engine.wording import counted, listed
from ..design import DERIVED_RELATIONS
from ..outcomes import LEARNERS, NON_LEARNERS, Group
from .analysis import Analysis, learned_share
from .significance import LOSSES_MAY_EXPLAIN, WORDS_MAY_EXPLAIN, HypothesisTest, RelationTest

_CLEAR = f"Clear means p < {SIGNIFICANCE} after correction."
_NOTHING_YET = "There is nothing to score yet."


def findings(analysis: Analysis) -> list[Finding]:
    """Return one model's findings: whether it learned, what it derived, and what qualifies that."""
    conditions = [group for group in analysis.groups if not group.control]
    if not any(group.instances for group in conditions):
        return [Finding(f"{analysis.model} has finished no instance", _NOTHING_YET)]

    if analysis.fresh:
        learning = _learning_of_fresh_words(analysis, analysis.fresh)
    else:
        learning = _learning_of_fixed_words(analysis)

    if any(group.learners for group in conditions):
        relations = _relations_of_learners(analysis)
    else:
        relations = _relations_without_learners(analysis)
    return [learning, relations, *_doubts(analysis), *_distance_effects(analysis), *_successes_in_controls(analysis)]


def _learning_of_fresh_words(analysis: Analysis, fresh: Group) -> Finding:
    learned = learned_share(fresh)
    chance = fresh.design.chance_to_learn
    sentences = [
        f"That is with fresh words, where a coin would pass about {learned.whole * chance.coin:.1f}, and a model that "
        f"ignores the feedback up to {learned.whole * chance.sorter:.1f}.",
        *_learning_verdict(analysis),
        *_fixed_word_counts(analysis),
    ]
    detail = " ".join(sentences)

    if learned.whole < fresh.planned:
        return Finding(
            f"{analysis.model} came to the criterion in only {learned.whole:,} of {counted(fresh.planned, 'instance')}",
            f"It passed in {learned.part:,} of those. {detail}",
        )

    verdict = "not clearly above chance"
    if any(test.is_clearly_higher for test in analysis.learning if test.group is fresh):
        verdict = "clearly above chance"
    passed = f"{learned.part:,} of {counted(learned.whole, 'instance')}"
    return Finding(f"{analysis.model} passed the criterion in {passed}, {verdict}", detail)


def _learning_of_fixed_words(analysis: Analysis) -> Finding:
    counts = _fixed_word_counts(analysis)
    if any(test.is_clearly_higher for test in analysis.learning if not test.group.control):
        detail = " ".join([*counts, *_learning_verdict(analysis)])
        return Finding(f"{analysis.model} learned more than its words explain", detail)
    return Finding(f"{analysis.model} was run on fixed words only", " ".join(counts))


def _learning_verdict(analysis: Analysis) -> list[str]:
    """Return the sentences that say in which conditions the learning is above chance."""
    tests = [test for test in analysis.learning if not test.group.control]
    clear = [test for test in tests if test.is_clearly_higher]
    doubtful = [test for test in tests if test.verdict() == LOSSES_MAY_EXPLAIN]

    sentences = ["No condition is clearly above chance."]
    if clear:
        sentences = [f"It is clearly above chance in {_group_names(clear)}."]
    if doubtful:
        sentences.append(
            f"The instances that came that far are above chance in {_group_names(doubtful)}, "
            "but the lost ones may explain it."
        )
    return sentences


def _fixed_word_counts(analysis: Analysis) -> list[str]:
    """Return a sentence on how many learned in the conditions with fixed words, if any was run."""
    groups = [group for group in analysis.groups if group.has_fixed_words and not group.control]
    if not groups:
        return []
    counts = "; ".join(f"{learned_share(group)} in {group.name}" for group in groups)
    return [f"With the same words in every instance, which a model may already link: {counts}."]


def _relations_without_learners(analysis: Analysis) -> Finding:
    headline = f"With no learner, {analysis.model} says nothing about equivalence"
    if any(test.cohort == NON_LEARNERS for test in analysis.relations):
        return Finding(headline, f"Among non-learners, {_describe_clear_relations(analysis, NON_LEARNERS)}.")
    return Finding(headline, "Only learners are tested, unless --test-non-learners is given.")


def _relations_of_learners(analysis: Analysis) -> Finding:
    tested_count = sum(len(group.cohorts.get(LEARNERS, ())) for group in analysis.groups)
    if not tested_count:
        return Finding(f"No learner of {analysis.model} has finished the tests", _NOTHING_YET)

    detail = f"Among {counted(tested_count, 'learner')}, {_describe_clear_relations(analysis, LEARNERS)}. {_CLEAR}"
    clear = _by_relation(_clear_relation_tests(analysis, LEARNERS))
    shown = [relation for relation, tests in clear.items() if tests]
    if shown:
        return Finding(f"{analysis.model}'s learners show {listed(shown)}", detail)
    return Finding(f"No relation is clear in {analysis.model}'s learners", detail)


def _clear_relation_tests(analysis: Analysis, cohort: str) -> list[RelationTest]:
    return [test for test in analysis.relations if test.cohort == cohort and test.is_clearly_higher]


def _describe_clear_relations(analysis: Analysis, cohort: str) -> str:
    clear_tests = _clear_relation_tests(analysis, cohort)
    if not clear_tests:
        return "no relation is clearly above chance"

    phrases = []
    for relation, tests in _by_relation(clear_tests).items():
        conditions = _group_names(tests) or "no condition"
        phrases.append(f"{relation} in {conditions}")
    return f"clearly above chance are: {'; '.join(phrases)}"


def _doubts(analysis: Analysis) -> list[Finding]:
    """Name the learners' scores that links between the words could explain, and the options that would settle it."""
    doubtful = [test for test in analysis.relations if test.cohort == LEARNERS and test.verdict() == WORDS_MAY_EXPLAIN]
    if not doubtful:
        return []

    phrases = [f"{relation} in {_group_names(tests)}" for relation, tests in _by_relation(doubtful).items() if tests]
    detail = f"Learners score above chance, but a model that already links the words could too: {'; '.join(phrases)}."
    if any(test.group.has_fixed_words and not test.check for test in doubtful):
        detail += " For fixed words, --controls no-training,shuffled-feedback can tell."
    if any(not test.group.has_fixed_words for test in doubtful) and not analysis.design.test_non_learners:
        detail += " For fresh words, --test-non-learners can tell."
    return [Finding(f"Some of {analysis.model}'s scores may come from the words alone", detail)]


def _distance_effects(analysis: Analysis) -> list[Finding]:
    tests = [test for test in analysis.distance if test.cohort == LEARNERS and test.is_significant]
    if not tests:
        return []
    effects = [f"{test.subject} words in {test.group.name}: {test.first} near, {test.second} far" for test in tests]
    return [Finding(f"{analysis.model}'s symmetry goes with distance", f"{'; '.join(effects)}. {_CLEAR}")]


def _successes_in_controls(analysis: Analysis) -> list[Finding]:
    """Name the relations that are above chance without true training. Identity needs none, so it is left out."""
    tests = [test for test in analysis.relations if test.group.control and test.relation != "identity"]
    successes = [test for test in tests if test.is_significant and test.is_higher]
    if not successes:
        return []
    named = "; ".join(f"{test.relation} in {test.group.name}" for test in successes)
    return [Finding(f"{analysis.model} is above chance in a control", f"The words alone give these away: {named}.")]


def _by_relation(tests: Sequence[RelationTest]) -> dict[str, list[RelationTest]]:
    """Sort tests by relation. Every derived relation has an entry, in the usual order."""
    by_relation: dict[str, list[RelationTest]] = {relation: [] for relation in DERIVED_RELATIONS}
    for test in tests:
        by_relation[test.relation].append(test)
    return by_relation


def _group_names(tests: Iterable[HypothesisTest]) -> str:
    return ", ".join(test.group.name for test in tests)
