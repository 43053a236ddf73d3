"""The methods section: the procedure and the statistics in words, and the reference."""

import re
from collections.abc import Sequence

from ....engine.report.blocks import Section
from ....engine.report.methods import describe_decoding, methods_section
from ....engine.report.runs import RunData
from ....engine.wording import counted, listed
from ..design import Design
from ..wording import TEMPLATES
from .analysis import arrow

_STATISTICS = (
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
    """Return the section whose text a user can copy into a paper."""
    return methods_section(runs, _describe_run, _STATISTICS, _BIBTEX)


def design_of(run: RunData) -> Design:
    return Design(**run.manifest.config["design"])


def names_the_relation(run: RunData) -> bool:
    """Check whether a run's introduction says that words "go with" each other, which suggests symmetry."""
    return re.search(r"\bgo(es)? with\b", _introduction(run), re.IGNORECASE) is not None


def describe_procedure(design: Design) -> str:
    """Say in a few sentences what happens in an instance."""
    training = f"{design.training_trials} trials with feedback teach {_list_directions(design, 'trained')}"
    if design.non_matching:
        training += ", always asking for the word of the other class"

    judged = "the last attempt at"
    if design.criterion == "probes":
        judged = "a probe of"
    manner = "each on its own"
    if design.running_tests:
        manner = "in one conversation"
    tested = "the instances that pass"
    if design.test_non_learners:
        tested = "every instance"

    return (
        f"An instance is one conversation about {design.classes} classes of three words, A, B and C. {training}. "
        f"To pass, {judged} each pair must be right. Probes without feedback, {manner}, then test identity, "
        f"symmetry ({_list_directions(design, 'symmetry')}) and "
        f"transitivity ({_list_directions(design, 'transitivity')}) in {tested}."
    )


def _list_directions(design: Design, relation: str) -> str:
    return listed([arrow(direction) for direction in design.directions(relation)])


def _introduction(run: RunData) -> str:
    return str(run.manifest.config["wording"]["introduction"])


def _describe_run(run: RunData) -> str:
    design = design_of(run)
    sentences = [
        f"We followed the matching-to-sample study of Pinto and Lew (2025), with {_describe_conditions(run)}.",
        describe_procedure(design),
        *_describe_departures(design),
        _CRITERION,
        TEMPLATES.described([run.manifest.config["template"]]),
        f"The introduction was: “{_introduction(run)}”",
    ]

    embeddings = run.models[0].job.draws.get("embeddings")
    if embeddings:
        sentences.append("The paper does not give its lists of words by category, so ours differ.")
        sentences.append(f"Distances between words are cosine distances by {embeddings}.")

    if design.forced_choice:
        sentences.append("Each reply is the option with the highest probability.")
    else:
        sentences.append(
            f"Replies were drawn with {describe_decoding(run)}; "
            "one that does not choose exactly one option counts as wrong."
        )
    return " ".join(sentences)


def _describe_conditions(run: RunData) -> str:
    config = run.manifest.config
    phrase = f"{counted(config['instances'], 'instance')} a condition ({listed(config['conditions'])})"
    controls = config["controls"]
    if len(controls) > 1:
        phrase += f", and the controls {listed(controls)}"
    elif controls:
        phrase += f", and the control {controls[0]}"
    return phrase


def _describe_departures(design: Design) -> list[str]:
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
