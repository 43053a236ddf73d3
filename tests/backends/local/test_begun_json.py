"""Under a schema, the JSON that a final assistant message begins is completed, and not begun again."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field
from templates import function

from fanshot.backends import load
from fanshot.backends.migrations import history_of
from fanshot.engine import Reply, Request, run_prompts


class Review(BaseModel):
    model_config = ConfigDict(extra="forbid")
    mood: Literal["glad", "sad"]
    note: str = Field(max_length=9)


def begun_with(text, **settings):
    messages = [{"role": "user", "content": "Rate it."}, {"role": "assistant", "content": text}]
    return Request(messages, json_schema=Review, max_tokens=80, **settings)


@pytest.fixture(scope="module")
def model(tiny):
    return load(f"hf:{tiny()}")


def test_the_joined_json_fits_the_schema(model, tmp_path):
    starts = {
        "{": '{"mood": "',
        '{"mood": "gl': '{"mood": "glad", "note": "',
        '{"mood":"sad","note":': '{"mood": "sad", "note": "',
        'As in [1]:\n```json\n{\n  "mood": "glad",\n  "note": "é,} \\"': '{"mood": "glad", "note": "é,} \\"',
        'Here is the "JSON" [below]:': '{"mood": "',
    }
    rows = run_prompts(model, [begun_with(text) for text in starts], out=tmp_path, progress=False).to_pylist()
    for row, start in zip(rows, starts.values(), strict=True):
        assert row["status"] == "ok"
        assert row["text"].startswith(start)
        assert row["parsed"] == json.loads(row["text"])


def test_a_start_that_cannot_be_completed_costs_its_row(model, tmp_path):
    with_tools = begun_with("{", tools=[function("rate", {})], tool_choice="required")
    requests = [begun_with('{"mood": "cross'), with_tools, begun_with("{")]
    unfit, forced, fine = run_prompts(model, requests, out=tmp_path, progress=False).to_pylist()
    assert [unfit["status"], forced["status"], fine["status"]] == ["error", "error", "ok"]
    assert "does not fit the JSON Schema" in unfit["error"]
    assert "no tool can be called" in forced["error"]


@pytest.mark.parametrize(("text", "is_wrong"), [('{"mood": "glad"', True), ("{", False), ("Here:", False)])
def test_a_stored_reply_is_asked_again_only_if_it_has_another_start(model, text, is_wrong):
    assert (
        history_of(model).wrong_in_format_2(begun_with(text), Reply('{"mood": "sad", "note": ""}', "stop")) == is_wrong
    )
