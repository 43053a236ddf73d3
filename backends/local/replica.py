"""A copy of a model in another process, as Ray's actors and the processes of `hf:` hold one.

Errors are returned and not raised, since they must reach the command's process as they are.
"""

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...engine.backend import Backend, Call
from ...engine.errors import FailedError, FanshotError, FatalError, UsageError, describe
from ...engine.lazy_backend import LazyBackend
from ...engine.loading.registry import load
from ...engine.reply import Reply
from ...engine.threads import in_daemon_thread


@dataclass(frozen=True)
class ReplicaSpec:
    """How another process makes the same model as the command's own."""

    model: str
    """The name to give `load`, such as `hf:NAME`."""
    options: Mapping[str, Any]
    """The keywords to give `load`."""
    identity: Mapping[str, Any]
    """The identity that the model must have, or its replies would be stored under the wrong keys."""
    previewed_calls: Sequence[Call] = ()
    """The sample of the job's calls that the command's own copy was shown."""

    @classmethod
    def of(cls, backend: Backend, backend_name: str, arguments: Mapping[str, Any]) -> "ReplicaSpec":
        """Describe a backend that was made from these arguments, which are its `name` and its options."""
        options = {**arguments, **backend.pins}
        name = options.pop("name")
        return cls(f"{backend_name}:{name}", options, backend.identity)


async def start_replica(spec: ReplicaSpec) -> LazyBackend | FatalError:
    """Make and start the model, and return it, or else why it did not start."""
    lifetime = None
    try:
        backend = await in_daemon_thread(lambda: load(spec.model, **spec.options))
        if backend.identity != spec.identity:
            raise UsageError(f"A replica found another {spec.model} than this command did; give all the same files.")
        if spec.previewed_calls:
            backend.preview(spec.previewed_calls)

        lifetime = LazyBackend(backend)
        await lifetime.start()
    except Exception as error:
        if lifetime:
            await lifetime.close()
        if isinstance(error, UsageError):
            return UsageError(describe(error))
        return FatalError(describe(error))
    return lifetime


async def outcome_of(answering: Awaitable[Reply]) -> Reply | FanshotError:
    """Return the reply to a call, or its error as one of fanshot's own, which any process can unpickle."""
    try:
        return await answering
    except FanshotError as error:
        return error
    except Exception as error:
        return FailedError(describe(error))
