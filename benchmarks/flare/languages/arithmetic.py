"""The languages of binary arithmetic. A number is little-endian, has at least one digit, and may be padded with 0s."""

import operator
from collections.abc import Callable
from itertools import pairwise
from math import isqrt
from random import Random

from .language import BITS, CONTEXT_SENSITIVE_CLASS, Language, String, split_at


def _to_number(digits: String) -> int | None:
    """Return the value of some binary digits, or None if they are not a number."""
    if not digits or not set(digits) <= set(BITS):
        return None
    return int("".join(reversed(digits)), 2)


def _to_digits(number: int, width: int) -> String:
    return tuple(reversed(f"{number:0{width}b}"))


def _draw_widths(rng: Random, max_length: int, shares: list[int]) -> list[int]:
    """Draw a length uniformly, and split it at random among some numbers, on average in proportion to `shares`."""
    min_length = 2 * len(shares) - 1  # A digit for each number, and a sign between each two.
    spare_digits = rng.randint(0, max_length - min_length)
    weights = [rng.gammavariate(share, 1) for share in shares]
    cuts = [round(spare_digits * sum(weights[:count]) / sum(weights)) for count in range(len(shares) + 1)]
    return [1 + stop - start for start, stop in pairwise(cuts)]


def _equation_language(
    name: str, sign: str, operation: Callable[[int, int], int], inverse: Callable[[int, int], int], result_share: int
) -> Language:
    """Define the language of true equations `x sign y = result`.

    Args:
        name: The language's name.
        sign: The symbol of the operation.
        operation: Gives the result of x and y.
        inverse: Given a limit and x, gives the largest y whose result with x is within the limit.
        result_share: How many times wider than an operand the result is, on average.
    """

    def contains(string: String) -> bool:
        sides = split_at(string, "=")
        if sides is None:
            return False
        operands = split_at(sides[0], sign)
        if operands is None:
            return False

        x = _to_number(operands[0])
        y = _to_number(operands[1])
        if x is None or y is None:
            return False
        return operation(x, y) == _to_number(sides[1])

    def sample(rng: Random, max_length: int) -> String:
        *operand_widths, result_width = _draw_widths(rng, max_length, [1, 1, result_share])
        x_width, y_width = sorted(operand_widths)
        max_result = 2**result_width - 1

        x = rng.randint(0, min(2**x_width - 1, max_result))
        max_y = 2**y_width - 1
        if operation(x, 1) != 0:  # In a product with 0, every y fits.
            max_y = min(max_y, inverse(max_result, x))
        y = rng.randint(0, max_y)

        left, right = rng.sample([_to_digits(x, x_width), _to_digits(y, y_width)], k=2)
        return (*left, sign, *right, "=", *_to_digits(operation(x, y), result_width))

    return Language(name, CONTEXT_SENSITIVE_CLASS, (*BITS, sign, "="), contains, sample)


def _is_sqrt(string: String) -> bool:
    """Check for a number, `=`, and its square root rounded down."""
    sides = split_at(string, "=")
    if sides is None:
        return False
    number = _to_number(sides[0])
    return number is not None and isqrt(number) == _to_number(sides[1])


def _sample_sqrt(rng: Random, max_length: int) -> String:
    width, root_width = _draw_widths(rng, max_length, [2, 1])
    number = rng.getrandbits(min(width, 2 * root_width))
    return (*_to_digits(number, width), "=", *_to_digits(isqrt(number), root_width))


ARITHMETIC = [
    _equation_language("binary-addition", "+", operator.add, operator.sub, result_share=1),
    _equation_language("binary-multiplication", "×", operator.mul, operator.floordiv, result_share=2),
    Language("compute-sqrt", CONTEXT_SENSITIVE_CLASS, (*BITS, "="), _is_sqrt, _sample_sqrt),
]
