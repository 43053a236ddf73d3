"""Where a local model's parts come from: its weights, a LoRA adapter and its tokenizer, each pinned to its content."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...engine.errors import UsageError, describe
from .checkpoint import Checkpoint, has_file

ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(frozen=True)
class Adapter:
    checkpoint: Checkpoint
    config: dict[str, Any]

    @classmethod
    def find(cls, name: str, revision: str | None) -> Self:
        checkpoint = Checkpoint.find(name, revision, ADAPTER_CONFIG)
        config = checkpoint.read_json(ADAPTER_CONFIG)
        if (kind := config.get("peft_type")) != "LORA":
            raise UsageError(
                f"The peft_type of {name} is {kind!r}, not 'LORA', and only LoRA is applied; "
                "merge any other adapter into its base model."
            )
        if config.get("alora_invocation_tokens"):
            raise UsageError(f"{name} is an activated LoRA, which fanshot cannot apply to only a prompt's end.")
        if config.get("layer_replication"):
            raise UsageError(f"{name} repeats layers of its base model, which fanshot cannot apply.")
        if type(config.get("r", 8)) is not int:
            raise UsageError(f"In {ADAPTER_CONFIG} of {name}, the rank r must be a whole number, not {config['r']!r}.")
        if config.get("use_dora"):
            raise UsageError(f"{name} is a DoRA adapter; merge it into its base model with peft's merge_and_unload.")
        if (task := config.get("task_type")) not in (None, "CAUSAL_LM"):
            raise UsageError(f"{name} is an adapter for the task {task}; name one that continues text.")
        return cls(checkpoint, config)

    def download(self) -> Path:
        """The file of its weights, which lies beside its configuration."""
        if not (file := next(filter(self.checkpoint.has, _ADAPTER_WEIGHTS), None)):
            raise UsageError(f"The adapter {self.checkpoint.location} has no {_ADAPTER_WEIGHTS[0]}.")
        return self.checkpoint.path(file)

    def unreadable(self, error: Exception) -> UsageError:
        return UsageError(f"Cannot load the adapter {self.checkpoint.location} ({describe(error)}).")

    def misfit(self, cause: str) -> UsageError:
        base = self.config.get("base_model_name_or_path") or "a model that it does not name"
        return UsageError(f"The adapter {self.checkpoint.location}, made for {base}, does not fit this model: {cause}.")

    def base(self, revision: str | None) -> Checkpoint:
        if not (base := self.config.get("base_model_name_or_path")):
            raise UsageError(
                f"The adapter {self.checkpoint.location} names no base model; "
                "name the base as --model, and the adapter as --adapter."
            )
        try:
            return Checkpoint.find(str(base), revision or self.config.get("revision"), "config.json")
        except UsageError as error:
            raise UsageError(
                f"The base model of the adapter {self.checkpoint.location} was not found. {error} "
                "Or name the base as --model, and the adapter as --adapter."
            ) from error


@dataclass(frozen=True)
class Sources:
    weights: Checkpoint
    adapter: Adapter | None
    vocabulary: Checkpoint
    pins: dict[str, Any]
    """The arguments that find the same ones again."""

    @classmethod
    def find(
        cls,
        name: str,
        revision: str | None,
        *,
        adapter: str | None,
        adapter_revision: str | None,
        base_revision: str | None,
        tokenizer: str | None,
        tokenizer_revision: str | None,
    ) -> Self:
        """`name` is a model, or an adapter. That names its base model, unless it lies in the base's own folder."""
        found: Adapter | None
        if has_file(name, revision, ADAPTER_CONFIG):
            if adapter:
                raise UsageError(f"{name} has an adapter of its own; name its base model, or leave --adapter out.")
            found = Adapter.find(name, revision)
            named = found.checkpoint
            weights = named if named.commit is None and named.has("config.json") else found.base(base_revision)
            pins = {"name": named.location, "revision": named.commit, "base_revision": weights.commit}
        else:
            weights = Checkpoint.find(name, revision, "config.json")
            found = Adapter.find(adapter, adapter_revision) if adapter else None
            pins = {"name": weights.location, "revision": weights.commit}
            if found:
                pins |= {"adapter": found.checkpoint.location, "adapter_revision": found.checkpoint.commit}
        if tokenizer:
            vocabulary = Checkpoint.find(tokenizer, tokenizer_revision, "tokenizer_config.json")
            pins |= {"tokenizer": vocabulary.location, "tokenizer_revision": vocabulary.commit}
        elif found and found.checkpoint.has("tokenizer_config.json"):  # It has the chat template of the training.
            vocabulary = found.checkpoint
        else:
            vocabulary = weights
        return cls(weights, found, vocabulary, pins)

    @property
    def identity(self) -> dict[str, Any]:
        identity: dict[str, Any] = dict(self.weights.identity)
        if self.adapter:
            identity["adapter"] = self.adapter.checkpoint.identity
        if "tokenizer" in self.pins:
            identity["tokenizer"] = self.vocabulary.identity
        return identity
