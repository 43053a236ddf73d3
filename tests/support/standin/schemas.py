"""Request shapes, taken from the official SDKs. Each is imported and built on first use, which takes seconds.

Every schema has a method `flaw(body)`, which returns the first `Flaw` in a request body, or None.
"""

from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import Literal, NamedTuple, NotRequired

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, create_model
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

STRICT = ConfigDict(extra="forbid", strict=True)


class Flaw(NamedTuple):
    """Where a request body departs from its schema, and how."""

    path: str
    message: str


class Schema:
    """A schema from a type that pydantic can check, such as an SDK's TypedDict."""

    def __init__(self, shape, config=STRICT):
        self.adapter = TypeAdapter(list[shape], config=config)  # A bare TypedDict would not take a config.

    def flaw(self, body):
        try:
            return walk(self.adapter.validate_python([body]))
        except ValidationError as error:
            first = error.errors()[0]
            names = [step for step in first["loc"] if isinstance(step, str)]
            return Flaw(".".join(names), first["msg"])


def walk(value):
    """Return the first flaw that is left in a value that pydantic has accepted, or None.

    Pydantic checks an `Iterable` only as it is drawn, and Gemini's enums take unknown values with a warning.
    """
    if isinstance(value, Enum):
        if value.name in type(value).__members__:
            return None
        return Flaw(type(value).__name__, f"no {value.value!r}")

    if isinstance(value, BaseModel):
        children = [getattr(value, name) for name in value.model_fields_set]
    elif isinstance(value, dict):
        children = value.values()
    elif isinstance(value, list | Iterator):
        children = value
    else:
        return None

    for child in children:
        flaw = walk(child)
        if flaw:
            return flaw
    return None


@cache
def openai_chat():
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

    class Params(CompletionCreateParamsNonStreaming, total=False):  # With vLLM's own, which OpenAI's models refuse.
        continue_final_message: bool
        add_generation_prompt: bool
        priority: int

    return WithMessageFields(Schema(Params))


def own_message_fields(message):
    """Return the fields of a message that servers of open models take, and OpenAI does not."""
    own = ["reasoning_content"]
    if message.get("role") == "tool":
        own.append("name")
    return [name for name in own if name in message]


class WithMessageFields:
    """A schema that also allows `own_message_fields`. A dialect that does not take them refuses them itself."""

    def __init__(self, schema):
        self.schema = schema

    def flaw(self, body):
        messages = body.get("messages")
        if not (isinstance(messages, list) and all(isinstance(message, dict) for message in messages)):
            return self.schema.flaw(body)

        plain = []
        for message in messages:
            own = own_message_fields(message)
            plain.append({name: value for name, value in message.items() if name not in own})
        return self.schema.flaw(body | {"messages": plain})


class Generated:
    """A schema from a model of a generated SDK.

    Such a model ignores the keys that it does not know. They are found by writing the model out again.
    """

    def __init__(self, model):
        self.model = model

    def flaw(self, body):
        try:
            validated = self.model.model_validate(body)
        except ValidationError as error:
            first = error.errors()[0]
            return Flaw(".".join(map(str, first["loc"])), first["msg"])

        kept = validated.model_dump(mode="json", by_alias=True, warnings=False)
        return next(dropped_keys(body, kept), None)


def dropped_keys(sent, kept):
    """Yield a `Flaw` for each key, at any depth, that was sent and not kept."""
    if isinstance(sent, list):
        for sent_element, kept_element in zip(sent, kept, strict=False):
            yield from dropped_keys(sent_element, kept_element)
    elif isinstance(sent, dict):
        for name in sent:
            if name in kept:
                yield from dropped_keys(sent[name], kept[name])
            else:
                yield Flaw(name, "Extra input")


class Converse:
    """The schema of Bedrock's Converse, from botocore's model of the service."""

    def __init__(self):
        from botocore.session import Session

        self.shape = Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape

    def flaw(self, body):
        from botocore.validate import ParamValidator

        errors = ParamValidator().validate({"modelId": "any", **body}, self.shape)
        if errors.has_errors():
            return Flaw("body", errors.generate_report())
        return None


