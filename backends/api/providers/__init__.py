"""The hosted providers. Each file has one provider's entry, with its wire format and batch API where those are its own.

Read `chat_completions.py` first, since most providers speak it, and then `openai_batches.py`. `anthropic.py`,
`gemini.py` and `bedrock.py` are the other wire formats. `caching.py` and `reply_parts.py` hold what they all share.

A provider that speaks OpenAI's protocol needs only a `ChatCompletions(...)` entry in the table below, which the entry
point in `fanshot.providers` names. docs/apis.md has an example.
"""

from functools import partial

from ..backend import ApiBackend
from .anthropic import ANTHROPIC
from .azure import AZURE
from .bedrock import BEDROCK
from .compatible import COMPATIBLE
from .deepseek import DEEPSEEK
from .gemini import GEMINI
from .groq import GROQ
from .mistral import MISTRAL
from .openrouter import OPENROUTER
from .together import TOGETHER
from .vertex import VERTEX
from .xai import XAI

_TABLE = [ANTHROPIC, AZURE, BEDROCK, COMPATIBLE, DEEPSEEK, GEMINI, GROQ, MISTRAL, OPENROUTER, TOGETHER, VERTEX, XAI]
PROVIDERS = {provider.name: partial(ApiBackend, provider) for provider in _TABLE}
