"""Gemini's batches, read from files."""

from ..batches import Batch, BatchApi
from ..models import LITE
from ..wire import ApiError, Route, dump, dump_lines, new_id, parse_lines, rfc3339
from .gemini import ROOT, without_empty
from .gemini_files import GeminiFiles, paginate

TYPES = "type.googleapis.com/google.ai.generativelanguage.v1main"
STATES = {None: "RUNNING", "completed": "SUCCEEDED", "cancelled": "CANCELLED", "expired": "EXPIRED"}
# Errors inside a batch carry gRPC codes, not HTTP statuses.
LINE_CODES = {400: 3, 403: 7, 500: 13}
BATCH_FIELDS = {"inputConfig", "displayName", "model", "priority"}
OUTCOME_ERRORS = {"cancelled": {"code": 1, "message": "Cancelled."}, "expired": {"code": 4, "message": "Expired."}}


class GeminiBatches(BatchApi):
    """A batch API that shows each batch as a long-running operation."""

    def routes(self):
        return [
            *GeminiFiles(self.batches).routes(),
            Route("POST", ROOT + "/models/{model}:batchGenerateContent", "create", self.create),
            Route("GET", ROOT + "/batches", "list", self.list_batches),
            Route("GET", ROOT + "/batches/{id}", "check", self.check),
            Route("POST", ROOT + "/batches/{id}:cancel", "cancel", self.cancel),
            Route("DELETE", ROOT + "/batches/{id}", "delete", self.delete),
        ]

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        model = self.account.find_model(self.dialect, request.match_info["model"])

        match self.dialect.normalize(body):
            case {"batch": {"inputConfig": {"fileName": str(file_name)}} as settings} if len(body) == 1:
                unknown_names = settings.keys() - BATCH_FIELDS
            case _:
                raise self.violation("Expected batch.inputConfig.fileName.")
        if unknown_names:
            raise self.violation(f"Unknown names at 'batch': {sorted(unknown_names)}")

        batch = self.submit(model, self.batches.find_file(file_name), settings.get("displayName"))
        return operation(batch, state="PENDING")

    async def list_batches(self, request, body):
        page = paginate(self.dialect, self.batches.listed(), request.query, default_size=50)
        operations = [operation(batch) for batch in page.items]
        return without_empty({"operations": operations, "nextPageToken": page.next_cursor})

    async def check(self, request, body):
        return operation(self.find(request))

    async def cancel(self, request, body):
        batch = self.find(request)
        if not batch.outcome:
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
        data = b"\n".join(dump({"key": f"foreign-{number}", "request": body}) for number in range(size))
        file = self.batches.add_file(f"files/{new_id()}", "foreign", data, foreign=True)
        return self.submit(LITE, file, "foreign")

    def submit(self, model, file, display_name):
        """Add the batch in a file, and return it."""
        lines = parse_lines(file.data)
        if not lines or not all(isinstance(line, dict) and line.keys() == {"key", "request"} for line in lines):
            raise self.violation("Each line of the input file needs a key and a request.")
        max_requests = self.account.rules.batch_requests
        if max_requests and len(lines) > max_requests:
            raise self.dialect.error(400, f"The batch has more than the maximum of {max_requests} requests.")

        keys = [line["key"] for line in lines]
        bodies = [line["request"] for line in lines]
        details = {"model": f"models/{model.name}", "displayName": display_name, "inputConfig": {"fileName": file.id}}
        batch = Batch("gemini", f"batches/{new_id()}", keys, bodies, details, self.publish, file.foreign)

        self.batches.prepare(batch, model.name)
        if self.batches.overflows_queue(batch):
            raise self.dialect.over_quota()
        self.batches.add(batch)
        return batch

    def publish(self, batch):
        """Write the results of the requests that ran to one file, if any ran."""
        lines = [result_line(key, result) for key, result in batch.results if result]
        if not lines:
            return

        name = batch.id.replace("batches/", "files/batch-")
        self.batches.add_file(name, None, dump_lines(lines), generated=True, foreign=batch.foreign)
        batch.details["output"] = {"responsesFile": name}


def result_line(key, result):
    if isinstance(result, ApiError):
        return {"key": key, "error": {"code": LINE_CODES[result.status], "message": result.body["error"]["message"]}}
    return {"key": key, "response": result}


def operation(batch, state=None):
    """Return the batch as an operation, in its present state unless another is given."""
    counts = {
        "requestCount": batch.size,
        "successfulRequestCount": batch.successes,
        "failedRequestCount": batch.failures,
        "pendingRequestCount": batch.size - batch.successes - batch.failures,
    }
    metadata = {
        "@type": f"{TYPES}.GenerateContentBatch",
        "name": batch.id,
        "state": f"BATCH_STATE_{state or STATES[batch.outcome]}",
        "createTime": rfc3339(batch.created_at),
        "updateTime": rfc3339(batch.ended_at or batch.created_at),
        "endTime": rfc3339(batch.ended_at),
        "batchStats": {name: str(count) for name, count in without_empty(counts).items()},
        **batch.details,
    }

    shown = {"name": batch.id, "metadata": without_empty(metadata), "done": bool(batch.outcome)}
    if batch.outcome == "completed":
        shown["response"] = {"@type": f"{TYPES}.GenerateContentBatchOutput", **batch.details.get("output", {})}
    return without_empty(shown | {"error": OUTCOME_ERRORS.get(batch.outcome)})
