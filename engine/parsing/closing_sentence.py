"""Reading the number that a reply's last sentence gives as its result, as in "So she makes $18 a day."."""

import re
from collections.abc import Hashable, Sequence

from .answer_kinds import NUMBER_WORD, AnswerKind, Mention
from .markup import BOLD, MAX_SENTENCE_CHARACTERS, Line, sentences_of, without_markup

_QUALIFIER = re.compile(
    r"""\b (?: not | no | never | cannot | unable | impossible | if | whether | or | between | note | maybe | might )\b
      | \b (?: depends | please | I[ ]need )\b | n['\u2019]t | \? | \A\(""",
    re.IGNORECASE | re.VERBOSE,
)
"""A sentence with one of these does not simply state a result."""

_BEFORE_WHOLE_NUMBER = re.compile(
    r"(?:\A|(?:\A|[^\W\d_]|[,:=]) [€£¥₹]?|=)(?<!than )(?<!least )(?<!most )(?<!minus )(?<!negative )(?<!\b[b-z] )\Z"
)
_AFTER_WHOLE_NUMBER = re.compile(r"(?: ?[%°][CF]?)?(?:\.?\Z|!\Z|,? (?![b-z]\b)[^\W\d_]| [gms]\b|/[a-z]{2})")
_CONCLUSION = re.compile(r"\b(?:so|therefore|thus|hence|answer|in total|altogether)\b", re.IGNORECASE)
_EXPLANATION_HEADING = re.compile(r"explanation|reasoning|here(?:'s| is) (?:how|why)", re.IGNORECASE)
_NAME_BEFORE_NUMBER = re.compile(r"[a-z] [A-Z][a-z]+ \Z")
"""The start of "on Apollo 11", where the number is a part of a name."""
_LOSS = re.compile(r"\blos(?:s|t|es?|ing)\b", re.IGNORECASE)
_CHECK = re.compile(r"\b(?:check|verif)", re.IGNORECASE)
_TOTAL = re.compile(r"Total: \S+(?: [a-z]+){0,2}\.?")
_TOPIC_WORD = re.compile(r"\b(?!(?:how|many|much|what|does|did|will|the|and|are|has|have)\b)[a-z]{3,}")


def closing_answer(lines: Sequence[Line], kind: AnswerKind, question: str) -> Mention | None:
    """Return the result that the last sentence gives, with its position in that sentence, or None.

    The result is the sentence's only number, or its only number in bold, or the right side of its equation. Numbers
    that the question gave may stand beside the result of the reply's last calculation, and the quantities that the
    asking sentence names may stand beside any result.
    """
    sentence = sentences_of(lines[-1].text)[-1]
    if len(sentence) > MAX_SENTENCE_CHARACTERS or _QUALIFIER.search(sentence):
        return None
    if _LOSS.search(sentence) and "profit" in question and not _LOSS.search(question):  # The sign is in the words.
        return None
    text = "\n".join(line.text for line in lines)

    result = _only_bold(sentences_of(lines[-1].written)[-1], sentence, kind)
    if result is None:
        result = _only_new_number(text, sentence, kind, question) or _beside_asked_quantity(sentence, kind, question)
        if result is None or _opens_with_another(lines, result, kind):
            return None
    elif is_afterthought(lines, result.answer, kind):
        return None

    if _is_working_after_answer(lines, result, kind, question):
        return None
    if not kind.may_end_in_prose(result.answer) or not _is_whole(sentence, result):
        return None
    return result


def stressed_answer(line: Line, kind: AnswerKind) -> str | None:
    """Return the number in bold of a line such as "Answer: She makes **$18** a day.", or None."""
    if len(line.text) > MAX_SENTENCE_CHARACTERS or len(sentences_of(line.text)) > 1:
        return None
    if _QUALIFIER.search(line.text) or "=" in line.text:
        return None
    result = _only_bold(line.written, line.text, kind)
    if result is None or not kind.may_end_in_prose(result.answer) or not _is_whole(line.text, result):
        return None
    return result.answer


def _only_bold(written: str, sentence: str, kind: AnswerKind) -> Mention | None:
    """Return the sentence's one answer in bold. A number in a bold label, as in "**Day 5:** 40", is no answer."""
    bold_text = without_markup("; ".join(BOLD.findall(written)))
    in_bold = list(kind.mentions(bold_text))
    if len(in_bold) != 1:
        return None
    for mention in kind.mentions(sentence):
        later_text = sentence[mention.end :]
        if mention.answer != in_bold[0].answer or re.search("[:=]", later_text):
            continue
        if not kind.has_competing_number(later_text.partition("(")[0], mention.answer):
            return mention
    return None


def is_afterthought(lines: Sequence[Line], answer: str, kind: AnswerKind) -> bool:
    """Say whether the reply may be an answer and then a remark, as in "It is $18. That is **$126** a week."."""
    sentence = sentences_of(lines[-1].text)[-1]
    if not sentence.startswith(("That", "This")) or any("=" in line.text for line in lines):
        return False
    first_sentence = sentences_of(lines[0].text)[0]
    return first_sentence != sentence and len(kind.rivals(first_sentence, answer)) == 1


