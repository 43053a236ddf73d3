"""OpenRouter. Source, unless another is named: its SDK, and openrouter.ai/docs."""

import json

from .. import schemas
from ..account import ParsedRequest
from ..batches import Batch, BatchApi
from ..models import HAIKU, LUNA
from ..wire import DAY, ApiError, Route, dump, new_id, whole_seconds
from .anthropic import cache_lifetime
from .openai import OUTPUT_LIMIT_REACHED, OpenAI, add_implicit_breakpoint
from .openai_batches import keys_and_bodies, page_of_batches
from .openai_objects import CHAT_ENDPOINT, batch_status, list_object, result_line

MAX_REQUESTS = 5000
OPTIONAL_PARAMETERS = {"temperature", "top_p", "seed", "reasoning"}


def supported_parameters(model):
    parameters = ["max_tokens", "response_format", "stop"]
    if model.takes_temperature:
        parameters += ["temperature", "top_p"]
    if model.min_thinking or model.is_a(HAIKU, LUNA):
        parameters.append("reasoning")
    if model.is_a(LUNA):
        parameters.append("seed")
    return parameters


class OpenRouter(OpenAI):
    """A router that passes each request to an upstream host, and wraps that host's errors in its own."""

    name = "openrouter"
    url_variable = "OPENROUTER_BASE_URL"
    url_suffix = "/api/v1"
    complete_path = "/api/v1/chat/completions"
    model_path = "/api/v1/models/{model:[^/]+/[^/]+}/endpoints"
    schema = staticmethod(schemas.openrouter_chat)

    def describe(self, model, context_tokens):
        return {"data": {"id": model.name, "endpoints": [{"supported_parameters": supported_parameters(model)}]}}

    def read(self, body, model, route):
        body = self.drop_unsupported(body, model)
        reasoning_is_off = body.get("reasoning", {}).get("effort") == "none"
        if reasoning_is_off and model.always_reasons:
            raise self.error(400, "Reasoning is mandatory for this endpoint and cannot be disabled.")
        if body["max_tokens"] < model.least_tokens:
            raise self.from_upstream(400, {"error": {"message": OUTPUT_LIMIT_REACHED}})

        prompt = self.read_prompt(body)
        add_implicit_breakpoint(prompt, body, model)
        reasons = "reasoning" in supported_parameters(model) and not reasoning_is_off
        parsed = ParsedRequest(model, route, prompt, body["max_tokens"], reasons, **self.read_sampling(body))

        if route == "live":
            # With no session id, a call goes to a host chosen by its first messages, the question included.
            parsed.cache_key = body.get("session_id", hash(tuple(prompt.turns[:2])))
        return parsed

    def drop_unsupported(self, body, model):
        """Return the body without the parameters that the model lacks, or refuse it if it requires them."""
        lacking = OPTIONAL_PARAMETERS.intersection(body).difference(supported_parameters(model))
        if lacking and body.get("provider", {}).get("require_parameters"):
            raise self.error(404, "No endpoints found that can handle the requested parameters.")
        return {field: value for field, value in body.items() if field not in lacking}

    def read_parts(self, content):
        if isinstance(content, str) or not any("cache_control" in part for part in content):
            return super().read_parts(content)
        return [(part["text"], cache_lifetime(part)) for part in content]

    def write(self, parsed, cache_use, output):
        reply = super().write(parsed, cache_use, output) | {"model": parsed.model.name, "system_fingerprint": None}
        reply["choices"][0]["native_finish_reason"] = reply["choices"][0]["finish_reason"]
        if parsed.route != "batch":
            reply["usage"]["cost"] = parsed.model.routes[parsed.route].usd(
                parsed.prompt.tokens, cache_use, output.tokens
            )
        return reply

    def error(self, status, message, code=None, param=None, kind=None, headers=None, **more):
        return ApiError(status, {"error": {"code": status, "message": message, **more}}, headers)

    def from_upstream(self, status, body):
        """Source: pydantic-ai's recordings."""
        return self.error(
            status, "Provider returned error", metadata={"provider_name": "Acme", "raw": json.dumps(body)}
        )

    def unsupported(self, field, value=None):
        return self.from_upstream(400, OpenAI().unsupported(field, value).body)

    def too_long(self, parsed, limit):
        message = f"prompt is too long: {parsed.prompt.tokens} tokens > {limit} maximum"
        return self.from_upstream(400, {"error": {"message": message}})

    def no_credit(self):
        return self.error(402, "Insufficient credits.")

    def unknown_model(self, name):
        return self.error(400, f"{name} is not a valid model ID")

    def limit_headers(self, bucket):
        return {}


