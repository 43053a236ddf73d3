"""OpenAI's files and batches."""

from aiohttp import web

from .. import schemas
from ..batches import Batch
from ..models import MINI, MODELS
from ..wire import Route, dump, new_id, page, parse, split_lines
from .openai_objects import ENDPOINT, batch_error, batch_object, file_object, line_flaw, listing, purpose, result_line

MOST_REQUESTS, MOST_BYTES = 50_000, 200_000_000
# The reply to a creation precedes any reading of the file.
UNVALIDATED = {
    "status": "validating",
    "request_counts": {"total": 0, "completed": 0, "failed": 0},
    "errors": None,
    "failed_at": None,
}


class OpenAIBatches:
    root, max_bytes = "/v1", MOST_BYTES

    def __init__(self, batches):
        self.batches, self.account, self.dialect = batches, batches.account, batches.dialect

    def routes(self):
        routes = [
            Route("POST", "/v1/files", "upload", self.upload),
            Route("GET", "/v1/files", "files", self.list_files),
            Route("GET", "/v1/files/{id}", "files", self.get_file),
            Route("GET", "/v1/files/{id}/content", "download", self.download),
            Route("DELETE", "/v1/files/{id}", "delete", self.delete_file),
            Route("POST", "/v1/batches", "create", self.create),
            Route("GET", "/v1/batches", "list", self.list),
            Route("GET", "/v1/batches/{id}", "check", self.check),
            Route("POST", "/v1/batches/{id}/cancel", "cancel", self.cancel),
        ]
        return [route._replace(path=self.root + route.path.removeprefix("/v1")) for route in routes]

    async def upload(self, request, form):
        return file_object(self.receive(request, form, "batch"))

    def receive(self, request, form, purpose):
        upload = form.get("file") if request.content_type == "multipart/form-data" else None
        if not isinstance(upload, web.FileField) or form.get("purpose") != purpose:
            raise self.account.violation(self.dialect, f"Expected a form with a 'file' and the 'purpose' {purpose}.")
        if not upload.filename.endswith(".jsonl"):
            raise self.account.violation(self.dialect, "Invalid file format for Batch API. Must be .jsonl", "file")
        return self.batches.add_file(new_id("file-"), upload.filename, upload.file.read())

    async def list_files(self, request, body):
        query = request.query
        files = [file for file in self.batches.own_files() if query.get("purpose") in (None, purpose(file))]
        files = files[::-1] if query.get("order") == "asc" else files
        return listing(file_object, *page(self.dialect, files, query.get("after"), query.get("limit", 10_000), 10_000))

    async def get_file(self, request, body):
        return file_object(self.batches.find_file(request.match_info["id"]))

    async def download(self, request, body):
        file = self.batches.find_file(request.match_info["id"])
        return self.batches.download(file.data) if file.generated else web.Response(body=file.data)

    async def delete_file(self, request, body):
        file = self.batches.files.pop(self.batches.find_file(request.match_info["id"]).id)
        return {"id": file.id, "object": "file", "deleted": True}

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        self.account.check(self.dialect, schemas.openai_batch, body)
        metadata = body.get("metadata") or {}
        if len(metadata) > 16 or any(len(key) > 64 or len(value) > 512 for key, value in metadata.items()):
            raise self.account.violation(self.dialect, "Invalid 'metadata': too many or too long.", "metadata")
        batch = self.submit(self.batches.find_file(body.get("input_file_id")), body)
        return batch_object(batch) | UNVALIDATED

    async def list(self, request, body):
        after, size = request.query.get("after"), request.query.get("limit", 20)
        return listing(batch_object, *page(self.dialect, self.batches.listed(), after, size, 100))

    async def check(self, request, body):
        return batch_object(self.batches.find(request.match_info["id"]))

    async def cancel(self, request, body):
        batch = self.batches.find(request.match_info["id"])
        if batch.outcome not in (None, "cancelled"):
            raise self.dialect.error(409, f"Cannot cancel a batch with status '{batch.outcome}'.")
        self.batches.cancel(batch)
        return batch_object(batch)

    def add_foreign(self, size):
        body = {"model": MINI.name, "messages": [{"role": "user", "content": "Somebody else asks."}]}
        lines = [{"custom_id": f"foreign-{n}", "method": "POST", "url": ENDPOINT, "body": body} for n in range(size)]
        file = self.batches.add_file(new_id("file-"), "foreign.jsonl", b"\n".join(map(dump, lines)), foreign=True)
        return self.submit(file, {"endpoint": ENDPOINT})

    def submit(self, file, body):
        lines = [line if isinstance(line := parse(text), dict) else {} for text in split_lines(file.data)]
        keys, bodies = [line.get("custom_id") for line in lines], [line.get("body") for line in lines]
        details = {"input_file_id": file.id, "endpoint": body.get("endpoint"), "metadata": body.get("metadata")}
        batch = Batch(self.dialect.name, new_id("batch_"), keys, bodies, details, self.publish, file.foreign)
        if flaw := line_flaw(lines, details["endpoint"]):
            self.account.violations.append(f"openai: line {flaw['line']}: {flaw['message']}")
        if error := flaw or self.refusal(batch, file):
            details["errors"] = {"object": "list", "data": [error]}
            batch.end("failed")
        return self.batches.add(batch)

    def refusal(self, batch, file):
        rules, model = self.account.rules, str(batch.bodies[0].get("model"))
        if "batch" not in getattr(MODELS.get(f"{self.dialect.name}:{model}"), "routes", ()):
            return batch_error("model_not_found", f"The provided model '{model}' is not supported by the Batch API.", 1)
        if batch.size > (most := rules.batch_requests or MOST_REQUESTS):
            return batch_error("maximum_requests_exceeded", f"The batch has more than the maximum of {most} requests.")
        if len(file.data) > (most := rules.batch_bytes or self.max_bytes):
            return batch_error("maximum_input_file_size_exceeded", f"The input file is larger than {most} bytes.")
        others = {other.complete_path: other for other in getattr(self.dialect, "others", ())}
        self.batches.prepare(batch, dialect=others.get(batch.details["endpoint"]))
        if self.batches.overflows_queue(batch):
            message = (
                f"Enqueued token limit reached for {model} in organization org-standin. "
                f"Limit: {rules.queue_tokens:,} enqueued tokens. "
                "Please try again once some in_progress batches have been completed."
            )
            return batch_error("token_limit_exceeded", message)
        return None

    def publish(self, batch):
        for kind, succeeded in (("output", True), ("error", False)):
            results = [(key, result) for key, result in batch.results if isinstance(result, dict) == succeeded]
            if data := b"".join(dump(result_line(*result, batch.outcome)) + b"\n" for result in results):
                name = f"{batch.id}_{kind}.jsonl"
                file = self.batches.add_file(new_id("file-"), name, data, generated=True, foreign=batch.foreign)
                batch.details[f"{kind}_file_id"] = file.id
