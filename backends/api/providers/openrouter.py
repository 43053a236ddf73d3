"""`openrouter:`, which passes Chat Completions on to the makers and to other hosts, and states each call's cost."""

import hashlib
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping
from dataclasses import replace
from typing import Any, BinaryIO
from urllib.parse import quote

from ....engine.errors import FanshotError, UsageError
from ....engine.hosted.batch_store import Batch
from ....engine.hosted.pricing import Caching, Route
from ....engine.hosted.provider import BatchState, Coverage, HostedCall
from ....engine.request import EMBEDDINGS, Reply, Request, replace_reply
from ..batches import cursor_at, id_at
from ..client import Upload, encode
from ..documents import Document, at, count_at, list_at, text_at, time_at, without
from ..model_facts import ModelFacts
from ..provider import Provider
from ..settings import plain_settings
from ..unlabelled_batches import UnlabelledBatches
from .chat_completions import ERRORS, OPEN_MODEL_SETTINGS, ChatCompletions, effort_for, same_names, stated_usd
from .openai_batches import after_last, unwrap_line
from .wire import OPENAI_MARK, anthropic_mark, makers_caching, with_breakpoints

_MARKED_AT_ALIBABA = r"qwen/qwen(3-max|-plus|3\.6-plus|3-coder-(plus|flash))"
_ALIBABA = Caching(min_tokens=1024, lifetime_seconds=300, write_factor=1.25, settle_seconds=1)
_ENDED = ("completed", "failed", "expired", "cancelled")
_BATCH_PREFERENCES = ("only", "allow_fallbacks")
"""The choices of host that a batch takes. They count only at its top level, and are ignored in a line."""
_DEFAULT_PREFERENCES = {"zdr": False, "data_collection": "allow", "enforce_distillable_text": False}


class OpenRouter(ChatCompletions):
    def with_facts(self, facts: ModelFacts) -> Provider:
        live, batch = (_ALIBABA, None) if re.match(_MARKED_AT_ALIBABA, self.model) else makers_caching(facts)
        return replace(
            self,
            facts=facts,
            routes={Route.LIVE: live, Route.FLEX: live, Route.BATCH: batch},
            description_path=f"/models/{quote(self.model, safe='/:')}/endpoints",
        )

    def lacking(self, description: Any) -> Collection[str]:
        """What none of the model's hosts takes. A body that had it would find no host."""
        hosts = list_at(description, "data", "endpoints")
        taken = [name for host in hosts for name in list_at(host, "supported_parameters")]
        levels = [] if "reasoning" in taken else [f"reasoning={word}" for word in ("none", "minimal", "low")]
        return [*(name for name in plain_settings() if name not in taken), *levels] if taken else ()

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        body = super().body(call, dropped)
        if call.route is Route.BATCH:
            body.pop("session_id", None)
        else:
            # By default, a setting that the host lacks is ignored, and a prompt too long for it may be shortened.
            body["provider"] = {"require_parameters": True}
            body["plugins"] = [{"id": "context-compression", "enabled": False}]
        if (
            call.request.endpoint
            or "prompt_cache" in dropped
            or not (self.facts.needs_breakpoints or self.routes[Route.LIVE] is _ALIBABA)
        ):
            return body
        if self.facts.maker == "openai":
            body["prompt_cache_options"] = {"mode": "explicit"}
            contents = with_breakpoints(call, OPENAI_MARK, excluded_roles=["assistant"])
        else:
            contents = with_breakpoints(call, anthropic_mark(call))
        for message, content in zip(body["messages"], contents, strict=True):
            if not isinstance(content, str) and isinstance(message["content"], str):
                message["content"] = content
        return body

    def reasoning_level(self, word: str) -> dict[str, Document]:
        return {f"reasoning={effort_for(word)}": {"reasoning": {"effort": effort_for(word)}}}


