"""What the hosts refuse in a JSON Schema that they are to enforce."""

ANNOTATIONS = {"title", "description", "default", "$defs", "definitions"}
NOT_AT_OPENAI = ("oneOf", "allOf", "not", "if", "uniqueItems", "minProperties", "patternProperties")
NOT_AT_CLAUDE = (
    "oneOf", "not", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength",
    "maxLength", "maxItems", "uniqueItems",
)  # fmt: skip


def subschemas(schema, *, with_definitions=True):
    """Yield the schema and every schema inside it."""
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *schema.get("allOf", ())]
    if "items" in schema:
        inner.append(schema["items"])
    if with_definitions:
        inner += [*schema.get("$defs", {}).values(), *schema.get("definitions", {}).values()]
    for each in inner:
        yield from subschemas(each)


def is_open(schema):
    """Return whether the schema is of an object that may have properties other than those it lists."""
    return schema.get("type") == "object" and schema.get("additionalProperties") is not False


def openai_flaw(schema):
    """Return the first reason that OpenAI gives to refuse the schema, or None.

    Source: OpenAI's guide to structured outputs, and its errors as users quote them.
    """
    if schema.get("type") != "object":
        return "schema must be a JSON Schema of 'type: \"object\"'."
    for part in subschemas(schema):
        if "$ref" in part and len(part) > 1:
            return f"$ref cannot have keywords {part.keys() - {'$ref'}}."
        if is_open(part):
            return "'additionalProperties' is required to be supplied and to be false."
        if set(part.get("properties", ())) != set(part.get("required", ())):
            return "'required' is required to be supplied and to be an array including every key in properties."
        if "prefixItems" in part:  # Source: github.com/pydantic/pydantic-ai/issues/7315
            return "array schema missing items."
        for keyword in NOT_AT_OPENAI:
            if keyword in part:
                return f"'{keyword}' is not permitted."
    return None


def claude_flaw(schema):
    """Return the first reason that Anthropic gives to refuse the schema, or None.

    Source: platform.claude.com/docs/en/build-with-claude/structured-outputs/schema-rules.
    """
    for part in subschemas(schema):
        if is_open(part):
            return "For 'object' type, 'additionalProperties' must be explicitly set to false"
        if "anyOf" in part and part.keys() - {"anyOf"} - ANNOTATIONS:
            return "anyOf cannot be combined with other keywords"
        if part.get("minItems", 0) > 1:
            return "For 'array' type, 'minItems' values other than 0 or 1 are not supported"
        for keyword in NOT_AT_CLAUDE:
            if keyword in part:
                return f"Schema keyword '{keyword}' is not supported"
    if refers_to_itself(schema, schema, (), set()):
        return "Circular reference detected in schema definitions"
    return None


def refers_to_itself(schema, root, path, cleared):
    """Return whether following the schema's references leads in a circle.

    Args:
        schema: The part of `root` to start from.
        root: The whole schema, in which references are resolved.
        path: The references that were followed to reach `schema`.
        cleared: The references that are known to lead to no circle. This call adds to it.
    """
    for part in subschemas(schema, with_definitions=False):
        reference = part.get("$ref")
        if reference is None or reference in cleared:
            continue
        if reference in path:
            return True

        target = root
        for step in reference.split("/")[1:]:
            target = target[step]
        if refers_to_itself(target, root, (*path, reference), cleared):
            return True
        cleared.add(reference)
    return False
