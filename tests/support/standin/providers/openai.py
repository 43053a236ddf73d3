"""OpenAI's chat completions."""

import json
import math
import time

from .. import schemas
from ..account import Ask
from ..models import LUNA, MINI, PLAIN
from ..schema_rules import openai_flaw
from ..tokens import Prompt, decode, encode
from ..tools import IMAGE, call_in, spelt
from ..wire import new_id
from .openai_errors import OpenAIErrors

BREAKPOINT_SECONDS = 1800
OUTPUT_LIMIT_REACHED = (
    "Could not finish the message because max_tokens or model output limit was reached. "
    "Please try again with higher max_tokens."
)
SAMPLING = ("temperature", "top_p", "logprobs", "top_logprobs")
UNSUPPORTED = {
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
    name = "openai"
    url_variable, url_suffix = "OPENAI_BASE_URL", "/v1"
    complete_path, model_path = "/v1/chat/completions", "/v1/models/{model}"
    schema = staticmethod(schemas.openai_chat)
    keeps_expired_results = True
    most_stops = 4

    def describe(self, model, context_tokens):
        return {"id": model.name, "object": "model", "created": 1_780_000_000, "owned_by": "system"}

    def normalize(self, body):
        return {field: value for field, value in body.items() if value is not None}

    def read(self, body, model, route):
        if model.responses_only:  # Source: github.com/docker/docker-agent/issues/313
            raise self.error(404, "This model is only supported in v1/responses and not in v1/chat/completions.")
        if "tools" in body and is_reasoning(body, model):  # Source: github.com/openai/openai-openapi/issues/541
            message = (
                f"Function tools with reasoning_effort are not supported for {model.family or model.name} in "
                "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'."
            )
            raise self.error(400, message, None, "reasoning_effort")
        if "metadata" in body and not body.get("store"):
            message = "The 'metadata' parameter is only allowed when 'store' is enabled."
            raise self.error(400, message, None, "metadata")
        if model is not PLAIN:
            self.check_messages(body["messages"])
            self.check_schema("response_format", body.get("response_format", {}).get("json_schema", {}), "schema")
            for tool in body.get("tools", ()):
                self.check_schema("function", tool.get("function", {}), "parameters")
        return self.read_chat(body, model, route)

    def check_messages(self, messages):
        for message in messages:
            for field in schemas.own_message_fields(message):
                raise self.unsupported(field)
            if any(len(call["id"]) > 40 for call in message.get("tool_calls", ())):
                raise self.error(400, "Invalid 'id': string too long. Expected a string with maximum length 40.")

    def check_schema(self, kind, holder, field):
        if holder.get("strict") and (flaw := openai_flaw(holder.get(field) or {})):
            raise self.error(400, f"Invalid schema for {kind} '{holder['name']}': {flaw}", "invalid_json_schema")

    def read_chat(self, body, model, route):
        reasons = is_reasoning(body, model)
        for field in (*UNSUPPORTED.get(model.family or model.name, ()), *(SAMPLING if reasons else ())):
            if field in body:
                raise self.unsupported(field)
        if body.get("service_tier") == "flex":
            if "flex" not in model.routes:
                raise self.unsupported("service_tier", "flex")
            route = "flex" if route == "live" else route

        prompt = self.read_prompt(body)
        if model.is_a(MINI) and prompt.breakpoints:
            raise self.unsupported("prompt_cache_breakpoint")
        # Source, also for the resellers: the guides to prompt caching of OpenAI, Azure and OpenRouter.
        if model.is_a(LUNA) and body.get("prompt_cache_options", {}).get("mode") != "explicit":
            prompt.breakpoints.append((len(prompt.parts) - 1, BREAKPOINT_SECONDS))
        max_tokens = body.get("max_completion_tokens", body.get("max_tokens"))
        # Source of these two: recorded calls in github.com/TAIPANBOX/typryx
        if max_tokens in range(1, model.least_tokens):
            raise self.error(400, OUTPUT_LIMIT_REACHED, None, None)
        if model.is_a(LUNA) and body.get("top_logprobs", 0) > 5:
            raise self.error(
                400, "Invalid value for 'top_logprobs': must be less than or equal to 5.", None, "top_logprobs"
            )
        cache_key = None if model is PLAIN else body.get("prompt_cache_key")
        return Ask(model, route, prompt, max_tokens, reasons, cache_key=cache_key, **self.read_sampling(body))

    def read_prompt(self, body):
        prompt = Prompt([(message["role"], self.read_turn(message)) for message in body["messages"]])
        if not prompt.parts:
            raise self.error(400, "Invalid 'messages': empty array.", "empty_array", "messages")
        return prompt

    def read_turn(self, message):
        calls = [call[call["type"]] for call in message.get("tool_calls", ())]
        parts = [] if calls and not message.get("content") else self.read_parts(message["content"])
        return parts + [(spelt(call["name"], call.get("arguments", call.get("input"))), None) for call in calls]

    def read_parts(self, content):
        if isinstance(content, str):
            return [(content, None)]
        if not content:
            raise self.error(400, "Invalid 'content': empty array.", "empty_array", "messages")
        if any(part.get("prompt_cache_breakpoint", {}).get("ttl") == "12h" for part in content):
            raise self.unsupported("ttl", "12h")
        return [(text_of(part), BREAKPOINT_SECONDS if "prompt_cache_breakpoint" in part else None) for part in content]

    def read_sampling(self, body):
        for field, (least, most) in RANGES.items():
            if not least <= body.get(field, least) <= most:
                raise self.error(400, f"Invalid '{field}': expected {least} to {most}.", "invalid_value", field)
        if "top_logprobs" in body and not body.get("logprobs"):
            raise self.error(400, "'top_logprobs' needs 'logprobs' to be true.", "invalid_value", "top_logprobs")
        stops = [body["stop"]] if isinstance(body.get("stop"), str) else body.get("stop", [])
        if len(stops) > self.most_stops:
            raise self.error(400, "Invalid 'stop': array too long.", "array_above_max_length", "stop")
        top = body.get("top_logprobs", 0) if body.get("logprobs") else None
        return {"stops": stops, "top_logprobs": top, "temperature": body.get("temperature")}

    def metered_tokens(self, ask, use):
        return ask.prompt.tokens + (ask.max_tokens or 0)

    def write(self, ask, use, output):
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": output.text, "refusal": None},
            "logprobs": None if ask.top_logprobs is None else logprobs(output.text or "", ask.top_logprobs),
            "finish_reason": "length" if output.capped else "stop",
        }
        if call := call_in(output):
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            calls = [{"id": new_id("call_"), "type": "function", "function": function}]
            choice["message"] |= {"content": None, "tool_calls": calls}
            choice["finish_reason"] = "tool_calls"
        written = {"cache_write_tokens": use.written.total()} if ask.model.routes[ask.route].write else {}
        usage = {
            "prompt_tokens": ask.prompt.tokens,
            "completion_tokens": output.tokens,
            "total_tokens": ask.prompt.tokens + output.tokens,
            "prompt_tokens_details": {"cached_tokens": use.cached_tokens} | written,
        }
        if ask.model is not PLAIN:
            usage["completion_tokens_details"] = {"reasoning_tokens": output.reasoning_tokens}
        tier = {"service_tier": "flex" if ask.route == "flex" else "default"} if ask.model.is_a(LUNA, MINI) else {}
        return {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": ask.model.family or ask.model.name,
            "choices": [choice],
            "usage": usage,
        } | tier


def is_reasoning(body, model):
    return model.least_thinking == "always" or (model.is_a(LUNA) and body.get("reasoning_effort") != "none")


def text_of(part):
    return IMAGE if "image_url" in part else part["text"]


def logprobs(text, top):
    """Each token has probability 0.75, and its rivals, digits first, a quarter of the one before."""
    ids, content = encode(text), []
    for start in range(0, len(ids), 2):
        token = decode(ids[start : start + 2])
        ranked = [
            {"token": rival, "logprob": math.log(0.75 / 4**rank), "bytes": list(rival.encode())}
            for rank, rival in enumerate(dict.fromkeys([token, *"01abcdefghijklmnopqrs"]))
        ]
        content.append(ranked[0] | {"top_logprobs": ranked[:top]})
    return {"content": content}
