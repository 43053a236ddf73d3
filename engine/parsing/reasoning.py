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
MARKERS = (*(tag.removesuffix("thought") for tag in TAGS), *TAGS.values(), *_CHANNEL_TOKENS)
"""All the tokens by which a reply is split."""

# In harmony and its like, a reply is a series of messages, and each one's header says whether it is the answer.
ANSWER_HEADER = re.compile(r"(<\|channel\|>final[^\n]{0,40}?|to=user)<\|message\|>|<\|content_text\|>")
_FIRST_HEADER = re.compile(r"\s*(<\|start\|>|<\|channel\|>|to=[\w.]+<\|message\|>|<\|content_(thinking|text)\|>)")
_MESSAGE_END = r"<\|(?:end|return|eom|end_message)\|>"
_MESSAGE_BODY = re.compile(rf"<\|(?:message|content_thinking)\|>(.*?)(?:{_MESSAGE_END}|\Z)", re.DOTALL)
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, TAGS))})")
_LONE_CLOSING = re.compile(r"""(?<=[.!?。\n])</think>|</think>(?=\n)|(?<![ `"'])</think>(?=[\w{*#]|\Z)""")
"""Where a server's chat template opened the tag. One that is quoted, or stands in code, is only being talked about."""


class Split(NamedTuple):
    reasoning: str | None
    """None if the text has none."""
    answer: str | None
    """None if the text ends before the answer begins."""


def split_reasoning(text: str, *, may_be_open: bool) -> Split:
    """Reasoning comes first, so an opening tag further on is part of the answer.

    It `may_be_open` if the prompt was rendered out of our sight, and so may have opened the tag.
    """
    if opening := _OPENING.match(text):
        reasoning, closed, answer = text[opening.end() :].partition(TAGS[opening[1]])
        return Split(reasoning.strip(), answer.lstrip() if closed else None)
    if _FIRST_HEADER.match(text):
        return _split_channels(text)
    closing = may_be_open and "</think>" in text and _LONE_CLOSING.search(text)
    if closing and "<think>" not in text[: closing.start()]:
        return Split(text[: closing.start()].strip(), text[closing.end() :].lstrip())
    return Split(None, text)


def open_tag(text: str) -> str:
    """The tag that this text opens last and does not close, or else nothing."""
    tag = max(TAGS, key=text.rfind)
    return tag if text.rfind(tag) > text.rfind(TAGS[tag]) else ""


def _split_channels(text: str) -> Split:
    header = ANSWER_HEADER.search(text)
    bodies = _MESSAGE_BODY.findall(text[: header.start()] if header else text)
    answer = re.split(_MESSAGE_END, text[header.end() :])[0] if header else None
    return Split("\n\n".join(body.strip() for body in bodies), answer)
