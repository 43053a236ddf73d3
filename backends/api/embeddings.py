"""OpenAI's and Gemini's embeddings as dialects, so that they are retried, priced and stored like any other call."""

import json
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from ...engine.hosted.faults import TransientError
from ...engine.hosted.pricing import Route
from ...engine.hosted.provider import HostedCall
from ...engine.request import Reply, Request
from .backend import ApiBackend
from .documents import Document, at, count_at, list_at
from .gemini import Gemini
from .openai import Compatible
from .prices import provider_at

_GEMINI_DIMENSIONS = 768


class OpenAIEmbeddings(Compatible):
    path = "/embeddings"
    batches = None
    bills_output = False

    def __init__(self, model: str, url: str) -> None:
        super().__init__(model, url)
        self.price_list = provider_at(url) or "openai"
        self.routes, self.fallbacks = {Route.LIVE: None}, {}

    def sampling_fields(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        return {}

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        return {"model": self.model, "input": call.request.messages[0].text, "encoding_format": "float"}

    def reply(self, document: Any) -> Reply:
        return _reply(at(document, "data", 0, "embedding"), count_at(document, "usage", "prompt_tokens"))


class GeminiEmbeddings(Gemini):
    batches = None
    bills_output = False

    def __init__(self, model: str, url: str) -> None:
        super().__init__(model, url)
        self.path = self.path.replace(":generateContent", ":batchEmbedContents")
        self.routes = {Route.LIVE: None}

    def sampling_fields(self, request: Request, *, reasons: bool) -> Mapping[str, str]:
        return {}

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        content = {"role": "user", "parts": [{"text": call.request.messages[0].text}]}
        task = {"taskType": "RETRIEVAL_DOCUMENT", "outputDimensionality": _GEMINI_DIMENSIONS}
        return {"requests": [{"model": f"models/{self.model}", "content": content, **task}]}

    def reply(self, document: Any) -> Reply:
        return _reply(at(document, "embeddings", 0, "values"), count_at(document, "usageMetadata", "promptTokenCount"))


def _reply(vector: Any, prompt_tokens: int | None) -> Reply:
    if not list_at(vector) or not all(isinstance(number, int | float) for number in vector):
        raise TransientError("The provider's reply held no embedding.")
    return Reply(json.dumps(vector), "stop", prompt_tokens, output_tokens=0)


# With `thinking`, no temperature is added to a body.
EMBEDDERS = {
    "openai": partial(ApiBackend, OpenAIEmbeddings, thinking=True),
    "gemini": partial(ApiBackend, GeminiEmbeddings, thinking=True),
}
