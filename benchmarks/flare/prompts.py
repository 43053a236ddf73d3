"""The prompt styles, their wording, and how each one's reply is read."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...engine import UsageError
from ...engine.errors import unknown
from ...engine.tables.files import read_lines

LABELS = ("0", "1")
BUILT_IN_TEMPLATES = ("default", "terse", "expert", "rule", "machine", "classifier")
_SECTIONS = ("header", "immediate", "reasoning")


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
    """What stands for the one token of an immediate answer, where a model needed room to reason first."""
    word = re.search(r"\w+", reply)
    return word[0] if word else ""


def _last_digit(reply: str) -> int | None:
    digits = re.findall("[01]", reply)
    return int(digits[-1]) if digits else None


STYLES = {
    "immediate": PromptStyle("immediate", _lone_digit, max_tokens=1),
    "reasoning": PromptStyle("reasoning", _last_digit, max_tokens=None),
    "probability": PromptStyle("immediate", _lone_digit, max_tokens=1, scored=True),
}
PAPER_STYLES = ("immediate", "reasoning")


@dataclass(frozen=True)
class Template:
    name: str
    sections: dict[str, str]

    @property
    def words(self) -> frozenset[str]:
        """No symbol is written as one of these."""
        return frozenset(re.findall("[a-z]+", " ".join(self.sections.values()).lower()))

    def examples_part(self, examples: list[tuple[int, str]]) -> str:
        """What the styles share: the header and one line an example."""
        return self.sections["header"] + "\n\n" + "\n".join(f"{label}: {text}" for label, text in examples) + "\n\n"

    def instruction_part(self, style: str) -> str:
        """The test string follows, after a space: that space belongs to its first token."""
        return self.sections[STYLES[style].section] + "\n\nstring:"


def load_template(name: str) -> Template:
    """A built-in one, or a file. Sections that a file leaves out are the default's."""
    if name in BUILT_IN_TEMPLATES:
        return _built_in(name)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises for an unknown user)
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        raise unknown("template", name, BUILT_IN_TEMPLATES)
    return Template(path.stem, _built_in("default").sections | _read_sections(path))


@cache
def _built_in(name: str) -> Template:
    return Template(name, _read_sections(Path(__file__).with_name("templates") / f"{name}.txt"))


def _read_sections(path: Path) -> dict[str, str]:
    sections: dict[str, list[str]] = {}
    expected = ", ".join(f"[{name}]" for name in _SECTIONS)
    for number, line in read_lines(path):
        if heading := re.fullmatch(r"\s*\[\s*([A-Za-z]+)\s*\]\s*", line):
            if (name := heading[1].lower()) not in _SECTIONS or name in sections:
                raise UsageError(
                    f"{path}, line {number}: expected each of {expected} at most once, not [{heading[1]}]."
                )
            sections[name] = []
        elif sections:
            sections[next(reversed(sections))].append(line.rstrip())
        elif line.strip():
            raise UsageError(f"{path}, line {number}: a template's text goes under the lines {expected}.")
    texts = {name: "\n".join(lines).strip() for name, lines in sections.items()}
    if not (texts and all(texts.values())):
        raise UsageError(f"{path} is empty or has an empty section; write text under any of {expected}.")
    return texts
