"""Finding where a reply names an option, by its letter or by its sentence.

Each mention becomes one private-use character, so that the rules for verdicts need not know how it was spelt.
"""

import re
import unicodedata
from collections.abc import Sequence
from string import ascii_uppercase

_BY_LETTER, _BY_SENTENCE = 0xE000, 0xE100
LETTER, SENTENCE = "[\ue000-\ue019]", "[\ue100-\ue119]"
CLASH = "\ue200"
"""One option's letter with another's sentence."""
MARKS = "\ue000-\ue200"
MENTION = f"[{MARKS}]"
NOUN = r"(?:answers?|sentences?|options?|choices?|candidates?|letters?|fras[ei]|opzion[ei]|rispost[ae]|letter[ae])"

_PLAIN = str.maketrans("\u201c\u201d\u201e«»\u2018\u2019\u2013\u2014\r", '"""""\'\'--\n', "*_`$#")
_ALSO_WORDS = "AEIO"  # An article, a preposition, a conjunction or a pronoun, in English or Italian.
_AFTER_A_LETTER = re.compile(
    r" (?:is|was|and|or|because|since|as|also|seems|looks|fits|works|matches|follows|uses|does|has|[cw]ould|might"
    r"|è|ed?|o|perch[eé])\b"
)
_CALLED_A_LETTER = re.compile(rf"\b{NOUN} $", re.IGNORECASE)
_CAPITAL = re.compile(r"(?<![\w-])(?<!\w['.])[A-Z](?![\w]|['.-]\w|' \w)")
_SMALL = re.compile(r"(?im)(?:^|(?<=\()|(?<=: )|(?<=\bis )|(?<=\bè )|(?<=option )|(?<=opzione ))[a-z](?=\)|\.? ?$)")


def mark_mentions(reply: str, options: Sequence[str], context: Sequence[str]) -> str:
    """The reply in lower case, without markup, and with a mark for each mention."""
    letters = ascii_uppercase[: len(options)]
    text = _mark_sentences(_plain(reply), list(map(_wording, options)), list(map(_wording, context)))
    text = _SMALL.sub(lambda m: m[0].upper() if m[0].upper() in letters else m[0], text)
    text = _CAPITAL.sub(lambda m: chr(_BY_LETTER + letters.index(m[0])) if _is_letter(m, letters) else m[0], text)
    text = re.sub(rf"""["'(\[<]{{1,2}}({MENTION})([.,]?)["')\]>]{{1,2}}""", r"\1\2", text)
    text = re.sub(rf"({LETTER})[ .,:)-]{{0,4}}({SENTENCE})", _merged, text)
    return re.sub(rf"(?<={MENTION})\.(?=,| [a-zè])", "", text).lower()


def quoted_letter(reply: str, options: Sequence[str]) -> str | None:
    """Of the one option that is the whole reply word for word, whatever the spacing and punctuation."""
    said = _letters(reply)
    alike = [letter for letter, option in zip(ascii_uppercase, options, strict=False) if _letters(option) == said]
    return alike[0] if len(alike) == 1 and len(said) > 1 else None


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def letter_of(mark: str) -> str:
    return ascii_uppercase[ord(mark) % 0x100]


def _plain(reply: str) -> str:
    text = re.sub(MENTION, "", unicodedata.normalize("NFKC", reply)).translate(_PLAIN)
    text = re.sub(r"~~[^~\n]{1,200}~~", "", text)
    text = re.sub(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]{0,200})\}", r"\1", text)
    text = re.sub(r"\\boxed\{([^{}]{0,200})\}|<answer>([^<]{0,200})</answer>", r"\nAnswer: \1\2\n", text)
    text = re.sub(r"(?<=\w)[ \t]{1,8}(?=[.,;:!?](?:[\s\"')]|$))", "", text)  # The public files set punctuation off.
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))


def _wording(sentence: str) -> str:
    return re.sub(r"(?<=\w') ", "", _plain(sentence).rstrip(" .!?").lower())


def _mark_sentences(text: str, options: Sequence[str], context: Sequence[str]) -> str:
    """A sentence counts only if it stands whole: one option may be the beginning or the end of another."""
    ranked = sorted(range(len(options)), key=lambda number: -len(options[number]))
    spelt = "|".join("(" + re.escape(options[number]).replace("'", "' ?") + ")" for number in ranked)
    lettered, opening = r"(?<=\b[A-Z][.:)] )|(?<=\b[A-Z] )", r"(?<!\w )|(?=[A-Z])"
    whole = rf"""(?m)(?:({lettered})|{opening})(?<!\w)(?i:{spelt})(?(1)\b|(?=["'.,;!?)]| [(-]|$))"""
    text = re.sub(whole, lambda m: chr(_BY_SENTENCE + ranked[(m.lastindex or 0) - 2]), text)

    def misquoted(match: re.Match[str]) -> str:
        quoted = _wording(match[1])
        near = [number for number, option in enumerate(options) if _one_slip_apart(quoted, option)]
        return f'"{chr(_BY_SENTENCE + near[0])}{match[2]}"' if len(near) == 1 and quoted not in context else match[0]

    return re.sub(r'"(\w[^"\n]{10,300}?)([.,]?)"', misquoted, text)


def _one_slip_apart(first: str, second: str) -> bool:
    """By one character that is added, dropped or changed."""
    short, long = sorted((first, second), key=len)
    if len(long) - len(short) > 1:
        return False
    at = next((n for n, (a, b) in enumerate(zip(short, long, strict=False)) if a != b), len(short))
    return long[at + 1 :] == short[at + (len(short) == len(long)) :]


def _is_letter(match: re.Match[str], letters: str) -> bool:
    before, after = (
        match.string[max(0, match.start() - 12) : match.start()],
        match.string[match.end() : match.end() + 12],
    )
    if match[0] not in letters:
        return False
    if match[0] not in _ALSO_WORDS or not re.match(r' "?[^\W\d]', after):
        return True
    in_mid_sentence = match[0] != "I" and re.search(r"[\w,] $", before)
    return bool(in_mid_sentence or _CALLED_A_LETTER.search(before) or _AFTER_A_LETTER.match(after))


def _merged(match: re.Match[str]) -> str:
    return match[1] if letter_of(match[1]) == letter_of(match[2]) else CLASH
