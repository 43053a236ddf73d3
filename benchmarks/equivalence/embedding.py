"""Getting the vectors of an experiment's words: from a file, from the run's journal, or from an embedding model."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from random import Random

from ...backends.embeddings import load_embedder
from ...engine.backend import Backend
from ...engine.engine import Engine
from ...engine.errors import BudgetError, FatalError, RequestError, UsageError
from ...engine.hosted.account import charges
from ...engine.hosted.pricing import Route
from ...engine.keys import request_key
from ...engine.loading.registry import split_name
from ...engine.reply import Reply
from ...engine.request import Request
from ...engine.store.folder import RunFolder
from ...engine.store.journal import Journal
from ...engine.store.records import stored_reply
from ...engine.store.timing import timed
from ...engine.study import fork
from ...engine.tasks.task import Command
from ...engine.threads import run_to_end
from .vectors import WordVectors, read_vectors

log = logging.getLogger(__name__)

_FILE_SUFFIXES = (".csv", ".json", ".tsv", ".txt", ".vec")


def costs_money(source: str) -> bool:
    """Check whether the value of `--embeddings` names a hosted model."""
    if _is_file(source):
        return False
    provider, _ = split_name(source)
    return provider not in (None, "hf")


def embed(source: str, words: Sequence[str], command: Command) -> WordVectors:
    """Return the vectors of some words. A model's vectors are stored in the run's journal, and asked for only once.

    Args:
        source: The value of `--embeddings`: a file of vectors, or the name of a model.
        words: The words to embed.
        command: Gives the run's folder and budget. A dry run gets made-up vectors, unless real ones are stored.

    Raises:
        UsageError: The file is malformed, or a budget cannot be kept because the model's price is unknown.
        FatalError: The budget ran out, or a word could not be embedded.
    """
    if _is_file(source):
        return WordVectors(read_vectors(Path(source), words), source)

    provider, _ = split_name(source)
    backend = load_embedder(source, _base_url(provider, command))
    requests = [Request(word, max_tokens=1) for word in words]

    # A shard looks only once it has the lock, since another may have stored the last vector and still hold the folder.
    if command.dry_run or not command.shard:
        replies = _stored_replies(backend, requests, command.folder)
        if replies:
            return _to_vectors(words, replies, source)

    if command.budget_usd is not None and charges(backend) and backend.max_rates(Route.LIVE, 0) is None:
        raise UsageError(
            f"No price is known for {source}, so no budget can be kept; check the name, or give a file of vectors."
        )
    if command.dry_run:
        log.info(
            "The run will first embed %d words with %s. The plan takes them as random vectors.", len(words), source
        )
        return WordVectors({word: Random(word).sample(range(-50, 50), 8) for word in words}, "the plan")

    with timed(command.folder):
        replies = run_to_end(_request_vectors(backend, source, requests, command))
    return _to_vectors(words, replies, source)


async def _request_vectors(backend: Backend, source: str, requests: Sequence[Request], command: Command) -> list[Reply]:
    budget_usd = None
    if costs_money(source):
        budget_usd = command.budget_usd

    async with command.folder.lock("embedding"):  # Of the shards that start together, the first embeds for all.
        replies = _stored_replies(backend, requests, command.folder)
        if replies:
            return replies

        log.info("Embedding %d words with %s.", len(requests), source)
        try:
            async with Engine(command.folder.path, budget_usd=budget_usd) as engine:
                return await fork(engine.model(backend), requests)
        except BudgetError as error:
            raise FatalError(f"{error} To carry on, repeat the command with a higher --budget.") from error
        except RequestError as error:
            raise FatalError(f"A word could not be embedded; repeating the command tries it again. {error}") from error


def _stored_replies(backend: Backend, requests: Sequence[Request], folder: RunFolder) -> list[Reply]:
    """Return the replies to all the requests from the journal, or none if any is missing."""
    journal = Journal(folder.journal)
    replies = []
    for request in requests:
        reply = stored_reply(journal, request_key(backend.identity, request))
        if not reply:
            return []
        replies.append(reply)
    return replies


def _to_vectors(words: Sequence[str], replies: Sequence[Reply], source: str) -> WordVectors:
    return WordVectors({word: json.loads(reply.text) for word, reply in zip(words, replies, strict=True)}, source)


def _base_url(provider: str | None, command: Command) -> str | None:
    """Return the base URL of the command's first model at this provider, so that embeddings go to the same place."""
    for models in command.models:
        providers = [split_name(name)[0] for name in models.names.values()]
        if provider in providers:
            return models.options.get("base_url")
        for backend in models.backends:
            if backend.identity.get("backend") == provider:
                return backend.pins.get("base_url")
    return None


def _is_file(source: str) -> bool:
    return Path(source).is_file() or source.lower().endswith(_FILE_SUFFIXES)
