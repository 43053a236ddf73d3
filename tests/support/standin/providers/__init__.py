"""Each provider's dialect for requests, replies and errors, and its batch API where it has one.

Read `dialect` first, and then `openai` and `openai_batches`. Anthropic, Gemini and Bedrock have dialects of their own,
and Vertex serves the first two. Every other provider's file holds only its departures from OpenAI.
"""

from .anthropic import Anthropic
from .anthropic_batches import AnthropicBatches
from .azure import Azure, AzureBatches
from .bedrock import Bedrock
from .deepseek import DeepSeek
from .gemini import Gemini
from .gemini_batches import GeminiBatches
from .groq import Groq, GroqBatches
from .mistral import Mistral, MistralBatches
from .openai_batches import OpenAIBatches
from .openrouter import OpenRouter, OpenRouterBatches
from .responses import OpenAIWithResponses
from .together import Together, TogetherBatches
from .vertex import Vertex
from .xai import Xai, XaiBatches

_BATCH_API_BY_DIALECT = {
    OpenAIWithResponses: OpenAIBatches,
    DeepSeek: None,
    Anthropic: AnthropicBatches,
    Gemini: GeminiBatches,
    Azure: AzureBatches,
    OpenRouter: OpenRouterBatches,
    Bedrock: None,
    Vertex: None,
    Mistral: MistralBatches,
    Groq: GroqBatches,
    Together: TogetherBatches,
    Xai: XaiBatches,
}
DIALECTS = {dialect.name: dialect() for dialect in _BATCH_API_BY_DIALECT}
BATCH_APIS = {dialect.name: api for dialect, api in _BATCH_API_BY_DIALECT.items() if api}
