"""A JSON Schema goes to each host as its official SDK would send it, and JSON mode as the host has it."""

import json
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import jsonschema_rs
import pytest
from generated import example_of, schemas
from hosted import AZURE, BEDROCK, GEMINI, HAIKU, LUNA, MINI, PRO, ROUTED_HAIKU, VERTEX_HAIKU, bodies, hosted, run
from hosted import short as short_items
from hypothesis import given, settings
from pydantic import BaseModel, Field
from scripted import items_of
from standin import Canned
from standin.schema_rules import claude_flaw, openai_flaw

from fanshot.engine import Item, Request, UsageError
from fanshot.engine.hosted.protocol import HostedCall


class Team(Enum):
    BILLING = "billing"
    DELIVERY = "delivery"


class Address(BaseModel):
    town: str = Field(max_length=20, pattern="^[A-Z]")
    team: Team = Field(description="Who looks after the town.")


class Ticket(BaseModel):
    team: Team = Field(description="Who should answer.")
    urgency: int = Field(ge=1, le=5)


class Refund(BaseModel):
    kind: Literal["refund"]
    amount: float = Field(gt=0, description="In euros.")


class Parcel(BaseModel):
    kind: Literal["parcel"]
    to: Address = Field(description="Where it goes.")


class Case(BaseModel):
    id: UUID
    action: Annotated[Refund | Parcel, Field(discriminator="kind")]
    tags: list[str] = Field(min_length=2)
    note: str | None = None
    description: int = 3


class Tree(BaseModel):
    children: list["Tree"]


TICKET = '{"team": "billing", "urgency": 2}'
TREE = Tree.model_json_schema()
FREE_KEYS = {"type": "object", "additionalProperties": {"type": "integer"}}
COUNTS = {"type": "object", "properties": {"counts": FREE_KEYS}, "required": ["counts"]}


def body_for(name, **settings):
    request = Request("Hello", max_tokens=300, **settings)
    backend = hosted(name)
    backend.vet(request)
    return backend.remote.body(HostedCall(request, "", []))[0]


def strict_tool(parameters):
    return [{"type": "function", "function": {"name": "file", "parameters": parameters, "strict": True}}]


def sent_to_openai(schema):
    wrapper = {"name": "ticket", "schema": schema, "strict": True}
    return body_for(MINI, json_schema=wrapper)["response_format"]["json_schema"]["schema"]


def sent_to_claude(schema):
    return body_for(HAIKU, json_schema=schema)["output_config"]["format"]["schema"]


@pytest.mark.parametrize("model", [Ticket, Case, Tree])
def test_openai_gets_what_its_sdk_sends(model):
    from openai.lib._pydantic import to_strict_json_schema

    sent = body_for(MINI, json_schema=model.model_json_schema())["response_format"]["json_schema"]
    assert (sent["schema"], sent["strict"]) == (to_strict_json_schema(model), True)
    [tool] = body_for(MINI, tools=strict_tool(model.model_json_schema()))["tools"]
    assert tool["function"]["parameters"] == to_strict_json_schema(model)


@pytest.mark.parametrize("model", [Ticket, Case])
def test_claude_gets_what_its_sdk_sends(model):
    from anthropic import transform_schema

    assert sent_to_claude(model.model_json_schema()) == transform_schema(model)
    [tool] = body_for(HAIKU, tools=strict_tool(model.model_json_schema()))["tools"]
    assert (tool["input_schema"], tool["strict"]) == (transform_schema(model), True)


@settings(max_examples=60)
@given(schemas(recursive=False))
def test_a_converted_schema_keeps_the_hosts_rules_and_still_allows_a_right_reply(schema):
    for sent, flaw_in in [(sent_to_openai(schema), openai_flaw), (sent_to_claude(schema), claude_flaw)]:
        assert flaw_in(sent) is None
        assert jsonschema_rs.is_valid(sent, example_of(schema))
        assert not jsonschema_rs.is_valid(sent, example_of(schema) | {"other": 1})


@pytest.mark.parametrize("name", [LUNA, PRO, AZURE, HAIKU, VERTEX_HAIKU, BEDROCK])
async def test_a_pydantic_model_is_taken_and_the_reply_is_checked_against_all_of_it(server, tmp_path, name):
    server.rules.answer = lambda turns: TICKET if "Good" in str(turns) else TICKET.replace("2", "9")
    rows = await run(tmp_path, name, items_of(["Good", "Bad"], max_tokens=300, json_schema=Ticket), route="live")
    assert [row["status"] for row in rows] == ["ok", "unusable"]
    assert "urgency" in rows[1]["error"]


