"""OpenAI's chat completions, which most other providers' dialects extend."""

import json
import math
import time

from .. import schemas
from ..account import ParsedRequest
from ..models import LUNA, MINI, PLAIN
from ..schema_rules import openai_flaw
from ..tokens import TOKEN_BYTES, Prompt, decode, encode
from ..tools import IMAGE, call_in, call_text
from ..wire import new_id
from .openai_errors import OpenAIErrors

BREAKPOINT_SECONDS = 1800
OUTPUT_LIMIT_REACHED = (
    "Could not finish the message because max_tokens or model output limit was reached. "
    "Please try again with higher max_tokens."
)
UNSUPPORTED_WHILE_REASONING = ("temperature", "top_p", "logprobs", "top_logprobs")
UNSUPPORTED_BY_MODEL = {
    LUNA.name: ("stop", "n", "max_tokens", "continue_final_message"),
    MINI.name: ("reasoning_effort", "prompt_cache_options", "continue_final_message"),
}
RANGES = {
    "temperature": (0, 2),
    "top_p": (0, 1),
    "top_logprobs": (0, 20),
    "max_tokens": (1, math.inf),
    "max_completion_tokens": (1, math.inf),
    "n": (1, 1),  # Real models go higher, but every reply here has one choice.
}


class OpenAI(OpenAIErrors):
    """The chat completions endpoint. With the model `PLAIN`, it acts as a compatible server of open models."""

    name = "openai"
    url_variable = "OPENAI_BASE_URL"
    url_suffix = "/v1"
    complete_path = "/v1/chat/completions"
    model_path = "/v1/models/{model}"
    schema = staticmethod(schemas.openai_chat)
    max_stops = 4

    def describe(self, model, context_tokens):
        return {"id": model.name, "object": "model", "created": 1_780_000_000, "owned_by": "system"}

    def normalize(self, body):
        return {field: value for field, value in body.items() if value is not None}

    def read(self, body, model, route):
        if model.responses_only:  # Source: github.com/docker/docker-agent/issues/313
            raise self.error(404, "This model is only supported in v1/responses and not in v1/chat/completions.")
        if "tools" in body and is_reasoning(body, model):  # Source: github.com/openai/openai-openapi/issues/541
            message = (
                f"Function tools with reasoning_effort are not supported for {model.maker_name} in "
                "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'."
            )
            raise self.error(400, message, param="reasoning_effort")
        if "metadata" in body and not body.get("store"):
            message = "The 'metadata' parameter is only allowed when 'store' is enabled."
            raise self.error(400, message, param="metadata")

        if model is not PLAIN:
            self.check_messages(body["messages"])
            self.check_schema("response_format", body.get("response_format", {}).get("json_schema", {}), "schema")
            for tool in body.get("tools", ()):
                self.check_schema("function", tool.get("function", {}), "parameters")
        return self.read_chat(body, model, route)

    def check_messages(self, messages):
        for message in messages:
            extra_fields = schemas.own_message_fields(message)
            if extra_fields:
                raise self.unsupported(extra_fields[0])
            if any(len(call["id"]) > 40 for call in message.get("tool_calls", ())):
                raise self.error(400, "Invalid 'id': string too long. Expected a string with maximum length 40.")

    def check_schema(self, kind, definition, field):
        """Check the JSON Schema in this field of a reply format or a function, if it is to be enforced."""
        if not definition.get("strict"):
            return
        flaw = openai_flaw(definition.get(field) or {})
        if flaw:
            raise self.error(400, f"Invalid schema for {kind} '{definition['name']}': {flaw}", "invalid_json_schema")

    def read_chat(self, body, model, route):
        """Return a chat body as a `ParsedRequest`, under the rules that the Responses endpoint shares."""
        reasons = is_reasoning(body, model)
        self.check_supported(body, model, reasons)
        if body.get("service_tier") == "flex" and route == "live":
            route = "flex"

        prompt = self.read_prompt(body)
        if model.is_a(MINI) and prompt.breakpoints:
            raise self.unsupported("prompt_cache_breakpoint")
        add_implicit_breakpoint(prompt, body, model)

        max_tokens = body.get("max_completion_tokens", body.get("max_tokens"))
        # Source of these two: recorded calls in github.com/TAIPANBOX/typryx
        if max_tokens in range(1, model.least_tokens):
            raise self.error(400, OUTPUT_LIMIT_REACHED)
        if model.is_a(LUNA) and body.get("top_logprobs", 0) > 5:
            message = "Invalid value for 'top_logprobs': must be less than or equal to 5."
            raise self.error(400, message, param="top_logprobs")

        parsed = ParsedRequest(model, route, prompt, max_tokens, reasons, **self.read_sampling(body))
        if model is not PLAIN:
            parsed.cache_key = body.get("prompt_cache_key")
        return parsed

    def check_supported(self, body, model, reasons):
        """Check that the model takes every field of the body, and its service tier."""
        unsupported_fields = UNSUPPORTED_BY_MODEL.get(model.maker_name, ())
        if reasons:
            unsupported_fields += UNSUPPORTED_WHILE_REASONING
        for field in unsupported_fields:
            if field in body:
                raise self.unsupported(field)

        if body.get("service_tier") == "flex" and "flex" not in model.routes:
            raise self.unsupported("service_tier", "flex")

    def read_prompt(self, body):
        prompt = Prompt([(message["role"], self.read_turn(message)) for message in body["messages"]])
        if not prompt.parts:
            raise self.error(400, "Invalid 'messages': empty array.", "empty_array", "messages")
        return prompt

    def read_turn(self, message):
        """Return the parts of a message for `Prompt`: its content, and then its tool calls."""
        calls = [call[call["type"]] for call in message.get("tool_calls", ())]
        parts = []
        if message.get("content") or not calls:
            parts += self.read_parts(message["content"])
        for call in calls:
            parts.append((earlier_call_text(call), None))
        return parts

    def read_parts(self, content):
        if isinstance(content, str):
            return [(content, None)]
        if not content:
            raise self.error(400, "Invalid 'content': empty array.", "empty_array", "messages")
        if any(part.get("prompt_cache_breakpoint", {}).get("ttl") == "12h" for part in content):
            raise self.unsupported("ttl", "12h")
        return [(text_of(part), lifetime_of(part)) for part in content]

    def read_sampling(self, body):
        """Check the sampling settings, and return them as keywords for `ParsedRequest`."""
        for field, (low, high) in RANGES.items():
            if field in body and not low <= body[field] <= high:
                raise self.error(400, f"Invalid '{field}': expected {low} to {high}.", "invalid_value", field)

        top_logprobs = None
        if body.get("logprobs"):
            top_logprobs = body.get("top_logprobs", 0)
        elif "top_logprobs" in body:
            raise self.error(400, "'top_logprobs' needs 'logprobs' to be true.", "invalid_value", "top_logprobs")

        stops = body.get("stop", [])
        if isinstance(stops, str):
            stops = [stops]
        if len(stops) > self.max_stops:
            raise self.error(400, "Invalid 'stop': array too long.", "array_above_max_length", "stop")

        return {"stops": stops, "top_logprobs": top_logprobs, "temperature": body.get("temperature")}

    def metered_tokens(self, parsed, cache_use):
        return parsed.prompt.tokens + (parsed.max_tokens or 0)

    def write(self, parsed, cache_use, output):
        reply = {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": parsed.model.maker_name,
            "choices": [write_choice(parsed, output)],
            "usage": write_usage(parsed, cache_use, output),
        }
        if parsed.model.is_a(LUNA, MINI):
            reply["service_tier"] = service_tier(parsed.route)
        return reply


