"""OpenAI's files and batches, which most other providers' batch APIs extend."""

from aiohttp import web

from .. import schemas
from ..batches import Batch, BatchApi
from ..models import MINI, MODELS
from ..wire import Route, dump, dump_lines, new_id, parse_lines, take_page
from .openai_objects import (
    CHAT_ENDPOINT,
    batch_error,
    batch_object,
    file_object,
    line_flaw,
    list_object,
    new_batch_object,
    purpose_of,
    result_line,
)

MAX_REQUESTS = 50_000


class OpenAIBatches(BatchApi):
    """A batch API whose requests are uploaded as a file, and whose results are files too."""

    root = "/v1"
    max_bytes = 200_000_000
    upload_purpose = "batch"

    def routes(self):
        return self.file_routes() + self.batch_routes()

    def file_routes(self):
        files = self.root + "/files"
        return [
            Route("POST", files, "upload", self.upload),
            Route("GET", files, "files", self.list_files),
            Route("GET", files + "/{id}", "files", self.get_file),
            Route("GET", files + "/{id}/content", "download", self.download),
            Route("DELETE", files + "/{id}", "delete", self.delete_file),
        ]

    def batch_routes(self, path="/batches"):
        batches = self.root + path
        return [
            Route("POST", batches, "create", self.create),
            Route("GET", batches, "list", self.list_batches),
            Route("GET", batches + "/{id}", "check", self.check),
            Route("POST", batches + "/{id}/cancel", "cancel", self.cancel),
        ]

    async def upload(self, request, form):
        return file_object(self.store_upload(request, form))

    def store_upload(self, request, form):
        """Store the file that a form holds, and return it."""
        has_file = request.content_type == "multipart/form-data" and isinstance(form.get("file"), web.FileField)
        if not has_file or form.get("purpose") != self.upload_purpose:
            raise self.violation(f"Expected a form with a 'file' and the 'purpose' {self.upload_purpose}.")

        upload = form["file"]
        if not upload.filename.endswith(".jsonl"):
            raise self.violation("Invalid file format for Batch API. Must be .jsonl", "file")
        return self.batches.add_file(new_id("file-"), upload.filename, upload.file.read())

    async def list_files(self, request, body):
        query = request.query
        files = self.batches.own_files()
        if "purpose" in query:
            files = [file for file in files if purpose_of(file) == query["purpose"]]
        if query.get("order") == "asc":
            files.reverse()

        page = take_page(self.dialect, files, query.get("after"), query.get("limit", 10_000), max_size=10_000)
        return list_object(page, file_object)

    async def get_file(self, request, body):
        return file_object(self.find_file(request))

    async def download(self, request, body):
        file = self.find_file(request)
        if file.generated:
            return self.batches.download(file.data)
        return web.Response(body=file.data)

    async def delete_file(self, request, body):
        file = self.find_file(request)
        del self.batches.files[file.id]
        return {"id": file.id, "object": "file", "deleted": True}

    def find_file(self, request):
        return self.batches.find_file(request.match_info["id"])

    def read_lines(self, file_id):
        return parse_lines(self.batches.find_file(file_id).data)

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        self.account.check_shape(self.dialect, schemas.openai_batch, body)

        metadata = body.get("metadata") or {}
        if len(metadata) > 16 or any(len(key) > 64 or len(value) > 512 for key, value in metadata.items()):
            raise self.violation("Invalid 'metadata': too many or too long.", "metadata")

        file = self.batches.find_file(body.get("input_file_id"))
        return new_batch_object(self.submit(file, body))

    async def list_batches(self, request, body):
        return list_object(page_of_batches(self.batches, request.query), batch_object)

    async def check(self, request, body):
        return batch_object(self.find(request))

    async def cancel(self, request, body):
        batch = self.find(request)
        if batch.outcome not in (None, "cancelled"):
            raise self.dialect.error(409, f"Cannot cancel a batch with status '{batch.outcome}'.")
        self.batches.cancel(batch)
        return batch_object(batch)

    def add_foreign(self, size):
        body = {"model": MINI.name, "messages": [{"role": "user", "content": "Somebody else asks."}]}
        line = {"method": "POST", "url": CHAT_ENDPOINT, "body": body}
        data = b"\n".join(dump({"custom_id": f"foreign-{number}", **line}) for number in range(size))
        file = self.batches.add_file(new_id("file-"), "foreign.jsonl", data, foreign=True)
        return self.submit(file, {"endpoint": CHAT_ENDPOINT})

    def submit(self, file, body):
        """Add the batch in a file, and return it. A batch that is not valid is accepted, and has already failed."""
        lines = []
        for line in parse_lines(file.data):
            if not isinstance(line, dict):
                line = {}
            lines.append(line)

        keys = [line.get("custom_id") for line in lines]
        bodies = [line.get("body") for line in lines]
        details = {"input_file_id": file.id, "endpoint": body.get("endpoint"), "metadata": body.get("metadata")}
        batch = Batch(self.dialect.name, new_id("batch_"), keys, bodies, details, self.publish, file.foreign)

        error = line_flaw(lines, details["endpoint"])
        if error:
            self.account.violations.append(f"openai: line {error['line']}: {error['message']}")
        else:
            error = self.prepare(batch, file)
        if error:
            details["errors"] = {"object": "list", "data": [error]}
            batch.end("failed")

        self.batches.add(batch)
        return batch

    def prepare(self, batch, file):
        """Parse the requests of a well-formed batch. Return the error for a limit that it breaks, or None."""
        rules = self.account.rules
        model_name = str(batch.bodies[0].get("model"))
        model = MODELS.get(f"{self.dialect.name}:{model_name}")
        if model is None or "batch" not in model.routes:
            message = f"The provided model '{model_name}' is not supported by the Batch API."
            return batch_error("model_not_found", message, line=1)

        max_requests = rules.batch_requests or MAX_REQUESTS
        if batch.size > max_requests:
            message = f"The batch has more than the maximum of {max_requests} requests."
            return batch_error("maximum_requests_exceeded", message)

        max_bytes = rules.batch_bytes or self.max_bytes
        if len(file.data) > max_bytes:
            return batch_error("maximum_input_file_size_exceeded", f"The input file is larger than {max_bytes} bytes.")

        self.batches.prepare(batch, endpoint=batch.details["endpoint"])
        if self.batches.overflows_queue(batch):
            message = (
                f"Enqueued token limit reached for {model_name} in organization org-standin. "
                f"Limit: {rules.queue_tokens:,} enqueued tokens. "
                "Please try again once some in_progress batches have been completed."
            )
            return batch_error("token_limit_exceeded", message)
        return None

    def publish(self, batch):
        """Write the replies to an output file and all other results to an error file, unless a file would be empty."""
        lines_by_kind = {"output": [], "error": []}
        for key, result in batch.results:
            line = result_line(key, result, batch.outcome)
            if isinstance(result, dict):
                lines_by_kind["output"].append(line)
            else:
                lines_by_kind["error"].append(line)

        for kind, lines in lines_by_kind.items():
            self.add_result_file(batch, kind, f"{batch.id}_{kind}.jsonl", lines)

    def add_result_file(self, batch, kind, name, lines):
        if not lines:
            return
        file = self.batches.add_file(new_id("file-"), name, dump_lines(lines), generated=True, foreign=batch.foreign)
        batch.details[f"{kind}_file_id"] = file.id


def page_of_batches(batches, query):
    return take_page(batches.dialect, batches.listed(), query.get("after"), query.get("limit", 20), max_size=100)


def keys_and_bodies(lines):
    """Return the custom ids and the bodies of a batch's lines, as two lists."""
    keys = [line["custom_id"] for line in lines]
    bodies = [line["body"] for line in lines]
    return keys, bodies
