"""`openai:`, which is OpenAI itself or, with a base URL, any server that speaks its protocol."""

from dataclasses import replace

from ....engine.hosted.pricing import Route
from ..prices import listed_model, provider_at
from ..provider import Provider
from .azure import AZURE
from .chat_completions import OPEN_MODEL_SETTINGS, SPEAKERS, ChatCompletions, same_names
from .groq import GROQ
from .mistral import MISTRAL
from .openai import OPENAI
from .openai_batches import OpenAIBatches
from .openrouter import OPENROUTER
from .together import TOGETHER
from .wire import TYPICAL_CACHING
from .xai import XAI

_HOSTS = (OPENAI, AZURE, GROQ, MISTRAL, OPENROUTER, TOGETHER, XAI)
_OWN_FIELDS = ("name", "default_url", "url_variable", "key_variables", "key_header")


class Compatible(ChatCompletions):
    def for_model(self, model: str, url: str) -> Provider:
        """A host that has an entry is treated as there. OpenAI's own model at an unknown address is behind a proxy."""
        listed = provider_at(url)
        host = next((host for host in _HOSTS if listed == host.price_list or host.is_own(url)), None)
        if listed is None and host is None and "gpt-oss" not in model and listed_model("openai", model):
            host = OPENAI
        if host:
            return replace(host, **{name: getattr(self, name) for name in _OWN_FIELDS}).for_model(model, url)
        # vLLM and SGLang close a final assistant message unless told not to. Known hosts continue it.
        fields = {} if listed else {"continue_final_message": True, "add_generation_prompt": False}
        return ChatCompletions.for_model(replace(self, continuation_fields=fields), model, url)


COMPATIBLE = Compatible(
    **{name: getattr(OPENAI, name) for name in _OWN_FIELDS},
    routes={Route.LIVE: TYPICAL_CACHING, Route.FLEX: TYPICAL_CACHING, Route.BATCH: None},
    batches=OpenAIBatches,
    sampling_fields=same_names(*OPEN_MODEL_SETTINGS, "verbosity", "chat_template_kwargs"),
    host_fields=same_names("user", "priority"),
    message_fields=same_names("detail", "reasoning_content", "extra_content"),
    named_roles=(*SPEAKERS, "tool"),
)
