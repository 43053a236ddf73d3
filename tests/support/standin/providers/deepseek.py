"""DeepSeek's departures from OpenAI."""

from .. import schemas
from ..account import ParsedRequest
from .openai import OpenAI


class DeepSeek(OpenAI):
    name = "deepseek"
    url_variable = "DEEPSEEK_BASE_URL"
    url_suffix = ""
    complete_path = "/chat/completions"
    model_path = None
    schema = staticmethod(schemas.deepseek_chat)
    max_stops = 16

    def read(self, body, model, route):
        if any(message["role"] == "developer" for message in body["messages"]):
            message = "messages: unknown variant `developer`, expected one of `system`, `user`, `assistant`"
            raise self.error(400, message)

        reasons = body.get("thinking", {}).get("type") != "disabled"
        prompt = self.read_prompt(body)
        return ParsedRequest(model, route, prompt, body.get("max_tokens"), reasons, **self.read_sampling(body))

    def write(self, parsed, cache_use, output):
        reply = super().write(parsed, cache_use, output)
        reply["usage"]["prompt_cache_hit_tokens"] = cache_use.cached_tokens
        reply["usage"]["prompt_cache_miss_tokens"] = parsed.prompt.tokens - cache_use.cached_tokens
        if output.reasoning_tokens:
            reply["choices"][0]["message"]["reasoning_content"] = " ".join(["so"] * output.reasoning_tokens)
        return reply

    def error(self, status, message, code=None, param=None, kind="invalid_request_error", headers=None):
        """Return an error, which names no field and always has the same code."""
        return super().error(status, message, "invalid_request_error", kind=kind)

    def bad_key(self, sent):
        return self.error(401, f"Authentication Fails, Your api key: {sent} is invalid", kind="authentication_error")

    def no_credit(self):
        return self.error(402, "Insufficient Balance", kind="unknown_error")

    def unknown_model(self, name):
        return self.error(400, "Model Not Exist")

    def check_length(self, parsed, limit):
        self.check_length_with_output(parsed, limit)

    def throttled(self, shortage):
        return self.error(429, "Rate Limit Reached", kind="rate_limit_error")

    def limit_headers(self, bucket):
        return {}