class OpenRouterBatches(UnlabelledBatches):
    most_requests, most_bytes = 5_000, 199_000_000  # An account may have a lower cap, which a 413 then shows.
    batches_path = "/batches"
    endpoints = (EMBEDDINGS,)

    def obstacle(self, request: Request, fields: Mapping[str, Any]) -> str | None:
        lost = _preferences_lost_in_a_batch(fields)
        if lost:
            reason = f"OpenRouter's batches do not honour provider.{lost[0]}, and may keep their data for 30 days."
            if self._backend.route is Route.BATCH:  # It comes from --extra-body, so every row has it.
                raise UsageError(f"{reason} Use another --route.")
            return reason
        for message in request.messages:
            for block in message.blocks() if message.extras_json else ():
                if (text_at(block, "image_url", "url") or "").startswith("data:"):
                    return "OpenRouter's batches take an image only by its web address."
        return super().obstacle(request, fields)

    def group(self, fields: Mapping[str, Any]) -> str:
        """A batch for one of Google's models has a single response format."""
        response_format = fields.get("response_format")
        if response_format is None or not self._backend.provider.model.startswith("google/"):
            return ""
        return hashlib.sha256(encode(response_format)).hexdigest()

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        """It reads the body as a stream, so the requests must come last."""
        provider = self._backend.provider
        head: Document = {"endpoint": f"/v1{provider.path_of(batch.endpoint)}", "model": provider.model}
        preferences = _preferences_in(self._backend.settings.extra)
        pinned = {name: preferences[name] for name in _BATCH_PREFERENCES if name in preferences}
        if pinned:
            head["provider"] = pinned
        before = encode(head | {"requests": []})
        return id_at(await self._create("/batches", Upload(lines, before[:-2], b"]}", as_array=True)), "id")

    async def check(self, batch: Batch) -> BatchState:
        remote = await self._summary(batch)
        status, succeeded = id_at(remote, "status"), count_at(remote, "request_counts", "completed")
        done = (succeeded or 0) + (count_at(remote, "request_counts", "failed") or 0)
        if status not in _ENDED:
            return BatchState(done)
        has_results = status == "completed" or (done and status != "failed")
        ended_at, cost_usd = time_at(remote, "finalized_at") or time.time(), stated_usd(at(remote, "usage"))
        outputs = [batch.name] if has_results else []
        # Most hosts behind it bill the finished part of a batch that was cut short, and return none of that.
        coverage = Coverage.EVERY if status == "completed" else Coverage.UNKNOWN
        state = BatchState(done, ended_at, succeeded or 0, outputs, cost_usd=cost_usd, coverage=coverage)
        if status == "failed":
            return self._rejected(batch, at(remote, "error"), state)
        return state

    async def collect(self, batch: Batch, state: BatchState) -> AsyncIterator[tuple[str, Reply | FanshotError]]:
        """The cost is stated only for the whole, so a first reading finds each reply's share of it."""
        results = super().collect
        weights = {key: self._weight(each) async for key, each in results(batch, state) if isinstance(each, Reply)}
        total = sum(weights.values()) if len(weights) == state.succeeded else 0
        async for key, result in results(batch, state):
            if isinstance(result, Reply) and total and key in weights and state.cost_usd is not None:
                result = replace_reply(result, cost_usd=state.cost_usd * weights[key] / total)
            yield key, result

    async def _summary(self, batch: Batch) -> Any:
        """From the listing if it is there, since a batch's own document holds all its results."""
        async for listed in self._paged("/batches", "data", lambda page: after_last(page, batch), limit=100):
            if at(listed, "id") == batch.remote_id:
                return listed
        return await self._http.get(f"/batches/{batch.remote_id}")

    def _weight(self, reply: Reply) -> float:
        prompt, output = reply.prompt_tokens or 0, reply.output_tokens or 0
        if rates := self._backend.rates(Route.BATCH, prompt):
            return rates.cost_usd(
                prompt, output, cached=reply.cached_tokens or 0, written=reply.cache_write_tokens or 0
            )
        return prompt + output

    def _line_body(self, body: Document) -> Document:
        return without(body, "provider")

    def _unwrap(self, line: Any) -> Any:
        return unwrap_line(line)

    def _lines(self, output: str) -> AsyncGenerator[Any]:
        return self._paged(f"/batches/{output}/results", "data", cursor_at("cursor", "next_cursor"), limit=250)

    def _newest_first(self) -> AsyncIterator[Any]:
        def further(page: Document) -> Document | None:
            return {"after": id_at(page["data"][-1], "id")} if page.get("has_more") else None

        return self._paged("/batches", "data", further, limit=100)

    def _size(self, listed: Any) -> int | None:
        is_cut_short = self._has_ended(listed) and at(listed, "status") != "completed"
        if is_cut_short and not count_at(listed, "request_counts", "completed"):
            return 0
        return count_at(listed, "request_counts", "total") or None

    def _has_ended(self, listed: Any) -> bool:
        return at(listed, "status") in _ENDED


def _preferences_in(fields: Mapping[str, Any]) -> Document:
    """The user's choices of host, less those that are at their default."""
    given = fields.get("provider")
    if not isinstance(given, dict):
        return {}
    return {name: value for name, value in given.items() if value not in (None, _DEFAULT_PREFERENCES.get(name))}


def _preferences_lost_in_a_batch(fields: Mapping[str, Any]) -> list[str]:
    return [name for name in _preferences_in(fields) if name not in (*_BATCH_PREFERENCES, "require_parameters")]


OPENROUTER = OpenRouter(
    name="openrouter",
    default_url="https://openrouter.ai/api/v1",
    url_variable="OPENROUTER_BASE_URL",
    key_variables=("OPENROUTER_API_KEY",),
    is_known=True,
    batches=OpenRouterBatches,
    price_list="openrouter",
    batch_suffix=":batch",
    fallbacks={"prompt_cache": "prompt_cache|cache_control|session_id"},
    group_field="session_id",
    sampling_fields=same_names(*OPEN_MODEL_SETTINGS),
    message_fields={"detail": "detail", "reasoning_content": "reasoning"},
    host_fields=same_names("user", "metadata"),
    reasoning_fields=("reasoning", "reasoning_effort"),
    errors=replace(
        ERRORS,
        missing="not a valid model ID",
        rejection="handle the requested parameters|Filter by Parameters",
        throttled="in_flight_budget_exhausted",
    ),
    rate_limit_headers={},
)