class OpenRouterBatches(BatchApi):
    """A batch API with no files: the requests are in the body that creates the batch, and results are JSON."""

    def routes(self):
        return [
            Route("POST", "/api/v1/batches", "create", self.create),
            Route("GET", "/api/v1/batches", "list", self.list_batches),
            Route("GET", "/api/v1/batches/{id}", "check", self.check),
            Route("GET", "/api/v1/batches/{id}/results", "download", self.results),
            Route("POST", "/api/v1/batches/{id}/cancel", "cancel", self.cancel),
            Route("DELETE", "/api/v1/batches/{id}", "delete", self.delete),
        ]

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        self.check_layout(body)
        model = self.account.find_model(self.dialect, body["model"])
        self.check_allowed(model, len(body["requests"]))

        batch = self.submit(model.name, body["requests"])
        routing = body.get("provider")
        batch.details["provider"] = routing
        if routing:
            batch.details["provider"] = routing.get("only", [None])[0]

        flaw = validation_flaw(model, batch.bodies)
        if flaw:
            batch.details["error"] = {"message": flaw}
            batch.end("failed")
        return batch_object(batch)

    def check_layout(self, body):
        """Check that the body that creates a batch has the right fields, in the right order."""
        routing = body.get("provider")
        if routing and routing.keys() - {"only", "allow_fallbacks"}:
            raise self.violation("A batch takes only provider.only and allow_fallbacks.")

        required_names = [name for name in body if name != "provider"]
        is_in_order = required_names == ["endpoint", "model", "requests"] and list(body)[-1] == "requests"
        if not is_in_order or body["endpoint"] != CHAT_ENDPOINT:
            raise self.violation("endpoint and model must come before requests.")

    def check_allowed(self, model, size):
        """Check that the account may run a batch of this size on this model."""
        rules = self.account.rules
        plan = self.account.plan
        if "batch" not in model.routes or "batch" in rules.reject:
            raise self.dialect.error(400, f"Model '{model.name}' does not have a :batch endpoint.")
        if not plan.has_batches:
            raise self.dialect.error(404, "No batch endpoints match your provider and data policy settings.")
        if size > (rules.batch_requests or MAX_REQUESTS):
            raise self.dialect.error(413, "The batch has more requests than your account allows.")
        if not plan.covers_estimate:
            raise self.dialect.error(402, "Insufficient credits for the estimated cost of this batch.")

    def submit(self, model_name, requests, *, foreign=False):
        keys, bodies = keys_and_bodies(requests)
        batch = Batch("openrouter", new_id("batch_"), keys, bodies, {"model": model_name}, foreign=foreign)
        self.batches.prepare(batch, model_name)
        self.batches.add(batch)
        return batch

    def add_foreign(self, size):
        body = {"max_tokens": 8, "messages": [{"role": "user", "content": "Somebody else asks."}]}
        requests = [{"custom_id": f"foreign-{number}", "body": body} for number in range(size)]
        return self.submit("anthropic/claude-haiku-5.5", requests, foreign=True)

    async def list_batches(self, request, body):
        return list_object(page_of_batches(self.batches, request.query), batch_object)

    async def check(self, request, body):
        batch = self.find_unexpired(request)
        reply = batch_object(batch)
        if batch.outcome:
            reply["results"] = self.result_rows(batch)
        return reply

    async def results(self, request, body):
        """Return a page of results. It is limited in rows and in bytes, but always holds at least one row."""
        batch = self.find_unexpired(request)
        if not batch.outcome:
            raise self.dialect.error(409, "The results are not ready.")

        rows = self.result_rows(batch)
        start = int(request.query.get("cursor", 0))
        max_rows = int(request.query["limit"])
        end = start
        page_bytes = 0
        for row in rows[start : start + max_rows]:
            page_bytes += len(dump(row))
            if page_bytes > self.account.plan.page_bytes and end > start:
                break
            end += 1

        has_more = end < len(rows)
        next_cursor = None
        if has_more:
            next_cursor = str(end)
        return {"object": "list", "data": rows[start:end], "has_more": has_more, "next_cursor": next_cursor}

    async def cancel(self, request, body):
        batch = self.find(request)
        if batch.outcome:
            raise self.dialect.error(409, "The batch has ended.")
        self.batches.cancel(batch)
        return batch_object(batch)

    async def delete(self, request, body):
        batch = self.find(request)
        if not batch.outcome:
            raise self.dialect.error(409, "The batch has not ended.")
        batch.deleted = True
        return {"id": batch.id, "object": "batch", "deleted": True}

    def find_unexpired(self, request):
        batch = self.find(request)
        if batch.outcome and self.account.plan.results_expired:
            raise self.dialect.error(410, "The batch's results have expired.")
        return batch

    def result_rows(self, batch):
        """Return a row for each request that ran."""
        rows = [result_line(key, result, batch.outcome) for key, result in batch.results if result]
        return self.batches.edit_rows(rows)


def validation_flaw(model, bodies):
    """Return why a batch that was accepted fails as a whole, or None."""
    if '"url": "data:' in json.dumps(bodies):
        return "Images must be public http(s) URLs."
    formats = {json.dumps(body.get("response_format")) for body in bodies}
    if model.name.startswith("google/") and len(formats) > 1:
        return "All requests must have the same response_format."
    return None


def batch_object(batch):
    usage = None
    if batch.outcome:
        usage = {"prompt_tokens": batch.tokens, "completion_tokens": 0, "total_tokens": batch.tokens, "cost": batch.usd}

    return {
        "id": batch.id,
        "object": "batch",
        "endpoint": CHAT_ENDPOINT,
        "completion_window": "24h",
        "provider": None,
        "status": batch_status(batch),
        "created_at": int(batch.created_at),
        "expires_at": int(batch.created_at) + DAY,
        "finalized_at": whole_seconds(batch.ended_at),
        "request_counts": {"total": batch.size, "completed": batch.successes, "failed": batch.failures},
        "usage": usage,
        "results": None,
        "error": None,
        **batch.details,
    }
