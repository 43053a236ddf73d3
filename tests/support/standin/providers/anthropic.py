"""Anthropic's messages."""

import re
import time

from .. import schemas
from ..account import Ask
from ..caches import HOUR
from ..models import OLD_HAIKU
from ..schema_rules import claude_flaw
from ..tokens import Prompt
from ..tools import IMAGE, call_in, spelt
from ..wire import ApiError, hint_seconds, new_id, rfc3339

VERSIONS = ("2023-06-01", "2026-10-21")  # The SDK sends the later one. Both are served alike.
LIFETIMES = {"5m": 300, "1h": HOUR}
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


def lifetime(holder):
    control = holder.get("cache_control")
    return control and LIFETIMES[control.get("ttl", "5m")]


def text_of(block):
    if block["type"] == "tool_use":
        return spelt(block["name"], block["input"])
    if block["type"] == "tool_result":
        return f"Result: {block['content']}"
    return IMAGE if block["type"] == "image" else block["text"]


class Anthropic:
    name = "anthropic"
    url_variable, url_suffix = "ANTHROPIC_BASE_URL", ""
    complete_path, model_path = "/v1/messages", "/v1/models/{model}"
    schema = staticmethod(schemas.anthropic_message)
    keeps_expired_results = True

    def describe(self, model, context_tokens):
        return {
            "type": "model",
            "id": model.name,
            "display_name": model.name,
            "created_at": "2026-10-01T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": context_tokens,
        }

    def normalize(self, body):
        return body

    def read(self, body, model, route):
        if not body["messages"]:
            raise self.error(400, "messages: at least one message is required")
        if body["messages"][-1]["role"] == "assistant":
            raise self.error(400, "This model does not support assistant message prefill.")
        if body["max_tokens"] < (least := 1 if route == "batch" else 0):
            raise self.error(400, f"max_tokens: Input should be greater than or equal to {least}")
        stops = body.get("stop_sequences", [])
        if not all(stop.strip() for stop in stops):
            raise self.error(400, "stop_sequences: each stop sequence must contain non-whitespace")
        thinking = body.get("thinking", {"type": "disabled"} if model.is_a(OLD_HAIKU) else {}).get("type")
        reasons = thinking not in ("disabled", "between_tools")
        if not reasons and thinking != (model.least_thinking or "disabled"):
            raise self.error(400, f'"thinking.type.{thinking}" is not supported for this model.')
        for field in sorted(sampling := body.keys() & {"temperature", "top_p"}):
            if not model.takes_temperature:  # Source: LiteLLM, llms/anthropic/common_utils.py
                raise self.error(400, f"`{field}` is deprecated for this model.")
        if len(sampling) > 1:  # Source: github.com/SalesforceAIResearch/MCP-Universe/issues/49
            raise self.error(400, "`temperature` and `top_p` cannot both be specified for this model.")
        self.check_schemas(body)
        self.check_call_ids(body["messages"])
        prompt, temperature = self.read_prompt(body), body.get("temperature")
        return Ask(model, route, prompt, body["max_tokens"], reasons, stops, temperature=temperature)

    def check_schemas(self, body):
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        if schema is not None and (flaw := claude_flaw(schema)):
            raise self.error(400, f"output_config.format.schema: {flaw}")
        for number, tool in enumerate(body.get("tools", ())):
            if tool.get("strict") and (flaw := claude_flaw(tool["input_schema"])):
                raise self.error(400, f"tools.{number}.custom: {flaw}")

    def check_call_ids(self, messages):
        blocks = [block for message in messages if isinstance(message["content"], list) for block in message["content"]]
        ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if not all(re.fullmatch("[a-zA-Z0-9_-]+", each) for each in ids):
            raise self.error(400, "messages: tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
        if len(set(ids)) < len(ids):
            raise self.error(400, "messages: `tool_use` ids must be unique")
        if sorted(ids) != sorted(block["tool_use_id"] for block in blocks if block["type"] == "tool_result"):
            raise self.error(400, "messages: Each `tool_use` block must have a corresponding `tool_result` block.")

    def read_prompt(self, body):
        system = [("system", self.read_parts("system", body["system"]))] if body.get("system") else []
        turns = [(message["role"], self.read_parts("messages", message["content"])) for message in body["messages"]]
        prompt = Prompt(system + turns)
        if seconds := lifetime(body):
            prompt.breakpoints.append((len(prompt.parts) - 1, seconds))
        lifetimes = [seconds for _, seconds in prompt.breakpoints]
        if len(lifetimes) > 4:
            raise self.error(400, f"A maximum of 4 blocks with cache_control may be provided. Found {len(lifetimes)}.")
        if lifetimes != sorted(lifetimes, reverse=True):
            raise self.error(400, "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")
        return prompt

    def read_parts(self, field, content):
        parts = [(content, None)] if isinstance(content, str) else [(text_of(b), lifetime(b)) for b in content]
        if not parts or not all(text for text, _ in parts):
            raise self.error(400, f"{field}: text content blocks must be non-empty")
        if any(text.isspace() for text, _ in parts):
            raise self.error(400, f"{field}: text content blocks must contain non-whitespace text")
        return parts

    def metered_tokens(self, ask, use):
        return ask.prompt.tokens - use.cached_tokens

    def write(self, ask, use, output):
        thinking = [{"type": "thinking", "thinking": "", "signature": new_id()}] if output.reasoning_tokens else []
        content = [{"type": "text", "text": output.text}] if output.text else []
        finish = "max_tokens" if output.capped else "stop_sequence" if output.stop else "end_turn"
        if call := call_in(output):
            content = [{"type": "tool_use", "id": new_id("toolu_"), "name": call[0], "input": call[1]}]
            finish = "tool_use"
        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": ask.model.name,
            "content": thinking + content,
            "stop_reason": finish,
            "stop_sequence": output.stop,
            "usage": {
                "input_tokens": ask.prompt.tokens - use.cached_tokens - use.written.total(),
                "cache_creation_input_tokens": use.written.total(),
                "cache_read_input_tokens": use.cached_tokens,
                "cache_creation": {f"ephemeral_{ttl}_input_tokens": use.written[s] for ttl, s in LIFETIMES.items()},
                "output_tokens": output.tokens,
                "output_tokens_details": {"thinking_tokens": output.reasoning_tokens},
                "service_tier": "batch" if ask.route == "batch" else "standard",
            },
        }

    def error(self, status, message, headers=None):
        kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        body = {"type": "error", "error": {"type": kind, "message": message}, "request_id": new_id("req_")}
        return ApiError(status, body, headers)

    def authenticate(self, request, key):
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")  # The SDK sends its key this way.
        if (sent := request.headers.get("x-api-key", bearer)) != key:
            raise self.error(401, f"invalid x-api-key: {sent}")
        if request.headers.get("anthropic-version") not in VERSIONS:
            raise self.error(400, f"anthropic-version: header is required, and must be one of {VERSIONS}")

    def no_credit(self):
        return self.error(402, "Your credit balance is too low to access the Anthropic API.")

    def unknown_model(self, name):
        return self.error(404, f"model: {name}")

    def malformed(self, message, param):
        return self.error(400, message)

    def unsupported(self, field, value=None):
        setting = "" if value is None else f"{value!r} is "
        return self.error(400, f"{field}: {setting}not supported for this model.")

    def failure(self, status):
        message = "Overloaded" if status == 529 else "Internal server error" if status >= 500 else "Request refused"
        return self.error(status, message)

    def overflow(self, ask, limit):
        tokens = ask.prompt.tokens
        return self.error(400, f"prompt is too long: {tokens} tokens > {limit} maximum") if tokens > limit else None

    def throttled(self, shortage):
        unit = "input tokens" if shortage.unit == "tokens" else "requests"
        message = f"This request would exceed your organization's rate limit of {shortage.limit:,} {unit} per minute."
        headers = None if shortage.seconds is None else {"retry-after": hint_seconds(shortage.seconds)}
        return self.error(429, message, headers)

    def limit_headers(self, bucket):
        reset = rfc3339(time.time() + bucket.reset_seconds)
        values = {"limit": bucket.limit, "remaining": bucket.remaining, "reset": reset}
        units = ["tokens", "input-tokens"] if bucket.unit == "tokens" else ["requests"]
        return {f"anthropic-ratelimit-{unit}-{name}": value for unit in units for name, value in values.items()}
