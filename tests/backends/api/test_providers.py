"""What it takes to add a provider, or a sampling setting."""

from dataclasses import replace
from functools import partial

import pytest
from hosted import GEMINI, assert_answered_once, bodies, grouped, run, short

from fanshot.backends import load
from fanshot.backends.api.backend import ApiBackend
from fanshot.backends.api.providers import PROVIDERS
from fanshot.backends.api.providers.chat_completions import ChatCompletions
from fanshot.engine import Request, UsageError
from fanshot.engine.hosted.faults import RefusedError
from fanshot.engine.hosted.protocol import HostedCall
from fanshot.engine.loading.registry import find_factory

ACME = ChatCompletions(
    name="acme",
    default_url="https://api.acme.example/v1",
    url_variable="ACME_BASE_URL",
    key_variables=("ACME_API_KEY",),
)


@pytest.fixture
def enter(server, monkeypatch):
    """Puts a provider in the table. Its variables point at the stand-in for OpenAI."""
    monkeypatch.setenv("ACME_BASE_URL", server.url("openai"))
    monkeypatch.setenv("ACME_API_KEY", server.key)
    yield lambda provider: monkeypatch.setitem(PROVIDERS, provider.name, partial(ApiBackend, provider))
    find_factory.cache_clear()


def ask_with_top_k(backend):
    return backend.complete(HostedCall(Request("Hello", max_tokens=8, top_k=5), "", []))


async def test_one_table_entry_makes_a_provider(server, enter, tmp_path):
    enter(replace(ACME, price_list="openai"))
    items = grouped(2, 3)
    await run(tmp_path, "acme:gpt-4o-mini", items)
    assert_answered_once(tmp_path, server, items)
    assert load("acme:x").identity == {"backend": "acme", "name": "x", "endpoint": server.url("openai")}


async def test_a_new_provider_has_only_the_key_and_routes_that_its_entry_names(enter, tmp_path, monkeypatch):
    enter(ACME)
    with pytest.raises(UsageError, match="no batch route; use --route live"):
        load("acme:plain-model", route="batch")
    monkeypatch.delenv("ACME_API_KEY")
    with pytest.raises(UsageError, match="set ACME_API_KEY"):
        await run(tmp_path, "acme:plain-model", short(1))


@pytest.mark.parametrize(
    ("field", "rejected", "sent", "dropped"),
    [("topK", False, 5, None), ("topK", True, None, "top_k"), (None, False, None, "top_k")],
    ids=["taken", "rejected", "lacking"],
)
async def test_a_new_setting_needs_only_its_wire_field(server, enter, field, rejected, sent, dropped):
    server.rules.validate, server.rules.reject = False, {field} if rejected else set()
    enter(replace(ACME, sampling_fields={"temperature": "temperature"} | ({"top_k": field} if field else {})))
    backend = load("acme:plain-model")
    await backend.start()
    try:
        if rejected:
            with pytest.raises(RefusedError):
                await ask_with_top_k(backend)
        reply = await ask_with_top_k(backend)
    finally:
        await backend.close()
    assert (bodies(server)[-1].get("topK"), reply.dropped_settings) == (sent, dropped)


async def test_a_rejected_extra_field_is_not_taken_for_the_setting_of_that_name(server, tmp_path):
    server.rules.reject = {"topP"}
    with pytest.raises(UsageError, match="rejects --extra-body"):
        await run(tmp_path, GEMINI, short(1), route="live", extra_body={"generationConfig": {"topP": 0.5}})
