"""Every field of the OpenAI SDK's request types arrives at the host, or its row names it."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Literal, NamedTuple, Required, Union, get_args, get_origin

import pytest
from batch_files import write_batch
from hosted import MINI, PRO, bodies, hosted
from openai.types import EmbeddingCreateParams, chat, responses
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as ChatParams
from openai.types.completion_create_params import CompletionCreateParamsNonStreaming as CompletionParams
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming as ResponseParams
from openai.types.responses.response_input_param import FunctionCallOutput
from openai.types.shared_params.response_format_json_schema import JSONSchema
from standin import Canned
from typing_extensions import get_type_hints, is_typeddict

from fanshot.engine import run_prompts

NAME = "mark_name"
FUNCTION = {"type": "function", "function": {"name": NAME}}
NUMBERS = {"n": 2, "best_of": 2, "logprobs": 2, "top_logprobs": 2, "dimensions": 2, "seed": 7}
OBJECTS = {"logit_bias": {"7": 5}, "metadata": {"mark_metadata": "yes"}}
SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
RENAMED = {
    "max_tokens": "max_completion_tokens",
    "max_output_tokens": "max_completion_tokens",
    "effort": "reasoning_effort",
    "function_call": "tool_choice",
    "generate_summary": "summary",
}
READ_TYPES = re.compile(
    r"message|function|custom|(function|custom_tool)_call(_output)?|reasoning|(input|output|summary|reasoning)_text"
    r"|text|refusal|image_url|input_image|grammar|allowed_tools|json_schema|json_object"
)
"""Objects of these types are opened field by field. An object of any other type is tried once, as a whole."""
USAGE = {"prompt_tokens": 400, "completion_tokens": 1, "input_tokens": 400, "output_tokens": 1}
CHAT_REPLY = {"choices": [{"message": {"content": "{}"}, "finish_reason": "stop"}], "usage": USAGE}
RESPONSE = {"object": "response", "status": "completed", "output": [], "usage": USAGE}
VECTOR = {"data": [{"embedding": [0.6, 0.8]}], "usage": USAGE}


class Case(NamedTuple):
    """A value in which one field is of interest."""

    value: object
    names: tuple[str, ...]
    """The fields and types on the way to it, ending with its own name."""
    leaf: object


@cache
def fields_of(shape):
    return get_type_hints(shape)


def required_in(shape):
    hints = get_type_hints(shape, include_extras=True)
    return [name for name, hint in hints.items() if get_origin(hint) is Required]


def alternatives(hint):
    if get_origin(hint) in (Union, UnionType):
        return [each for each in get_args(hint) if each is not NoneType]
    return [hint]


def cases_of(hint, name):
    """One case for each field inside this type, and for each value of a field that has only a few."""
    for shape in alternatives(hint):
        if is_typeddict(shape):
            yield from cases_of_object(shape)
        elif get_origin(shape) in (list, Iterable, Sequence) or "SequenceNotStr" in str(get_origin(shape)):
            for case in cases_of(get_args(shape)[0], name):
                yield case._replace(value=[case.value])
        else:
            for value in values_of(shape, name):
                yield Case(value, (), value)


def values_of(shape, name):
    if get_origin(shape) is Literal:
        return get_args(shape)
    if get_origin(shape) is dict and name == "tools":
        return [FUNCTION]
    if get_origin(shape) is dict:
        return [OBJECTS.get(name, SCHEMA | {"title": f"mark_{name}"})]
    return {bool: [True], int: [NUMBERS.get(name, 300)], float: [0.25]}.get(shape, [f"mark_{name}"])


@cache
def cases_of_object(shape):
    hints = fields_of(shape)
    least = {}
    for name in hints:
        if name in ("type", "image_url", "schema", *required_in(shape)):
            least[name] = next(cases_of(hints[name], name)).value
    kind = least.get("type")
    if kind and not READ_TYPES.fullmatch(kind):
        return [Case(least, (kind,), kind)]

    cases = [Case(least, (), None)]
    for name, hint in hints.items():
        if name != "type":
            for case in cases_of(hint, name):
                cases.append(Case(least | {name: case.value}, (name, *case.names), case.leaf))
    return cases


def calls_answered_by(item):
    """A result's `name` only repeats that of its call, so the call must stand before it."""
    if item.get("role") == "function":
        return [{"role": "assistant", "function_call": {"name": NAME, "arguments": "{}"}}]
    if item.get("type") == "function_call_output" and "name" in item:
        return [{"type": "function_call", "call_id": "c1", "name": NAME, "arguments": "{}"}]
    return []


