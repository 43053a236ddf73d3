"""A reply as lines and sentences of plain text, without its Markdown and LaTeX."""

import json
import re
from dataclasses import dataclass

MAX_SENTENCE_CHARACTERS = 400
"""No more than this is read as one sentence, so that a long reply takes linear time."""

BOLD = re.compile(r"(?<![\w*])\*\*([^*]{1,400})\*\*")

_MARKUP_RULES = [
    (BOLD, r"\1"),
    (re.compile(r"(?<![\w*])\*([^*\s][^*]{0,400})\*(?![\w*])"), r"\1"),
    (re.compile(r'(?<!\w)["“`]([^"“”`]{1,400})["”`]'), r"\1"),
    (re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}"), r"\1"),
    (re.compile(r"\\boxed\{([^{}]*)\}"), r"\1"),
    (re.compile(r"\\[()\[\]]|\$\$|</answer>"), ""),
    (re.compile(r"(?<![\\\d])\$([^$\s](?:\\\$|[^$]){0,400}?)(?<![\s\\])\$(?!\d)"), r"\1"),
    (re.compile(r"\\([$%_])"), r"\1"),
    (re.compile(r"\\[,;: ]"), " "),
    (re.compile(r"\^(?:\\circ|\{\\circ\})"), "°"),
    (re.compile(r"\A(?:#{1,3}|>) |[\u2705\u2714\ufe0f\U0001f1e6-\U0001f1ff\U0001f300-\U0001faff]"), ""),
]
_CODE_FENCE = re.compile(r"\A```(?:json)?|```\Z")
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\bMrs)(?<! v)(?<! vs)[.!?]\*{0,2}(?= )")
"""The full stop of an initial, or of a title such as St., ends no sentence."""


@dataclass(frozen=True)
class Line:
    """One line of a reply.

    Attributes:
        written: The line as the model wrote it.
        text: The line without emphasis, quotes, emoji or the delimiters of formulas.
    """

    written: str
    text: str


def lines_of(reply: str) -> list[Line]:
    """Return the reply's lines, except those with no letter or digit in them."""
    lines = []
    for written in reply.splitlines():
        text = without_markup(written.strip())
        if re.search(r"\w", text):
            lines.append(Line(written.strip(), text))
    return lines


def without_markup(text: str) -> str:
    """Return the text without the marks that enclose parts of it. A lone mark, like that of `A*`, stays."""
    for pattern, replacement in _MARKUP_RULES:
        text = pattern.sub(replacement, text)
    return " ".join(text.split())


def sentences_of(line: str) -> list[str]:
    """Return the sentences of one line, each with its closing punctuation."""
    sentences = []
    start = 0
    for ending in _SENTENCE_END.finditer(line):
        sentences.append(line[start : ending.end()].strip())
        start = ending.end()
    sentences.append(line[start:].strip())
    return sentences


def json_answer(reply: str, field: str = "answer") -> str | None:
    """Return a field of a reply that is a JSON object, bare or in a code fence, or None if it has no such value."""
    value = json_fields(reply).get(field)
    if value is None:
        return None
    return str(value)


def json_fields(reply: str) -> dict[str, object]:
    """Return the fields of a reply that is a JSON object, with numbers as they are written. Any other has none."""
    try:
        value = json.loads(_CODE_FENCE.sub("", reply.strip()), parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        return {}
    if isinstance(value, dict):
        return value
    return {}


def boxed_texts(text: str) -> list[str]:
    r"""Return what each \boxed{...} in the text holds."""
    texts = []
    for box in re.finditer(r"\\boxed\{", text):
        inside = text[box.end() : box.end() + MAX_SENTENCE_CHARACTERS]
        content = _before_closing_brace(inside).strip()
        if content:
            texts.append(content)
    return texts


def _before_closing_brace(text: str) -> str:
    depth = 1
    for position, character in enumerate(text):
        if character == "{":
            depth += 1
        elif character == "}":
            depth -= 1
        if depth == 0:
            return text[:position]
    return ""
