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
from ....engine.hosted.pricing import ImplicitCaching, Route
from ....engine.hosted.protocol import BatchState, Coverage, HostedCall
from ....engine.reply import Reply, replace_reply
from ....engine.request import EMBEDDINGS, Request
from ..client import Upload, encode
from ..documents import Document, at, count_at, list_at, text_at, time_at, without
from ..listings import by_cursor, by_last_id, id_at, paged
from ..model_facts import ModelFacts
from ..prices import tokens_cost_usd
from ..provider import Provider
from ..settings import plain_settings
from ..unlabelled_batches import UnlabelledBatches
from .caching import (
    PROMPT_CACHE,
    add_openai_breakpoints,
    anthropic_mark,
    makers_routes,
    replace_with_blocks,
    with_breakpoints,
)
from .chat_completions import ERRORS, OPEN_MODEL_SETTINGS, ChatCompletions, effort_for, same_names
from .chat_replies import stated_usd
from .openai_batches import ENDED_STATUSES, back_to_start_of, outcome_of_line

_ALIBABA_MODELS = r"qwen/qwen(3-max|-plus|3\.6-plus|3-coder-(plus|flash))"
"""Alibaba serves these models, and caches only up to a mark like Anthropic's."""
_ALIBABA_CACHING = ImplicitCaching(min_tokens=1024, lifetime_seconds=300, write_factor=1.25, settle_seconds=1)
_BATCH_PREFERENCES = ("only", "allow_fallbacks")
"""The choices of host that a batch takes. They count only at its top level, and are ignored in a line."""
_DEFAULT_PREFERENCES = {"zdr": False, "data_collection": "allow", "enforce_distillable_text": False}


class OpenRouter(ChatCompletions):
    """Chat Completions with each maker's cache marks, sent only to hosts that take the whole body."""

    @property
    def _is_at_alibaba(self) -> bool:
        return re.match(_ALIBABA_MODELS, self.model) is not None

    def with_facts(self, facts: ModelFacts) -> Provider:
        routes = makers_routes(facts)
        if self._is_at_alibaba:
            routes = {Route.LIVE: _ALIBABA_CACHING, Route.FLEX: _ALIBABA_CACHING, Route.BATCH: None}
        description_path = f"/models/{quote(self.model, safe='/:')}/endpoints"
        return replace(self, facts=facts, routes=routes, description_path=description_path)

    def settings_ruled_out(self, description: Any) -> Collection[str]:
        """Return what none of the model's hosts takes. A body that had it would find no host."""
        taken = []
        for host in list_at(description, "data", "endpoints"):
            taken += list_at(host, "supported_parameters")
        if not taken:
            return ()

        ruled_out = [name for name in plain_settings() if name not in taken]
        if "reasoning" not in taken:
            ruled_out += ["reasoning=none", "reasoning=minimal", "reasoning=low"]
        return ruled_out

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        body = super().body(call, dropped)
        if call.route is Route.BATCH:
            body.pop("session_id", None)
        else:
            # By default, a setting that the host lacks is ignored, and a prompt too long for it may be shortened.
            body["provider"] = {"require_parameters": True}
            body["plugins"] = [{"id": "context-compression", "enabled": False}]

        needs_breakpoints = self.facts.needs_breakpoints or self._is_at_alibaba
        if not needs_breakpoints or call.request.endpoint or PROMPT_CACHE in dropped:
            return body
        if self.facts.maker == "openai":
            add_openai_breakpoints(body, call)
        else:
            replace_with_blocks(body["messages"], with_breakpoints(call, anthropic_mark(call)))
        return body

    def reasoning_level(self, word: str) -> dict[str, Document]:
        effort = effort_for(word)
        return {f"reasoning={effort}": {"reasoning": {"effort": effort}}}


