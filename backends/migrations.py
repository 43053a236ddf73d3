"""What the built-in backends did differently in run folders of formats 1 and 2.

The engine calls `history_of` to find the keys that a model had in such a folder, and to learn which of its stored
replies were wrong and must be asked again. No other file among the backends knows an earlier format.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..engine import Message, Reply, Request, RequestError
from ..engine.backend import Backend
from ..engine.hosted.protocol import HostedBackend
from ..engine.migrations.backends import BackendHistory
from ..engine.parsing.json_replies import check_json
from ..engine.parsing.reasoning import TAGS
from ..engine.parsing.tool_calls import UnusableReplyError, check_tool_calls
from ..engine.request import EMBEDDINGS
from ..engine.wrapped_backend import WrappedBackend
from .embeddings import LocalEmbedder
from .local.grammar import begun_json
from .local.tool_markup import UnreadableCallError, read_calls
from .local.tools import tool_choice
from .local.turns import template_variables

if TYPE_CHECKING:  # Each kind of model does without the heavy imports of the others.
    from .api.backend import ApiBackend
    from .local.backend import LocalBackend
    from .local.chat_template import ChatTemplate
    from .local.sentence_folder import SentenceFolder
    from .vllm.backend import VllmBackend

_REASONING_END_TOKENS = (*TAGS.values(), "<|message|>", "<|content_text|>")
_FORMAT_1_TUNING = {
    "async_scheduling", "block_size", "compilation_config", "cpu_offload_gb", "data_parallel_size",
    "disable_custom_all_reduce", "disable_log_stats", "distributed_executor_backend", "download_dir",
    "enable_chunked_prefill", "enable_expert_parallel", "enable_prefix_caching", "enforce_eager",
    "gpu_memory_utilization", "kv_cache_memory_bytes", "long_prefill_token_threshold", "max_num_batched_tokens",
    "max_num_seqs", "num_gpu_blocks_override", "pipeline_parallel_size", "tensor_parallel_size",
}  # fmt: skip
"""The arguments of vLLM that format 1 left out of its keys. Those keys have every other argument."""


def history_of(backend: Backend) -> BackendHistory:
    """Return the history of a backend. One that is not built in has not changed, as far as fanshot knows."""
    if isinstance(backend, WrappedBackend) and isinstance(backend.wrapped, Backend):  # It runs on Ray.
        backend = backend.wrapped

    if isinstance(backend, LocalEmbedder):
        return _EmbedderHistory(backend)
    if backend.holds_weights and backend.identity.get("backend") in ("hf", "vllm"):
        return _history_of_local_model(backend)
    if isinstance(backend, HostedBackend):
        return _history_of_hosted_model(backend)
    return BackendHistory(backend)


def _history_of_hosted_model(backend: Backend) -> BackendHistory:
    from .api.backend import ApiBackend

    if isinstance(backend, ApiBackend):
        return _HostedHistory(backend)
    return BackendHistory(backend)


def _history_of_local_model(backend: Backend) -> BackendHistory:
    from .local.backend import LocalBackend

    if not isinstance(backend, LocalBackend):
        return BackendHistory(backend)
    if backend.backend_name == "vllm":
        return _VllmHistory(backend)
    return _LocalHistory(backend)


class _LocalHistory(BackendHistory):
    """The past of `hf:`, and what `vllm:` shares of it."""

    backend: "LocalBackend"

    def format_1_dtype(self) -> str:
        if self.backend.on_gpu:
            return self.backend.dtype
        return "float32"

    def format_2_identity(self) -> Mapping[str, Any]:
        """Return the identity without an embedder's modules, further chat templates or a processor's template."""
        later_names = set(self.backend.further_files_identity())
        if self.backend.uses_processor_template:
            later_names.update(self.backend.template_identity())
        return _without(self.backend.identity, later_names)

    def wrong_in_format_1(self, request: Request, reply: Reply) -> bool:
        """Return whether it tokenized the request differently, or lost special tokens that end or split the reply."""
        tokenizer = self.backend.tokenizer
        special_tokens = tokenizer.special.values()
        if tokenizer.reasons and any(token in special_tokens for token in _REASONING_END_TOKENS):
            return True  # The reasoning and the answer were run together.
        for stop in request.stop or ():
            if any(token in stop for token in special_tokens):
                return True

        unescaped_texts = list(request.choices or ())
        if tokenizer.template is None:
            unescaped_texts += [message.text for message in request.messages]
        if any(tokenizer.control.is_in(text) for text in unescaped_texts):
            return True
        return tokenizer.template is not None and _is_rewritten_today(tokenizer.template, request.messages)

    def wrong_in_format_2(self, request: Request, reply: Reply) -> bool:
        folder = self.backend.sentence_folder
        if folder:
            return request.endpoint == EMBEDDINGS and _vector_was_wrong(folder, request)
        return self._output_was_wrong(request, reply) or self._prompt_was_wrong(request)

    def _output_was_wrong(self, request: Request, reply: Reply) -> bool:
        """Return whether format 2 ignored begun JSON or the model's stop strings, or got tool calls wrong."""
        if not reply.text.startswith(begun_json(request)):
            return True
        if not request.choices and any(stop in reply.text for stop in self.backend.generation.stop_strings):
            return True
        return _has_wrong_calls(request, reply)

    def _prompt_was_wrong(self, request: Request) -> bool:
        """Return whether format 2 lost the tokenizer's first tokens, the right template, or a part of a message."""
        tokenizer = self.backend.tokenizer
        if request.endpoint or tokenizer.template is None:
            return tokenizer.start_tokens not in ([], [tokenizer.native.bos_token_id])
        if self.backend.uses_processor_template:
            return True

        variables = template_variables(request)
        if not variables and not any(message.extras_json for message in request.messages):
            return False
        template = tokenizer.template_with(variables)
        return template.source != tokenizer.template.source or _was_garbled(template, request.messages)


