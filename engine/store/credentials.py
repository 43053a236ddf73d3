"""Recognising a credential among a model's options, so that none is ever recorded."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..errors import UsageError
from .manifest import Manifest, ModelSetup

_NAME = re.compile(
    r"(^|_)(auth|authentication|authorization|bearer|connection_string|cookies?|credentials?|headers|jwt|passphrase"
    r"|passwd|password|pwd|secrets?|signature)(_|$)|((api|access|auth|^|_)(key|token)s?|(^|_)pass)(_?\d+)?$"
)
_HARMLESS_NAME = re.compile(r"(cache|sort|idempotency)_key$|(bos|eos|pad|stop|unk|special|start|end|max)_tokens?$")
_VALUE = re.compile(
    r"^(Bearer|Basic) \S{8,}$|\b(sk-|gsk_|xai-|hf_|AIza|AKIA|ghp_|eyJ)[\w-]{16,}|://[^/\s:@]+:[^/\s@]+@"
    r"|[?&](api[_-]?key|key|(access_)?token|sig)=[^&\s]{8,}|(^|;) *(?i:\w*key|password|pwd)=[^;\s]{8,}"
)
_SHORTEST_KEY_CHARS, _SHORTEST_KEY_DIGITS = 16, 8
_SCHEMA_FIELDS = ("properties", "$defs", "definitions")
"""Under these, a name such as `password` is that of a field in the reply."""


def credentials_in(options: Mapping[str, Any]) -> dict[str, str]:
    """By dotted path, each text that has a credential's name or form, or holds one from the environment."""
    known = [
        value for name, value in os.environ.items() if len(value) >= _SHORTEST_KEY_CHARS and _is_key_variable(name)
    ]
    return {
        ".".join(path): text
        for path, text in _texts(options, ())
        if text and (_is_under_credential(path) or _VALUE.search(text) or any(key in text for key in known))
    }


def _texts(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, int) and len(str(value)) >= _SHORTEST_KEY_DIGITS:
        yield path, str(value)
    elif (
        isinstance(value, Mapping) and "value" in value and isinstance(name := value.get("name", value.get("key")), str)
    ):
        yield from _texts({other: inner for other, inner in value.items() if other not in ("key", "value")}, path)
        yield from _texts(value["value"], (*path, name))
    elif isinstance(value, Mapping | list | tuple):
        for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _texts(inner, (*path, str(name)))


def _is_under_credential(path: tuple[str, ...]) -> bool:
    names = [re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower() for name in path]
    for number, name in enumerate(names):
        is_last = number == len(names) - 1
        is_field = number and path[number - 1] in _SCHEMA_FIELDS and not is_last
        is_named = _NAME.search(name) or (name.endswith("header") and not is_last)
        if is_named and not (is_field or _HARMLESS_NAME.search(name)):
            return True
    return False


def _is_key_variable(name: str) -> bool:
    return name.upper().endswith(("_KEY", "_TOKEN", "_SECRET", "_PASSWORD"))


def refuse_credentials(setup: ModelSetup, identity: Mapping[str, Any], recorded: Manifest) -> None:
    """Refuse to record a credential. One that run.json has already is let through, since stored keys depend on it."""
    known = {text for old in recorded.jobs for text in credentials_in(old.model.arguments | old.identity).values()}
    for options in (setup.arguments, setup.pins, identity):
        for path, text in credentials_in(options).items():
            if text not in known:
                raise UsageError(
                    f"{path} looks like a credential, and a model's options are recorded in run.json; "
                    "a key goes in its environment variable, such as OPENAI_API_KEY or HF_TOKEN."
                )
