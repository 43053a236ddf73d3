"""Users' regular expressions, with a bound on the time and memory that they take."""

import re
import time
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

import regex

T = TypeVar("T")
Match = regex.Match[str]

_SECONDS_PER_TEXT = 0.001
_SECONDS_PER_CHARACTER = 0.000_001
_RESERVE_SECONDS = 2.0
_MAX_EXPANDED_ELEMENTS = 100_000
_ELEMENT = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\\\]])*+\]?|\{(?P<count>\d{1,12})(?:,\d*)?\}|.", re.DOTALL)


class PatternTimeoutError(Exception):
    """A pattern took too long on one text."""


class BoundedPattern:
    """A regular expression in Python's syntax, whose methods raise PatternTimeoutError if they take too long.

    Every text has a short allowance of processor time, which grows with its length. A slow text may also use half of
    a reserve, which the time that other texts leave unused fills again. So any number of slow texts together take at
    most the reserve beyond their allowances.
    """

    def __init__(self, pattern: str) -> None:
        """Raise ValueError, with the reason, for a pattern that is invalid or too large."""
        if _expanded_elements(pattern) > _MAX_EXPANDED_ELEMENTS:
            raise ValueError("its repeats are too large or too deeply nested")
        try:
            self._compiled = regex.compile(pattern, cache_pattern=False)
        except (regex.error, OverflowError, RecursionError) as error:
            raise ValueError(str(error)) from None
        self.pattern = pattern
        self._reserve_seconds = _RESERVE_SECONDS

    def search(self, text: str) -> Match | None:
        return self._bounded(text, lambda seconds: self._compiled.search(text, concurrent=False, timeout=seconds))

    def fullmatch(self, text: str) -> Match | None:
        return self._bounded(text, lambda seconds: self._compiled.fullmatch(text, concurrent=False, timeout=seconds))

    def matches(self, text: str) -> list[Match]:
        """Return every match, from left to right."""
        return self._bounded(
            text, lambda seconds: list(self._compiled.finditer(text, concurrent=False, timeout=seconds))
        )

    def _bounded(self, text: str, match_within: Callable[[float], T]) -> T:
        """Call `match_within` with a timeout in seconds, and charge the time that it takes to the reserve."""
        allowance_seconds = _SECONDS_PER_TEXT + _SECONDS_PER_CHARACTER * len(text)
        limit_seconds = allowance_seconds + self._reserve_seconds / 2
        timeout_seconds = limit_seconds
        started = time.thread_time()
        try:
            # The library's clock counts every thread of the process, so a busy model can make it give up too early.
            while time.thread_time() - started < limit_seconds / 2:
                try:
                    return match_within(timeout_seconds)
                except TimeoutError:
                    timeout_seconds *= 2
            raise PatternTimeoutError(f"the pattern {self.pattern[:80]!r} takes too long on this text")
        finally:
            unused_seconds = allowance_seconds - (time.thread_time() - started)
            self._reserve_seconds = min(max(self._reserve_seconds + unused_seconds, 0), _RESERVE_SECONDS)


@lru_cache(maxsize=256)
def bounded_pattern(pattern: str) -> BoundedPattern:
    """Return the one `BoundedPattern` for this pattern, so that all rows draw on the same reserve."""
    return BoundedPattern(pattern)


def _expanded_elements(pattern: str) -> int:
    """Estimate the size of the compiled pattern. The library copies a repeated part for each required repeat."""
    open_group_sizes = [0]
    last_part_size = 0
    for element in _ELEMENT.finditer(pattern):
        if element[0] == "(":
            open_group_sizes.append(0)
            continue
        if element[0] == ")" and len(open_group_sizes) > 1:
            last_part_size = open_group_sizes.pop()
        elif element["count"]:
            last_part_size *= int(element["count"])
        elif element[0] != "+":
            last_part_size = 1
        open_group_sizes[-1] += last_part_size
        if open_group_sizes[-1] > _MAX_EXPANDED_ELEMENTS:
            break
    return sum(open_group_sizes)
