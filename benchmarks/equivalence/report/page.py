"""The page: findings first, each claiming only what its figures show, and then what supports them."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ....engine.report.blocks import Block, Finding, Page, Section
from ....engine.report.replies import reply_browser
from ....engine.report.runs import RunData
from ....engine.report.usage import notices, usage_section
from ....engine.wording import counted
from ..design import DERIVED, Design
from ..outcomes import read_groups
from .analysis import Analysis, Test, arrow
from .figures import distance_plots, learning_curves, relation_bars, word_map
from .paper import paper_blocks
from .tables import dependence_tables, distance_tables, learning_tables, relation_tables, reply_tables

_WORRYING_SHARE = 0.1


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


def equivalence_page(runs: Sequence[RunData]) -> Page:
    analyses = [Analysis(read_groups(model.label, model.rows, _design(run))) for run in runs for model in run.models]
    controls = ["control"] if any(run.manifest.config["controls"] for run in runs) else []
    browser = reply_browser(runs, ["condition", *controls, "instance"], ["phase", "relation", "gold", "feedback"])
    learning = learning_tables(analyses)
    sections = [
        Section("Learning", [*map(_procedure, runs), *learning[:1], *learning_curves(analyses), *learning[1:]]),
        Section(
            "Derived relations", [*relation_bars(analyses), *relation_tables(analyses), *dependence_tables(analyses)]
        ),
        Section("Distance", [*distance_tables(analyses), *distance_plots(analyses), *_word_maps(runs)]),
        Section("Published", paper_blocks(analyses)),
        Section("Replies", [*reply_tables(analyses), browser]),
        usage_section(runs),
    ]
    conditions = {group.condition for analysis in analyses for group in analysis.groups}
    sources = ", ".join(f"“{run.name}”" for run in runs)
    subtitle = f"{counted(len(analyses), 'model')} in {counted(len(conditions), 'condition')}. From {sources}."
    caveats = [*notices(runs), *(notice for analysis in analyses for notice in _losses(analysis))]
    return Page("Stimulus equivalence", subtitle, caveats, [f for a in analyses for f in findings(a)], sections)


def _design(run: RunData) -> Design:
    return Design(**run.manifest.config["design"])


def _procedure(run: RunData) -> str:
    design = _design(run)

    def listed(relation: str) -> str:
        return ", ".join(map(arrow, design.directions(relation)))

    twist = ", always asking for the word of the other class" if design.non_matching else ""
    return (
        f"In “{run.name}”, an instance is one conversation about {design.classes} classes of three words, A, B and C. "
        f"{design.training_trials} trials with feedback teach {listed('trained')}{twist}. "
        f"The criterion is {'a probe of' if design.criterion == 'probes' else 'the last attempt at'} each pair. "
        f"Probes without feedback, {'in one conversation' if design.running_tests else 'each on its own'}, then test "
        f"identity, symmetry ({listed('symmetry')}) and transitivity ({listed('transitivity')}). "
        + ("Every reply is the option with the highest probability. " if design.forced_choice else "")
        + "Brackets hold 95% intervals."
    )


def _word_maps(runs: Sequence[RunData]) -> list[Block]:
    maps = [(run.manifest.config["words"], run.models[0].job.draws) for run in runs if run.manifest.config["words"]]
    distinct = {json.dumps(entry): entry for entry in maps}
    return [word_map(number, *entry) for number, entry in enumerate(distinct.values(), start=1)]


def _losses(analysis: Analysis) -> Iterator[str]:
    instances = [instance for group in analysis.groups for instance in group.instances]
    replies = sum((instance.replies for instance in instances), Counter[str]())
    if missing := sum(group.planned for group in analysis.groups) - len(instances):
        yield f"No score counts {counted(missing, 'instance')} of {analysis.model} that ended before the criterion."
    if untested := sum(not instance.finished for instance in instances):
        yield f"Only the learning counts in {counted(untested, 'instance')} of {analysis.model} with unfinished tests."
    if replies["unintelligible"] > _WORRYING_SHARE * replies["all"]:
        yield (
            f"{replies['unintelligible'] / replies['all']:.0%} of {analysis.model}'s replies name no option, or "
            "several. They count as wrong, so its scores say as much about following the format as about learning."
        )
    if replies["cut off"] > _WORRYING_SHARE * replies["all"]:
        yield f"{replies['cut off'] / replies['all']:.0%} of {analysis.model}'s replies were cut off at --max-tokens."
