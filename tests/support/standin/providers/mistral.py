"""Mistral's departures from OpenAI. Source, unless another is named: its SDK, mistralai."""

import re

from .. import schemas
from ..account import Ask
from ..batches import Batch
from ..models import MISTRAL_EMBEDDER
from ..wire import ApiError, Route, new_id, parse, split_lines
from .openai import OpenAI
from .openai_batches import OpenAIBatches
from .plain_endpoints import Embeddings

OWN_PARAMETERS = ("page", "page_size", "created_by_me", "order_by")  # Any other is a filter on metadata.
STATUSES = {None: "RUNNING", "completed": "SUCCESS", "expired": "TIMEOUT_EXCEEDED", "cancelled": "CANCELLED"}


class MistralEmbeddings(Embeddings):
    name, embedder, size_field = "mistral", MISTRAL_EMBEDDER, "output_dimension"
    schema = staticmethod(schemas.mistral_embedding)


class Mistral(OpenAI):
    others = (MistralEmbeddings(),)
    name, url_variable = "mistral", "MISTRAL_BASE_URL"
    schema = staticmethod(schemas.mistral_chat)

    def read(self, body, model, route):
        if body["messages"][-1]["role"] == "assistant" and not body["messages"][-1].get("prefix"):
            raise self.error(400, "Expected last role User or Tool (or Assistant with prefix True) for serving")
        for message in body["messages"]:
            for call in message.get("tool_calls", ()):
                if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]):  # Source: github.com/karthink/gptel/issues/1203
                    raise self.error(
                        400, f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
                    )
        if body.get("temperature") == 0 and body.get("top_p") != 1:
            raise self.error(400, "top_p must be 1 when using greedy sampling.")
        reasons, prompt = body.get("reasoning_effort") == "high", self.read_prompt(body)
        cache_key = body.get("prompt_cache_key")
        return Ask(
            model, route, prompt, body.get("max_tokens"), reasons, cache_key=cache_key, **self.read_sampling(body)
        )

    def write(self, ask, use, output):
        """A model that thinks answers with a list of parts. Source: pydantic-ai's recordings."""
        reply = super().write(ask, use, output)
        if output.reasoning_tokens:
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Let me see."}]}
            reply["choices"][0]["message"]["content"] = [thinking, {"type": "text", "text": output.text or ""}]
        return reply

    def error(self, status, message, code=None, param=None, kind="invalid_request_error", headers=None):
        return ApiError(status, {"object": "error", "message": message, "type": kind, "code": code}, headers)

    def bad_key(self, sent):
        return ApiError(401, {"detail": "Unauthorized"})

    def no_credit(self):
        return ApiError(402, {"detail": "Check your subscription"})

    def unknown_model(self, name):
        return self.error(400, f"Invalid model: {name}", "1500", kind="invalid_model")

    def unsupported(self, field, value=None):
        flaw = {"type": "extra_forbidden", "loc": ["body", field], "msg": "Extra inputs are not permitted"}
        return self.error(422, {"detail": [flaw]})

    def overflow(self, ask, limit):
        message = f"Prompt contains {ask.prompt.tokens} tokens, too large for model with {limit} maximum context length"
        return self.error(400, message, "3051") if ask.prompt.tokens > limit else None

    def limit_headers(self, bucket):
        unit = {"requests": "req", "tokens": "tokens"}[bucket.unit]
        return {f"x-ratelimit-{name}-{unit}-minute": getattr(bucket, name) for name in ("limit", "remaining")}


class MistralBatches(OpenAIBatches):
    def routes(self):
        files = [route for route in super().routes() if "/files" in route.path]
        return [
            *files,
            Route("POST", "/v1/batch/jobs", "create", self.create),
            Route("GET", "/v1/batch/jobs", "list", self.list),
            Route("GET", "/v1/batch/jobs/{id}", "check", self.check),
            Route("POST", "/v1/batch/jobs/{id}/cancel", "cancel", self.cancel),
        ]

    async def list_files(self, request, body):
        files = [file for file in self.batches.own_files() if request.query.get("search", "") in file.name]
        return numbered([{"id": file.id, "filename": file.name} for file in files], request.query)

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        self.account.check(self.dialect, schemas.mistral_job, body)
        model, [file_id] = self.account.model(self.dialect, body["model"]), body["input_files"]
        lines = list(map(parse, split_lines(self.batches.find_file(file_id).data)))
        keys, bodies = [line["custom_id"] for line in lines], [line["body"] for line in lines]
        batch = Batch("mistral", new_id(), keys, bodies, dict(body), self.publish)
        others = {other.complete_path: other for other in self.dialect.others}
        self.batches.prepare(batch, model.name, others.get(body["endpoint"]))
        return job(self.batches.add(batch))

    async def list(self, request, body):
        wanted = {name: value for name, value in request.query.items() if name not in OWN_PARAMETERS}
        jobs = [job(batch) for batch in self.batches.listed() if wanted.items() <= batch.details["metadata"].items()]
        return numbered(jobs, request.query)

    async def check(self, request, body):
        return job(self.batches.find(request.match_info["id"]))

    async def cancel(self, request, body):
        self.batches.cancel(batch := self.batches.find(request.match_info["id"]))
        return job(batch)


def numbered(entries, query):
    number, size = int(query.get("page", 0)), int(query.get("page_size", 100))
    return {"object": "list", "data": entries[number * size :][:size], "total": len(entries)}


def job(batch):
    details, ran = batch.details, sum(result is not None for _, result in batch.results)
    return {
        "id": batch.id,
        "object": "batch",
        **{name: details[name] for name in ("input_files", "endpoint", "model", "metadata")},
        "status": "CANCELLATION_REQUESTED" if batch.cancelled_at and not batch.outcome else STATUSES[batch.outcome],
        "errors": [],
        "output_file": details.get("output_file_id"),
        "error_file": details.get("error_file_id"),
        "created_at": int(batch.created_at),
        "completed_at": batch.ended_at and int(batch.ended_at),
        "total_requests": batch.size,
        "completed_requests": ran,
        "succeeded_requests": batch.successes,
        "failed_requests": ran - batch.successes,
    }
