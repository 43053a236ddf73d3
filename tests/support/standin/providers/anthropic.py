"""Anthropic's messages."""

import re
import time

from .. import schemas
from ..account import ParsedRequest
from ..caches import HOUR, MAX_BREAKPOINTS
from ..models import OLD_HAIKU
from ..schema_rules import claude_flaw
from ..tokens import Prompt
from ..tools import IMAGE, call_in, call_text
from ..wire import ApiError, hint_seconds, new_id, rfc3339
from .dialect import Dialect, bearer_token

VERSIONS = ("2023-06-01", "2026-10-21")  # The SDK sends the later one. Both are served alike.
LIFETIME_SECONDS = {"5m": 300, "1h": HOUR}
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Anthropic(Dialect):
    name = "anthropic"
    url_variable = "ANTHROPIC_BASE_URL"
    complete_path = "/v1/messages"
    model_path = "/v1/models/{model}"
    schema = staticmethod(schemas.anthropic_message)

    def describe(self, model, context_tokens):
        return {
            "type": "model",
            "id": model.name,
            "display_name": model.name,
            "created_at": "2026-10-01T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": context_tokens,
        }

    def read(self, body, model, route):
        if not body["messages"]:
            raise self.error(400, "messages: at least one message is required")
        if body["messages"][-1]["role"] == "assistant":
            raise self.error(400, "This model does not support assistant message prefill.")

        min_tokens = 0
        if route == "batch":
            min_tokens = 1
        if body["max_tokens"] < min_tokens:
            raise self.error(400, f"max_tokens: Input should be greater than or equal to {min_tokens}")

        stops = body.get("stop_sequences", [])
        if not all(stop.strip() for stop in stops):
            raise self.error(400, "stop_sequences: each stop sequence must contain non-whitespace")

        reasons = self.read_thinking(body, model)
        self.check_sampling(body, model)
        self.check_schemas(body)
        self.check_call_ids(body["messages"])
        prompt = self.read_prompt(body)
        temperature = body.get("temperature")
        return ParsedRequest(model, route, prompt, body["max_tokens"], reasons, stops, temperature=temperature)

    def read_thinking(self, body, model):
        """Return whether the model reasons. Each model takes at most one of the two ways to turn that off."""
        if "thinking" not in body:
            return not model.is_a(OLD_HAIKU)

        setting = body["thinking"].get("type")
        if setting not in ("disabled", "between_tools"):
            return True
        if setting != (model.min_thinking or "disabled"):
            raise self.error(400, f'"thinking.type.{setting}" is not supported for this model.')
        return False

    def check_sampling(self, body, model):
        fields = [field for field in ("temperature", "top_p") if field in body]
        if fields and not model.takes_temperature:  # Source: LiteLLM, llms/anthropic/common_utils.py
            raise self.error(400, f"`{fields[0]}` is deprecated for this model.")
        if len(fields) > 1:  # Source: github.com/SalesforceAIResearch/MCP-Universe/issues/49
            raise self.error(400, "`temperature` and `top_p` cannot both be specified for this model.")

    def check_schemas(self, body):
        """Check each JSON Schema that is to be enforced."""
        reply_schema = body.get("output_config", {}).get("format", {}).get("schema")
        if reply_schema is not None:
            self.check_schema("output_config.format.schema", reply_schema)
        for number, tool in enumerate(body.get("tools", ())):
            if tool.get("strict"):
                self.check_schema(f"tools.{number}.custom", tool["input_schema"])

    def check_schema(self, field, schema):
        flaw = claude_flaw(schema)
        if flaw:
            raise self.error(400, f"{field}: {flaw}")

    def check_call_ids(self, messages):
        """Check that each tool call has a valid id of its own, and one result."""
        blocks = []
        for message in messages:
            if isinstance(message["content"], list):
                blocks += message["content"]

        call_ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if not all(re.fullmatch("[a-zA-Z0-9_-]+", call_id) for call_id in call_ids):
            raise self.error(400, "messages: tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
        if len(set(call_ids)) < len(call_ids):
            raise self.error(400, "messages: `tool_use` ids must be unique")

        answered_ids = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(call_ids) != sorted(answered_ids):
            raise self.error(400, "messages: Each `tool_use` block must have a corresponding `tool_result` block.")

    def read_prompt(self, body):
        messages = []
        if body.get("system"):
            messages.append(("system", self.read_parts("system", body["system"])))
        for message in body["messages"]:
            messages.append((message["role"], self.read_parts("messages", message["content"])))
        prompt = Prompt(messages)

        automatic_seconds = cache_lifetime(body)
        if automatic_seconds:
            prompt.mark_end(automatic_seconds)

        lifetimes = [seconds for _, seconds in prompt.breakpoints]
        if len(lifetimes) > MAX_BREAKPOINTS:
            raise self.error(400, f"A maximum of 4 blocks with cache_control may be provided. Found {len(lifetimes)}.")
        if lifetimes != sorted(lifetimes, reverse=True):
            raise self.error(400, "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")
        return prompt

    def read_parts(self, field, content):
        if isinstance(content, str):
            parts = [(content, None)]
        else:
            parts = [(text_of(block), cache_lifetime(block)) for block in content]

        if not parts or not all(text for text, _ in parts):
            raise self.error(400, f"{field}: text content blocks must be non-empty")
        if any(text.isspace() for text, _ in parts):
            raise self.error(400, f"{field}: text content blocks must contain non-whitespace text")
        return parts

    def metered_tokens(self, parsed, cache_use):
        return parsed.prompt.tokens - cache_use.cached_tokens

    def write(self, parsed, cache_use, output):
        content = []
        if output.reasoning_tokens:
            content.append({"type": "thinking", "thinking": "", "signature": new_id()})
        call = call_in(output)
        if call:
            content.append({"type": "tool_use", "id": new_id("toolu_"), "name": call.name, "input": call.arguments})
        elif output.text:
            content.append({"type": "text", "text": output.text})

        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": parsed.model.name,
            "content": content,
            "stop_reason": stop_reason(output),
            "stop_sequence": output.stop,
            "usage": write_usage(parsed, cache_use, output),
        }

    def error(self, status, message, headers=None):
        if status in ERROR_TYPES:
            kind = ERROR_TYPES[status]
        elif status >= 500:
            kind = "api_error"
        else:
            kind = "invalid_request_error"
        body = {"type": "error", "error": {"type": kind, "message": message}, "request_id": new_id("req_")}
        return ApiError(status, body, headers)

    def authenticate(self, request, key):
        sent = request.headers.get("x-api-key", bearer_token(request))  # The SDK sends its key as a bearer token.
        if sent != key:
            raise self.error(401, f"invalid x-api-key: {sent}")
        if request.headers.get("anthropic-version") not in VERSIONS:
            raise self.error(400, f"anthropic-version: header is required, and must be one of {VERSIONS}")

    def no_credit(self):
        return self.error(402, "Your credit balance is too low to access the Anthropic API.")

    def unknown_model(self, name):
        return self.error(404, f"model: {name}")

    def unsupported(self, field, value=None):
        if value is None:
            return self.error(400, f"{field}: not supported for this model.")
        return self.error(400, f"{field}: {value!r} is not supported for this model.")

    def failure(self, status):
        if status == 529:
            return self.error(status, "Overloaded")
        if status >= 500:
            return self.error(status, "Internal server error")
        return self.error(status, "Request refused")

    def too_long(self, parsed, limit):
        return self.error(400, f"prompt is too long: {parsed.prompt.tokens} tokens > {limit} maximum")

    def throttled(self, shortage):
        unit = shortage.unit
        if unit == "tokens":
            unit = "input tokens"
        message = f"This request would exceed your organization's rate limit of {shortage.limit:,} {unit} per minute."

        headers = {}
        if shortage.seconds is not None:
            headers["retry-after"] = hint_seconds(shortage.seconds)
        return self.error(429, message, headers)

    def limit_headers(self, bucket):
        reset_time = rfc3339(time.time() + bucket.reset_seconds)
        remaining = bucket.remaining
        units = [bucket.unit]
        if bucket.unit == "tokens":
            units.append("input-tokens")

        headers = {}
        for unit in units:
            headers[f"anthropic-ratelimit-{unit}-limit"] = bucket.limit
            headers[f"anthropic-ratelimit-{unit}-remaining"] = remaining
            headers[f"anthropic-ratelimit-{unit}-reset"] = reset_time
        return headers


