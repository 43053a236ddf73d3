"""What Gemini's live calls, batches and caches share: the form of a conversation, and paged listings."""

import mimetypes
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ....engine.hosted.faults import TransientError
from ....engine.message import SYSTEM_ROLES, Message, Span
from ....engine.request import Request
from ..client import HttpClient
from ..documents import Document, list_at, text_at
from ..listings import MAX_PAGES
from ..turns import ToolCall, append_turn, calls_in, inline_image, with_call_ids

_ALL_SPANS = slice(None)
_ANY_ID = ".+"
_UNSIGNED = "skip_thought_signature_validator"
"""Google's stand-in for the signature of a call that its model did not make. Gemini 3 rejects a call with none."""


@dataclass(slots=True)
class _TextTurn:
    role: str
    text: str


def conversation(request: Request, spans: slice = _ALL_SPANS, *, with_ids: bool = True) -> Document:
    """Return the `contents` and the `systemInstruction` of a body.

    Args:
        request: The request.
        spans: Which of its spans to take, where an explicit cache holds the first ones. A message that is cut in two
            becomes a turn on either side, if it has text there.
        with_ids: Whether tool calls and their results are sent with their ids.
    """
    if any(message.extras_json for message in request.messages):  # Such a request never has an explicit cache.
        return _conversation_with_extras(with_call_ids(request.messages, _ANY_ID), with_ids=with_ids)

    turns = _text_turns(request.spans, spans)
    if spans != _ALL_SPANS:
        turns = [turn for turn in turns if turn.text]

    contents = []
    for turn in turns:
        if turn.role not in SYSTEM_ROLES:
            contents.append({"role": _gemini_role(turn.role), "parts": [{"text": turn.text}]})

    body: Document = {}
    if contents:
        body["contents"] = contents
    return body | _system_instruction(turns)


def _text_turns(spans: Sequence[Span], wanted: slice) -> list[_TextTurn]:
    """Join the pieces of the wanted spans into turns. A piece with no role continues the message before it."""
    wanted_positions = range(len(spans))[wanted]
    turns: list[_TextTurn] = []
    role = ""
    for position, span in enumerate(spans):
        for piece in span:
            role = piece.role or role
            if position not in wanted_positions:
                continue
            if piece.role is None and turns:
                turns[-1].text += piece.text
            else:
                turns.append(_TextTurn(role, piece.text))
    return turns


def _system_instruction(turns: Iterable[_TextTurn | Message]) -> Document:
    """Return the field with the system messages, if any has text. Gemini rejects an empty part."""
    parts = [{"text": turn.text} for turn in turns if turn.role in SYSTEM_ROLES and turn.text]
    if not parts:
        return {}
    return {"systemInstruction": {"parts": parts}}


def _gemini_role(role: str) -> str:
    if role == "assistant":
        return "model"
    return "user"


def _conversation_with_extras(messages: Sequence[Message], *, with_ids: bool) -> Document:
    """Translate a conversation that may have images and tool calls. Each of its calls has a distinct id."""
    contents: list[Document] = []
    earlier_calls: dict[str, ToolCall] = {}
    for role, consecutive in groupby(messages, key=lambda message: message.role):
        if role in SYSTEM_ROLES:
            continue
        if role == "tool":
            append_turn(contents, "user", "parts", _result_parts(consecutive, earlier_calls, with_ids=with_ids))
            continue

        for message in consecutive:
            parts = [_text_or_image(block) for block in message.blocks()]
            for call in calls_in(message):
                earlier_calls[call.id] = call
                parts.append(_call_part(call, with_id=with_ids))
            contents.append({"role": _gemini_role(role), "parts": parts})
    return {"contents": contents} | _system_instruction(messages)


def _call_part(call: ToolCall, *, with_id: bool) -> Document:
    function_call = {"name": call.name, "args": call.arguments}
    if with_id:
        function_call["id"] = call.id
    return {"functionCall": function_call, "thoughtSignature": call.signature or _UNSIGNED}


def _result_parts(results: Iterable[Message], calls: dict[str, ToolCall], *, with_ids: bool) -> list[Document]:
    """Return tools' results in the order of their calls, by which a model that reads no ids ties them together."""
    positions = {call_id: position for position, call_id in enumerate(calls)}
    parts = []
    for result in sorted(results, key=lambda message: positions[message.extras["tool_call_id"]]):
        call = calls[result.extras["tool_call_id"]]
        response = {"name": call.name, "response": {"output": result.text}}
        if with_ids:
            response["id"] = call.id
        parts.append({"functionResponse": response})
    return parts


def _text_or_image(block: Document) -> Document:
    url = text_at(block, "image_url", "url")
    if url is None:
        return {"text": block["text"]}

    image = inline_image(url)
    if image:
        return {"inlineData": {"mimeType": image.media_type, "data": image.base64}}
    media_type, _ = mimetypes.guess_type(url.partition("?")[0])
    return {"fileData": {"fileUri": url, "mimeType": media_type or "image/jpeg"}}


async def listing(http: HttpClient, path: str, field: str) -> AsyncIterator[Any]:
    """Yield the entries of one of Google's listings. Unlike other providers', an empty page lacks the field."""
    page_token = None
    for _ in range(MAX_PAGES):
        page = await http.get(path, pageSize=100, pageToken=page_token)
        if "error" in page or not isinstance(page.get(field, []), list):
            raise TransientError("The provider's listing was unreadable.")
        for listed in list_at(page, field):
            yield listed

        page_token = text_at(page, "nextPageToken")
        if not page_token:
            return
    raise TransientError("The provider's listing had no end.")
