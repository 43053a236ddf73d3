"""Gemini's generateContent."""

from functools import cache

from pydantic.alias_generators import to_camel

from .. import schemas
from ..account import Ask
from ..tokens import Prompt
from ..tools import IMAGE, call_in, spelt
from ..wire import ApiError, hint_seconds, new_id
from .openai import logprobs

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
USERS_OWN = ("args", "response", "parametersJsonSchema", "responseJsonSchema")  # Their keys are data.
camel = cache(to_camel)


def detail(kind, **values):
    return {"@type": f"type.googleapis.com/google.rpc.{kind}", **values}


def present(values):
    """Protobuf's JSON leaves out zeros and empty values."""
    return {name: value for name, value in values.items() if value}


def logprobs_result(text, top):
    def candidate(entry):
        return present({"token": entry["token"], "logProbability": entry["logprob"]})

    steps = logprobs(text, top)["content"]
    return {
        "chosenCandidates": [candidate(step) for step in steps],
        "topCandidates": [{"candidates": [candidate(entry) for entry in step["top_logprobs"]]} for step in steps],
    }


class Gemini:
    name = "gemini"
    url_variable, url_suffix = "GOOGLE_GEMINI_BASE_URL", ""
    complete_path, model_path = ROOT + "/models/{model}:generateContent", ROOT + "/models/{model}"
    schema = staticmethod(schemas.gemini_request)
    caches_path, model_prefix = ROOT + "/cachedContents", "models/"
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
        """Protobuf takes either spelling of a field, and the SDK sends a mixture."""
        if isinstance(value, dict):
            fields = {camel(name): setting for name, setting in value.items() if setting is not None}
            return {name: inner if name in USERS_OWN else self.normalize(inner) for name, inner in fields.items()}
        return [self.normalize(element) for element in value] if isinstance(value, list) else value

    def read(self, body, model, route):
        config = body.get("generationConfig", {})
        thinking = config.get("thinkingConfig", {})
        if "thinkingLevel" in thinking and "thinkingBudget" in thinking:
            raise self.error(400, "You can only set only one of thinking budget and thinking level.")
        top = config.get("logprobs", 0) if config.get("responseLogprobs") else None
        if not 0 <= (top or 0) <= 20:
            raise self.error(400, "generation_config.logprobs: logprobs must be in the range [0, 20].")
        if config.get("candidateCount", 1) != 1:
            raise self.error(400, "Multiple candidates is not enabled for this model")
        if config.get("maxOutputTokens", 1) < 1:
            raise self.error(400, "generation_config.max_output_tokens: max_output_tokens must be positive.")
        if route == "live" and body.get("serviceTier", "").lower() == "flex":
            route = "flex"
        reasons = thinking.get("thinkingLevel", "").lower() != "minimal" and thinking.get("thinkingBudget") != 0
        if model.least_thinking == "always" and not reasons:
            raise self.unsupported("thinkingLevel", "minimal")
        stops = config.get("stopSequences", [])
        temperature = config.get("temperature") if model.takes_temperature else None  # The others ignore it.
        if not body["contents"]:
            raise self.error(400, "GenerateContentRequest.contents: contents is not specified")
        prompt = self.prompt_of(body, reads_ids=not model.name.startswith("gemini-2"))
        ask = Ask(model, route, prompt, config.get("maxOutputTokens"), reasons, stops, None, top, temperature)
        ask.allows_no_keys = config.get("responseJsonSchema") == {"type": "object"}  # As its users report.
        return ask

    def after_cache(self, cache, body):
        """The request as if it held the cache's text. That a turn cut in two is read as one is not documented."""
        if body.keys() & {"systemInstruction", "tools", "toolConfig"}:  # Source: github.com/prism-php/prism/issues/423
            raise self.error(400, "CachedContent can not be used with a request setting system_instruction or tools.")
        before, after = cache.body.get("contents", []), body["contents"]
        if before and after and before[-1]["role"] == after[0]["role"]:
            before, after = [*before[:-1], before[-1] | {"parts": before[-1]["parts"] + after[0]["parts"]}], after[1:]
        system = {name: value for name, value in cache.body.items() if name == "systemInstruction"}
        return body | system | {"contents": [*before, *after] if body["contents"] else []}

    def unknown_cache(self, name):
        return self.error(403, "CachedContent not found (or permission denied)")

    def prompt_of(self, body, reads_ids=True):
        contents = [(content.get("role", "user"), content) for content in body.get("contents", [])]
        if any(role not in ("user", "model") for role, _ in contents):
            raise self.error(400, "Please use a valid role: user, model.")
        if "systemInstruction" in body:
            contents.insert(0, ("system", body["systemInstruction"]))
        if not all(content.get("parts") for _, content in contents):
            raise self.error(400, "GenerateContentRequest.contents: contents.parts must not be empty.")
        unanswered, turns = [], []
        for role, content in contents:
            turns.append((role, [(self.text_of(part, unanswered, reads_ids), None) for part in content["parts"]]))
        return Prompt(turns)

    def text_of(self, part, unanswered, reads_ids):
        """A result is read after the call that has its id, or else after the first that is `unanswered`."""
        if call := part.get("functionCall"):
            unanswered.append(call)
            return spelt(call["name"], call["args"])
        if result := part.get("functionResponse"):
            call = unanswered[0]
            if reads_ids and "id" in result:
                call = next(each for each in unanswered if each["id"] == result["id"])
            unanswered.remove(call)
            return f"{spelt(call['name'], call['args'])} gave {result['response']['output']}. "
        return IMAGE if "inlineData" in part or "fileData" in part else part["text"]

    def metered_tokens(self, ask, use):
        return ask.prompt.tokens

    def write(self, ask, use, output):
        content = present({"parts": output.text and [{"text": output.text}], "role": "model"})
        if call := call_in(output):
            content["parts"] = [{"functionCall": {"name": call[0], "args": call[1]}}]
        if ask.allows_no_keys:
            content["parts"] = [{"text": "{}"}]
        usage = {
            "promptTokenCount": ask.prompt.tokens,
            "cachedContentTokenCount": use.cached_tokens,
            "candidatesTokenCount": output.text_tokens,
            "thoughtsTokenCount": output.reasoning_tokens,
            "totalTokenCount": ask.prompt.tokens + output.tokens,
            "serviceTier": {"live": "standard", "flex": "flex"}.get(ask.route),
        }
        candidate = {"content": content, "finishReason": "MAX_TOKENS" if output.capped else "STOP", "index": 0}
        if ask.top_logprobs is not None:
            candidate["logprobsResult"] = logprobs_result(output.text or "", ask.top_logprobs)
        return {
            "candidates": [candidate],
            "usageMetadata": present(usage),
            "modelVersion": ask.model.name,
            "responseId": new_id(),
        }

    def error(self, status, message, *details):
        name = STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        error = {"code": status, "message": message, "status": name, "details": list(details)}
        return ApiError(status, {"error": present(error)})

    def authenticate(self, request, key):
        if (sent := request.headers.get("x-goog-api-key", request.query.get("key", ""))) != key:
            reason = detail("ErrorInfo", reason="API_KEY_INVALID", domain="googleapis.com")
            raise self.error(400, f"API key not valid. Please pass a valid API key. Received: {sent}", reason)

    def no_credit(self):
        return self.error(402, "Your prepayment credits are depleted.")

    def unknown_model(self, name):
        return self.error(404, f"models/{name} is not found for this API version, or is not supported.")

    def unknown_file(self, file_id):
        return self.error(403, f"You do not have permission to access the File {file_id} or it may not exist.")

    def malformed(self, message, param):
        return self.error(400, f"Invalid JSON payload received. {message}")

    def unsupported(self, field, value=None):
        if field == "thinkingLevel":  # Its real message spells the field as prose.
            field = "Thinking level"
        setting = "" if value is None else f" {str(value).upper()}"
        return self.error(400, f"{field}{setting} is not supported for this model.")

    def failure(self, status):
        if status == 503:
            return self.error(503, "The model is overloaded. Please try again later.")
        return self.error(status, "An internal error has occurred." if status >= 500 else "The request was refused.")

    def overflow(self, ask, limit):
        message = f"The input token count ({ask.prompt.tokens}) exceeds the maximum number of tokens allowed ({limit})."
        return self.error(400, message) if ask.prompt.tokens > limit else None

    def throttled(self, shortage):
        quota = "GenerateRequests" if shortage.unit == "requests" else "GenerateContentInputTokens"
        violation = {"quotaId": f"{quota}PerMinutePerProjectPerModel", "quotaValue": str(shortage.limit)}
        details = [detail("QuotaFailure", violations=[violation])]
        if shortage.seconds is not None:
            details.append(detail("RetryInfo", retryDelay=f"{hint_seconds(shortage.seconds)}s"))
        return self.over_quota(*details)

    def over_quota(self, *details):
        return self.error(429, "You exceeded your current quota, please check your plan and billing details.", *details)

    def limit_headers(self, bucket):
        return {}
