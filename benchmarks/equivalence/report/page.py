"""The page of the report: the findings first, and then the sections that support them."""

import json
from collections.abc import Iterator, Sequence

from ....engine.report.blocks import Block, Page, Section
from ....engine.report.model_pairs import confound_notices, pair_findings
from ....engine.report.replies import reply_browser
from ....engine.report.runs import RunData
from ....engine.report.usage import notices, usage_section
from ....engine.wording import counted
from ..outcomes import count_replies, read_groups
from .analysis import Analysis
from .figures import distance_plots, learning_curves, relation_plots, word_map
from .findings import findings
from .methods import describe_procedure, design_of, methods, names_the_relation
from .paper import paper_blocks
from .rivals import compare_models, rival_tables
from .tables import (
    dependence_tables,
    direction_tables,
    distance_tables,
    learning_contrast_tables,
    learning_tables,
    relation_tables,
    reply_tables,
)

_NOTICE_SHARE = 0.1
"""Unintelligible or cut-off replies get a notice when they are more than this share."""


def equivalence_page(runs: Sequence[RunData]) -> Page:
    """Build the report of one or more runs of the study. A section with no blocks is left out when it is written."""
    analyses = []
    for run in runs:
        analyses += [Analysis(read_groups(model.label, model.rows, design_of(run))) for model in run.models]
    model_pairs = compare_models(analyses)

    procedures = [f"“{run.name}”: {describe_procedure(design_of(run))} Brackets hold 95% intervals." for run in runs]
    learning = [*learning_tables(analyses), *learning_curves(analyses), *learning_contrast_tables(analyses)]
    relations = [*relation_plots(analyses), *relation_tables(analyses), *direction_tables(analyses)]
    sections = [
        Section("Learning", [*procedures, *learning]),
        Section("Derived relations", [*relations, *dependence_tables(analyses)]),
        Section("Distance", [*distance_tables(analyses), *distance_plots(analyses), *_word_maps(runs)]),
        Section("Models", rival_tables(model_pairs)),
        Section("Published", paper_blocks(analyses)),
        methods(runs),
        Section("Replies", [*reply_tables(analyses), _browser(runs)]),
        usage_section(runs),
    ]

    all_notices = [
        *notices(runs),
        *_wording_notices(runs),
        *confound_notices(runs, "wording", "max_tokens", "temperature"),
    ]
    all_findings = []
    for analysis in analyses:
        all_notices += _loss_notices(analysis)
        all_findings += findings(analysis)
    all_findings += pair_findings(model_pairs, "instances")
    return Page("Stimulus equivalence", _subtitle(analyses, runs), all_notices, all_findings, sections)


def _subtitle(analyses: Sequence[Analysis], runs: Sequence[RunData]) -> str:
    conditions: set[str] = set()
    for analysis in analyses:
        conditions.update(group.condition for group in analysis.groups)
    names = ", ".join(f"“{run.name}”" for run in runs)
    return f"{counted(len(analyses), 'model')} in {counted(len(conditions), 'condition')}. From {names}."


def _browser(runs: Sequence[RunData]) -> Block:
    axes = ["condition", "instance"]
    if any(run.manifest.config["controls"] for run in runs):
        axes = ["condition", "control", "instance"]
    return reply_browser(runs, axes, ["phase", "relation", "gold", "feedback"])


def _word_maps(runs: Sequence[RunData]) -> list[Block]:
    """Return a map of the embedded words for each run, or only one for runs that would have the same."""
    figures: list[Block] = []
    seen = set()
    for run in runs:
        word_lists = run.manifest.config["words"]
        draws = run.models[0].job.draws
        content = json.dumps([word_lists, draws])
        if word_lists and content not in seen:
            seen.add(content)
            figures.append(word_map(len(figures) + 1, word_lists, draws))
    return figures


def _wording_notices(runs: Sequence[RunData]) -> Iterator[str]:
    for run in filter(names_the_relation, runs):
        yield (
            f"The introduction of “{run.name}” names a relation (“goes with”), and a symmetric one, which the paper's "
            "does not. Symmetry may come from that wording."
        )


def _loss_notices(analysis: Analysis) -> Iterator[str]:
    """Warn of a model's instances that did not finish, and of many replies that could not be read or were cut off."""
    model = analysis.model
    unscored = sum(group.planned - len(group.instances) for group in analysis.groups)
    if unscored:
        yield f"No score counts {counted(unscored, 'instance')} of {model} that ended before the criterion."

    untested = sum(len(group.instances) - len(group.finished) for group in analysis.groups)
    if untested:
        yield f"Only the learning counts in {counted(untested, 'instance')} of {model} with unfinished tests."

    replies = count_replies(analysis.groups)
    if replies.unintelligible > _NOTICE_SHARE * replies.total:
        yield (
            f"{replies.unintelligible / replies.total:.0%} of {model}'s replies name no option, or several. "
            "They count as wrong, so its scores say as much about following the format as about learning."
        )
    if replies.cut_off > _NOTICE_SHARE * replies.total:
        yield f"{replies.cut_off / replies.total:.0%} of {model}'s replies were cut off at --max-tokens."
