"""The page: findings first, then what supports them."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from ....engine.report.blocks import Block, Page, Section
from ....engine.report.replies import reply_browser
from ....engine.report.runs import RunData
from ....engine.report.usage import notices, usage_section
from ....engine.wording import counted
from ..design import Design
from ..outcomes import read_groups
from .analysis import Analysis, arrow
from .figures import distance_plots, learning_curves, relation_bars, word_map
from .findings import findings
from .paper import paper_blocks
from .tables import dependence_tables, distance_tables, learning_tables, relation_tables, reply_tables

_WORRYING_SHARE = 0.1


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
