"""Gemini's batches, read from files."""

import math

from ..batches import Batch
from ..models import LITE
from ..wire import ApiError, Route, dump, new_id, parse, rfc3339, split_lines
from .gemini import ROOT, present
from .gemini_files import GeminiFiles, paginate

TYPES = "type.googleapis.com/google.ai.generativelanguage.v1main"
STATES = {None: "RUNNING", "completed": "SUCCEEDED", "cancelled": "CANCELLED", "expired": "EXPIRED"}
# Errors inside a batch carry gRPC codes, not HTTP statuses.
LINE_CODES = {400: 3, 403: 7, 500: 13}
ENDINGS = {"cancelled": {"code": 1, "message": "Cancelled."}, "expired": {"code": 4, "message": "Expired."}}


class GeminiBatches:
    def __init__(self, batches):
        self.batches, self.account, self.dialect = batches, batches.account, batches.dialect

    def routes(self):
        return [
            *GeminiFiles(self.batches).routes(),
            Route("POST", ROOT + "/models/{model}:batchGenerateContent", "create", self.create),
            Route("GET", ROOT + "/batches", "list", self.list),
            Route("GET", ROOT + "/batches/{id}", "check", self.check),
            Route("POST", ROOT + "/batches/{id}:cancel", "cancel", self.cancel),
            Route("DELETE", ROOT + "/batches/{id}", "delete", self.delete),
        ]

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        model = self.account.model(self.dialect, request.match_info["model"])
        match self.dialect.normalize(body):
            case {"batch": {"inputConfig": {"fileName": str(name)}} as batch} if len(body) == 1:
                if unknown := batch.keys() - {"inputConfig", "displayName", "model", "priority"}:
                    raise self.account.violation(self.dialect, f"Unknown names at 'batch': {sorted(unknown)}")
                return operation(self.submit(model, self.batches.find_file(name), batch.get("displayName")), "PENDING")
        raise self.account.violation(self.dialect, "Expected batch.inputConfig.fileName.")

    async def list(self, request, body):
        batches, token = paginate(self.dialect, self.batches.listed(), request.query, default_size=50)
        return present({"operations": [operation(batch) for batch in batches], "nextPageToken": token})

    async def check(self, request, body):
        return operation(self.find(request))

    async def cancel(self, request, body):
        if not (batch := self.find(request)).outcome:
            self.batches.cancel(batch)
        return {}

    async def delete(self, request, body):
        batch = self.find(request)
        batch.deleted = True
        if not batch.outcome:
            batch.end("cancelled")
        return {}

    def find(self, request):
        return self.batches.find(f"batches/{request.match_info['id']}")

    def add_foreign(self, size):
        body = {"contents": [{"role": "user", "parts": [{"text": "Somebody else asks."}]}]}
        data = b"\n".join(dump({"key": f"foreign-{n}", "request": body}) for n in range(size))
        return self.submit(LITE, self.batches.add_file(f"files/{new_id()}", "foreign", data, foreign=True), "foreign")

    def submit(self, model, file, display_name):
        lines = [parse(text) for text in split_lines(file.data)]
        if not lines or not all(isinstance(line, dict) and line.keys() == {"key", "request"} for line in lines):
            raise self.account.violation(self.dialect, "Each line of the input file needs a key and a request.")
        if len(lines) > (most := self.account.rules.batch_requests or math.inf):
            raise self.dialect.error(400, f"The batch has more than the maximum of {most} requests.")
        keys, bodies = [line["key"] for line in lines], [line["request"] for line in lines]
        details = {"model": f"models/{model.name}", "displayName": display_name, "inputConfig": {"fileName": file.id}}
        batch = Batch("gemini", f"batches/{new_id()}", keys, bodies, details, self.publish, file.foreign)
        self.batches.prepare(batch, model.name)
        if self.batches.overflows_queue(batch):
            raise self.dialect.over_quota()
        return self.batches.add(batch)

    def publish(self, batch):
        if data := b"".join(dump(result_line(key, result)) + b"\n" for key, result in batch.results if result):
            name = batch.id.replace("batches/", "files/batch-")
            self.batches.add_file(name, None, data, generated=True, foreign=batch.foreign)
            batch.details["output"] = {"responsesFile": name}


def result_line(key, result):
    if isinstance(result, ApiError):
        return {"key": key, "error": {"code": LINE_CODES[result.status], "message": result.body["error"]["message"]}}
    return {"key": key, "response": result}


def operation(batch, state=None):
    failures = sum(isinstance(result, ApiError) for _, result in batch.results)
    counts = {
        "requestCount": batch.size,
        "successfulRequestCount": batch.successes,
        "failedRequestCount": failures,
        "pendingRequestCount": batch.size - batch.successes - failures,
    }
    metadata = {
        "@type": f"{TYPES}.GenerateContentBatch",
        "name": batch.id,
        "state": f"BATCH_STATE_{state or STATES[batch.outcome]}",
        "createTime": rfc3339(batch.created_at),
        "updateTime": rfc3339(batch.ended_at or batch.created_at),
        "endTime": rfc3339(batch.ended_at),
        "batchStats": {name: str(count) for name, count in present(counts).items()},
        **batch.details,
    }
    shown = {"name": batch.id, "metadata": present(metadata), "done": bool(batch.outcome)}
    if batch.outcome == "completed":
        shown["response"] = {"@type": f"{TYPES}.GenerateContentBatchOutput", **batch.details.get("output", {})}
    return present(shown | {"error": ENDINGS.get(batch.outcome)})
