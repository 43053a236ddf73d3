"""Gemini's generateContent."""

from functools import cache

from pydantic.alias_generators import to_camel

from .. import schemas
from ..account import ParsedRequest
from ..tokens import Prompt
from ..tools import IMAGE, call_in, call_text
from ..wire import ApiError, hint_seconds, new_id
from .dialect import Dialect
from .openai import token_logprobs

ROOT = "/{version:v1|v1beta}"  # The SDK defaults to v1.
STATUSES = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
SERVICE_TIERS = {"live": "standard", "flex": "flex"}
# The keys inside these fields are the user's data, so they keep their spelling.
DATA_FIELDS = ("args", "response", "parametersJsonSchema", "responseJsonSchema")
camel_case = cache(to_camel)


class Gemini(Dialect):
    name = "gemini"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    complete_path = ROOT + "/models/{model}:generateContent"
    model_path = ROOT + "/models/{model}"
    caches_path = ROOT + "/cachedContents"
    model_prefix = "models/"  # What precedes the model's name in an explicit cache.
    schema = staticmethod(schemas.gemini_request)
    keeps_expired_results = False

    def describe(self, model, context_tokens):
        return {
            "name": f"models/{model.name}",
            "displayName": model.name,
            "inputTokenLimit": context_tokens,
            "outputTokenLimit": 65_536,
            "supportedGenerationMethods": ["generateContent", "batchGenerateContent"],
            "thinking": True,
        }

    def normalize(self, value):
        """Return the value with camel-case names and no nulls. Protobuf takes either case, and the SDK sends both."""
        if isinstance(value, list):
            return [self.normalize(element) for element in value]
        if not isinstance(value, dict):
            return value

        normalized = {}
        for name, setting in value.items():
            if setting is None:
                continue
            name = camel_case(name)
            if name not in DATA_FIELDS:
                setting = self.normalize(setting)
            normalized[name] = setting
        return normalized

    def read(self, body, model, route):
        config = body.get("generationConfig", {})
        self.check_config(config)
        if route == "live" and body.get("serviceTier", "").lower() == "flex":
            route = "flex"

        thinking = config.get("thinkingConfig", {})
        reasons = thinking.get("thinkingLevel", "").lower() != "minimal" and thinking.get("thinkingBudget") != 0
        if model.always_reasons and not reasons:
            raise self.unsupported("thinkingLevel", "minimal")

        if not body["contents"]:
            raise self.error(400, "GenerateContentRequest.contents: contents is not specified")
        prompt = self.read_prompt(body, matches_ids=not model.name.startswith("gemini-2"))

        parsed = ParsedRequest(model, route, prompt, config.get("maxOutputTokens"), reasons)
        parsed.stops = config.get("stopSequences", [])
        parsed.top_logprobs = top_logprobs_of(config)
        parsed.forces_empty_object = config.get("responseJsonSchema") == {"type": "object"}  # As its users report.
        if model.takes_temperature:  # The others ignore it.
            parsed.temperature = config.get("temperature")
        return parsed

    def check_config(self, config):
        thinking = config.get("thinkingConfig", {})
        if "thinkingLevel" in thinking and "thinkingBudget" in thinking:
            raise self.error(400, "You can only set only one of thinking budget and thinking level.")
        top_logprobs = top_logprobs_of(config)
        if top_logprobs and not 0 <= top_logprobs <= 20:
            raise self.error(400, "generation_config.logprobs: logprobs must be in the range [0, 20].")
        if config.get("candidateCount", 1) != 1:
            raise self.error(400, "Multiple candidates is not enabled for this model")
        if config.get("maxOutputTokens", 1) < 1:
            raise self.error(400, "generation_config.max_output_tokens: max_output_tokens must be positive.")

    def prepend_cache(self, explicit_cache, body):
        """Return the request as it would be if it held the text of the explicit cache that it names."""
        if body.keys() & {"systemInstruction", "tools", "toolConfig"}:  # Source: github.com/prism-php/prism/issues/423
            raise self.error(400, "CachedContent can not be used with a request setting system_instruction or tools.")

        whole = dict(body)
        if "systemInstruction" in explicit_cache.body:
            whole["systemInstruction"] = explicit_cache.body["systemInstruction"]
        if body["contents"]:  # A request with no contents of its own stays empty, and is refused.
            whole["contents"] = join_contents(explicit_cache.body.get("contents", []), body["contents"])
        return whole

    def read_prompt(self, body, matches_ids=True):
        """Return the `Prompt`. `matches_ids` says whether the model pairs tool results with their calls by id."""
        contents = [(content.get("role", "user"), content) for content in body.get("contents", [])]
        if any(role not in ("user", "model") for role, _ in contents):
            raise self.error(400, "Please use a valid role: user, model.")
        if "systemInstruction" in body:
            contents.insert(0, ("system", body["systemInstruction"]))
        if not all(content.get("parts") for _, content in contents):
            raise self.error(400, "GenerateContentRequest.contents: contents.parts must not be empty.")

        unanswered_calls = []
        messages = []
        for role, content in contents:
            parts = [(text_of(part, unanswered_calls, matches_ids), None) for part in content["parts"]]
            messages.append((role, parts))
        return Prompt(messages)

    def write(self, parsed, cache_use, output):
        content = without_empty({"parts": write_parts(parsed, output), "role": "model"})
        candidate = {"content": content, "finishReason": "STOP", "index": 0}
        if output.capped:
            candidate["finishReason"] = "MAX_TOKENS"
        if parsed.top_logprobs is not None:
            candidate["logprobsResult"] = logprobs_result(output.text or "", parsed.top_logprobs)

        usage = {
            "promptTokenCount": parsed.prompt.tokens,
            "cachedContentTokenCount": cache_use.cached_tokens,
            "candidatesTokenCount": output.text_tokens,
            "thoughtsTokenCount": output.reasoning_tokens,
            "totalTokenCount": parsed.prompt.tokens + output.tokens,
            "serviceTier": SERVICE_TIERS.get(parsed.route),
        }
        return {
            "candidates": [candidate],
            "usageMetadata": without_empty(usage),
            "modelVersion": parsed.model.name,
            "responseId": new_id(),
        }

    def error(self, status, message, *details):
        if status in STATUSES:
            name = STATUSES[status]
        elif status >= 500:
            name = "INTERNAL"
        else:
            name = "INVALID_ARGUMENT"
        error = {"code": status, "message": message, "status": name, "details": list(details)}
        return ApiError(status, {"error": without_empty(error)})

    def authenticate(self, request, key):
        sent = request.headers.get("x-goog-api-key", request.query.get("key", ""))
        if sent != key:
            reason = error_detail("ErrorInfo", reason="API_KEY_INVALID", domain="googleapis.com")
            raise self.error(400, f"API key not valid. Please pass a valid API key. Received: {sent}", reason)

    def no_credit(self):
        return self.error(402, "Your prepayment credits are depleted.")

    def unknown_model(self, name):
        return self.error(404, f"models/{name} is not found for this API version, or is not supported.")

    def unknown_file(self, file_id):
        return self.error(403, f"You do not have permission to access the File {file_id} or it may not exist.")

    def unknown_cache(self, name):
        return self.error(403, "CachedContent not found (or permission denied)")

    def malformed(self, message, param):
        return self.error(400, f"Invalid JSON payload received. {message}")

    def unsupported(self, field, value=None):
        subject = field
        if field == "thinkingLevel":  # Its real message spells the field as prose.
            subject = "Thinking level"
        if value is not None:
            subject += f" {str(value).upper()}"
        return self.error(400, f"{subject} is not supported for this model.")

    def failure(self, status):
        if status == 503:
            return self.error(503, "The model is overloaded. Please try again later.")
        if status >= 500:
            return self.error(status, "An internal error has occurred.")
        return self.error(status, "The request was refused.")

    def too_long(self, parsed, limit):
        tokens = parsed.prompt.tokens
        message = f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({limit})."
        return self.error(400, message)

    def throttled(self, shortage):
        quota = "GenerateContentInputTokens"
        if shortage.unit == "requests":
            quota = "GenerateRequests"
        violation = {"quotaId": f"{quota}PerMinutePerProjectPerModel", "quotaValue": str(shortage.limit)}

        details = [error_detail("QuotaFailure", violations=[violation])]
        if shortage.seconds is not None:
            details.append(error_detail("RetryInfo", retryDelay=f"{hint_seconds(shortage.seconds)}s"))
        return self.over_quota(*details)

    def over_quota(self, *details):
        return self.error(429, "You exceeded your current quota, please check your plan and billing details.", *details)


