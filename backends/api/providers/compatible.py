"""`openai:`, which is OpenAI itself or, with a base URL, any server that speaks its protocol."""

from dataclasses import replace

from ....engine.hosted.pricing import Route
from ..documents import Document
from ..price_list import listed_model, provider_at
from ..provider import Provider
from .azure import AZURE
from .caching import TYPICAL_CACHING
from .chat_completions import OPEN_MODEL_SETTINGS, SPEAKER_ROLES, ChatCompletions, same_names
from .groq import GROQ
from .mistral import MISTRAL
from .openai import OPENAI
from .openai_batches import OpenAIBatches
from .openrouter import OPENROUTER
from .together import TOGETHER
from .xai import XAI

_KNOWN_HOSTS = (OPENAI, AZURE, GROQ, MISTRAL, OPENROUTER, TOGETHER, XAI)
_CONTINUE_FINAL_MESSAGE = {"continue_final_message": True, "add_generation_prompt": False}
"""vLLM and SGLang close a final assistant message unless they are told this. Listed hosts continue it anyway."""


class Compatible(ChatCompletions):
    """A server at any address. One that has an entry of its own is treated as that entry says."""

    def for_model(self, model: str, url: str) -> Provider:
        host = _known_host(model, url)
        if host:
            return replace(host, **_account_fields(self)).for_model(model, url)

        server = self
        if provider_at(url) is None:
            server = replace(self, continuation_fields=_CONTINUE_FINAL_MESSAGE)
        return ChatCompletions.for_model(server, model, url)


def _known_host(model: str, url: str) -> Provider | None:
    """Return the entry of the host at this address. OpenAI's own model at an unknown address is behind a proxy."""
    listed_id = provider_at(url)
    for host in _KNOWN_HOSTS:
        if host.price_list == listed_id or host.is_own(url):
            return host
    if listed_id is None and "gpt-oss" not in model and listed_model("openai", model):
        return OPENAI
    return None


def _account_fields(provider: Provider) -> Document:
    """Return the fields that stay those of `openai:` at every host: its name, and where its address and key are."""
    names = ("name", "default_url", "url_variable", "key_variables", "key_header")
    return {name: getattr(provider, name) for name in names}


COMPATIBLE = Compatible(
    **_account_fields(OPENAI),
    routes={Route.LIVE: TYPICAL_CACHING, Route.FLEX: TYPICAL_CACHING, Route.BATCH: None},
    batches=OpenAIBatches,
    sampling_fields=same_names(*OPEN_MODEL_SETTINGS, "verbosity", "chat_template_kwargs"),
    unlimited_top_k=-1,  # SGLang and older versions of vLLM reject 0.
    host_fields=same_names("user", "priority"),
    message_fields=same_names("detail", "reasoning_content", "extra_content"),
    named_roles=(*SPEAKER_ROLES, "tool"),
)
