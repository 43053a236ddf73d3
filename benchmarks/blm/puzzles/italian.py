"""Inflects the entries of the Italian lexicons.

A noun that ends in -a is feminine and any other is masculine, unless `:f` or `:m` follows it. An irregular plural
follows a slash, as in `cassaforte/casseforti:f`.
"""

import re
from functools import cache

# A preposition and an article contract into one word: di + gli = de + gli.
_CONTRACTED_PREPOSITIONS = {"di": "de", "a": "a", "da": "da", "in": "ne", "su": "su"}
_CONTRACTED_ARTICLES = {"il": "l", "lo": "llo", "l'": "ll'", "la": "lla", "le": "lle", "i": "i", "gli": "gli"}
_PLURAL_VERBS = {"è": "sono", "ha": "hanno"}
_PLURAL_ENDINGS = {"ca": "che", "ga": "ghe", "co": "chi", "go": "ghi", "io": "i", "a": "e"}
_TAKES_LO_AND_GLI = re.compile(r"[aeiouxyz]|s[^aeiou]|gn|ps")


def is_feminine(entry: str) -> bool:
    if entry.endswith(":f"):
        return True
    if entry.endswith(":m"):
        return False
    singular, _, _ = entry.partition("/")
    return singular.endswith("a")


@cache
def phrase(entry: str, plural: bool = False) -> str:
    """Return a noun with its article, after its preposition if it has one.

    In the plural, `di armadio` gives `degli armadi`.
    """
    words, _, _ = entry.partition(":")
    *preposition, noun_forms = words.split()
    noun, _, irregular_plural = noun_forms.partition("/")
    if plural:
        noun = irregular_plural or _regular_plural(noun)

    article = _article(noun, plural, is_feminine(entry))
    if preposition and preposition[-1] in _CONTRACTED_PREPOSITIONS:
        article = _CONTRACTED_PREPOSITIONS[preposition.pop()] + _CONTRACTED_ARTICLES[article]
    return " ".join([*preposition, article, noun]).replace("' ", "'")


@cache
def agreeing(word: str, plural: bool, feminine: bool) -> str:
    """Return an adjective or participle that ends in -o, in the given number and gender."""
    if feminine:
        word = f"{word[:-1]}a"
    if plural:
        word = _regular_plural(word)
    return word


@cache
def predicate(entry: str, plural: bool, feminine: bool) -> str:
    """Return a predicate that agrees with a subject of the given number and gender.

    In the entry, a verb is `è`, `ha` or `singular/plural`, and `*` ends each other word that must agree.
    """
    words = []
    for word in entry.split():
        singular_form, _, plural_form = word.partition("/")
        if word.endswith("*"):
            words.append(agreeing(word.removesuffix("*"), plural, feminine))
        elif plural:
            words.append(plural_form or _PLURAL_VERBS.get(word, word))
        else:
            words.append(singular_form)
    return " ".join(words)


def _regular_plural(word: str) -> str:
    for singular_ending, plural_ending in _PLURAL_ENDINGS.items():
        if word.endswith(singular_ending):
            return word.removesuffix(singular_ending) + plural_ending
    return f"{word[:-1]}i"


def _article(noun: str, plural: bool, feminine: bool) -> str:
    """Return the definite article, which also depends on how the noun begins."""
    if plural:
        if feminine:
            return "le"
        if _TAKES_LO_AND_GLI.match(noun):
            return "gli"
        return "i"

    if noun[0] in "aeiou":
        return "l'"
    if feminine:
        return "la"
    if _TAKES_LO_AND_GLI.match(noun):
        return "lo"
    return "il"
