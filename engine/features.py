"""How the features take part in a run. This package's `__init__.py` says what is core and what is a feature.

The core imports no feature. It makes one object of each class in `FEATURES` for every folder that it opens, and
calls their methods at fixed points. There are two other doors: a backend may name its own `model_class`, and
`store/formats.py` asks the migrations how to read an old folder.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, TypeVar

from .backend import Backend
from .options import RunOptions
from .plan import Plan, RunPlan
from .spec import Job, RunSpec
from .store.folder import RunFolder
from .store.journal import Journal
from .store.manifest import Manifest
from .store.records import StoredReplies

FEATURES = (
    "fanshot.engine.migrations.feature:EarlierFormats",
    "fanshot.engine.hosted.account:Account",
    "fanshot.engine.tasks.advice:PromptAdvice",
)

JobPlanner = Callable[[Job], Awaitable[Plan]]
"""Plans all the items of a job against the open folder, and asks nothing."""


class Feature:
    """The base class of a feature. By default, each method does nothing."""

    def __init__(self, storage: "Storage") -> None:
        self.storage = storage

    async def folder_opened(self, manifest: Manifest) -> None:
        """Act on a folder that has just been opened for writing, before anything is recorded in it."""

    async def before_recording(self, previous: Manifest, manifest: Manifest) -> None:
        """Prepare for run.json to be replaced, or raise UsageError to refuse the command."""

    async def before_jobs(self, run: RunSpec, plan_job: JobPlanner) -> None:
        """Act on a run that is recorded and about to begin."""

    async def complete_plan(self, run: RunSpec, plan: RunPlan, plan_job: JobPlanner) -> None:
        """Add to the plan of a dry run."""

    def reply_source(self, backend: Backend, replies: StoredReplies) -> StoredReplies:
        """Return where a model looks for a reply before it asks its backend: `replies`, or a wrapper of it."""
        return replies

    def open_work(self, identity: Mapping[str, Any] | None) -> set[str]:
        """Return the names of the work under way elsewhere, such as batches, for one model or for all."""
        return set()


F = TypeVar("F", bound=Feature)


@dataclass(eq=False)
class Storage:
    """An open run folder, as models and features see it."""

    folder: RunFolder
    journal: Journal
    options: RunOptions
    """The options that the command at hand was given."""
    budget_usd: float | None = None
    """The budget that holds, which an earlier command may have set."""
    command_state: dict[str, Any] = field(default_factory=dict)
    """What features share among all the folders of one command, such as those of a sweep."""

    @cached_property
    def features(self) -> list[Feature]:
        return [resolve_name(name)(self) for name in FEATURES]

    def feature(self, kind: type[F]) -> F:
        """Return this folder's feature of the given class."""
        [feature] = [feature for feature in self.features if isinstance(feature, kind)]
        return feature

    def stored_replies(self, backend: Backend) -> StoredReplies:
        """Return the replies that a model need not ask for: those in the journal, and those that a feature has."""
        replies = StoredReplies(backend, self.journal)
        for feature in self.features:
            replies = feature.reply_source(backend, replies)
        return replies

    def open_work(self, identity: Mapping[str, Any] | None = None) -> set[str]:
        """Return the names of the work under way elsewhere, for the model with this identity or for all."""
        names: set[str] = set()
        for feature in self.features:
            names |= feature.open_work(identity)
        return names
