"""Inflects the entries of the English lexicons."""

import re
from functools import cache

_PLURAL_VERBS = {"is": "are", "was": "were", "has": "have"}


@cache
def phrase(entry: str, plural: bool = False) -> str:
    """Return a regular noun with its article, after its preposition if it has one.

    In the plural, `to locker` gives `to the lockers`.
    """
    *preposition, noun = entry.split()
    if plural:
        noun = _plural_noun(noun)
    return " ".join([*preposition, "the", noun])


@cache
def predicate(entry: str, plural: bool) -> str:
    """Return a predicate in the given number. The entry begins with its verb, in the singular."""
    if not plural:
        return entry
    verb, _, rest = entry.partition(" ")
    plural_verb = _PLURAL_VERBS.get(verb, verb.removesuffix("s"))
    return f"{plural_verb} {rest}"


def _plural_noun(noun: str) -> str:
    if re.search(r"[^aeiou]y$", noun):
        return noun.removesuffix("y") + "ies"
    if noun.endswith(("s", "x", "ch", "sh")):
        return noun + "es"
    return noun + "s"
