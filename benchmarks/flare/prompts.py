"""The prompt styles: how each is worded, and how its reply is read as a label."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..denials import RETRACTION, sole_choice
from ..templates import Template, Templates

LABELS = ("0", "1")
TEMPLATES = Templates(
    Path(__file__).with_name("templates"), ("default", "terse", "expert", "rule", "machine", "classifier")
)
_NOT_A_LABEL = re.compile(r"\bnot [01]\b|\d\.\d+")
"""Matches a label that is denied, or a decimal number."""


@dataclass(frozen=True)
class PromptStyle:
    """One way to ask for a label."""

    section: str
    """The section of a template that holds the instruction."""
    read_label: Callable[[str], int | None]
    """Returns the label that a reply gives, or None if the reply is unintelligible."""
    max_tokens: int | None
    """The style's own limit on a reply, or None if the user sets the limit."""
    is_scored: bool = False
    """Whether the probabilities of the two labels are compared, so that nothing is generated."""


def _read_lone_digit(reply: str) -> int | None:
    match = re.fullmatch(r"([01])\.?", reply.strip())
    if match is None:
        return None
    return int(match[1])


def _read_last_digit(reply: str) -> int | None:
    digits = re.findall("[01]", reply)
    if not digits:
        return None
    return int(digits[-1])


STYLES = {
    "immediate": PromptStyle("immediate", _read_lone_digit, max_tokens=1),
    "reasoning": PromptStyle("reasoning", _read_last_digit, max_tokens=None),
    "probability": PromptStyle("immediate", _read_lone_digit, max_tokens=1, is_scored=True),
}
PAPER_STYLES = ("immediate", "reasoning")


def first_word(reply: str) -> str:
    """Return what stands for the one token of an immediate answer, where a model needed room to reason first.

    It is empty if the answer's first line also gives the other label, or if the answer takes its label back.
    """
    word = re.search(r"\w+(?:\.\d+)?", reply)
    if not word:
        return ""

    first_line, _, rest = reply[word.start() :].partition("\n")
    first_line = _NOT_A_LABEL.sub("", first_line)
    if sole_choice(first_line, LABELS) != word[0] or RETRACTION.search(rest.lower()):
        return ""
    return word[0]


def words_in(template: Template) -> list[str]:
    """Return the words of a template, none of which may stand for a symbol."""
    text = " ".join(template.sections.values())
    return re.findall("[a-z]+", text.lower())


def examples_part(template: Template, examples: list[tuple[int, str]]) -> str:
    """Return the start of a prompt, which all styles share: the header, and a line for each label and string."""
    lines = "\n".join(f"{label}: {text}" for label, text in examples)
    return f"{template.sections['header']}\n\n{lines}\n\n"


def instruction_part(template: Template, style_name: str) -> str:
    """Return the text between the examples and the test string.

    It does not end in a space, because that space belongs to the first token of the test string.
    """
    instruction = template.sections[STYLES[style_name].section]
    return f"{instruction}\n\nstring:"
