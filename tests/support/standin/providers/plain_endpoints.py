"""OpenAI's completions and embeddings endpoints."""

from functools import cache

from .. import schemas
from ..account import Ask
from ..models import EMBEDDER, PLAIN
from .openai import OpenAI, logprobs


@cache
def completion_schema():
    from openai.types.completion_create_params import CompletionCreateParamsNonStreaming

    return schemas.Schema(CompletionCreateParamsNonStreaming)


@cache
def embedding_schema():
    from openai.types import EmbeddingCreateParams

    return schemas.Schema(EmbeddingCreateParams)


class Completions(OpenAI):
    complete_path = "/v1/completions"
    schema = staticmethod(completion_schema)

    def read(self, body, model, route):
        if model is not PLAIN:
            raise self.error(404, "This is a chat model and not supported in the v1/completions endpoint.")
        prompt = self.read_prompt({"messages": [{"role": "user", "content": body["prompt"]}]})
        return Ask(model, route, prompt, body.get("max_tokens", 16), False, [], top_logprobs=body.get("logprobs"))

    def write(self, ask, use, output):
        choice = {"index": 0, "text": output.text, "logprobs": None, "finish_reason": "stop"}
        if ask.top_logprobs is not None:
            steps = logprobs(output.text, ask.top_logprobs)["content"]
            choice["logprobs"] = {
                "tokens": [step["token"] for step in steps],
                "token_logprobs": [step["logprob"] for step in steps],
                "top_logprobs": [{top["token"]: top["logprob"] for top in step["top_logprobs"]} for step in steps],
            }
        return super().write(ask, use, output) | {"object": "text_completion", "choices": [choice]}


class Embeddings(OpenAI):
    """A vector is its text's number of tokens, as often as it has dimensions."""

    complete_path = "/v1/embeddings"
    schema = staticmethod(embedding_schema)
    embedder, size_field = EMBEDDER, "dimensions"

    def read(self, body, model, route):
        if model is not self.embedder:
            raise self.error(404, "This model gives no embeddings.")
        prompt = self.read_prompt({"messages": [{"role": "user", "content": body["input"]}]})
        return Ask(model, route, prompt, body.get(self.size_field, 3), False, [])

    def write(self, ask, use, output):
        tokens = ask.prompt.tokens
        data = [{"object": "embedding", "index": 0, "embedding": [float(tokens)] * ask.max_tokens}]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "model": ask.model.name, "data": data, "usage": usage}
