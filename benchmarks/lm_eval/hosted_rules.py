"""lm-eval's requests for a model that takes messages and has no tokenizer here, such as a provider's."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval.models.api_models import JsonChatStr

from ...engine import Request, UsageError
from .generation import Generation


class HostedRules:
    """A prompt is one message of the user's. With `--apply_chat_template`, it is the conversation that lm-eval made."""

    end_text = None

    def prompt_of(self, messages: Sequence[Mapping[str, str]], *, begins_reply: bool) -> Any:
        """Return a conversation as the prompt that lm-eval holds and logs. Its own models of APIs do the same."""
        return JsonChatStr(json.dumps(messages, ensure_ascii=False))

    def generation_request(self, prompt: Any, generation: Generation) -> Request:
        if generation.max_total_tokens:
            raise UsageError("A hosted model takes no max_length; give --gen_kwargs max_length=None,max_gen_toks=N.")
        if isinstance(prompt, JsonChatStr):
            prompt = json.loads(prompt.prompt)
        return Request(prompt, max_tokens=generation.max_tokens, stop=generation.until, **generation.settings)