def _only_new_number(text: str, sentence: str, kind: AnswerKind, question: str) -> Mention | None:
    """Return the sentence's one answer, if the rest of the reply shows that it is the result and not a remark."""
    right_side_start = sentence.rfind("=") + 1
    if right_side_start and _CHECK.search(text):
        return None
    mentions = [mention for mention in kind.mentions(sentence) if mention.start >= right_side_start]
    calculated = _last_calculated(text, kind)

    if calculated is not None:
        given = _keys(question, kind)
        restated = [mention for mention in mentions if kind.key(mention.answer) == kind.key(calculated)]
        others = {kind.key(mention.answer) for mention in mentions if mention not in restated}
        is_only_new_number = others <= given and kind.key(calculated) not in given and "=" not in sentence
        if restated and (not others or is_only_new_number):
            return restated[0]

    if len(mentions) != 1 or NUMBER_WORD.search(sentence):
        return None
    if _CONCLUSION.search(sentence) or not kind.rivals(text, mentions[0].answer):
        return mentions[0]
    if _TOTAL.fullmatch(sentence) and not _CHECK.search(text):
        return mentions[0]
    return None


def _beside_asked_quantity(sentence: str, kind: AnswerKind, question: str) -> Mention | None:
    """Return the one other number of a sentence that repeats a quantity of the question itself.

    "8 pens cost $12." answers "How much will 8 pens cost?", since it has that question's "8 pens" and one number more.
    """
    if "=" in sentence or NUMBER_WORD.search(sentence):
        return None
    asked = _asking_sentence(question)
    asked_quantities = {_quantity(asked, mention, kind) for mention in kind.mentions(asked)}
    mentions = list(kind.mentions(sentence))
    others = [mention for mention in mentions if _quantity(sentence, mention, kind) not in asked_quantities]
    if len(others) != 1 or len(mentions) == 1:
        return None
    return others[0]


def _quantity(sentence: str, mention: Mention, kind: AnswerKind) -> tuple[Hashable, str]:
    """Return a number's value with the word that follows it."""
    later_words = re.findall(r"\A \w+", sentence[mention.end :])
    return kind.key(mention.answer), "".join(later_words).lower()


def _last_calculated(text: str, kind: AnswerKind) -> str | None:
    """Return the number that follows the text's last equals sign."""
    _, equals_sign, right_side = text.rpartition("=")
    mention = next(kind.mentions(right_side.lstrip(" €£¥₹")), None)
    if not equals_sign or mention is None or mention.start > 0:
        return None
    return mention.answer


def _opens_with_another(lines: Sequence[Line], result: Mention, kind: AnswerKind) -> bool:
    """Say whether the first sentence seems to give another answer, which the rest of the reply only explains."""
    written = sentences_of(lines[0].written)[0]
    sentence = without_markup(written)
    if not sentence.endswith(".") or not kind.rivals(sentence, result.answer):
        return False
    if any(_EXPLANATION_HEADING.match(line.text) for line in lines[1:]):
        return len(kind.rivals(sentence, result.answer)) == len(list(kind.mentions(sentence)))
    stressed = _only_bold(written, sentence, kind)
    return stressed is not None and kind.key(stressed.answer) != kind.key(result.answer)


def _is_working_after_answer(lines: Sequence[Line], result: Mention, kind: AnswerKind, question: str) -> bool:
    """Say whether the first sentence may be the answer, so that the last one is only a step of the working.

    That is so if the first sentence has another number, and either echoes the question better than the last one does,
    or has a new number that no later step uses.
    """
    opening = sentences_of(lines[0].text)[0]
    closing = sentences_of(lines[-1].text)[-1]
    asked = _asking_sentence(question)
    numbers = _keys(opening, kind) - _keys(asked, kind)
    if not numbers or "=" in opening or kind.key(result.answer) in numbers:
        return False

    topic = _topic_words(asked)
    echo_count = len(topic & _topic_words(opening))
    if echo_count > len(topic & _topic_words(closing)) and echo_count > len(topic) / 2:
        return True

    if not opening.endswith((".", "!")):
        return False
    if _TOTAL.fullmatch(closing):
        return True
    later_text = "\n".join(line.text for line in lines).removeprefix(opening)
    unused_numbers = numbers - _keys(question, kind) - _keys(later_text, kind)
    return "=" in closing and bool(unused_numbers)


def _asking_sentence(question: str) -> str:
    """Return the prompt's last sentence that is a question, or an empty text."""
    for line in reversed(question.splitlines()):
        for sentence in reversed(sentences_of(line)):
            if "?" in sentence:
                return sentence
    return ""


def _keys(text: str, kind: AnswerKind) -> set[Hashable]:
    return {kind.key(mention.answer) for mention in kind.mentions(text)}


def _topic_words(sentence: str) -> set[str]:
    return set(_TOPIC_WORD.findall(sentence.lower()))


def _is_whole(sentence: str, mention: Mention) -> bool:
    """Say whether only words stand beside the number, so that it is no piece of "1/2", "x + 1" or "2 million"."""
    before = sentence[: mention.start]
    after = sentence[mention.end :]
    has_latex_command = "\\" in before.rpartition("=")[2]
    if has_latex_command or NUMBER_WORD.match(after.removeprefix(" and a").lstrip()):
        return False
    if _NAME_BEFORE_NUMBER.search(before) and sentence[mention.start].isdigit():
        return False
    return bool(_BEFORE_WHOLE_NUMBER.search(before) and _AFTER_WHOLE_NUMBER.match(after))
