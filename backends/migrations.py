"""What the built-in backends did differently in run folders of formats 1 and 2."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ..engine.message import Message
from ..engine.parsing.json_replies import check_json
from ..engine.request import Reply, Request

# Hosted models. `wire_format` is that of the model's `Provider`.

_FAILED_FINISH_REASON = re.compile("error|abort|cancel|time_?out|insufficient_system_resource")


def hosted_reply_is_wrong_in_format_1(request: Request, reply: Reply, *, wire_format: str, is_known_host: bool) -> bool:
    """Return whether a hosted model's reply in a folder of format 1 must be asked again.

    That format stored a failure that came with status 200 as a reply. It also sent the `developer` role to compatible
    servers, which may drop it, and it let an unknown server close a final assistant message.
    """
    if _FAILED_FINISH_REASON.search(reply.finish_reason):
        return True
    if wire_format != "chat_completions":
        return False
    if request.messages[-1].role == "assistant" and not is_known_host:
        return True
    return any(message.role == "developer" for message in request.messages)


def hosted_reply_is_wrong_in_format_2(request: Request, reply: Reply, *, wire_format: str, is_json_mode: bool) -> bool:
    """Return whether a hosted model's reply in a folder of format 1 or 2 must be asked again.

    Those formats sent no tool's `strict` to Anthropic, Bedrock or Gemini. Gemini was also sent no ids of tool calls,
    and JSON mode as a schema that made it leave the object empty.
    """
    if wire_format == "gemini":
        if is_json_mode and _json_or_none(reply.text) == {}:
            return True
        if _results_need_call_ids(request.messages):
            return True
    return wire_format in ("anthropic", "bedrock", "gemini") and _breaks_a_strict_tool(request, reply)


def _results_need_call_ids(messages: Sequence[Message]) -> bool:
    """Return whether a tool's result goes to the wrong call if it is tied to it by its order, or by a recurring id."""
    names_by_id: dict[str, str] = {}
    unanswered_ids: list[str] = []
    for message in messages:
        calls = message.extras.get("tool_calls", ())
        for call in calls:
            name = call["function"]["name"]
            if names_by_id.setdefault(call["id"], name) != name:
                return True
        if calls:
            unanswered_ids = [call["id"] for call in calls]

        if message.role == "tool" and unanswered_ids:
            expected_id = unanswered_ids.pop(0)
            if message.extras.get("tool_call_id") != expected_id:
                return True
    return False


def _breaks_a_strict_tool(request: Request, reply: Reply) -> bool:
    """Return whether the reply calls a strict function with arguments that its schema does not allow."""
    strict_schemas = {}
    for tool in request.json_setting("tools") or ():
        function = tool.get("function", {})
        if function.get("strict"):
            parameters = function.get("parameters") or {}
            strict_schemas[function["name"]] = json.dumps({"type": "object", **parameters})

    for call in _json_or_none(reply.tool_calls or "") or ():
        function = call.get("function", {})  # A call of the provider's own tool has none.
        schema = strict_schemas.get(function.get("name"))
        if schema and check_json(schema, function.get("arguments") or "").violation:
            return True
    return False


def _json_or_none(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


FORMAT_1_TUNING = {
    "async_scheduling", "block_size", "compilation_config", "cpu_offload_gb", "data_parallel_size",
    "disable_custom_all_reduce", "disable_log_stats", "distributed_executor_backend", "download_dir",
    "enable_chunked_prefill", "enable_expert_parallel", "enable_prefix_caching", "enforce_eager",
    "gpu_memory_utilization", "kv_cache_memory_bytes", "long_prefill_token_threshold", "max_num_batched_tokens",
    "max_num_seqs", "num_gpu_blocks_override", "pipeline_parallel_size", "tensor_parallel_size",
}  # fmt: skip
"""The arguments of vLLM that format 1 left out of its keys. Those keys have every other argument."""
