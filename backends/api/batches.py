"""What the providers' batch APIs share: writing a request's line, reading its result, and explaining a refusal."""

import base64
import re
from abc import abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, ClassVar

from ...engine.errors import FanshotError, FatalError, RequestError
from ...engine.hosted.batch_store import Batch
from ...engine.hosted.faults import BatchRefusedError, MissingError, RefusedError, maybe_billed
from ...engine.hosted.protocol import BatchLimits, BatchService, BatchState, HostedCall
from ...engine.reply import Reply
from ...engine.request import ENDPOINTS, Request
from .client import HttpClient, Upload, encode
from .documents import Document, at, count_at, text_at
from .errors import ErrorResponse, RejectedError
from .listings import id_at
from .remote_model import RemoteModel

CLOCK_SKEW_SECONDS = 86_400
"""A listing is read back to this long before a batch was begun, since the provider's clock may differ from ours."""
_TOO_LARGE = "maximum_requests_exceeded|maximum_input_file_size_exceeded|split it into smaller"


class ApiBatches(BatchService):
    """The base of each provider's batch API. A subclass adds the calls that create, find, check and end a batch."""

    max_requests: ClassVar[int]
    max_bytes: ClassVar[int]
    id_field: ClassVar[str] = "custom_id"
    """The field in which a request's line has its id."""
    body_field: ClassVar[str] = "body"
    result_id_field: ClassVar[str | None] = None
    """The field in which a result has its line's id, if that is not `id_field`."""
    endpoints: ClassVar[Collection[str]] = ENDPOINTS
    """The endpoints that its batches serve, beside conversations."""

    def __init__(self, remote: RemoteModel, queue_tokens: int | None, poll_seconds: float) -> None:
        self._remote = remote
        self.limits = BatchLimits(self.max_requests, self.max_bytes, queue_tokens, poll_seconds)
        self._is_model_checked = False

    @property
    def _http(self) -> HttpClient:
        return self._remote.http

    @property
    def _model(self) -> str:
        return self._remote.provider.model

    # Writing requests

    def obstacle(self, request: Request, fields: Mapping[str, Any]) -> str | None:
        if request.endpoint and request.endpoint not in self.endpoints:
            return f"This provider's batches take no {request.endpoint}."
        return None

    def group(self, fields: Mapping[str, Any]) -> str:
        return ""

    def line(self, call: HostedCall, token: str) -> tuple[bytes, Collection[str]]:
        body, dropped = self._remote.body(call)
        endpoint = self._remote.settings.endpoint_of(call.request)
        line = {
            self.id_field: _line_id(token, call.key),
            **self._other_line_fields(endpoint),
            self.body_field: self._line_body(body),
        }
        return encode(line) + b"\n", dropped

    def _other_line_fields(self, endpoint: str | None) -> Document:
        """Return what a line has beside its id and its body."""
        return {}

    def _line_body(self, body: Document) -> Document:
        """Return the part of a request's body that goes in its line."""
        return body

    # Reading results

    async def collect(self, batch: Batch, state: BatchState) -> AsyncIterator[tuple[str, Reply | FanshotError]]:
        self._remote.settings.remember(batch.dropped_settings)
        for output in state.outputs:
            async for line in self._result_lines(output):
                line_id = text_at(line, self.result_id_field or self.id_field) or ""
                key = _key_in(line_id, batch.token)
                if key:
                    yield key, self._result(line, batch)

    def _result(self, line: Any, batch: Batch) -> Reply | FanshotError:
        outcome = self._outcome_of(line)
        endpoint = None  # This stands for a conversation, also one that went to the Responses endpoint.
        if batch.endpoint in ENDPOINTS:
            endpoint = batch.endpoint
        try:
            with self._remote.completion_errors(batch.dropped_settings, endpoint, self._remote.settings.sent):
                return self._reply_in(outcome)
        except FanshotError as error:
            return error.with_traceback(None)

    def _reply_in(self, outcome: Any) -> Reply:
        if outcome is None:
            raise RefusedError("The batch ended before this request ran.")
        if not isinstance(outcome, ErrorResponse):
            return self._remote.read(outcome, in_batch=True)

        error = self._remote.explain(outcome)
        if maybe_billed(error):  # A line that failed is not billed, whatever its status.
            raise RefusedError(str(error))
        raise error

    @abstractmethod
    def _result_lines(self, output: str) -> AsyncIterator[Any]:
        """Yield the results in one of `BatchState.outputs`."""

    @abstractmethod
    def _outcome_of(self, line: Any) -> Any:
        """Return a result's response document, its `ErrorResponse`, or None for a request that never ran."""

    # A batch that is refused as a whole

    def refusal(self, batch: Batch, error: FanshotError) -> FatalError:
        if isinstance(error, FatalError):
            return error
        bad_lines = {}
        if isinstance(error, RejectedError):
            bad_lines = self._bad_lines(batch, [error.response.error])
        return BatchRefusedError(f"A batch was not accepted. {error}", bad_lines)

    def _rejected(self, batch: Batch, error: Any, state: BatchState) -> BatchState:
        """Return the state of a batch that the provider accepted at first, and then rejected with this error."""
        if ErrorResponse(400, error).matches(_TOO_LARGE):
            return replace(state, too_large=True)
        return replace(state, failure=self._failure(batch, error))

    def _failure(self, batch: Batch, error: Any) -> FatalError:
        """Explain why the provider rejected a batch. `error` is one error or a list of them."""
        errors = error
        if not isinstance(error, list):
            errors = [error]

        explained = self._remote.explain(ErrorResponse(400, at(errors, 0)))
        if isinstance(explained, MissingError):
            return self._remote.unknown_model(explained)
        if isinstance(explained, FatalError):
            return explained
        return BatchRefusedError(f"Batch {batch.name} failed. {explained}", self._bad_lines(batch, errors))

    def _bad_lines(self, batch: Batch, errors: Sequence[Any]) -> dict[int, RequestError]:
        """Return the errors that name a request, by that request's position in the batch."""
        bad_lines = {}
        for error in errors:
            response = ErrorResponse(400, error)
            position = _position_named_in(response)
            explained = self._remote.explain(response)
            if position is not None and 0 <= position < batch.requests and isinstance(explained, RequestError):
                bad_lines[position] = explained
        return bad_lines

    # Calls that several providers need

    async def _check_model(self, path: str) -> None:
        """Look the model up once at this path, since an unknown one would otherwise show only when its batch ends."""
        if self._is_model_checked or not self._remote.provider.first_party:
            return
        try:
            await self._http.get(path)
        except MissingError as error:
            lacks_this_call = "/models/" in str(error)  # A proxy may.
            if self._model in str(error) and not lacks_this_call:
                raise self._remote.unknown_model(error) from None
        except FanshotError:  # A key may be allowed batches and nothing else. A bad one fails at the next call.
            pass
        self._is_model_checked = True

    async def _upload_file(self, path: str, batch: Batch, lines: BinaryIO, **fields: str) -> str:
        """Send the lines as the file of a multipart form with these other fields, and return the file's id."""
        boundary = f"fanshot-{batch.token}"  # It cannot begin a line of the file, since each begins with a brace.
        part_start = f"--{boundary}\r\nContent-Disposition: form-data; name="
        before = ""
        for name, value in fields.items():
            before += f'{part_start}"{name}"\r\n\r\n{value}\r\n'
        before += f'{part_start}"file"; filename="{filename(batch)}"\r\nContent-Type: application/jsonl\r\n\r\n'
        after = f"\r\n--{boundary}--\r\n"

        form = Upload(lines, before.encode(), after.encode())
        headers = {"content-type": f"multipart/form-data; boundary={boundary}"}
        uploaded = await self._http.json("POST", self._http.url(path), form, headers=headers)
        return id_at(uploaded, "id")

    async def _post_creation(self, path: str, body: Document | Upload) -> Document:
        """Create a batch at a provider that looks the model up as it does so."""
        try:
            return await self._http.post(path, body)
        except MissingError as error:
            if self._model in str(error):
                raise self._remote.unknown_model(error) from None
            raise


