"""Separating a model's reasoning from its answer, where both come in one text."""

import re
from typing import NamedTuple

TAGS = {
    "<think>": "</think>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",
}
"""Each tag that opens reasoning, and the one that closes it."""
_CHANNEL_TOKENS = (
    "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|return|>", "<|eom|>",
    "<|message_model|>", "<|content_thinking|>", "<|content_text|>", "<|end_message|>",
)  # fmt: skip
_OPENING_TOKENS = [tag.removesuffix("thought") for tag in TAGS]
MARKERS = (*_OPENING_TOKENS, *TAGS.values(), *_CHANNEL_TOKENS)
"""All the tokens by which a reply is split."""

# In formats such as gpt-oss's harmony, a reply is a series of messages. A header says which one is the answer.
ANSWER_HEADER = re.compile(r"(<\|channel\|>final[^\n]{0,40}?|to=user)<\|message\|>|<\|content_text\|>")
_FIRST_HEADER = re.compile(r"\s*(<\|start\|>|<\|channel\|>|to=[\w.]+<\|message\|>|<\|content_(thinking|text)\|>)")
_MESSAGE_END = r"<\|(?:end|return|eom|end_message)\|>"
_MESSAGE_BODY = re.compile(rf"<\|(?:message|content_thinking)\|>(.*?)(?:{_MESSAGE_END}|\Z)", re.DOTALL)
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, TAGS))})")
_LONE_CLOSING = re.compile(r"""(?<=[.!?。\n])</think>|</think>(?=\n)|(?<![ `"'])</think>(?=[\w{*#]|\Z)""")
"""A tag that closes what a server's chat template opened. One in quotes or in code is only being talked about."""


class Split(NamedTuple):
    """The two parts of a reply's text.

    Attributes:
        reasoning: None if the text has no reasoning.
        answer: None if the text ends before the answer begins.
    """

    reasoning: str | None
    answer: str | None


def split_reasoning(text: str, *, may_be_open: bool) -> Split:
    """Split a text into its reasoning and its answer.

    Reasoning comes first, so an opening tag further on is part of the answer.

    Args:
        text: What the model wrote.
        may_be_open: Whether a server rendered the prompt, and so may have opened the reasoning without our seeing it.
    """
    opening = _OPENING.match(text)
    if opening:
        reasoning, closing_tag, answer = text[opening.end() :].partition(TAGS[opening[1]])
        if not closing_tag:
            return Split(reasoning.strip(), None)
        return Split(reasoning.strip(), answer.lstrip())

    if _FIRST_HEADER.match(text):
        return _split_channels(text)

    if may_be_open and "</think>" in text:
        closing = _LONE_CLOSING.search(text)
        if closing and "<think>" not in text[: closing.start()]:
            return Split(text[: closing.start()].strip(), text[closing.end() :].lstrip())
    return Split(None, text)


def open_tag(text: str) -> str:
    """Return the reasoning tag that the text opens last and does not close, or else an empty string."""
    tag = max(TAGS, key=text.rfind)
    if text.rfind(tag) > text.rfind(TAGS[tag]):
        return tag
    return ""


def _split_channels(text: str) -> Split:
    """Split a series of messages. All those before the answer's header are reasoning."""
    before_answer = text
    answer = None
    header = ANSWER_HEADER.search(text)
    if header:
        before_answer = text[: header.start()]
        answer = re.split(_MESSAGE_END, text[header.end() :])[0]

    bodies = _MESSAGE_BODY.findall(before_answer)
    reasoning = "\n\n".join(body.strip() for body in bodies)
    return Split(reasoning, answer)
