"""Groq's departures from OpenAI. Source, unless another is named: console.groq.com/docs."""

from .. import schemas
from ..account import ParsedRequest
from ..wire import take_page
from .openai import OpenAI
from .openai_batches import OpenAIBatches
from .openai_objects import batch_object

REQUESTS_PER_DAY = 120


class Groq(OpenAI):
    name = "groq"
    url_variable = "GROQ_BASE_URL"
    url_suffix = ""
    complete_path = "/openai/v1/chat/completions"
    model_path = None
    schema = staticmethod(schemas.groq_chat)

    def read(self, body, model, route):
        reasons = model.always_reasons
        if reasons and body.get("reasoning_effort") == "none":  # Source: pydantic-ai, profiles/groq.py
            raise self.error(400, "`reasoning_effort` must be one of `low`, `medium`, or `high`")

        unsupported_fields = ["logprobs"]
        if not reasons:
            unsupported_fields.append("reasoning_effort")
        for field in unsupported_fields:
            if field in body:
                raise self.error(400, f"`{field}` is not supported with this model", param=field)

        prompt = self.read_prompt(body)
        sampling = self.read_sampling(body)
        return ParsedRequest(model, route, prompt, body.get("max_completion_tokens"), reasons, **sampling)

    def failure(self, status):
        if status == 498:  # Source: the guide to flex processing.
            return self.error(498, "Flex tier capacity exceeded", "capacity_exceeded")
        return super().failure(status)

    def no_credit(self):
        return self.error(
            400, "Organization has blocked API access because a spend alert was met.", "blocked_api_access"
        )

    def too_long(self, parsed, limit):
        return self.error(400, "Please reduce the length of the messages or completion.", param="messages")

    def limit_headers(self, bucket):
        """Return the headers, in which requests are counted by the day. Source: the guide to rate limits."""
        if bucket.unit != "requests":
            return super().limit_headers(bucket)
        return {"x-ratelimit-limit-requests": REQUESTS_PER_DAY, "x-ratelimit-remaining-requests": REQUESTS_PER_DAY - 1}


class GroqBatches(OpenAIBatches):
    """Groq's batches, which need a paid plan and are listed two to a page."""

    root = "/openai/v1"
    max_bytes = 100_000_000  # Source: its SDK, resources/files.py

    async def upload(self, request, form):
        self.require_plan()
        return await super().upload(request, form)

    async def list_files(self, request, body):
        self.require_plan()
        return await super().list_files(request, body)

    def require_plan(self):
        if not self.account.plan.has_batches:
            raise self.dialect.error(403, "Not available for your plan", "not_available_for_plan")

    async def list_batches(self, request, body):
        page = take_page(self.dialect, self.batches.listed(), request.query.get("cursor"), size=2, max_size=100)
        paging = {}
        if page.has_more:
            paging["next_cursor"] = page.next_cursor
        return {"object": "list", "data": [batch_object(batch) for batch in page.items], "paging": paging}
