"""A language of the user's own, made from a regular expression or from a Python function."""

import hashlib
import re
import runpy
from collections.abc import Callable
from itertools import islice, product
from pathlib import Path
from random import Random
from typing import Any

import greenery

from ....engine.errors import UsageError, describe
from ....engine.patterns import BoundedPattern, PatternTimeoutError
from . import LANGUAGES
from .language import MAX_SYMBOLS, OWN_CLASS, Language, Sampler, String
from .regular import Automaton
from .search import MemberSearch, strings_by_length

_COMPARED_STRINGS = 2000
_MAX_COUNTED_REPEATS = 8
_SPELT_OUT_COUNT = re.compile(r"[*+].*?(?:\.|\\[dw]|\[[^\[\]]+\]|\([^()|]+\|[^()]+\)){10}")
"""Matches a repeat with a long row of choices after it. Each choice can double the states, as a count does."""


def own_language(regex: str | None, checker: Path | None, alphabet: str | None) -> Language | None:
    """Make the language that the options `--regex`, `--checker` and `--alphabet` define.

    Returns:
        The language, or None if none of the options is given.

    Raises:
        UsageError: The options conflict, or one of them is invalid.
    """
    if regex is not None and checker is not None:
        raise UsageError("Give --regex or --checker, not both.")
    if regex is not None:
        return _from_regex(regex, _parse_alphabet(alphabet or ""))
    if checker is not None:
        return _from_checker(checker, _parse_alphabet(alphabet or ""))
    if alphabet is not None:
        raise UsageError("--alphabet goes with --regex or --checker; a folder's alphabet is read from its files.")
    return None


def _parse_alphabet(text: str) -> String:
    """Split an alphabet at spaces, or else at commas. With neither, each character is a symbol."""
    text = text.strip()
    if " " in text:
        symbols = text.split()
    elif "," in text:
        symbols = text.split(",")
    else:
        symbols = list(text)

    has_commas_and_spaces = all(symbol.endswith(",") and symbol != "," for symbol in symbols[:-1])  # As in "a, b, c".
    if has_commas_and_spaces:
        symbols[:-1] = [symbol.removesuffix(",") for symbol in symbols[:-1]]

    are_distinct = len(set(symbols)) == len(symbols)
    are_printable = all(symbol and symbol.isprintable() for symbol in symbols)
    if not (are_distinct and are_printable and 2 <= len(symbols) <= MAX_SYMBOLS):
        raise UsageError(f"--alphabet must list 2 to {MAX_SYMBOLS} different symbols, such as 'a b c'.")
    return tuple(symbols)


def _from_regex(regex: str, alphabet: String) -> Language:
    for symbol in alphabet:
        if len(symbol) > 1:
            raise UsageError(f"--regex needs symbols of one character, not {symbol!r}; use --checker for longer ones.")
    try:
        pattern = BoundedPattern(regex)
    except ValueError as error:
        raise UsageError(f"--regex is not a regular expression ({error}).") from None

    def contains(string: String) -> bool:
        try:
            return pattern.fullmatch("".join(string)) is not None
        except PatternTimeoutError:
            raise UsageError(
                f"--regex takes too long on a string of {len(string)} symbols; write it without nested repeats."
            ) from None

    name = f"regex-{_fingerprint(repr((regex, alphabet)).encode())}"  # A report tells two patterns apart by name.
    automaton = _build_automaton(regex.removeprefix("^").removesuffix("$"), alphabet)
    if automaton and _agrees_on_short_strings(automaton, contains):
        return Language(name, OWN_CLASS, alphabet, automaton.contains, _require_members(automaton.sample), regex)

    search = MemberSearch(alphabet, contains)
    return Language(name, OWN_CLASS, alphabet, contains, _require_members(search.sample), regex)


