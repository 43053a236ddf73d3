"""How a reply denies something or takes it back, in English and Italian. The patterns expect lower case."""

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
    rf"\b(?:{_FAULTY}|fails|rul(?:e|ed|es|ing) (?:\S+ )?out|(?:is|are) out|eliminat\w+|exclud\w+|discard\w*|reject\w*"
    r"|esclu[ds]\w+|scart\w+)\b"
    r"|(?:\bnot|n't|\bcannot) (?:\w+ ){0,2}?(?:right|correct|answer|it(?! \w)|fit|work|match|follow|continue|hold)\b"
    r"|\bnon (?:\w+ ){0,3}?(?:corrett[aoei]|giust[aoei]|va|vanno|torna|funziona|seg\w+|rispett\w+|può|possono)\b"
)
"""Words that rule something out altogether."""

RETRACTION = re.compile(
    r"^\W*(?:(?:oh|hmm+|wait|actually|aspetta|anzi)\W+){0,3}(?:no|nope)(?:\W*$|[,:]| -| wait)"
    r"|\b(?:scratch that|strike that|never mind|ignore that|take (?:that|it) back|my (?:mistake|bad|error)"
    r"|(?:made|was) (?:a mistake|an error)|(?<!if )i (?:was|am) (?:wrong|mistaken)|i mis\w+|correction|oops|retract"
    r"|chang\w+ my (?:mind|answer)|mi correggo|(?:ho|sono) sbagliato|mi sbagliavo|errore mio|correzione|ritiro"
    r"|cambio (?:idea|risposta))\b"
)
"""Words that take back what was said before."""

_FIRST_MARK = 0xE000
_MARK = re.compile("[\ue000-\uf8ff]")
_CLAUSE_END = re.compile(r"[.,;:!?\n…]| - |\b(?:but|so|and|because|ma|quindi|perché)\b")


def sole_choice(reply: str, options: Sequence[str]) -> str | None:
    """Return the only option that a short reply names as a whole word, whatever its case, quotes or markup.

    The result is None if the reply names no option or several, denies the option, or takes it back.
    """
    text = _with_options_marked(reply, options)
    marks = set(_MARK.findall(text))
    if len(marks) != 1:
        return None

    is_chosen = False
    for clause in _CLAUSE_END.split(text):
        if _MARK.search(clause):
            is_chosen = not (NEGATION.search(clause) or REJECTION.search(clause))
        elif REJECTION.search(clause) or RETRACTION.search(clause):
            is_chosen = False
    if not is_chosen:
        return None
    return options[ord(marks.pop()) - _FIRST_MARK]


def _with_options_marked(reply: str, options: Sequence[str]) -> str:
    """Replace each option by a private-use character. The longest go first, since one may contain another."""
    text = _MARK.sub("", _folded(reply))
    for option in sorted(options, key=len, reverse=True):
        words = map(re.escape, _folded(option).split())
        whole_word = r"(?<![^\W_])" + r"\s+".join(words) + r"(?![^\W_])"
        text = re.sub(whole_word, chr(_FIRST_MARK + options.index(option)), text)
    return text


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
