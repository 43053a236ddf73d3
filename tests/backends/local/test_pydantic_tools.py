"""Tools and schemas as pydantic writes them, and tools that leave out what is optional."""

import json
from enum import Enum
from pathlib import Path

import pytest
from batch_files import AFTER_A_CALL
from pydantic import UUID4, BaseModel, Field
from templates import function, template, tokenizer_for, with_template

from fanshot.backends import load
from fanshot.backends.hf import sampler
from fanshot.backends.local.output import OutputReader
from fanshot.backends.local.tokenizer import ChatTokenizer
from fanshot.backends.migrations import history_of
from fanshot.engine import Reply, Request, run_prompts
from fanshot.engine.backend import Call

BARE_TOOL = {"type": "function", "function": {"name": "clock"}}


class Unit(Enum):
    METRES = "m"
    FEET = "ft"


class Depth(BaseModel):
    unit: Unit


class Sounding(BaseModel):
    metric: bool


class Upload(BaseModel):
    id: UUID4
    path: Path = Field(json_schema_extra={"maxLength": 3})


TOOLS = [function("sound", Sounding.model_json_schema())]
CALL = '{"name": "sound", "parameters": {"metric": true}}'


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    return load(f"hf:{with_template(tiny(), tmp_path_factory.mktemp('pydantic') / 'model', 'qwen2_5')}")


def rows_when_inclined(model, texts, out, monkeypatch, **settings):
    """The rows of a model that writes each prompt's own text, as far as its grammar lets it."""
    mask = sampler._mask_by_grammar

    def incline_then_mask(logits, sequences):
        for row, sequence in enumerate(sequences):
            script = [*model.tokenizer.encode(sequence.call.request.messages[0].text), model.tokenizer.eos_id]
            logits[row, script[min(len(sequence.output), len(script) - 1)]] += 100
        mask(logits, sequences)

    monkeypatch.setattr(sampler, "_mask_by_grammar", incline_then_mask)
    return run_prompts(model, texts, max_tokens=120, out=out, progress=False, **settings).to_pylist()


def arguments_in(row):
    return [json.loads(call["function"]["arguments"]) for call in json.loads(row["tool_calls"] or "[]")]


def test_a_model_chooses_between_a_call_and_an_answer_that_fits_the_schema(model, tmp_path, monkeypatch):
    texts = [CALL, f"[{CALL}, {CALL}]", '{"unit": "ft"}', '{"unit": "yd"}']
    rows = rows_when_inclined(model, texts, tmp_path, monkeypatch, tools=TOOLS, json_schema=Depth)
    assert [row["status"] for row in rows] == ["ok"] * 4
    assert [arguments_in(row) for row in rows] == [[{"metric": True}], [{"metric": True}] * 2, [], []]
    assert Depth.model_validate_json(rows[2]["text"]).unit == Unit.FEET
    Depth.model_validate_json(rows[3]["text"])


def test_a_stored_answer_that_could_not_have_been_a_call_is_asked_again(model):
    reply = Reply('{"unit": "m"}', "stop")
    assert history_of(model).wrong_in_format_2(Request("How deep?", tools=TOOLS, json_schema=Depth), reply)
    assert not history_of(model).wrong_in_format_2(
        Request("How deep?", tools=TOOLS, tool_choice="none", json_schema=Depth), reply
    )


def test_a_forced_call_invents_no_arguments_for_a_function_that_takes_none(model, tmp_path, monkeypatch):
    [row] = rows_when_inclined(model, ['{"zone": 1}'], tmp_path, monkeypatch, tools=[BARE_TOOL], tool_choice=BARE_TOOL)
    assert (row["status"], arguments_in(row)) == ("ok", [{}])


def test_formats_of_pydantic_s_own_give_values_that_it_reads(model, tmp_path):
    rows = run_prompts(model, ["Name it."], json_schema=Upload, samples=3, out=tmp_path, progress=False).to_pylist()
    assert [Upload.model_validate_json(row["text"]).id.version for row in rows] == [4] * 3


def prompt_of(family, request):
    return ChatTokenizer(tokenizer_for(template(family))).for_request(request).render(request.messages)


@pytest.mark.parametrize("family", ["gptoss", "muse_glimmer"])
def test_a_tool_needs_no_description_or_parameters(family):
    assert "clock" in prompt_of(family, Request("When?", tools=[BARE_TOOL]))


def test_an_earlier_call_reaches_a_template_that_takes_its_arguments_as_text():
    question, answer, result = AFTER_A_CALL
    messages = [question, answer | {"content": ""}, result]
    native = tokenizer_for(template("deepseekv3"))
    expected = native.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert prompt_of("deepseekv3", Request(AFTER_A_CALL)) == expected


@pytest.mark.parametrize(
    ("family", "parameters", "dropped"),
    [
        ("gptoss", Depth, "tools.parameters"),
        ("gemma4", Depth, "tools.parameters"),
        ("gptoss", Sounding, None),
        ("qwen2_5", Depth, None),
        ("smollm2", Depth, None),
    ],
)
def test_a_row_names_parameters_that_its_template_does_not_show(family, parameters, dropped):
    tokenizer = ChatTokenizer(tokenizer_for(template(family)))
    request = Request("How deep?", tools=[function("sound", parameters.model_json_schema())], tool_choice="none")
    reply = OutputReader(tokenizer, frozenset()).reply(Call(request, "0" * 64, [1]), [2], 0)
    assert reply.dropped_settings == dropped
