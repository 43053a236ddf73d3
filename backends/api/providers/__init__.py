"""The table of hosted providers, which the entry point in `fanshot.providers` names.

A provider that speaks OpenAI's Chat Completions needs one more entry in it, and nothing else:

    ChatCompletions(
        name="acme",
        default_url="https://api.acme.example/v1",
        url_variable="ACME_BASE_URL",
        key_variables=("ACME_API_KEY",),
    ),

`Provider` lists what else an entry can say, such as `price_list`, and its cache's rules in `routes`.
"""

from functools import partial

from ..backend import ApiBackend
from .anthropic import ANTHROPIC
from .deepseek import DEEPSEEK
from .gemini import GEMINI
from .openai import OPENAI

PROVIDERS = {
    provider.name: partial(ApiBackend, provider)
    for provider in (
        ANTHROPIC,
        DEEPSEEK,
        GEMINI,
        OPENAI,
    )
}