def is_reasoning(body, model):
    if model.is_a(LUNA) and body.get("reasoning_effort") != "none":
        return True
    return model.always_reasons


def add_implicit_breakpoint(prompt, body, model):
    """Mark the prompt's end for caching, on a model that does so unless the request opts out.

    Source, also for the resellers: the guides to prompt caching of OpenAI, Azure and OpenRouter.
    """
    if model.is_a(LUNA) and body.get("prompt_cache_options", {}).get("mode") != "explicit":
        prompt.mark_end(BREAKPOINT_SECONDS)


def earlier_call_text(call):
    """Return the text of an earlier call. A function has "arguments", and a custom tool has an "input"."""
    return call_text(call["name"], call.get("arguments", call.get("input")))


def text_of(part):
    if "image_url" in part:
        return IMAGE
    return part["text"]


def lifetime_of(part):
    if "prompt_cache_breakpoint" in part:
        return BREAKPOINT_SECONDS
    return None


def service_tier(route):
    if route == "flex":
        return "flex"
    return "default"


def write_choice(parsed, output):
    message = {"role": "assistant", "content": output.text, "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
    if parsed.top_logprobs is not None:
        choice["logprobs"] = {"content": token_logprobs(output.text or "", parsed.top_logprobs)}
    if output.capped:
        choice["finish_reason"] = "length"

    call = call_in(output)
    if call:
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        message["content"] = None
        message["tool_calls"] = [{"id": new_id("call_"), "type": "function", "function": function}]
        choice["finish_reason"] = "tool_calls"
    return choice


def write_usage(parsed, cache_use, output):
    prompt_details = {"cached_tokens": cache_use.cached_tokens}
    if parsed.model.routes[parsed.route].write:
        prompt_details["cache_write_tokens"] = cache_use.written_tokens

    usage = {
        "prompt_tokens": parsed.prompt.tokens,
        "completion_tokens": output.tokens,
        "total_tokens": parsed.prompt.tokens + output.tokens,
        "prompt_tokens_details": prompt_details,
    }
    if parsed.model is not PLAIN:
        usage["completion_tokens_details"] = {"reasoning_tokens": output.reasoning_tokens}
    return usage


def token_logprobs(text, top_count):
    """Return an entry for each token of the text, with the `top_count` likeliest tokens in its place.

    The token itself has probability 0.75. Each alternative, digits first, has a quarter of the one before.
    """
    ids = encode(text)
    entries = []
    for start in range(0, len(ids), TOKEN_BYTES):
        token = decode(ids[start : start + TOKEN_BYTES])
        candidates = dict.fromkeys([token, *"01abcdefghijklmnopqrs"])
        ranked = [
            {"token": candidate, "logprob": math.log(0.75 / 4**rank), "bytes": list(candidate.encode())}
            for rank, candidate in enumerate(candidates)
        ]
        entries.append(ranked[0] | {"top_logprobs": ranked[:top_count]})
    return entries


def top_logprobs_by_token(entry):
    return {candidate["token"]: candidate["logprob"] for candidate in entry["top_logprobs"]}
