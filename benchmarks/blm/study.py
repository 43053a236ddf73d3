"""Solves one item: the puzzle, then any hints after a miss, then any question about the rule."""

from collections.abc import AsyncIterator

import pyarrow as pa

from ...engine import Reply, Request
from ...engine.study import Completer, Item, Row, Study, unusable_if_cut
from .coding.judge import code_explanation
from .design import SETTINGS, puzzle_in
from .prompts import default_wording
from .reading import read_answer
from .turns import continued, rule_request


async def solve(item: Item, model: Completer) -> AsyncIterator[list[Row]]:
    """Yield one row for each turn of an item's conversation, as soon as that turn has its reply.

    Only a miss leads to further turns. If an unfinished dialogue lost its first row too, accuracy would look too high.
    """
    is_judge_item = "explanation_key" in item.data
    if is_judge_item:
        yield [await code_explanation(item, model)]
        return

    request = item.request
    first_reply = await model.complete(request)
    row = _scored_row(first_reply, item, turn=0, question=None)
    yield [row]

    for turn, hint in enumerate(item.data["follow_ups"], start=1):
        if row.columns["correct"]:
            break
        question = _hint_question(item, hint, was_readable=row.columns["predicted"] is not None)
        request = continued(request, row.reply, question)
        reply = await model.complete(request)
        row = _scored_row(reply, item, turn, question)
        yield [row]

    rule_question = item.data.get("rule_question")
    if rule_question:
        reply = await model.complete(rule_request(item.request, first_reply, item.data))
        yield [Row(reply, {"stated_rule": reply.answer, "gold": None, "turn": 1, "question": rule_question})]


def _hint_question(item: Item, hint: str, *, was_readable: bool) -> str:
    """Return the turn that follows a miss: what was wrong, a hint, and how to answer."""
    # An item that was stored before there were templates has no wording of its own.
    around_hints = item.data.get("around_hints") or default_wording().around_hints(item.data["prompt"])
    after_wrong, after_unreadable, instruction = around_hints
    feedback = after_wrong if was_readable else after_unreadable
    return f"{feedback} {hint}\n\n{instruction}"


def _scored_row(reply: Reply, item: Item, turn: int, question: str | None) -> Row:
    """Read which option a reply chose, and score it."""
    puzzle = puzzle_in(item.data)
    option_texts = [option.text for option in puzzle.options]
    letter, unreadable_reason = read_answer(reply.answer, option_texts, puzzle.context, reply.finish_reason)
    is_correct = letter == puzzle.gold

    chosen_kind = None
    if letter:
        chosen_kind = puzzle.options[puzzle.letters.index(letter)].kind
    gold_probability = None
    if reply.probabilities:
        gold_probability = reply.probabilities[puzzle.letters.index(puzzle.gold)]
    hints_needed = None
    if item.data["follow_ups"] and is_correct:
        hints_needed = turn

    columns = {
        "predicted": letter,
        "correct": is_correct,
        "unreadable": unreadable_reason,
        "chosen": chosen_kind,
        "probability": gold_probability,
        "hints_needed": hints_needed,
        "turn": turn,
        "question": question,
    }
    return Row(unusable_if_cut(reply, item, letter), columns)


def _placeholder_reply(item: Item, request: Request) -> str:
    """Return the reply that a plan assumes: as long as is allowed, and with no answer in it.

    The plan then covers every hint of a dialogue, and the longest explanation that a judge can be given.
    """
    if "explanation_key" in item.data:
        # The key keeps the explanations apart, as real ones would be.
        distinct_start: str = item.data["explanation_key"][:8]
        return distinct_start + " so" * int(item.data.get("explanation_tokens") or 0)

    has_later_turns = item.data["follow_ups"] or "rule_question" in item.data
    if has_later_turns:
        return " so" * (request.max_tokens or 0)
    return ""


STUDY = Study(
    "blm",
    solve,
    columns=[
        pa.field("gold", pa.string()),
        pa.field("predicted", pa.string()),
        pa.field("correct", pa.bool_()),
        pa.field("unreadable", pa.string()),
        pa.field("chosen", pa.string()),
        pa.field("offered", pa.list_(pa.string())),
        pa.field("probability", pa.float64()),
        pa.field("problem", pa.string()),
        pa.field("language", pa.string()),
        pa.field("lexical_type", pa.string()),
        pa.field("answer_set", pa.string()),
        pa.field("puzzle", pa.string()),
        pa.field("prompt", pa.string()),
        pa.field("hint", pa.string()),
        pa.field("context", pa.string()),
        pa.field("template", pa.string()),
        pa.field("turn", pa.int64()),
        pa.field("question", pa.string()),
        pa.field("hints_needed", pa.int64()),
        pa.field("stated_rule", pa.string()),
        pa.field("explanation_key", pa.string()),
        pa.field("model_labelled_codes", pa.list_(pa.string())),
    ],
    placeholder=_placeholder_reply,
    default_settings=SETTINGS,
)
