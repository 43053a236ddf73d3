"""What the providers' batch APIs share: the id of a request's line, and reading a result."""

import base64
import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, ClassVar

from ...engine.errors import FanshotError, FatalError, RequestError
from ...engine.hosted.batch_store import Batch
from ...engine.hosted.faults import BatchRefusedError, MissingError, RefusedError, TransientError, maybe_billed
from ...engine.hosted.provider import BatchLimits, BatchService, BatchState, HostedCall
from ...engine.request import ENDPOINTS, Reply, Request
from .backend import ApiBackend
from .client import HttpClient, Upload, encode
from .documents import Document, at, count_at, text_at
from .errors import ErrorResponse, RejectedError

MOST_PAGES = 100_000
"""A page may hold a single long result, and no batch has more requests than this."""
_TOO_LARGE = "maximum_requests_exceeded|maximum_input_file_size_exceeded|split it into smaller"
CLOCK_SKEW_SECONDS = 86_400
"""A listing is read back to this long before a batch was begun."""


class ApiBatches(BatchService):
    """A provider's subclass adds the calls of `BatchService` that prepare, create, find, check and end a batch."""

    most_requests: ClassVar[int]
    most_bytes: ClassVar[int]
    id_field: ClassVar[str] = "custom_id"
    body_field: ClassVar[str] = "body"
    result_id_field: ClassVar[str | None] = None
    """Where a result has its line's id, if under another name."""
    endpoints: ClassVar[Collection[str]] = ENDPOINTS
    """Those that its batches serve, beside conversations."""

    def __init__(self, backend: ApiBackend, queue_tokens: int | None, poll_seconds: float) -> None:
        self._backend = backend
        self.limits = BatchLimits(self.most_requests, self.most_bytes, queue_tokens, poll_seconds)
        self._model_checked = False

    @property
    def _http(self) -> HttpClient:
        return self._backend.http

    def _other_fields(self, endpoint: str | None) -> Document:
        """A line has its id, these, and the request's body."""
        return {}

    def _line_body(self, body: Document) -> Document:
        """The part of a request's body that goes in its line."""
        return body

    def obstacle(self, request: Request, fields: Mapping[str, Any]) -> str | None:
        if request.endpoint and request.endpoint not in self.endpoints:
            return f"This provider's batches take no {request.endpoint}."
        return None

    def group(self, fields: Mapping[str, Any]) -> str:
        return ""

    def line(self, call: HostedCall, token: str) -> tuple[bytes, Collection[str]]:
        """Its id holds the batch's token and the request's key in 60 characters, as the strictest provider allows."""
        body, dropped = self._backend.body(call)
        body = self._line_body(body)
        endpoint = self._backend.endpoint_of(call.request)
        name = f"{token}-{base64.urlsafe_b64encode(bytes.fromhex(call.key)).decode().rstrip('=')}"
        line = {self.id_field: name, **self._other_fields(endpoint), self.body_field: body}
        return encode(line) + b"\n", dropped

    async def collect(self, batch: Batch, state: BatchState) -> AsyncIterator[tuple[str, Reply | FanshotError]]:
        self._backend.remember(batch.dropped_settings)
        for output in state.outputs:
            async for line in self._lines(output):
                line_id = text_at(line, self.result_id_field or self.id_field) or ""
                if name := re.fullmatch(rf"{batch.token}-([\w-]{{43}})", line_id, re.ASCII):
                    yield base64.urlsafe_b64decode(name[1] + "=").hex(), self._result(line, batch)

    def _result(self, line: Any, batch: Batch) -> Reply | FanshotError:
        outcome = self._unwrap(line)
        endpoint = batch.endpoint if batch.endpoint in ENDPOINTS else None  # Responses serves conversations too.
        try:
            with self._backend.completion_errors(batch.dropped_settings, endpoint, self._backend.settings.sent):
                if outcome is None:
                    raise RefusedError("The batch ended before this request ran.")
                if isinstance(outcome, ErrorResponse):
                    error = self._backend.explain(outcome)
                    # A line that failed is not billed, whatever its status.
                    raise RefusedError(str(error)) if maybe_billed(error) else error
                return self._backend.read(outcome, in_batch=True)
        except FanshotError as error:
            return error.with_traceback(None)

    def refusal(self, batch: Batch, error: FanshotError) -> FatalError:
        if isinstance(error, FatalError):
            return error
        errors = [error.response.error] if isinstance(error, RejectedError) else []
        return BatchRefusedError(f"A batch was not accepted. {error}", self._bad_lines(batch, errors))

    async def _create(self, path: str, body: Document | Upload) -> Document:
        """For a provider that looks the model up as it creates the batch."""
        try:
            return await self._http.post(path, body)
        except MissingError as error:
            if self._backend.provider.model in str(error):
                raise self._backend.unknown_model(error) from None
            raise

    def _rejected(self, batch: Batch, error: Any, state: BatchState) -> BatchState:
        """The state of a batch that the provider accepted at first, and then rejected as a whole."""
        if ErrorResponse(400, error).matches(_TOO_LARGE):
            return replace(state, too_large=True)
        return replace(state, failure=self._failure(batch, error))

    def _failure(self, batch: Batch, error: Any) -> FatalError:
        """Why the provider rejected a batch as a whole. It gives one error, or a list of them."""
        errors = error if isinstance(error, list) else [error]
        explained = self._backend.explain(ErrorResponse(400, at(errors, 0)))
        if isinstance(explained, MissingError):
            return self._backend.unknown_model(explained)
        if isinstance(explained, FatalError):
            return explained
        return BatchRefusedError(f"Batch {batch.name} failed. {explained}", self._bad_lines(batch, errors))

    def _bad_lines(self, batch: Batch, errors: Sequence[Any]) -> dict[int, RequestError]:
        """Those of the errors that name a request, by its position in the batch."""
        bad_lines = {}
        for error in errors:
            response = ErrorResponse(400, error)
            position = _position_named_in(response)
            explained = self._backend.explain(response)
            if position is not None and 0 <= position < batch.requests and isinstance(explained, RequestError):
                bad_lines[position] = explained
        return bad_lines

    async def _upload(self, path: str, batch: Batch, lines: BinaryIO, **fields: str) -> str:
        """Send the lines as a form's file, and return its id."""
        edge = f"--fanshot-{batch.token}"  # A boundary begins a line, and each of ours begins with a brace.
        part = f"{edge}\r\nContent-Disposition: form-data; name="
        before = "".join(f'{part}"{name}"\r\n\r\n{value}\r\n' for name, value in fields.items())
        before += f'{part}"file"; filename="{filename(batch)}"\r\nContent-Type: application/jsonl\r\n\r\n'
        form = Upload(lines, before.encode(), f"\r\n{edge}--\r\n".encode())
        headers = {"content-type": f"multipart/form-data; boundary={edge[2:]}"}
        return id_at(await self._http.json("POST", self._http.url(path), form, headers=headers), "id")

    async def _paged(
        self, path: str, field: str, next_query: Callable[[Document], Document | None], **query: Any
    ) -> AsyncGenerator[Any]:
        """The entries of a listing. `next_query` gives what leads from a page to the next one, if there is one."""
        previous_page = None
        for _ in range(MOST_PAGES):
            page = await self._http.get(path, **query)
            if page == previous_page:
                break
            previous_page = page
            if not isinstance(page.get(field), list):
                raise TransientError("The provider's listing was unreadable.")
            for entry in page[field]:
                yield entry
            if not (page[field] and (further := next_query(page))):
                return
            query |= further
        raise TransientError("The provider's listing had no end.")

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