def error_detail(kind, **values):
    return {"@type": f"type.googleapis.com/google.rpc.{kind}", **values}


def without_empty(values):
    """Return the values without zeros and empty ones, which Protobuf's JSON leaves out."""
    return {name: value for name, value in values.items() if value}


def top_logprobs_of(config):
    if not config.get("responseLogprobs"):
        return None
    return config.get("logprobs", 0)


def join_contents(cached, own):
    """Return the cached turns and then the request's own. A turn cut in two is read as one, which is not documented."""
    if not cached or cached[-1]["role"] != own[0]["role"]:
        return [*cached, *own]
    joined_turn = cached[-1] | {"parts": cached[-1]["parts"] + own[0]["parts"]}
    return [*cached[:-1], joined_turn, *own[1:]]


def text_of(part, unanswered_calls, matches_ids):
    """Return the text that a part counts as, and keep the list of unanswered calls up to date.

    A tool's result is read with the call that has its id, or else with the first call that is unanswered.
    """
    call = part.get("functionCall")
    if call:
        unanswered_calls.append(call)
        return call_text(call["name"], call["args"])

    result = part.get("functionResponse")
    if result:
        call = unanswered_calls[0]
        if matches_ids and "id" in result:
            call = next(each for each in unanswered_calls if each["id"] == result["id"])
        unanswered_calls.remove(call)
        return f"{call_text(call['name'], call['args'])} gave {result['response']['output']}. "

    if "inlineData" in part or "fileData" in part:
        return IMAGE
    return part["text"]


def write_parts(parsed, output):
    if parsed.forces_empty_object:
        return [{"text": "{}"}]
    call = call_in(output)
    if call:
        return [{"functionCall": {"name": call.name, "args": call.arguments}}]
    if output.text:
        return [{"text": output.text}]
    return []


def logprobs_result(text, top_count):
    def candidate(entry):
        return without_empty({"token": entry["token"], "logProbability": entry["logprob"]})

    chosen = []
    top = []
    for entry in token_logprobs(text, top_count):
        chosen.append(candidate(entry))
        top.append({"candidates": [candidate(alternative) for alternative in entry["top_logprobs"]]})
    return {"chosenCandidates": chosen, "topCandidates": top}
