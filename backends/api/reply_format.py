"""`ReplyFormat`: the JSON that a request asks for, and how a host is asked for it."""

import json
from dataclasses import dataclass
from functools import lru_cache

from ...engine.errors import UsageError
from ...engine.request import DEFAULT_SCHEMA_OPTIONS, Request
from ...engine.schemas import ANY_OBJECT
from .documents import Document
from .schema_parts import UnenforceableError, without_keywords
from .strict_schemas import Conversion

_ASK_FOR_JSON = "Reply with one JSON object and nothing else: no other text, and no code fence."
_ASK_FOR_SCHEMA = "Reply with JSON that conforms to this JSON Schema, with no other text and no code fence:"
_PERMISSIVE_VALUES: Document = {"additionalProperties": [True, {}], "properties": [{}], "required": [[]]}
"""The values with which a keyword allows anything."""


@dataclass(frozen=True)
class ReplyFormat:
    """A JSON Schema with its options. It holds them as text, so that it can be a key of a cache."""

    schema_json: str
    options_json: str | None = None
    """The `name`, `description` and `strict` that stood beside the schema, if it was not given bare."""

    @property
    def schema(self) -> Document:
        return dict(json.loads(self.schema_json))

    @property
    def options(self) -> Document:
        if not self.options_json:
            return dict(DEFAULT_SCHEMA_OPTIONS)
        return dict(json.loads(self.options_json))

    @property
    def description(self) -> str | None:
        return self.options.get("description")

    @property
    def is_strict(self) -> bool:
        """Whether the host must enforce the schema. The reply is checked against it in either case."""
        return bool(self.options.get("strict"))

    @property
    def is_json_mode(self) -> bool:
        """Whether any object will do. Hosts have a mode for that, and reject or misread it as a schema."""
        schema = without_keywords(self.schema, "title", "$schema")
        constraints = {name: value for name, value in schema.items() if value not in _PERMISSIVE_VALUES.get(name, ())}
        return constraints == json.loads(ANY_OBJECT) and not self.description

    def enforceable_schema(self, conversion: Conversion) -> Document:
        """Return the schema as the host enforces it. Raise UsageError if the host cannot."""
        remedy = 'wrap it as {"schema": ..., "strict": false}'
        return enforceable(self.schema, conversion, "the JSON Schema", remedy)


def enforceable(schema: Document, conversion: Conversion, subject: str, remedy: str) -> Document:
    """Return the converted schema.

    Args:
        schema: The schema as the user wrote it.
        conversion: The host's conversion.
        subject: What an error message calls the schema.
        remedy: How the user can say that the schema need not be enforced.

    Raises:
        UsageError: The host cannot enforce the schema.
    """
    try:
        return conversion(schema)
    except UnenforceableError as error:
        reason = str(error)
    except RecursionError:
        reason = "it is nested too deeply"
    except (AttributeError, TypeError):
        reason = "it is not a valid JSON Schema"
    raise UsageError(
        f"This model cannot enforce {subject}, because {reason}. Mend it, or {remedy}, so that the reply is only "
        "checked against it."
    )


@lru_cache(maxsize=64)
def schema_or_instruction(reply_format: ReplyFormat, conversion: Conversion) -> Document | str:
    """Return the schema to enforce, or else an instruction that asks for the format at the end of the system prompt.

    This is for hosts that have no JSON mode and take only strict schemas.
    """
    if reply_format.is_json_mode:
        return _ASK_FOR_JSON
    try:
        return reply_format.enforceable_schema(conversion)
    except UsageError:
        if reply_format.is_strict:
            raise
    return "\n".join(filter(None, [_ASK_FOR_SCHEMA, reply_format.schema_json, reply_format.description]))


def format_instruction(request: Request, conversion: Conversion) -> str | None:
    """Return the instruction that such a host needs for this request, if it needs one."""
    if not request.json_schema:
        return None
    found = schema_or_instruction(ReplyFormat(request.json_schema, request.schema_options), conversion)
    if isinstance(found, str):
        return found
    return None
