"""`gemini:`, with generateContent and its batch mode. Its cache is implicit, and needs no cache breakpoints."""

import json
import re
import time
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from typing import Any, BinaryIO
from urllib.parse import quote

from ....engine.errors import FatalError
from ....engine.hosted.batch_store import Batch
from ....engine.hosted.faults import TransientError
from ....engine.hosted.pricing import Caching, Route
from ....engine.hosted.provider import BatchState, HostedCall
from ....engine.parsing.answers import FILTERED
from ....engine.request import SYSTEM_ROLES, Reply
from ..batches import MOST_PAGES, ApiBatches, id_at
from ..client import Upload
from ..documents import Document, at, count_at, joined, json_of, list_at, text_at, time_at
from ..errors import ErrorPatterns, ErrorResponse, RejectedError
from ..provider import Provider
from .wire import TOP_TOKENS, token_logprobs, top_tokens

_TOOL_PARTS = ("functionCall", "executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_FINISH_REASONS = {"STOP": "stop", "MAX_TOKENS": "length"}
_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_STATUSES = {3: 400, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 16: 401}
"""Errors in a batch carry gRPC's codes."""


def _version(model: str) -> float:
    """A Gemini with no number, such as an alias, counts as 3, and another family as 0."""
    if number := re.match(r"gemini-(\d+(\.\d+)?)", model):
        return float(number[1])
    return 3 if model.startswith("gemini") else 0


def _thinking(field: str, value: str | int) -> dict[str, Document]:
    spelt = value.upper() if isinstance(value, str) else value
    return {f"{field}={value}": {"generationConfig": {"thinkingConfig": {field: spelt}}}}


class Gemini(Provider):
    def for_model(self, model: str, url: str) -> Provider:
        model = model.removeprefix("models/")
        version = _version(model)
        live = Caching(min_tokens=4096 if version >= 3 else 2048, lifetime_seconds=180, settle_seconds=1)
        provider = replace(
            self,
            model=model,
            url=url,
            path=f"/v1beta/models/{quote(model, safe='')}:generateContent",
            routes={Route.LIVE: live, Route.FLEX: live, Route.BATCH: replace(live, hit_rate=0.3, warmups=0)},
        )
        if version < 2.5:
            return provider
        field, off, least = ("thinkingLevel", "minimal", "low") if version >= 3 else ("thinkingBudget", 0, 128)
        always_reasons = version >= 3.7 or "-pro" in model
        return replace(
            provider,
            always_reasons=always_reasons,
            no_reasoning={} if always_reasons else _thinking(field, off),
            least_reasoning=_thinking(field, least),
        )

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def schema_fields(self, schema: str) -> Document:
        return {"generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": json.loads(schema)}}

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        messages = call.request.messages
        body: Document = {
            "contents": [
                {"role": "model" if message.role == "assistant" else "user", "parts": [{"text": message.text}]}
                for message in messages
                if message.role not in SYSTEM_ROLES
            ],
            "generationConfig": {"maxOutputTokens": call.max_tokens},
        }
        if system := [{"text": message.text} for message in messages if message.role in SYSTEM_ROLES]:
            body["systemInstruction"] = {"parts": system}
        return body | ({"serviceTier": "flex"} if call.route is Route.FLEX else {})

    def reply(self, document: Any) -> Reply:
        """Counts of zero are left out on the wire, and so is the content of an empty answer."""
        candidate, usage = at(document, "candidates", 0), at(document, "usageMetadata")
        finish = "SAFETY" if text_at(document, "promptFeedback", "blockReason") else text_at(candidate, "finishReason")
        if finish is None:
            raise TransientError("The provider's reply held no candidate.")
        parts, tier = list_at(candidate, "content", "parts"), text_at(usage, "serviceTier")
        text = "".join(text_at(part, "text") or "" for part in parts if not at(part, "thought"))
        prompt, shown = count_at(usage, "promptTokenCount"), count_at(usage, "candidatesTokenCount")
        if prompt:
            prompt += count_at(usage, "toolUsePromptTokenCount") or 0
        thoughts, total = count_at(usage, "thoughtsTokenCount") or 0, count_at(usage, "totalTokenCount") or 0
        output = max((shown or 0) + thoughts, total - (prompt or total))
        chosen, steps = (list_at(candidate, "logprobsResult", name) for name in ("chosenCandidates", "topCandidates"))
        rivals, finish = [list_at(step, "candidates") for step in steps], _FINISH_REASONS.get(finish, finish.lower())
        finish = "content_filter" if FILTERED.search(finish) else finish
        why = text_at(candidate, "finishMessage") or text_at(document, "promptFeedback", "blockReasonMessage")
        return Reply(
            text=text,
            finish_reason=finish,
            prompt_tokens=prompt,
            cached_tokens=count_at(usage, "cachedContentTokenCount") or 0,
            output_tokens=None if text and shown is None and output == thoughts else output,
            reasoning_tokens=thoughts,
            route=(Route.FLEX if "flex" in tier.lower() else Route.LIVE).value if tier else None,
            reasoning=joined(text_at(part, "text") for part in parts if at(part, "thought")),
            refusal=why if finish == "content_filter" else None,
            tool_calls=json_of([{kind: part[kind]} for part in parts for kind in _TOOL_PARTS if at(part, kind)]),
            top_logprobs=top_tokens(list_at(rivals, 0), "logProbability", omitted=0),
            token_logprobs=token_logprobs(chosen, rivals, "logProbability", omitted=0),
        )


