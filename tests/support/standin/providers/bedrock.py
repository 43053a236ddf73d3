"""Amazon Bedrock's Converse. Source, unless another is named: botocore's model of the service."""

import hashlib
import hmac
import json
import os
import re
from itertools import pairwise
from urllib.parse import quote

from .. import schemas
from ..account import Ask
from ..models import HAIKU
from ..schema_rules import claude_flaw
from ..tokens import Prompt
from ..tools import IMAGE, call_in, spelt
from ..wire import RAW_BODY, ApiError, new_id

ACCESS_KEY_ID, REGION = "AKIDSTANDIN", "eu-west-3"
SIGNED = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"


def signature(request, secret, scope, names):
    """Source: AWS's description of Signature Version 4. The path is quoted a second time."""
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    payload = hashlib.sha256(request[RAW_BODY]).hexdigest()
    canonical = "\n".join([request.method, quote(request.raw_path, safe="/~"), "", headers, names, payload])
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, digest])]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def text_of(block):
    if "toolUse" in block:
        return spelt(block["toolUse"]["name"], block["toolUse"]["input"])
    if "toolResult" in block:
        return block["toolResult"]["content"][0]["text"]
    return IMAGE if "image" in block else block["text"]


class Bedrock:
    name = "bedrock"
    url_variable, url_suffix, key_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "", "AWS_SECRET_ACCESS_KEY"
    complete_path, model_path = "/model/{model}/converse", "/inference-profiles/{model}"
    schema = staticmethod(schemas.converse)

    @property
    def env(self):
        files = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
        return {"AWS_ACCESS_KEY_ID": ACCESS_KEY_ID, "AWS_REGION": REGION, "AWS_BEARER_TOKEN_BEDROCK": "", **files}

    def describe(self, model, context_tokens):
        """GetInferenceProfile, for a profile that was copied from a global one."""
        arns = [f"arn:aws:bedrock:{region}::foundation-model/anthropic.{model.family}" for region in ("", REGION)]
        return {"inferenceProfileArn": model.name, "type": "APPLICATION", "models": [{"modelArn": arn} for arn in arns]}

    def normalize(self, body):
        return body

    def read(self, body, model, route):
        config, turns = body["inferenceConfig"], body["messages"]
        if any(first["role"] == second["role"] for first, second in pairwise(turns)):
            raise self.error(400, "A conversation must alternate between user and assistant roles.")
        if "temperature" in config and not model.takes_temperature:
            raise self.error(
                400, "The model returned the following errors: `temperature` is deprecated for this model."
            )
        if "serviceTier" in body:
            raise self.error(400, "The provided service tier is not supported for this model.")
        if "toolConfig" not in body and any("toolUse" in block for turn in turns for block in turn["content"]):
            raise self.error(400, "The toolConfig field must be defined when using toolUse and toolResult blocks.")
        self.check_schemas(body)
        system = [("system", self.read_parts(body["system"]))] if "system" in body else []
        prompt = Prompt(system + [(turn["role"], self.read_parts(turn["content"])) for turn in turns])
        if prompt.breakpoints and not model.cache:  # Source: github.com/BerriAI/litellm/pull/39210
            raise self.error(403, "You invoked an unsupported model or your request did not allow prompt caching.")
        reasons = model.is_a(HAIKU) and body.get("additionalModelRequestFields") != {"thinking": {"type": "disabled"}}
        stops, temperature = config.get("stopSequences", []), config.get("temperature")
        return Ask(model, route, prompt, config.get("maxTokens"), reasons, stops, temperature=temperature)

    def check_schemas(self, body):
        specs = [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", ())]
        enforced = {f"tools.{spec['name']}": spec["inputSchema"]["json"] for spec in specs if spec.get("strict")}
        if "outputConfig" in body:
            definition = body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]
            enforced["output_config.format.schema"] = json.loads(definition["schema"])
        for field, schema in enforced.items():
            if flaw := claude_flaw(schema):
                raise self.error(400, f"The model returned the following errors: {field}: {flaw}")

    def read_parts(self, blocks):
        pairs = [(block, after) for block, after in pairwise([*blocks, {}]) if "cachePoint" not in block]
        return [(text_of(block), 300 if "cachePoint" in after else None) for block, after in pairs]

    def metered_tokens(self, ask, use):
        return ask.prompt.tokens

    def write(self, ask, use, output):
        """`inputTokens` leaves out the cached ones. Source: pydantic-ai's recordings."""
        thought = {"reasoningContent": {"reasoningText": {"text": "Let me see."}}}
        content = ([thought] if output.reasoning_tokens else []) + ([{"text": output.text}] if output.text else [])
        finish = "max_tokens" if output.capped else "stop_sequence" if output.stop else "end_turn"
        if call := call_in(output):
            content[-1] = {"toolUse": {"toolUseId": new_id("tooluse_"), "name": call[0], "input": call[1]}}
            finish = "tool_use"
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": finish,
            "metrics": {"latencyMs": 5},
            "usage": {
                "inputTokens": ask.prompt.tokens - use.cached_tokens - use.written.total(),
                "cacheReadInputTokens": use.cached_tokens,
                "cacheWriteInputTokens": use.written.total(),
                "outputTokens": output.tokens,
                "totalTokens": ask.prompt.tokens + output.tokens,
            },
        }

    def error(self, status, message):
        return ApiError(status, {"message": message})

    def authenticate(self, request, key):
        if (sent := request.headers.get("Authorization", "")) == f"Bearer {key}":
            return
        if signed := re.fullmatch(SIGNED, sent):
            key_id, scope, names, given = signed.groups()
            is_for_us = key_id == ACCESS_KEY_ID and scope.endswith(f"/{REGION}/bedrock/aws4_request")
            if is_for_us and given == signature(request, key, scope, names):
                return
        raise self.error(403, "The request signature we calculated does not match the signature you provided.")

    def no_credit(self):
        return self.error(429, "Too many tokens per day, please wait before trying again.")

    def unknown_model(self, name):
        """Source: pydantic-ai's recordings."""
        return self.error(400, "The provided model identifier is invalid.")

    def malformed(self, message, param):
        return self.error(400, message)

    def unsupported(self, field, value=None):
        return self.error(400, f"This model doesn't support the {field} field. Remove {field} and try again.")

    def failure(self, status):
        return self.error(status, "The system encountered an unexpected error during processing.")

    def overflow(self, ask, limit):
        return self.error(400, "Input is too long for requested model.") if ask.prompt.tokens > limit else None

    def throttled(self, shortage):
        return self.error(429, "Too many requests, please wait before trying again.")

    def limit_headers(self, bucket):
        return {}
