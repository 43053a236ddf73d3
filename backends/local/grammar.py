"""Prepare a JSON Schema for llguidance, which holds a local model's reply to it on both `hf:` and `vllm:`.

Limits on the schema's size keep compiling it quick and safe.
"""

import json
import re
from functools import lru_cache
from typing import Any

from ...engine import Request, UsageError
from ...engine.parsing.reasoning import split_reasoning
from ..subschemas import all_subschemas, children, referred_to

MAX_SUBSCHEMAS = 10_000
"""llguidance's time grows with the square of an object's properties."""
MAX_DEPTH = 400
"""llguidance follows references by recursion, and about 2,000 levels overflow its stack, which ends the process."""
_GUIDANCE_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": True}
"""White space is fixed, because a small model that may choose writes it until its tokens run out. `oneOf` is enforced
as `anyOf`, and the check of the reply finds a value that fits two branches."""
_ENFORCED_FORMATS = ("date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid")

_OPENING_BRACKET = re.compile(r"[{\[]")
_JSON_PIECE = re.compile(r'"(?:[^"\\]|\\.?)*+"?|\S', re.DOTALL)
"""Matches a string, which may be unfinished, or any other character but white space."""


@lru_cache(maxsize=256)
def guidance_schema(schema: str) -> str:
    """Return the schema with llguidance's options in it, or raise UsageError if it is past a limit."""
    root = json.loads(schema)
    subschemas = list(all_subschemas(root))
    if len(subschemas) > MAX_SUBSCHEMAS:
        raise unenforceable(f"it has {len(subschemas):,} subschemas, and the limit is {MAX_SUBSCHEMAS:,}")
    _checked_depth(root, root, levels_above=0, depths={})

    for subschema in subschemas:
        _drop_unknown_format(subschema)
    return json.dumps(root | {"x-guidance": _GUIDANCE_OPTIONS})


@lru_cache(maxsize=256)
def require_enforceable(schema: str) -> None:
    """Raise UsageError unless llguidance compiles the schema, which it does within limits of its own."""
    from llguidance import LLMatcher

    grammar = LLMatcher.grammar_from_json_schema(guidance_schema(schema))
    error = LLMatcher.validate_grammar(grammar)
    if error:
        raise unenforceable(error)


def unenforceable(cause: str) -> UsageError:
    """Return the error for a schema that cannot be enforced."""
    return UsageError(f"A local model cannot enforce this JSON Schema ({first_line(cause)}); mend it.")


def first_line(message: str) -> str:
    """Return the start of one of llguidance's messages, which go on to quote the whole grammar."""
    return message.partition("\n")[0][:200]


def _drop_unknown_format(schema: dict[str, Any]) -> None:
    """Remove a `format` that llguidance would refuse. In JSON Schema it is only a note, such as pydantic's `path`."""
    name = str(schema.pop("format", ""))
    if name in _ENFORCED_FORMATS:
        schema["format"] = name
    elif re.fullmatch(r"uuid\d", name):  # This is pydantic's name for a UUID of one version.
        version = name[-1]
        schema["format"] = "uuid"
        schema.setdefault("pattern", f"^.{{14}}{version}.{{4}}[89ab]")


def _checked_depth(schema: dict[str, Any], root: dict[str, Any], levels_above: int, depths: dict[int, int]) -> int:
    """Return how deep the schema nests, counted through its references, or raise UsageError if that is too deep.

    `depths` has the subschemas that were visited, by their `id`. A reference back into a cycle adds nothing.
    """
    if levels_above + depths.get(id(schema), 0) > MAX_DEPTH:
        raise unenforceable(f"it nests more than {MAX_DEPTH} levels deep, counted through its references")

    if id(schema) not in depths:
        depths[id(schema)] = 0
        deepest = 0
        for inner in referred_to(schema, root) + children(schema):
            deepest = max(deepest, _checked_depth(inner, root, levels_above + 1, depths))
        depths[id(schema)] = deepest + 1
    return depths[id(schema)]


def begun_json(request: Request) -> str:
    """Return the JSON that a final assistant message begins, and that the reply must complete under its schema.

    It is the object or list that the message leaves open, spaced as the grammar spaces it. It is empty if there is no
    schema, or if the message only leads up to the JSON, as "Here it is:" does.
    """
    last = request.messages[-1]
    if not request.json_schema or last.role != "assistant":
        return ""
    text = split_reasoning(last.text, may_be_open=False).answer or ""

    pieces: list[str] = []
    depth = 0
    found = _OPENING_BRACKET.search(text)
    while found:
        piece = found[0]
        pieces.append(piece)
        if piece in ("{", "["):
            depth += 1
        elif piece in ("}", "]"):
            depth -= 1
        elif piece in (",", ":") and found.end() < len(text):  # After the last one, the model writes the space.
            pieces.append(" ")

        if depth > 0:
            found = _JSON_PIECE.search(text, found.end())
        else:  # This value is complete, so it is not the one that the reply continues.
            pieces.clear()
            found = _OPENING_BRACKET.search(text, found.end())
    return "".join(pieces)
