"""Together's departures from OpenAI. Source: its SDK, and docs.together.ai/docs/inference/batch."""

from .. import schemas
from ..account import Ask
from ..batches import Batch
from ..wire import ApiError, Route, dump, new_id, parse, rfc3339, split_lines
from .openai import OpenAI
from .openai_batches import OpenAIBatches
from .openai_objects import file_object


class Together(OpenAI):
    name, url_variable, model_path = "together", "TOGETHER_BASE_URL", None
    schema = staticmethod(schemas.together_chat)

    def read(self, body, model, route):
        sampling = self.read_sampling(body) | {"top_logprobs": body.get("logprobs")}
        return Ask(model, route, self.read_prompt(body), body.get("max_tokens"), False, **sampling)

    def write(self, ask, use, output):
        reply = super().write(ask, use, output)
        [choice] = reply["choices"]
        if steps := (choice["logprobs"] or {}).get("content"):
            choice["logprobs"] = {
                "tokens": [step["token"] for step in steps],
                "token_logprobs": [step["logprob"] for step in steps],
                "top_logprobs": {rival["token"]: rival["logprob"] for rival in steps[0]["top_logprobs"]},
            }
        return reply

    def no_credit(self):
        return self.error(402, "Credit limit exceeded.")

    def unknown_model(self, name):
        return self.error(404, f"Unable to access model {name}.", "model_not_available")

    def overflow(self, ask, limit):
        """Its table of errors gives this status."""
        message = f"The input ({ask.prompt.tokens} tokens) is longer than the model's context length ({limit} tokens)."
        return self.error(403, message) if ask.prompt.tokens > limit else None


class TogetherBatches(OpenAIBatches):
    def routes(self):
        others = [route for route in super().routes() if route.step != "upload"]
        return [Route("POST", "/v1/files/upload", "upload", self.upload), *others]

    async def upload(self, request, form):
        if "file_name" not in form:
            raise self.account.violation(self.dialect, "Expected a file_name.")
        return file_object(self.receive(request, form, "batch-api"))

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        lines = list(map(parse, split_lines(self.batches.find_file(body["input_file_id"]).data)))
        if any(line.keys() != {"custom_id", "body"} or len(line["custom_id"]) > 64 for line in lines):
            raise self.account.violation(self.dialect, "A line needs a short custom_id and a body.")
        keys, bodies = [line["custom_id"] for line in lines], [line["body"] for line in lines]
        batch = Batch("together", new_id(), keys, bodies, dict(body), self.publish)
        try:
            self.account.model(self.dialect, bodies[0]["model"])
            self.batches.prepare(batch)
        except ApiError as error:
            batch.details["error"] = f"model_not_available: {error.body['error']['message']}"
            batch.end("failed")
        return {"job": job(self.batches.add(batch))}

    async def delete_file(self, request, body):
        """Users report the refusal. Its status and words are a guess."""
        if self.batches.find_file(request.match_info["id"]).generated:
            raise self.dialect.error(403, "A batch's output cannot be deleted.")
        return await super().delete_file(request, body)

    async def list(self, request, body):
        return list(map(job, self.batches.listed()))

    async def check(self, request, body):
        return job(self.batches.find(request.match_info["id"]))

    async def cancel(self, request, body):
        if (batch := self.batches.find(request.match_info["id"])).outcome:
            raise ApiError(409, {"error": "Cannot cancel job - already in terminal state"})
        self.batches.cancel(batch)
        return job(batch)

    def publish(self, batch):
        for kind, wanted in (("output", dict), ("error", ApiError)):
            lines = [dump(result_line(*pair)) + b"\n" for pair in batch.results if isinstance(pair[1], wanted)]
            if lines:
                file = self.batches.add_file(new_id("file-"), f"{kind}.jsonl", b"".join(lines), generated=True)
                batch.details[f"{kind}_file_id"] = file.id


def result_line(key, result):
    line = {"id": new_id("br_"), "custom_id": key}
    if isinstance(result, ApiError):
        code = "batch_client_error" if result.status < 500 else "batch_server_error"
        return line | {"error": {"code": code, "message": result.body["error"]["message"]}}
    return line | {"response": {"status_code": 200, "body": result}}


def job(batch):
    return {
        "id": batch.id,
        "status": (batch.outcome or ("canceling" if batch.cancelled_at else "in_progress")).upper(),
        "progress": 100.0 if batch.outcome else 0.0,
        "created_at": rfc3339(batch.created_at),
        "completed_at": rfc3339(batch.ended_at),
        **batch.details,
    }
