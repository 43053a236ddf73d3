"""Find a local model's parts: its weights, a LoRA adapter and its tokenizer, each pinned to its content."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...engine.errors import UsageError, describe
from .checkpoint import Checkpoint, has_file
from .options import LocalOptions

_MODEL_CONFIG = "config.json"
_TOKENIZER_CONFIG = "tokenizer_config.json"
_ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(frozen=True)
class Adapter:
    """A LoRA adapter, as peft saves one."""

    checkpoint: Checkpoint
    config: dict[str, Any]

    @classmethod
    def find(cls, name: str, revision: str | None) -> Self:
        """Find an adapter by its folder or hub name, or raise UsageError if it is no plain LoRA adapter."""
        checkpoint = Checkpoint.find(name, revision, _ADAPTER_CONFIG)
        config = checkpoint.read_json(_ADAPTER_CONFIG)
        _check_is_plain_lora(name, config)
        return cls(checkpoint, config)

    def download(self) -> Path:
        """Return the file of its weights, which lies beside its configuration."""
        for file in _ADAPTER_WEIGHTS:
            if self.checkpoint.has(file):
                return self.checkpoint.path(file)
        raise UsageError(f"The adapter {self.checkpoint.location} has no {_ADAPTER_WEIGHTS[0]}.")

    def find_base(self, revision: str | None) -> Checkpoint:
        """Return the model that the adapter was made for. It is the same folder if the adapter was saved into it."""
        if self.checkpoint.is_folder and self.checkpoint.has(_MODEL_CONFIG):
            return self.checkpoint

        base_name = self.config.get("base_model_name_or_path")
        if not base_name:
            raise UsageError(
                f"The adapter {self.checkpoint.location} names no base model; "
                "name the base as --model, and the adapter as --adapter."
            )
        try:
            return Checkpoint.find(str(base_name), revision or self.config.get("revision"), _MODEL_CONFIG)
        except UsageError as error:
            raise UsageError(
                f"The base model of the adapter {self.checkpoint.location} was not found. {error} "
                "Or name the base as --model, and the adapter as --adapter."
            ) from error

    def loading_error(self, error: Exception) -> UsageError:
        """Return the error for weights that cannot be read."""
        return UsageError(f"Cannot load the adapter {self.checkpoint.location} ({describe(error)}).")

    def mismatch_error(self, cause: str) -> UsageError:
        """Return the error for weights that were made for another model."""
        base = self.config.get("base_model_name_or_path") or "a model that it does not name"
        return UsageError(f"The adapter {self.checkpoint.location}, made for {base}, does not fit this model: {cause}.")


def _check_is_plain_lora(name: str, config: dict[str, Any]) -> None:
    peft_type = config.get("peft_type")
    if peft_type != "LORA":
        raise UsageError(
            f"The peft_type of {name} is {peft_type!r}, not 'LORA', and only LoRA is applied; "
            "merge any other adapter into its base model."
        )
    if config.get("alora_invocation_tokens"):
        raise UsageError(f"{name} is an activated LoRA, which fanshot cannot apply to only a prompt's end.")
    if config.get("layer_replication"):
        raise UsageError(f"{name} repeats layers of its base model, which fanshot cannot apply.")
    if type(config.get("r", 8)) is not int:
        raise UsageError(f"In {_ADAPTER_CONFIG} of {name}, the rank r must be a whole number, not {config['r']!r}.")
    if config.get("use_dora"):
        raise UsageError(f"{name} is a DoRA adapter; merge it into its base model with peft's merge_and_unload.")

    task = config.get("task_type")
    if task not in (None, "CAUSAL_LM"):
        raise UsageError(f"{name} is an adapter for the task {task}; name one that continues text.")


@dataclass
class Sources:
    """The checkpoints that a model's parts come from."""

    weights: Checkpoint
    adapter: Adapter | None
    tokenizer: Checkpoint
    pins: dict[str, Any]
    """The name and the options that find the same checkpoints again."""

    @classmethod
    def find(cls, name: str, options: LocalOptions) -> Self:
        """Find the parts of the model that `name` and the options describe. `name` is a model or an adapter."""
        if has_file(name, options.revision, _ADAPTER_CONFIG):
            sources = cls._of_adapter(name, options)
        else:
            sources = cls._of_model(name, options)

        if options.tokenizer:
            sources.tokenizer = Checkpoint.find(options.tokenizer, options.tokenizer_revision, _TOKENIZER_CONFIG)
            sources.pins |= {"tokenizer": sources.tokenizer.location, "tokenizer_revision": sources.tokenizer.commit}
        elif sources.adapter and sources.adapter.checkpoint.has(_TOKENIZER_CONFIG):
            sources.tokenizer = sources.adapter.checkpoint  # It has the chat template that it was trained with.
        return sources

    @classmethod
    def _of_model(cls, name: str, options: LocalOptions) -> Self:
        weights = Checkpoint.find(name, options.revision, _MODEL_CONFIG)
        pins = {"name": weights.location, "revision": weights.commit}
        adapter = None
        if options.adapter:
            adapter = Adapter.find(options.adapter, options.adapter_revision)
            pins |= {"adapter": adapter.checkpoint.location, "adapter_revision": adapter.checkpoint.commit}
        return cls(weights, adapter, tokenizer=weights, pins=pins)

    @classmethod
    def _of_adapter(cls, name: str, options: LocalOptions) -> Self:
        if options.adapter:
            raise UsageError(f"{name} has an adapter of its own; name its base model, or leave --adapter out.")
        adapter = Adapter.find(name, options.revision)
        weights = adapter.find_base(options.base_revision)
        named = adapter.checkpoint
        pins = {"name": named.location, "revision": named.commit, "base_revision": weights.commit}
        return cls(weights, adapter, tokenizer=weights, pins=pins)

    @property
    def has_other_tokenizer(self) -> bool:
        """Whether the user named a tokenizer in place of the model's own."""
        return "tokenizer" in self.pins

    @property
    def identity(self) -> dict[str, Any]:
        """What tells these parts from any others, for request keys."""
        identity: dict[str, Any] = dict(self.weights.identity)
        if self.adapter:
            identity["adapter"] = self.adapter.checkpoint.identity
        if self.has_other_tokenizer:
            identity["tokenizer"] = self.tokenizer.identity
        return identity