@cache
def converse():
    return Converse()


@cache
def openai_completion():
    from openai.types.completion_create_params import CompletionCreateParamsNonStreaming

    return Schema(CompletionCreateParamsNonStreaming)


@cache
def openai_embedding():
    from openai.types import EmbeddingCreateParams

    return Schema(EmbeddingCreateParams)


@cache
def openai_responses():
    from openai.types import responses as sdk
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
    from openai.types.responses.response_input_param import FunctionCallOutput

    call = sdk.ResponseFunctionToolCallParam | sdk.ResponseCustomToolCallParam
    result = FunctionCallOutput | sdk.ResponseCustomToolCallOutputParam

    class Params(ResponseCreateParamsNonStreaming, total=False):  # Its other kinds of input take seconds to build.
        input: list[sdk.EasyInputMessageParam | call | result]
        tools: list[sdk.FunctionToolParam | sdk.CustomToolParam]

    return Schema(Params)


@cache
def groq_chat():
    from groq.types.chat.completion_create_params import CompletionCreateParams

    return Schema(CompletionCreateParams)


@cache
def together_chat():
    from together.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
    from together.types.tools_param import Function

    # Source: docs.together.ai/docs/inference/function-calling/best-practices
    class StrictFunction(Function, total=False):
        strict: bool

    class Tool(TypedDict):
        type: str
        function: StrictFunction

    class Params(CompletionCreateParamsNonStreaming, total=False):
        tools: list[Tool]

    return Schema(Params)


@cache
def mistral_chat():
    from mistralai.client.models import ChatCompletionRequest

    return Generated(ChatCompletionRequest)


@cache
def mistral_embedding():
    from mistralai.client.models import EmbeddingRequest

    return Generated(EmbeddingRequest)


@cache
def mistral_job():
    from mistralai.client.models import CreateBatchJobRequest

    return Generated(CreateBatchJobRequest)


@cache
def openrouter_chat():
    from openrouter.components import ChatRequest

    return Generated(ChatRequest)


@cache
def openai_batch():
    from openai.types import BatchCreateParams

    return Schema(BatchCreateParams)


@cache
def deepseek_chat():
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

    class Thinking(TypedDict):
        type: Literal["enabled", "disabled"]

    class Params(CompletionCreateParamsNonStreaming, total=False):
        thinking: Thinking

    return WithMessageFields(Schema(Params))


@cache
def anthropic_message():
    from anthropic.types import ImageBlockParam, TextBlockParam, ToolResultBlockParam, ToolUseBlockParam
    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

    # The SDK's message types also admit its reply models, which accept any extra key and any `cache_control`.
    class Message(TypedDict):
        role: Literal["user", "assistant", "system"]
        content: str | list[TextBlockParam | ImageBlockParam | ToolUseBlockParam | ToolResultBlockParam]

    class Params(MessageCreateParamsNonStreaming):
        messages: list[Message]
        temperature: NotRequired[float]  # The SDK has dropped these two, which earlier models still take.
        top_p: NotRequired[float]

    return Schema(Params)


@cache
def anthropic_batch():
    class Request(TypedDict):
        custom_id: str
        params: dict

    class Params(TypedDict):
        requests: list[Request]

    return Schema(Params)


@cache
def gemini_request():
    from google.genai import types

    request = create_model(
        "GenerateContentRequest",
        __config__=ConfigDict(extra="forbid", alias_generator=to_camel, populate_by_name=True),
        contents=(list[types.Content], ...),
        system_instruction=(types.Content, None),
        generation_config=(types.GenerationConfig, None),
        service_tier=(types.ServiceTier, None),
        safety_settings=(list[types.SafetySetting], None),
        tools=(list[types.Tool], None),
        tool_config=(types.ToolConfig, None),
        model=(str, None),
        cached_content=(str, None),
    )
    return Schema(request, config=None)
