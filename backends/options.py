"""The options that local and hosted models have in common."""

import json
import os
from collections.abc import Iterable
from typing import Annotated, Any, TypedDict

from pydantic import Field

from ..engine.errors import UsageError
from ..engine.options import Flag, HelpGroup, Options

NameOrFolder = str | os.PathLike[str]

_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


class ModelOptions(Options):
    """The base of each built-in backend's options."""

    tokenizer: Annotated[
        str | None,
        Flag("Use this tokenizer in place of the model's own.", "NAME", HelpGroup.MODEL, changes_answers=True),
    ] = None
    tokenizer_revision: Annotated[
        str | None, Flag("The tokenizer's commit on the hub.", hidden=True, pinned_while="tokenizer")
    ] = None
    thinking: Annotated[
        bool, Flag("Let the model reason before it answers.", None, HelpGroup.MODEL, changes_answers=True)
    ] = False
    max_model_len: Annotated[
        int | None, Field(ge=1), Flag("The context limit in tokens. [default: the model's]", "N", HelpGroup.RUN)
    ] = None
    """It is in no key. A reply that it cut short is asked again when it grows; see `StoredReplies.reply_to`."""


class ModelKeywords(TypedDict, total=False):
    """`ModelOptions` as typed keywords."""

    tokenizer: NameOrFolder | None
    tokenizer_revision: str | None
    thinking: bool
    max_model_len: int | None


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split a flag's NAME=VALUE. The value is read as JSON where it is JSON, and a bare name is set to true."""
    name, equals, value = text.partition("=")
    name = name.strip()
    if not equals:
        return name, True

    try:
        return name, json.loads(_PYTHON_CONSTANTS.get(value, value))
    except ValueError:
        return name, value


def refuse_conflicts(flag: str, assignments: Iterable[tuple[str, Any]]) -> None:
    """Raise UsageError if one name is given two values. The message shows neither, since one may be a secret."""
    values: dict[str, Any] = {}
    for name, value in assignments:
        if name in values and values[name] != value:
            raise UsageError(f"{flag} gives {name} more than once, with different values; keep one.")
        values[name] = value
