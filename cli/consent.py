"""A run folder may be someone else's. What in it would hand over a key, or run code, needs this user's own word."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path
from yarl import URL

from ..backends.api.endpoint import checked_url, is_loopback
from ..backends.api.provider import Provider
from ..engine.registry import find_factory
from ..engine.store.manifest import ModelSetup


def remember(setup: ModelSetup) -> None:
    """This user has named all of it, and so need not do so again on a resume."""
    for option, _ in _grants(setup.backend, setup.arguments | setup.pins):
        with suppress(OSError):  # Then the resume asks.
            (mark := _mark(setup, option)).parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def objection(setup: ModelSetup, given: Mapping[str, Any]) -> str | None:
    """Why this model must not be started. `given` are the arguments of the command at hand."""
    named = dict(_grants(setup.backend, {"ray": True, **given}))
    for option, effect in _grants(setup.backend, setup.arguments | setup.pins):
        if option not in named and not _mark(setup, option).exists():
            return f"This run would {effect}, which you have not asked for yourself; if you trust it, add {option}."
    return None


def _grants(backend: str, arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each as the option that grants it, and what it does."""
    if (provider := _provider(backend)) and arguments.get("base_url"):
        url = URL(address := checked_url(arguments["base_url"]).removesuffix(provider.version_path))
        own = (provider.default_url, os.environ.get(provider.url_variable) or provider.default_url)
        is_own = is_loopback(url) or url.origin() in (URL(checked_url(text)).origin() for text in own)
        if not is_own and (variables := [name for name in provider.key_variables if os.environ.get(name)]):
            yield f"--base-url {address}", f"send {variables[0]} to {url.origin()}"
    if arguments.get("ray") and (cluster := arguments.get("ray_address")) not in (None, "local", "auto"):
        yield f"--ray-address {cluster}", f"send your Ray token to {cluster}"
    if (arguments.get("engine_args") or {}).get("trust_remote_code"):
        yield "--engine-arg trust_remote_code", "execute code that comes with its model"


def _provider(backend: str) -> Provider | None:
    """A hosted model's factory is `ApiBackend` with the provider filled in."""
    filled = getattr(find_factory(backend), "args", ())
    return next((each for each in filled if isinstance(each, Provider)), None)


def _mark(setup: ModelSetup, option: str) -> Path:
    """Trust in a server holds for one provider's key, and trust in code for one model."""
    subject = (setup.arguments | setup.pins)["name"] if option.startswith("--engine-arg") else setup.backend
    return user_state_path("fanshot") / "named" / hashlib.sha256(ascii((subject, option)).encode()).hexdigest()
