"""The languages that count, copy, reverse or rearrange symbols."""

from collections.abc import Callable
from random import Random

from .language import (
    BITS,
    CONTEXT_FREE_CLASS,
    CONTEXT_SENSITIVE_CLASS,
    DETERMINISTIC_CLASS,
    Language,
    String,
    random_string,
    split_at,
)


def _marked_language(name: str, chomsky_class: str, symbols: String, transform: Callable[[String], String]) -> Language:
    """Define the language whose members are a string, a `#`, and the transform of that string."""

    def contains(string: String) -> bool:
        sides = split_at(string, "#")
        return sides is not None and transform(sides[0]) == sides[1]

    def sample(rng: Random, max_length: int) -> String:
        length = rng.randint(0, (max_length - 1) // 2)
        left = random_string(rng, length, symbols)
        return (*left, "#", *transform(left))

    return Language(name, chomsky_class, (*symbols, "#"), contains, sample)


def _is_majority(string: String) -> bool:
    return string.count("1") > string.count("0")


def _sample_majority(rng: Random, max_length: int) -> String:
    length = rng.randint(1, max_length)
    ones = rng.randint(length // 2 + 1, length)
    return tuple(rng.sample(BITS, k=length, counts=[length - ones, ones]))


def _is_stack_manipulation(string: String) -> bool:
    """Check for a stack from the bottom up, some pushes and pops, a `#`, and the resulting stack from the top down."""
    sides = split_at(string, "#")
    if sides is None:
        return False
    program, result = sides

    stack = []
    has_operated = False
    symbols = iter(program)
    for symbol in symbols:
        if symbol in BITS and not has_operated:
            stack.append(symbol)
            continue

        has_operated = True
        if symbol == "PUSH":
            bit = next(symbols, "")
            if bit not in BITS:
                return False
            stack.append(bit)
        elif symbol == "POP" and stack:
            stack.pop()
        else:
            return False
    return tuple(reversed(stack)) == result


def _sample_stack_manipulation(rng: Random, max_length: int) -> String:
    # An initial bit takes two symbols and a push takes three, whether the bit is popped or shown at the end.
    initial_size = rng.randint(0, (max_length - 1) // 2)
    pushes_left = rng.randint(0, (max_length - 1 - 2 * initial_size) // 3)

    stack = list(random_string(rng, initial_size))
    program = stack.copy()
    while True:
        if stack and rng.random() < 0.5:
            stack.pop()
            program.append("POP")
        elif pushes_left:
            pushes_left -= 1
            bit = rng.choice(BITS)
            stack.append(bit)
            program += ["PUSH", bit]
        else:
            return (*program, "#", *reversed(stack))


def _is_unmarked_reversal(string: String) -> bool:
    return len(string) % 2 == 0 and string == string[::-1]


def _sample_unmarked_reversal(rng: Random, max_length: int) -> String:
    half = random_string(rng, rng.randint(0, max_length // 2))
    return half + half[::-1]


def _is_missing_duplicate(string: String) -> bool:
    """Check for a string that is written twice, with one of the 1s replaced by `_`."""
    sides = split_at(string, "_")
    if sides is None:
        return False
    restored = (*sides[0], "1", *sides[1])
    half = restored[: len(restored) // 2]
    return restored == half + half


def _sample_missing_duplicate(rng: Random, max_length: int) -> String:
    half = list(random_string(rng, rng.randint(1, max_length // 2)))
    half[rng.randrange(len(half))] = "1"  # There must be a 1 to blank out.

    symbols = half + half
    positions_of_ones = [position for position, symbol in enumerate(symbols) if symbol == "1"]
    symbols[rng.choice(positions_of_ones)] = "_"
    return tuple(symbols)


STRINGS = [
    Language("majority", DETERMINISTIC_CLASS, BITS, _is_majority, _sample_majority),
    Language(
        "stack-manipulation",
        DETERMINISTIC_CLASS,
        (*BITS, "PUSH", "POP", "#"),
        _is_stack_manipulation,
        _sample_stack_manipulation,
    ),
    _marked_language("marked-reversal", DETERMINISTIC_CLASS, BITS, lambda string: string[::-1]),
    Language("unmarked-reversal", CONTEXT_FREE_CLASS, BITS, _is_unmarked_reversal, _sample_unmarked_reversal),
    _marked_language("marked-copy", CONTEXT_SENSITIVE_CLASS, BITS, lambda string: string),
    Language(
        "missing-duplicate-string",
        CONTEXT_SENSITIVE_CLASS,
        (*BITS, "_"),
        _is_missing_duplicate,
        _sample_missing_duplicate,
    ),
    _marked_language("odds-first", CONTEXT_SENSITIVE_CLASS, BITS, lambda string: string[::2] + string[1::2]),
]
BUCKET_SORT = _marked_language(
    "bucket-sort", CONTEXT_SENSITIVE_CLASS, ("1", "2", "3", "4", "5"), lambda string: tuple(sorted(string))
)
