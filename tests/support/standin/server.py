"""The stand-in as a test holds it."""

import asyncio
import math
import socket
import tempfile
import threading
from concurrent.futures import Future

from aiohttp import web

from .account import Account
from .batches import Batches
from .faults import Faults
from .gateway import Gateway
from .live import Live
from .providers import BATCH_APIS, DIALECTS, vertex
from .providers.gemini_caches import GeminiCaches
from .rules import Rules
from .tokens import tokenizer


class StandIn:
    """A server for every provider on one loopback port. It runs in its own thread for the length of a `with` block.

    The keywords are the fields of `Rules`.

    Attributes:
        rules: The `Rules`, which a test may change at any time.
        plan: The account's `Plan`, which a test may change too.
        calls: A `Call` for each HTTP call.
        charges: A `Charge` for each request that was billed.
        violations: A message for each request that broke the wire contract.
        faults: How often each kind of fault has struck.
        batches: Every `Batch`, oldest first.
        files: Each `File` that is still stored, by its id.
        explicit_caches: Every `ExplicitCache`, by its id.
    """

    key = "sk-standin-Zq7vK2mX9pL4wR8tN3bY6cH1dF5gJ0sA7eU2iO9k"

    def __init__(self, **rules):
        self.rules = Rules(**rules)
        self._account = Account(self.key, self.rules)
        self._faults = Faults(self.rules)
        self._gateway = Gateway(self.key, self._faults)

        self.plan = self._account.plan
        self.calls = self._gateway.calls
        self.charges = self._account.charges
        self.violations = self._account.violations
        self.faults = self._faults.applied
        self.batches = []
        self.files = {}
        self.explicit_caches = self._account.explicit_caches

        self._batch_apis = {}
        for name, api_class in BATCH_APIS.items():
            batches = Batches(self._account, DIALECTS[name], self.batches, self.files)
            self._batch_apis[name] = api_class(batches)

        for dialect in DIALECTS.values():
            self._gateway.mount(dialect, self._routes(dialect))

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        self._origin = f"http://127.0.0.1:{port}"
        self._folder = tempfile.TemporaryDirectory()

        started = Future()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listener, started)], daemon=True)
        self._thread.start()
        self._stop = started.result(timeout=30)
        return self

    def __exit__(self, *exception):
        self._stop()
        self._thread.join()
        self._folder.cleanup()
        if self._gateway.crashes:
            raise RuntimeError("The stand-in itself failed.") from self._gateway.crashes[0]

    def url(self, provider):
        """Return a provider's base URL, and load its SDK, so that no call with a short timeout waits for that."""
        tokenizer()
        if self.rules.validate:
            DIALECTS[provider].schema()
        return self._url(provider)

    @property
    def env(self):
        """The environment variables that lead to the stand-in alone, whatever the machine's own settings are."""
        variables = {}
        for name, dialect in DIALECTS.items():
            variables[dialect.key_variable] = self.key
            variables[dialect.url_variable] = self._url(name)
            variables |= dialect.env()

        key_file = vertex.write_service_account(self._folder.name, self._url("vertex"))
        variables[DIALECTS["vertex"].key_variable] = key_file
        return variables

    @property
    def bill_usd(self):
        """The cost so far of all requests and explicit caches."""
        return math.fsum(each.usd for each in [*self.charges, *self.explicit_caches.values()])

    def advance(self, seconds):
        """Move the caches' clock forward. Batches and rate limits keep to real time."""
        self._account.cache.skipped_seconds += seconds

    def inject(self, step, fault, times=1, after=False, skip=0):
        """Make some of the coming calls go wrong.

        Args:
            step: The kind of call, one of `faults.STEPS`.
            fault: An HTTP status, a `Canned` response, "reset" (abort the connection), "stall" (never answer), "cut"
                (send half of the body), "blank" (send only newlines), or a function to call before aborting.
            times: How many calls go wrong.
            after: Whether the provider acts on the call before the fault strikes.
            skip: How many calls pass first.
        """
        self._faults.inject(step, fault, times, after, skip)

    def add_foreign_batch(self, provider, size):
        """Add a batch of somebody else's, which runs like any other but is neither billed nor queued."""
        return self._batch_apis[provider].add_foreign(size)

    def _routes(self, dialect):
        routes = list(Live(self._account, dialect).routes())
        routes += dialect.extra_routes(self.key)
        if dialect.name in self._batch_apis:
            routes += self._batch_apis[dialect.name].routes()
        if dialect.caches_path:
            routes += GeminiCaches(self._account, dialect).routes()
        return routes

    def _url(self, provider):
        return f"{self._origin}/{provider}{DIALECTS[provider].url_suffix}"

    async def _serve(self, listener, started):
        """Serve until stopped. The future `started` receives the function with which another thread stops it."""
        loop = asyncio.get_running_loop()
        stopping = asyncio.Event()
        runner = web.AppRunner(self._gateway.app, access_log=None, shutdown_timeout=0.001)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=4096).start()
        started.set_result(lambda: loop.call_soon_threadsafe(stopping.set))

        await stopping.wait()
        await runner.cleanup()
