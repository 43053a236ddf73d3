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
    """Serves every provider on one loopback port, from a thread of its own, for the length of a `with` block."""

    key = "sk-standin-Zq7vK2mX9pL4wR8tN3bY6cH1dF5gJ0sA7eU2iO9k"

    def __init__(self, **rules):
        self.rules = Rules(**rules)
        self.batches, self.files = [], {}
        self._account = Account(self.key, self.rules)
        self._faults = Faults(self.rules)
        self._gateway = Gateway(self.key, self._faults)
        self.charges, self.violations = self._account.charges, self._account.violations
        self.plan = self._account.plan
        self.explicit_caches = self._account.explicit_caches
        self.calls, self.faults = self._gateway.calls, self._faults.applied

        self._batch_apis = {
            name: api(Batches(self._account, DIALECTS[name], self.batches, self.files))
            for name, api in BATCH_APIS.items()
        }
        for name, dialect in DIALECTS.items():
            routes = [
                *Live(self._account, dialect).routes(),
                *getattr(dialect, "more_routes", lambda key: ())(self.key),
            ]
            routes += self._batch_apis[name].routes() if name in BATCH_APIS else []
            routes += GeminiCaches(self._account, dialect).routes() if hasattr(dialect, "caches_path") else []
            self._gateway.mount(dialect, routes)

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self._origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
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
        """The base URL. Asking also loads the provider's SDK, so that no call with a short timeout waits for that."""
        tokenizer()
        if self.rules.validate:
            DIALECTS[provider].schema()
        return self._url(provider)

    @property
    def env(self):
        """Whatever the machine's own settings and credentials are, these lead to the stand-in alone."""
        keys = {
            getattr(dialect, "key_variable", f"{name.upper()}_API_KEY"): self.key for name, dialect in DIALECTS.items()
        }
        keys["GOOGLE_APPLICATION_CREDENTIALS"] = vertex.service_account(self._folder.name, self._url("vertex"))
        clouds = {name: value for dialect in DIALECTS.values() for name, value in getattr(dialect, "env", {}).items()}
        return keys | clouds | {dialect.url_variable: self._url(name) for name, dialect in DIALECTS.items()}

    @property
    def bill_usd(self):
        return math.fsum(each.usd for each in [*self.charges, *self.explicit_caches.values()])

    def advance(self, seconds):
        """Moves the caches' clock. Batches and rate limits keep to real time."""
        self._account.cache.skipped_seconds += seconds

    def inject(self, step, fault, times=1, after=False, skip=0):
        """Lets `skip` calls of a step pass, then spoils `times` of them, before or `after` the provider acts.

        A fault is a status, "reset", "stall", "cut", "blank", a `Canned` response, or a function to call before
        the connection is aborted.
        """
        self._faults.inject(step, fault, times, after, skip)

    def add_foreign_batch(self, provider, size):
        """Adds a batch of somebody else's, which runs like any other but is neither billed nor queued."""
        return self._batch_apis[provider].add_foreign(size)

    def _url(self, provider):
        return f"{self._origin}/{provider}{DIALECTS[provider].url_suffix}"

    async def _serve(self, listener, started):
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        runner = web.AppRunner(self._gateway.app, access_log=None, shutdown_timeout=0.001)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=4096).start()
        started.set_result(lambda: loop.call_soon_threadsafe(stopping.set))
        await stopping.wait()
        await runner.cleanup()
