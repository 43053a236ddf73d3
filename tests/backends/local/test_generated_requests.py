"""Generated tool sets, schemas and conversations on `hf:`: each arrives whole, and each reply fits its request."""

import json
from functools import cache

import generated
import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from templates import template, tokenizer_for, with_template

from fanshot.backends import load
from fanshot.backends.local.tokenizer import ChatTokenizer
from fanshot.engine import Request, RequestError, run_prompts

FAMILIES = ("gemma4", "glm4moe", "gptoss", "llama3_1", "mistral_large_4", "qwen2_5", "qwen3_coder", "smollm2")
SPOILED = (
    {"json_schema": {"type": "strnig"}},
    {"json_schema": {"$ref": "#/$defs/Absent"}},
    {"tools": [{"type": "function", "function": {"name": "f", "parameters": {"$ref": 7}}}], "tool_choice": "required"},
    {"chat_template_kwargs": {"tokenize": True}},
    {"logit_bias": {"999999": 1}},
    {"max_tokens": 1_000_000},
)


@cache
def tokenizer_of(family):
    return ChatTokenizer(tokenizer_for(template(family)))


def for_transformers(messages):
    """The conversation as a user of transformers writes it, with each turn's results in the order of its calls."""
    results = {message.get("tool_call_id"): message for message in messages}
    turns = []
    for message in json.loads(json.dumps(messages)):
        if message["role"] == "tool":
            continue
        if message["role"] == "developer":
            message["role"] = "system"
        if isinstance(message["content"], list):
            message["content"] = "\n".join(part["text"] for part in message["content"])
        turns.append(message | {"content": message["content"] or ""})
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
            turns.append(results[call["id"]])
    return turns


@pytest.mark.parametrize("family", ["glm4moe", "qwen2_5", "qwen3_coder"])
@settings(max_examples=20)
@given(generated.requests(images=False, names=False))
def test_the_prompt_is_that_of_transformers(family, fields):
    request = Request(**fields)
    tokenizer = tokenizer_of(family)
    options = {"tools": fields.get("tools"), "add_generation_prompt": True, "enable_thinking": False}
    expected = tokenizer.native.apply_chat_template(for_transformers(fields["messages"]), **options)["input_ids"]
    assert tokenizer.for_request(request).prompt_tokens(request.messages) == expected


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=15)
@given(generated.requests(images=False))
def test_the_prompt_has_every_part_or_the_row_says_why_not(family, fields):
    request = Request(**fields)
    try:
        prompt = tokenizer_of(family).for_request(request).render(request.messages)
    except RequestError as error:
        refusal = str(error)
        assert "chat template" in refusal
        assert fields.get("tools") or any(turn["role"] != "user" or "name" in turn for turn in fields["messages"])
    else:
        assert generated.marks_in(prompt) == generated.marks_in(fields)


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    return load(f"hf:{with_template(tiny(), tmp_path_factory.mktemp('generated') / 'model', 'qwen2_5')}")


def require_fit(row, fields):
    tools = {tool["function"]["name"]: tool["function"] for tool in fields.get("tools", ())}
    calls = [call["function"] for call in json.loads(row["tool_calls"] or "[]")]
    for call in calls:
        jsonschema.validate(json.loads(call["arguments"]), tools[call["name"]].get("parameters", {"type": "object"}))
    choice = fields.get("tool_choice")
    if isinstance(choice, dict):
        assert [call["name"] for call in calls] == [choice["function"]["name"]]
    if choice in ("required", "none"):
        assert bool(calls) == (choice == "required")
    if fields.get("parallel_tool_calls") is False:
        assert len(calls) <= 1
    if "json_schema" in fields:
        jsonschema.validate(json.loads(row["text"]), fields["json_schema"])


@settings(max_examples=4)
@given(st.lists(generated.requests(images=False, names=False), min_size=6, max_size=6), st.randoms())
def test_an_ok_row_fits_its_request_and_a_bad_row_costs_only_itself(model, tmp_path_factory, sound, random):
    cases = sound + [{"messages": "Hello.", **fields} for fields in SPOILED]
    random.shuffle(cases)
    closing = dict.fromkeys(map(str, model.tokenizer.encode('}]"')), 8)  # So that a random model ends its JSON.
    requests = [Request(**{"max_tokens": 100, "logit_bias": closing, **fields}) for fields in cases]
    rows = run_prompts(model, requests, out=tmp_path_factory.mktemp("run"), progress=False).to_pylist()
    for row, fields in zip(rows, cases, strict=True):
        if fields not in sound:
            assert row["status"] in ("error", "context_overflow")
        elif row["status"] == "ok":
            require_fit(row, fields)
        else:
            assert (row["status"], row["finish_reason"]) == ("unusable", "length"), row["error"]
    assert any(row["status"] == "ok" for row in rows)
