"""The model and the prompts of `fanshot gpu-check`."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any, NamedTuple

from ....engine import Item, Message, Request

if TYPE_CHECKING:
    from ..subject import Subject

Figures = dict[str, Any]
"""What one part measured, as JSON."""

SHORT_PROMPTS = "short prompts"
LONG_PROMPTS = "long prompts"
ONE_TOKEN = "one token"
RAGGED = "ragged replies"

_RAGGED_SPREAD = 0.8
"""The standard deviation of the logarithm of a ragged reply's length."""


class Workload(NamedTuple):
    """Prompts that share one prefix."""

    prefix_tokens: int
    own_tokens: list[int]
    """The length of each prompt after the prefix."""
    reply_tokens: list[int]

    @property
    def context_tokens(self) -> int:
        return self.prefix_tokens + max(self.own_tokens) + max(self.reply_tokens)

    def items(self, turn: int = 0) -> list[Item]:
        """Return the prompts. Each turn has other texts, so that it finds nothing of an earlier one in a KV cache."""
        rng = Random(f"{self} {turn}")
        prefix = _random_text(rng, self.prefix_tokens)
        items = []
        for number, own_tokens in enumerate(self.own_tokens):
            message = Message("user", (prefix, _random_text(rng, own_tokens)))
            items.append(Item(str(number), Request([message], max_tokens=self.reply_tokens[number])))
        return items


def _random_text(rng: Random, tokens: int) -> str:
    """Return text of this many tokens. The made-up tokenizer reads a space and a letter as one."""
    return "".join(f" {letter}" for letter in rng.choices(ascii_lowercase, k=tokens))


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What every part is told. The fields are those of `GpuCheckOptions`."""

    shape: str
    layers: int | None
    prefix_tokens: int
    strings: int
    string_tokens: int
    short_strings: int
    short_string_tokens: int
    max_tokens: int
    repeats: int
    device: str
    dtype: str
    vllm_python: str | None = None
    engine_args: dict[str, Any] = field(default_factory=dict)

    def workloads(self) -> dict[str, Workload]:
        """Return the timed workloads by name, the most telling first."""
        short_prompts = [self.short_string_tokens] * self.short_strings
        long_prompts = [self.string_tokens] * self.strings
        twice_as_many = 2 * short_prompts  # More than run at once, so that new prompts join those that decode.
        return {
            SHORT_PROMPTS: Workload(self.prefix_tokens, short_prompts, [self.max_tokens] * self.short_strings),
            LONG_PROMPTS: Workload(self.prefix_tokens, long_prompts, [self.max_tokens] * self.strings),
            ONE_TOKEN: Workload(self.prefix_tokens, long_prompts, [1] * self.strings),
            RAGGED: Workload(self.prefix_tokens, twice_as_many, self._ragged_lengths(len(twice_as_many))),
        }

    def subject(self, scratch: Path) -> "Subject":
        from ..subject import Subject

        return Subject(
            shape=self.shape,
            layers=self.layers,
            hf_options={"device": self.device, "dtype": self.dtype},
            vllm_python=Path(self.vllm_python or sys.executable),
            engine_args=self.engine_args,
            shares_gpu=False,
            scratch=scratch,
        )

    def _ragged_lengths(self, count: int) -> list[int]:
        """Return long-tailed lengths, with a median of a quarter of `max_tokens`, and none above twice it."""
        rng = Random(0)
        lengths = []
        for _ in range(count):
            length = round(self.max_tokens / 4 * rng.lognormvariate(0, _RAGGED_SPREAD))
            lengths.append(min(max(length, 1), 2 * self.max_tokens))
        return lengths
