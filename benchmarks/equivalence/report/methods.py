"""The procedure and the statistics in words, and the reference."""

import re
from collections.abc import Sequence

from ....engine.report.blocks import Section
from ....engine.report.methods import decoding, methods_section
from ....engine.report.runs import RunData
from ....engine.wording import counted, listed
from ..design import Design
from ..wording import GOES_WITH, TEMPLATES
from .analysis import arrow

_TESTS = (
    "The paper names no test of significance, so the tests are ours. The instance is the unit of each. Learning is "
    "tested by a binomial test against the most that a model can pass if it ignores the feedback, and each relation by "
    "a two-sided sign-flip test against chance. Symmetry and transitivity count as shown only if they are above chance "
    "both among learners and over all instances. There an untested instance counts at chance, except in directions "
    "that rest on words which its replies link against the classes, where it counts as wrong. Conditions with the same "
    "words in every instance count only against two controls, one without training and one with shuffled feedback "
    "(Fisher's exact test). Holm's correction covers a model's tests of one kind, at a level of 0.05."
)
_CRITERION = (
    "The paper's criterion is that a model answers all A→B and A→C questions rightly after its twenty trials. It does "
    "not say which questions count, or how many probes it gave, so those details are ours."
)
_BIBTEX = """
@misc{pinto2025hallmarks,
  author = {Pinto, M. and Lew, Sergio E.},
  title = {On the Lack of Human Language Hallmarks in Large Language Models},
  year = {2025},
  note = {Published 3 March 2025}
}
"""


def methods(runs: Sequence[RunData]) -> Section:
    return methods_section(runs, _methods, _TESTS, _BIBTEX)


def design_of(run: RunData) -> Design:
    return Design(**run.manifest.config["design"])


def names_the_relation(run: RunData) -> bool:
    return bool(re.search(r"\bgo(es)? with\b", _introduction(run), re.IGNORECASE))


def _introduction(run: RunData) -> str:
    if wording := run.manifest.config.get("wording"):
        return str(wording["introduction"])
    return TEMPLATES.load(GOES_WITH).sections["non-matching" if design_of(run).non_matching else "introduction"]


def procedure(design: Design) -> str:
    def directions(relation: str) -> str:
        return listed(list(map(arrow, design.directions(relation))))

    twist = ", always asking for the word of the other class" if design.non_matching else ""
    return (
        f"An instance is one conversation about {design.classes} classes of three words, A, B and C. "
        f"{design.training_trials} trials with feedback teach {directions('trained')}{twist}. "
        f"To pass, {'a probe of' if design.criterion == 'probes' else 'the last attempt at'} each pair must be right. "
        f"Probes without feedback, {'in one conversation' if design.running_tests else 'each on its own'}, then test "
        f"identity, symmetry ({directions('symmetry')}) and transitivity ({directions('transitivity')}) in "
        f"{'every instance' if design.test_non_learners else 'the instances that pass'}."
    )


def _word_lists(embeddings: str) -> str:
    return (
        "The paper does not give its lists of words by category, so ours differ. "
        f"Distances between words are cosine distances by {embeddings}."
    )


def _departures(design: Design) -> list[str]:
    """Say what the paper did, wherever the design does otherwise."""
    paper = Design()
    differences = []
    if design.classes != paper.classes:
        differences.append("has two classes")
    if design.structure != paper.structure:
        differences.append("teaches A→B and A→C")
    if design.training_trials != paper.training_trials:
        differences.append("gives twenty trials")
    if design.non_matching:
        differences.append("asks for the matching word")
    if design.forced_choice:
        differences.append("reads written replies")
    if not differences:
        return []
    return [f"This departs from the paper, which {listed(differences)}."]


def _methods(run: RunData) -> str:
    config, design = run.manifest.config, design_of(run)
    controls = f", and the {'controls' if config['controls'][1:] else 'control'} {listed(config['controls'])}"
    embeddings = run.models[0].job.draws.get("embeddings")
    replies = (
        "Each reply is the option with the highest probability."
        if design.forced_choice
        else f"Replies were drawn with {decoding(run)}; one that does not choose exactly one option counts as wrong."
    )
    return " ".join(
        [
            f"We followed the matching-to-sample study of Pinto and Lew (2025), with "
            f"{counted(config['instances'], 'instance')} a condition ({listed(config['conditions'])})"
            f"{controls if config['controls'] else ''}.",
            procedure(design),
            *_departures(design),
            _CRITERION,
            TEMPLATES.described([config.get("template", GOES_WITH)]),
            f"The introduction was: “{_introduction(run)}”",
            *([_word_lists(embeddings)] if embeddings else []),
            replies,
        ]
    )
