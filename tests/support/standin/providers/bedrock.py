"""Amazon Bedrock's Converse. Source, unless another is named: botocore's model of the service."""

import hashlib
import hmac
import json
import os
import re
from itertools import pairwise
from urllib.parse import quote

from .. import schemas
from ..account import ParsedRequest
from ..models import HAIKU
from ..schema_rules import claude_flaw
from ..tokens import Prompt
from ..tools import IMAGE, call_in, call_text
from ..wire import RAW_BODY, ApiError, new_id
from .anthropic import stop_reason
from .dialect import Dialect

ACCESS_KEY_ID = "AKIDSTANDIN"
REGION = "eu-west-3"
CACHE_SECONDS = 300
SIGNED_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


def is_signed_with(request, secret):
    """Return whether the request has a valid signature for this account, region and service."""
    match = SIGNED_AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))
    if not match:
        return False

    key_id, scope, header_names, sent_signature = match.groups()
    if key_id != ACCESS_KEY_ID or not scope.endswith(f"/{REGION}/bedrock/aws4_request"):
        return False
    return sent_signature == signature(request, secret, scope, header_names)


def signature(request, secret, scope, header_names):
    """Return the signature that the request should have. Source: AWS's description of Signature Version 4."""
    path = quote(request.raw_path, safe="/~")  # The path is quoted a second time.
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in header_names.split(";"))
    body_hash = hashlib.sha256(request[RAW_BODY]).hexdigest()
    canonical_request = "\n".join([request.method, path, "", headers, header_names, body_hash])

    request_hash = hashlib.sha256(canonical_request.encode()).hexdigest()
    string_to_sign = "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, request_hash])

    signing_key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        signing_key = hmac.digest(signing_key, part.encode(), "sha256")
    return hmac.digest(signing_key, string_to_sign.encode(), "sha256").hex()


def text_of(block):
    if "toolUse" in block:
        return call_text(block["toolUse"]["name"], block["toolUse"]["input"])
    if "toolResult" in block:
        return block["toolResult"]["content"][0]["text"]
    if "image" in block:
        return IMAGE
    return block["text"]


def uses_tools(turn):
    return any("toolUse" in block for block in turn["content"])


def read_parts(blocks):
    """Return the parts of a message for `Prompt`. A cache point is a block of its own, which marks the one before."""
    parts = []
    for block, next_block in pairwise([*blocks, {}]):
        if "cachePoint" in block:
            continue
        seconds = None
        if "cachePoint" in next_block:
            seconds = CACHE_SECONDS
        parts.append((text_of(block), seconds))
    return parts


class Bedrock(Dialect):
    name = "bedrock"
    url_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    key_variable = "AWS_SECRET_ACCESS_KEY"
    complete_path = "/model/{model}/converse"
    model_path = "/inference-profiles/{model}"
    schema = staticmethod(schemas.converse)

    def env(self):
        return {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY_ID,
            "AWS_REGION": REGION,
            "AWS_BEARER_TOKEN_BEDROCK": "",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def describe(self, model, context_tokens):
        """Return the reply to GetInferenceProfile, for a profile that was copied from a global one."""
        arns = [f"arn:aws:bedrock:{region}::foundation-model/anthropic.{model.family}" for region in ("", REGION)]
        return {"inferenceProfileArn": model.name, "type": "APPLICATION", "models": [{"modelArn": arn} for arn in arns]}

    def read(self, body, model, route):
        config = body["inferenceConfig"]
        turns = body["messages"]
        if any(first["role"] == second["role"] for first, second in pairwise(turns)):
            raise self.error(400, "A conversation must alternate between user and assistant roles.")
        if "temperature" in config and not model.takes_temperature:
            raise self.error(
                400, "The model returned the following errors: `temperature` is deprecated for this model."
            )
        if "serviceTier" in body:
            raise self.error(400, "The provided service tier is not supported for this model.")
        if "toolConfig" not in body and any(uses_tools(turn) for turn in turns):
            raise self.error(400, "The toolConfig field must be defined when using toolUse and toolResult blocks.")
        self.check_schemas(body)

        messages = []
        if "system" in body:
            messages.append(("system", read_parts(body["system"])))
        for turn in turns:
            messages.append((turn["role"], read_parts(turn["content"])))
        prompt = Prompt(messages)
        if prompt.breakpoints and not model.cache:  # Source: github.com/BerriAI/litellm/pull/39210
            raise self.error(403, "You invoked an unsupported model or your request did not allow prompt caching.")

        reasons = model.is_a(HAIKU) and body.get("additionalModelRequestFields") != {"thinking": {"type": "disabled"}}
        stops = config.get("stopSequences", [])
        temperature = config.get("temperature")
        return ParsedRequest(model, route, prompt, config.get("maxTokens"), reasons, stops, temperature=temperature)

    def check_schemas(self, body):
        """Check each JSON Schema that is to be enforced."""
        specs = [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", ())]
        enforced = {f"tools.{spec['name']}": spec["inputSchema"]["json"] for spec in specs if spec.get("strict")}
        if "outputConfig" in body:
            definition = body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]
            enforced["output_config.format.schema"] = json.loads(definition["schema"])

        for field, schema in enforced.items():
            flaw = claude_flaw(schema)
            if flaw:
                raise self.error(400, f"The model returned the following errors: {field}: {flaw}")

    def write(self, parsed, cache_use, output):
        """Return the reply, whose `inputTokens` leaves out the cached ones. Source: pydantic-ai's recordings."""
        content = []
        if output.reasoning_tokens:
            content.append({"reasoningContent": {"reasoningText": {"text": "Let me see."}}})
        call = call_in(output)
        if call:
            content.append({"toolUse": {"toolUseId": new_id("tooluse_"), "name": call.name, "input": call.arguments}})
        elif output.text:
            content.append({"text": output.text})

        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": stop_reason(output),
            "metrics": {"latencyMs": 5},
            "usage": {
                "inputTokens": cache_use.plain_tokens(parsed.prompt.tokens),
                "cacheReadInputTokens": cache_use.cached_tokens,
                "cacheWriteInputTokens": cache_use.written_tokens,
                "outputTokens": output.tokens,
                "totalTokens": parsed.prompt.tokens + output.tokens,
            },
        }

    def error(self, status, message):
        return ApiError(status, {"message": message})

    def authenticate(self, request, key):
        if request.headers.get("Authorization") == f"Bearer {key}" or is_signed_with(request, key):
            return
        raise self.error(403, "The request signature we calculated does not match the signature you provided.")

    def no_credit(self):
        return self.error(429, "Too many tokens per day, please wait before trying again.")

    def unknown_model(self, name):
        """Source: pydantic-ai's recordings."""
        return self.error(400, "The provided model identifier is invalid.")

    def unsupported(self, field, value=None):
        return self.error(400, f"This model doesn't support the {field} field. Remove {field} and try again.")

    def failure(self, status):
        return self.error(status, "The system encountered an unexpected error during processing.")

    def too_long(self, parsed, limit):
        return self.error(400, "Input is too long for requested model.")

    def throttled(self, shortage):
        return self.error(429, "Too many requests, please wait before trying again.")