class OpenRouterBatches(UnlabelledBatches):
    """OpenRouter's batches, whose cost is stated only for the whole."""

    max_requests = 5_000  # An account may have a lower cap, which a 413 then shows.
    max_bytes = 199_000_000
    batches_path = "/batches"
    endpoints = (EMBEDDINGS,)

    def obstacle(self, request: Request, fields: Mapping[str, Any]) -> str | None:
        lost = _preferences_lost_in_a_batch(fields)
        if lost:
            reason = f"OpenRouter's batches do not honour provider.{lost[0]}, and may keep their data for 30 days."
            if self._remote.route is Route.BATCH:  # It comes from --extra-body, so every row has it.
                raise UsageError(f"{reason} Use another --route.")
            return reason
        if _has_inline_image(request):
            return "OpenRouter's batches take an image only by its web address."
        return super().obstacle(request, fields)

    def group(self, fields: Mapping[str, Any]) -> str:
        """Group the requests to one of Google's models by their response format, since a batch can have only one."""
        response_format = fields.get("response_format")
        if response_format is None or not self._model.startswith("google/"):
            return ""
        return hashlib.sha256(encode(response_format)).hexdigest()

    def _line_body(self, body: Document) -> Document:
        return without(body, "provider")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        head: Document = {"endpoint": f"/v1{self._remote.provider.path_of(batch.endpoint)}", "model": self._model}
        preferences = _preferences_in(self._remote.settings.extra_body)
        batch_preferences = {name: preferences[name] for name in _BATCH_PREFERENCES if name in preferences}
        if batch_preferences:
            head["provider"] = batch_preferences

        head["requests"] = []  # OpenRouter reads the body as a stream, so the requests must come last.
        body = Upload(lines, before=encode(head).removesuffix(b"]}"), after=b"]}", as_array=True)
        record = await self._post_creation(self.batches_path, body)
        return id_at(record, "id")

    async def check(self, batch: Batch) -> BatchState:
        record = await self._summary(batch)
        status = id_at(record, "status")
        succeeded = count_at(record, "request_counts", "completed") or 0
        done = succeeded + (count_at(record, "request_counts", "failed") or 0)
        if status not in ENDED_STATUSES:
            return BatchState(done)

        # Most hosts behind it bill the finished part of a batch that was cut short, and return none of that.
        ended_at = time_at(record, "finalized_at") or time.time()
        cost_usd = stated_usd(at(record, "usage"))
        state = BatchState(done, ended_at, succeeded, cost_usd=cost_usd, coverage=Coverage.UNKNOWN)
        if status == "completed":
            return replace(state, outputs=[batch.name], coverage=Coverage.EVERY)
        if status == "failed":
            return self._rejected(batch, at(record, "error"), state)
        if done:
            return replace(state, outputs=[batch.name])
        return state

    async def _summary(self, batch: Batch) -> Any:
        """Return the batch's record, from the listing if possible, since its own document holds all its results."""
        async for listed in paged(self._http, self.batches_path, "data", back_to_start_of(batch), limit=100):
            if at(listed, "id") == batch.remote_id:
                return listed
        return await self._http.get(f"{self.batches_path}/{batch.remote_id}")

    async def collect(self, batch: Batch, state: BatchState) -> AsyncIterator[tuple[str, Reply | FanshotError]]:
        costs_usd = await self._costs_usd(batch, state)
        async for key, result in super().collect(batch, state):
            if isinstance(result, Reply) and key in costs_usd:
                result = replace_reply(result, cost_usd=costs_usd[key])
            yield key, result

    async def _costs_usd(self, batch: Batch, state: BatchState) -> dict[str, float]:
        """Read the results once to share the batch's cost among its replies. If any is missing, none gets a share."""
        weights = {}
        async for key, result in super().collect(batch, state):
            if isinstance(result, Reply):
                weights[key] = self._weight(result)

        total_weight = sum(weights.values())
        if state.cost_usd is None or len(weights) != state.succeeded or not total_weight:
            return {}
        return {key: state.cost_usd * weight / total_weight for key, weight in weights.items()}

    def _weight(self, reply: Reply) -> float:
        """Return the reply's cost at the listed prices, or its tokens if there are no prices."""
        prompt_tokens = reply.prompt_tokens or 0
        rates = self._remote.prices.rates(Route.BATCH, prompt_tokens)
        if rates:
            return tokens_cost_usd(reply, rates)
        return prompt_tokens + (reply.output_tokens or 0)

    def _result_lines(self, output: str) -> AsyncGenerator[Any]:
        path = f"{self.batches_path}/{output}/results"
        return paged(self._http, path, "data", by_cursor("cursor", "next_cursor"), limit=250)

    def _outcome_of(self, line: Any) -> Any:
        return outcome_of_line(line)

    def _newest_first(self) -> AsyncIterator[Any]:
        return paged(self._http, self.batches_path, "data", by_last_id("after"), limit=100)

    def _request_count(self, listed: Any) -> int | None:
        is_cut_short = self._has_ended(listed) and at(listed, "status") != "completed"
        if is_cut_short and not count_at(listed, "request_counts", "completed"):
            return 0
        return count_at(listed, "request_counts", "total") or None

    def _has_ended(self, listed: Any) -> bool:
        return at(listed, "status") in ENDED_STATUSES


def _has_inline_image(request: Request) -> bool:
    for message in request.messages:
        for _, image in message.extras.get("images", ()):
            if (text_at(image, "url") or "").startswith("data:"):
                return True
    return False


def _preferences_in(fields: Mapping[str, Any]) -> Document:
    """Return the user's choices of host, less those that are at their default."""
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
    droppable_fields={PROMPT_CACHE: "prompt_cache|cache_control|session_id"},
    group_field="session_id",
    sampling_fields=same_names(*OPEN_MODEL_SETTINGS),
    unlimited_top_k=0,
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
