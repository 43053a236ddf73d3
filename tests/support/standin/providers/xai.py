"""xAI's departures from OpenAI. Source, unless another is named: docs.x.ai, and LiteLLM's llms/xai."""

from datetime import UTC, datetime

from ..account import ParsedRequest
from ..batches import Batch
from ..wire import ApiError, Route, new_id, take_page
from .openai import OpenAI
from .openai_batches import OpenAIBatches, keys_and_bodies
from .openai_objects import CHAT_ENDPOINT, file_object, line_flaw


class Xai(OpenAI):
    name = "xai"
    url_variable = "XAI_BASE_URL"
    model_path = None

    def read(self, body, model, route):
        if "stop" in body:  # Source: pydantic-ai, profiles/grok.py
            raise self.error(400, "Argument not supported on this model: stop")

        reasons = body.get("reasoning_effort") != "none"
        sampling = self.read_sampling(body)
        sampling["top_logprobs"] = None  # It ignores a request for them.
        prompt = self.read_prompt(body)
        return ParsedRequest(model, route, prompt, body.get("max_completion_tokens"), reasons, **sampling)

    def read_headers(self, parsed, headers):
        """Choose the cache by the conversation id. Calls without one are spread over its servers."""
        parsed.cache_key = headers.get("x-grok-conv-id") or new_id()

    def write(self, parsed, cache_use, output):
        """Return the reply, in which reasoning counts in the total and not in `completion_tokens`."""
        reply = super().write(parsed, cache_use, output)
        usd = parsed.model.routes[parsed.route].usd(parsed.prompt.tokens, cache_use, output.tokens)
        reply["usage"] |= {"completion_tokens": output.text_tokens, "cost_in_usd_ticks": round(usd * 1e10)}
        return reply

    def error(self, status, message, code=None, param=None, kind=None, headers=None):
        return ApiError(status, {"code": code or "invalid-argument", "error": message}, headers)

    def bad_key(self, sent):
        return self.error(400, "Incorrect API key provided.")

    def no_credit(self):
        message = "Your team has either used all available credits or reached its monthly spending limit."
        return self.error(403, message, "permission-denied")

    def failure(self, status):
        if status >= 500:
            return self.error(status, "Internal error")
        return self.error(status, "The request was refused.")

    def too_long(self, parsed, limit):
        tokens = parsed.prompt.tokens
        message = f"This model's maximum prompt length is {limit} but the request contains {tokens} tokens."
        return self.error(400, message)


class XaiBatches(OpenAIBatches):
    """xAI's batches, whose requests come in a file and whose results are pages of JSON."""

    upload_purpose = None

    def routes(self):
        inherited = [route for route in super().routes() if route.step not in ("cancel", "download")]
        return [
            Route("POST", "/v1/batches/{id}:cancel", "cancel", self.cancel),
            Route("GET", "/v1/batches/{id}/results", "download", self.results),
            *inherited,
        ]

    async def list_files(self, request, body):
        return self.page_object("data", self.batches.own_files(), file_object, request)

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        lines = self.read_lines(body["input_file_id"])
        flaw = line_flaw(lines, CHAT_ENDPOINT)
        if flaw:
            raise self.violation(flaw["message"])

        keys, bodies = keys_and_bodies(lines)
        self.account.find_model(self.dialect, bodies[0]["model"])
        batch = Batch("xai", new_id("batch_"), keys, bodies, dict(body))
        self.batches.prepare(batch)
        self.batches.add(batch)

        reply = batch_object(batch)
        reply["state"] = dict.fromkeys(reply["state"], 0)  # The reply comes before the file has been read.
        return reply

    async def list_batches(self, request, body):
        return self.page_object("batches", self.batches.listed(), batch_object, request)

    async def check(self, request, body):
        return batch_object(self.find(request))

    async def cancel(self, request, body):
        batch = self.find(request)
        self.batches.cancel(batch)
        return batch_object(batch)

    async def results(self, request, body):
        batch = self.find(request)
        rows = self.batches.edit_rows(result_row(key, result) for key, result in batch.results)
        start = int(request.query.get("pagination_token", 0))
        end = start + int(request.query["limit"])

        next_token = None
        if end < len(rows):
            next_token = str(end)
        return {"results": rows[start:end], "pagination_token": next_token}

    def page_object(self, field, items, show, request):
        """Return the next two items under the name `field`, with `show` to turn each into JSON."""
        page = take_page(self.dialect, items, request.query.get("pagination_token"), size=2, max_size=100)
        return {field: [show(item) for item in page.items], "pagination_token": page.next_cursor}


def result_row(key, result):
    if result is None:
        batch_result = {"error": "Batch cancelled"}
    elif isinstance(result, ApiError):
        batch_result = {"error": result.body["error"]}
    else:
        batch_result = {"response": {"chat_get_completion": result}}
    return {"batch_request_id": key, "batch_result": batch_result}


def iso_date(timestamp):
    if timestamp is None:
        return None
    return datetime.fromtimestamp(timestamp, UTC).date().isoformat()


def batch_object(batch):
    pending_count = batch.size
    if batch.outcome:
        pending_count = 0

    return {
        "batch_id": batch.id,
        **batch.details,
        "create_time": iso_date(batch.created_at),
        "cancel_time": iso_date(batch.cancelled_at),
        "cancel_by_xai_message": None,
        "state": {
            "num_requests": batch.size,
            "num_pending": pending_count,
            "num_success": batch.successes,
            "num_error": batch.failures,
            "num_cancelled": len(batch.results) - batch.successes - batch.failures,
        },
    }
