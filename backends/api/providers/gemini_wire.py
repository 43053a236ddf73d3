"""What Gemini's calls share: a conversation's form, and paged listings."""

import mimetypes
from collections.abc import AsyncIterator, Sequence
from itertools import groupby
from typing import Any

from ....engine.hosted.faults import TransientError
from ....engine.message import SYSTEM_ROLES, Message, Piece, Span
from ....engine.request import Request
from ..batches import MOST_PAGES
from ..client import HttpClient
from ..documents import Document, list_at, text_at
from ..turns import ToolCall, calls_in, inline_image, with_call_ids, with_turn

_ANY_ID = ".+"
_UNSIGNED = "skip_thought_signature_validator"
"""Google's stand-in on a call that its model did not make. Gemini 3 rejects one with no signature."""


def conversation(request: Request, spans: slice = slice(None), *, with_ids: bool = True) -> Document:
    """Those spans of a request. A message that they cut in two is a turn on either side, if it has text there."""
    if any(message.extras_json for message in request.messages):  # Such a request has no explicit cache.
        return _with_extras(with_call_ids(request.messages, _ANY_ID), with_ids)
    pieces = _with_roles(request.spans)[spans]
    turns: list[list[str]] = []
    for role, text, opens in (piece for span in pieces for piece in span):
        if opens or not turns:
            turns.append([role, ""])
        turns[-1][1] += text
    if spans != slice(None):
        turns = [turn for turn in turns if turn[1]]
    system = [{"text": text} for role, text in turns if role in SYSTEM_ROLES and text]  # It rejects an empty part.
    contents = [
        {"role": "model" if role == "assistant" else "user", "parts": [{"text": text}]}
        for role, text in turns
        if role not in SYSTEM_ROLES
    ]
    return {
        **({"contents": contents} if contents else {}),
        **({"systemInstruction": {"parts": system}} if system else {}),
    }


def needs_call_ids(messages: Sequence[Message]) -> bool:
    """Whether a tool's result would go to the wrong call if it were tied by its place, or by an id that recurs."""
    names: dict[str, str] = {}
    unanswered: list[str] = []
    for message in messages:
        calls = calls_in(message)
        if any(names.setdefault(call.id, call.name) != call.name for call in calls):
            return True
        if calls:
            unanswered = [call.id for call in calls]
        if message.role == "tool" and unanswered and unanswered.pop(0) != message.extras.get("tool_call_id"):
            return True
    return False


def _with_extras(messages: Sequence[Message], with_ids: bool) -> Document:
    contents: list[Document] = []
    calls: dict[str, ToolCall] = {}
    positions: dict[str, int] = {}
    for role, run in groupby(messages, key=lambda message: message.role):
        if role == "tool":
            # A model that reads no ids ties the results to the calls by their order.
            results = sorted(run, key=lambda message: positions[message.extras["tool_call_id"]])
            parts = [_result(calls[result.extras["tool_call_id"]], result.text, with_ids) for result in results]
            with_turn(contents, "user", "parts", parts)
        elif role not in SYSTEM_ROLES:
            for message in run:
                parts = [_part(block) for block in message.blocks()]
                for call in calls_in(message):
                    positions[call.id] = len(positions)
                    calls[call.id] = call
                    parts.append(_call(call, with_ids))
                contents.append({"role": "model" if role == "assistant" else "user", "parts": parts})
    system = [{"text": message.text} for message in messages if message.role in SYSTEM_ROLES and message.text]
    return {"contents": contents} | ({"systemInstruction": {"parts": system}} if system else {})


def _call(call: ToolCall, with_id: bool) -> Document:
    function_call = {"name": call.name, "args": call.arguments}
    if with_id:
        function_call["id"] = call.id
    return {"functionCall": function_call, "thoughtSignature": call.signature or _UNSIGNED}


def _result(call: ToolCall, text: str, with_id: bool) -> Document:
    response = {"name": call.name, "response": {"output": text}}
    if with_id:
        response["id"] = call.id
    return {"functionResponse": response}


def _part(block: Document) -> Document:
    if (url := text_at(block, "image_url", "url")) is None:
        return {"text": block["text"]}
    if inline := inline_image(url):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    return {"fileData": {"fileUri": url, "mimeType": mimetypes.guess_type(url.partition("?")[0])[0] or "image/jpeg"}}


def _with_roles(spans: Sequence[Span]) -> list[list[tuple[str, str, bool]]]:
    """Each piece with the role of its message, and whether it opens that."""
    role = ""

    def spelt_out(piece: Piece) -> tuple[str, str, bool]:
        nonlocal role
        role = piece.role or role
        return role, piece.text, piece.role is not None

    return [list(map(spelt_out, span)) for span in spans]


async def listing(http: HttpClient, path: str, field: str) -> AsyncIterator[Any]:
    page_token = None
    for _ in range(MOST_PAGES):
        page = await http.get(path, pageSize=100, pageToken=page_token)
        if "error" in page or not isinstance(page.get(field, []), list):  # An empty listing has no field at all.
            raise TransientError("The provider's listing was unreadable.")
        for listed in list_at(page, field):
            yield listed
        if not (page_token := text_at(page, "nextPageToken")):
            return
    raise TransientError("The provider's listing had no end.")
