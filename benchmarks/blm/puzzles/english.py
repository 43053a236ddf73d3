"""English inflection, for the entries of the lexicons."""

import re
from functools import cache

_PLURAL_VERBS = {"is": "are", "was": "were", "has": "have"}


@cache
def phrase(entry: str, plural: bool = False) -> str:
    """A regular noun, after its preposition if it has one: `to locker` gives `to the lockers`."""
    *preposition, noun = entry.split()
    if plural:
        noun = re.sub(r"(?<=[^aeiou])y$", "ie", noun) + ("e" if noun.endswith(("s", "x", "ch", "sh")) else "") + "s"
    return " ".join([*preposition, "the", noun])


@cache
def predicate(entry: str, plural: bool) -> str:
    """The entry begins with its verb, in the singular."""
    verb, _, rest = entry.partition(" ")
    return f"{_PLURAL_VERBS.get(verb, verb.removesuffix('s'))} {rest}" if plural else entry
