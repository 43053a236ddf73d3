"""OpenRouter. Source, unless another is named: its SDK, and openrouter.ai/docs."""

import json

from .. import schemas
from ..account import Ask
from ..batches import Batch
from ..models import HAIKU, LUNA
from ..wire import ApiError, Route, dump, new_id, page
from .anthropic import lifetime
from .openai import BREAKPOINT_SECONDS, OUTPUT_LIMIT_REACHED, OpenAI
from .openai_objects import ENDPOINT, listing

MOST_REQUESTS = 5000


def parameters(model):
    sampling = ["temperature", "top_p"] if model.takes_temperature else []
    reasoning = ["reasoning"] if model.least_thinking or model.is_a(HAIKU, LUNA) else []
    return ["max_tokens", "response_format", "stop", *sampling, *reasoning, *(["seed"] if model.is_a(LUNA) else [])]


class OpenRouter(OpenAI):
    name, url_variable, url_suffix = "openrouter", "OPENROUTER_BASE_URL", "/api/v1"
    complete_path, model_path = "/api/v1/chat/completions", "/api/v1/models/{model:[^/]+/[^/]+}/endpoints"
    schema = staticmethod(schemas.openrouter_chat)

    def describe(self, model, context_tokens):
        return {"data": {"id": model.name, "endpoints": [{"supported_parameters": parameters(model)}]}}

    def read(self, body, model, route):
        lacking = body.keys() & {"temperature", "top_p", "seed", "reasoning"} - set(parameters(model))
        if lacking and body.get("provider", {}).get("require_parameters"):
            raise self.error(404, "No endpoints found that can handle the requested parameters.")
        body = {field: value for field, value in body.items() if field not in lacking}  # Else they are ignored.
        is_off = body.get("reasoning", {}).get("effort") == "none"
        if is_off and model.least_thinking == "always":
            raise self.error(400, "Reasoning is mandatory for this endpoint and cannot be disabled.")
        if body["max_tokens"] < model.least_tokens:
            raise self.from_upstream(400, {"error": {"message": OUTPUT_LIMIT_REACHED}})
        prompt = self.read_prompt(body)
        if model.is_a(LUNA) and body.get("prompt_cache_options", {}).get("mode") != "explicit":
            prompt.breakpoints.append((len(prompt.parts) - 1, BREAKPOINT_SECONDS))
        # With no session id, a call goes to a host chosen by its first messages, the question included.
        upstream = body.get("session_id", hash(tuple(prompt.turns[:2]))) if route == "live" else None
        reasons = "reasoning" in parameters(model) and not is_off
        return Ask(model, route, prompt, body["max_tokens"], reasons, cache_key=upstream, **self.read_sampling(body))

    def read_parts(self, content):
        if isinstance(content, str) or not any("cache_control" in part for part in content):
            return super().read_parts(content)
        return [(part["text"], lifetime(part)) for part in content]

    def write(self, ask, use, output):
        reply = super().write(ask, use, output) | {"model": ask.model.name, "system_fingerprint": None}
        reply["choices"][0]["native_finish_reason"] = reply["choices"][0]["finish_reason"]
        if ask.route != "batch":
            reply["usage"]["cost"] = ask.model.routes[ask.route].usd(ask.prompt.tokens, use, output.tokens)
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

    def overflow(self, ask, limit):
        message = f"prompt is too long: {ask.prompt.tokens} tokens > {limit} maximum"
        return self.from_upstream(400, {"error": {"message": message}}) if ask.prompt.tokens > limit else None

    def no_credit(self):
        return self.error(402, "Insufficient credits.")

    def unknown_model(self, name):
        return self.error(400, f"{name} is not a valid model ID")

    def limit_headers(self, bucket):
        return {}


