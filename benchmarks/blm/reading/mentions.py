"""Finds where a reply names an option, by its letter or by its sentence.

Each mention is replaced by a mark: one character from Unicode's private-use area. The later steps can then match a
mention without knowing how it was spelt.
"""

import re
import unicodedata
from collections.abc import Sequence
from string import ascii_uppercase

# The mark of an option is one of these code points plus the option's index.
_FIRST_LETTER_MARK = 0xE000
_FIRST_SENTENCE_MARK = 0xE100

LETTER = "[\ue000-\ue019]"
"""Matches the mark of an option that was named by its letter."""
SENTENCE = "[\ue100-\ue119]"
"""Matches the mark of an option that was named by its sentence."""
CLASH = "\ue200"
"""The mark of one option's letter together with another's sentence."""
MARKS = "\ue000-\ue200"
"""The range of all marks, for use inside a character class."""
MENTION = f"[{MARKS}]"
"""Matches any mark."""
NOUN = r"(?:answers?|sentences?|options?|choices?|candidates?|letters?|fras[ei]|opzion[ei]|rispost[ae]|letter[ae])"
"""Matches a word by which a reply calls an option."""

_PLAIN_CHARACTERS = str.maketrans("\u201c\u201d\u201e«»\u2018\u2019\u2013\u2014\r", '"""""\'\'--\n', "*_`$#")
"""Makes quotes and dashes plain, and deletes Markdown's symbols."""
_STRUCK_OUT = re.compile(r"~~[^~\n]{1,200}~~")
_LATEX_FONT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]{0,200})\}")
_BOXED_OR_TAGGED = re.compile(r"\\boxed\{([^{}]{0,200})\}|<answer>([^<]{0,200})</answer>")
_SPACE_BEFORE_PUNCTUATION = re.compile(r"(?<=\w)[ \t]{1,8}(?=[.,;:!?](?:[\s\"')]|$))")
"""The public files set punctuation off with a space, and replies copy that."""

_LONE_CAPITAL = re.compile(r"(?<![\w-])(?<!\w['.])[A-Z](?![\w]|['.-]\w|' \w)")
_LONE_SMALL_LETTER = re.compile(
    r"(?im)(?:^|(?<=\()|(?<=: )|(?<=\bis )|(?<=\bè )|(?<=option )|(?<=opzione ))[a-z](?=\)|\.? ?$)"
)
"""A small letter counts only where an answer is expected, as in `Answer: b` or `(b)`."""
_LETTERS_THAT_ARE_WORDS = "AEIO"
"""Each is also an article, a preposition, a conjunction or a pronoun, in English or Italian."""
_WORD_BEFORE_A_LETTER = re.compile(rf"\b{NOUN} $", re.IGNORECASE)
_WORD_AFTER_A_LETTER = re.compile(
    r" (?:is|was|and|or|because|since|as|also|seems|looks|fits|works|matches|follows|uses|does|has|[cw]ould|might"
    r"|è|ed?|o|perch[eé])\b"
)
_NEIGHBOURING_CHARACTERS = 12

_QUOTATION = re.compile(r'"(?P<words>\w[^"\n]{10,300}?)(?P<stop>[.,]?)"')
_ENCLOSED_MARK = re.compile(rf"""["'(\[<]{{1,2}}({MENTION})([.,]?)["')\]>]{{1,2}}""")
_LETTER_THEN_SENTENCE = re.compile(rf"({LETTER})[ .,:)-]{{0,4}}({SENTENCE})")
_STOP_IN_MID_SENTENCE = re.compile(rf"(?<={MENTION})\.(?=,| [a-zè])")
"""The full stop of a quoted option, where the reply's own sentence goes on."""


def letter_of(mark: str) -> str:
    """Return the letter of the option that a mark stands for."""
    return ascii_uppercase[ord(mark) % 0x100]


def letters_in(text: str) -> frozenset[str]:
    """Return the letters of the options that marked text names. A clash stays as `CLASH`."""
    letters = set()
    for mark in re.findall(MENTION, text):
        if mark == CLASH:
            letters.add(CLASH)
        else:
            letters.add(letter_of(mark))
    return frozenset(letters)


def verbatim_option(reply: str, options: Sequence[str]) -> str | None:
    """Return the letter of the one option that is the whole reply, ignoring case, spacing and punctuation."""
    reply_characters = _alphanumerics(reply)
    matching = [index for index, option in enumerate(options) if _alphanumerics(option) == reply_characters]
    # A reply of one character is a letter, even if an option happens to be that character.
    if len(matching) != 1 or len(reply_characters) <= 1:
        return None
    return ascii_uppercase[matching[0]]


def _alphanumerics(text: str) -> str:
    normalized = unicodedata.normalize("NFKC", text).casefold()
    return "".join(filter(str.isalnum, normalized))


def mark_mentions(reply: str, options: Sequence[str], context: Sequence[str]) -> str:
    """Return the reply in lower case, without markup, and with a mark in place of each mention of an option."""
    plain_options = [_plain_sentence(option) for option in options]
    plain_context = [_plain_sentence(sentence) for sentence in context]

    text = _without_markup(reply)
    text = _mark_sentences(text, plain_options)
    text = _mark_misquotations(text, plain_options, plain_context)
    text = _mark_letters(text, ascii_uppercase[: len(options)])

    text = _ENCLOSED_MARK.sub(r"\1\2", text)
    text = _LETTER_THEN_SENTENCE.sub(_merge_letter_and_sentence, text)
    text = _STOP_IN_MID_SENTENCE.sub("", text)
    return text.lower()


