"""The table of hosted providers, which the entry point in `fanshot.providers` names.

One that speaks OpenAI's protocol needs only a `ChatCompletions(...)` entry in it; docs/apis.md has an example.
"""

from functools import partial

from ..backend import ApiBackend
from .anthropic import ANTHROPIC
from .deepseek import DEEPSEEK
from .gemini import GEMINI
from .openai import OPENAI

_TABLE = [ANTHROPIC, DEEPSEEK, GEMINI, OPENAI]
PROVIDERS = {provider.name: partial(ApiBackend, provider) for provider in _TABLE}
