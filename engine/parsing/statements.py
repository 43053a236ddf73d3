r"""Reading the one answer that a reply plainly states.

An answer counts only in one of these forms:

1. It is the first or the last line, alone or with its unit, its option's text or a reason.
2. It is announced: "Answer: X", "The answer is X", "X is correct", "#### X", \boxed{X} or <answer>X</answer>.
3. The first or the last sentence is "It is X", "I would say X" or the like.
4. It is the one number of the last sentence (see `closing_sentence.py`).

A reply that declines to answer must announce its answer. One that was cut off must announce it in a finished sentence,
or have it alone on its first line.

All statements must agree, unless the last one is a correction or is called final. A reply in any other form has no
answer. So a wording that nobody foresaw leaves a reply unread, and cannot make it read wrongly. For the same reason the
words of doubt below only ever withhold an answer: they never choose one. All the words are English.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .answer_kinds import YES_OR_NO, AnswerKind
from .closing_sentence import closing_answer, is_afterthought, stressed_answer
from .markup import MAX_SENTENCE_CHARACTERS, Line, boxed_texts, json_answer, lines_of, sentences_of, without_markup
from .refusals import declines

_CLAUSE_START = r"""(?: \A (?:[-*][ ])? | (?<=[.!?,;:][ ]) | (?<=[ ]so[ ]) )
    (?: (?:so|therefore|thus|hence|and|then|overall|I[ ](?:think|believe)(?:[ ]that)?) ,?[ ] ){0,3}"""
_ANNOUNCEMENT = re.compile(
    rf"""{_CLAUSE_START} (?:(?:the|my|our)[ ])?
         (?: (?:(?:final|correct|right|best|closest|overall|predicted|most[ ](?:likely|appropriate|accurate))[ ]){{0,2}}
             (?:answer(?:[ ]choice)?|label|category|class|classification|sentiment|intent|topic|verdict)
           | (?:correct|right|best|most[ ](?:likely|appropriate|accurate))[ ](?:option|choice|statement|response) )
         (?: [ ](?:to|of|for)[ ](?:the|this|your)(?:[ ][\w']+){{1,2}}? | [ ]here )?
         (?: [ ]is\b (?:[ ](?:therefore|thus))? :? | [ ]?: | \Z ) [ ]?
       | (?<!\S) \#{{4}} [ ]? (?=\S+\Z) | <answer> [ ]?""",
    re.IGNORECASE | re.VERBOSE,
)
_CALLED_CORRECT = re.compile(
    rf"""{_CLAUSE_START} (?P<phrase> (?:(?:option|choice)[ ])? [^\s,]{{1,40}} )
         [ ]is[ ] (?: correct | the[ ](?:correct|right|best)[ ](?:answer|option|choice) ) (?:[.!]|\Z|,?[ ]because)""",
    re.IGNORECASE | re.VERBOSE,
)
_PLAIN_SENTENCE = re.compile(
    rf"""{_CLAUSE_START}
         (?: (?: (?:it|this|that) | th(?:e|is)[ ](?:statement|review|text|message|query|ticket) )
             (?: [ ]is | ['\u2019]s | [ ](?:falls[ ]under|belongs[ ]to|corresponds[ ]to) )
             (?:[ ]about)? (?:[ ](?-i:an?|the))?
           | I(?:[ ]would|['\u2019]d)?[ ] (?: say | choose | go[ ]with | call[ ]it
                                           | classify[ ](?:it|this)(?:[ ]\w+)?[ ]as )
           | therefore,? | thus,? | hence,? ) [ ]""",
    re.IGNORECASE | re.VERBOSE,
)

_CONDITION = re.compile(r"\b(?:if|unless|whether|suppos\w+|otherwise)\b[^.!?]*\Z", re.IGNORECASE)
_RETRACTION = re.compile(
    r"""(?: ^ | [.!?,(][ ]? | \b(?:but|no)[ ] ) (?: wait | actually | oops | sorry | hmm+ | correction | no[,.] ) (?!\w)
      | \b (?: on[ ](?:second[ ]thought|reflection) | I[ ]meant? | (?:my|made[ ]an?)[ ](?:mistake|error) | reconsider
             | scratch[ ]that | that(?:[ ]is|['\u2019]s)[ ](?:wrong|not[ ]right) | (?:could|might)[ ]also[ ]be ) \b""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
_DOUBT_BEFORE_RIVAL = re.compile(
    r"\b(?:however|but|or|maybe|perhaps|possibly|alternatively|could|might|instead(?! of)|answer|overall)\b", re.I
)
_PRAISE_AFTER_RIVAL = re.compile(r"\W{0,4}(?:(?:is|seems|fits) )?(?:also|equally|correct|right|better|best)\b", re.I)
_RULED_OUT = re.compile(r", not(?: (?!but\b|maybe\b)\w+)+")
"""The end of "billing, not delivery or login", whose "or" casts no doubt."""
_COURTESY = re.compile(r"(?:let me know|(?:I )?hope th|would you like|feel free)", re.IGNORECASE)
_LABELLED_LINE = re.compile(r"(?:- )?\(?(?P<label>[A-J]|\d)[.)] (?P<text>.+)")
_SENTENCE_GOES_ON = re.compile(r" (?!because|since|(?:is|are) (?:the )?(?:correct|right|best))[a-z]")
_MAX_LIST_LINES = 40


@dataclass(frozen=True)
class _Statement:
    """A place where a reply gives its answer.

    Attributes:
        answer: None if an answer is announced, but what follows is not plainly one answer.
        line: The index of the line.
        column: Where the answer begins in the line's plain text.
        is_announced: Whether words such as "the answer is" introduce it.
    """

    answer: str | None
    line: int
    column: int = 0
    is_announced: bool = False


def stated_answer(reply: str, kind: AnswerKind, *, question: str = "", is_cut_off: bool = False) -> str | None:
    """Return the one answer that the reply plainly states, or None if there is any doubt about it.

    Args:
        reply: The model's text, without its reasoning.
        kind: What an answer looks like.
        question: The text that was asked, whose own numbers a closing sentence may repeat.
        is_cut_off: Whether the reply reached the token limit, so that its last line is no conclusion.
    """
    lines = lines_of(json_answer(reply) or reply)
    if len(lines) > 1 and _COURTESY.match(lines[-1].text):
        lines.pop()
    if not lines:
        return None

    statements = list(_announcements(lines, kind))
    if declines("\n".join(line.text for line in lines)) and not statements:
        return None
    if is_cut_off:
        statements = list(_finished_statements(statements, lines, kind, has_open_line=not reply.endswith("\n")))
    else:
        statements += _opening_statements(lines, kind, question)
        statements += _closing_statements(lines, kind, question)
    if not statements:
        return None
    statements.sort(key=lambda statement: (statement.line, statement.column, statement.is_announced))

    last = statements[-1]
    if last.answer is None or is_doubted(_text_from(lines, last), last.answer, kind):
        return None
    if not _settles_the_others(statements, lines, kind):
        return None
    return last.answer


def is_doubted(later_text: str, answer: str, kind: AnswerKind) -> bool:
    """Say whether the text from an answer onward takes it back, or offers another answer beside it."""
    if _RETRACTION.search(later_text, 1):
        return True
    for line in later_text.splitlines():
        for sentence in sentences_of(_RULED_OUT.sub("", line)):
            doubt = _DOUBT_BEFORE_RIVAL.search(sentence)
            for rival in kind.rivals(sentence, answer):
                if doubt and doubt.end() <= rival.start:
                    return True
                if _PRAISE_AFTER_RIVAL.match(sentence, rival.end):
                    return True
    return False


def has_announcement(reply: str) -> bool:
    """Say whether the reply announces an answer, with words such as "the answer is" or with a box."""
    return any(_ANNOUNCEMENT.search(line.text) or boxed_texts(line.written) for line in lines_of(reply))


def _finished_statements(
    announcements: Sequence[_Statement], lines: Sequence[Line], kind: AnswerKind, *, has_open_line: bool
) -> Iterator[_Statement]:
    """Yield the statements of a reply that was cut off. "A. The maxilla" is none: the other options may follow it."""
    first_line = lines[0].text
    answer = kind.read(first_line)
    is_finished = len(lines) > 1 or not has_open_line or YES_OR_NO.fullmatch(first_line) is not None
    if answer is not None and is_finished and kind.key(answer) == kind.key(first_line):
        is_heading = first_line.endswith(":")
        if not is_heading and not _is_list_item(lines[0], answer, lines[1:_MAX_LIST_LINES], kind):
            yield _Statement(answer, line=0)

    for statement in announcements:
        is_on_open_line = has_open_line and statement.line == len(lines) - 1
        if is_on_open_line and not re.search(r"[.!] ", lines[-1].text[statement.column :]):
            yield replace(statement, answer=None)
        else:
            yield statement


def _line_answer(line: Line, kind: AnswerKind, question: str) -> str | None:
    """Return the answer that a line consists of, unless it is a first step or a remark about one of the options."""
    answer = kind.read(line.text)
    labelled = _LABELLED_LINE.fullmatch(line.text)
    if answer is None or labelled is None:
        return answer

    text = labelled["text"].casefold()
    if labelled["label"] == "1" and text.removesuffix(".") not in question.casefold():
        return None  # "1. Count the eggs." repeats no option.

    option = re.search(rf"^\(?{labelled['label']}[.):] (.+)", question, re.MULTILINE)
    if option is None:
        return answer
    option_text = option[1].strip().removesuffix(".").casefold()
    if text.startswith(option_text) and _SENTENCE_GOES_ON.match(text, len(option_text)):
        return None  # "A. Antarctica is not a state."
    return answer


def _opening_statements(lines: Sequence[Line], kind: AnswerKind, question: str) -> Iterator[_Statement]:
    answer = _line_answer(lines[0], kind, question)
    if answer is not None and not _is_list_item(lines[0], answer, lines[1:_MAX_LIST_LINES], kind):
        yield _Statement(answer, line=0)

    first_sentence = sentences_of(lines[0].text)[0]
    for column, answer in _plain_sentence_answers(first_sentence, kind):
        yield _Statement(answer, line=0, column=column)


def _closing_statements(lines: Sequence[Line], kind: AnswerKind, question: str) -> Iterator[_Statement]:
    index = len(lines) - 1
    answer = _line_answer(lines[index], kind, question)
    if answer is not None and not _is_list_item(lines[index], answer, lines[-_MAX_LIST_LINES:-1], kind):
        yield _Statement(answer, index)

    last_sentence = sentences_of(lines[index].text)[-1]
    start = len(lines[index].text) - len(last_sentence)
    for column, answer in _plain_sentence_answers(last_sentence, kind):
        if not is_afterthought(lines, answer, kind):
            yield _Statement(answer, index, start + column)

    mention = closing_answer(lines, kind, question)
    if mention is not None:
        yield _Statement(mention.answer, index, start + mention.start)


def _plain_sentence_answers(sentence: str, kind: AnswerKind) -> Iterator[tuple[int, str]]:
    """Yield the column and the answer of each clause such as "it is X"."""
    sentence = sentence[:MAX_SENTENCE_CHARACTERS]
    for opening in _PLAIN_SENTENCE.finditer(sentence):
        answer = kind.read(sentence[opening.end() :])
        if answer is not None and not _is_conditional(sentence, opening.start()):
            yield opening.end(), answer


def _announcements(lines: Sequence[Line], kind: AnswerKind) -> Iterator[_Statement]:
    for index, line in enumerate(lines):
        for cue in _ANNOUNCEMENT.finditer(line.text):
            if _is_conditional(line.text, cue.start()):
                continue
            phrase = line.text[cue.end() : cue.end() + MAX_SENTENCE_CHARACTERS]
            if phrase:
                answer = kind.read_announced(phrase) or stressed_answer(line, kind)
                yield _Statement(answer, index, cue.end(), is_announced=True)
            elif index + 1 < len(lines):
                yield _announced_on_line(lines, index + 1, kind)

        for praise in _CALLED_CORRECT.finditer(line.text):
            answer = kind.read_symbol(praise["phrase"])
            is_in_a_list = bool(kind.rivals(line.text[: praise.start()][-4:], answer or ""))
            if answer is not None and not is_in_a_list and not _is_conditional(line.text, praise.start()):
                yield _Statement(answer, index, praise.start("phrase"), is_announced=True)

        for boxed in boxed_texts(line.written):
            content = without_markup(boxed)
            column = max(line.text.rfind(content), 0)
            yield _Statement(kind.read_box(content), index, column, is_announced=True)


def _is_conditional(text: str, position: int) -> bool:
    """Say whether the sentence has a word such as "if" before this position."""
    return _CONDITION.search(text, max(0, position - MAX_SENTENCE_CHARACTERS), position) is not None


def _announced_on_line(lines: Sequence[Line], index: int, kind: AnswerKind) -> _Statement:
    """Return the statement of the line that follows a heading such as "Answer:"."""
    answer = kind.read_announced(lines[index].text) or stressed_answer(lines[index], kind)
    later_lines = lines[index + 1 : index + _MAX_LIST_LINES]
    if answer is not None and _is_list_item(lines[index], answer, later_lines, kind):
        answer = None
    return _Statement(answer, index, is_announced=True)


def _is_list_item(line: Line, answer: str, other_lines: Sequence[Line], kind: AnswerKind) -> bool:
    """Say whether another line gives another answer in the same layout, as the lines of a list of options do."""
    for other in other_lines:
        if answer == "I" and other.text.startswith("II"):  # Roman numerals.
            return True
        rival = kind.read_symbol(other.text)
        if rival is None or kind.key(rival) == kind.key(answer):
            continue
        if _layout(other, rival) == _layout(line, answer):
            return True
    return False


def _layout(line: Line, answer: str) -> tuple[str, bool]:
    """Return what the items of one list share: the marks that open the line, and whether text follows the answer."""
    opening_marks = re.split(r"\w", line.written, maxsplit=1)[0]
    has_more_text = len(line.text.split()) > len(answer.split())
    return opening_marks, has_more_text


def _settles_the_others(statements: Sequence[_Statement], lines: Sequence[Line], kind: AnswerKind) -> bool:
    """Say whether the last statement agrees with all the others, corrects them, or is announced as final."""
    last = statements[-1]
    assert last.answer is not None
    key = kind.key(last.answer)
    differing = [each for each in statements if each.answer is not None and kind.key(each.answer) != key]
    if not differing:
        return True
    if not last.is_announced:
        return False

    between = _text_from(lines, differing[-1]).removesuffix(_text_from(lines, last))
    return bool(_RETRACTION.search(between, 1) or re.search(r"(?i)\bfinal answer\b", between))


def _text_from(lines: Sequence[Line], statement: _Statement) -> str:
    """Return the reply's plain text from a statement's answer to the end."""
    text = "\n".join(line.text for line in lines[statement.line :])
    return text[statement.column :]
