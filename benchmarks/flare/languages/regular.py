"""The regular languages. Each is a finite automaton, from which both its checker and its sampler follow."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from operator import add, mul, sub
from random import Random
from typing import Any

from .language import BITS, REGULAR_CLASS, Language, String

_DIGITS = ("0", "1", "2", "3", "4")
_MODULUS = len(_DIGITS)
_MOVES = {"<": -1, "=": 0, ">": 1}
_OPERATIONS = {"+": add, "-": sub, "*": mul}
_MAX_BRACKET_DEPTH = 3
_DONE = "done"
"""The state after a right final digit, which nothing may follow."""


@dataclass
class Automaton:
    """A deterministic finite automaton, given by its transition function."""

    alphabet: String
    start: Hashable
    step: Callable[[Any, str], Hashable | None]
    """Returns the state after a symbol, or None if no member continues that way."""
    is_final: Callable[[Any], bool]
    _stopping_chances: list[dict[Hashable, float]] = field(default_factory=list, init=False, repr=False)
    """For each number of steps, how likely a walk from each state is to stop after exactly that many.

    The chances for one number of steps share an arbitrary factor.
    """

    def contains(self, string: String) -> bool:
        state: Hashable | None = self.start
        for symbol in string:
            state = self.step(state, symbol)
            if state is None:
                return False
        return self.is_final(state)

    def sample(self, rng: Random, max_length: int) -> String:
        """Draw a possible length uniformly, and then a random walk that stops after that many steps.

        In the walk, each of a state's arcs is as likely as any other, and as stopping if the state is final.
        """
        chances = self._stopping_chances
        while len(chances) <= max_length:
            chances.append(self._next_stopping_chances())
        possible_lengths = [length for length in range(max_length + 1) if chances[length][self.start]]
        length = rng.choice(possible_lengths)

        state = self.start
        symbols = []
        for steps_left in reversed(range(length)):
            arcs = self._arcs[state]
            weights = [chances[steps_left][target] for _, target in arcs]
            symbol, state = rng.choices(arcs, weights)[0]
            symbols.append(symbol)
        return tuple(symbols)

    @cached_property
    def _arcs(self) -> dict[Hashable, list[tuple[str, Hashable]]]:
        """For each reachable state, the symbols that it allows and the states to which they lead."""
        arcs: dict[Hashable, list[tuple[str, Hashable]]] = {}
        to_visit = [self.start]
        while to_visit:
            state = to_visit.pop()
            if state in arcs:
                continue
            arcs[state] = []
            for symbol in self.alphabet:
                target = self.step(state, symbol)
                if target is not None:
                    arcs[state].append((symbol, target))
                    to_visit.append(target)
        return arcs

    def _next_stopping_chances(self) -> dict[Hashable, float]:
        """Compute the chances for one step more than `_stopping_chances` has so far."""
        chances = {}
        for state, arcs in self._arcs.items():
            choice_count = len(arcs)
            if self.is_final(state):
                choice_count += 1

            if self._stopping_chances:
                total = sum(self._stopping_chances[-1][target] for _, target in arcs)
            elif self.is_final(state):
                total = 1
            else:
                total = 0
            chances[state] = total / max(choice_count, 1)

        scale = max(chances.values()) or 1  # Without scaling, the chances of long walks underflow.
        return {state: chance / scale for state, chance in chances.items()}


def _step_even_pairs(ends: tuple[str, ...], symbol: str) -> tuple[str, str]:
    """Track the first symbol and the last. The pairs 01 and 10 are even in number when those two are equal."""
    if not ends:
        return symbol, symbol
    return ends[0], symbol


def _step_repeat_01(expected: str, symbol: str) -> str | None:
    """Track the symbol that must come next."""
    if symbol != expected:
        return None
    if symbol == "0":
        return "1"
    return "0"


def _step_parity(is_odd: bool, symbol: str) -> bool:
    if symbol == "1":
        return not is_odd
    return is_odd


def _step_first(has_begun: bool, symbol: str) -> bool | None:
    if has_begun or symbol == "1":
        return True
    return None


def _step_cycle_navigation(position: int | str, symbol: str) -> int | str | None:
    """Track the position on the cycle, until a digit names it."""
    if isinstance(position, str):
        return None
    if symbol in _MOVES:
        return (position + _MOVES[symbol]) % _MODULUS
    if int(symbol) == position:
        return _DONE
    return None


def _step_modular_arithmetic(state: tuple[int, str | None] | str, symbol: str) -> Hashable | None:
    """Track the value so far, from left to right, and the operator that awaits a digit, if one does."""
    if isinstance(state, str):
        return None
    value, operator = state

    if operator is None:
        if symbol in _DIGITS:
            return None
        return value, symbol

    if symbol not in _DIGITS:
        return None
    if operator in _OPERATIONS:
        return _OPERATIONS[operator](value, int(symbol)) % _MODULUS, None
    if int(symbol) == value:  # The operator is `=`.
        return _DONE
    return None


def _step_dyck(open_kinds: str, symbol: str) -> str | None:
    """Track the kinds of the brackets that are open, from the outermost in."""
    bracket = symbol[0]
    kind = symbol[1]
    if bracket == "(" and len(open_kinds) < _MAX_BRACKET_DEPTH:
        return open_kinds + kind
    if bracket == ")" and open_kinds.endswith(kind):
        return open_kinds[:-1]
    return None


def _is_done(state: Hashable) -> bool:
    return state == _DONE


_AUTOMATA = {
    "even-pairs": Automaton(BITS, (), _step_even_pairs, lambda ends: len(set(ends)) < 2),
    "repeat-01": Automaton(BITS, "0", _step_repeat_01, lambda expected: expected == "0"),
    "parity": Automaton(BITS, False, _step_parity, lambda is_odd: is_odd),
    "cycle-navigation": Automaton((*_MOVES, *_DIGITS), 0, _step_cycle_navigation, _is_done),
    "modular-arithmetic-simple": Automaton((*_DIGITS, *_OPERATIONS, "="), (0, "+"), _step_modular_arithmetic, _is_done),
    "dyck-2-3": Automaton(("(0", "(1", ")0", ")1"), "", _step_dyck, lambda open_kinds: not open_kinds),
    "first": Automaton(BITS, False, _step_first, lambda has_begun: has_begun),
}
REGULAR = [
    Language(name, REGULAR_CLASS, automaton.alphabet, automaton.contains, automaton.sample)
    for name, automaton in _AUTOMATA.items()
]
