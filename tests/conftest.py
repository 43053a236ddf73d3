"""Settings and fixtures for all the tests. The helpers that tests import are in support/."""

import gc
import os
import signal
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "MISTRAL_SDK_TELEMETRY": "false"}
if not Path("/dev/nvidiactl").exists():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when a kernel is defined.
gc.set_threshold(50_000)  # At its usual pace, the collector takes a fifth of the time that imports do.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
pytest.register_assert_rewrite("commands", "hosted")


def pytest_itemcollected(item):
    """Mark a case as exhaustive if its test lists the quick cases, and one of its parameters is not in that list."""
    quick_cases = item.get_closest_marker("quick_cases")
    if quick_cases is None:
        return
    for parameter, values in quick_cases.kwargs.items():
        if item.callspec.params[parameter] not in values:
            item.add_marker(pytest.mark.exhaustive)


def pytest_collection_finish():
    """Hide the imported modules from the garbage collector, which runs each time that an `hf:` model closes."""
    gc.freeze()


@pytest.fixture(autouse=True)
def own_signals():
    """Restore the signal handlers after each test, since a command that runs in process sets its own.

    It also gives SIGINT its default handler, since a shell starts a background job with that signal ignored.
    """
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture(autouse=True, scope="session")
def own_state(tmp_path_factory):
    """Give the tests a state folder of their own, where commands record the servers that their user has named."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True, scope="session")
def quick_syncs():
    """Make `os.fsync` in this process only check its descriptor. Commands in other processes still sync.

    No test can cut the power, so waiting for the disk shows nothing. A test that patches `os.fsync` sees every call.
    """
    with mock.patch("os.fsync", os.fstat):
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A function that returns the folder of a tiny random model, given its name in `models` or `families`."""
    from families import FAMILIES
    from models import TUNED_SHAPES, save_tiny

    shapes = TUNED_SHAPES | FAMILIES

    @cache
    def folder_of(name="llama"):
        return save_tiny(tmp_path_factory.mktemp(name), **shapes[name])

    return folder_of


@pytest.fixture(scope="session")
def flare_data():
    """The folder of the published FLaRe data. A test that needs it is skipped if it is missing."""
    folder = Path(os.environ.get("FLARE_DATA", Path(__file__).parents[2] / "shared/data/flare"))
    if not folder.is_dir():
        pytest.skip("The published FLaRe data is not here; FLARE_DATA names its folder.")
    return folder


@pytest.fixture
def server(monkeypatch):
    """The providers' stand-in, with the environment pointing at it and fanshot's waits cut short."""
    from hosted import hurry
    from standin import StandIn

    hurry(monkeypatch.setattr)
    with StandIn() as standin:
        for name, value in standin.env.items():
            monkeypatch.setenv(name, value)
        yield standin


@pytest.fixture
def sent_to(server, monkeypatch):
    """A list of the hosts that fanshot means to call. Every call goes to the stand-in instead."""
    from yarl import URL

    from fanshot.backends.api.client import HttpClient

    hosts = []
    connect = HttpClient.__init__

    def redirected(client, url, *arguments):
        hosts.append(URL(url).host)
        connect(client, server.url("openai"), *arguments)

    monkeypatch.setattr(HttpClient, "__init__", redirected)
    return hosts
