"""`anthropic:`, with its Messages and Message Batches APIs."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from dataclasses import replace
from typing import Any, BinaryIO
from urllib.parse import quote

from ....engine.hosted.batch_store import Batch
from ....engine.hosted.faults import TransientError
from ....engine.hosted.pricing import Route
from ....engine.hosted.provider import BatchState, HostedCall
from ....engine.message import SYSTEM_ROLES
from ....engine.request import Reply, Request
from ..batches import id_at
from ..client import Upload
from ..documents import Document, at, count_at, joined, json_of, list_at, text_at, time_at
from ..errors import ErrorPatterns, ErrorResponse, error_in
from ..model_facts import ModelFacts
from ..provider import Provider
from ..rate_limits import header_names_like
from ..reply_format import ReplyFormat, format_instruction, schema_or_instruction
from ..strict_schemas import for_claude
from ..subschemas import with_description
from ..tools import breaks_a_strict_tool, functions_in
from ..turns import ToolCall, calls_in, content_blocks, inline_image, with_call_ids, with_turn
from ..unlabelled_batches import UnlabelledBatches
from .wire import anthropic_mark, makers_caching, with_breakpoints

FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "refusal": "content_filter",
    "tool_use": "tool_calls",
}
CALL_ID_PATTERN = "[a-zA-Z0-9_-]{1,64}"
_BATCHES = "/v1/messages/batches"
_ENDINGS = ("succeeded", "errored", "canceled", "expired")
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}


class Anthropic(Provider):
    def with_facts(self, facts: ModelFacts) -> Provider:
        live, batch = makers_caching(facts)
        return replace(self, facts=facts, routes={Route.LIVE: live, Route.BATCH: batch})

    def headers(self, key: str) -> dict[str, str]:
        return super().headers(key) | {"anthropic-version": "2023-06-01"}

    def reasoning_level(self, word: str) -> dict[str, Document]:
        return claude_reasoning(word)

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        if name == "tools":
            return {"tools": functions_in(value, "input_schema")}
        if name not in ("tool_choice", "parallel_tool_calls"):
            return super().setting_fields(name, value, request)
        given = request.json_setting("tool_choice") or "auto"
        choice: Document = (
            {"type": {"required": "any"}.get(given, given)}
            if isinstance(given, str)
            else {"type": "tool", "name": given["function"]["name"]}
        )
        is_one = request.parallel_tool_calls is False and given != "none"
        return {"tool_choice": choice | ({"disable_parallel_tool_use": True} if is_one else {})}

    def schema_fields(self, form: ReplyFormat) -> Document:
        schema = schema_or_instruction(form, self.conversion)
        if isinstance(schema, str):
            return {}
        described = with_description(schema, form.description)
        return {"output_config": {"format": {"type": "json_schema", "schema": described}}}

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        contents = with_breakpoints(call, anthropic_mark(call))
        system: list[Document] = []
        messages: list[Document] = []
        turns = with_call_ids(call.request.messages, self.call_id_pattern)
        for message, content in zip(turns, contents, strict=True):
            if message.role == "tool":
                result = {"type": "tool_result", "tool_use_id": message.extras["tool_call_id"], "content": content}
                with_turn(messages, "user", "content", [result])
            elif message.extras_json and message.role not in SYSTEM_ROLES:
                uses = [
                    {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in calls_in(message)
                ]
                messages.append({"role": message.role, "content": [*map(_block, content_blocks(message)), *uses]})
            elif message.role not in SYSTEM_ROLES:
                messages.append({"role": message.role, "content": content})
            elif message.text.strip():
                system += [{"type": "text", "text": content}] if isinstance(content, str) else content
        if instruction := format_instruction(call.request, self.conversion):
            system.append({"type": "text", "text": instruction})
        body = {"model": self.model, "max_tokens": call.max_tokens, "messages": messages}
        return body | ({"system": system} if system else {})

    def reply(self, document: Any) -> Reply:
        finish, usage = text_at(document, "stop_reason"), at(document, "usage")
        if finish is None or not isinstance(at(document, "content"), list):
            raise TransientError("The provider's reply held no message.")
        plain, read, written = (
            count_at(usage, f"{name}input_tokens") for name in ("", "cache_read_", "cache_creation_")
        )
        blocks = [(text_at(block, "type") or "", block) for block in list_at(document, "content")]
        uses = [block for kind, block in blocks if kind.endswith(("tool_use", "tool_result"))]
        return Reply(
            text="".join(text_at(block, "text") or "" for kind, block in blocks if kind == "text"),
            reasoning=joined(text_at(block, "thinking") for kind, block in blocks if kind == "thinking"),
            refusal=text_at(document, "stop_details", "explanation") if finish == "refusal" else None,
            tool_calls=json_of([_call(block, position) for position, block in enumerate(uses)]),
            finish_reason=FINISH_REASONS.get(finish, finish),
            prompt_tokens=None if plain is None else plain + (read or 0) + (written or 0),
            cached_tokens=read or 0,
            cache_write_tokens=written or 0,
            output_tokens=count_at(usage, "output_tokens"),
            reasoning_tokens=count_at(usage, "output_tokens_details", "thinking_tokens"),
        )

    def misread_in_format_2(self, request: Request, reply: Reply) -> bool:
        """It sent no tool's `strict`."""
        return breaks_a_strict_tool(request, reply)

    def rate_limited_tokens(self, prompt: int, cached: int, max_tokens: int, output: int) -> dict[str, int]:
        """Cache reads and an unused output allowance do not count."""
        return {"tokens": prompt - cached + output, "input-tokens": prompt - cached, "output-tokens": output}


