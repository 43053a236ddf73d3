"""The life of a batch and its files, whoever the provider is.

Nothing runs in the background. A batch moves on only when a client polls it or lists it.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from aiohttp import web

from .caches import HOUR
from .wire import ApiError, dump, join_lines, parse, split_lines


@dataclass
class File:
    """A file that a provider stores."""

    provider: str
    id: str
    name: str
    data: bytes = field(repr=False)
    generated: bool = False  # Whether it holds a batch's results, and was not uploaded.
    foreign: bool = False  # Whether it belongs to somebody else's batch.
    created_at: float = field(default_factory=time.time)


@dataclass(eq=False)
class Batch:
    """A batch of requests, each with the client's key for it."""

    provider: str
    id: str
    keys: list = field(repr=False)
    bodies: list = field(repr=False)
    details: dict = field(default_factory=dict)  # The fields that only its provider shows.
    publish: Callable = field(default=lambda batch: None, repr=False)  # Writes its result files, once it has run.
    foreign: bool = False  # Somebody else's batch is neither billed nor queued.
    deleted: bool = False
    outcome: str | None = None  # "completed", "expired", "cancelled" or "failed"
    created_at: float = field(default_factory=time.time)
    cancelled_at: float | None = None
    ended_at: float | None = None
    # (key, result) pairs. A result is a reply body, an ApiError, or None where the request never ran.
    results: list = field(default_factory=list, repr=False)

    # `Batches` fills these.
    requests: list = field(default_factory=list, repr=False)  # A ParsedRequest or an ApiError for each body.
    dialect: object = field(default=None, repr=False)
    tokens: int = 0
    usd: float = 0
    cache_clock: float = 0  # The cache's time when the batch was created.
    seen_cancelling: bool = False
    awaits_publishing: bool = False
    polls_since_end: int = 0

    @property
    def size(self):
        return len(self.bodies)

    @property
    def state(self):
        if self.outcome:
            return "ended"
        return "running"

    @property
    def successes(self):
        return len(self.results_of_type(dict))

    @property
    def failures(self):
        return len(self.results_of_type(ApiError))

    def results_of_type(self, kind):
        return [(key, result) for key, result in self.results if isinstance(result, kind)]

    def end(self, outcome):
        self.outcome = outcome
        self.ended_at = time.time()
        self.requests = []


