"""Words as vectors: from a file, the run's journal or an embedding model, and the distances between them."""

import json
import logging
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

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
from ...engine.store.records import stored_reply
from ...engine.store.timing import timed
from ...engine.study import fork
from ...engine.tables.files import read_lines
from ...engine.tasks.task import Command
from ...engine.threads import run_to_end

log = logging.getLogger(__name__)

_FORM = 'each line must be a word and its numbers, or the file one JSON object like {"cat": [0.1, 0.3]}'
_FILE_SUFFIXES = (".csv", ".json", ".tsv", ".txt", ".vec")


class Space:
    """Unit vectors."""

    def __init__(self, vectors: Mapping[str, Sequence[float]], source: str) -> None:
        if len(sizes := {len(vector) for vector in vectors.values()}) > 1 or min(sizes) < 2:
            found = " and ".join(map(str, sorted(sizes)))
            raise UsageError(f"The vectors from {source} have {found} numbers; all need the same count, of 2 or more.")
        matrix = np.array(list(vectors.values()), dtype=float)
        with np.errstate(all="ignore"):
            self._unit = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
        self._rows = {word: row for row, word in enumerate(vectors)}
        if unfit := [word for word, row in self._rows.items() if not np.isclose(np.linalg.norm(self._unit[row]), 1)]:
            raise UsageError(f"The vector of {unfit[0]!r} from {source} is zero or not finite; mend it.")
        self._distances = 1 - self._unit @ self._unit.T

    def distance(self, words: Sequence[str]) -> float:
        """The mean cosine distance over their pairs, rounded so that the machine's arithmetic changes no item."""
        rows = [self._rows[word] for word in words]
        return round(float(self._distances[np.ix_(rows, rows)].sum()) / (len(rows) * (len(rows) - 1)), 6)

    def principal_components(self) -> tuple[dict[str, list[float]], list[float]]:
        """Each word's place on the first two, and the share of the variance that each explains."""
        left, sizes, _ = np.linalg.svd(self._unit - self._unit.mean(axis=0), full_matrices=False)
        places = left[:, :2] * sizes[:2]
        places *= np.where(places[np.abs(places).argmax(axis=0), [0, 1]] < 0, -1, 1)  # A component's sign is arbitrary.
        shares = sizes[:2] ** 2 / max(np.sum(sizes**2), 1e-12)
        return dict(zip(self._rows, places.round(5).tolist(), strict=True)), shares.round(5).tolist()


def read_vectors(path: Path, words: Sequence[str]) -> dict[str, list[float]]:
    """From GloVe's or word2vec's text format, CSV or JSON. A word that is not there as spelt is found in any case."""
    wanted = {_folded(word): word for word in words}
    found: dict[str, list[float]] = {}
    for place, name, numbers in _entries(path):
        word = wanted.get(_folded(name))
        if word is not None and (word not in found or name == word):
            try:
                found[word] = list(map(float, _split(numbers) if isinstance(numbers, str) else numbers))
            except (TypeError, ValueError, OverflowError):
                raise UsageError(f"{place}: the vector of {word!r} is not a list of numbers; {_FORM}.") from None
    if missing := [word for word in words if word not in found]:
        others = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise UsageError(f"{path} has no vector for {missing[0]!r}{others}; {_FORM}.")
    return {word: found[word] for word in words}


def _entries(path: Path) -> Iterator[tuple[str, str, Any]]:
    """Where each is, its word, and its numbers unread: a GloVe file has millions that nobody needs."""
    lines = ((number, line.strip()) for number, line in read_lines(path) if line.strip())
    first = next(lines, (1, ""))
    if not first[1].startswith("{"):
        for number, line in chain([first], lines):
            if entry := re.match(r'"?(.+?)"?[\s,;]["\[\s]*(?=[-+]?\.?\d|nan\b|-?inf\b)', line[:300]):
                yield f"{path}, line {number}", entry[1].strip(), line[entry.end() :]
        return
    try:
        document = json.loads("\n".join(line for _, line in chain([first], lines)))
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is not whole JSON; {_FORM}.") from None
    yield from ((str(path), name, numbers) for name, numbers in document.items())


def _split(numbers: str) -> list[str]:
    """At one kind of separator, so that a decimal comma is an error and not two numbers."""
    numbers = numbers.replace('"', "").strip(" \t,;[]")
    return numbers.split(next((separator for separator in ";\t," if separator in numbers), None))


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word).replace("_", " ").casefold()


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
    async with folder.lock("embedding"):  # Of shards that start together, the first embeds for all.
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
