"""`bedrock:`, with Amazon's Converse API, which has one form for the models of every maker."""

import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from ....engine.errors import RequestError
from ....engine.hosted.faults import TransientError
from ....engine.hosted.pricing import ImplicitCaching, Route
from ....engine.hosted.protocol import HostedCall
from ....engine.message import SYSTEM_ROLES, Message
from ....engine.reply import Reply
from ....engine.request import Request
from ..addresses import checked_url
from ..clouds import AwsSigner, aws_region
from ..documents import Document, as_paragraphs, at, concatenated, count_at, json_list, list_at, text_at
from ..errors import ErrorPatterns
from ..model_facts import ModelFacts, facts_of
from ..provider import Provider
from ..reply_format import ReplyFormat, format_instruction, schema_or_instruction
from ..strict_schemas import for_claude
from ..tools import functions_in
from ..turns import ToolCall, append_turn, calls_in, content_blocks, inline_image, with_call_ids
from .anthropic import CALL_ID_PATTERN, FINISH_REASONS, claude_reasoning_level
from .caching import PROMPT_CACHE, Content, live_caching, with_breakpoints
from .reply_parts import route_of_tier

_OWN_HOST = r"https://bedrock-runtime(-fips)?\.[a-z]{2}(-[a-z]+)+-\d\.amazonaws\.com(/|$)"
_NOVA_CACHING = ImplicitCaching(min_tokens=1024, lifetime_seconds=300, settle_seconds=1)
_MAKERS_FIELDS = "additionalModelRequestFields"
"""The object whose fields Bedrock passes on to the model's maker."""
_NO_CACHING = "prompt caching|cachePoint"
_ENDS_PREFIX = "ends_prefix"
"""Marks a block that a cache point is to follow. It is not sent."""