def line_for(url, name, value, mark):
    """A body with this field, with what the field depends on, and with a mark by which it is found again."""
    prompt_field = {"chat/completions": "messages", "completions": "prompt"}.get(url, "input")
    question = [{"role": "user", "content": mark}]
    body = {prompt_field: question if url in ("chat/completions", "responses") else mark}
    if url == "responses":
        value = json.loads(json.dumps(value).replace(json.dumps(FUNCTION), f'{{"type": "function", "name": "{NAME}"}}'))
    if name in ("tool_choice", "parallel_tool_calls"):
        kind = "custom" if "custom" in str(value) else "function"
        body["tools"] = [{"type": kind, "name": NAME} if url == "responses" else {"type": kind, kind: {"name": NAME}}]
    if name == "function_call":
        body["functions"] = [{"name": NAME}]
    if name == "top_logprobs" and url != "responses":
        body["logprobs"] = True
    if name == prompt_field and isinstance(value[0], dict):
        value = [*calls_answered_by(value[0]), *value, *question]
    elif name == prompt_field:
        value = json.loads(json.dumps(value).replace(f"mark_{name}", f"mark_{name} {mark}"))
    return url, body | {name: value}


def pairs_in(value):
    """Each field at any depth, with its value. Each element of a list counts as the field's value too."""
    if isinstance(value, dict):
        for name, inner in value.items():
            for each in inner if isinstance(inner, list) else [inner]:
                yield name, each
                yield from pairs_in(each)


def has_arrived(case, body):
    name = case.names[-1]
    if "mark_" in str(case.leaf):
        return all(mark in json.dumps(body) for mark in re.findall(r"mark_\w+", str(case.leaf)))
    pairs = list(pairs_in(body))
    if case.leaf == "message.output_text.logprobs" and ("logprobs", True) in pairs:
        return True
    return (name, case.leaf) in pairs or (RENAMED.get(name), case.leaf) in pairs


def named_among(words, case):
    """The innermost of the case's fields and types that is among these words."""
    return next((name for name in reversed(case.names) if name in words), None)


def refused_name(row, case):
    return named_among(re.findall(r"\w+", row["error"] or ""), case)


def unsent_name(row, case):
    """A name such as `input.id` stands for its last part. What `include` lists is named after it."""
    names = (row["dropped_settings"] or "").split(",")
    if f"include.{case.leaf}" in names:
        return "include"
    for name in names:
        if name.startswith("reasoning_") and {"reasoning", "input"} & set(case.names):
            return name
    return named_among([name.rpartition(".")[2] for name in names], case)


# What a line says of these is shown by the number and the form of its replies, or is OpenAI's default.
NOT_IN_THE_BODY = [
    ("n", 2),
    ("stream", False),
    ("encoding_format", "base64"),
    ("modalities", "text"),
    ("truncation", "disabled"),
    ("context", "auto"),
    ("mode", "standard"),
    ("allowed_callers", "direct"),
    ("direct", "direct"),
    ("role", "function"),
    ("verbosity", "medium"),
]


def outcomes(server, folder, url, params, model, reply):
    """The fields that are refused by name, those that are named as not sent, and those that vanish."""
    cases = {}
    lines = {}
    for name, hint in fields_of(params).items():
        for case in cases_of(hint, name):
            case = case._replace(names=(name, *case.names))
            if name != "model" and case.leaf is not None and (case.names[-1], case.leaf) not in NOT_IN_THE_BODY:
                mark = f"case_{len(cases)}_"
                cases[mark] = case
                lines[mark] = line_for(url, name, case.value, mark)
    server.inject("complete", Canned(200, reply), times=len(lines))
    file = write_batch(folder / "in.jsonl", lines)
    rows = run_prompts(hosted(model, route="live"), file, out=folder / "run", progress=False).to_pylist()
    sent = {re.search(r"case_\d+_", json.dumps(body))[0]: body for body in bodies(server)}

    refused = set()
    unsent = set()
    vanished = []
    for row in rows:
        case = cases[row["id"]]
        is_sent = row["id"] in sent
        if is_sent and has_arrived(case, sent[row["id"]]):
            continue
        if is_sent and unsent_name(row, case):
            unsent.add(unsent_name(row, case))
        elif is_sent or not refused_name(row, case):
            vanished.append((case.names, case.leaf, row["error"]))
        elif refused_name(row, case) != case.leaf:  # Of the many types that are refused whole, no list is kept.
            refused.add(refused_name(row, case))
    return refused, unsent, vanished


