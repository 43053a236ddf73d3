"""`anthropic:`, with its Messages and Message Batches APIs."""

import json
import re
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, BinaryIO
from urllib.parse import quote

from ....engine.hosted.batch_store import Batch
from ....engine.hosted.faults import MissingError, TransientError, retrying
from ....engine.hosted.pricing import Caching, Route
from ....engine.hosted.provider import BatchState, HostedCall, UnprovedError
from ....engine.request import SYSTEM_ROLES, Reply, Request
from ..batches import CLOCK_SKEW_SECONDS, MOST_PAGES, ApiBatches, id_at
from ..client import Upload
from ..documents import Document, at, count_at, joined, json_of, list_at, text_at, time_at
from ..errors import ErrorPatterns, ErrorResponse, error_in
from ..provider import Provider
from .wire import with_breakpoints

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "refusal": "content_filter",
    "tool_use": "tool_calls",
}
_ALWAYS_REASONS = re.compile(r"fable|mythos|opus-(5[-.][5-9](?!\d)|[6-9])")
_MIN_TOKENS = {r"-5[-.]5": 512, r"haiku-4|opus-4-[5-7]": 4096, "": 1024}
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
    def for_model(self, model: str, url: str) -> Provider:
        least = next(tokens for pattern, tokens in _MIN_TOKENS.items() if re.search(pattern, model))
        live = Caching(least, lifetime_seconds=300, write_factor=1.25, settle_seconds=1)
        # Anthropic reports 30% to 98%, and the upper end for batches that are warmed as ours are.
        batch = Caching(least, lifetime_seconds=3600, write_factor=2, hit_rate=0.9, step_tokens=256)
        always_reasons = bool(_ALWAYS_REASONS.search(model))
        kinds = ["between_tools"] if re.search(r"sonnet-5[-.]5", model) else ["disabled", "between_tools"]
        off = {f"thinking={kind}": {"thinking": {"type": kind}} for kind in kinds}
        return replace(
            self,
            model=model,
            url=url,
            routes={Route.LIVE: live, Route.BATCH: batch},
            always_reasons=always_reasons,
            no_reasoning={} if always_reasons else off,
        )

    def headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key, "anthropic-version": "2023-06-01"}

    def sampling_fields_for(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        """A stop sequence must hold more than white space."""
        if all(map(str.strip, request.stop or ())):
            return self.sampling_fields
        return {name: path for name, path in self.sampling_fields.items() if name != "stop"}

    def schema_fields(self, schema: str) -> Document:
        return {"output_config": {"format": {"type": "json_schema", "schema": json.loads(schema)}}}

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        cache_control = {"type": "ephemeral", "ttl": "1h"} if call.route is Route.BATCH else {"type": "ephemeral"}
        contents = with_breakpoints(call, {"cache_control": cache_control})
        system: list[Document] = []
        messages: list[Document] = []
        for message, content in zip(call.request.messages, contents, strict=True):
            if message.role not in SYSTEM_ROLES:
                messages.append({"role": message.role, "content": content})
            elif message.text.strip():
                system += [{"type": "text", "text": content}] if isinstance(content, str) else content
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
        return Reply(
            text="".join(text_at(block, "text") or "" for kind, block in blocks if kind == "text"),
            reasoning=joined(text_at(block, "thinking") for kind, block in blocks if kind == "thinking"),
            refusal=text_at(document, "stop_details", "explanation") if finish == "refusal" else None,
            tool_calls=json_of([block for kind, block in blocks if kind.endswith(("tool_use", "tool_result"))]),
            finish_reason=_FINISH_REASONS.get(finish, finish),
            prompt_tokens=None if plain is None else plain + (read or 0) + (written or 0),
            cached_tokens=read or 0,
            cache_write_tokens=written or 0,
            output_tokens=count_at(usage, "output_tokens"),
            reasoning_tokens=count_at(usage, "output_tokens_details", "thinking_tokens"),
        )

    def rate_limited_tokens(self, prompt: int, cached: int, max_tokens: int, output: int) -> dict[str, int]:
        """Cache reads and an unused output allowance do not count."""
        return {"tokens": prompt - cached + output, "input-tokens": prompt - cached, "output-tokens": output}


class AnthropicBatches(ApiBatches):
    """A batch has no name or metadata: only the ids in its results prove whose it is."""

    most_requests, most_bytes = 100_000, 255_000_000
    body_field = "params"

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str | None:
        """The receipt is the newest batch before ours: a search need go no further back."""
        await self._check_model(f"/v1/models/{quote(self._backend.provider.model, safe='')}")
        return text_at(await self._http.get(_BATCHES, limit=1), "data", 0, "id")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        return id_at(await self._http.post(_BATCHES, Upload(lines, b'{"requests":[', b"]}", as_array=True)), "id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        running = []
        for listed in await self._since(batch):
            name = id_at(listed, "id")
            if name in others or _count(listed, "processing", *_ENDINGS) != batch.requests:
                continue
            if at(listed, "processing_status") != "ended":
                running.append(name)
            elif await retrying()(self._is_ours, name, batch):
                return name
        if running:
            raise UnprovedError(f"Batch {running[0]} may be one whose creation went unanswered; its end will tell.")
        return None

    async def check(self, batch: Batch) -> BatchState:
        remote = await self._http.get(f"{_BATCHES}/{batch.remote_id}")
        if id_at(remote, "processing_status") != "ended":
            return BatchState(_count(remote, *_ENDINGS))
        succeeded = count_at(remote, "request_counts", "succeeded")
        return BatchState(batch.requests, time_at(remote, "ended_at") or time.time(), succeeded, [batch.name])

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"{_BATCHES}/{batch.remote_id}/cancel")

    async def clean(self, batch: Batch) -> None:
        if batch.remote_id:
            await self._http.delete(f"{_BATCHES}/{batch.remote_id}")

    def _unwrap(self, line: Any) -> Any:
        kind = at(line, "result", "type")
        if kind == "errored":
            error = error_in(at(line, "result", "error"))
            return ErrorResponse(_STATUSES.get(text_at(error, "type") or "", 500), error)
        return None if kind in ("canceled", "expired") else at(line, "result", "message") or {}

    def _lines(self, output: str) -> AsyncIterator[Any]:
        """Not from `results_url`, which behind a proxy names another origin."""
        return self._http.lines(f"{_BATCHES}/{output}/results")

    async def _since(self, batch: Batch) -> list[Any]:
        """The batches that are newer than this one's receipt, newest first."""
        found: list[Any] = []
        for _ in range(MOST_PAGES):
            page = await self._http.get(_BATCHES, limit=1000, after_id=id_at(found[-1], "id") if found else None)
            if not isinstance(page.get("data"), list):
                raise TransientError("The provider's listing was unreadable.")
            for listed in page["data"]:
                too_old = (time_at(listed, "created_at") or time.time()) < batch.begun_at - CLOCK_SKEW_SECONDS
                if too_old or id_at(listed, "id") == batch.receipt:
                    return found
                found.append(listed)
            if not page.get("has_more"):
                return found
        raise TransientError("The provider's listing had no end.")

    async def _is_ours(self, name: str, batch: Batch) -> bool:
        with suppress(MissingError):  # Its owner has deleted it.
            async with aclosing(self._http.lines(f"{_BATCHES}/{name}/results")) as lines:
                async for line in lines:
                    if line_id := text_at(line, "custom_id"):
                        return line_id.startswith(f"{batch.token}-")
            raise TransientError(f"The results of batch {name} were unreadable.")
        return False


def _count(remote: Any, *kinds: str) -> int:
    return sum(count_at(remote, "request_counts", kind) or 0 for kind in kinds)


ANTHROPIC = Anthropic(
    name="anthropic",
    default_url="https://api.anthropic.com",
    url_variable="ANTHROPIC_BASE_URL",
    key_variables=("ANTHROPIC_API_KEY",),
    version_path="/v1",
    batches=AnthropicBatches,
    price_list="anthropic",
    path="/v1/messages",
    system_comes_first=True,
    sampling_fields={"stop": "stop_sequences"},
    reserved_fields=("model", "messages", "system", "max_tokens", "stream", "speed", "cache_control"),
    reasoning_field="thinking",
    least_reasoning={"effort=low": {"output_config": {"effort": "low"}}},
    errors=ErrorPatterns(no_credit="credit balance|enforced_spend_limit|usage limits|billing_error"),
    rate_limit_header="anthropic-ratelimit-{meter}-{figure}",
)
