"""Makes models that need no download: a real architecture, with random weights and a made-up tokenizer."""

from collections.abc import Iterator, Mapping
from itertools import count, islice, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, PreTrainedTokenizerFast

from ...backends.hf.weights import auto_class, model_class

_END_TOKEN = "<|im_end|>"
_SPECIAL_TOKENS = ["<|im_start|>", _END_TOKEN]
_SPACE = "Ġ"
"""A space, as byte-level BPE writes it."""
_CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def save_without_weights(shape: Mapping[str, Any], folder: Path) -> None:
    """Write a model's folder with a config and a tokenizer. `shape` has the arguments of `AutoConfig.for_model`."""
    config = AutoConfig.for_model(**shape)
    text_config = config.get_text_config()
    text_config.bos_token_id = 0
    text_config.eos_token_id = 1
    text_config.pad_token_id = None
    config.architectures = [model_class(config).__name__]  # vLLM chooses its implementation by this name.

    config.save_pretrained(folder)
    _made_up_tokenizer(text_config.vocab_size).save_pretrained(folder)


def random_model(config: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """Return transformers' model for a config, with random weights that are the same at every call."""
    torch.manual_seed(0)
    with device:
        return auto_class(config).from_config(config, dtype=dtype).eval()


def _made_up_tokenizer(vocabulary_size: int) -> Any:
    """Return a byte-level BPE tokenizer whose vocabulary is filled up with `_words`."""
    base_tokens = [*_SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    words = list(islice(_words(), vocabulary_size - len(base_tokens)))
    vocabulary = {token: number for number, token in enumerate(base_tokens + words)}
    merges = [(word[:-1], word[-1]) for word in words]

    tokenizer = Tokenizer(models.BPE(vocabulary, merges=merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL_TOKENS)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_END_TOKEN, chat_template=_CHAT_TEMPLATE)


def _words() -> Iterator[str]:
    """Yield the tokens for " a", " b", … " aa", " ab" and so on, without end."""
    for length in count(1):
        for letters in product(ascii_lowercase, repeat=length):
            yield _SPACE + "".join(letters)
