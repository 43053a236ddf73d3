"""The models that fanshot can ask. Only `load` is public.

Each backend has a folder, whose options.py declares its options: hf/ and vllm/ run local models, and share local/;
api/ calls hosted ones; and ray/ runs replicas of any local one.
"""

from typing import Unpack

from ..engine.backend import Backend
from ..engine.loading import registry
from .api.options import ApiKeywords
from .hf.options import HfKeywords
from .ray.options import RayKeywords
from .vllm.options import VllmKeywords

__all__ = ["load"]


class LoadKeywords(HfKeywords, VllmKeywords, ApiKeywords, RayKeywords, total=False):
    """The keywords of `load`, for all the built-in backends together."""


def load(model: str, **options: Unpack[LoadKeywords]) -> Backend:
    """Return the model with this name. No weights are loaded, and no provider is called, until a request needs it.

    Args:
        model: A backend and a name, such as "hf:HuggingFaceTB/SmolLM2-135M-Instruct", "vllm:./my-folder" or
            "openai:gpt-6-luna". A name alone is a local model, which runs on vLLM if that and a GPU are present.
        **options: That backend's options, such as `dtype` for a local model or `route` for a hosted one.

    Returns:
        A model for `run_prompts`, `run_study`, `classify` or `Engine.model`. A local one keeps its weights in memory
        between those calls, until it is unloaded.

    Raises:
        UsageError: The backend or the model is unknown, an option is wrong, or a package is missing.

    Example:
        small = load("hf:HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
        hosted = load("openai:gpt-6-luna", route="batch")
    """
    return registry.load(model, **options)