def _position_named_in(response: ErrorResponse) -> int | None:
    """The lines of a file are counted from 1, and the requests of an array from 0."""
    line = count_at(response.error, "line")
    if line is not None:
        return line - 1
    in_array = re.search(r"\brequests[.\[](\d{1,9})\b", response.message)
    if in_array:
        return int(in_array[1])
    in_file = re.search(r"\bline:? (\d{1,9})\b(?!,? column)", response.message, re.IGNORECASE)
    if in_file:
        return int(in_file[1]) - 1
    return None


def label(batch: Batch) -> str:
    return f"fanshot-{batch.token}"


def filename(batch: Batch) -> str:
    return f"{label(batch)}.jsonl"


def cursor_at(parameter: str, *path: str) -> Callable[[Document], Document | None]:
    """For a listing whose pages have, at this path, the cursor of the next."""
    return lambda page: {parameter: cursor} if (cursor := text_at(page, *path)) else None


def id_at(document: Any, *path: str) -> str:
    """The id at this path. It goes into later URLs, so it may hold nothing that would change their meaning."""
    value = text_at(document, *path) or ""
    if not re.fullmatch(r"((files|batches)/)?\w[\w.:-]*", value, re.ASCII):
        raise TransientError(f"The provider's reply had no usable {path[-1]}.")
    return value