def cache_lifetime(block):
    """Return the seconds that the `cache_control` of a block or of a whole body asks for, or None."""
    control = block.get("cache_control")
    if not control:
        return None
    return LIFETIME_SECONDS[control.get("ttl", "5m")]


def text_of(block):
    if block["type"] == "tool_use":
        return call_text(block["name"], block["input"])
    if block["type"] == "tool_result":
        return f"Result: {block['content']}"
    if block["type"] == "image":
        return IMAGE
    return block["text"]


def stop_reason(output):
    if call_in(output):
        return "tool_use"
    if output.capped:
        return "max_tokens"
    if output.stop:
        return "stop_sequence"
    return "end_turn"


def write_usage(parsed, cache_use, output):
    cache_creation = {}
    for ttl, seconds in LIFETIME_SECONDS.items():
        cache_creation[f"ephemeral_{ttl}_input_tokens"] = cache_use.written_by_lifetime[seconds]

    service_tier = "standard"
    if parsed.route == "batch":
        service_tier = "batch"

    return {
        "input_tokens": cache_use.plain_tokens(parsed.prompt.tokens),
        "cache_creation_input_tokens": cache_use.written_tokens,
        "cache_read_input_tokens": cache_use.cached_tokens,
        "cache_creation": cache_creation,
        "output_tokens": output.tokens,
        "output_tokens_details": {"thinking_tokens": output.reasoning_tokens},
        "service_tier": service_tier,
    }
