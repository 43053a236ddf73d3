"""`Engine`, for direct calls: an open run folder, and the models that answer into it."""

from collections.abc import Hashable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from .backend import Backend, require_backend
from .errors import UsageError
from .events import ignore
from .hosted.account import Account, kept_budget, require_price
from .loading.setups import setup_of, with_folders_keys
from .loading.turns import turn_for_engine
from .model import LazyBackend, Model
from .runner import model_class
from .store.earlier import restore_journal
from .store.folder import RunFolder
from .store.journal import Journal
from .store.manifest import FORMAT, Manifest
from .store.paths import local_path


class Engine:
    """Use as `async with Engine(folder) as engine`. It is the folder's only writer while it is open.

    `budget_usd` caps what hosted models may cost over the folder's whole life. It is recorded, and holds until another
    is given; `math.inf` lifts it.
    """

    def __init__(self, folder: str | Path, *, budget_usd: float | None = None) -> None:
        self._folder, self._budget_usd = RunFolder(local_path(folder)), budget_usd
        self._cleanup = AsyncExitStack()
        self._account: Account | None = None
        self._models: dict[Hashable, tuple[Backend, Model]] = {}

    async def __aenter__(self) -> Self:
        folder = self._folder
        async with AsyncExitStack() as opening:
            journal = await opening.enter_async_context(folder.opened())
            manifest = folder.read_manifest() or Manifest()
            await restore_journal(folder, manifest, journal)
            self._budget_usd = kept_budget(self._budget_usd, manifest.budget_usd)
            current = {"format": FORMAT, "day": folder.first_day(), "budget_usd": self._budget_usd}
            if (updated := manifest.model_copy(update=current)) != manifest:
                folder.write_manifest(updated)
            opening.push_async_callback(self._compact, journal)
            self._account, self._cleanup = Account(folder, journal, self._budget_usd), opening.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._account, self._models = None, {}
        await self._cleanup.aclose()

    def model(self, backend: Backend, *, concurrency: int | None = None) -> Model:
        """Put a backend behind this folder's journal, once however often it is asked for. It closes with the engine."""
        if self._account is None:
            raise UsageError("The engine is not open; use it as `async with Engine(folder) as engine`.")
        key = model_class(require_backend(backend)).instance_key(backend)
        if key not in self._models:
            self._models[key] = backend, self._new_model(backend, self._account, concurrency)
        first, model = self._models[key]
        if getattr(first, "route", None) != getattr(backend, "route", None):
            raise UsageError(f"{backend.identity['name']} is already open here on another route; use one at a time.")
        return model

    def _new_model(self, backend: Backend, account: Account, concurrency: int | None) -> Model:
        setup, backend = with_folders_keys(self._folder, setup_of(backend), backend)
        if self._budget_usd is not None:
            require_price(backend, backend.identity.get("name", setup.label))
        manifest = self._folder.read_manifest()
        if manifest and "dtype" in setup.pins and setup.label not in manifest.models_seen:
            manifest.models_seen[setup.label] = setup  # For when the folder moves to another machine.
            self._folder.write_manifest(manifest)
        self._cleanup.enter_context(turn_for_engine(backend))
        lazy = LazyBackend(backend)
        model = model_class(backend)(lazy, account, concurrency, ignore)
        self._cleanup.push_async_callback(lazy.close)
        self._cleanup.push_async_callback(model.close)
        return model

    async def _compact(self, journal: Journal) -> None:
        await journal.close()
        async with self._folder.lock():
            await self._folder.compact(journal)
