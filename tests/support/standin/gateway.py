"""What every HTTP call passes through: the log, the faults and the key check."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError

from .faults import NO_FAULT
from .wire import RAW_BODY, ApiError, Route, json_response, parse


@dataclass
class Call:
    """One HTTP call in the log."""

    step: str | None  # None for a path that the provider does not have.
    provider: str
    method: str
    path: str
    query: dict
    headers: Mapping = field(repr=False)
    body: object = field(repr=False)  # None unless it is a JSON object or array.
    status: int | None = None  # None until a status line is sent, which may be never.
    time: float = field(default_factory=time.monotonic)


class Gateway:
    """The web application, which serves each provider under a path of its name."""

    def __init__(self, key, faults):
        self.key = key
        self.faults = faults
        self.rules = faults.rules
        self.calls = []
        self.crashes = []
        self.app = web.Application(client_max_size=1 << 32)

    def mount(self, dialect, routes):
        """Serve a provider's routes, and its own form of a 404 for any other path."""

        async def not_found(request, body):
            raise dialect.error(404, f"Invalid URL ({request.method} {request.path})")

        fallback = Route("*", "/{rest:.*}", None, not_found, takes_faults=False)
        for route in [*routes, fallback]:
            handler = partial(self._serve, dialect, route)
            self.app.router.add_route(route.method, f"/{dialect.name}{route.path}", handler)

    async def _serve(self, dialect, route, request):
        response = None
        try:
            response = await self._exchange(dialect, route, request)
        except (ConnectionError, HttpProcessingError):
            pass  # The client has gone.
        except Exception as error:  # As a 500, a bug in here would be retried and go unnoticed.
            self.crashes.append(error)
        if response is not None:
            return response

        if request.transport:
            request.transport.abort()
        return web.Response()

    async def _exchange(self, dialect, route, request):
        """Log the call and return its response, or None if a fault aborts the connection."""
        body = await read_body(request)
        call = Call(route.step, dialect.name, request.method, request.path, dict(request.query), request.headers, None)
        if isinstance(body, dict | list):
            call.body = body
        self.calls.append(call)

        fault, strikes_after = NO_FAULT
        if route.takes_faults:
            fault, strikes_after = self.faults.draw(route.step)

        # A read changes nothing, so cutting one short can always use its real body.
        cuts_a_read = fault == "cut" and request.method == "GET"
        response = None
        if fault is None or strikes_after or cuts_a_read:
            response = await self._call_provider(dialect, route, request, body)

        if fault == "cut":
            call.status = 200
        if fault is not None:
            response = await self.faults.apply(fault, dialect, request, response)
        if response is not None:
            call.status = response.status
        return response

    async def _call_provider(self, dialect, route, request, body):
        try:
            if route.needs_key:
                dialect.authenticate(request, self.key)
                self._check_required_header(dialect, request)
            reply = await route.handler(request, body)
        except ApiError as error:
            return error.response()

        if isinstance(reply, web.Response):
            return reply
        return json_response(reply)

    def _check_required_header(self, dialect, request):
        if not self.rules.header:
            return
        name, expected = self.rules.header
        sent = request.headers.get(name)
        if sent != expected:
            raise dialect.error(400, f"The {name} header is required, and {sent!r} is not a valid one.")


async def read_body(request):
    """Return the request's form or JSON value. The raw bytes of the JSON are kept, to check signatures with."""
    if request.content_type == "multipart/form-data":
        request[RAW_BODY] = b""
        return await request.post()

    request[RAW_BODY] = await request.read()
    return parse(request[RAW_BODY])
