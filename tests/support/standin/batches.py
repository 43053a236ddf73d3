"""The life of a batch and its files, whoever the provider is."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from aiohttp import web

from .caches import HOUR
from .wire import ApiError, dump, parse, split_lines


@dataclass
class File:
    provider: str
    id: str
    name: str
    data: bytes = field(repr=False)
    generated: bool = False
    foreign: bool = False
    created_at: float = field(default_factory=time.time)


@dataclass(eq=False)
class Batch:
    provider: str
    id: str
    keys: list = field(repr=False)
    bodies: list = field(repr=False)
    details: dict = field(default_factory=dict)  # What only its provider knows about.
    publish: Callable = field(default=lambda batch: None, repr=False)  # Called once, when it has run.
    foreign: bool = False
    deleted: bool = False
    outcome: str | None = None  # "completed", "expired", "cancelled" or "failed"
    created_at: float = field(default_factory=time.time)
    cancelled_at: float | None = None
    ended_at: float | None = None
    # (key, result) pairs. A result is a reply body, an ApiError, or None where the request never ran.
    results: list = field(default_factory=list, repr=False)

    # `Batches` fills these.
    asks: list = field(default_factory=list, repr=False)
    dialect: object = field(default=None, repr=False)
    tokens: int = 0
    usd: float = 0
    cache_clock: float = 0
    seen_cancelling: bool = False
    is_published: bool = True
    late_looks: int = 0

    @property
    def size(self):
        return len(self.bodies)

    @property
    def state(self):
        return "ended" if self.outcome else "running"

    @property
    def successes(self):
        return sum(isinstance(result, dict) for _, result in self.results)

    def end(self, outcome):
        self.outcome, self.ended_at, self.asks = outcome, time.time(), []


class Batches:
    """One provider's view of the batches and files that all of them keep together."""

    def __init__(self, account, dialect, batches, files):
        self.account, self.rules, self.dialect = account, account.rules, dialect
        self.batches, self.files = batches, files

    def prepare(self, batch, model_name=None, dialect=None):
        """Reads each request. A refusal is kept for the end, which is when providers report it."""
        batch.dialect = dialect or self.dialect
        for body in batch.bodies:
            try:
                batch.asks.append(self.account.admit(batch.dialect, body, "batch", model_name))
                batch.tokens += 0 if batch.foreign else batch.asks[-1].prompt.tokens
            except ApiError as error:
                batch.asks.append(error)

    def overflows_queue(self, batch):
        if batch.foreign or self.rules.queue_tokens is None:
            return False
        return batch.tokens + sum(other.tokens for other in self._own() if not other.outcome) > self.rules.queue_tokens

    def add(self, batch):
        batch.cache_clock = self.account.cache.clock()
        self.batches.append(batch)
        return batch

    def find(self, batch_id):
        for batch in self._own():
            if batch.id == batch_id and not batch.deleted:
                return self._look(batch)
        raise self.dialect.error(404, f"No batch found with id '{batch_id}'.")

    def listed(self):
        """Newest first."""
        horizon = time.time() - self.rules.list_lag
        return [self._look(batch) for batch in self._own() if not batch.deleted and batch.created_at <= horizon][::-1]

    def cancel(self, batch):
        batch.cancelled_at = batch.cancelled_at or time.time()

    def add_file(self, file_id, name, data, **kind):
        self.files[file_id] = File(self.dialect.name, file_id, name, data, **kind)
        return self.files[file_id]

    def own_files(self):
        """Newest first."""
        return [file for file in list(self.files.values()) if file.provider == self.dialect.name][::-1]

    def find_file(self, file_id):
        file = self.files.get(file_id)
        if file is None or file.provider != self.dialect.name:
            raise self.dialect.unknown_file(file_id)
        return file

    def download(self, results):
        if self.rules.edit_lines:
            results = b"".join(line + b"\n" for line in self.rules.edit_lines(split_lines(results)))
        return web.Response(body=results, content_type="application/octet-stream")

    def edited(self, rows):
        """Results that are sent as JSON, after what a test does to lines."""
        lines = list(map(dump, rows))
        return list(map(parse, self.rules.edit_lines(lines) if self.rules.edit_lines else lines))

    def _own(self):
        return [batch for batch in self.batches if batch.provider == self.dialect.name]

    def _look(self, batch):
        rules = self.rules
        if batch.outcome:
            self._publish_when_due(batch)
            return batch
        if batch.cancelled_at:
            if batch.seen_cancelling:
                self._run(batch, rules.cancel_after, "cancelled")
            batch.seen_cancelling = True
        elif not rules.hold and time.time() >= batch.created_at + rules.batch_seconds:
            if rules.expire_after is None or batch.foreign:
                self._run(batch, batch.size, "completed")
            else:
                finished, rules.expire_after = rules.expire_after, None
                self._run(batch, finished if self.dialect.keeps_expired_results else 0, "expired")
        return batch

    def _run(self, batch, finished, outcome):
        random = Random(f"{self.rules.seed}:batch:{self.batches.index(batch)}")
        results = [self._run_line(batch, ask, random.random(), random.random()) for ask in batch.asks[:finished]]
        batch.results = list(zip(batch.keys, results + [None] * (batch.size - len(results)), strict=True))
        random.shuffle(batch.results)
        batch.end(outcome)
        batch.is_published = False
        self._publish_when_due(batch)

    def _publish_when_due(self, batch):
        if not batch.is_published and batch.late_looks >= self.account.plan.late_looks:
            batch.is_published = True
            batch.publish(batch)
        batch.late_looks += 1

    def _run_line(self, batch, ask, fault_draw, hit_draw):
        account, rules = self.account, self.rules
        if isinstance(ask, ApiError):
            return ask
        if ask.explicit and not ask.explicit.is_alive(account.cache.skipped_seconds):  # It is looked up as a line runs.
            return self.dialect.unknown_cache(ask.explicit.id)
        if fault_draw < rules.line_fault_rate:
            return self.dialect.failure(500)

        needs_hour = ask.model.routes["batch"].write_hour and not rules.short_marks_stay_warm
        too_short = needs_hour and any(seconds < HOUR for _, seconds in ask.prompt.breakpoints)

        def reaches(entry):
            # Only a batch that ended before this one was created can have warmed it; others ran beside it.
            warm = entry.readable_from <= batch.cache_clock and not too_short
            return hit_draw < (ask.model.warm_hit_rate(rules) if warm else rules.cold_hit_rate)

        use, output = account.cache.look(ask, reaches), account.generate(ask)
        if not batch.foreign:
            batch.usd += account.bill(ask, use, output).usd
            account.cache.keep(ask, use)
        return batch.dialect.write(ask, use, output)
