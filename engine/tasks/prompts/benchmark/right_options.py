"""Which of a row's options its cell of `--gold` names.

A cell such as 2 may be an index, a number or an option's text, and one row cannot show which. So the whole column is
read in one form: the one that fits the most rows.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

from ....errors import UsageError, unknown
from ....tables.cells import is_blank, text_of
from ....tables.lists import list_in
from ..comparing import comparable

_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_WHOLE_NUMBER = re.compile(r"([0-9]{1,6})(?:\.0+)?")
_TRUTH_WORDS = {"0": ("no", "negative"), "1": ("yes", "positive")}
_MARKS = {"0": False, "1": True, "false": False, "true": True}

Question = tuple[Any, Sequence[str]]
"""A row's cell of `--gold`, and its options."""


def _by_text(gold: str, options: Sequence[str]) -> int | None:
    """Find the option with this text, or failing that the only one that differs just in case or punctuation."""
    for index, option in enumerate(options):
        if option.strip() == gold:
            return index
    alike = [index for index, option in enumerate(options) if comparable(option) == comparable(gold)]
    if len({options[index] for index in alike}) == 1:
        return alike[0]
    return None


def _by_letter(gold: str, options: Sequence[str]) -> int | None:
    letter = _LETTER.fullmatch(gold)
    if letter is None:
        return None
    return _if_among(ord(letter[1].upper()) - ord("A"), options)


def _by_initial(gold: str, options: Sequence[str]) -> int | None:
    """Find the only option that begins with this letter, as in D for Disagree."""
    if not gold.isalpha():
        return None
    matching = [index for index, option in enumerate(options) if option.strip()[:1].casefold() == gold.casefold()]
    if len(matching) != 1:
        return None
    return matching[0]


def _by_index(gold: str, options: Sequence[str], first: int = 0) -> int | None:
    number = _WHOLE_NUMBER.fullmatch(gold)
    if number is None:
        return None
    return _if_among(int(number[1]) - first, options)


def _by_number(gold: str, options: Sequence[str]) -> int | None:
    return _by_index(gold, options, first=1)


def _by_truth(gold: str, options: Sequence[str]) -> int | None:
    """Find the option yes, true or positive for a 1, and its opposite for a 0."""
    number = _WHOLE_NUMBER.fullmatch(gold)
    if number is None or number[1] not in _TRUTH_WORDS:
        return None
    for word in _TRUTH_WORDS[number[1]]:
        index = _by_text(word, options)
        if index is not None:
            return index
    return None


def _if_among(index: int, options: Sequence[str]) -> int | None:
    if 0 <= index < len(options):
        return index
    return None


_FINDERS: dict[str, Callable[[str, Sequence[str]], int | None]] = {
    "text": _by_text,
    "letter": _by_letter,
    "initial": _by_initial,
    "index": _by_index,
    "number": _by_number,
    "truth": _by_truth,
}
_DESCRIPTIONS = {
    "text": "an option's text",
    "letter": "an option's letter",
    "initial": "an option's initial",
    "index": "an option's index from 0",
    "number": "an option's number from 1",
    "truth": "1 for yes and 0 for no",
}


def check_form(form: str) -> None:
    if form not in _FINDERS:
        raise unknown("--gold-as", form, _FINDERS)


def right_options(cell: Any, options: Sequence[str], form: str) -> list[int]:
    """Return the index of each option that a cell names. A list names several, and a blank cell none.

    Raises:
        ValueError: The cell names none of the options in this form.
    """
    golds = _texts_in(cell, options)
    if _is_mask(golds, options):
        return [index for index, mark in enumerate(golds) if _MARKS[mark]]

    indexes = []
    for gold in golds:
        index = _FINDERS[form](gold, options)
        if index is None:
            raise ValueError(f"its right answer {gold[:40]!r} is not {_DESCRIPTIONS[form]}")
        indexes.append(index)
    return indexes


def find_form(questions: Iterable[Question], column: str, fixed_options: Sequence[str] = ()) -> str:
    """Return the form in which a column names the right options.

    Args:
        questions: The rows.
        column: The column's name, for messages.
        fixed_options: The options, if all rows have the same ones.

    Raises:
        UsageError: No form fits most rows, or two fit equally well and name different options.
    """
    answers: Counter[str] = Counter()
    fitting: Counter[str] = Counter()
    disagreeing: set[tuple[str, str]] = set()
    for cell, options in questions:
        golds = _texts_in(cell, options)
        if _is_mask(golds, options):
            continue
        for gold in golds:
            answers[gold] += 1
            found = {form: find(gold, options) for form, find in _FINDERS.items()}
            named = {form: options[index] for form, index in found.items() if index is not None}
            fitting.update(named.keys())
            disagreeing.update(pair for pair in combinations(named, 2) if named[pair[0]] != named[pair[1]])

    most = max(fitting.values(), default=0)
    if 2 * most < answers.total():
        raise UsageError(
            f"Most cells of {column!r} are not the text, the letter or the index of one of their row's options; "
            "check --gold and --choices. A ClassLabel is read as its name, so for its number cast it to an integer."
        )
    best = [form for form in _FINDERS if fitting[form] == most]
    for first, second in combinations(best, 2):
        if (first, second) in disagreeing:
            raise UsageError(
                f"The cells of {column!r} may be {_DESCRIPTIONS[first]} or {_DESCRIPTIONS[second]}; "
                f"give --gold-as {first} or --gold-as {second}."
            )
    if best[0] == "index" and "truth" not in best:
        _refuse_codes_of_classes(answers, fixed_options, column)
    return best[0]


def _refuse_codes_of_classes(answers: Counter[str], options: Sequence[str], column: str) -> None:
    """Refuse numbers that fit as indexes, but may well be codes of their own, such as 1 for pass or -1 for bad."""
    if all(len(option) == 1 for option in options):  # Letters and digits have an order of their own.
        return
    is_flag = len(options) == 2
    is_signed_scale = "-1" in answers and str(len(options) - 1) not in answers
    if is_flag or is_signed_scale:
        raise UsageError(
            f"As indexes, a 0 in {column!r} is {options[0][:40]!r} and a 1 is {options[1][:40]!r}. If that is so, give "
            "--gold-as index. If not, put --choices in that order from 0 first, or give the right options' texts."
        )


def _is_mask(golds: Sequence[str], options: Sequence[str]) -> bool:
    """Return whether a cell marks each option as right or wrong, as [1, 0, 0] does."""
    return len(golds) == len(options) and all(gold in _MARKS for gold in golds)


def _texts_in(cell: Any, options: Sequence[str]) -> list[str]:
    if isinstance(cell, str) and cell not in options:
        with suppress(ValueError):  # In CSV, a list is text.
            cell = list_in(cell, "")
    if not isinstance(cell, list):
        cell = [cell]
    return [text_of(each).strip() for each in cell if not is_blank(each)]
