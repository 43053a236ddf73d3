"""The JSON Schema that constrains a reply, in the one spelling from which a key is made."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

ANY_OBJECT = '{"type":"object"}'


def canonical_schema(schema: str | Mapping[str, Any]) -> str:
    try:
        return _canonical(schema if isinstance(schema, str) else json.dumps(dict(schema)))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"json_schema must be a JSON object ({error})") from None


@lru_cache(maxsize=256)
def _canonical(text: str) -> str:
    if not isinstance(schema := json.loads(text), dict):
        raise ValueError(f"it is {text[:40]}")
    return json.dumps(_sorted(schema), separators=(",", ":"), allow_nan=False)


def _sorted(value: Any, *, properties: bool = False) -> Any:
    """A reply follows the order of the properties, so that order stays."""
    if isinstance(value, list):
        return list(map(_sorted, value))
    if not isinstance(value, dict):
        return value
    names = list(value) if properties else sorted(value)
    return {name: _sorted(value[name], properties=name == "properties" and not properties) for name in names}
