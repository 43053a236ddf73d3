"""Anthropic's message batches."""

import re
from collections import Counter

from .. import schemas
from ..batches import Batch, BatchApi
from ..models import HAIKU
from ..wire import DAY, ApiError, Page, Route, dump_lines, new_id, rfc3339, take_page

ROOT = "/v1/messages/batches"
MAX_REQUESTS = 100_000
MAX_BYTES = 256_000_000
REQUEST_STATES = ("processing", "succeeded", "errored", "canceled", "expired")
CUSTOM_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class AnthropicBatches(BatchApi):
    """A batch API with no files: the requests are in the body that creates the batch."""

    def routes(self):
        return [
            Route("POST", ROOT, "create", self.create),
            Route("GET", ROOT, "list", self.list_batches),
            Route("GET", ROOT + "/{id}", "check", self.check),
            Route("GET", ROOT + "/{id}/results", "download", self.download),
            Route("POST", ROOT + "/{id}/cancel", "cancel", self.cancel),
            Route("DELETE", ROOT + "/{id}", "delete", self.delete),
        ]

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        max_bytes = self.account.rules.batch_bytes or MAX_BYTES
        if len(await request.read()) > max_bytes:
            raise self.dialect.error(413, "Request exceeds the maximum allowed number of bytes.")
        self.account.check_shape(self.dialect, schemas.anthropic_batch, body)

        keys = [line["custom_id"] for line in body["requests"]]
        self.check_keys(keys)
        bodies = [line["params"] for line in body["requests"]]
        return batch_object(self.submit(keys, bodies), request)

    def check_keys(self, keys):
        error = self.dialect.error
        max_requests = self.account.rules.batch_requests or MAX_REQUESTS
        if not 1 <= len(keys) <= max_requests:
            raise error(400, f"requests: List should have at least 1 and at most {max_requests} items")
        for number, key in enumerate(keys):
            if not CUSTOM_ID.fullmatch(key):
                raise error(400, f"requests.{number}.custom_id: String should match pattern '^{CUSTOM_ID.pattern}$'")
        if len(set(keys)) < len(keys):
            raise error(400, "requests: `custom_id`s must be unique within a batch.")

    async def list_batches(self, request, body):
        query = request.query
        batches = self.batches.listed()
        size = query.get("limit", 20)
        if "before_id" in query:
            backward = take_page(self.dialect, batches[::-1], query["before_id"], size, max_size=1000)
            page = Page(backward.items[::-1], backward.has_more)
        else:
            page = take_page(self.dialect, batches, query.get("after_id"), size, max_size=1000)

        data = [batch_object(batch, request) for batch in page.items]
        return {"data": data, "has_more": page.has_more, "first_id": page.first_id, "last_id": page.last_id}

    async def check(self, request, body):
        return batch_object(self.find(request), request)

    async def download(self, request, body):
        batch = self.find(request)
        if not batch.outcome:
            raise self.dialect.error(404, f"Message Batch {batch.id} has no available results.")
        lines = [{"custom_id": key, "result": result_object(result, batch)} for key, result in batch.results]
        return self.batches.download(dump_lines(lines))

    async def cancel(self, request, body):
        batch = self.find(request)
        if batch.outcome not in (None, "cancelled"):
            raise self.dialect.error(400, f"Batch {batch.id} cannot be canceled: it has already ended.")
        self.batches.cancel(batch)
        return batch_object(batch, request)

    async def delete(self, request, body):
        batch = self.find(request)
        if not batch.outcome:
            raise self.dialect.error(400, f"Batch {batch.id} cannot be deleted until it has ended.")
        batch.deleted = True
        return {"id": batch.id, "message_batch_id": batch.id, "type": "message_batch_deleted"}

    def add_foreign(self, size):
        body = {"model": HAIKU.name, "max_tokens": 64, "messages": [{"role": "user", "content": "Somebody else asks."}]}
        keys = [f"foreign-{number}" for number in range(size)]
        return self.submit(keys, [body] * size, foreign=True)

    def submit(self, keys, bodies, foreign=False):
        batch = Batch("anthropic", new_id("msgbatch_"), keys, bodies, foreign=foreign)
        self.batches.prepare(batch)
        if self.batches.overflows_queue(batch):
            raise self.dialect.error(429, "This batch would exceed your organization's processing queue limit.")
        self.batches.add(batch)
        return batch


def result_object(result, batch):
    if result is None and batch.outcome == "expired":
        return {"type": "expired"}
    if result is None:
        return {"type": "canceled"}
    if isinstance(result, ApiError):
        return {"type": "errored", "error": result.body}
    return {"type": "succeeded", "message": result}


def processing_status(batch):
    if batch.outcome:
        return "ended"
    if batch.cancelled_at:
        return "canceling"
    return "in_progress"


def batch_object(batch, request):
    counts = Counter(result_object(result, batch)["type"] for _, result in batch.results)
    counts["processing"] = batch.size - len(batch.results)

    results_url = None
    if batch.outcome:
        results_url = f"{request.url.origin()}/anthropic{ROOT}/{batch.id}/results"

    return {
        "id": batch.id,
        "type": "message_batch",
        "processing_status": processing_status(batch),
        "request_counts": {state: counts[state] for state in REQUEST_STATES},
        "created_at": rfc3339(batch.created_at),
        "expires_at": rfc3339(batch.created_at + DAY),
        "ended_at": rfc3339(batch.ended_at),
        "cancel_initiated_at": rfc3339(batch.cancelled_at),
        "archived_at": None,
        "results_url": results_url,
    }