def _build_automaton(regex: str, alphabet: String) -> Automaton | None:
    """Return the automaton of a pattern, or None if it has none, has no members, or may be too large to build."""
    if _may_have_too_many_states(regex):
        return None
    try:
        machine = greenery.parse(regex).to_fsm().reduce()
    except Exception:  # Such as for a back-reference, which is not regular.
        return None

    live_states = {state for state in machine.states if machine.islive(state)}
    if not live_states:
        return None

    targets = {}
    for state, symbol in product(live_states, alphabet):
        for characters, target in machine.map[state].items():
            if characters.accepts(symbol) and target in live_states:
                targets[state, symbol] = target
    return Automaton(
        alphabet,
        start=machine.initial,
        step=lambda state, symbol: targets.get((state, symbol)),
        is_final=lambda state: state in machine.finals,
    )


def _may_have_too_many_states(regex: str) -> bool:
    """Check for a long counted repeat beside an unbounded one. The states can then double with each count."""
    counted_repeats = sum(int(number) for number in re.findall(r"(\d+)}", regex))
    has_unbounded_repeat = re.search(r"[*+]|,}", regex) is not None
    if has_unbounded_repeat and counted_repeats > _MAX_COUNTED_REPEATS:
        return True
    return _SPELT_OUT_COUNT.search(regex) is not None


def _agrees_on_short_strings(automaton: Automaton, contains: Callable[[String], bool]) -> bool:
    """Check greenery's reading of a pattern. Its dialect is not quite Python's, which is the one that is promised."""
    strings = islice(strings_by_length(automaton.alphabet), _COMPARED_STRINGS)
    return all(automaton.contains(string) == contains(string) for string in strings)


def _from_checker(path: Path, alphabet: String) -> Language:
    if not path.is_file():
        raise UsageError(f"{path} does not exist; --checker takes a Python file that defines accepts(symbols).")
    if path.stem in LANGUAGES:
        raise UsageError(f"{path.stem} is the name of a built-in language; rename {path}.")
    namespace = _call_user_code(path, lambda: runpy.run_path(str(path)))
    if not callable(namespace.get("accepts")):
        raise UsageError(f"{path} must define accepts(symbols), which takes a tuple of symbols and returns a bool.")

    def contains(string: String) -> bool:
        return bool(_call_user_code(path, lambda: namespace["accepts"](string), string))

    def checked_sample(rng: Random, max_length: int) -> String:
        string: String = _call_user_code(path, lambda: tuple(namespace["sample"](rng, max_length)))
        if not (set(string) <= set(alphabet) and len(string) <= max_length and contains(string)):
            raise UsageError(
                f"sample() in {path} gave {string[:20]!r}, which is not a member of at most {max_length} symbols."
            )
        return string

    definition = f"{path.name} with hash {_fingerprint(path.read_bytes())}"
    if callable(namespace.get("sample")):
        return Language(path.stem, OWN_CLASS, alphabet, contains, checked_sample, definition)

    search = MemberSearch(alphabet, contains)
    return Language(path.stem, OWN_CLASS, alphabet, contains, _require_members(search.sample), definition)


def _call_user_code(path: Path, call: Callable[[], Any], string: String | None = None) -> Any:
    """Make a call into the user's file. A failure becomes a UsageError that names the file, and the string if any."""
    try:
        return call()
    except (Exception, SystemExit) as error:
        if string is None:
            raise UsageError(f"{path} failed ({describe(error)}).") from error
        raise UsageError(f"{path} failed on {string[:20]!r} ({describe(error)}).") from error


def _require_members(sample: Sampler) -> Sampler:
    """Wrap a sampler so that it explains itself when it knows no member that is short enough."""

    def sample_or_explain(rng: Random, max_length: int) -> String:
        try:
            return sample(rng, max_length)
        except IndexError:  # The sampler chose from an empty list of lengths.
            raise UsageError(
                f"No member of at most {max_length} symbols was found; check the language against --alphabet, "
                "or use --checker with a sample(rng, max_length) of your own."
            ) from None

    return sample_or_explain


def _fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:6]
