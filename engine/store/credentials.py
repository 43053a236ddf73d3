"""Recognises a credential among a model's options, so that none is ever written to a run folder."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..backend import ModelSpec
from ..errors import UsageError
from .manifest import Manifest

_CREDENTIAL_NAME = re.compile(
    r"""
      (^|_) (auth|authentication|authorization|bearer|connection_string|cookies?|credentials?|headers|jwt|passphrase
            |passwd|password|pwd|secrets?|signature) (_|$)            # One of these words, anywhere in the name,
    | ((api|access|auth|^|_) (key|token)s? | (^|_) pass) (_?\d+)? $   # or an ending like api_key, token2 or db_pass.
    """,
    re.VERBOSE,
)
_HARMLESS_NAME = re.compile(r"(cache|sort|idempotency)_key$|(bos|eos|pad|stop|unk|special|start|end|max)_tokens?$")
_CREDENTIAL_VALUE = re.compile(
    r"""
      ^(Bearer|Basic) [ ] \S{8,} $                                # The value of an Authorization header,
    | \b(sk-|gsk_|xai-|hf_|AIza|AKIA|ghp_|eyJ) [\w-]{16,}         # a key with a well-known prefix,
    | :// [^/\s:@]+ : [^/\s@]+ @                                  # an address with a password,
    | [?&] (api[_-]?key|key|(access_)?token|sig) = [^&\s]{8,}     # an address with a key in its query,
    | (^|;) [ ]* (?i:\w*key|password|pwd) = [^;\s]{8,}            # or a connection string.
    """,
    re.VERBOSE,
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[-. ]")
_KEY_VARIABLE_ENDINGS = ("_KEY", "_TOKEN", "_SECRET", "_PASSWORD")
_MIN_KEY_CHARS = 16
_MIN_KEY_DIGITS = 8
_SCHEMA_KEYWORDS = ("properties", "$defs", "definitions")
"""Under these keywords of a JSON Schema, a name such as `password` is only that of a field in the reply."""

_OptionPath = tuple[str, ...]


def credentials_in(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the texts among the options that may be credentials, by their dotted paths.

    A text counts if it has a credential's name or form, or if it contains a key from the environment.
    """
    environment_keys = _keys_in_environment()
    found = {}
    for path, text in _find_texts(options, ()):
        if not text:
            continue
        has_environment_key = any(key in text for key in environment_keys)
        if has_environment_key or _has_credential_name(path) or _CREDENTIAL_VALUE.search(text):
            found[".".join(path)] = text
    return found


def refuse_credentials(model_spec: ModelSpec, identity: Mapping[str, Any], recorded: Manifest) -> None:
    """Check that a model which is about to be recorded has no credential among its options.

    One that run.json holds already is let through, because the keys of stored replies depend on it.

    Raises:
        UsageError: An option looks like a credential.
    """
    already_recorded: set[str] = set()
    for job in recorded.jobs:
        already_recorded.update(credentials_in(job.model.arguments | job.identity).values())

    for options in (model_spec.arguments, model_spec.pins, identity):
        for path, text in credentials_in(options).items():
            if text not in already_recorded:
                raise UsageError(
                    f"{path} looks like a credential, and a model's options are recorded in run.json; "
                    "a key goes in its environment variable, such as OPENAI_API_KEY or HF_TOKEN."
                )


def _keys_in_environment() -> list[str]:
    keys = []
    for name, value in os.environ.items():
        if name.upper().endswith(_KEY_VARIABLE_ENDINGS) and len(value) >= _MIN_KEY_CHARS:
            keys.append(value)
    return keys


def _find_texts(value: Any, path: _OptionPath) -> Iterator[tuple[_OptionPath, str]]:
    """Yield each text and each long number inside the value, with its path. Text that holds JSON is searched too."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)

    if isinstance(value, str):
        yield path, value
    elif isinstance(value, int) and len(str(value)) >= _MIN_KEY_DIGITS:
        yield path, str(value)
    elif isinstance(value, Mapping):
        for name, inner in _named_values(value):
            yield from _find_texts(inner, (*path, name))
    elif isinstance(value, list | tuple):
        for index, inner in enumerate(value):
            yield from _find_texts(inner, (*path, str(index)))


def _named_values(fields: Mapping[Any, Any]) -> list[tuple[str, Any]]:
    """Return a mapping's names and values. The value of a pair like {"name": "X-Key", "value": 1} gets its name."""
    pair_name = fields.get("name", fields.get("key"))
    if "value" not in fields or not isinstance(pair_name, str):
        return [(str(name), inner) for name, inner in fields.items()]

    others = [(str(name), inner) for name, inner in fields.items() if name not in ("key", "value")]
    return [*others, (pair_name, fields["value"])]


def _has_credential_name(path: _OptionPath) -> bool:
    """Return whether any name along the path is that of a credential, or of something that holds credentials."""
    for position, name in enumerate(path):
        is_last = position == len(path) - 1
        is_schema_field = position > 0 and path[position - 1] in _SCHEMA_KEYWORDS and not is_last
        snake_name = _WORD_BREAK.sub("_", name).lower()
        if is_schema_field or _HARMLESS_NAME.search(snake_name):
            continue
        if _CREDENTIAL_NAME.search(snake_name):
            return True
        if snake_name.endswith("header") and not is_last:
            return True
    return False