class Batches:
    """One provider's view of the batches and files that all of them keep together."""

    def __init__(self, account, dialect, batches, files):
        self.account = account
        self.rules = account.rules
        self.dialect = dialect
        self.batches = batches
        self.files = files

    def prepare(self, batch, model_name=None, endpoint=None):
        """Parse each request of a batch. A refusal is kept for the end, which is when providers report it."""
        batch.dialect = self.dialect.for_endpoint(endpoint)
        for body in batch.bodies:
            try:
                parsed = self.account.admit(batch.dialect, body, "batch", model_name)
            except ApiError as error:
                batch.requests.append(error)
                continue

            batch.requests.append(parsed)
            if not batch.foreign:
                batch.tokens += parsed.prompt.tokens

    def overflows_queue(self, batch):
        """Return whether this batch and the running ones together exceed the limit on queued tokens."""
        if batch.foreign or self.rules.queue_tokens is None:
            return False
        queued_tokens = sum(other.tokens for other in self._own_batches() if not other.outcome)
        return queued_tokens + batch.tokens > self.rules.queue_tokens

    def add(self, batch):
        batch.cache_clock = self.account.cache.clock()
        self.batches.append(batch)

    def find(self, batch_id):
        """Poll the batch with this id, and return it."""
        for batch in self._own_batches():
            if batch.id == batch_id and not batch.deleted:
                self._poll(batch)
                return batch
        raise self.dialect.error(404, f"No batch found with id '{batch_id}'.")

    def listed(self):
        """Poll the batches that are old enough to be listed, and return them, newest first."""
        cutoff = time.time() - self.rules.list_lag
        visible = [batch for batch in self._own_batches() if not batch.deleted and batch.created_at <= cutoff]
        for batch in visible:
            self._poll(batch)
        return visible[::-1]

    def cancel(self, batch):
        """Start to cancel a batch. It ends at the second poll from now."""
        if not batch.cancelled_at:
            batch.cancelled_at = time.time()

    def add_file(self, file_id, name, data, *, generated=False, foreign=False):
        file = File(self.dialect.name, file_id, name, data, generated, foreign)
        self.files[file_id] = file
        return file

    def own_files(self):
        """Return this provider's files, newest first."""
        files = list(self.files.values())  # A copy, because a test's thread may change the dictionary.
        return [file for file in reversed(files) if file.provider == self.dialect.name]

    def find_file(self, file_id):
        file = self.files.get(file_id)
        if file is None or file.provider != self.dialect.name:
            raise self.dialect.unknown_file(file_id)
        return file

    def download(self, results):
        """Return the response that holds a file of results, with the test's edits to its lines."""
        if self.rules.edit_lines:
            results = join_lines(self.rules.edit_lines(split_lines(results)))
        return web.Response(body=results, content_type="application/octet-stream")

    def edit_rows(self, rows):
        """Return results that are sent as JSON values, with the test's edits to their lines."""
        lines = [dump(row) for row in rows]
        if self.rules.edit_lines:
            lines = self.rules.edit_lines(lines)
        return [parse(line) for line in lines]

    def _own_batches(self):
        return [batch for batch in self.batches if batch.provider == self.dialect.name]

    def _poll(self, batch):
        """Move a batch to its next state, if that is due."""
        if batch.outcome:
            self._publish_when_due(batch)
        elif batch.cancelled_at:
            if batch.seen_cancelling:
                self._run(batch, self.rules.cancel_after, "cancelled")
            batch.seen_cancelling = True
        elif not self.rules.hold and time.time() >= batch.created_at + self.rules.batch_seconds:
            self._complete_or_expire(batch)

    def _complete_or_expire(self, batch):
        finished_count = self.rules.expire_after
        if finished_count is None or batch.foreign:
            self._run(batch, batch.size, "completed")
            return

        self.rules.expire_after = None  # Only one batch expires.
        if not self.dialect.keeps_expired_results:
            finished_count = 0
        self._run(batch, finished_count, "expired")

    def _run(self, batch, finished_count, outcome):
        """Answer the first `finished_count` requests, and end the batch with its results in a random order."""
        random = Random(f"{self.rules.seed}:batch:{self.batches.index(batch)}")
        results = []
        for parsed in batch.requests[:finished_count]:
            fault_draw = random.random()
            hit_draw = random.random()
            results.append(self._run_request(batch, parsed, fault_draw, hit_draw))
        results += [None] * (batch.size - len(results))

        batch.results = list(zip(batch.keys, results, strict=True))
        random.shuffle(batch.results)
        batch.end(outcome)

        batch.awaits_publishing = True
        self._publish_when_due(batch)

    def _publish_when_due(self, batch):
        if batch.awaits_publishing and batch.polls_since_end >= self.account.plan.late_polls:
            batch.awaits_publishing = False
            batch.publish(batch)
        batch.polls_since_end += 1

    def _run_request(self, batch, parsed, fault_draw, hit_draw):
        """Return the reply body or the `ApiError` for one request. The draws are uniform between 0 and 1."""
        account = self.account
        if isinstance(parsed, ApiError):
            return parsed

        explicit_cache = parsed.explicit_cache  # It is looked up when the request runs, so it may have expired.
        if explicit_cache and not explicit_cache.is_alive(account.cache.skipped_seconds):
            return self.dialect.unknown_cache(explicit_cache.id)
        if fault_draw < self.rules.line_fault_rate:
            return self.dialect.failure(500)

        cache_use = account.cache.look_up(parsed, lambda entry: hit_draw < self._hit_rate(batch, parsed, entry))
        output = account.generate(parsed)
        if not batch.foreign:
            batch.usd += account.bill(parsed, cache_use, output).usd
            account.cache.store(parsed, cache_use)
        return batch.dialect.write(parsed, cache_use, output)

    def _hit_rate(self, batch, parsed, entry):
        """Return the chance that a request of this batch reads a cache entry."""
        # Only a batch that ended before this one was created can have warmed the cache. Others ran beside it.
        if entry.readable_from > batch.cache_clock:
            return self.rules.cold_hit_rate

        needs_hour = parsed.model.routes["batch"].write_hour and not self.rules.short_marks_stay_warm
        if needs_hour and any(seconds < HOUR for _, seconds in parsed.prompt.breakpoints):
            return self.rules.cold_hit_rate
        return parsed.model.warm_hit_rate(self.rules)


class BatchApi:
    """A provider's HTTP endpoints for batches.

    A subclass lists them in `routes()`. To run somebody else's batch, it also has `add_foreign(size)`.
    """

    def __init__(self, batches):
        self.batches = batches
        self.account = batches.account
        self.dialect = batches.dialect

    def find(self, request):
        """Poll the batch that the request's path names, and return it."""
        return self.batches.find(request.match_info["id"])

    def violation(self, message, param=None):
        return self.account.violation(self.dialect, message, param)