def _without_markup(reply: str) -> str:
    """Return plain text with single spaces and no empty lines. A boxed or tagged answer gets a line `Answer: ...`."""
    text = unicodedata.normalize("NFKC", reply)
    text = re.sub(MENTION, "", text)  # The reply's own private-use characters must not pass for marks.
    text = text.translate(_PLAIN_CHARACTERS)
    text = _STRUCK_OUT.sub("", text)
    text = _LATEX_FONT.sub(r"\1", text)
    text = _BOXED_OR_TAGGED.sub(r"\nAnswer: \1\2\n", text)
    text = _SPACE_BEFORE_PUNCTUATION.sub("", text)

    lines = [" ".join(line.split()) for line in text.split("\n")]
    return "\n".join(line for line in lines if line)


def _plain_sentence(sentence: str) -> str:
    """Return a sentence in the form in which sentences are compared: no capitals, last stop or space after `l'`."""
    text = _without_markup(sentence).rstrip(" .!?").lower()
    return re.sub(r"(?<=\w') ", "", text)


def _mark_sentences(text: str, options: Sequence[str]) -> str:
    """Mark each option's sentence where it stands whole. One option may be the beginning or the end of another."""
    longest_first = sorted(range(len(options)), key=lambda index: -len(options[index]))
    alternatives = []
    for index in longest_first:
        words = re.escape(options[index]).replace("'", "' ?")
        alternatives.append(f"(?P<option_{index}>{words})")

    # After its letter, a sentence may run on into other words. Anywhere else it must have clear edges.
    after_a_letter = r"(?P<lettered>(?<=\b[A-Z][.:)] )|(?<=\b[A-Z] ))"
    clear_start = r"(?<!\w )|(?=[A-Z])"
    clear_end = r"""(?=["'.,;!?)]| [(-]|$)"""
    pattern = rf"(?m)(?:{after_a_letter}|{clear_start})(?<!\w)(?i:{'|'.join(alternatives)})(?(lettered)\b|{clear_end})"

    def mark(match: re.Match[str]) -> str:
        index = int(str(match.lastgroup).removeprefix("option_"))
        return chr(_FIRST_SENTENCE_MARK + index)

    return re.sub(pattern, mark, text)


def _mark_misquotations(text: str, options: Sequence[str], context: Sequence[str]) -> str:
    """Mark each quotation that is one character off exactly one option, unless it is a sentence of the context."""

    def mark(match: re.Match[str]) -> str:
        quoted = _plain_sentence(match["words"])
        near = [index for index, option in enumerate(options) if _is_one_edit_apart(quoted, option)]
        if len(near) != 1 or quoted in context:
            return match[0]
        return f'"{chr(_FIRST_SENTENCE_MARK + near[0])}{match["stop"]}"'

    return _QUOTATION.sub(mark, text)


def _is_one_edit_apart(first: str, second: str) -> bool:
    """Return whether two texts differ by at most one character that is added, dropped or changed."""
    shorter, longer = sorted((first, second), key=len)
    if len(longer) - len(shorter) > 1:
        return False

    common = 0
    while common < len(shorter) and shorter[common] == longer[common]:
        common += 1
    if len(shorter) == len(longer):
        return longer[common + 1 :] == shorter[common + 1 :]
    return longer[common + 1 :] == shorter[common:]


def _mark_letters(text: str, letters: str) -> str:
    """Mark each of these letters where it names an option."""

    def capitalize(match: re.Match[str]) -> str:
        if match[0].upper() in letters:
            return match[0].upper()
        return match[0]

    def mark(match: re.Match[str]) -> str:
        if match[0] in letters and not _is_a_word(match):
            return chr(_FIRST_LETTER_MARK + letters.index(match[0]))
        return match[0]

    text = _LONE_SMALL_LETTER.sub(capitalize, text)
    return _LONE_CAPITAL.sub(mark, text)


def _is_a_word(capital: re.Match[str]) -> bool:
    """Return whether a lone capital is an ordinary word, as in `A plural subject is needed`."""
    if capital[0] not in _LETTERS_THAT_ARE_WORDS:
        return False
    before = capital.string[max(0, capital.start() - _NEIGHBOURING_CHARACTERS) : capital.start()]
    after = capital.string[capital.end() : capital.end() + _NEIGHBOURING_CHARACTERS]

    is_followed_by_a_word = re.match(r' "?[^\W\d]', after)
    if not is_followed_by_a_word:
        return False
    # Of these words, only `I` keeps its capital in the middle of a sentence.
    is_in_mid_sentence = re.search(r"[\w,] $", before)
    if is_in_mid_sentence and capital[0] != "I":
        return False
    return not (_WORD_BEFORE_A_LETTER.search(before) or _WORD_AFTER_A_LETTER.match(after))


def _merge_letter_and_sentence(match: re.Match[str]) -> str:
    letter_mark, sentence_mark = match.groups()
    if letter_of(letter_mark) == letter_of(sentence_mark):
        return letter_mark
    return CLASH