class OpenRouterBatches:
    def __init__(self, batches):
        self.batches, self.account, self.dialect = batches, batches.account, batches.dialect

    def routes(self):
        return [
            Route("POST", "/api/v1/batches", "create", self.create),
            Route("GET", "/api/v1/batches", "list", self.list),
            Route("GET", "/api/v1/batches/{id}", "check", self.check),
            Route("GET", "/api/v1/batches/{id}/results", "download", self.results),
            Route("POST", "/api/v1/batches/{id}/cancel", "cancel", self.cancel),
            Route("DELETE", "/api/v1/batches/{id}", "delete", self.delete),
        ]

    async def create(self, request, body):
        self.account.require_credit(self.dialect)
        pinned, requests = body.get("provider"), body["requests"]
        if pinned and pinned.keys() - {"only", "allow_fallbacks"}:
            raise self.account.violation(self.dialect, "A batch takes only provider.only and allow_fallbacks.")
        if [name for name in body if name != "provider"] != ["endpoint", "model", "requests"]:
            raise self.account.violation(self.dialect, "endpoint and model must come before requests.")
        if list(body)[-1] != "requests" or body["endpoint"] != ENDPOINT:
            raise self.account.violation(self.dialect, "endpoint and model must come before requests.")
        model = self.account.model(self.dialect, body["model"])
        if "batch" not in model.routes or "batch" in self.account.rules.reject:
            raise self.dialect.error(400, f"Model '{model.name}' does not have a :batch endpoint.")
        if not self.account.plan.has_batches:
            raise self.dialect.error(404, "No batch endpoints match your provider and data policy settings.")
        if len(requests) > (self.account.rules.batch_requests or MOST_REQUESTS):
            raise self.dialect.error(413, "The batch has more requests than your account allows.")
        if not self.account.plan.covers_estimate:
            raise self.dialect.error(402, "Insufficient credits for the estimated cost of this batch.")
        batch = self.submit(model.name, requests)
        batch.details["provider"] = pinned and pinned.get("only", [None])[0]
        if flaw := validation_flaw(model, batch.bodies):
            batch.details["error"] = {"message": flaw}
            batch.end("failed")
        return shown(batch)

    def submit(self, model_name, requests, *, foreign=False):
        keys, bodies = [each["custom_id"] for each in requests], [each["body"] for each in requests]
        batch = Batch("openrouter", new_id("batch_"), keys, bodies, {"model": model_name}, foreign=foreign)
        self.batches.prepare(batch, model_name)
        return self.batches.add(batch)

    def add_foreign(self, size):
        body = {"max_tokens": 8, "messages": [{"role": "user", "content": "Somebody else asks."}]}
        requests = [{"custom_id": f"foreign-{n}", "body": body} for n in range(size)]
        return self.submit("anthropic/claude-haiku-5.5", requests, foreign=True)

    async def list(self, request, body):
        after, size = request.query.get("after"), request.query.get("limit", 20)
        return listing(shown, *page(self.dialect, self.batches.listed(), after, size, 100))

    async def check(self, request, body):
        batch = self.unexpired(request)
        return shown(batch) | {"results": self.rows(batch) if batch.outcome else None}

    async def results(self, request, body):
        if not (batch := self.unexpired(request)).outcome:
            raise self.dialect.error(409, "The results are not ready.")
        rows, start = self.rows(batch), int(request.query.get("cursor", 0))
        end, page_bytes = start, 0
        for row in rows[start : start + int(request.query["limit"])]:
            page_bytes += len(dump(row))
            if page_bytes > self.account.plan.page_bytes and end > start:
                break
            end += 1
        more = end < len(rows)
        return {"object": "list", "data": rows[start:end], "has_more": more, "next_cursor": str(end) if more else None}

    async def cancel(self, request, body):
        if (batch := self.batches.find(request.match_info["id"])).outcome:
            raise self.dialect.error(409, "The batch has ended.")
        self.batches.cancel(batch)
        return shown(batch)

    async def delete(self, request, body):
        if not (batch := self.batches.find(request.match_info["id"])).outcome:
            raise self.dialect.error(409, "The batch has not ended.")
        batch.deleted = True
        return {"id": batch.id, "object": "batch", "deleted": True}

    def unexpired(self, request):
        batch = self.batches.find(request.match_info["id"])
        if batch.outcome and self.account.plan.results_expired:
            raise self.dialect.error(410, "The batch's results have expired.")
        return batch

    def rows(self, batch):
        return self.batches.edited(result_row(key, result) for key, result in batch.results if result)


def validation_flaw(model, bodies):
    """Why a batch that was accepted fails as a whole."""
    if '"url": "data:' in json.dumps(bodies):
        return "Images must be public http(s) URLs."
    formats = {json.dumps(body.get("response_format")) for body in bodies}
    if model.name.startswith("google/") and len(formats) > 1:
        return "All requests must have the same response_format."
    return None


def result_row(key, result):
    status, body = (result.status, result.body) if isinstance(result, ApiError) else (200, result)
    response = {"status_code": status, "request_id": new_id("req_"), "body": body}
    return {"id": new_id("batch_req_"), "custom_id": key, "response": response, "error": None}


def shown(batch):
    failed = sum(isinstance(result, ApiError) for _, result in batch.results)
    usage = {"prompt_tokens": batch.tokens, "completion_tokens": 0, "total_tokens": batch.tokens, "cost": batch.usd}
    return {
        "id": batch.id,
        "object": "batch",
        "endpoint": ENDPOINT,
        "completion_window": "24h",
        "provider": None,
        "status": batch.outcome or ("cancelling" if batch.cancelled_at else "in_progress"),
        "created_at": int(batch.created_at),
        "expires_at": int(batch.created_at) + 86_400,
        "finalized_at": batch.ended_at and int(batch.ended_at),
        "request_counts": {"total": batch.size, "completed": batch.successes, "failed": failed},
        "usage": usage if batch.outcome else None,
        "results": None,
        "error": None,
        **batch.details,
    }