CHAT_REFUSED = "audio modalities moderation prediction web_search_options"
CHAT_UNSENT = "metadata prompt_cache_breakpoint prompt_cache_options stream_options"
RESPONSES_REFUSED = (
    "access_programs async caller context context_management conversation experimental file_id image max_tool_calls "
    "mode moderation namespace previous_response_id prompt storage_routing truncation"
)
RESPONSES_UNSENT = (
    "annotations background background_options id include logprobs phase prompt_cache_breakpoint "
    "prompt_cache_options reasoning_content status stream_options"
)


@pytest.mark.parametrize(
    ("url", "params", "model", "reply", "refused", "unsent"),
    [
        ("chat/completions", ChatParams, MINI, CHAT_REPLY, CHAT_REFUSED, CHAT_UNSENT),
        ("completions", CompletionParams, MINI, CHAT_REPLY, "best_of echo prompt suffix", "stream_options"),
        ("embeddings", EmbeddingCreateParams, "openai:text-embedding-3-small", VECTOR, "input", ""),
        (
            "responses",
            ResponseParams,
            MINI,
            CHAT_REPLY,
            RESPONSES_REFUSED,
            f"{RESPONSES_UNSENT} metadata reasoning_summary",
        ),
        ("responses", ResponseParams, PRO, RESPONSE, f"{RESPONSES_REFUSED} temperature top_p", RESPONSES_UNSENT),
    ],
    ids=["chat", "completions", "embeddings", "responses asked as a chat", "responses asked as responses"],
)
def test_each_field_arrives_or_its_row_names_it(server, tmp_path, url, params, model, reply, refused, unsent):
    """`refused` and `unsent` list the fields of which some value does not arrive."""
    found_refused, found_unsent, vanished = outcomes(server, tmp_path, url, params, model, reply)
    assert vanished == []
    assert found_refused == set(refused.split())
    assert found_unsent == set(unsent.split())


SDK_TYPES = {
    "CHAT_BODY": [ChatParams],
    "COMPLETIONS_BODY": [CompletionParams],
    "EMBEDDINGS_BODY": [EmbeddingCreateParams],
    "RESPONSES_BODY": [ResponseParams],
    "RESPONSE_FORMAT": alternatives(fields_of(ChatParams)["response_format"]),
    "SCHEMA_WRAPPER": [responses.ResponseFormatTextJSONSchemaConfigParam, JSONSchema],
    "REASONING": alternatives(fields_of(ResponseParams)["reasoning"]),
    "TEXT": [responses.ResponseTextConfigParam],
    "FLAT_TOOL": [responses.FunctionToolParam, responses.CustomToolParam],
    "FLAT_TOOL_CHOICE": [responses.ToolChoiceFunctionParam, responses.ToolChoiceAllowedParam],
    "MESSAGE": alternatives(chat.ChatCompletionMessageParam),
    "TEXT_PART": [chat.ChatCompletionContentPartTextParam, responses.ResponseOutputTextParam],
    "IMAGE_PART": [chat.ChatCompletionContentPartImageParam],
    "REFUSAL_PART": [chat.ChatCompletionContentPartRefusalParam],
    "TOOL_CALL": alternatives(chat.ChatCompletionMessageToolCallUnionParam),
    "MESSAGE_ITEM": [responses.EasyInputMessageParam, responses.ResponseOutputMessageParam],
    "CALL_ITEM": [responses.ResponseFunctionToolCallParam, responses.ResponseCustomToolCallParam],
    "RESULT_ITEM": [FunctionCallOutput, responses.ResponseCustomToolCallOutputParam],
    "REASONING_ITEM": [responses.ResponseReasoningItemParam],
    "INPUT_IMAGE": [responses.ResponseInputImageParam],
}


@pytest.mark.parametrize("entry", SDK_TYPES)
def test_the_table_has_a_fate_for_each_field_of_the_sdk(entry):
    """A field that a newer SDK adds is refused until someone has decided its fate."""
    from fanshot.engine.message_forms import fields
    from fanshot.engine.openai_format import body_fields

    rules = getattr(body_fields, entry, None) or getattr(fields, entry)
    for shape in SDK_TYPES[entry]:
        assert fields_of(shape).keys() - rules.fates.keys() == set()
