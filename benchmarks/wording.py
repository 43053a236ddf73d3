"""Text for people, on a page or in the terminal. `fanshot --help` imports this, so it imports nothing heavy."""

import re


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    """Control characters as their escapes. They could drive a terminal, and XML and TeX refuse them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", lambda match: ascii(match[0])[1:-1], text)
