"""OpenAI's Responses endpoint."""

import json
import time

from .. import schemas
from ..tools import call_in
from ..wire import new_id
from .openai import OpenAI, earlier_call_text, service_tier, token_logprobs
from .plain_endpoints import Completions, Embeddings

FIELDS_SHARED_WITH_CHAT = ("temperature", "top_p", "service_tier", "prompt_cache_key")


class Responses(OpenAI):
    """The Responses endpoint, which reads a request by turning it into a chat request."""

    complete_path = "/v1/responses"
    schema = staticmethod(schemas.openai_responses)

    def read(self, body, model, route):
        if body.get("max_output_tokens", 16) < 16:  # Source: LiteLLM, llms/openai/responses/transformation.py
            message = "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."
            raise self.error(400, message, "integer_below_min_value", "max_output_tokens")

        effort = body.get("reasoning", {}).get("effort")
        if model.always_reasons and effort in ("none", "minimal", "low"):  # Source: LiteLLM's model map
            raise self.unsupported("reasoning.effort", effort)

        self.check_schema("response_format", body.get("text", {}).get("format", {}), "schema")
        for tool in body.get("tools", ()):
            self.check_schema("function", tool, "parameters")

        chat = {name: body[name] for name in FIELDS_SHARED_WITH_CHAT if name in body}
        chat["messages"] = [as_message(item) for item in body["input"]]
        chat["max_completion_tokens"] = body.get("max_output_tokens")
        chat["reasoning_effort"] = effort

        parsed = self.read_chat(self.normalize(chat), model, route)
        parsed.top_logprobs = body.get("top_logprobs")
        return parsed

    def write(self, parsed, cache_use, output):
        status = "completed"
        incomplete_details = None
        if output.capped:
            status = "incomplete"
            incomplete_details = {"reason": "max_output_tokens"}

        items = []
        if output.reasoning_tokens:
            items.append({"id": new_id("rs_"), "type": "reasoning", "summary": []})
        call = call_in(output)
        if call:
            items.append(call_item(call))
        elif output.text:
            items.append(message_item(output.text, parsed.top_logprobs, status))

        return {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": parsed.model.name,
            "status": status,
            "error": None,
            "incomplete_details": incomplete_details,
            "output": items,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "service_tier": service_tier(parsed.route),
            "usage": {
                "input_tokens": parsed.prompt.tokens,
                "input_tokens_details": {
                    "cached_tokens": cache_use.cached_tokens,
                    "cache_write_tokens": cache_use.written_tokens,
                },
                "output_tokens": output.tokens,
                "output_tokens_details": {"reasoning_tokens": output.reasoning_tokens},
                "total_tokens": parsed.prompt.tokens + output.tokens,
            },
        }

    def unknown_model(self, name):
        """Source: pydantic-ai's recordings."""
        return self.error(400, f"The requested model '{name}' does not exist.", "model_not_found", "model")


def call_item(call):
    return {
        "type": "function_call",
        "id": new_id("fc_"),
        "call_id": new_id("call_"),
        "name": call.name,
        "arguments": json.dumps(call.arguments),
    }


def message_item(text, top_logprobs, status):
    part = {"type": "output_text", "text": text, "annotations": []}
    if top_logprobs is not None:
        part["logprobs"] = token_logprobs(text, top_logprobs)
    return {"id": new_id("msg_"), "type": "message", "role": "assistant", "status": status, "content": [part]}


def as_message(item):
    """Return an input item, which is a message, a tool's result or a tool call, as a chat message."""
    if "role" in item:
        return item
    if "output" in item:
        return {"role": "tool", "content": item["output"]}
    return {"role": "assistant", "content": earlier_call_text(item)}


class OpenAIWithResponses(OpenAI):
    """OpenAI itself. The providers that extend `OpenAI` do not inherit these endpoints."""

    other_endpoints = (Responses(), Completions(), Embeddings())