def label(batch: Batch) -> str:
    """Return the name by which the batch and its input are found again at the provider."""
    return f"fanshot-{batch.token}"


def filename(batch: Batch) -> str:
    return f"{label(batch)}.jsonl"


def _line_id(token: str, key: str) -> str:
    """Join a batch's token and a request's key in 60 characters, which even the strictest provider allows."""
    short_key = base64.urlsafe_b64encode(bytes.fromhex(key)).decode().rstrip("=")
    return f"{token}-{short_key}"


def _key_in(line_id: str, token: str) -> str | None:
    """Return the request's key in a line's id, or None if the line is not from the batch with this token."""
    match = re.fullmatch(rf"{token}-([\w-]{{43}})", line_id, re.ASCII)
    if not match:
        return None
    return base64.urlsafe_b64decode(match[1] + "=").hex()


def _position_named_in(response: ErrorResponse) -> int | None:
    """Return the position, from 0, of the request that an error names. Providers count a file's lines from 1."""
    line_number = count_at(response.error, "line")
    if line_number is not None:
        return line_number - 1
    in_array = re.search(r"\brequests[.\[](\d{1,9})\b", response.message)
    if in_array:
        return int(in_array[1])
    in_file = re.search(r"\bline:? (\d{1,9})\b(?!,? column)", response.message, re.IGNORECASE)
    if in_file:
        return int(in_file[1]) - 1
    return None
