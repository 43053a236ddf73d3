"""The engine as a library: an open run folder, and the models that answer into it."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from .backend import Backend, require_backend
from .computing import ComputingModel
from .errors import UsageError
from .hosted.batch_store import model_digest
from .hosted.budget import Books, kept_budget, require_price
from .hosted.model import HostedModel
from .hosted.provider import is_hosted
from .hosted.routing import default_routing
from .model import Model
from .setups import continuing, setup_of
from .store.earlier import restore_journal
from .store.folder import RunFolder
from .store.journal import Journal
from .store.manifest import FORMAT, Manifest


class Engine:
    """Use as `async with Engine(folder) as engine`. It is the folder's only writer while it is open.

    `budget_usd` caps what hosted models may cost over the folder's whole life. It is recorded, and holds until another
    is given; `math.inf` lifts it.
    """

    def __init__(self, folder: str | Path, *, budget_usd: float | None = None) -> None:
        self._folder, self._budget_usd = RunFolder(folder), budget_usd
        self._cleanup = AsyncExitStack()
        self._journal: Journal | None = None
        self._books: Books | None = None
        self._models: dict[int | str, tuple[Backend, Model]] = {}

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as opening:
            journal = await opening.enter_async_context(self._folder.opened())
            manifest = self._folder.read_manifest() or Manifest()
            await restore_journal(self._folder, manifest, journal)
            self._budget_usd = kept_budget(self._budget_usd, manifest.budget_usd)
            current = {"format": FORMAT, "day": self._folder.first_day(), "budget_usd": self._budget_usd}
            if (updated := manifest.model_copy(update=current)) != manifest:
                self._folder.write_manifest(updated)
            self._journal, self._cleanup = journal, opening.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._journal, self._books, self._models = None, None, {}
        await self._cleanup.aclose()

    def model(self, backend: Backend, *, concurrency: int | None = None) -> Model:
        """Put a backend behind this folder's journal, once however often it is asked for. It closes with the engine."""
        if self._journal is None:
            raise UsageError("The engine is not open; use it as `async with Engine(folder) as engine`.")
        require_backend(backend)
        # Two of one hosted model would each pay for a request that both are asked.
        name = model_digest(backend.identity) if is_hosted(backend) else id(backend)
        if name not in self._models:
            self._models[name] = backend, self._new_model(backend, self._journal, concurrency)
            self._cleanup.push_async_callback(self._models[name][1].close)
        first, model = self._models[name]
        if is_hosted(first) and is_hosted(backend) and first.route != backend.route:
            raise UsageError(f"{backend.identity['name']} is already open here on another route; use one at a time.")
        return model

    def _new_model(self, backend: Backend, journal: Journal, concurrency: int | None) -> Model:
        if not is_hosted(backend):
            self._record(backend := continuing(self._folder, backend))
            return ComputingModel(backend, journal, concurrency, day=self._folder.first_day())
        if self._budget_usd is not None:
            require_price(backend, backend.identity["name"])
        self._books = self._books or Books(self._folder, journal, self._budget_usd)
        return HostedModel(backend, self._books, default_routing(backend), concurrency)

    def _record(self, backend: Backend) -> None:
        """Its dtype, for when the folder moves to another machine."""
        setup, manifest = setup_of(backend), self._folder.read_manifest()
        if manifest and "dtype" in setup.pins and setup.label not in manifest.models_seen:
            manifest.models_seen[setup.label] = setup
            self._folder.write_manifest(manifest)
