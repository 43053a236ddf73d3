"""The prompt styles, their wording, and how each one's reply is read."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..denials import RETRACTION, sole_choice
from ..templates import Template, Templates

LABELS = ("0", "1")
_NO_LABEL = re.compile(r"\bnot [01]\b|\d\.\d+")
"""A label that is denied, or a decimal number."""
TEMPLATES = Templates(
    Path(__file__).with_name("templates"), ("default", "terse", "expert", "rule", "machine", "classifier")
)


@dataclass(frozen=True)
class PromptStyle:
    section: str
    """Of a template: its instruction."""
    decode: Callable[[str], int | None]
    """The predicted label, or None if the reply is unintelligible."""
    max_tokens: int | None
    """None where the user sets it."""
    scored: bool = False
    """The labels' probabilities are compared, and nothing is generated."""


def _lone_digit(reply: str) -> int | None:
    match = re.fullmatch(r"([01])\.?", reply.strip())
    return int(match[1]) if match else None


def first_word(reply: str) -> str:
    """Return what stands for the one token of an immediate answer, where a model needed room to reason first.

    It is empty if the answer's first line also gives the other label, or if the answer takes its label back.
    """
    word = re.search(r"\w+(?:\.\d+)?", reply)
    if not word:
        return ""
    first_line, _, rest = reply[word.start() :].partition("\n")
    first_line = _NO_LABEL.sub("", first_line)
    if sole_choice(first_line, LABELS) != word[0] or RETRACTION.search(rest.lower()):
        return ""
    return word[0]


def _last_digit(reply: str) -> int | None:
    digits = re.findall("[01]", reply)
    return int(digits[-1]) if digits else None


STYLES = {
    "immediate": PromptStyle("immediate", _lone_digit, max_tokens=1),
    "reasoning": PromptStyle("reasoning", _last_digit, max_tokens=None),
    "probability": PromptStyle("immediate", _lone_digit, max_tokens=1, scored=True),
}
PAPER_STYLES = ("immediate", "reasoning")


def words_in(template: Template) -> list[str]:
    """No symbol is written as one of these."""
    return re.findall("[a-z]+", " ".join(template.sections.values()).lower())


def examples_part(template: Template, examples: list[tuple[int, str]]) -> str:
    """What the styles share: the header and one line an example."""
    return template.sections["header"] + "\n\n" + "\n".join(f"{label}: {text}" for label, text in examples) + "\n\n"


def instruction_part(template: Template, style: str) -> str:
    """The test string follows, after a space: that space belongs to its first token."""
    return template.sections[STYLES[style].section] + "\n\nstring:"
