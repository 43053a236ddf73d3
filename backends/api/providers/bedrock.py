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
from ....engine.hosted.pricing import Caching, Route
from ....engine.hosted.provider import HostedCall
from ....engine.message import SYSTEM_ROLES, Message
from ....engine.request import Reply, Request
from ..clouds import AwsSigner, aws_region
from ..documents import Document, at, count_at, joined, json_of, list_at, text_at
from ..endpoint import checked_url
from ..errors import ErrorPatterns
from ..model_facts import ModelFacts, facts_of
from ..provider import Provider
from ..reply_format import ReplyFormat, format_instruction, schema_or_instruction
from ..strict_schemas import for_claude
from ..tools import breaks_a_strict_tool, functions_in
from ..turns import ToolCall, calls_in, content_blocks, inline_image, with_call_ids, with_turn
from .anthropic import CALL_ID_PATTERN, FINISH_REASONS, claude_reasoning
from .wire import makers_caching, with_breakpoints

_OWN_HOST = r"https://bedrock-runtime(-fips)?\.[a-z]{2}(-[a-z]+)+-\d\.amazonaws\.com(/|$)"
_NOVA = Caching(min_tokens=1024, lifetime_seconds=300, settle_seconds=1)
_MAKERS_FIELDS = "additionalModelRequestFields"
_NO_CACHING = "prompt caching|cachePoint"