class _VllmHistory(_LocalHistory):
    """Format 1 had engine arguments in its keys that only tune speed."""

    backend: "VllmBackend"

    def format_1_options(self, recorded: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        from .vllm.arguments import TUNING

        keyed_args = self._format_1_engine_args(recorded)
        keyed_tuning = {name: value for name, value in keyed_args.items() if name in TUNING}
        if keyed_tuning == self.backend.pins.get("keyed_engine_args", {}):
            return {}
        return {"keyed_engine_args": keyed_tuning}

    def _format_1_engine_args(self, recorded: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
        """Return the engine arguments in the keys of the recorded model that differs from this one only in tuning."""
        own_identity = _without_tuning(self.format_2_identity())
        for identity in recorded:
            if _without_tuning(identity) == own_identity:
                return dict(identity.get("engine_args", {}))
        return _without(self.backend.engine_args, _FORMAT_1_TUNING)  # No identity was recorded for direct calls.


class _EmbedderHistory(BackendHistory):
    """The past of the local model that a study's `--embeddings` names."""

    backend: LocalEmbedder

    def format_2_identity(self) -> Mapping[str, Any]:
        return _without(self.backend.identity, set(self.backend.folder.identity))

    def wrong_in_format_2(self, request: Request, reply: Reply) -> bool:
        return _vector_was_wrong(self.backend.folder, request)


def _without(settings: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}


def _without_tuning(identity: Mapping[str, Any]) -> dict[str, Any]:
    from .vllm.arguments import without_tuning

    return {**identity, "engine_args": without_tuning(identity.get("engine_args", {}))}


def _is_rewritten_today(template: "ChatTemplate", messages: Sequence[Message]) -> bool:
    """Return whether today's prompt differs from what the template makes of these messages just as they are."""
    try:
        layout = template.layout_for(messages)
    except RequestError:
        return True
    if messages[-1].role == "assistant":
        return True
    as_given = [{"role": message.role, "content": message.text} for message in messages]
    return layout.message_format(template.turns_of(messages)) != as_given


def _was_garbled(template: "ChatTemplate", messages: Sequence[Message]) -> bool:
    """Return whether the template, given these messages just as they are, loses a part or mixes up tools' results."""
    try:
        template.layout_for(messages)
    except RequestError:
        return True
    return template.turns_of(messages) != [template.turn_of(message) for message in messages]


def _vector_was_wrong(folder: "SentenceFolder", request: Request) -> bool:
    """Return whether the model changes this text on its way in, or its vector on the way out. Format 2 did neither."""
    text = request.messages[0].text
    is_lowered = folder.lower_case and text != text.lower()
    return bool(folder.prompt or folder.message_format or is_lowered or folder.max_dimensions)


def _has_wrong_calls(request: Request, reply: Reply) -> bool:
    """Return whether a tool call was forced or read wrongly.

    The earlier formats mixed up two tools' definitions, mistyped bare arguments, and left some markup as text. They
    also held a reply to its JSON Schema from the first token, which left the model no way to choose a call.
    """
    choice = tool_choice(request)
    if not reply.tool_calls:
        return choice == "auto" and (bool(request.json_schema) or _has_call_markup(reply.text))
    had_references = choice == "required" and '"$ref"' in (request.tools or "")
    return (choice == "auto" or had_references) and not _calls_fit(request, reply)


def _has_call_markup(text: str) -> bool:
    try:
        _, calls = read_calls(text, {})
    except UnreadableCallError:
        return True
    return bool(calls)


def _calls_fit(request: Request, reply: Reply) -> bool:
    try:
        check_tool_calls(reply, request, {})
    except UnusableReplyError:
        return False
    return True


# Hosted models

_FAILED_FINISH_REASON = re.compile("error|abort|cancel|time_?out|insufficient_system_resource")


class _HostedHistory(BackendHistory):
    """The past of the hosted models. What was sent wrongly depends on the provider's wire format."""

    backend: "ApiBackend"

    def wrong_in_format_1(self, request: Request, reply: Reply) -> bool:
        """Return whether it stored a failure as a reply, or sent a compatible server something that it misread.

        Such a server may drop the `developer` role, and an unknown one closed a final assistant message.
        """
        from .api.price_list import provider_at

        if _FAILED_FINISH_REASON.search(reply.finish_reason):
            return True
        provider = self.backend.remote.provider
        if provider.wire_format != "chat_completions":
            return False
        if request.messages[-1].role == "assistant" and provider_at(provider.url) is None:
            return True
        return any(message.role == "developer" for message in request.messages)

    def wrong_in_format_2(self, request: Request, reply: Reply) -> bool:
        """Return whether the server shortened the prompt unnoticed, or the request was altered on its way.

        No tool's `strict` went to Anthropic, Bedrock or Gemini. Gemini was also sent no ids of tool calls, and JSON
        mode as a schema that made it leave the object empty.
        """
        from .api.reply_format import ReplyFormat

        if self.backend.was_shortened(request, reply):
            return True
        wire_format = self.backend.remote.provider.wire_format
        if wire_format == "gemini":
            is_json_mode = request.json_schema and ReplyFormat(request.json_schema).is_json_mode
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
