"""The embedding models that a study names with `--embeddings`.

A study asks them with ordinary requests of one text each, and a reply's text is the vector as JSON. So the vectors are
stored, retried and priced like any other reply.
"""

from importlib.util import find_spec
from typing import cast

from ..engine import Reply, Request, UsageError
from ..engine.backend import Backend, Call
from ..engine.calls import prepare_call
from ..engine.loading.registry import load, split_name
from ..engine.request import EMBEDDINGS
from ..engine.threads import in_daemon_thread


def load_embedder(model: str, base_url: str | None = None) -> Backend:
    """Return a backend that answers every request with the embedding of its text.

    Args:
        model: A sentence-transformers model's hub name or folder, `openai:NAME` or `gemini:NAME`.
        base_url: The address of a hosted model's server, if it is not the provider's own.
    """
    backend_name, name = split_name(model)
    if backend_name in (None, "hf"):
        return LocalEmbedder(name)

    from .api.providers.embeddings import EMBEDDERS

    if backend_name not in EMBEDDERS:
        raise UsageError(f"--embeddings takes a file, hf:NAME, openai:NAME or gemini:NAME, not {model!r}.")
    embedder = EMBEDDERS[backend_name](name, base_url=base_url)
    embedder.identity["task"] = "embedding"
    return cast(Backend, embedder)


class LocalEmbedder(Backend):
    """Passes each text to `hf:`, which runs the model on the CPU in float32.

    `hf:` is loaded only when a text has no stored vector, so stored ones can be read where torch is not installed.
    """

    capacity = 1

    def __init__(self, name: str) -> None:
        from .local.checkpoint import Checkpoint
        from .local.sentence_folder import MODULES_FILE, SentenceFolder

        checkpoint = Checkpoint.find(name, None, MODULES_FILE)
        self.folder = SentenceFolder.read(checkpoint)
        self.identity = {"backend": "hf", "task": "embedding", **checkpoint.identity, **self.folder.identity}
        self._model: Backend | None = None

    async def start(self) -> None:
        if not (find_spec("torch") and find_spec("transformers")):
            raise UsageError(
                "Local embeddings need fanshot's [local] extra; install it, "
                "or give --embeddings a file, openai:NAME or gemini:NAME."
            )
        self._model = await in_daemon_thread(self._load)
        await self._model.start()

    async def complete(self, call: Call) -> Reply:
        assert self._model is not None
        request = Request(call.request.messages[0].text, endpoint=EMBEDDINGS)
        reply = await self._model.complete(prepare_call(self._model, request, call.key))
        return Reply(reply.text, "stop")

    async def close(self) -> None:
        await super().close()
        model = self._model
        self._model = None
        if model is not None:
            await model.close()

    def _load(self) -> Backend:
        checkpoint = self.folder.checkpoint
        return load(f"hf:{checkpoint.location}", revision=checkpoint.commit, device="cpu", dtype="float32")
