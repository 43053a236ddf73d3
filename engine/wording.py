"""Wording for messages: counts, dollars, printable text, and warnings that are given once."""

import logging
import math
import re
from collections.abc import Sequence


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, such as "1 row" or "1,200 rows"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"


def listed(words: Sequence[str]) -> str:
    """Return words as a list in a sentence, such as "a, b and c"."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def printable(text: str) -> str:
    """Return text with its control characters escaped. They could drive a terminal, and XML and TeX refuse them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", lambda match: ascii(match[0])[1:-1], text)


class WarnOnce:
    """Logs each warning only the first time that it comes up."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._given: set[object] = set()

    def __call__(self, warning: str, *, about: object = None) -> None:
        """Warnings that are `about` the same thing count as one, whatever their words."""
        subject = about or warning
        if subject not in self._given:
            self._given.add(subject)
            self._log.warning(warning)


def dollars(usd: float) -> str:
    """Return an amount to the cent, or to three significant figures where that says more."""
    usd = round(usd, 9)
    if usd < 0:
        return "-" + dollars(-usd)
    if usd == 0:
        return "$0.00"
    places = max(2, 2 - math.floor(math.log10(usd)))
    whole, _, fraction = f"{usd:,.{places}f}".partition(".")
    cents = fraction.rstrip("0").ljust(2, "0")
    return f"${whole}.{cents}"


def dollar_range(low_usd: float, high_usd: float) -> str:
    """Return a range such as "$1.00 to $2.50", or one amount if both ends read alike."""
    if dollars(low_usd) == dollars(high_usd):
        return dollars(low_usd)
    return f"{dollars(low_usd)} to {dollars(high_usd)}"
