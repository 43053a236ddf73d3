"""What the providers' batch APIs share: the id of a request's line, and reading a result."""

import base64
import re
from abc import abstractmethod
from collections.abc import AsyncIterator, Collection
from typing import Any, ClassVar

from ...engine.errors import FanshotError
from ...engine.hosted.batch_store import Batch
from ...engine.hosted.faults import MissingError, RefusedError, TransientError
from ...engine.hosted.provider import BatchLimits, BatchService, BatchState, HostedCall
from ...engine.request import Reply
from .backend import ApiBackend
from .client import HttpClient, encode
from .documents import Document, text_at
from .errors import ErrorResponse

MOST_PAGES = 200
CLOCK_SKEW_SECONDS = 86_400
"""A listing is read back to this long before a batch was begun."""


class ApiBatches(BatchService):
    """A provider's subclass adds the calls of `BatchService` that prepare, create, find, check and end a batch."""

    most_requests: ClassVar[int]
    most_bytes: ClassVar[int]
    id_field: ClassVar[str] = "custom_id"
    body_field: ClassVar[str]
    other_fields: ClassVar[Document] = {}
    """A line has its id, these, and the request's body."""

    def __init__(self, backend: ApiBackend, queue_tokens: int | None, poll_seconds: float) -> None:
        self._backend = backend
        self.limits = BatchLimits(self.most_requests, self.most_bytes, queue_tokens, poll_seconds)
        self._model_checked = False

    @property
    def _http(self) -> HttpClient:
        return self._backend.http

    def line(self, call: HostedCall, token: str) -> tuple[bytes, Collection[str]]:
        """Its id holds the batch's token and the request's key in 60 characters, as the strictest provider allows."""
        body, dropped = self._backend.body(call)
        name = f"{token}-{base64.urlsafe_b64encode(bytes.fromhex(call.key)).decode().rstrip('=')}"
        return encode({self.id_field: name, **self.other_fields, self.body_field: body}) + b"\n", dropped

    async def collect(self, batch: Batch, state: BatchState) -> AsyncIterator[tuple[str, Reply | FanshotError]]:
        self._backend.settings.remember(batch.dropped_settings)
        for output in state.outputs:
            async for line in self._lines(output):
                if name := re.fullmatch(rf"{batch.token}-([\w-]{{43}})", text_at(line, self.id_field) or "", re.ASCII):
                    yield base64.urlsafe_b64decode(name[1] + "=").hex(), self._result(line, batch)

    def _result(self, line: Any, batch: Batch) -> Reply | FanshotError:
        outcome = self._unwrap(line)
        try:
            with self._backend.completion_errors(batch.dropped_settings):
                if outcome is None:
                    raise RefusedError("The batch ended before this request ran.")
                if isinstance(outcome, ErrorResponse):
                    error = self._backend.explain(outcome)
                    # A line that failed is not billed, whatever its status.
                    raise RefusedError(str(error)) if isinstance(error, TransientError) else error
                return self._backend.read(outcome)
        except FanshotError as error:
            return error.with_traceback(None)

    async def _check_model(self, path: str) -> None:
        """An unknown model would otherwise show only when its batch ends. A proxy may lack this call."""
        if not self._model_checked and self._backend.provider.first_party:
            try:
                await self._http.get(path)
            except MissingError as error:
                if self._backend.provider.model in str(error) and "/models/" not in str(error):
                    raise self._backend.unknown_model(error) from None
            except FanshotError:  # A key may be allowed batches and nothing else. A bad one fails at the next call.
                pass
            self._model_checked = True

    @abstractmethod
    def _unwrap(self, line: Any) -> Any:
        """The reply's document, an ErrorResponse, or None for a request that never ran."""

    @abstractmethod
    def _lines(self, output: str) -> AsyncIterator[Any]:
        """The results in one of `BatchState.outputs`."""


def id_at(document: Any, *path: str) -> str:
    """The id at this path. It goes into later URLs, so it may hold nothing that would change their meaning."""
    value = text_at(document, *path) or ""
    if not re.fullmatch(r"((files|batches)/)?\w[\w.:-]*", value, re.ASCII):
        raise TransientError(f"The provider's reply had no usable {path[-1]}.")
    return value
