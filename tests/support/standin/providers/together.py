"""Together's departures from OpenAI. Source: its SDK, and docs.together.ai/docs/inference/batch."""

from .. import schemas
from ..account import ParsedRequest
from ..batches import Batch
from ..wire import ApiError, Route, new_id, rfc3339
from .openai import OpenAI, top_logprobs_by_token
from .openai_batches import OpenAIBatches, keys_and_bodies


class Together(OpenAI):
    name = "together"
    url_variable = "TOGETHER_BASE_URL"
    model_path = None
    schema = staticmethod(schemas.together_chat)

    def read(self, body, model, route):
        sampling = self.read_sampling(body)
        sampling["top_logprobs"] = body.get("logprobs")  # Here `logprobs` is a count.
        return ParsedRequest(model, route, self.read_prompt(body), body.get("max_tokens"), **sampling)

    def write(self, parsed, cache_use, output):
        """Return the reply, which lists the likeliest tokens only for the first place."""
        reply = super().write(parsed, cache_use, output)
        [choice] = reply["choices"]
        if choice["logprobs"] and choice["logprobs"]["content"]:
            entries = choice["logprobs"]["content"]
            choice["logprobs"] = {
                "tokens": [entry["token"] for entry in entries],
                "token_logprobs": [entry["logprob"] for entry in entries],
                "top_logprobs": top_logprobs_by_token(entries[0]),
            }
        return reply

    def no_credit(self):
        return self.error(402, "Credit limit exceeded.")

    def unknown_model(self, name):
        return self.error(404, f"Unable to access model {name}.", "model_not_available")

    def too_long(self, parsed, limit):
        tokens = parsed.prompt.tokens
        message = f"The input ({tokens} tokens) is longer than the model's context length ({limit} tokens)."
        return self.error(403, message)  # Its table of errors gives this status.


class TogetherBatches(OpenAIBatches):
    upload_purpose = "batch-api"

    def routes(self):
        inherited = [route for route in super().routes() if route.step != "upload"]
        return [Route("POST", "/v1/files/upload", "upload", self.upload), *inherited]

    async def upload(self, request, form):
        if "file_name" not in form:
            raise self.violation("Expected a file_name.")
        return await super().upload(request, form)

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        lines = self.read_lines(body["input_file_id"])
        if any(line.keys() != {"custom_id", "body"} or len(line["custom_id"]) > 64 for line in lines):
            raise self.violation("A line needs a short custom_id and a body.")

        keys, bodies = keys_and_bodies(lines)
        batch = Batch("together", new_id(), keys, bodies, dict(body), self.publish)
        try:
            self.account.find_model(self.dialect, bodies[0]["model"])
            self.batches.prepare(batch)
        except ApiError as error:
            batch.details["error"] = f"model_not_available: {error.body['error']['message']}"
            batch.end("failed")

        self.batches.add(batch)
        return {"job": job_object(batch)}

    async def delete_file(self, request, body):
        if self.find_file(request).generated:  # Users report the refusal. Its status and words are a guess.
            raise self.dialect.error(403, "A batch's output cannot be deleted.")
        return await super().delete_file(request, body)

    async def list_batches(self, request, body):
        return [job_object(batch) for batch in self.batches.listed()]

    async def check(self, request, body):
        return job_object(self.find(request))

    async def cancel(self, request, body):
        batch = self.find(request)
        if batch.outcome:
            raise ApiError(409, {"error": "Cannot cancel job - already in terminal state"})
        self.batches.cancel(batch)
        return job_object(batch)

    def publish(self, batch):
        """Write an output file and an error file. A request that never ran is in neither."""
        for kind, result_type in (("output", dict), ("error", ApiError)):
            lines = [result_line(key, result) for key, result in batch.results_of_type(result_type)]
            self.add_result_file(batch, kind, f"{kind}.jsonl", lines)


def result_line(key, result):
    line = {"id": new_id("br_"), "custom_id": key}
    if isinstance(result, ApiError):
        code = "batch_client_error"
        if result.status >= 500:
            code = "batch_server_error"
        return line | {"error": {"code": code, "message": result.body["error"]["message"]}}
    return line | {"response": {"status_code": 200, "body": result}}


def job_object(batch):
    status = "IN_PROGRESS"
    progress = 0.0
    if batch.outcome:
        status = batch.outcome.upper()
        progress = 100.0
    elif batch.cancelled_at:
        status = "CANCELING"

    return {
        "id": batch.id,
        "status": status,
        "progress": progress,
        "created_at": rfc3339(batch.created_at),
        "completed_at": rfc3339(batch.ended_at),
        **batch.details,
    }