class Bedrock(Provider):
    """The wire format of the Converse API."""

    wire_format = "bedrock"

    def address(self, given: str | None) -> str:
        given = given or os.environ.get(self.url_variable) or os.environ.get("AWS_ENDPOINT_URL")
        return super().address(given or f"https://bedrock-runtime.{aws_region()}.amazonaws.com")

    def is_own(self, url: str) -> bool:
        return re.match(_OWN_HOST, url) is not None

    def for_model(self, model: str, url: str) -> Provider:
        """Adapt to a model's id or ARN. An application's inference profile names no model, so it is looked up later."""
        model_id = _model_id_in(model)
        quoted = quote(model, safe="")
        provider = replace(self, model=model, url=url, listed_name=model_id, path=f"/model/{quoted}/converse")
        if ":application-inference-profile/" not in model:
            return provider.with_facts(facts_of(model_id))

        path = f"/inference-profiles/{quoted}"
        provider = replace(provider, description_path=path, description_url=self._control_url(url))
        return provider.with_facts(facts_of(""))

    def _control_url(self, url: str) -> str:
        """Return the address at which AWS describes profiles. A proxy is taken to serve those as well as models."""
        named = os.environ.get("AWS_ENDPOINT_URL_BEDROCK")
        if named:
            return checked_url(named)
        if self.is_own(url):
            return url.replace("bedrock-runtime", "bedrock", 1)
        return url

    def after_description(self, description: Any) -> Provider:
        # A profile lists its model once for each region. A global one, which is cheaper, also lists it with none.
        arns = [text_at(model, "modelArn") or "" for model in list_at(description, "models")]
        if not arns:
            return self
        model_id = _model_id_in(arns[0])
        if any(":bedrock:::" in arn for arn in arns):
            model_id = f"global.{model_id}"
        return replace(self, listed_name=model_id).with_facts(facts_of(model_id))

    def with_facts(self, facts: ModelFacts) -> Provider:
        caching = None  # Other makers' models refuse a cache point.
        if facts.maker == "anthropic":
            caching = live_caching(facts)
        elif facts.maker == "amazon":
            caching = _NOVA_CACHING

        if facts.maker == "openai":
            facts = replace(facts, lacks=("temperature", "top_p", "stop"))
        return replace(self, facts=facts, routes={Route.LIVE: caching, Route.FLEX: caching})

    def check_request(self, request: Request) -> None:
        super().check_request(request)
        for message in request.messages:
            for _, image in message.extras.get("images", ()):
                if not inline_image(image["url"]):
                    raise RequestError("Bedrock fetches no image; give each as a data: URL.")
        if not request.tools and any(map(calls_in, request.messages)):
            raise RequestError("Bedrock takes a conversation with tool_calls only if the request has tools.")

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        if PROMPT_CACHE in dropped:
            call = replace(call, breakpoints=())
        turns = with_call_ids(call.request.messages, self.call_id_pattern)
        contents = with_breakpoints(call, {_ENDS_PREFIX: True})

        # Roles must take turns, so consecutive messages of one role become the blocks of one message.
        system: list[Document] = []
        messages: list[Document] = []
        for message, content in zip(turns, contents, strict=True):
            if message.role in SYSTEM_ROLES:
                if message.text.strip():
                    system += _blocks(content)
            elif message.role == "tool":
                result = {"toolUseId": message.extras["tool_call_id"], "content": [{"text": message.text}]}
                append_turn(messages, "user", "content", [{"toolResult": result}])
            elif message.extras_json:
                append_turn(messages, message.role, "content", _blocks_with_extras(message))
            else:
                append_turn(messages, message.role, "content", _blocks(content))

        instruction = format_instruction(call.request, self.conversion)
        if instruction:
            system.append({"text": instruction})

        body: Document = {"messages": messages, "inferenceConfig": {"maxTokens": call.max_tokens}}
        if call.route is Route.FLEX:
            body["serviceTier"] = {"type": "flex"}
        if system:
            body["system"] = system
        return body

    def reasoning_level(self, word: str) -> dict[str, Document]:
        # Each maker has its own field. Some ignore one that they do not know, so none is guessed.
        level = {}
        if self.facts.maker == "anthropic":
            level = claude_reasoning_level(word)
        elif self.facts.maker == "openai":
            level = {f"reasoning={word}": {"reasoning": {"effort": word}}}
        elif "gpt-oss" in self.listed_name:
            level = {f"reasoning_effort={word}": {"reasoning_effort": word}}
        return {name: {_MAKERS_FIELDS: fields} for name, fields in level.items()}

    def sampling_fields_for(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        fields = dict(super().sampling_fields_for(request, reasons=reasons))
        if request.json_setting("tool_choice") == "none":  # Converse cannot forbid calls.
            fields.pop("tool_choice", None)
        if not self.reasoning_level("low"):  # This maker has no field for the effort.
            fields.pop("reasoning_effort", None)
        return fields

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        if name == "tools":
            value = [_tool_spec(function) for function in functions_in(value, "inputSchema")]
        elif name == "tool_choice":
            value = _tool_choice(value)
        elif name == "reasoning_effort" and value == "none" and self.facts.maker == "anthropic":
            value = "disabled"
        return super().setting_fields(name, value, request)

    def schema_fields(self, reply_format: ReplyFormat) -> Document:
        schema = schema_or_instruction(reply_format, self.conversion)
        if isinstance(schema, str):  # `body` adds the instruction to the system prompt.
            return {}
        definition = {"name": reply_format.options["name"], "schema": json.dumps(schema, ensure_ascii=False)}
        if reply_format.description:
            definition["description"] = reply_format.description
        return {"outputConfig": {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": definition}}}}

    def reply(self, document: Any) -> Reply:
        stop_reason = text_at(document, "stopReason")
        blocks = at(document, "output", "message", "content")
        if stop_reason is None or not isinstance(blocks, list):
            raise TransientError("The provider's reply held no message.")

        usage = at(document, "usage")
        cached_tokens = count_at(usage, "cacheReadInputTokens") or 0
        written_tokens = count_at(usage, "cacheWriteInputTokens") or 0
        prompt_tokens = count_at(usage, "inputTokens")
        if prompt_tokens is not None:  # Bedrock's count leaves out what the cache read or wrote.
            prompt_tokens += cached_tokens + written_tokens

        text_parts = []
        for block in blocks:
            text_parts += list_at(block, "citationsContent", "content") or [block]

        return Reply(
            text=concatenated(text_parts, "text"),
            reasoning=as_paragraphs(text_at(block, "reasoningContent", "reasoningText", "text") for block in blocks),
            tool_calls=json_list(_tool_calls(blocks)),
            finish_reason=FINISH_REASONS.get(stop_reason, stop_reason),
            prompt_tokens=prompt_tokens,
            cached_tokens=cached_tokens,
            cache_write_tokens=written_tokens,
            output_tokens=count_at(usage, "outputTokens"),
            route=route_of_tier(text_at(document, "serviceTier", "type")),
        )


def _model_id_in(name: str) -> str:
    """Return the id that an ARN ends with. A bare id is returned as it is."""
    return name.rpartition("/")[2]


def _blocks(content: Content) -> list[Document]:
    """Translate OpenAI's content. A cache point is a block of its own, after the text that it ends."""
    if isinstance(content, str):
        return [{"text": content}]

    blocks: list[Document] = []
    for part in content:
        image = inline_image(text_at(part, "image_url", "url") or "")
        if image:
            image_format = image.media_type.removeprefix("image/")
            blocks.append({"image": {"format": image_format, "source": {"bytes": image.base64}}})
        else:
            blocks.append({"text": part["text"]})
        if _ENDS_PREFIX in part:
            blocks.append({"cachePoint": {"type": "default"}})
    return blocks


def _blocks_with_extras(message: Message) -> list[Document]:
    """Return the blocks of a message that may have images or tool calls."""
    blocks = _blocks(content_blocks(message))
    for call in calls_in(message):
        blocks.append({"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments}})
    return blocks


def _tool_spec(function: Document) -> Document:
    return {"toolSpec": function | {"inputSchema": {"json": function["inputSchema"]}}}


def _tool_choice(choice: Any) -> Document:
    if choice == "auto":
        return {"auto": {}}
    if isinstance(choice, str):
        return {"any": {}}
    return {"tool": {"name": choice["function"]["name"]}}


def _tool_calls(blocks: list[Any]) -> list[Document]:
    """Return the calls in OpenAI's form. The uses and results of Bedrock's own tools stay as they are."""
    calls: list[Document] = []
    for block in blocks:
        use = at(block, "toolUse")
        if not (use or at(block, "toolResult")):
            continue
        if use is None or at(use, "type") == "server_tool_use":
            calls.append(block)
        else:
            call = ToolCall(text_at(use, "toolUseId") or "", text_at(use, "name") or "", at(use, "input"))
            calls.append(call.as_openai(position=len(calls)))
    return calls


BEDROCK = Bedrock(
    name="bedrock",
    default_url="",
    url_variable="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
    signer=AwsSigner,
    price_list="aws",
    unlisted_routes={Route.FLEX: r"nova-(pro|premier|2-lite)|gpt-oss|qwen3|deepseek\.v3|gemma"},
    system_comes_first=True,
    sampling_fields={
        "temperature": "inferenceConfig.temperature",
        "top_p": "inferenceConfig.topP",
        "stop": "inferenceConfig.stopSequences",
        "tools": "toolConfig.tools",
        "tool_choice": "toolConfig.toolChoice",
        "reasoning_effort": f"{_MAKERS_FIELDS}.reasoning_effort",
    },
    call_id_pattern=CALL_ID_PATTERN,
    schema_conversion=for_claude,  # Bedrock enforces the same subset for every maker's models.
    reserved_fields=("messages", "system", "inferenceConfig.maxTokens", "serviceTier", "performanceConfig"),
    max_stops=4,
    limit_fields=("inferenceConfig.maxTokens",),
    droppable_fields={PROMPT_CACHE: _NO_CACHING},
    reasoning_fields=[
        f"{_MAKERS_FIELDS}.{name}"
        for name in ("thinking", "reasoning", "reasoning_effort", "reasoning_config", "reasoningConfig")
    ],
    errors=ErrorPatterns(
        no_credit="tokens per day",
        missing="model identifier is invalid|on-demand throughput",
        rejection=_NO_CACHING,
    ),
)
