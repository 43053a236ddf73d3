"""Writes OpenAI batch files, and reads their output files with the official SDK's types."""

import json

from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Lima", "Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "description": "The weather in a city.", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]
NAMED = {"type": "function", "function": {"name": "weather"}}
CALL = {"id": "call00001", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Lima"}'}}
AFTER_A_CALL = [
    {"role": "user", "content": "Is it warm in Lima?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "24 degrees"},
]
PICTURE = "data:image/png;base64,iVBORw0KGgo="
WITH_AN_IMAGE = [
    {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": PICTURE}}, {"type": "text", "text": "What?"}],
    }
]
_SDK_TYPES = {
    "chat.completion": ChatCompletion,
    "text_completion": Completion,
    "list": CreateEmbeddingResponse,
    "response": Response,
}


def chat(text="Tell me about cats.", **fields):
    """Return the endpoint and the body of a Chat Completions request."""
    body = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 16, **fields}
    return "chat/completions", body


def write_batch(path, lines, model="any"):
    """Write a batch file and return its path. `lines` maps each `custom_id` to an endpoint and a body."""
    rows = []
    for custom_id, (endpoint, body) in lines.items():
        row = {"custom_id": custom_id, "method": "POST", "url": f"/v1/{endpoint}", "body": {"model": model, **body}}
        rows.append(json.dumps(row))
    path.write_text("\n".join(rows))
    return path


def bodies_in(output):
    """Map each `custom_id` in the text of an output file to its error, or to its body, strictly parsed by the SDK."""
    found = {}
    for line in map(json.loads, output.splitlines()):
        if line["error"]:
            found[line["custom_id"]] = line["error"]
        else:
            body = line["response"]["body"]
            sdk_type = _SDK_TYPES[body["object"]]
            found[line["custom_id"]] = sdk_type.model_validate(body, strict=True)
    return found
