"""The procedure and the statistics in words, and the reference."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ....engine.report.blocks import Section
from ....engine.report.groups import grouped
from ....engine.report.methods import decoding, methods_section
from ....engine.report.runs import RunData
from ....engine.wording import counted, listed
from ...templates import DEFAULT
from ..coding.judge import is_judge
from ..prompts import MOST_HINTS, REASONING, TEMPLATES
from ..selection import Kind

_PROMPTS = {
    "reasoning": "up to {max_tokens:,} tokens of step-by-step reasoning",
    "letter": "a letter alone",
    "probability": "the letters' probabilities",
}
_HINTS = {"grammar": "with", "none": "without"}
_GENERATED = "Their word lists were written by a language model, and their patterns are taken from the paper."
_DEPARTURES = {
    "tenses": "The pattern and the distractors of the tenses problem are fanshot's, since the paper has one such item.",
    "mixed": "The conditionals of the mixed problem have a noun as their subject, unlike the paper's.",
    "II": "Lexical type II is not in the paper.",
}
"""By problem or lexical type."""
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
    return methods_section(runs, _methods, _TESTS, _BIBTEX)


def data_of(run: RunData) -> str:
    config = run.manifest.config
    total = sum(config["puzzles"].values())
    source = f"{counted(total, 'puzzle')} in “{Path(config['data']).name}”" if config["data"] else None
    examples = f", each after {counted(config['shots'], 'solved example')}" if config["shots"] else ""
    return f"{source or counted(total, 'generated puzzle')}{examples}"


def _kinds(names: Iterable[str]) -> str:
    kinds = [Kind(*name.split("/")) for name in names]
    problems = [
        f"{problem} ({', '.join(dict.fromkeys(str(kind.language) for kind in own))})"
        for problem, own in grouped(kinds, lambda kind: kind.problem).items()
    ]
    types = grouped(kinds, lambda kind: str(kind.lexical_type))
    sentences = [f"The problems were {listed(problems)}, of lexical type {listed(list(types))}.", _GENERATED]
    for answer_set in grouped(kinds, lambda kind: str(kind.answer_set)):
        sentences.append(_ANSWER_SETS[answer_set])
    used = {kind.problem for kind in kinds} | set(types)
    sentences += [departure for name, departure in _DEPARTURES.items() if name in used]
    return " ".join(sentences)


def _italian_agreement(config: Mapping[str, Any], templates: Sequence[str]) -> str:
    """Say how this run differs from the one behind the paper's figures for agreement, if it has that problem."""
    names = [name for name in config["puzzles"] if name.startswith("agreement/it/")]
    if not names:
        return ""
    sentences = [
        "The paper's figures for Italian agreement rest on the candidates of its Appendix E.1, and on a prompt that "
        "asks for the reply in Italian."
    ]
    if not any(name.endswith("/appendix") for name in names):
        sentences.append("We did not use those candidates.")
    in_italian = [f"“{name}”" for name in templates if name in _ITALIAN_TEMPLATES]
    if in_italian and REASONING in config["prompts"]:
        sentences.append(f"We asked for the reasoning in Italian under {listed(in_italian)}.")
    if DEFAULT in templates:
        sentences.append(f"The “{DEFAULT}” wording is in English, and does not ask for Italian.")
    return " ".join(sentences)


def _methods(run: RunData) -> str:
    config = run.manifest.config
    asked = listed([f"from {_PROMPTS[prompt].format(**config)}" for prompt in config["prompts"]])
    templates = list(config.get("templates", [DEFAULT]))
    sentences = [
        f"We used Blackbird Language Matrices (Merlo, 2023): {data_of(run)}.",
        not config["data"] and _kinds(config["puzzles"]),
        TEMPLATES.described(templates),
        f"Puzzles were asked {listed([_HINTS[hint] for hint in config['hints']])} a hint that the rules are "
        "grammatical.",
        _italian_agreement(config, templates),
        f"Answers were read {asked}.",
        config["controls"] and f"Each puzzle was asked again as a control ({listed(config['controls'])}).",
        config["dialogue"] and f"A miss was followed by up to {MOST_HINTS} hints.",
        config.get("ask_rule") and "After its first reply, and with no feedback, a model was asked to state the rule.",
        any(map(is_judge, run.models)) and "A judge model coded the explanations, so those codes are model-labelled.",
        f"Decoding used {decoding(run)}.",
    ]
    return " ".join(sentence for sentence in sentences if sentence)
