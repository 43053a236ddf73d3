"""Hypothesis strategies for JSON Schemas, tool sets and conversations, all in OpenAI's form.

Every schema can be met by a short value, which `example_of` gives. Every text holds a mark of its own, such as
`mark7x`, so a test can look for it in whatever a backend sends.
"""

import json
import re
from itertools import count

from hypothesis import strategies as st

# Some of these are also keywords of JSON Schema, which a careless conversion takes them for.
PROPERTY_NAMES = ("port", "level", "unit", "type", "properties", "description", "default", "minimum", "größe")
DEFINITION_NAMES = ("Unit", "Place")
TOOL_NAMES = ("tide", "get_weather", "look-up")
ODD_TEXTS = ("", "", " 語", ' "quoted" {braces}', "\nsecond line", " \\n", " 😀")
PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
LEAVES = (
    {"type": "boolean"},
    {"type": "string", "maxLength": 6},
    {"type": "string", "enum": ["metres", "feet"]},
    {"enum": ["low", "high"], "description": "The state of the tide."},
    {"type": "integer", "minimum": 1, "maximum": 5},
    {"type": "integer", "enum": [1, 2, 3]},
    {"type": "string", "const": "fixed"},
    {"type": ["boolean", "null"]},
)


def marks_in(value):
    """Return the marks of all the texts in a JSON value."""
    return set(re.findall(r"mark\d+x", json.dumps(value)))


@st.composite
def _values(draw, depth, references):
    """Draw the schema of a value, nested at most `depth` deep, which may refer to any of `references`."""
    kinds = ["leaf", "leaf"]
    if references:
        kinds += ["reference", "described reference"]
    if depth:
        kinds += ["object", "array", "anyOf", "oneOf"]
    kind = draw(st.sampled_from(kinds))
    if kind == "leaf":
        return dict(draw(st.sampled_from(LEAVES)))
    if kind == "reference":
        return {"$ref": draw(st.sampled_from(references))}
    if kind == "described reference":
        return {"$ref": draw(st.sampled_from(references)), "description": "As defined."}
    if kind == "object":
        return draw(_objects(depth - 1, references))
    if kind == "array":
        items = draw(_values(depth - 1, references))
        return {"type": "array", "items": items, "minItems": draw(st.integers(0, 2)), "maxItems": 2}
    if kind == "anyOf":
        return {"anyOf": [draw(_values(depth - 1, references)), {"type": "null"}]}
    return {"oneOf": [{"type": "boolean"}, {"type": "string", "enum": ["unknown"]}]}


@st.composite
def _objects(draw, depth, references):
    """Draw the schema of an object with one to three properties."""
    names = draw(st.lists(st.sampled_from(PROPERTY_NAMES), min_size=1, max_size=3, unique=True))
    properties = {name: draw(_values(depth, references)) for name in names}
    schema = {"type": "object", "properties": properties, "required": names}
    looseness = draw(st.sampled_from(["closed", "closed", "open", "optional"]))
    if looseness != "open":
        schema["additionalProperties"] = False
    if looseness == "optional":
        schema["required"] = names[1:]
    return schema


@st.composite
def schemas(draw, *, recursive=True):
    """Draw the schema of an object. It may have definitions, bounds, unions, optional properties and recursion."""
    keyword = draw(st.sampled_from(["$defs", "$defs", "definitions"]))
    definitions = {}
    references = []
    for name in DEFINITION_NAMES[: draw(st.integers(0, 2))]:
        definitions[name] = draw(_values(1, tuple(references)))
        references.append(f"#/{keyword}/{name}")
    if recursive and draw(st.sampled_from([False] * 7 + [True])):
        following = {"anyOf": [{"type": "null"}, {"$ref": f"#/{keyword}/Node"}]}
        definitions["Node"] = {
            "type": "object",
            "properties": {"next": following},
            "required": ["next"],
            "additionalProperties": False,
        }
        references.append(f"#/{keyword}/Node")
    schema = draw(_objects(1, tuple(references)))
    if definitions:
        schema[keyword] = definitions
    return schema


