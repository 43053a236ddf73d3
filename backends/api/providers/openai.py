"""`openai:`, which is OpenAI itself or any compatible server, and OpenAI's Files and Batch APIs."""

import json
import re
import time
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import replace
from typing import Any, BinaryIO
from urllib.parse import quote

from ....engine.errors import FatalError, RequestError, UsageError
from ....engine.hosted.batch_store import Batch
from ....engine.hosted.faults import MissingError, TransientError
from ....engine.hosted.pricing import Caching, Route
from ....engine.hosted.provider import BatchState, HostedCall
from ....engine.parsing.answers import LEAST_SENT_TOKENS
from ....engine.request import Request
from ....engine.schemas import ANY_OBJECT
from ..batches import CLOCK_SKEW_SECONDS, MOST_PAGES, ApiBatches, id_at
from ..client import Upload
from ..documents import Document, at, count_at, list_at, text_at, time_at
from ..errors import ErrorResponse, error_in
from ..prices import listed_model, provider_at
from ..provider import Provider
from .chat_completions import RENAMED_LIMIT, TYPICAL_CACHING, ChatCompletions, reasoning_effort
from .wire import TOP_TOKENS, with_breakpoints

_ALWAYS_REASONS = re.compile(r"o\d|gpt-[\d.]+-(astra|pro)")
_LOW_OUTPUT_LIMIT = re.compile(r"(ft:)?(gpt-3|gpt-4($|[-:])|gpt-4o-2024-05-13)")
_AUTOMATIC = Caching(min_tokens=1024, lifetime_seconds=300, block_tokens=128, settle_seconds=1)
_EXPLICIT = Caching(min_tokens=1024, lifetime_seconds=1800, write_factor=1.25, settle_seconds=1)
_ENDPOINT = "/v1/chat/completions"
_ENDED = ("completed", "failed", "expired", "cancelled")


class OpenAI(ChatCompletions):
    def for_model(self, model: str, url: str) -> Provider:
        """One of OpenAI's own models at an unknown address is taken to be behind a proxy."""
        host = provider_at(url)
        is_proxied = host is None and "gpt-oss" not in model and listed_model("openai", model)
        if host != "openai" and not is_proxied:
            # vLLM and SGLang close a final assistant message unless told not to. Known hosts continue it.
            fields = {} if host else {"continue_final_message": True, "add_generation_prompt": False}
            return replace(ChatCompletions(**vars(self)), continuation_fields=fields).for_model(model, url)
        number = re.match(r"(?:ft:)?gpt-(\d+)(?:\.(\d+))?", model)
        version = (int(number[1]), int(number[2] or 0)) if number else (0, 0)
        from_gpt_5, always_reasons = version >= (5, 0), bool(_ALWAYS_REASONS.match(model))
        live = _EXPLICIT if version >= (5, 6) else _AUTOMATIC
        # No hit rate is published for batches; this is the lowest that Anthropic gives for its own.
        batch = replace(live, hit_rate=0.3, warmups=0) if from_gpt_5 else None
        off = reasoning_effort("none" if version > (5, 0) else "minimal")
        return replace(
            self,
            model=model,
            url=url,
            first_party=True,
            price_list="openai",
            routes={Route.LIVE: live, Route.FLEX: live, Route.BATCH: batch},
            always_reasons=always_reasons,
            no_reasoning=off if from_gpt_5 and not always_reasons else {},
            least_reasoning=reasoning_effort("low") if from_gpt_5 or always_reasons else {},
            least_output_tokens=LEAST_SENT_TOKENS if from_gpt_5 or always_reasons else 1,
            most_output_tokens=4096 if _LOW_OUTPUT_LIMIT.match(model) else None,
            scoring_fields={"logprobs": True, "top_logprobs": 5 if from_gpt_5 else TOP_TOKENS},
            fallbacks={"prompt_cache": "prompt_cache"},
        )

    def schema_fields(self, schema: str) -> Document:
        _require_strict(schema)
        return super().schema_fields(schema)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        body = super().body(call, [RENAMED_LIMIT])
        body["max_completion_tokens"] = max(call.max_tokens, self.least_output_tokens)
        if "prompt_cache" in dropped:
            return body
        if self.routes[Route.LIVE] is _EXPLICIT:
            # Even with no breakpoint of ours: the default one follows the question, where it only costs.
            body["prompt_cache_options"] = {"mode": "explicit"}
            explicit = {"prompt_cache_breakpoint": {"mode": "explicit"}}
            contents = with_breakpoints(call, explicit, excluded_roles=["assistant"])
            for message, content in zip(body["messages"], contents, strict=True):
                message["content"] = content
        elif call.group:  # The key steers a prefix group to one machine.
            body["prompt_cache_key"] = call.group
        return body

    def vet(self, request: Request) -> None:
        if request.messages[-1].role == "assistant":
            raise RequestError("OpenAI's models cannot continue an assistant message; end with a user message.")

    def misread_in_format_1(self, request: Request) -> bool:
        return False

    def _role(self, role: str) -> str:
        return role


