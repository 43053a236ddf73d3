"""Cutting a reply into clauses, in which each mention of an option is a mark."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..denials import NEGATION
from . import phrases
from .mentions import CLASH, MENTION, letter_of, mark_mentions

LISTED = "listed "
"""Put before each line of a list that goes through the options."""
_STATEMENT_END = re.compile(r'\n|(?<=[.!?]) |(?<=[.!?]") ')
_JSON_START = re.compile(r'\{\s*"')


class Clause(NamedTuple):
    text: str
    opens_statement: bool
    ends_statement: bool
    is_general: bool
    """Its whole sentence names no option."""
    is_question: bool


def clauses_of(reply: str, options: Sequence[str], context: Sequence[str]) -> Iterator[Clause]:
    """Yield the reply's clauses in order. A clause ends with its sentence, or before a word such as `but`."""
    text = mark_mentions(_with_json_spelt_out(reply), options, context)
    text = phrases.ASIDE.sub(_without_aside, text)
    for statement in _statements(_with_lists_flagged(text.split("\n"))):
        is_general = re.search(MENTION, statement) is None
        texts = [text for text in phrases.CLAUSE_START.split(statement) if text]
        for number, text in enumerate(texts, start=1):
            yield Clause(text, number == 1, number == len(texts), is_general, statement.endswith("?"))


def _with_json_spelt_out(reply: str) -> str:
    """Write a JSON object as lines. Its answer goes last, since the order of the fields means nothing."""
    start = _JSON_START.search(reply)
    if not start:
        return reply
    try:
        fields, end = json.JSONDecoder().raw_decode(reply, start.start())
    except (ValueError, RecursionError):
        return reply

    remarks = []
    answers = []
    entries = list(fields.items())
    for name, value in entries:
        if isinstance(value, dict):
            entries += value.items()
            continue
        if isinstance(value, list):
            value = ", ".join(map(str, value))
        label = name.lower().replace("_", " ")
        if phrases.ANSWER_FIELD.fullmatch(label):
            answers.append(f"Answer: {value}")
        else:
            remarks.append(f"{label}: {value}")
    return "\n".join([reply[: start.start()], *remarks, *answers, reply[end:]])


def _without_aside(match: re.Match[str]) -> str:
    """An option that the aside names shares the verdict, unless it is there for contrast. A denial stays."""
    aside = match["aside"] or ""
    others = re.findall(MENTION, aside)
    if NEGATION.search(aside) and not others:
        return match[0]
    if phrases.CONTRAST.search(aside):
        others = []
    return " or ".join([match["option"], *others]) + " "


def _with_lists_flagged(lines: Sequence[str]) -> list[str]:
    """Lines headed A, B and so on go through the options, so none of them stands alone or completes a verdict."""
    headings = []
    for number, line in enumerate(lines):
        heading = phrases.HEADING.match(line)
        if heading:
            headings.append((number, heading[1]))

    listed = set()
    for (first, mark), (second, following) in pairwise(headings):
        in_order = CLASH in (mark, following) or ord(following) == ord(mark) + 1
        if in_order and (first in listed or letter_of(mark) == "A"):
            listed |= {first, second}

    flagged = list(lines)
    for number in listed:
        flagged[number] = LISTED + lines[number]
    return flagged


def _statements(lines: Sequence[str]) -> list[str]:
    text = phrases.INTERJECTION.sub("", "\n".join(lines))
    text = phrases.THIS_IS_IT.sub(r"\1\2. \1 is", text)
    text = re.sub(rf"(?m)(?<=^{MENTION})\.?\n(?={MENTION}\.?$)", ", ", text)
    text = phrases.BARE_LABEL.sub(r"\g<0>:", text)
    text = phrases.BREAK_BEFORE_PICK.sub(r"\1 ", text)
    return _STATEMENT_END.split(text)
