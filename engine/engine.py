"""`Engine`: an open run folder. It gives models that answer into it, and it runs and plans jobs."""

import logging
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from .backend import Backend
from .errors import UsageError
from .events import JobEnded, JobStarted, Listener, ignore
from .features import Storage
from .item_queue import ItemQueue
from .lazy_backend import LazyBackend
from .loading.opening import model_spec_of, with_folders_keys
from .loading.turns import turn_for_engine
from .local import model_class
from .model import Model
from .options import RunOptions
from .plan import Plan, RunPlan
from .preflight import check_spec, kept_budget
from .recording import recording
from .scheduler import Scheduler
from .spec import Job, Positions, RunSpec
from .store.folder import RunFolder
from .store.formats import FORMAT
from .store.journal import Journal
from .store.manifest import Manifest
from .store.paths import local_path
from .store.results import Results, journal_is_lost
from .wrapped_backend import as_backend

log = logging.getLogger(__name__)


class Engine:
    """A run folder that is open for direct calls from async code. It is the folder's only writer while it is open.

    Args:
        folder: The run folder. It is made if it does not exist.
        budget_usd: The most that hosted models may cost over the folder's whole life. It is recorded, and holds until
            another is given. `math.inf` lifts it.

    Raises:
        UsageError: The folder holds something else, or another process is writing to it.

    Example:
        async with Engine("runs/direct") as engine:
            model = engine.model(load("hf:HuggingFaceTB/SmolLM2-135M-Instruct"))
            reply = await model.complete(Request("What is the capital of Peru?", max_tokens=10))
    """

    def __init__(self, folder: str | Path, *, budget_usd: float | None = None) -> None:
        self._folder = RunFolder(local_path(folder))
        self._budget_usd = budget_usd
        self._storage: Storage | None = None
        self._models: dict[Hashable, Model] = {}
        self._cleanup = AsyncExitStack()

    @property
    def storage(self) -> Storage:
        """The folder with its journal, as models and features see it."""
        if self._storage is None:
            raise UsageError("The engine is not open; use it as `async with Engine(folder) as engine`.")
        return self._storage

    # Direct calls

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as opening:
            manifest = await self._open(opening, RunOptions(budget_usd=self._budget_usd))
            current = {"format": FORMAT, "day": self._folder.first_day(), "budget_usd": self.storage.budget_usd}
            updated = manifest.model_copy(update=current)
            if updated != manifest:
                self._folder.write_manifest(updated)
            opening.push_async_callback(self._compact, self.storage.journal)
            self._cleanup = opening.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._storage = None
        self._models = {}
        await self._cleanup.aclose()

    def model(self, backend: Backend | Any, *, concurrency: int | None = None) -> Model:
        """Put a backend behind this folder's journal. It starts at the first new request, and closes with the engine.

        Args:
            backend: A model from `load`, or your own.
            concurrency: The most requests in flight. By default, the backend decides.

        Returns:
            The model, whose `complete` answers a request. Asking for the same backend again gives the same model.

        Raises:
            UsageError: The backend is in use by another call, or there is a budget and it has no known price.

        Example:
            model = engine.model(load("openai:gpt-6-luna", route="live"))
        """
        storage = self.storage
        backend = as_backend(backend)
        key = model_class(backend).instance_key(backend)
        if key in self._models:
            self._models[key].require_same_options(backend)
        else:
            self._models[key] = self._new_model(storage, backend, concurrency)
        return self._models[key]

    def _new_model(self, storage: Storage, backend: Backend, concurrency: int | None) -> Model:
        model_spec, backend = with_folders_keys(self._folder, model_spec_of(backend), backend)
        if storage.budget_usd is not None:
            model_class(backend).require_price(backend, backend.identity.get("name", model_spec.label))

        manifest = self._folder.read_manifest()
        if manifest and "dtype" in model_spec.pins and model_spec.label not in manifest.models_seen:
            manifest.models_seen[model_spec.label] = model_spec  # Another machine might choose another dtype.
            self._folder.write_manifest(manifest)

        self._cleanup.enter_context(turn_for_engine(backend))
        lazy = LazyBackend(backend)
        model = model_class(backend)(lazy, storage, concurrency, ignore)
        self._cleanup.push_async_callback(lazy.close)
        self._cleanup.push_async_callback(model.close)
        return model

    async def _compact(self, journal: Journal) -> None:
        await journal.close()
        async with self._folder.lock():
            await self._folder.compact(journal)

    # Runs of a study, which the runner carries out

    @classmethod
    @asynccontextmanager
    async def for_run(cls, run: RunSpec, command_state: dict[str, Any]) -> AsyncIterator["Engine"]:
        """Open a run's folder and record the run in it. However the block ends, the results are written."""
        engine = cls(run.folder.path)
        engine._folder = run.folder
        async with AsyncExitStack() as held:
            async with run.folder.lock():  # No other shard may come between the opening and the recording.
                await engine._open(held, run.options, command_state)
                await held.enter_async_context(recording(run, engine.storage))
            yield engine

    @classmethod
    @asynccontextmanager
    async def for_cancelling(cls, run: RunSpec) -> AsyncIterator["Engine"]:
        """Open a run's folder and leave its record as it is. However the block ends, the results are written."""
        engine = cls(run.folder.path)
        async with AsyncExitStack() as held:
            manifest = await engine._open(held, RunOptions())
            journal = engine.storage.journal
            results = Results.of_folder(run.study, manifest, run.folder, journal)
            try:
                yield engine
            finally:
                await journal.flush()
                results.write(run.folder)

    async def prepare(self, run: RunSpec) -> None:
        """Let the features act on a run that is about to begin."""
        for feature in self.storage.features:
            await feature.before_jobs(run, partial(self._plan_job, run))

    @asynccontextmanager
    async def scheduler(self, run: RunSpec, job: Job, lazy: LazyBackend, emit: Listener) -> AsyncIterator[Scheduler]:
        """Give the scheduler of one job, with a model that is closed when the block ends."""
        positions = run.positions[job]
        model = model_class(job.backend)(lazy, self.storage, job.concurrency, emit)
        emit(JobStarted(job.label, len(positions)))
        try:
            queue = ItemQueue(run.study, job, positions, self.storage.journal)
            yield Scheduler(queue, model, self.storage.journal, emit)
        finally:
            emit(JobEnded())
            await model.close()

    @classmethod
    async def plan(cls, run: RunSpec) -> RunPlan:
        """Return what a run would ask. No backend is started, and the folder is neither locked nor written."""
        budget_usd = check_spec(run)
        journal = Journal(run.folder.journal)
        if journal_is_lost(run.folder, journal):
            log.warning("The journal is lost, so the plan also counts requests whose replies are in results.parquet.")
        engine = cls(run.folder.path)
        options = run.options.model_copy(update={"shard": None})  # A plan shows the batches of every shard.
        engine._storage = Storage(run.folder, journal, options, budget_usd)

        plans = []
        for job, positions in run.positions.items():
            plans.append((job, await engine._plan_job(run, job, positions)))
        plan = RunPlan(plans, budget_usd, run.study.notes(run.config))
        for feature in engine.storage.features:
            await feature.complete_plan(run, plan, partial(engine._plan_job, run))
        return plan

    async def _plan_job(self, run: RunSpec, job: Job, positions: Positions | None = None) -> Plan:
        if positions is None:
            positions = job.items.grouped()
        model = model_class(job.backend)(LazyBackend(job.backend), self.storage, None, ignore)
        try:
            return await model.plan(ItemQueue(run.study, job, positions, self.storage.journal))
        finally:
            await model.close()

    # What both share

    async def _open(
        self, held: AsyncExitStack, options: RunOptions, command_state: dict[str, Any] | None = None
    ) -> Manifest:
        """Become the folder's writer until `held` is closed, and return what run.json records."""
        journal = await held.enter_async_context(self._folder.opened(options.shard))
        manifest = self._folder.read_manifest() or Manifest()
        self._storage = Storage(self._folder, journal, options, kept_budget(options.budget_usd, manifest.budget_usd))
        if command_state is not None:
            self._storage.command_state = command_state
        for feature in self._storage.features:
            await feature.folder_opened(manifest)
        return manifest
