"""Cuts a reply into clauses, in which each mention of an option is a mark."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ...denials import NEGATION
from . import phrases
from .mentions import CLASH, MENTION, letter_of, mark_mentions

LISTED = "listed "
"""A flag that is put before each line of a list that goes through the options."""

_SENTENCE_END = re.compile(r'\n|(?<=[.!?]) |(?<=[.!?]") ')
_JSON_START = re.compile(r'\{\s*"')
_BREAK_BETWEEN_LONE_OPTIONS = re.compile(rf"(?m)(?<=^{MENTION})\.?\n(?={MENTION}\.?$)")


@dataclass(frozen=True)
class Clause:
    """A part of one of the reply's sentences."""

    text: str
    opens_sentence: bool
    ends_sentence: bool
    sentence_names_option: bool
    """Whether any clause of its sentence names an option."""
    is_question: bool
    """Whether its sentence is a question."""


def clauses_of(reply: str, options: Sequence[str], context: Sequence[str]) -> Iterator[Clause]:
    """Yield the reply's clauses in order. A clause ends with its sentence, or before a word such as `but`."""
    text = _json_as_lines(reply)
    text = mark_mentions(text, options, context)
    text = phrases.ASIDE.sub(_remove_aside, text)
    text = _flag_lists(text)
    text = _join_split_verdicts(text)

    for sentence in _SENTENCE_END.split(text):
        names_option = re.search(MENTION, sentence) is not None
        parts = [part for part in phrases.CLAUSE_START.split(sentence) if part]
        for number, part in enumerate(parts, start=1):
            yield Clause(
                part,
                opens_sentence=number == 1,
                ends_sentence=number == len(parts),
                sentence_names_option=names_option,
                is_question=sentence.endswith("?"),
            )


def _json_as_lines(reply: str) -> str:
    """Rewrite the reply's first JSON object as lines. Its answer goes last, since the order of fields means nothing."""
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
            # The loop comes to a nested object's fields after all the others.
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


def _remove_aside(match: re.Match[str]) -> str:
    """Return the replacement for an option and its aside, such as `B, which is plural,`.

    An aside that denies something stays. Another option that the aside names shares the verdict, unless it is named
    for contrast.
    """
    aside = match["aside"] or ""
    other_options = re.findall(MENTION, aside)
    if NEGATION.search(aside) and not other_options:
        return match[0]
    if phrases.CONTRAST.search(aside):
        other_options = []
    return " or ".join([match["option"], *other_options]) + " "


def _flag_lists(text: str) -> str:
    """Put `LISTED` before lines that are headed A, B and so on in order.

    Such lines go through the options, so none of them is a choice by itself or completes a verdict.
    """
    lines = text.split("\n")
    headings = []
    for index, line in enumerate(lines):
        heading = phrases.HEADING.match(line)
        if heading:
            headings.append((index, heading[1]))

    listed_lines = set()
    for (index, mark), (next_index, next_mark) in pairwise(headings):
        is_in_order = CLASH in (mark, next_mark) or ord(next_mark) == ord(mark) + 1
        starts_or_continues_list = letter_of(mark) == "A" or index in listed_lines
        if is_in_order and starts_or_continues_list:
            listed_lines |= {index, next_index}

    for index in listed_lines:
        lines[index] = LISTED + lines[index]
    return "\n".join(lines)


def _join_split_verdicts(text: str) -> str:
    """Bring the words of a verdict together with its option, where other words or a line break part them."""
    text = phrases.INTERJECTION.sub("", text)
    text = phrases.THIS_IS_IT.sub(r"\1\2. \1 is", text)
    text = _BREAK_BETWEEN_LONE_OPTIONS.sub(", ", text)
    text = phrases.BARE_LABEL.sub(r"\g<0>:", text)
    return phrases.BREAK_BEFORE_PICK.sub(r"\1 ", text)