class Bedrock(Provider):
    def address(self, given: str | None) -> str:
        given = given or os.environ.get(self.url_variable) or os.environ.get("AWS_ENDPOINT_URL")
        return super().address(given or f"https://bedrock-runtime.{aws_region()}.amazonaws.com")

    def is_own(self, url: str) -> bool:
        return re.match(_OWN_HOST, url) is not None

    def for_model(self, model: str, url: str) -> Provider:
        """An ARN ends with the id of its model. An application's inference profile has to be looked up."""
        name = model.rpartition("/")[2]
        quoted = quote(model, safe="")
        provider = replace(self, model=model, url=url, listed_name=name, path=f"/model/{quoted}/converse")
        if ":application-inference-profile/" not in model:
            return provider.with_facts(facts_of(name))
        path = f"/inference-profiles/{quoted}"
        return replace(provider, description_path=path, description_url=self._control_url(url)).with_facts(facts_of(""))

    def _control_url(self, url: str) -> str:
        """AWS describes profiles at another address than it serves models. A proxy is taken to do both."""
        if named := os.environ.get("AWS_ENDPOINT_URL_BEDROCK"):
            return checked_url(named)
        return url.replace("bedrock-runtime", "bedrock", 1) if self.is_own(url) else url

    def after_description(self, description: Any) -> Provider:
        """A profile lists its model once for each region. A global one, which is cheaper, also lists it with none."""
        arns = [text_at(model, "modelArn") or "" for model in list_at(description, "models")]
        if not arns:
            return self
        name = arns[0].rpartition("/")[2]
        if any(":bedrock:::" in arn for arn in arns):
            name = f"global.{name}"
        return replace(self, listed_name=name).with_facts(facts_of(name))

    def with_facts(self, facts: ModelFacts) -> Provider:
        """Other makers' models refuse a cache point."""
        caching = {"anthropic": makers_caching(facts)[0], "amazon": _NOVA}.get(facts.maker)
        if facts.maker == "openai":
            facts = replace(facts, lacks=("temperature", "top_p", "stop"))
        return replace(self, facts=facts, routes={Route.LIVE: caching, Route.FLEX: caching})

    def reasoning_level(self, word: str) -> dict[str, Document]:
        """Each maker has its own field, and some ignore one that they do not know."""
        if self.facts.maker == "anthropic":
            levels = claude_reasoning(word)
        elif self.facts.maker == "openai":
            levels = {f"reasoning={word}": {"reasoning": {"effort": word}}}
        else:
            levels = {f"reasoning_effort={word}": {"reasoning_effort": word}} if "gpt-oss" in self.listed_name else {}
        return {name: {_MAKERS_FIELDS: fields} for name, fields in levels.items()}

    def sampling_fields_for(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        """It cannot forbid calls, and only some makers have a field for the effort."""
        lacking = {
            "tool_choice": request.json_setting("tool_choice") == "none",
            "reasoning_effort": not self.reasoning_level("low"),
        }
        fields = super().sampling_fields_for(request, reasons=reasons)
        return {name: path for name, path in fields.items() if not lacking.get(name)}

    def setting_fields(self, name: str, value: Any, request: Request) -> Document:
        if name == "tools":
            value = [
                {"toolSpec": f | {"inputSchema": {"json": f["inputSchema"]}}}
                for f in functions_in(value, "inputSchema")
            ]
        elif name == "tool_choice":
            value = (
                {"auto" if value == "auto" else "any": {}}
                if isinstance(value, str)
                else {"tool": {"name": value["function"]["name"]}}
            )
        elif (name, value, self.facts.maker) == ("reasoning_effort", "none", "anthropic"):
            value = "disabled"
        return super().setting_fields(name, value, request)

    def vet(self, request: Request) -> None:
        super().vet(request)
        if not all(inline_image(image["url"]) for m in request.messages for _, image in m.extras.get("images", ())):
            raise RequestError("Bedrock fetches no image; give each as a data: URL.")
        if not request.tools and any(map(calls_in, request.messages)):
            raise RequestError("Bedrock takes a conversation with tool_calls only if the request has tools.")

    def schema_fields(self, form: ReplyFormat) -> Document:
        schema = schema_or_instruction(form, self.conversion)
        if isinstance(schema, str):
            return {}
        definition = {"name": form.options["name"], "schema": json.dumps(schema, ensure_ascii=False)}
        if form.description:
            definition["description"] = form.description
        return {"outputConfig": {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": definition}}}}

    def misread_in_format_2(self, request: Request, reply: Reply) -> bool:
        """It sent no tool's `strict`."""
        return breaks_a_strict_tool(request, reply)

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        """Roles must take turns, so messages of one role in a row become the blocks of one."""
        marked = replace(call, breakpoints=()) if "prompt_cache" in dropped else call
        system: list[Document] = []
        messages: list[Document] = []
        turns = with_call_ids(call.request.messages, self.call_id_pattern)
        for message, content in zip(turns, with_breakpoints(marked, {"ends": True}), strict=True):
            if message.role in SYSTEM_ROLES:
                system += _blocks(content) if message.text.strip() else []
            elif message.role == "tool":
                result = {"toolUseId": message.extras["tool_call_id"], "content": [{"text": message.text}]}
                with_turn(messages, "user", "content", [{"toolResult": result}])
            elif message.extras_json:
                with_turn(messages, message.role, "content", _blocks(content_blocks(message)) + _tool_uses(message))
            else:
                with_turn(messages, message.role, "content", _blocks(content))
        if instruction := format_instruction(call.request, self.conversion):
            system.append({"text": instruction})
        body: Document = {"messages": messages, "inferenceConfig": {"maxTokens": call.max_tokens}}
        if call.route is Route.FLEX:
            body["serviceTier"] = {"type": "flex"}
        return body | ({"system": system} if system else {})

    def reply(self, document: Any) -> Reply:
        finish, usage = text_at(document, "stopReason"), at(document, "usage")
        if finish is None or not isinstance(blocks := at(document, "output", "message", "content"), list):
            raise TransientError("The provider's reply held no message.")
        plain, tier = count_at(usage, "inputTokens"), text_at(document, "serviceTier", "type")
        read, written = (count_at(usage, f"cache{kind}InputTokens") or 0 for kind in ("Read", "Write"))
        cited = [part for block in blocks for part in list_at(block, "citationsContent", "content") or [block]]
        uses = [block for block in blocks if at(block, "toolUse") or at(block, "toolResult")]
        return Reply(
            text="".join(text_at(part, "text") or "" for part in cited),
            reasoning=joined(text_at(block, "reasoningContent", "reasoningText", "text") for block in blocks),
            tool_calls=json_of([_call(block, position) for position, block in enumerate(uses)]),
            finish_reason=FINISH_REASONS.get(finish, finish),
            prompt_tokens=None if plain is None else plain + read + written,
            cached_tokens=read,
            cache_write_tokens=written,
            output_tokens=count_at(usage, "outputTokens"),
            route=(Route.FLEX if tier == "flex" else Route.LIVE).value if tier else None,
        )


def _tool_uses(message: Message) -> list[Document]:
    return [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.arguments}} for c in calls_in(message)]


def _call(block: Document, position: int) -> Document:
    if (use := block.get("toolUse")) is None or at(use, "type") == "server_tool_use":
        return block
    return ToolCall(text_at(use, "toolUseId") or "", text_at(use, "name") or "", at(use, "input")).as_openai(position)


def _blocks(content: str | list[Document]) -> list[Document]:
    """A cache point is a block of its own, after the text that it ends."""
    blocks: list[Document] = []
    for part in [{"text": content}] if isinstance(content, str) else content:
        if image := inline_image(text_at(part, "image_url", "url") or ""):
            blocks.append({"image": {"format": image[0].removeprefix("image/"), "source": {"bytes": image[1]}}})
        else:
            blocks.append({"text": part["text"]})
        if "ends" in part:
            blocks.append({"cachePoint": {"type": "default"}})
    return blocks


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
    most_stops=4,
    limit_fields=("inferenceConfig.maxTokens",),
    fallbacks={"prompt_cache": _NO_CACHING},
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
