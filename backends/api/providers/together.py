"""`together:`, which is Chat Completions with its own forms of log-probabilities and of batches."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from ....engine.errors import FanshotError
from ....engine.hosted.batch_store import Batch
from ....engine.hosted.pricing import Route
from ....engine.hosted.provider import BatchState, Coverage, HostedCall
from ..batches import filename, id_at
from ..documents import Document, amount_at, at, time_at
from ..model_facts import ModelFacts
from ..provider import Provider
from .chat_completions import ERRORS, OPEN_MODEL_SETTINGS, SPEAKERS, ChatCompletions, same_names
from .openai_batches import FileBatches
from .wire import TYPICAL_CACHING

_DISCOUNTED = "meta-llama/Llama-3.3-70B-Instruct-Turbo"
_SETTINGS = [name for name in OPEN_MODEL_SETTINGS if name != "parallel_tool_calls"]
_ENDED = ("COMPLETED", "FAILED", "EXPIRED", "CANCELLED")


class Together(ChatCompletions):
    def with_facts(self, facts: ModelFacts) -> Provider:
        """Other models have batches too, but at the live price."""
        return replace(self, facts=facts, discount=0.5 if self.model == _DISCOUNTED else 1)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        """Its SDK numbers the tool calls of a message."""
        body = super().body(call, dropped)
        for message in body.get("messages", ()):
            for index, tool_call in enumerate(message.get("tool_calls", ())):
                tool_call["index"] = index
        return body

    def reasoning_level(self, word: str) -> dict[str, Document]:
        return {"reasoning=off": {"reasoning": {"enabled": False}}} if word == "none" else super().reasoning_level(word)

    def scoring_fields(self, top_tokens: int) -> Document:
        return {"logprobs": top_tokens}


class TogetherBatches(FileBatches):
    """A batch has no name, and is found again by its input file."""

    most_requests, most_bytes = 50_000, 99_000_000
    endpoints = ()

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        """By the plain form. Its SDK's way leads to another origin."""
        return await self._upload("/files/upload", batch, lines, purpose="batch-api", file_name=filename(batch))

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = {"input_file_id": batch.receipt, "endpoint": self._endpoint(batch.endpoint)}
        return id_at(await self._http.post("/batches", body), "job", "id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        listing = await self._http.get_array("/batches") if batch.receipt else []
        return next((id_at(listed, "id") for listed in listing if at(listed, "input_file_id") == batch.receipt), None)

    async def check(self, batch: Batch) -> BatchState:
        """It gives no counts, so a request with no result line may have been billed, unless none ran."""
        remote = await self._remote(batch)
        status, done = id_at(remote, "status"), round(batch.requests * (amount_at(remote, "progress") or 0) / 100)
        if status not in _ENDED:
            return BatchState(done)
        ended_at, outputs = time_at(remote, "completed_at") or time.time(), self._result_files(remote)
        if status == "FAILED":
            return self._rejected(batch, at(remote, "error"), BatchState(done, ended_at, 0, outputs))
        if status == "COMPLETED":
            return BatchState(done, ended_at, None, outputs, coverage=Coverage.EVERY)
        return BatchState(done, ended_at, None if outputs else 0, outputs)

    async def _delete_result(self, file: str) -> None:
        """Together is reported to refuse this, so it is tried once, and a refusal is no fault."""
        with suppress(FanshotError):
            await self._http.json("DELETE", self._http.url(f"/files/{file}"))


TOGETHER = Together(
    name="together",
    default_url="https://api.together.ai/v1",
    url_variable="TOGETHER_BASE_URL",
    key_variables=("TOGETHER_API_KEY",),
    api_path="/v1",
    is_known=True,
    routes={Route.LIVE: TYPICAL_CACHING, Route.BATCH: None},
    batches=TogetherBatches,
    price_list="together",
    unlisted_routes={Route.BATCH: f"^{_DISCOUNTED}$"},
    sampling_fields=same_names(*_SETTINGS, "chat_template_kwargs"),
    message_fields=same_names("reasoning_content"),
    named_roles=(*SPEAKERS, "tool"),
    reasoning_fields=("reasoning", "reasoning_effort"),
    errors=replace(ERRORS, missing="model_not_available|model_not_found"),
    rate_limit_headers={},  # Their window is not documented.
)
