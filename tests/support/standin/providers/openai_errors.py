"""OpenAI's errors and rate-limit headers."""

import math

from ..models import LUNA, PLAIN
from ..wire import ApiError, hint_seconds
from .dialect import Dialect, bearer_token


def duration(seconds):
    """Return a time as OpenAI writes it, such as "20ms", "1.5s" or "6m0s"."""
    milliseconds = math.ceil(seconds * 1000)
    if milliseconds < 1000:
        return f"{milliseconds}ms"

    minutes, milliseconds = divmod(milliseconds, 60_000)
    seconds_text = f"{milliseconds / 1000:g}s"
    if minutes:
        return f"{minutes}m{seconds_text}"
    return seconds_text


class OpenAIErrors(Dialect):
    """The half of OpenAI's dialect that refuses requests."""

    def error(self, status, message, code=None, param=None, kind="invalid_request_error", headers=None):
        return ApiError(status, {"error": {"message": message, "type": kind, "param": param, "code": code}}, headers)

    def authenticate(self, request, key):
        if request.headers.get("Authorization") != f"Bearer {key}":
            raise self.bad_key(bearer_token(request))

    def bad_key(self, sent):
        return self.error(401, f"Incorrect API key provided: {sent}.", "invalid_api_key")

    def no_credit(self):
        message = "You exceeded your current quota, please check your plan and billing details."
        return self.error(429, message, "insufficient_quota", kind="insufficient_quota")

    def unknown_model(self, name):
        return self.error(404, f"The model `{name}` does not exist or you do not have access to it.", "model_not_found")

    def unknown_file(self, file_id):
        return self.error(404, f"No such File object: {file_id}", param="id")

    def malformed(self, message, param):
        return self.error(400, message, param=param)

    def unsupported(self, field, value=None):
        if value is None:
            message = f"Unsupported parameter: '{field}' is not supported with this model."
            return self.error(400, message, "unsupported_parameter", field)
        message = f"Unsupported value: '{field}' does not support {value!r} with this model."
        return self.error(400, message, "unsupported_value", field)

    def failure(self, status):
        if status == 503:
            return self.error(503, "The server is overloaded.", "server_is_overloaded", kind="server_error")
        if status >= 500:
            return self.error(status, "The server had an error while processing your request.", kind="server_error")
        return self.error(status, "The request was refused.")

    def check_length(self, parsed, limit):
        if parsed.model is PLAIN:
            self.check_length_with_output(parsed, limit, code=400, kind="BadRequestError")
        else:
            super().check_length(parsed, limit)

    def check_length_with_output(self, parsed, limit, **error_fields):
        """Check that the prompt and the output limit together fit the context, as some servers require."""
        tokens = parsed.prompt.tokens
        output_tokens = parsed.max_tokens or 0
        if tokens + output_tokens > limit:
            message = (
                f"This model's maximum context length is {limit} tokens. However, you requested "
                f"{tokens + output_tokens} tokens ({tokens} in the messages, {output_tokens} in the completion). "
                "Please reduce the length of the messages or completion."
            )
            raise self.error(400, message, **error_fields)

    def too_long(self, parsed, limit):
        tokens = parsed.prompt.tokens
        if parsed.model.is_a(LUNA):
            start = f"Input tokens exceed the configured limit of {limit} tokens. Your"
        else:
            start = f"This model's maximum context length is {limit} tokens. However, your"
        message = f"{start} messages resulted in {tokens} tokens. Please reduce the length of the messages."
        return self.error(400, message, "context_length_exceeded", "messages")

    def throttled(self, shortage):
        unit = shortage.unit
        seconds = shortage.seconds
        scope = f"in organization org-standin on {unit} per min ({unit[0].upper()}PM): Limit {shortage.limit}"
        if seconds is None:
            message = (
                f"Request too large {scope}, Requested {shortage.wanted}. "
                "The input or output tokens must be reduced in order to run successfully."
            )
            return self.error(429, message, "rate_limit_exceeded", kind=unit)

        message = (
            f"Rate limit reached {scope}, Used {shortage.used}, Requested {shortage.wanted}. "
            f"Please try again in {duration(seconds)}."
        )
        headers = {"retry-after-ms": str(math.ceil(seconds * 1000)), "retry-after": hint_seconds(max(seconds, 1))}
        return self.error(429, message, "rate_limit_exceeded", kind=unit, headers=headers)

    def limit_headers(self, bucket):
        values = {"limit": bucket.limit, "remaining": bucket.remaining, "reset": duration(bucket.reset_seconds)}
        return {f"x-ratelimit-{name}-{bucket.unit}": value for name, value in values.items()}