class OpenAIBatches(ApiBatches):
    """A batch is found again by the token in its metadata."""

    most_requests, most_bytes = 50_000, 199_000_000
    body_field, other_fields = "body", {"method": "POST", "url": _ENDPOINT}

    async def prepare(self, batch: Batch, lines: BinaryIO) -> str:
        await self._check_model(f"/models/{quote(self._backend.provider.model, safe=':')}")
        edge = f"--fanshot-{batch.token}"  # A boundary begins a line, and each of ours begins with a brace.
        before = (
            f'{edge}\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n'
            f'{edge}\r\nContent-Disposition: form-data; name="file"; filename="{_filename(batch)}"\r\n'
            "Content-Type: application/jsonl\r\n\r\n"
        )
        form = Upload(lines, before.encode(), f"\r\n{edge}--\r\n".encode())
        headers = {"content-type": f"multipart/form-data; boundary={edge[2:]}"}
        return id_at(await self._http.json("POST", self._http.url("/files"), form, headers=headers), "id")

    async def create(self, batch: Batch, lines: BinaryIO) -> str:
        body = {"input_file_id": batch.receipt, "endpoint": _ENDPOINT, "completion_window": "24h"}
        return id_at(await self._http.post("/batches", body | {"metadata": {"fanshot": batch.token}}), "id")

    async def find(self, batch: Batch, others: Collection[str]) -> str | None:
        async for listed in self._listing("/batches", batch, limit=100):
            same_file = batch.receipt and at(listed, "input_file_id") == batch.receipt
            if same_file or at(listed, "metadata", "fanshot") == batch.token:
                return id_at(listed, "id")
        return None

    async def check(self, batch: Batch) -> BatchState:
        remote = await self._http.get(f"/batches/{batch.remote_id}")
        status, succeeded = id_at(remote, "status"), count_at(remote, "request_counts", "completed")
        done = (succeeded or 0) + (count_at(remote, "request_counts", "failed") or 0)
        if status not in _ENDED:
            return BatchState(done)
        ended_at = time_at(remote, f"{status}_at") or time.time()
        if status != "failed":
            return BatchState(done, ended_at, succeeded, _result_files(remote))
        response = ErrorResponse(400, at(remote, "errors", "data", 0))
        if response.matches("token_limit_exceeded"):
            limit = re.search(r"limit\D{0,12}(\d[\d,]*)", response.message, re.IGNORECASE)
            queue_limit = count_at(limit[1].replace(",", "")) if limit else None
            return BatchState(0, ended_at, 0, queue_full=True, queue_limit=queue_limit)
        error = self._backend.explain(response)
        error = self._backend.unknown_model(error) if isinstance(error, MissingError) else error
        failure = error if isinstance(error, FatalError) else FatalError(f"Batch {batch.name} failed. {error}")
        return BatchState(done, ended_at, succeeded or 0, _result_files(remote), failure=failure)

    async def cancel(self, batch: Batch) -> None:
        await self._http.post(f"/batches/{batch.remote_id}/cancel")

    async def clean(self, batch: Batch) -> None:
        files = [batch.receipt] if batch.receipt else []
        if batch.remote_id:
            files += _result_files(await self._http.get(f"/batches/{batch.remote_id}"))
        for file in files:
            await self._http.delete(f"/files/{file}")
        # An upload whose answer was lost left a file too.
        listing = self._listing("/files", batch, purpose="batch", order="desc", limit=1000)
        for file in [id_at(listed, "id") async for listed in listing if at(listed, "filename") == _filename(batch)]:
            await self._http.delete(f"/files/{file}")

    def _unwrap(self, line: Any) -> Any:
        status, body = count_at(line, "response", "status_code"), at(line, "response", "body")
        if text_at(line, "error", "code") in ("batch_expired", "batch_cancelled"):
            return None
        if status not in (None, 200) or at(line, "error"):
            return ErrorResponse(status or 500, at(line, "error") or error_in(body))
        return body or {}

    def _lines(self, output: str) -> AsyncIterator[Any]:
        return self._http.lines(f"/files/{output}/content")

    async def _listing(self, path: str, batch: Batch, **query: Any) -> AsyncIterator[Any]:
        """It stops at old entries only once it has seen that the newest come first, which is not documented."""
        after = None
        for _ in range(MOST_PAGES):
            page = await self._http.get(path, **query, after=after)
            if not isinstance(page.get("data"), list):
                raise TransientError("The provider's listing was unreadable.")
            times = [time_at(listed, "created_at") or time.time() for listed in page["data"]]
            for listed in list_at(page, "data"):
                yield listed
            if not (page.get("has_more") and times) or times[-1] < min(times[0], batch.begun_at - CLOCK_SKEW_SECONDS):
                return
            after = id_at(page["data"][-1], "id")
        raise TransientError("The provider's listing had no end.")


def _filename(batch: Batch) -> str:
    return f"fanshot-{batch.token}.jsonl"


def _result_files(remote: Document) -> list[str]:
    return [id_at(remote, name) for name in ("output_file_id", "error_file_id") if remote.get(name)]


def _require_strict(schema: str) -> None:
    """OpenAI enforces only strict schemas, and a batch would take hours to reject another."""
    if schema == ANY_OBJECT:
        return
    for part in _objects(json.loads(schema)):
        required = part["required"] if isinstance(part.get("required"), list) else []
        if part.get("additionalProperties") is not False or any(name not in required for name in part["properties"]):
            raise UsageError(
                'OpenAI enforces a JSON Schema only if each object has "additionalProperties": false and lists all its '
                f'properties under "required"; mend the one with {", ".join(part["properties"])[:100]}.'
            )


def _objects(value: Any) -> Iterator[Document]:
    if isinstance(value, dict):
        if value.get("type") == "object" and isinstance(value.get("properties"), dict):
            yield value
        value = list(value.values())
    for inner in list_at(value):
        yield from _objects(inner)


OPENAI = OpenAI(
    name="openai",
    default_url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    routes={Route.LIVE: TYPICAL_CACHING, Route.FLEX: TYPICAL_CACHING, Route.BATCH: None},
    batches=OpenAIBatches,
)
"""As it stands, this describes any compatible server. `for_model` adds what holds for OpenAI's own models."""
