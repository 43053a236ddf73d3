"""Every reply reaches the results, and `parsed` loses and changes nothing of one."""

import json
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest
from asking import Echo, ask

from fanshot.engine import Reply, open_run

TEXT = {"type": "string"}
WHOLE = {"type": "integer"}
NUMBER = {"type": "number"}
NAMED = {"type": "object", "properties": {"name": TEXT}}
AGED = {"type": "object", "properties": {"age": WHOLE}}
PERSON = '{"name": "a", "age": 3}'


def exact(text):
    return json.loads(text, parse_float=Decimal)


def restored(value, kind):
    """The JSON value that a cell of `parsed` stands for."""
    if value is None:
        return None
    if kind == pa.large_string():
        return exact(value)
    if pa.types.is_struct(kind):
        return {field.name: restored(value[field.name], field.type) for field in kind if value[field.name] is not None}
    if pa.types.is_list(kind):
        return [restored(element, kind.value_type) for element in value]
    return Decimal(repr(value)) if isinstance(value, float) else value


def parsed_column(folder, schema, replies):
    results = ask(Echo(), replies, folder, json_schema=schema)
    assert set(results["status"].to_pylist()) == {"ok"}
    column = results["parsed"]
    assert [restored(value, column.type) for value in column.to_pylist()] == list(map(exact, replies))
    return column


@pytest.mark.parametrize(
    "schema",
    [
        NAMED | {"anyOf": [AGED]},
        NAMED | {"oneOf": [AGED | {"required": ["age"]}, {"required": ["height"]}]},
        NAMED | {"allOf": [AGED]},
        NAMED | {"$ref": "#/$defs/aged", "$defs": {"aged": AGED}},
        {"allOf": [NAMED, AGED]},
    ],
)
def test_fields_that_are_declared_in_several_places_are_all_typed(tmp_path, schema):
    assert parsed_column(tmp_path, schema, [PERSON]).to_pylist() == [{"name": "a", "age": 3}]


@pytest.mark.parametrize(
    ("schema", "replies"),
    [
        (NAMED, [PERSON, '{"name": "b"}']),
        (NAMED | {"patternProperties": {"^k": WHOLE}}, [json.dumps({f"k{n}": n for n in range(150)})]),
        (NAMED | {"if": {"required": ["name"]}, "then": AGED}, [PERSON]),
        (AGED, ['{"age": 1}', '{"age": 123456789012345678901234567890}']),
        (AGED, ['{"age": 1e30}']),
        ({"type": "array", "items": NUMBER}, ["[1.5, 9007199254740993]", "[0.12345678901234567890123]"]),
        ({"type": "array", "prefixItems": [TEXT], "items": WHOLE}, ['["a", 1]']),
        ({"anyOf": [NAMED, AGED]}, [PERSON]),
    ],
)
def test_what_the_schema_does_not_foresee_is_kept(tmp_path, schema, replies):
    parsed_column(tmp_path, schema, replies)
    open_run(tmp_path).export(tmp_path / "out.jsonl")


def test_only_the_field_that_does_not_fit_becomes_text(tmp_path):
    replies = [PERSON, '{"name": "b", "age": 18446744073709551616}']
    column = parsed_column(tmp_path, {"type": "object", "properties": {"name": TEXT, "age": WHOLE}}, replies)
    assert column.to_pylist() == [{"name": "a", "age": "3"}, {"name": "b", "age": "18446744073709551616"}]


def random_schema(dice, depth):
    """A schema, and a function that draws a value which meets it."""
    kind = dice.choice(["integer", "number", "string", *["array", "object", "union", "merged"] * depth])
    if kind in ("integer", "number", "string"):
        values = {"integer": [0, -7, 2**53 + 1, 2**70], "number": [1, 0.1, 2**53 + 1], "string": ["", "7"]}[kind]
        return {"type": kind}, lambda: dice.choice(values)
    first, draw_first = random_schema(dice, depth - 1)
    second, draw_second = random_schema(dice, depth - 1)
    if kind == "array":
        return {"type": "array", "items": first}, lambda: [draw_first() for _ in range(dice.randrange(3))]
    if kind == "union":
        return {"anyOf": [first, second]}, lambda: dice.choice([draw_first, draw_second])()
    schema = {"type": "object", "properties": {"a": first}}
    if kind == "merged":
        schema[dice.choice(["anyOf", "allOf", "oneOf"])] = [{"properties": {"b": second}}]
    return schema, lambda: {"a": draw_first(), "b": draw_second()}


def test_no_value_of_a_generated_reply_is_lost(tmp_path):
    dice = Random(0)
    fields = {f"f{number}": random_schema(dice, 3) for number in range(60)}
    schema = {"type": "object", "properties": {name: own for name, (own, _) in fields.items()}}
    replies = [json.dumps({name: draw() for name, (_, draw) in fields.items()}) for _ in range(3)]
    assert pa.types.is_struct(parsed_column(tmp_path, schema, replies).type)


def test_definitions_that_all_refer_to_each_other_are_json_text(tmp_path):
    any_node = {"anyOf": [{"$ref": f"#/$defs/n{number}"} for number in range(8)]}
    nodes = {
        f"n{number}": {"type": "object", "properties": {f"op{number}": TEXT, "left": any_node, "right": any_node}}
        for number in range(8)
    }
    schema = {"type": "object", "properties": {"name": TEXT, "tree": any_node}, "$defs": nodes}
    column = parsed_column(tmp_path, schema, ['{"name": "a", "tree": {"op1": "x", "left": {}}}'])
    assert column.to_pylist() == [{"name": "a", "tree": '{"op1": "x", "left": {}}'}]


def test_a_schema_deeper_than_parquet_stores_is_cut_into_json_text(tmp_path):
    schema = WHOLE
    for _ in range(60):
        schema = {"type": "array", "items": schema}
    parsed_column(tmp_path, schema, ["[" * 60 + "1" + "]" * 60])


class Embedder(Echo):
    async def complete(self, call):
        return Reply("[33554433, 0.5]", "stop")


def test_an_embedding_may_hold_a_large_integer(tmp_path):
    results = ask(Embedder(), ["a"], tmp_path, endpoint="embeddings")
    assert results["embedding"].to_pylist() == [[33554432.0, 0.5]]
