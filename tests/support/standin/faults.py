"""Which calls go wrong, and how. `StandIn.inject` describes the kinds of fault."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from random import Random

from aiohttp import web

from .limits import Shortage
from .wire import json_response

STEPS = {"complete", "model", "upload", "create", "check", "list", "download", "cancel", "delete", "files", "cache"}
NAMED_FAULTS = ("reset", "stall", "cut", "blank")

# Each of these is a fault, and whether it strikes after the provider has acted.
NO_FAULT = (None, False)
RANDOM_FAULTS = [
    (429, False),
    (503, False),
    (500, False),
    (500, True),
    (502, False),
    (502, True),
    ("reset", False),
    ("reset", True),
    ("stall", False),
    ("stall", True),
    ("cut", False),
    ("cut", True),
]


@dataclass
class Canned:
    """A response to send as it is. The body is bytes or a JSON value."""

    status: int
    body: object
    headers: dict | None = None

    def response(self):
        if isinstance(self.body, bytes):
            return web.Response(status=self.status, body=self.body, headers=self.headers)
        return json_response(self.body, self.status, self.headers)


@dataclass
class Injection:
    """The arguments of one call of `StandIn.inject`. `skip` and `times` count down as calls arrive."""

    step: str
    fault: object
    times: int
    after: bool
    skip: int


class Faults:
    """The faults that a test has injected, and the random ones that `Rules.fault_rate` adds."""

    def __init__(self, rules):
        self.rules = rules
        self.random = Random(f"{rules.seed}:faults")
        self.injections = []
        self.applied = Counter()

    def inject(self, step, fault, times, after, skip):
        if step not in STEPS:
            raise ValueError(f"There is no step {step!r}.")
        if not (isinstance(fault, int | Canned) or callable(fault) or fault in NAMED_FAULTS):
            raise ValueError(f"There is no fault {fault!r}.")
        self.injections.append(Injection(step, fault, times, after, skip))

    def draw(self, step):
        """Return the next call's fault, and whether it strikes after the provider has acted.

        Injections on one step take their turns in order.
        """
        for injection in self.injections:
            if injection.step != step or injection.times <= 0:
                continue
            if injection.skip:
                injection.skip -= 1
                return NO_FAULT
            injection.times -= 1
            return injection.fault, injection.after

        if self.rules.fault_rate and self.random.random() < self.rules.fault_rate:
            return self.random.choice(RANDOM_FAULTS)
        return NO_FAULT

    async def apply(self, fault, dialect, request, response):
        """Return what to send in place of `response`, or None to abort the connection.

        `response` is None if the provider has not acted.
        """
        self.applied[kind_of(fault)] += 1
        match fault:
            case Canned():
                return fault.response()
            case 429:
                limit = self.rules.rpm or 10_000
                shortage = Shortage("requests", limit, used=limit, wanted=1, seconds=self.rules.retry_after)
                return dialect.throttled(shortage).response()
            case int():
                return dialect.failure(fault).response()
            case "blank":
                return web.Response(body=b"\n\n\n", content_type="application/json")
            case "stall":
                await asyncio.Event().wait()
            case "cut":
                await send_half(request, response)
            case _ if callable(fault):
                fault()
        return None


def kind_of(fault):
    """Return the key under which a fault is counted."""
    if isinstance(fault, Canned):
        return "canned"
    if callable(fault):
        return "callable"
    return fault


async def send_half(request, response):
    """Send the headers of a success and half of the response's body, or of a made-up body if there is no response."""
    if response is None:
        body = b'{"id": "never-finished"}'
    else:
        body = response.body or b"{}"

    stream = web.StreamResponse(headers={"Content-Type": "application/json", "Content-Length": str(len(body))})
    await stream.prepare(request)
    await stream.write(body[: len(body) // 2])
    while request.transport and request.transport.get_write_buffer_size():  # Aborting would discard these bytes.
        await asyncio.sleep(0.001)
