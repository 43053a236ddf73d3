"""Getting the vectors of some words: from a file, from the run's journal, or else from an embedding model."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from random import Random

from ...backends.embeddings import load_embedder
from ...engine.backend import Backend
from ...engine.direct import Engine
from ...engine.errors import BudgetError, FatalError, RequestError, UsageError
from ...engine.hosted.account import charges
from ...engine.hosted.pricing import Route
from ...engine.keys import request_key
from ...engine.loading.registry import split_name
from ...engine.request import Reply, Request
from ...engine.store.folder import RunFolder
from ...engine.store.journal import Journal
from ...engine.store.replies import stored_reply
from ...engine.store.timing import timed
from ...engine.study import fork
from ...engine.tasks.task import Command
from ...engine.threads import run_to_end
from .vectors import Space, read_vectors

log = logging.getLogger(__name__)

_FILE_SUFFIXES = (".csv", ".json", ".tsv", ".txt", ".vec")


def costs_money(source: str) -> bool:
    return not _is_file(source) and split_name(source)[0] not in (None, "hf")


def embed(source: str, words: Sequence[str], command: Command) -> Space:
    if _is_file(source):
        return Space(read_vectors(Path(source), words), source)
    backend, folder = load_embedder(source, _base_url(split_name(source)[0], command)), command.folder
    requests = [Request(word, max_tokens=1) for word in words]
    # A shard looks only in its turn, since another may have stored the last vector and still hold the folder.
    if not (replies := [] if command.shard and not command.dry_run else _stored(backend, requests, folder)):
        if command.budget_usd is not None and charges(backend) and backend.top_rates(Route.LIVE, 0) is None:
            raise UsageError(
                f"No price is known for {source}, so no budget can be kept; check the name, or give a file of vectors."
            )
        if command.dry_run:
            log.info(
                "The run will first embed %d words with %s. The plan takes them as random vectors.", len(words), source
            )
            return Space({word: Random(word).sample(range(-50, 50), 8) for word in words}, "the plan")
        with timed(folder):
            budget_usd = command.budget_usd if costs_money(source) else None
            replies = run_to_end(_ask(backend, source, requests, folder, budget_usd))
    return Space({word: json.loads(reply.text) for word, reply in zip(words, replies, strict=True)}, source)


def _base_url(provider: str | None, command: Command) -> str | None:
    """That of the command's first model at the same provider, if it has one."""
    for models in command.models:
        if provider in (split_name(name)[0] for name in models.names.values()):
            return models.options.get("base_url")
        for backend in models.backends:
            if backend.identity.get("backend") == provider:
                return backend.pins.get("base_url")
    return None


def _stored(backend: Backend, requests: Sequence[Request], folder: RunFolder) -> list[Reply]:
    """All of them, or none."""
    journal = Journal(folder.journal)
    replies = [reply for r in requests if (reply := stored_reply(journal, request_key(backend.identity, r)))]
    return replies if len(replies) == len(requests) else []


async def _ask(
    backend: Backend, source: str, requests: Sequence[Request], folder: RunFolder, budget_usd: float | None
) -> list[Reply]:
    async with folder.turn("embedding"):  # Of shards that start together, the first embeds for all.
        if replies := _stored(backend, requests, folder):
            return replies
        log.info("Embedding %d words with %s.", len(requests), source)
        try:
            async with Engine(folder.path, budget_usd=budget_usd) as engine:
                return await fork(engine.model(backend), requests)
        except BudgetError as error:
            raise FatalError(f"{error} To carry on, repeat the command with a higher --budget.") from error
        except RequestError as error:
            raise FatalError(f"A word could not be embedded; repeating the command tries it again. {error}") from error


def _is_file(source: str) -> bool:
    return Path(source).is_file() or source.lower().endswith(_FILE_SUFFIXES)
