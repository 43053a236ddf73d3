"""`together:`, which is Chat Completions with its own forms of log-probabilities and of batches."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from ....engine.errors import FanshotError
from ....engine.hosted.batch_store import Batch
from ....engine.hosted.pricing import Route
from ....engine.hosted.protocol import BatchState, Coverage, HostedCall
from ..batches import filename
from ..documents import Document, amount_at, at, time_at
from ..listings import id_at
from ..model_facts import ModelFacts
from ..provider import Provider
from .caching import TYPICAL_CACHING
from .chat_completions import ERRORS, OPEN_MODEL_SETTINGS, SPEAKER_ROLES, ChatCompletions, same_names
from .openai_batches import FileBatches

_DISCOUNTED_MODEL = "meta-llama/Llama-3.3-70B-Instruct-Turbo"
"""Other models have batches too, but at the live price."""
_SETTINGS = [name for name in OPEN_MODEL_SETTINGS if name != "parallel_tool_calls"]
_ENDED_STATUSES = ("COMPLETED", "FAILED", "EXPIRED", "CANCELLED")


class Together(ChatCompletions):
    """Chat Completions as Together's SDK writes it."""

    def with_facts(self, facts: ModelFacts) -> Provider:
        discount = 1.0
        if self.model == _DISCOUNTED_MODEL:
            discount = 0.5
        return replace(self, facts=facts, discount=discount)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        body = super().body(call, dropped)
        for message in body.get("messages", ()):
            for index, tool_call in enumerate(message.get("tool_calls", ())):
                tool_call["index"] = index
        return body

    def reasoning_level(self, word: str) -> dict[str, Document]:
        if word == "none":
            return {"reasoning=off": {"reasoning": {"enabled": False}}}
        return super().reasoning_level(word)

    def scoring_fields(self, top_tokens: int) -> Document:
        return {"logprobs": top_tokens}


class TogetherBatches(FileBatches):
    """Together's batches. One has no name, and is found again by its input file."""

    max_requests = 50_000
    max_bytes = 99_000_000
    endpoints = ()

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        """Upload the file as a plain form. The way that Together's SDK takes leads to another origin."""
        return await self._upload_file("/files/upload", batch, lines, purpose="batch-api", file_name=filename(batch))

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = {"input_file_id": batch.receipt, "endpoint": self._endpoint_url(batch.endpoint)}
        created = await self._http.post(self.batches_path, body)
        return id_at(created, "job", "id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        if not batch.receipt:
            return None
        for listed in await self._http.get_array(self.batches_path):
            if at(listed, "input_file_id") == batch.receipt:
                return id_at(listed, "id")
        return None

    async def check(self, batch: Batch) -> BatchState:
        """Read the batch's state. It has no counts, so a request with no result may be billed, unless none ran."""
        record = await self._fetch(batch)
        status = id_at(record, "status")
        percent_done = amount_at(record, "progress") or 0
        done = round(batch.requests * percent_done / 100)
        if status not in _ENDED_STATUSES:
            return BatchState(done)

        ended_at = time_at(record, "completed_at") or time.time()
        outputs = self._result_files(record)
        state = BatchState(done, ended_at, succeeded=None, outputs=outputs)
        if status == "COMPLETED":
            return replace(state, coverage=Coverage.EVERY)
        if status == "FAILED":
            return self._rejected(batch, at(record, "error"), replace(state, succeeded=0))
        if not outputs:
            return replace(state, succeeded=0)
        return state

    async def _delete_result(self, file_id: str) -> None:
        """Try once to delete the file. Together is reported to refuse that, so a refusal is no fault."""
        with suppress(FanshotError):
            await self._http.json("DELETE", self._http.url(f"/files/{file_id}"))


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
    unlisted_routes={Route.BATCH: f"^{_DISCOUNTED_MODEL}$"},
    sampling_fields=same_names(*_SETTINGS, "chat_template_kwargs"),
    message_fields=same_names("reasoning_content"),
    named_roles=(*SPEAKER_ROLES, "tool"),
    reasoning_fields=("reasoning", "reasoning_effort"),
    errors=replace(ERRORS, missing="model_not_available|model_not_found"),
    rate_limit_headers={},  # Their window is not documented.
)
