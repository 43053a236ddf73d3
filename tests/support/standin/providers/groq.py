"""Groq's departures from OpenAI. Source, unless another is named: console.groq.com/docs."""

from .. import schemas
from ..account import Ask
from ..wire import page
from .openai import OpenAI
from .openai_batches import OpenAIBatches
from .openai_objects import batch_object

REQUESTS_A_DAY = 120


class Groq(OpenAI):
    name = "groq"
    url_variable, url_suffix = "GROQ_BASE_URL", ""
    complete_path, model_path = "/openai/v1/chat/completions", None
    schema = staticmethod(schemas.groq_chat)

    def read(self, body, model, route):
        reasons, effort = model.least_thinking == "always", body.get("reasoning_effort")
        if effort == "none" and reasons:  # Source: pydantic-ai, profiles/groq.py
            raise self.error(400, "`reasoning_effort` must be one of `low`, `medium`, or `high`")
        for field in ("logprobs", *(() if reasons else ["reasoning_effort"])):
            if field in body:
                raise self.error(400, f"`{field}` is not supported with this model", param=field)
        prompt, sampling = self.read_prompt(body), self.read_sampling(body)
        return Ask(model, route, prompt, body.get("max_completion_tokens"), reasons, **sampling)

    def failure(self, status):
        """498 says that the flex tier has no capacity. Source: the guide to flex processing."""
        return (
            self.error(498, "Flex tier capacity exceeded", "capacity_exceeded")
            if status == 498
            else super().failure(status)
        )

    def no_credit(self):
        return self.error(
            400, "Organization has blocked API access because a spend alert was met.", "blocked_api_access"
        )

    def overflow(self, ask, limit):
        too_long = self.error(400, "Please reduce the length of the messages or completion.", param="messages")
        return too_long if ask.prompt.tokens > limit else None

    def limit_headers(self, bucket):
        """Those on requests are by the day. Source: the guide to rate limits."""
        daily = {"x-ratelimit-limit-requests": REQUESTS_A_DAY, "x-ratelimit-remaining-requests": REQUESTS_A_DAY - 1}
        return daily if bucket.unit == "requests" else super().limit_headers(bucket)


class GroqBatches(OpenAIBatches):
    root, max_bytes = "/openai/v1", 100_000_000  # Source: its SDK, resources/files.py

    def receive(self, request, form, purpose):
        self.require_plan()
        return super().receive(request, form, purpose)

    async def list_files(self, request, body):
        self.require_plan()
        return await super().list_files(request, body)

    def require_plan(self):
        if not self.account.plan.has_batches:
            raise self.dialect.error(403, "Not available for your plan", "not_available_for_plan")

    async def list(self, request, body):
        batches, more = page(self.dialect, self.batches.listed(), request.query.get("cursor"), 2, 100)
        paging = {"next_cursor": batches[-1].id} if more else {}
        return {"object": "list", "data": list(map(batch_object, batches)), "paging": paging}
