"""How `hf:` and `vllm:` hand a JSON Schema to llguidance, and the limits that keep compiling it quick and safe."""

import json
import re
from functools import lru_cache
from typing import Any

from ...engine import UsageError
from ..subschemas import all_subschemas, children, referred_to

MOST_SUBSCHEMAS = 10_000
"""llguidance's time grows with the square of an object's properties."""
MOST_LEVELS = 400
"""llguidance follows references by recursion, and about 2,000 levels overflow its stack, which ends the process."""
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": True}
"""White space is fixed, because a small model that may choose writes it until its tokens run out. `oneOf` is enforced
as `anyOf`; the check of the reply finds a value that fits two branches."""
_FORMATS = ("date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid")
"""Those that llguidance enforces."""


@lru_cache(maxsize=256)
def guidance_schema(schema: str) -> str:
    """The schema with llguidance's options in it. Raises UsageError if it is past a limit."""
    root = json.loads(schema)
    subschemas = list(all_subschemas(root))
    if len(subschemas) > MOST_SUBSCHEMAS:
        raise unenforceable(f"it has {len(subschemas):,} subschemas, and the limit is {MOST_SUBSCHEMAS:,}")
    _levels(root, root, 0, {})
    for subschema in subschemas:
        _keep_known_format(subschema)
    return json.dumps(root | {"x-guidance": _STYLE})


@lru_cache(maxsize=256)
def require_enforceable(schema: str) -> None:
    """Raise UsageError unless llguidance compiles the schema, which it does within limits of its own."""
    from llguidance import LLMatcher

    grammar = LLMatcher.grammar_from_json_schema(guidance_schema(schema))
    error = LLMatcher.validate_grammar(grammar)
    if error:
        raise unenforceable(error)


def unenforceable(cause: str) -> UsageError:
    return UsageError(f"A local model cannot enforce this JSON Schema ({first_line(cause)}); mend it.")


def first_line(message: str) -> str:
    return message.partition("\n")[0][:200]


def _keep_known_format(schema: dict[str, Any]) -> None:
    """In JSON Schema an unknown format is only a note, such as pydantic's `path`, but llguidance would refuse it."""
    name = str(schema.pop("format", ""))
    if name in _FORMATS:
        schema["format"] = name
    elif re.fullmatch(r"uuid\d", name):  # pydantic's name for a UUID of one version.
        schema["format"] = "uuid"
        schema.setdefault("pattern", f"^.{{14}}{name[-1]}.{{4}}[89ab]")


def _levels(schema: dict[str, Any], root: dict[str, Any], levels_above: int, known: dict[int, int]) -> int:
    """How deep the schema nests, counted through its references. A reference back into a cycle adds nothing."""
    if levels_above + known.get(id(schema), 0) > MOST_LEVELS:
        raise unenforceable(f"it nests more than {MOST_LEVELS} levels deep, counted through its references")
    if id(schema) not in known:
        known[id(schema)] = 0
        deepest = 0
        for inner in referred_to(schema, root) + children(schema):
            deepest = max(deepest, _levels(inner, root, levels_above + 1, known))
        known[id(schema)] = deepest + 1
    return known[id(schema)]
