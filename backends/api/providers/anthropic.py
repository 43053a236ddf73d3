"""`anthropic:`, with its Messages and Message Batches APIs."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from dataclasses import replace
from typing import Any, BinaryIO
from urllib.parse import quote

from ....engine.hosted.batch_store import Batch
from ....engine.hosted.faults import TransientError
from ....engine.hosted.pricing import Route
from ....engine.hosted.protocol import BatchState, HostedCall
from ....engine.message import SYSTEM_ROLES, Message
from ....engine.reply import Reply
from ....engine.request import Request
from ..client import Upload
from ..documents import Document, as_paragraphs, at, concatenated, count_at, json_list, of_type, text_at, time_at
from ..errors import ErrorPatterns, ErrorResponse, error_in
from ..listings import by_last_id, id_at, paged
from ..model_facts import ModelFacts
from ..provider import Provider
from ..rate_limits import header_names_like
from ..reply_format import ReplyFormat, format_instruction, schema_or_instruction
from ..schema_parts import with_description
from ..strict_schemas import for_claude
from ..tools import functions_in
from ..turns import ToolCall, append_turn, calls_in, content_blocks, inline_image, with_call_ids
from ..unlabelled_batches import UnlabelledBatches
from .caching import Content, anthropic_mark, batch_caching, live_caching, with_breakpoints

FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "refusal": "content_filter",
    "tool_use": "tool_calls",
}
CALL_ID_PATTERN = "[a-zA-Z0-9_-]{1,64}"

_REQUEST_ENDINGS = ("succeeded", "errored", "canceled", "expired")
_ERROR_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}
"""An error in a batch has only a type. These are the statuses that a live call would have had."""


class Anthropic(Provider):
    """The wire format of the Messages API."""

    wire_format = "anthropic"

    def with_facts(self, facts: ModelFacts) -> Provider:
        return replace(self, facts=facts, routes={Route.LIVE: live_caching(facts), Route.BATCH: batch_caching(facts)})

    def headers(self, key: str) -> dict[str, str]:
        return super().headers(key) | {"anthropic-version": "2023-06-01"}

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        turns = with_call_ids(call.request.messages, self.call_id_pattern)
        contents = with_breakpoints(call, anthropic_mark(call))
        system: list[Document] = []
        messages: list[Document] = []
        for message, content in zip(turns, contents, strict=True):
            if message.role in SYSTEM_ROLES:
                system += _system_blocks(message, content)
            elif message.role == "tool":
                result = {"type": "tool_result", "tool_use_id": message.extras["tool_call_id"], "content": content}
                append_turn(messages, "user", "content", [result])
            elif message.extras_json:
                messages.append({"role": message.role, "content": _blocks_with_extras(message)})
            else:
                messages.append({"role": message.role, "content": content})

        instruction = format_instruction(call.request, self.conversion)
        if instruction:
            system.append({"type": "text", "text": instruction})

        body = {"model": self.model, "max_tokens": call.max_tokens, "messages": messages}
        if system:
            body["system"] = system
        return body

    def reasoning_level(self, word: str) -> dict[str, Document]:
        return claude_reasoning_level(word)

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        if name == "tools":
            return {"tools": functions_in(value, "input_schema")}
        if name in ("tool_choice", "parallel_tool_calls"):
            return {"tool_choice": _tool_choice(request)}
        return super().setting_fields(name, value, request)

    def schema_fields(self, reply_format: ReplyFormat) -> Document:
        schema = schema_or_instruction(reply_format, self.conversion)
        if isinstance(schema, str):  # `body` adds the instruction to the system prompt.
            return {}
        described = with_description(schema, reply_format.description)
        return {"output_config": {"format": {"type": "json_schema", "schema": described}}}

    def reply(self, document: Any) -> Reply:
        stop_reason = text_at(document, "stop_reason")
        blocks = at(document, "content")
        if stop_reason is None or not isinstance(blocks, list):
            raise TransientError("The provider's reply held no message.")

        usage = at(document, "usage")
        cached_tokens = count_at(usage, "cache_read_input_tokens") or 0
        written_tokens = count_at(usage, "cache_creation_input_tokens") or 0
        prompt_tokens = count_at(usage, "input_tokens")
        if prompt_tokens is not None:  # Anthropic's count leaves out what the cache read or wrote.
            prompt_tokens += cached_tokens + written_tokens

        refusal = None
        if stop_reason == "refusal":
            refusal = text_at(document, "stop_details", "explanation")

        return Reply(
            text=concatenated(of_type(blocks, "text"), "text"),
            reasoning=as_paragraphs(text_at(block, "thinking") for block in of_type(blocks, "thinking")),
            refusal=refusal,
            tool_calls=json_list(_tool_calls(blocks)),
            finish_reason=FINISH_REASONS.get(stop_reason, stop_reason),
            prompt_tokens=prompt_tokens,
            cached_tokens=cached_tokens,
            cache_write_tokens=written_tokens,
            output_tokens=count_at(usage, "output_tokens"),
            reasoning_tokens=count_at(usage, "output_tokens_details", "thinking_tokens"),
        )

    def rate_limited_tokens(self, prompt: int, cached: int, max_tokens: int, output: int) -> dict[str, int]:
        """Count neither what is read from the cache nor the unused part of the output limit."""
        uncached = prompt - cached
        return {"tokens": uncached + output, "input-tokens": uncached, "output-tokens": output}


def claude_reasoning_level(word: str) -> dict[str, Document]:
    """Return `Provider.reasoning_level` for Claude, whoever serves it."""
    if word in ("disabled", "between_tools"):
        return {f"thinking={word}": {"thinking": {"type": word}}}
    return {f"effort={word}": {"output_config": {"effort": word}}}


def _system_blocks(message: Message, content: Content) -> list[Document]:
    if not message.text.strip():  # A blank block is an error.
        return []
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content


def _blocks_with_extras(message: Message) -> list[Document]:
    """Return the blocks of a message that may have images or tool calls."""
    blocks = [_text_or_image(block) for block in content_blocks(message)]
    for call in calls_in(message):
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})
    return blocks


def _text_or_image(block: Document) -> Document:
    url = at(block, "image_url", "url")
    if url is None:
        return block
    image = inline_image(url)
    if image:
        return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _tool_choice(request: Request) -> Document:
    """Return Anthropic's `tool_choice`, which also says whether calls may be parallel."""
    given = request.json_setting("tool_choice") or "auto"
    choice: Document
    if given == "required":
        choice = {"type": "any"}
    elif isinstance(given, str):
        choice = {"type": given}
    else:
        choice = {"type": "tool", "name": given["function"]["name"]}

    if request.parallel_tool_calls is False and given != "none":
        choice["disable_parallel_tool_use"] = True
    return choice