def example_of(schema, root=None):
    """Return a short value that meets one of the schemas above."""
    root = root or schema
    if "$ref" in schema:
        _, keyword, name = schema["$ref"].split("/")
        return example_of(root[keyword][name], root)
    for keyword in ("anyOf", "oneOf"):
        if keyword in schema:
            return example_of(schema[keyword][0], root)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {name: example_of(inner, root) for name, inner in schema.get("properties", {}).items()}
    if schema["type"] == "array":
        return [example_of(schema["items"], root)] * schema.get("minItems", 0)
    if isinstance(schema["type"], list):
        return None
    return {"boolean": True, "string": "Oban", "integer": 3, "null": None}[schema["type"]]


@st.composite
def tool_sets(draw, *, recursive=True):
    """Draw one to three functions. Their schemas may give one name to different definitions."""
    names = draw(st.lists(st.sampled_from(TOOL_NAMES), min_size=1, max_size=3, unique=True))
    tools = []
    for number, name in enumerate(names):
        function = {"name": name}
        if draw(st.booleans()):
            function["description"] = f"Does mark{900 + number}x."
        if draw(st.sampled_from([True] * 5 + [False])):
            function["parameters"] = draw(schemas(recursive=recursive))
        strict = draw(st.sampled_from([None, None, True, False]))
        if strict is not None:
            function["strict"] = strict
        tools.append({"type": "function", "function": function})
    return tools


def tool_choices(tools):
    """Draw a `tool_choice` for these tools, or None."""
    named = [{"type": "function", "function": {"name": tool["function"]["name"]}} for tool in tools]
    return st.sampled_from([None, "auto", "required", "none", *named])


def call_of(tool, call_id):
    """Return a call that fits the tool."""
    function = tool["function"]
    arguments = example_of(function.get("parameters", {"type": "object"}))
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": function["name"], "arguments": json.dumps(arguments)},
    }


@st.composite
def histories(draw, tools=(), *, images=True, names=True):
    """Draw a conversation that ends with a user's turn or with tools' results, which may come in any order."""
    numbers = count()

    def text():
        return f"mark{next(numbers)}x{draw(st.sampled_from(ODD_TEXTS))}"

    def user_turn():
        turn = {"role": "user", "content": text()}
        form = draw(st.sampled_from(["text"] * 5 + ["parts", "image", "name"]))
        if form == "parts":
            turn["content"] = [{"type": "text", "text": text()}, {"type": "text", "text": text()}]
        if form == "image" and images:
            image = {"url": PIXEL, "detail": draw(st.sampled_from(["auto", "auto", "low"]))}
            turn["content"] = [{"type": "text", "text": text()}, {"type": "image_url", "image_url": image}]
        if form == "name" and names:
            turn["name"] = f"mark{next(numbers)}x"
        return turn

    messages = []
    for role in draw(st.lists(st.sampled_from(["system", "developer"]), max_size=2)):
        messages.append({"role": role, "content": text()})
    messages.append(user_turn())
    for _ in range(draw(st.integers(0, 2))):
        called = []
        if tools:
            called = draw(st.lists(st.sampled_from(tools), max_size=3))
        if not called:
            messages += [{"role": "assistant", "content": text()}, user_turn()]
            continue
        calls = [call_of(tool, f"call_{next(numbers)}") for tool in called]
        content = draw(st.sampled_from([None, text()]))
        messages.append({"role": "assistant", "content": content, "tool_calls": calls})
        for call in draw(st.permutations(calls)):
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": text()})
    return messages


@st.composite
def requests(draw, *, recursive=True, images=True, names=True):
    """Draw the keywords of a `Request`, which are also a row's cells: `messages`, and perhaps tools or a schema."""
    kind = draw(st.sampled_from(["plain", "schema", "tools", "tools"]))
    request = {}
    if kind == "schema":
        request["json_schema"] = draw(schemas(recursive=recursive))
    if kind == "tools":
        request["tools"] = draw(tool_sets(recursive=recursive))
        request["tool_choice"] = draw(tool_choices(request["tools"]))
        request["parallel_tool_calls"] = draw(st.sampled_from([None, None, True, False]))
    request["messages"] = draw(histories(request.get("tools", ()), images=images, names=names))
    return {name: value for name, value in request.items() if value is not None}
