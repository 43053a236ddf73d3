"""A JSON Schema is enforced, or refused before anything is sent or written."""

import json

import pytest
from hosted import BATCHING, DEEPSEEK, GEMINI, HAIKU, LUNA, PLAIN, bodies, run, short, statuses
from models import SMOL
from scripted import Scripted, items_of, run_study

from fanshot.backends import load
from fanshot.engine import Request, UsageError
from fanshot.engine.keys import request_key
from fanshot.engine.study import ONE_REPLY

SCHEMA = {
    "type": "object",
    "properties": {"mood": {"enum": ["glad", "sad"]}, "count": {"type": "integer", "minimum": 3, "maximum": 7}},
    "required": ["mood", "count"],
    "additionalProperties": False,
}
OPENAI = {
    "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA, "strict": True}}
}


def test_only_the_order_of_properties_changes_the_key():
    def key(schema):
        return request_key({}, Request("a", json_schema=schema))

    assert key(SCHEMA) == key(json.dumps(dict(reversed(SCHEMA.items())), indent=2)) != key(None)
    assert key(SCHEMA) != key(SCHEMA | {"properties": dict(reversed(SCHEMA["properties"].items()))})


@pytest.mark.parametrize("model", ["llama", "gemma2", SMOL])
async def test_hf_keeps_to_it_beside_free_requests(model, tiny, tmp_path):
    name, prompts = f"hf:{model if model == SMOL else tiny(model)}", [f"Say {n}" for n in range(6)]
    free = items_of(prompts[:2], max_tokens=3)
    mixed = free + items_of(prompts, max_tokens=60, temperature=2, json_schema=SCHEMA)[2:]
    rows = await run_study(tmp_path / "mixed", ONE_REPLY, mixed, backend := load(name))
    for row in rows[2:]:
        reply = json.loads(row["text"])
        assert (list(reply), row["finish_reason"]) == (["mood", "count"], "stop")
        assert (reply["mood"] in ("glad", "sad"), 3 <= reply["count"] <= 7) == (True, True)
    alone = await run_study(tmp_path / "alone", ONE_REPLY, free, backend)
    assert [row["text"] for row in rows[:2]] == [row["text"] for row in alone]


@pytest.mark.parametrize(("name", "route"), [(PLAIN, "live"), *((n, r) for n in BATCHING for r in ("live", "batch"))])
async def test_each_provider_gets_it_in_the_form_of_its_sdk(server, tmp_path, name, route):
    server.rules.answer = lambda turns: '{"mood": "sad", "count": 4}'
    assert statuses(await run(tmp_path, name, short(1, json_schema=SCHEMA, max_tokens=None), route=route)) == {"ok": 1}
    [body] = bodies(server)
    if name == HAIKU:
        count = {"type": "integer", "description": "{maximum: 7, minimum: 3}"}
        described = SCHEMA | {"properties": SCHEMA["properties"] | {"count": count}}
        assert body["output_config"] == {"format": {"type": "json_schema", "schema": described}}
    elif name == GEMINI:
        assert body["generationConfig"]["responseJsonSchema"] == SCHEMA
    else:
        assert body["response_format"] == OPENAI["response_format"]


@pytest.mark.parametrize(
    ("name", "schema", "options", "cause"),
    [
        (DEEPSEEK, SCHEMA, {}, "cannot hold their replies to a JSON Schema"),
        (LUNA, SCHEMA, {"extra_body": {"response_format": {"type": "text"}}}, "both set the reply's format"),
    ],
)
async def test_a_provider_that_cannot_is_not_called(server, tmp_path, name, schema, options, cause):
    with pytest.raises(UsageError, match=cause):
        await run(tmp_path / "run", name, short(1, json_schema=schema), **options)
    assert (server.calls, list(tmp_path.iterdir())) == ([], [])


async def test_a_rejected_schema_stops_the_run_and_is_not_dropped(server, tmp_path):
    server.rules.reject = {"response_format"}
    with pytest.raises(UsageError, match="rejects the JSON Schema"):
        await run(tmp_path, PLAIN, short(50, json_schema=SCHEMA))
    assert not server.charges


async def test_a_local_backend_that_cannot_refuses(tiny, tmp_path):
    for backend, schema, cause in [
        (Scripted(), SCHEMA, "toy cannot hold its replies"),
        (load(f"hf:{tiny()}"), {"type": "array", "uniqueItems": True}, "cannot enforce.*uniqueItems"),
        (load(f"hf:{tiny()}"), {"type": "strnig"}, "cannot enforce.*strnig"),
    ]:
        with pytest.raises(UsageError, match=cause):
            await run_study(tmp_path / "run", ONE_REPLY, items_of("a", json_schema=schema), backend)
    assert not list(tmp_path.iterdir())