def _tool_calls(blocks: list[Any]) -> list[Document]:
    """Return the calls in OpenAI's form. The uses and results of Anthropic's own tools stay as they are."""
    calls: list[Document] = []
    for block in blocks:
        block_type = text_at(block, "type") or ""
        if block_type == "tool_use":
            call = ToolCall(text_at(block, "id") or "", text_at(block, "name") or "", block.get("input"))
            calls.append(call.as_openai(position=len(calls)))
        elif block_type.endswith(("tool_use", "tool_result")):
            calls.append(block)
    return calls


class AnthropicBatches(UnlabelledBatches):
    """The Message Batches API."""

    max_requests = 100_000
    max_bytes = 255_000_000
    body_field = "params"
    batches_path = "/v1/messages/batches"

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str | None:
        await self._check_model(f"/v1/models/{quote(self._model, safe='')}")
        return await super().prepare(batch, lines)

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = Upload(lines, before=b'{"requests":[', after=b"]}", as_array=True)
        record = await self._http.post(self.batches_path, body)
        return id_at(record, "id")

    async def check(self, batch: Batch) -> BatchState:
        record = await self._http.get(f"{self.batches_path}/{batch.remote_id}")
        if id_at(record, "processing_status") != "ended":
            return BatchState(_count_requests(record, *_REQUEST_ENDINGS))
        ended_at = time_at(record, "ended_at") or time.time()
        succeeded = count_at(record, "request_counts", "succeeded")
        return BatchState(batch.requests, ended_at, succeeded, outputs=[batch.name])

    def _result_lines(self, output: str) -> AsyncGenerator[Any]:
        # The record's `results_url` is not used, since behind a proxy it names another origin.
        return self._http.lines(f"{self.batches_path}/{output}/results")

    def _outcome_of(self, line: Any) -> Any:
        ending = at(line, "result", "type")
        if ending in ("canceled", "expired"):
            return None
        if ending == "errored":
            error = error_in(at(line, "result", "error"))
            status = _ERROR_STATUSES.get(text_at(error, "type") or "", 500)
            return ErrorResponse(status, error)
        return at(line, "result", "message") or {}

    def _newest_first(self) -> AsyncIterator[Any]:
        return paged(self._http, self.batches_path, "data", by_last_id("after_id"), limit=1000)

    def _request_count(self, listed: Any) -> int:
        return _count_requests(listed, "processing", *_REQUEST_ENDINGS)

    def _has_ended(self, listed: Any) -> bool:
        return text_at(listed, "processing_status") == "ended"


def _count_requests(record: Any, *states: str) -> int:
    return sum(count_at(record, "request_counts", state) or 0 for state in states)


ANTHROPIC = Anthropic(
    name="anthropic",
    default_url="https://api.anthropic.com",
    url_variable="ANTHROPIC_BASE_URL",
    key_variables=("ANTHROPIC_API_KEY",),
    key_header="x-api-key",
    maker="anthropic",
    version_path="/v1",
    batches=AnthropicBatches,
    price_list="anthropic",
    unlisted_routes={Route.BATCH: ""},
    path="/v1/messages",
    system_comes_first=True,
    sampling_fields={
        **{name: name for name in ("temperature", "top_p", "top_k", "tools", "tool_choice")},
        "stop": "stop_sequences",
        "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
        "reasoning_effort": "output_config.effort",
    },
    host_fields=dict.fromkeys(["user", "safety_identifier"], "metadata.user_id"),
    call_id_pattern=CALL_ID_PATTERN,
    schema_conversion=for_claude,
    effort_words={"none": "disabled"},
    reserved_fields=("model", "messages", "system", "max_tokens", "stream", "speed", "cache_control"),
    reasoning_fields=("thinking",),
    errors=ErrorPatterns(no_credit="credit balance|enforced_spend_limit|usage limits|billing_error"),
    rate_limit_headers=header_names_like(
        "anthropic-ratelimit-{meter}-{figure}", "requests", "tokens", "input-tokens", "output-tokens"
    ),
)
