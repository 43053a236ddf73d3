"""Embedding models as backends: a request is one text, and its reply is the vector as JSON."""

import json
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, cast

from ..engine import Reply, Request, UsageError
from ..engine.backend import Backend, Call, require_fit
from ..engine.loading.registry import split_name
from ..engine.threads import in_daemon_thread


def load_embedder(model: str, base_url: str | None = None) -> Backend:
    """A sentence-transformers model by its hub name or folder, `openai:NAME` or `gemini:NAME`."""
    backend, name = split_name(model)
    if backend in (None, "hf"):
        return SentenceEncoder(name)
    from .api.providers.embeddings import EMBEDDERS

    if backend not in EMBEDDERS:
        raise UsageError(f"--embeddings takes a file, hf:NAME, openai:NAME or gemini:NAME, not {model!r}.")
    embedder = EMBEDDERS[backend](name, base_url=base_url)
    embedder.identity["task"] = "embedding"
    return cast(Backend, embedder)


class SentenceEncoder:
    """A sentence-transformers model on the CPU. Its stored vectors can be read where torch is not installed."""

    capacity = 1
    context_limit = None
    tokenizer = None

    def __init__(self, name: str) -> None:
        from .local.checkpoint import Checkpoint
        from .local.sentence_folder import MODULES, SentenceFolder

        checkpoint = Checkpoint.find(name, None, MODULES)
        self._folder = SentenceFolder.read(checkpoint)
        self.format_2_identity = {"backend": "hf", "task": "embedding", **checkpoint.identity}
        self.identity = self.format_2_identity | self._folder.identity
        self.pins: dict[str, Any] = {}
        self._encode: Callable[[str], list[float]] | None = None

    async def start(self) -> None:
        if not (find_spec("torch") and find_spec("transformers")):
            raise UsageError(
                "Local embeddings need fanshot's [local] extra; install it, "
                "or give --embeddings a file, openai:NAME or gemini:NAME."
            )
        self._encode = await in_daemon_thread(self._load)

    async def complete(self, call: Call) -> Reply:
        encode = self._encode
        assert encode is not None
        return Reply(json.dumps(await in_daemon_thread(lambda: encode(call.request.messages[0].text))), "stop")

    async def close(self) -> None:
        self._encode = None

    def wrong_in_format_2(self, request: Request, reply: Reply) -> bool:
        return self._folder.does_more_than_pool(request.messages[0].text)

    def _load(self) -> Callable[[str], list[float]]:
        import torch

        from .local.backend import longest_text, read_config, read_tokenizer
        from .local.sentence_model import SentenceModel
        from .local.sentence_tokenizer import SentenceTokenizer

        checkpoint = self._folder.checkpoint
        tokenizer = SentenceTokenizer(read_tokenizer(checkpoint), self._folder)
        most_tokens = longest_text(read_config(checkpoint), tokenizer)
        model = SentenceModel(self._folder, tokenizer, torch.float32, torch.device("cpu"))

        def encode(text: str) -> list[float]:
            tokens = tokenizer.text_tokens(text)
            require_fit(len(tokens), 0, most_tokens)
            return model.embed([tokens])[0]

        return encode
