"""`Runner`: the order in which the jobs of one command run, and the lifetimes of their backends."""

import asyncio
import gc
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from .backend import Backend
from .engine import Engine
from .errors import BudgetError
from .events import Listener, ignore
from .lazy_backend import LazyBackend
from .local import model_class
from .preflight import check_spec
from .spec import Job, RunSpec
from .store.journal import Journal
from .store.timing import timed

Progress = Callable[[RunSpec], Listener]
"""Gives a new listener for each job of a run, in the jobs' order."""

_GC_THRESHOLD = 100_000


@dataclass(eq=False)
class _JobState:
    """A job of the command, with its open folder and how far it has come."""

    job: Job
    run: RunSpec
    engine: Engine
    emit: Listener
    has_been_tried: bool = False
    """Whether it has run, even if the budget stopped it."""
    budget_error: BudgetError | None = None
    """Why it stopped, if the budget stopped it."""
    can_afford: Callable[[float], bool] = lambda usd: False


class Runner:
    """Carries out one command, which is one run, or several in a sweep. A backend that they share is loaded once."""

    def __init__(
        self,
        *,
        progress: Progress | None = None,
        keep: Sequence[Backend] = (),
        loaded: Backend | None = None,
    ) -> None:
        """Set up a command.

        Args:
            progress: Where the jobs' events go.
            keep: The backends that may stay loaded after a command that ends well.
            loaded: A backend that an earlier command left loaded on this event loop.
        """
        self.left_loaded = loaded
        """Before and after the command, the one of `keep` that is loaded. The caller must keep it or close it."""
        self._progress = progress or (lambda run: ignore)
        self._keep = keep
        self._states: list[_JobState] = []
        self._backends: dict[int, LazyBackend] = {}
        self._in_memory: LazyBackend | None = None
        """The backend whose turn on this machine it is."""
        if loaded:
            self._in_memory = LazyBackend(loaded, is_started=True)
            self._backends[loaded.instance_id] = self._in_memory

    async def run(self, runs: Sequence[RunSpec]) -> list[Journal]:
        """Run every job, and return the folders' journals, which spares the caller a second scan of them.

        The jobs run in stages. A stage has all the jobs that are ready, in every folder, and the next stage begins when
        all of them have ended. So a judge starts only after the first stage of the whole sweep.

        Raises:
            BudgetError: A folder's budget is spent. That stops only its own hosted jobs, and is raised at the end.
            FatalError: Any other fault of a whole job, which stops all the jobs at once.
        """
        # The folders close before the backends do, because closing a backend can be slow.
        async with self._command(runs), AsyncExitStack() as folders:
            for run in runs:
                check_spec(run)
            command_state: dict[str, Any] = {}
            engines = [await folders.enter_async_context(Engine.for_run(run, command_state)) for run in runs]
            for run, engine in zip(runs, engines, strict=True):
                self._add_jobs(run, engine)
                await engine.prepare(run)

            due = self._ready_jobs()
            while due:
                await _side_by_side(self._run_lane(lane) for lane in self._lanes(due))
                due = await self._jobs_back_in_budget() or self._ready_jobs()

            for state in self._states:
                if state.budget_error:
                    raise state.budget_error
            return [engine.storage.journal for engine in engines]

    async def cancel(self, run: RunSpec, *, forget: bool) -> None:
        """Cancel a run's open batches, and keep what they finished. With `forget`, give up those that are not found."""
        async with self._command([run]), Engine.for_cancelling(run) as engine:
            self._add_jobs(run, engine)
            await self._collect(self._states, cancel=True, forget=forget)

    def _add_jobs(self, run: RunSpec, engine: Engine) -> None:
        for job in run.jobs:
            self._backends.setdefault(job.backend.instance_id, LazyBackend(job.backend, job.start_refusal))
            self._states.append(_JobState(job, run, engine, self._progress(run)))

    def _lazy(self, state: _JobState) -> LazyBackend:
        return self._backends[state.job.backend.instance_id]

    def _ready_jobs(self) -> list[_JobState]:
        """Return the jobs that have not run, and that depend on no job which has not run."""
        waiting = [state for state in self._states if not state.has_been_tried]
        waiting_labels = {(state.engine, state.job.label) for state in waiting}
        ready = []
        for state in waiting:
            if waiting_labels.isdisjoint((state.engine, label) for label in state.job.depends_on):
                ready.append(state)
        return ready

    def _lanes(self, due: Sequence[_JobState]) -> list[list[_JobState]]:
        """Group jobs into lanes that run side by side: one for each hosted model of a folder, and one local lane."""
        hosted_lanes: dict[Hashable, list[_JobState]] = defaultdict(list)
        by_backend: dict[LazyBackend, list[_JobState]] = defaultdict(list)
        for state in due:
            kind = model_class(state.job.backend)
            if kind.runs_here:
                by_backend[self._lazy(state)].append(state)
            else:
                hosted_lanes[state.engine, kind.instance_key(state.job.backend)].append(state)

        local_lane = []
        for lazy in sorted(by_backend, key=self._loading_rank):
            local_lane += by_backend[lazy]
        return [*hosted_lanes.values(), local_lane]

    def _loading_rank(self, lazy: LazyBackend) -> int:
        """To load as seldom as possible, put the weights in memory first, and those that a later stage needs last."""
        if lazy is self._in_memory:
            return 0
        if any(state.job.depends_on and self._lazy(state) is lazy for state in self._states):
            return 2
        return 1

    async def _run_lane(self, lane: Sequence[_JobState]) -> None:
        for state in lane:
            lazy = self._lazy(state)
            if model_class(state.job.backend).runs_here and lazy is not self._in_memory:
                if self._in_memory:
                    await self._in_memory.close()
                self._in_memory = lazy

            try:
                async with state.engine.scheduler(state.run, state.job, lazy, state.emit) as scheduler:
                    state.can_afford = scheduler.model.can_afford
                    await scheduler.run(wait=state.run.options.wait)
            except BudgetError as error:
                state.budget_error = error
            state.has_been_tried = True

    async def _jobs_back_in_budget(self) -> list[_JobState]:
        """Wait for the open batches, which release most of what they reserved, and return the jobs that fit now."""
        stopped = [state for state in self._states if state.budget_error]
        engines = {state.engine for state in stopped if state.run.options.wait}
        await self._collect(state for state in self._states if state.engine in engines)

        due = []
        for state in stopped:
            assert state.budget_error
            needed_usd = state.budget_error.needed_usd
            if needed_usd is not None and state.can_afford(needed_usd):
                state.budget_error = None
                due.append(state)
        return due

    async def _collect(self, states: Iterable[_JobState], *, cancel: bool = False, forget: bool = False) -> None:
        for state in states:
            if state.engine.storage.open_work(state.job.backend.identity):
                async with state.engine.scheduler(state.run, state.job, self._lazy(state), state.emit) as scheduler:
                    await scheduler.collect(wait=state.run.options.wait, cancel=cancel, forget=forget)

    @asynccontextmanager
    async def _command(self, runs: Sequence[RunSpec]) -> AsyncIterator[None]:
        """Time the block in each folder, and close the backends when it ends."""
        async with AsyncExitStack() as cleanup:
            cleanup.enter_context(_rare_garbage_collection())
            for run in runs:
                cleanup.enter_context(timed(run.folder))
            self.left_loaded = None
            try:
                yield
                self._leave_loaded()
            finally:
                for lazy in self._backends.values():
                    cleanup.push_async_callback(lazy.close)

    def _leave_loaded(self) -> None:
        """Take the weights in memory off the list of backends to close, if the caller wants to keep them."""
        lazy = self._in_memory
        if lazy and lazy.needs_closing and lazy.backend.holds_weights and lazy.backend in self._keep:
            self.left_loaded = lazy.backend
            del self._backends[lazy.backend.instance_id]


async def _side_by_side(coroutines: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run coroutines at the same time. The first one to fail stops the others, and its error is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
        return
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
    raise first


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Thousands of requests are alive at once. At its usual pace, the collector would take a third of the time."""
    threshold, *older_generations = gc.get_threshold()
    if threshold:  # A threshold of 0 means that the program has turned the collector off.
        gc.set_threshold(max(threshold, _GC_THRESHOLD), *older_generations)
    try:
        yield
    finally:
        gc.set_threshold(threshold, *older_generations)
