"""Mistral's departures from OpenAI. Source, unless another is named: its SDK, mistralai."""

import re

from .. import schemas
from ..account import ParsedRequest
from ..batches import Batch
from ..models import MISTRAL_EMBEDDER
from ..wire import ApiError, new_id, whole_seconds
from .openai import OpenAI
from .openai_batches import OpenAIBatches, keys_and_bodies
from .plain_endpoints import Embeddings

LIST_PARAMETERS = ("page", "page_size", "created_by_me", "order_by")  # Any other is a filter on metadata.
STATUSES = {None: "RUNNING", "completed": "SUCCESS", "expired": "TIMEOUT_EXCEEDED", "cancelled": "CANCELLED"}


class MistralEmbeddings(Embeddings):
    name = "mistral"
    embedder = MISTRAL_EMBEDDER
    size_field = "output_dimension"
    schema = staticmethod(schemas.mistral_embedding)


class Mistral(OpenAI):
    other_endpoints = (MistralEmbeddings(),)
    name = "mistral"
    url_variable = "MISTRAL_BASE_URL"
    schema = staticmethod(schemas.mistral_chat)

    def read(self, body, model, route):
        self.check_messages(body["messages"])
        if body.get("temperature") == 0 and body.get("top_p") != 1:
            raise self.error(400, "top_p must be 1 when using greedy sampling.")

        reasons = body.get("reasoning_effort") == "high"
        prompt = self.read_prompt(body)
        parsed = ParsedRequest(model, route, prompt, body.get("max_tokens"), reasons, **self.read_sampling(body))
        parsed.cache_key = body.get("prompt_cache_key")
        return parsed

    def check_messages(self, messages):
        if messages[-1]["role"] == "assistant" and not messages[-1].get("prefix"):
            raise self.error(400, "Expected last role User or Tool (or Assistant with prefix True) for serving")

        for message in messages:
            for call in message.get("tool_calls", ()):
                if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]):  # Source: github.com/karthink/gptel/issues/1203
                    reason = f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
                    raise self.error(400, reason)

    def write(self, parsed, cache_use, output):
        """Return the reply, whose content is a list of parts if the model thinks. Source: pydantic-ai's recordings."""
        reply = super().write(parsed, cache_use, output)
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

    def too_long(self, parsed, limit):
        tokens = parsed.prompt.tokens
        message = f"Prompt contains {tokens} tokens, too large for model with {limit} maximum context length"
        return self.error(400, message, "3051")

    def limit_headers(self, bucket):
        unit = bucket.unit
        if unit == "requests":
            unit = "req"
        return {
            f"x-ratelimit-limit-{unit}-minute": bucket.limit,
            f"x-ratelimit-remaining-{unit}-minute": bucket.remaining,
        }


class MistralBatches(OpenAIBatches):
    """Mistral's batches, which it calls jobs. The job names the model, and its lines need not."""

    def routes(self):
        return self.file_routes() + self.batch_routes("/batch/jobs")

    async def list_files(self, request, body):
        search = request.query.get("search", "")
        files = [{"id": file.id, "filename": file.name} for file in self.batches.own_files() if search in file.name]
        return numbered_page(files, request.query)

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        self.account.check_shape(self.dialect, schemas.mistral_job, body)
        model = self.account.find_model(self.dialect, body["model"])

        [file_id] = body["input_files"]
        keys, bodies = keys_and_bodies(self.read_lines(file_id))
        batch = Batch("mistral", new_id(), keys, bodies, dict(body), self.publish)
        self.batches.prepare(batch, model.name, body["endpoint"])
        self.batches.add(batch)
        return job_object(batch)

    async def list_batches(self, request, body):
        wanted_metadata = {name: value for name, value in request.query.items() if name not in LIST_PARAMETERS}
        jobs = []
        for batch in self.batches.listed():
            if wanted_metadata.items() <= batch.details["metadata"].items():
                jobs.append(job_object(batch))
        return numbered_page(jobs, request.query)

    async def check(self, request, body):
        return job_object(self.find(request))

    async def cancel(self, request, body):
        batch = self.find(request)
        self.batches.cancel(batch)
        return job_object(batch)


def numbered_page(entries, query):
    size = int(query.get("page_size", 100))
    start = int(query.get("page", 0)) * size
    return {"object": "list", "data": entries[start : start + size], "total": len(entries)}


def job_object(batch):
    details = batch.details
    status = STATUSES[batch.outcome]
    if batch.cancelled_at and not batch.outcome:
        status = "CANCELLATION_REQUESTED"

    return {
        "id": batch.id,
        "object": "batch",
        "input_files": details["input_files"],
        "endpoint": details["endpoint"],
        "model": details["model"],
        "metadata": details["metadata"],
        "status": status,
        "errors": [],
        "output_file": details.get("output_file_id"),
        "error_file": details.get("error_file_id"),
        "created_at": int(batch.created_at),
        "completed_at": whole_seconds(batch.ended_at),
        "total_requests": batch.size,
        "completed_requests": batch.successes + batch.failures,
        "succeeded_requests": batch.successes,
        "failed_requests": batch.failures,
    }
