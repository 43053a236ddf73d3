"""OpenAI's Responses endpoint."""

import json
import time

from .. import schemas
from ..tools import call_in, spelt
from ..wire import new_id
from .openai import OpenAI, logprobs
from .plain_endpoints import Completions, Embeddings


class Responses(OpenAI):
    complete_path = "/v1/responses"
    schema = staticmethod(schemas.openai_responses)

    def read(self, body, model, route):
        if body.get("max_output_tokens", 16) < 16:  # Source: LiteLLM, llms/openai/responses/transformation.py
            message = "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."
            raise self.error(400, message, "integer_below_min_value", "max_output_tokens")
        effort = body.get("reasoning", {}).get("effort")
        if model.least_thinking == "always" and effort in ("none", "minimal", "low"):  # Source: LiteLLM's model map
            raise self.unsupported("reasoning.effort", effort)
        self.check_schema("response_format", body.get("text", {}).get("format", {}), "schema")
        for tool in body.get("tools", ()):
            self.check_schema("function", tool, "parameters")
        chat = {
            name: body[name] for name in ("temperature", "top_p", "service_tier", "prompt_cache_key") if name in body
        }
        chat |= {
            "messages": list(map(as_message, body["input"])),
            "max_completion_tokens": body.get("max_output_tokens"),
        }
        ask = self.read_chat(self.normalize(chat | {"reasoning_effort": effort}), model, route)
        ask.top_logprobs = body.get("top_logprobs")
        return ask

    def write(self, ask, use, output):
        part = {"type": "output_text", "text": output.text, "annotations": []}
        if ask.top_logprobs is not None:
            part["logprobs"] = logprobs(output.text or "", ask.top_logprobs)["content"]
        status = "incomplete" if output.capped else "completed"
        message = {"id": new_id("msg_"), "type": "message", "role": "assistant", "status": status, "content": [part]}
        if call := call_in(output):
            ids = {"id": new_id("fc_"), "call_id": new_id("call_")}
            message = {"type": "function_call", **ids, "name": call[0], "arguments": json.dumps(call[1])}
        reasoning = [{"id": new_id("rs_"), "type": "reasoning", "summary": []}] if output.reasoning_tokens else []
        return {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": ask.model.name,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if output.capped else None,
            "output": reasoning + ([message] if output.text else []),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "service_tier": "flex" if ask.route == "flex" else "default",
            "usage": {
                "input_tokens": ask.prompt.tokens,
                "input_tokens_details": {"cached_tokens": use.cached_tokens, "cache_write_tokens": use.written.total()},
                "output_tokens": output.tokens,
                "output_tokens_details": {"reasoning_tokens": output.reasoning_tokens},
                "total_tokens": ask.prompt.tokens + output.tokens,
            },
        }

    def unknown_model(self, name):
        """Source: pydantic-ai's recordings."""
        return self.error(400, f"The requested model '{name}' does not exist.", "model_not_found", "model")


def as_message(item):
    if "role" in item:
        return item
    if "output" in item:
        return {"role": "tool", "content": item["output"]}
    return {"role": "assistant", "content": spelt(item["name"], item.get("arguments", item.get("input")))}


class OpenAIWithResponses(OpenAI):
    others = (Responses(), Completions(), Embeddings())
