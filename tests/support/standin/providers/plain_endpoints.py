"""OpenAI's completions and embeddings endpoints."""

from .. import schemas
from ..account import ParsedRequest
from ..models import EMBEDDER, PLAIN
from .openai import OpenAI, token_logprobs, top_logprobs_by_token


class Completions(OpenAI):
    """The endpoint that continues a plain text."""

    complete_path = "/v1/completions"
    schema = staticmethod(schemas.openai_completion)

    def read(self, body, model, route):
        if model is not PLAIN:
            raise self.error(404, "This is a chat model and not supported in the v1/completions endpoint.")
        prompt = self.read_prompt(as_chat(body["prompt"]))
        return ParsedRequest(model, route, prompt, body.get("max_tokens", 16), top_logprobs=body.get("logprobs"))

    def write(self, parsed, cache_use, output):
        choice = {"index": 0, "text": output.text, "logprobs": None, "finish_reason": "stop"}
        if parsed.top_logprobs is not None:
            entries = token_logprobs(output.text, parsed.top_logprobs)
            choice["logprobs"] = {
                "tokens": [entry["token"] for entry in entries],
                "token_logprobs": [entry["logprob"] for entry in entries],
                "top_logprobs": [top_logprobs_by_token(entry) for entry in entries],
            }

        chat_reply = super().write(parsed, cache_use, output)
        return chat_reply | {"object": "text_completion", "choices": [choice]}


class Embeddings(OpenAI):
    """The embeddings endpoint. Every element of a vector is its text's number of tokens.

    The number of dimensions is kept in the parsed request's `max_tokens`.
    """

    complete_path = "/v1/embeddings"
    schema = staticmethod(schemas.openai_embedding)
    embedder = EMBEDDER
    size_field = "dimensions"

    def read(self, body, model, route):
        if model is not self.embedder:
            raise self.error(404, "This model gives no embeddings.")
        prompt = self.read_prompt(as_chat(body["input"]))
        return ParsedRequest(model, route, prompt, max_tokens=body.get(self.size_field, 3))

    def write(self, parsed, cache_use, output):
        tokens = parsed.prompt.tokens
        vector = [float(tokens)] * parsed.max_tokens
        return {
            "object": "list",
            "model": parsed.model.name,
            "data": [{"object": "embedding", "index": 0, "embedding": vector}],
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }


def as_chat(text):
    return {"messages": [{"role": "user", "content": text}]}
