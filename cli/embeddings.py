"""Getting the vectors of some words: from a file, from the run's journal, or else from an embedding model."""

import json
from collections.abc import Sequence
from pathlib import Path
from random import Random

from ..backends.embeddings import load_embedder
from ..benchmarks.equivalence.vectors import Space, read_vectors
from ..engine import Engine, Reply, Request, RequestError
from ..engine.backend import Backend
from ..engine.errors import BudgetError, FatalError, UsageError
from ..engine.hosted.pricing import Route
from ..engine.hosted.provider import is_hosted
from ..engine.keys import request_key
from ..engine.registry import split_name
from ..engine.store.folder import RunFolder
from ..engine.store.journal import Journal
from ..engine.store.replies import stored_reply
from ..engine.store.timing import timed
from ..engine.study import fork
from .options import Execution, ModelOptions
from .signals import run_until_signal
from .terminal import say, stdout_reserved

_FILE_SUFFIXES = (".csv", ".json", ".tsv", ".txt", ".vec")


def costs_money(source: str) -> bool:
    return not _is_file(source) and split_name(source)[0] not in (None, "hf")


def embed(source: str, words: Sequence[str], out: Path, models: ModelOptions, how: Execution) -> Space:
    if _is_file(source):
        return Space(read_vectors(Path(source), words), source)
    shares_provider = split_name(source)[0] in {split_name(model)[0] for model in models.model}
    backend = load_embedder(source, models.base_url if shares_provider else None)
    requests = [Request(word, max_tokens=1) for word in words]
    # A shard looks only in its turn, since another may have stored the last vector and still hold the folder.
    if not (replies := [] if how.shard and not how.dry_run else _stored(backend, requests, out)):
        if how.budget is not None and is_hosted(backend) and backend.top_rates(Route.LIVE, 0) is None:
            raise UsageError(
                f"No price is known for {source}, so no budget can be kept; check the name, or give a file of vectors."
            )
        if how.dry_run:
            say(f"The run will first embed {len(words)} words with {source}. The plan takes them as random vectors.")
            return Space({word: Random(word).sample(range(-50, 50), 8) for word in words}, "the plan")
        with stdout_reserved(), timed(RunFolder(out)):
            asking = _ask(backend, source, requests, out, how.budget if is_hosted(backend) else None)
            replies = run_until_signal(asking, farewell=lambda: "Stopped. To carry on, repeat the command.")
    return Space({word: json.loads(reply.text) for word, reply in zip(words, replies, strict=True)}, source)


def _stored(backend: Backend, requests: Sequence[Request], out: Path) -> list[Reply]:
    """All of them, or none."""
    journal = Journal(RunFolder(out).journal)
    replies = [reply for r in requests if (reply := stored_reply(journal, request_key(backend.identity, r)))]
    return replies if len(replies) == len(requests) else []


async def _ask(
    backend: Backend, source: str, requests: Sequence[Request], out: Path, budget_usd: float | None
) -> list[Reply]:
    async with RunFolder(out).turn("embedding"):  # Of shards that start together, the first embeds for all.
        if replies := _stored(backend, requests, out):
            return replies
        say(f"Embedding {len(requests)} words with {source}.")
        try:
            async with Engine(out, budget_usd=budget_usd) as engine:
                return await fork(engine.model(backend), requests)
        except BudgetError as error:
            raise FatalError(f"{error} To carry on, repeat the command with a higher --budget.") from error
        except RequestError as error:
            raise FatalError(f"A word could not be embedded; repeating the command tries it again. {error}") from error


def _is_file(source: str) -> bool:
    return Path(source).is_file() or source.lower().endswith(_FILE_SUFFIXES)
