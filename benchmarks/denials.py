"""The words with which a reply denies something or takes it back, in English and Italian.

The three studies share them. The patterns expect text in lower case.
"""

import re
import unicodedata
from collections.abc import Sequence

_FAULTY = r"wrong|incorrect|invalid|ungrammatical|mistaken|errat[aoei]|sbagliat[aoei]|scorrett[aoei]"

NEGATION = re.compile(
    r"\b(?:not|non|never|cannot|unlikely|doubt|neither|nor|né|fails?|breaks?|violates?|disagrees?"
    rf"|{_FAULTY})\b|n't\b"
)
"""Any word that speaks against something."""

REJECTION = re.compile(
    rf"\b(?:{_FAULTY}|fails|rul(?:e|ed|es|ing) (?:\S+ )?out|(?:is|are) out|eliminat(?:e[ds]?|ing|[aeo])"
    r"|exclud\w+|discard\w*|reject\w*|esclud\w+|esclus[aeio]|scart\w+)\b"
    r"|(?:\bnot|n't|\bcannot) (?:\w+ ){0,2}?(?:right|correct|answer|it(?! \w)|fit|work|match|follow|continue|hold)\b"
    r"|\bnon (?:\w+ ){0,3}?(?:corrett[aoei]|giust[aoei]|va|vanno|torna|funziona|seg\w+|rispett\w+|può|possono)\b"
)
"""Words that rule something out altogether."""

REJECTION_OF_IT = re.compile(
    r"\b(?:it|its|this|that|which|questa|questo|quindi)\b(?:'s| one| answer| option| risposta)?(?: \w+){0,2}? ?"
    rf"(?:{REJECTION.pattern})(?! \w+ \w)"
    rf"|^\W{{0,4}}(?:(?:aspetta|anzi|no)\W+)?(?:è )?(?:{REJECTION.pattern})\W*$"
)
"""Words that rule out what was named last, without naming it again."""

RETRACTION = re.compile(
    r"^\W*(?:(?:oh|ah|hmm+|wait|actually|aspetta|anzi)\W+){0,3}(?:no|nope)(?:\W*$|[,:]| -| wait)"
    r"|\b(?:scratch that|strike that|never mind|(?:ignore|disregard|forget) (?:that|the above|my)"
    r"|just kidding|i overlooked|i missed|take (?:that|it) back|my (?:mistake|bad|error)"
    r"|(?:made|was|(?:sorry|wait),? (?:that|this)(?:'s| is)) (?:a mistake|an error)"
    r"|(?<!if )i (?:was|am) (?:wrong|mistaken)|i mis\w+|correction|oops|retract"
    r"|chang\w+ my (?:mind|answer)|mi correggo|(?:ho|sono) sbagliato|mi sbagliavo|errore mio|correzione|ritiro"
    r"|cambio (?:idea|risposta))\b"
)
"""Words that take back what was said before."""

_MARK = "\ue000"
"""This character replaces the option, which may itself be a word such as `wrong`."""
_CLAUSE_END = re.compile(r"[.,;:!?(\n…]| - |\b(?:but|so|and|because|ma|quindi|perché)\b")


def sole_choice(reply: str, options: Sequence[str]) -> str | None:
    """Return the only option that a short reply names as a whole word, whatever its case, quotes or markup.

    The result is None if the reply names no option or several, denies the option, or takes it back.
    """
    text = _normalized(reply).replace(_MARK, "")
    named = [option for option in options if _whole_word(option).search(text)]
    if len(named) != 1:
        return None
    text = _whole_word(named[0]).sub(_MARK, text)

    is_chosen = False
    for clause in _CLAUSE_END.split(text):
        if _MARK in clause:
            is_chosen = not (NEGATION.search(clause) or REJECTION.search(clause))
        elif RETRACTION.search(clause) or REJECTION_OF_IT.search(clause):
            is_chosen = False
    if not is_chosen:
        return None
    return named[0]


def _whole_word(option: str) -> re.Pattern[str]:
    words = map(re.escape, _normalized(option).split())
    return re.compile(r"(?<![^\W_])" + r"\s+".join(words) + r"(?![^\W_])")


def _normalized(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