async def test_a_bare_schemas_optional_property_stays_optional(server, tmp_path):
    schema = {"type": "object", "properties": {"name": {"type": "string"}, "nickname": {"type": "string"}}}
    server.rules.answer = lambda turns: '{"name": "Ann"}'
    [row] = await run(tmp_path, LUNA, short_items(1, max_tokens=50, json_schema=schema), route="live")
    sent = bodies(server)[0]["response_format"]["json_schema"]
    assert (row["status"], sent["schema"], sent["strict"]) == ("ok", schema, False)


def test_a_reseller_gets_the_schema_that_the_models_maker_takes():
    sent = body_for(ROUTED_HAIKU, json_schema=Ticket)["response_format"]["json_schema"]["schema"]
    assert claude_flaw(sent) is None


def test_definitions_that_share_others_do_not_grow_without_bound():
    def level(number):
        below = {"$ref": f"#/$defs/{number - 1}", "description": "A part."}
        return {"type": "object", "properties": {"left": below, "right": below}}

    definitions = {"0": {"type": "boolean"}} | {str(number): level(number) for number in range(1, 40)}
    deep = level(40) | {"$defs": definitions}
    loop = {"type": "object", "properties": {"next": {"$ref": "#", "description": "The next one."}}}
    for schema in (deep, loop):
        sent = sent_to_openai(schema)
        assert (openai_flaw(sent), len(json.dumps(sent)) < 100_000) == (None, True)
    assert claude_flaw(sent_to_claude(deep)) is None


@pytest.mark.parametrize(
    ("name", "schema", "cause"),
    [
        (HAIKU, TREE, "recursive"),
        (BEDROCK, TREE, "recursive"),
        (HAIKU, COUNTS, "free keys"),
        (LUNA, COUNTS, "free keys"),
    ],
)
async def test_a_schema_that_the_host_cannot_enforce_costs_its_rows_and_no_call(server, tmp_path, name, schema, cause):
    server.rules.answer = lambda turns: TICKET
    items = [Item(str(n), Request("Hello", json_schema=each)) for n, each in enumerate([schema, Ticket])]
    rows = await run(tmp_path, name, items, route="live")
    assert ([row["status"] for row in rows], len(server.calls)) == (["error", "ok"], 1)
    assert cause in rows[0]["error"]
    with pytest.raises(UsageError, match=cause):
        await run(tmp_path / "all", name, short_items(2, json_schema=schema), route="live")


async def test_a_schema_that_the_host_rejects_costs_only_its_rows(server, tmp_path):
    server.inject("complete", Canned(400, {"error": {"message": "Invalid schema for response_format 'reply'."}}))
    server.rules.answer = lambda turns: TICKET
    items = [Item(str(n), Request(f"Row {n}", json_schema=TREE if n < 30 else Ticket)) for n in range(32)]
    rows = await run(tmp_path, MINI, items, route="live")
    assert [row["status"] for row in rows] == ["error"] * 30 + ["ok"] * 2
    assert sum("Tree" in json.dumps(body) for body in bodies(server)) == 1


async def test_claude_is_told_of_a_schema_that_it_cannot_enforce_and_need_not(server, tmp_path):
    server.rules.answer = lambda turns: '{"children": []}'
    wrapper = {"name": "tree", "description": "A family.", "schema": TREE, "strict": False}
    [row] = await run(tmp_path, HAIKU, short_items(1, max_tokens=50, json_schema=wrapper), route="live")
    [body] = bodies(server)
    assert (row["status"], "output_config" in body) == ("ok", False)
    assert all(text in body["system"][-1]["text"] for text in ("#/$defs/Tree", "A family."))


@pytest.mark.parametrize("name", [GEMINI, HAIKU, VERTEX_HAIKU, BEDROCK, LUNA])
async def test_json_mode_gives_an_object_with_the_models_own_keys(server, tmp_path, name):
    server.rules.answer = lambda turns: '{"tide": "high"}'
    [row] = await run(tmp_path, name, short_items(1, max_tokens=50, json_schema={"type": "object"}), route="live")
    assert (row["status"], row["text"]) == ("ok", '{"tide": "high"}')
    assert "json" in json.dumps(bodies(server)).lower()


@pytest.mark.parametrize("name", [LUNA, PRO, HAIKU, GEMINI, BEDROCK])
def test_a_formats_description_reaches_every_host(server, name):
    wrapper = {"name": "ticket", "description": "One support ticket.", "schema": Ticket.model_json_schema()}
    assert json.dumps(body_for(name, json_schema=wrapper)).count("One support ticket.") == 1


def test_gemini_gets_a_constant_as_the_enum_that_it_enforces():
    sent = body_for(GEMINI, json_schema=Refund)["generationConfig"]["responseJsonSchema"]
    assert sent["properties"]["kind"]["enum"] == ["refund"]
