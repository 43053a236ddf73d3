"""The hosted models behind a study's `--embeddings`, which answer every request with the vector of its text.

They are providers, so that their calls are retried, priced and stored like any other.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

from ....engine.errors import FailedError
from ....engine.hosted.pricing import Route
from ....engine.hosted.protocol import HostedCall
from ....engine.reply import Reply
from ....engine.request import EMBEDDINGS, Request
from ..backend import ApiBackend
from ..documents import Document
from ..price_list import provider_at
from ..provider import Provider
from .chat_completions import ChatCompletions
from .compatible import COMPATIBLE
from .gemini import GEMINI, Gemini

_GEMINI_DIMENSIONS = 768


class OpenAIEmbeddings(ChatCompletions):
    """Sends every request to OpenAI's embeddings endpoint, or to a compatible one."""

    def check_request(self, request: Request) -> None:
        """Accept every request, since only its text is used."""

    def for_model(self, model: str, url: str) -> Provider:
        price_list = provider_at(url) or "openai"
        return replace(
            self,
            model=model,
            listed_name=model,
            url=url,
            path="/embeddings",
            price_list=price_list,
            droppable_fields={},
        )

    def reply(self, document: Any) -> Reply:
        return _require_vector(super().reply(document))

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        return self._embedding_body(call.request)


class GeminiEmbeddings(Gemini):
    """Sends every request to Gemini's embeddings endpoint, as a document to retrieve."""

    def check_request(self, request: Request) -> None:
        """Accept every request, since only its text is used."""

    def for_model(self, model: str, url: str) -> Provider:
        provider = super().for_model(model, url)
        return replace(provider, path=provider.path_of(EMBEDDINGS), routes=self.routes, explicit_caching=None)

    def reply(self, document: Any) -> Reply:
        return _require_vector(super().reply(document))

    def body(self, call: HostedCall, dropped: Collection[str]) -> Document:
        content = {"role": "user", "parts": [{"text": call.request.messages[0].text}]}
        task = {"taskType": "RETRIEVAL_DOCUMENT", "outputDimensionality": _GEMINI_DIMENSIONS}
        return {"requests": [{"model": f"models/{self.model}", "content": content, **task}]}


def _require_vector(reply: Reply) -> Reply:
    """Fail the call if its reply is no vector. A stored reply would never be asked again, and the study needs it."""
    if reply.error is None:
        return reply
    failure = FailedError(reply.error)
    failure.billed = reply
    raise failure


_FOR_EMBEDDING: Document = {"routes": {Route.LIVE: None}, "batches": None, "bills_output": False, "sampling_fields": {}}
# `thinking` keeps fanshot from adding a temperature or a reasoning level to a body.
EMBEDDERS = {
    "openai": partial(ApiBackend, OpenAIEmbeddings(**vars(COMPATIBLE) | _FOR_EMBEDDING), thinking=True),
    "gemini": partial(ApiBackend, GeminiEmbeddings(**vars(GEMINI) | _FOR_EMBEDDING), thinking=True),
}
