"""The user's own language, from a regular expression or a Python function."""

import hashlib
import re
import runpy
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from itertools import chain, count, islice, product
from pathlib import Path
from random import Random
from typing import Any

import greenery

from ....engine import UsageError
from ....engine.errors import describe
from ....engine.patterns import BoundedPattern, PatternTimeoutError
from . import LANGUAGES
from .language import MAX_LENGTHS, MOST_SYMBOLS, Language, String, random_string
from .regular import Automaton

_SHORTEST, _RANDOM, _GROWN = 20_000, 4_000, 60_000
_KEPT_A_LENGTH = 200
_COMPARED_STRINGS = 2000
_MOST_COUNTED = 8
_SPELT_OUT_COUNT = re.compile(r"[*+].*?(?:\.|\\[dw]|\[[^\[\]]+\]|\([^()|]+\|[^()]+\)){10}")
"""A repeat, and later a long row of choices. Each of those can double the states, as a count does."""


class MemberSearch:
    """It tries the shortest strings and random ones, and grows members by insertions. So it is not uniform."""

    def __init__(self, alphabet: String, contains: Callable[[String], bool]) -> None:
        self._alphabet, self._contains = alphabet, contains

    def sample(self, rng: Random, max_length: int) -> String:
        return rng.choice(self._members[rng.choice([n for n in sorted(self._members) if n <= max_length])])

    @cached_property
    def _members(self) -> dict[int, list[String]]:
        rng, longest = Random("flare search"), max(MAX_LENGTHS.values())
        members: defaultdict[int, list[String]] = defaultdict(list)
        lengths: list[int] = []
        seen: set[String] = set()

        def consider(string: String) -> None:
            if len(string) <= longest and string not in seen and self._contains(string):
                seen.add(string)
                if not (alike := members[len(string)]):
                    lengths.append(len(string))
                alike.append(string)
                if len(alike) > _KEPT_A_LENGTH:
                    alike.pop(rng.randrange(len(alike)))

        for string in islice(chain.from_iterable(product(self._alphabet, repeat=n) for n in count()), _SHORTEST):
            consider(string)
        for _ in range(_RANDOM):
            consider(random_string(rng, rng.randint(0, rng.choice(list(MAX_LENGTHS.values()))), self._alphabet))
        for _ in range(_GROWN if members else 0):
            length = rng.choice(lengths[-1:] if rng.random() < 0.5 else lengths)  # The newest is the frontier.
            consider(self._grown(rng.choice(members[length]), rng))
        return dict(members)

    def _grown(self, string: String, rng: Random) -> String:
        """With up to three insertions, some of them repeats, or with a pair placed as in a mirror image or a copy."""
        at, symbol, size = rng.randint(0, len(string) // 2), (rng.choice(self._alphabet),), len(string)
        if twin := rng.choice([0, 0, size - at, at + (size + 1) // 2]):
            return string[:at] + symbol + string[at:twin] + symbol + string[twin:]
        for _ in range(rng.randint(1, 3)):
            at, size = rng.randint(0, len(string)), rng.choice([1, 1, 2])
            repeated = string[at : at + size] if rng.random() < 0.5 else ()
            string = string[:at] + (repeated or random_string(rng, size, self._alphabet)) + string[at:]
        return string


def own_language(regex: str | None, checker: Path | None, alphabet: str | None) -> Language | None:
    if regex is None and checker is None:
        if alphabet is not None:
            raise UsageError("--alphabet goes with --regex or --checker; a folder's alphabet is read from its files.")
        return None
    if regex is not None and checker is not None:
        raise UsageError("Give --regex or --checker, not both.")
    symbols = _symbols(alphabet)
    return _from_checker(checker, symbols) if checker else _from_regex(regex or "", symbols)


def _symbols(alphabet: str | None) -> String:
    """Separated by spaces or else by commas; with neither, each character is one."""
    text = (alphabet or "").strip()
    symbols = tuple(text.split() if " " in text else text.split(",") if "," in text else text)
    if all(symbol.endswith(",") and symbol != "," for symbol in symbols[:-1]):  # As in "a, b, c".
        symbols = (*(symbol[:-1] for symbol in symbols[:-1]), *symbols[-1:])
    if not 2 <= len(set(symbols)) == len(symbols) <= MOST_SYMBOLS or not all(s and s.isprintable() for s in symbols):
        raise UsageError(f"--alphabet must list 2 to {MOST_SYMBOLS} different symbols, such as 'a b c'.")
    return symbols


def _from_regex(regex: str, alphabet: String) -> Language:
    if long := [symbol for symbol in alphabet if len(symbol) > 1]:
        raise UsageError(f"--regex needs symbols of one character, not {long[0]!r}; use --checker for longer ones.")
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

    name = f"regex-{_fingerprint(repr((regex, alphabet)).encode())}"  # A report keeps two patterns apart by it.
    short = chain.from_iterable(product(alphabet, repeat=length) for length in count())
    automaton = _automaton(regex.removeprefix("^").removesuffix("$"), alphabet)
    # greenery's dialect is not quite Python's, whose meaning is the one promised.
    if automaton and all(automaton.contains(s) == contains(s) for s in islice(short, _COMPARED_STRINGS)):
        return Language(name, "own", alphabet, automaton.contains, _or_refuse(automaton.sample), regex)
    return Language(name, "own", alphabet, contains, _or_refuse(MemberSearch(alphabet, contains).sample), regex)


def _automaton(regex: str, alphabet: String) -> Automaton | None:
    counted = sum(map(int, re.findall(r"(\d+)}", regex)))
    if counted > _MOST_COUNTED and re.search(r"[*+]|,}", regex):  # Its states can double with each count.
        return None
    if _SPELT_OUT_COUNT.search(regex):
        return None
    try:
        machine = greenery.parse(regex).to_fsm().reduce()
    except Exception:  # Such as a back-reference, which is not regular.
        return None
    live = {state for state in machine.states if machine.islive(state)}
    arcs = {
        (state, symbol): target
        for state, symbol in product(live, alphabet)
        for characters, target in machine.map[state].items()
        if characters.accepts(symbol) and target in live
    }
    return (
        Automaton(alphabet, machine.initial, lambda *arc: arcs.get(arc), machine.finals.__contains__) if live else None
    )


def _from_checker(path: Path, alphabet: String) -> Language:
    if not path.is_file():
        raise UsageError(f"{path} does not exist; --checker takes a Python file that defines accepts(symbols).")
    if path.stem in LANGUAGES:
        raise UsageError(f"{path.stem} is the name of a built-in language; rename {path}.")
    names = _guarded(path, runpy.run_path)(str(path))
    if not callable(names.get("accepts")):
        raise UsageError(f"{path} must define accepts(symbols), which takes a tuple of symbols and returns a bool.")
    accepts = _guarded(path, names["accepts"])

    def contains(string: String) -> bool:
        return bool(accepts(string))

    def sample(rng: Random, max_length: int) -> String:
        string = _guarded(path, lambda: tuple(names["sample"](rng, max_length)))()
        if not (set(string) <= set(alphabet) and len(string) <= max_length and contains(string)):
            raise UsageError(
                f"sample() in {path} gave {string[:20]!r}, which is not a member of at most {max_length} symbols."
            )
        return tuple(string)

    search = _or_refuse(MemberSearch(alphabet, contains).sample)
    definition = f"{path.name} with hash {_fingerprint(path.read_bytes())}"
    return Language(
        path.stem, "own", alphabet, contains, sample if callable(names.get("sample")) else search, definition
    )


def _fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:6]


def _guarded(path: Path, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            on = f" on {arguments[0][:20]!r}" if arguments and isinstance(arguments[0], tuple) else ""
            raise UsageError(f"{path} failed{on} ({describe(error)}).") from error

    return call


def _or_refuse(sample: Callable[[Random, int], String]) -> Callable[[Random, int], String]:
    def checked(rng: Random, max_length: int) -> String:
        try:
            return sample(rng, max_length)
        except IndexError:  # From a choice among no lengths.
            raise UsageError(
                f"No member of at most {max_length} symbols was found; check the language against --alphabet, "
                "or use --checker with a sample(rng, max_length) of your own."
            ) from None

    return checked
