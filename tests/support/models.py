"""Tiny random models, and plain transformers as the reference for what `hf:` computes."""

import asyncio
import hashlib
import shutil
from collections import defaultdict
from dataclasses import replace
from random import Random

import torch
from transformers import AutoConfig

from fanshot.backends.hf.weights import auto_class
from fanshot.benchmarks.speed.hooks import HookedBackend
from fanshot.benchmarks.speed.random_models import random_model, save_without_weights
from fanshot.engine import Request
from fanshot.engine.backend import Call

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {
    "vocab_size": 400,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 4096,
    "initializer_range": 0.2,  # At the default, attention is so flat that wrong positions go unnoticed.
}
_ROPE = {"rope_theta": 10_000.0, "factor": 4.0, "original_max_position_embeddings": 1024}
TUNED_SHAPES = {
    "llama": {"model_type": "llama"},
    "llama3-rope": {
        "model_type": "llama",
        "rope_parameters": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **_ROPE},
    },
    "llama-biased": {"model_type": "llama", "mlp_bias": True, "attention_bias": True},
    "llama-gelu": {"model_type": "llama", "hidden_act": "gelu"},
    "qwen2": {"model_type": "qwen2", "num_key_value_heads": 4},
    "qwen2-yarn": {"model_type": "qwen2", "rope_parameters": {"rope_type": "yarn", **_ROPE}},
    "qwen2-window": {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1},
    "qwen3": {"model_type": "qwen3", "head_dim": 32},
    "mistral": {"model_type": "mistral"},
    "mistral-window": {"model_type": "mistral", "sliding_window": 50},
}


def save_tiny(folder, **shape):
    """Save a random model with the settings of `TINY` and `shape`, except those set to `...`. Return the folder."""
    if "text_config" in shape:
        config = {**shape, "text_config": TINY | shape["text_config"]}
    else:
        config = {name: value for name, value in (TINY | shape).items() if value is not ...}
    save_without_weights(config, folder)

    model = random_model(AutoConfig.from_pretrained(folder), torch.float32, torch.device("cpu"))
    for name, parameter in model.named_parameters():
        if name.endswith(("bias", "sinks")):  # They start at zero, where leaving one out would go unnoticed.
            torch.nn.init.normal_(parameter, std=0.2)
    model.save_pretrained(folder)
    return folder


def tokens(count, seed):
    """Return random token ids from the vocabulary of the tiny models."""
    rng = Random(seed)
    return [rng.randrange(2, 400) for _ in range(count)]


def call_of(prompt, **settings):
    """Return a backend call for a prompt of token ids, with a key that depends on the prompt and the settings."""
    key = hashlib.sha256(repr((prompt, settings)).encode()).hexdigest()
    return Call(Request("", **settings), key, prompt)


class Watched:
    """An `hf:` backend that is asked with token ids, and keeps every logit that it computes.

    `logits` maps each prompt to a list with one pair for each step: the output so far, and the next token's logits.
    """

    def __init__(self, model, **options):
        self.backend = HookedBackend(str(model), **options)
        self.backend.logits_observer = self._observe
        self.logits = defaultdict(list)

    def _observe(self, prompt, output, logits):
        self.logits[tuple(prompt)].append((list(output), logits.cpu().clone()))

    async def __aenter__(self):
        await self.backend.start()
        return self

    async def __aexit__(self, *exception):
        await self.backend.close()

    async def ask(self, prompts, **settings):
        """Generate from all the prompts at once, and return the replies."""
        return await asyncio.gather(*(self.backend.complete(call_of(prompt, **settings)) for prompt in prompts))

    async def score(self, prompts, choices):
        """Score the choices, which are lists of token ids, after each prompt, and return the replies."""
        calls = (replace(call_of(prompt, choices=map(str, choices)), choice_tokens=choices) for prompt in prompts)
        return await asyncio.gather(*map(self.backend.complete, calls))


class Unpackable(torch.nn.Linear):
    """A linear layer that `hf:` must call instead of packing its weights, as it must a quantized one."""


def count_rows(watched):
    """Lend a `Watched` backend a model that counts its work, and return two lists that grow as it runs.

    The first gets the number of positions in each call of the embedding, and the second in each of the output head.
    """
    model = watched.backend.load_weights()
    head = model.get_output_embeddings()
    head.__class__ = Unpackable
    embedding_rows = _record_rows(model.get_input_embeddings())
    head_rows = _record_rows(head)

    # Lending runs the start-up check, whose calls do not count.
    watched.backend.lend(model)
    embedding_rows.clear()
    head_rows.clear()
    return embedding_rows, head_rows


def _record_rows(module):
    counts = []

    def record(module, inputs, output):
        counts.append(output.shape[:-1].numel())

    module.register_forward_hook(record)
    return counts


class Reference:
    """The same model in plain transformers, with eager attention and no cache."""

    def __init__(self, model):
        auto = auto_class(AutoConfig.from_pretrained(model))
        self.model = auto.from_pretrained(model, dtype=torch.float32, attn_implementation="eager")

    @torch.no_grad()
    def logits(self, sequence, last=1):
        """Return the logits after each of the `last` tokens of a sequence."""
        return self.model(torch.tensor([sequence]), use_cache=False, logits_to_keep=last).logits[0, -last:]

    def logprob(self, prompt, choice):
        """Return the log-probability that the choice's tokens follow the prompt."""
        logprobs = self.logits([*prompt, *choice[:-1]], len(choice)).log_softmax(dim=-1)
        return float(logprobs[range(len(choice)), choice].sum())

    def greedy(self, prompt, count, eos_ids=()):
        """Return up to `count` tokens of greedy decoding, which ends after any of `eos_ids`."""
        output = []
        for _ in range(count):
            token = int(self.logits(prompt + output)[0].argmax())
            output.append(token)
            if token in eos_ids:
                break
        return output

    def error(self, watched):
        """Return the largest difference between this model's logits and those that a `Watched` backend computed."""
        errors = []
        for prompt, steps in watched.logits.items():
            longest = max((output for output, _ in steps), key=len)
            expected = self.logits([*prompt, *longest], len(longest) + 1)
            errors += [(logits - expected[len(output)]).abs().max() for output, logits in steps]
        return float(torch.stack(errors).max())


def save_adapter(base, folder, **settings):
    """Save a random LoRA adapter, and the model that peft merges from it. Return those two folders."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    settings = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear", "init_lora_weights": False, **settings}
    model = get_peft_model(Reference(base).model, LoraConfig(task_type="CAUSAL_LM", **settings))
    model.save_pretrained(folder / "adapter")
    shutil.copytree(base, folder / "merged")
    model.merge_and_unload().save_pretrained(folder / "merged")
    return folder / "adapter", folder / "merged"