class GeminiBatches(ApiBatches):
    """A batch runs from an uploaded file. Both are found again by their display name."""

    # A file may hold 2 GB, but an upload that breaks begins again, and a batch that expires gives nothing.
    most_requests, most_bytes = 100_000, 200_000_000
    id_field, body_field = "key", "request"

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        await self._check_model(self._model_path)
        upload, http = Upload(lines), self._http
        starting = {
            "x-goog-upload-protocol": "resumable",
            "x-goog-upload-command": "start",
            "x-goog-upload-header-content-length": str(upload.size),
            "x-goog-upload-header-content-type": "application/jsonl",
        }
        file = {"file": {"displayName": _display_name(batch)}}
        async with http.call("POST", http.url("/upload/v1beta/files"), file, headers=starting) as response:
            address = response.headers.get("x-goog-upload-url")
        if not address:
            raise TransientError("The provider gave no address to upload to.")
        sending = {"x-goog-upload-command": "upload, finalize", "x-goog-upload-offset": "0"}
        return id_at(await http.json("POST", http.on_origin(address), upload, headers=sending), "file", "name")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = {"batch": {"displayName": _display_name(batch), "inputConfig": {"fileName": batch.receipt}}}
        return id_at(await self._http.post(f"{self._model_path}:batchGenerateContent", body), "name")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in self._listing("batches", "operations"):
            if at(listed, "metadata", "displayName") == _display_name(batch):
                return id_at(listed, "name")
        return None

    async def check(self, batch: Batch) -> BatchState:
        remote = await self._http.get(f"/v1beta/{batch.remote_id}")
        state = re.sub("^(BATCH|JOB)_STATE_", "", id_at(remote, "metadata", "state"))
        counts = at(remote, "metadata", "batchStats")
        succeeded = (count_at(counts, "successfulRequestCount") or 0) if counts else None
        done = (succeeded or 0) + (count_at(counts, "failedRequestCount") or 0)
        if state not in _ENDED:
            return BatchState(done)
        failure = FatalError(
            f"Batch {batch.name} failed. {self._backend.explain(_error_response(at(remote, 'error')))}"
        )
        ended_at = time_at(remote, "metadata", "endTime") or time.time()
        return BatchState(
            done, ended_at, succeeded, _result_files(remote), failure=failure if state == "FAILED" else None
        )

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"/v1beta/{batch.remote_id}:cancel", {})

    async def clean(self, batch: Batch) -> None:
        listing = self._listing("files", "files")
        ours = [id_at(listed, "name") async for listed in listing if at(listed, "displayName") == _display_name(batch)]
        for file in {*ours, *filter(None, [batch.receipt])}:
            await self._http.delete(f"/v1beta/{file}")
        if not batch.remote_id:
            return
        for file in _result_files(await self._http.get(f"/v1beta/{batch.remote_id}")):
            try:
                await self._http.delete(f"/v1beta/{file}")
            except RejectedError:  # Google names some result files longer than its own file calls accept.
                await self._http.delete(f"/v1beta/{batch.remote_id}")

    @property
    def _model_path(self) -> str:
        return self._backend.provider.path.removesuffix(":generateContent")

    def _unwrap(self, line: Any) -> Any:
        if error := at(line, "error") or at(line, "status"):
            return _error_response(error)
        return at(line, "response") or {}

    def _lines(self, output: str) -> AsyncIterator[Any]:
        return self._http.lines(f"/v1beta/{output}:download", alt="media")

    async def _listing(self, path: str, field: str) -> AsyncIterator[Any]:
        page_token = None
        for _ in range(MOST_PAGES):
            page = await self._http.get(f"/v1beta/{path}", pageSize=100, pageToken=page_token)
            if "error" in page or not isinstance(page.get(field, []), list):  # An empty listing has no field at all.
                raise TransientError("The provider's listing was unreadable.")
            for listed in list_at(page, field):
                yield listed
            if not (page_token := text_at(page, "nextPageToken")):
                return
        raise TransientError("The provider's listing had no end.")


def _display_name(batch: Batch) -> str:
    return f"fanshot-{batch.token}"


def _result_files(remote: Document) -> list[str]:
    outputs = [at(remote, "metadata", "output"), at(remote, "response")]
    return [id_at(output, "responsesFile") for output in outputs if at(output, "responsesFile")][:1]


def _error_response(error: Any) -> ErrorResponse:
    code = count_at(error, "code") or 500
    return ErrorResponse(code if code >= 100 else _STATUSES.get(code, 500), error)


GEMINI = Gemini(
    name="gemini",
    default_url="https://generativelanguage.googleapis.com",
    url_variable="GOOGLE_GEMINI_BASE_URL",
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    version_path="/v1beta",
    batches=GeminiBatches,
    price_list="google",
    flex_as_batch=True,
    system_comes_first=True,
    sampling_fields={
        "temperature": "generationConfig.temperature",
        "top_p": "generationConfig.topP",
        "stop": "generationConfig.stopSequences",
        "seed": "generationConfig.seed",
    },
    reserved_fields=(
        "model", "contents", "systemInstruction", "serviceTier", "service_tier", "cachedContent", "generation_config",
        "generationConfig.maxOutputTokens", "generationConfig.max_output_tokens",
        "generationConfig.candidateCount", "generationConfig.candidate_count",
    ),
    scoring_fields={"generationConfig": {"responseLogprobs": True, "logprobs": TOP_TOKENS}},
    most_stops=5,
    limit_fields=("generationConfig.maxOutputTokens",),
    reasoning_field="generationConfig.thinkingConfig",
    errors=ErrorPatterns(
        no_credit="PerDay|credits are depleted|spending cap|enable billing",
        bad_key="API_KEY_INVALID|API key (not valid|expired)",
        missing="may not exist",
    ),
)  # fmt: skip
