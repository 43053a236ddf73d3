"""`ReplyFormat`: the JSON that a request asks for, and what each kind of host is sent for it."""

import json
from dataclasses import dataclass
from functools import lru_cache

from ...engine.errors import UsageError
from ...engine.request import DEFAULT_SCHEMA_OPTIONS, Request
from ...engine.schemas import ANY_OBJECT
from .documents import Document
from .strict_schemas import Conversion
from .subschemas import UnenforceableError, without_keywords

_ASK_FOR_JSON = "Reply with one JSON object and nothing else: no other text, and no code fence."
_ASK_FOR_SCHEMA = "Reply with JSON that conforms to this JSON Schema, with no other text and no code fence:"
_SAYS_NOTHING: Document = {"additionalProperties": [True, {}], "properties": [{}], "required": [[]]}
"""The values with which a keyword allows anything."""


@dataclass(frozen=True)
class ReplyFormat:
    schema_json: str
    options_json: str | None = None
    """The `name`, `description` and `strict` that stood beside the schema, if it was not given bare."""

    @property
    def schema(self) -> Document:
        return dict(json.loads(self.schema_json))

    @property
    def options(self) -> Document:
        return dict(json.loads(self.options_json) if self.options_json else DEFAULT_SCHEMA_OPTIONS)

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
        constraints = {name: value for name, value in schema.items() if value not in _SAYS_NOTHING.get(name, ())}
        return constraints == json.loads(ANY_OBJECT) and not self.description

    def enforceable_schema(self, conversion: Conversion) -> Document:
        remedy = 'wrap it as {"schema": ..., "strict": false}'
        return enforceable(self.schema, conversion, "the JSON Schema", remedy)


def enforceable(schema: Document, conversion: Conversion, subject: str, remedy: str) -> Document:
    """The converted schema. If there is none, a UsageError says why.

    Its message calls the schema by `subject`, and `remedy` is how to say that it need not be enforced.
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
def schema_or_instruction(form: ReplyFormat, conversion: Conversion) -> Document | str:
    """For a host that has neither a JSON mode nor schemas that are not strict.

    It gives the schema to enforce, or else the words that ask for the format at the end of the system prompt.
    """
    if form.is_json_mode:
        return _ASK_FOR_JSON
    try:
        return form.enforceable_schema(conversion)
    except UsageError:
        if form.is_strict:
            raise
    return "\n".join(filter(None, [_ASK_FOR_SCHEMA, form.schema_json, form.description]))


def format_instruction(request: Request, conversion: Conversion) -> str | None:
    """The words that such a host needs for this request, if it needs any."""
    if not request.json_schema:
        return None
    found = schema_or_instruction(ReplyFormat(request.json_schema, request.schema_options), conversion)
    return found if isinstance(found, str) else None
