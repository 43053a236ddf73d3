"""The Methods section: the procedure and the statistics in words that can be pasted into a paper."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ....engine.report.blocks import Section
from ....engine.report.groups import grouped
from ....engine.report.methods import describe_decoding, methods_section
from ....engine.report.runs import RunData
from ....engine.wording import counted, listed
from ...templates import DEFAULT
from ..coding.explanations import is_judge
from ..prompts import MAX_DIALOGUE_HINTS, REASONING, TEMPLATES
from ..puzzle import Kind

_ANSWER_SOURCES = {
    "reasoning": "up to {max_tokens:,} tokens of step-by-step reasoning",
    "letter": "a letter alone",
    "probability": "the letters' probabilities",
}
_WITH_OR_WITHOUT_HINT = {"grammar": "with", "none": "without"}
_GENERATED = "Their word lists were written by a language model, and their patterns are taken from the paper."
_DEPARTURES = {
    "tenses": "The pattern and the distractors of the tenses problem are fanshot's, since the paper has one such item.",
    "mixed": "The conditionals of the mixed problem have a noun as their subject, unlike the paper's.",
    "II": "Lexical type II is not in the paper.",
}
"""How a problem or a lexical type departs from the paper."""
_ANSWER_SETS = {
    "paper": "The “paper” answer sets follow its figures and interactions.",
    "appendix": "The “appendix” answer sets follow its Appendix E.1.",
    "hard": "The “hard” answer sets are fanshot's.",
}
_ITALIAN_TEMPLATES = ("italian-reasoning", "italian")
_TESTS = (
    "Accuracy is that of the first reply, and a reply that ends committed to no option, or to several, counts as "
    "wrong. Puzzles with no reply are left out. Accuracy is tested "
    "against guessing, and against the best of seven surface shortcuts on the kinds of puzzle that none solves, "
    "by exact one-sided binomial tests, multiplied by the number of set-ups. Settings and models are compared on the "
    "same puzzles by exact two-sided sign-flip tests, and lexical types by Fisher's exact test, with Holm's "
    "correction. The level is 0.05, and intervals are Wilson's, at 95%."
)
_BIBTEX = """
@inproceedings{merlo2023blackbird,
  author = {Merlo, Paola},
  title = {Blackbird language matrices ({BLM}), a new task for rule-like generalization in neural networks:
           Can Large Language Models pass the test?},
  booktitle = {Findings of the Association for Computational Linguistics: EMNLP 2023},
  year = {2023},
  url = {https://aclanthology.org/2023.findings-emnlp.546/}
}
"""


def methods(runs: Sequence[RunData]) -> Section:
    return methods_section(runs, _describe_procedure, _TESTS, _BIBTEX)


def describe_puzzles(run: RunData) -> str:
    """Return a phrase such as `240 generated puzzles, each after 2 solved examples`."""
    config = run.manifest.config
    total = sum(config["puzzles"].values())
    if config["data"]:
        phrase = f"{counted(total, 'puzzle')} in “{Path(config['data']).name}”"
    else:
        phrase = counted(total, "generated puzzle")
    if config["shots"]:
        phrase += f", each after {counted(config['shots'], 'solved example')}"
    return phrase


def _describe_procedure(run: RunData) -> str:
    """Return the paragraph that says what one run did."""
    config = run.manifest.config
    templates = list(config.get("templates", [DEFAULT]))
    hints = listed([_WITH_OR_WITHOUT_HINT[hint] for hint in config["hints"]])
    answer_sources = listed([f"from {_ANSWER_SOURCES[prompt].format(**config)}" for prompt in config["prompts"]])

    sentences = [f"We used Blackbird Language Matrices (Merlo, 2023): {describe_puzzles(run)}."]
    if not config["data"]:
        sentences += _describe_generated_kinds(config["puzzles"])
    sentences.append(TEMPLATES.described(templates))
    sentences.append(f"Puzzles were asked {hints} a hint that the rules are grammatical.")
    sentences += _describe_italian_agreement(config, templates)
    sentences.append(f"Answers were read {answer_sources}.")

    if config["controls"]:
        sentences.append(f"Each puzzle was asked again as a control ({listed(config['controls'])}).")
    if config["dialogue"]:
        sentences.append(f"A miss was followed by up to {MAX_DIALOGUE_HINTS} hints.")
    if config.get("ask_rule"):
        sentences.append("After its first reply, and with no feedback, a model was asked to state the rule.")
    if any(is_judge(model) for model in run.models):
        sentences.append("A judge model coded the explanations, so those codes are model-labelled.")
    sentences.append(f"Decoding used {describe_decoding(run)}.")
    return " ".join(sentence for sentence in sentences if sentence)


def _describe_generated_kinds(kind_names: Iterable[str]) -> list[str]:
    """Return sentences that name the problems, types and answer sets, and say how they depart from the paper."""
    kinds = [Kind(*name.split("/")) for name in kind_names]
    kinds_by_problem = grouped(kinds, lambda kind: kind.problem)
    lexical_types = list(dict.fromkeys(str(kind.lexical_type) for kind in kinds))
    answer_sets = dict.fromkeys(str(kind.answer_set) for kind in kinds)

    problems = []
    for problem, kinds_of_problem in kinds_by_problem.items():
        languages = dict.fromkeys(str(kind.language) for kind in kinds_of_problem)
        problems.append(f"{problem} ({', '.join(languages)})")

    sentences = [f"The problems were {listed(problems)}, of lexical type {listed(lexical_types)}.", _GENERATED]
    sentences += [_ANSWER_SETS[answer_set] for answer_set in answer_sets]
    for name, departure in _DEPARTURES.items():
        if name in kinds_by_problem or name in lexical_types:
            sentences.append(departure)
    return sentences


def _describe_italian_agreement(config: Mapping[str, Any], templates: Sequence[str]) -> list[str]:
    """Return sentences on how the run differs from the paper's on Italian agreement, if it has that problem."""
    kind_names = [name for name in config["puzzles"] if name.startswith("agreement/it/")]
    if not kind_names:
        return []

    sentences = [
        "The paper's figures for Italian agreement rest on the candidates of its Appendix E.1, and on a prompt that "
        "asks for the reply in Italian."
    ]
    if not any(name.endswith("/appendix") for name in kind_names):
        sentences.append("We did not use those candidates.")
    italian_templates = [f"“{name}”" for name in templates if name in _ITALIAN_TEMPLATES]
    if italian_templates and REASONING in config["prompts"]:
        sentences.append(f"We asked for the reasoning in Italian under {listed(italian_templates)}.")
    if DEFAULT in templates:
        sentences.append(f"The “{DEFAULT}” wording is in English, and does not ask for Italian.")
    return sentences