def _block(part: Document) -> Document:
    if (url := at(part, "image_url", "url")) is None:
        return part
    if inline := inline_image(url):
        return {"type": "image", "source": {"type": "base64", "media_type": inline[0], "data": inline[1]}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _call(block: Document, position: int) -> Document:
    call = ToolCall(text_at(block, "id") or "", text_at(block, "name") or "", block.get("input"))
    return call.as_openai(position) if block["type"] == "tool_use" else block


def claude_reasoning(word: str) -> dict[str, Document]:
    if word in ("disabled", "between_tools"):
        return {f"thinking={word}": {"thinking": {"type": word}}}
    return {f"effort={word}": {"output_config": {"effort": word}}}


class AnthropicBatches(UnlabelledBatches):
    most_requests, most_bytes = 100_000, 255_000_000
    body_field, batches_path = "params", _BATCHES

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str | None:
        await self._check_model(f"/v1/models/{quote(self._backend.provider.model, safe='')}")
        return await super().prepare(batch, lines)

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        return id_at(await self._http.post(_BATCHES, Upload(lines, b'{"requests":[', b"]}", as_array=True)), "id")

    async def check(self, batch: Batch) -> BatchState:
        remote = await self._http.get(f"{_BATCHES}/{batch.remote_id}")
        if id_at(remote, "processing_status") != "ended":
            return BatchState(_count(remote, *_ENDINGS))
        succeeded = count_at(remote, "request_counts", "succeeded")
        return BatchState(batch.requests, time_at(remote, "ended_at") or time.time(), succeeded, [batch.name])

    def _unwrap(self, line: Any) -> Any:
        kind = at(line, "result", "type")
        if kind == "errored":
            error = error_in(at(line, "result", "error"))
            return ErrorResponse(_STATUSES.get(text_at(error, "type") or "", 500), error)
        return None if kind in ("canceled", "expired") else at(line, "result", "message") or {}

    def _lines(self, output: str) -> AsyncGenerator[Any]:
        """Not from `results_url`, which behind a proxy names another origin."""
        return self._http.lines(f"{_BATCHES}/{output}/results")

    def _newest_first(self) -> AsyncIterator[Any]:
        def further(page: Document) -> Document | None:
            return {"after_id": id_at(page["data"][-1], "id")} if page.get("has_more") else None

        return self._paged(_BATCHES, "data", further, limit=1000)

    def _size(self, listed: Any) -> int:
        return _count(listed, "processing", *_ENDINGS)

    def _has_ended(self, listed: Any) -> bool:
        return bool(at(listed, "processing_status") == "ended")


def _count(remote: Any, *kinds: str) -> int:
    return sum(count_at(remote, "request_counts", kind) or 0 for kind in kinds)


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
