"""What the files of a sentence-transformers model say about how a text becomes a vector.

Whatever they ask for is either in `SentenceFolder` or refused by name. Reading them needs no torch.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...engine import UsageError
from ...engine.errors import describe
from .checkpoint import Checkpoint, files_hash

MODULES_FILE = "modules.json"
_MODEL_SETTINGS_FILE = "config_sentence_transformers.json"
_FILES_OF_A_MODULE = ("config.json", "model.safetensors", "pytorch_model.bin")
_EMBEDDER_TYPE = "SentenceTransformer"
"""sentence-transformers saves rerankers and sparse encoders in the same layout, with another `model_type`."""
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
"""The transformer's settings are in `sentence_FAMILY_config.json`, for the first of these that has such a file."""
_POOLING_MODES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""Each mode by the flag that older folders set for it, in the order in which their vectors are joined."""
_LAYER_KINDS = ("Dense", "LayerNorm", "Normalize", "Dropout")
_LOADING_ARGUMENTS = (
    "model_args",
    "model_kwargs",
    "tokenizer_args",
    "processor_kwargs",
    "config_args",
    "config_kwargs",
)
"""The transformer's settings that hold further settings, with which its parts are loaded."""
_APPLIED_SETTINGS = {"max_seq_length", "model_max_length", "do_lower_case", "modality_config", "processing_kwargs"}
_HARMLESS_SETTINGS = {
    "attn_implementation", "document_length", "dtype", "padding_side", "query_expansion", "query_length", "torch_dtype",
    "truncation_side", "trust_remote_code", "unpad_inputs", "use_cache",
}  # fmt: skip
"""These change no vector of `encode` beyond rounding. Padding is masked, and no text is cut."""
_DEFAULT_SETTINGS = {"transformer_task": "feature-extraction", "module_output_name": "token_embeddings"}
"""Any other setting must be None, or have its value here."""


class _UnsupportedError(Exception):
    """The model has a module or a setting that fanshot cannot apply. The message names it."""


@dataclass(frozen=True)
class Layer:
    """A module that is applied to the pooled vector."""

    kind: str
    folder: str
    config: dict[str, Any]


@dataclass(frozen=True)
class SentenceFolder:
    """The steps from a text to its vector: a prompt or template, the transformer, the pooling, and further layers."""

    checkpoint: Checkpoint
    prompt: str
    """The default prompt, which goes before every text."""
    lower_case: bool
    message_format: str | None
    """`flat` or `structured`, if a text goes through the chat template as a user's message."""
    template_arguments: dict[str, Any]
    max_tokens: int | None
    """The folder's `max_seq_length`. If it is None, the tokenizer has the limit."""
    pooling_modes: tuple[str, ...]
    pools_prompt: bool
    """Whether the prompt's tokens are pooled together with the text's."""
    layers: tuple[Layer, ...]
    max_dimensions: int | None
    """The folder's `truncate_dim`, at which a vector is cut."""

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        """Read the checkpoint's files, or raise UsageError if they are damaged or ask for what fanshot lacks."""
        try:
            return cls._read(checkpoint)
        except _UnsupportedError as part:
            raise UsageError(f"{checkpoint.location} makes its embeddings with {part}, which fanshot lacks.") from None
        except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
            raise UsageError(f"Cannot read the modules of {checkpoint.location} ({describe(error)}).") from error

    @classmethod
    def _read(cls, checkpoint: Checkpoint) -> Self:
        model_type = _model_type(checkpoint)
        if model_type != _EMBEDDER_TYPE:
            raise _UnsupportedError(f"the model type {model_type}")

        pooling, layers = _read_modules(checkpoint)
        model_settings = _optional_json(checkpoint, _MODEL_SETTINGS_FILE)
        transformer_settings = _transformer_settings(checkpoint)
        return cls(
            checkpoint=checkpoint,
            prompt=_default_prompt(model_settings),
            lower_case=bool(transformer_settings.get("do_lower_case")),
            message_format=_message_format(transformer_settings),
            template_arguments=_template_arguments(transformer_settings),
            max_tokens=transformer_settings.get("model_max_length") or transformer_settings.get("max_seq_length"),
            pooling_modes=_pooling_modes(pooling),
            pools_prompt=pooling.get("include_prompt", True),
            layers=layers,
            max_dimensions=model_settings.get("truncate_dim"),
        )

    @property
    def identity(self) -> dict[str, str]:
        """A hash of the files that a folder's fingerprint leaves out. A hub repository's commit covers them."""
        if not self.checkpoint.is_folder:
            return {}

        root = Path(self.checkpoint.location)
        files = [root / MODULES_FILE, root / _MODEL_SETTINGS_FILE, *sorted(root.glob("sentence_*_config.json"))]
        _, *modules_after_transformer = json.loads((root / MODULES_FILE).read_bytes())
        for module in modules_after_transformer:
            files += [root / module["path"] / name for name in _FILES_OF_A_MODULE]
        return {"pooling": files_hash(files)}


def gives_embeddings(checkpoint: Checkpoint, architectures: list[str] | None) -> bool:
    """Return whether this is a sentence-transformers model, given the classes that its config.json names.

    Some embedding models name a language model's class there. So do rerankers, which are language models.
    """
    text_classes = ("CausalLM", "LMHeadModel", "Generation")
    if any(name.endswith(text_classes) for name in architectures or ()):
        return checkpoint.seems_to_have(MODULES_FILE) and _model_type(checkpoint) == _EMBEDDER_TYPE
    return checkpoint.has(MODULES_FILE)


def _model_type(checkpoint: Checkpoint) -> str:
    return str(_optional_json(checkpoint, _MODEL_SETTINGS_FILE).get("model_type", _EMBEDDER_TYPE))


def _optional_json(checkpoint: Checkpoint, file: str) -> dict[str, Any]:
    if checkpoint.has(file):
        return checkpoint.read_json(file)
    return {}


def _default_prompt(model_settings: dict[str, Any]) -> str:
    name = model_settings.get("default_prompt_name")
    if name is None:
        return ""
    prompts = {"query": "", "document": ""}  # sentence-transformers always has these two.
    prompts.update(model_settings.get("prompts") or {})
    return prompts[name] or ""


def _read_modules(checkpoint: Checkpoint) -> tuple[dict[str, Any], tuple[Layer, ...]]:
    """Return the pooling's settings, and the layers after it."""
    modules = json.loads(checkpoint.path(MODULES_FILE).read_bytes())
    for position, module in enumerate(modules):
        _check_module(module, position)
    if len(modules) < 2:
        raise _UnsupportedError("a transformer that has no Pooling module after it")

    transformer, pooling, *later_modules = modules
    if transformer["path"] not in ("", "."):
        raise _UnsupportedError(f"a transformer in the subfolder {transformer['path']}")

    layers = [_read_layer(checkpoint, module) for module in later_modules if _kind_of(module) != "Dropout"]
    return checkpoint.read_json(f"{pooling['path']}/config.json"), tuple(layers)


def _check_module(module: dict[str, Any], position: int) -> None:
    """Check that the modules are the library's own: a transformer, then a pooling, then layers."""
    allowed_kinds: tuple[str, ...] = _LAYER_KINDS
    if position == 0:
        allowed_kinds = ("Transformer",)
    elif position == 1:
        allowed_kinds = ("Pooling",)

    if not module["type"].startswith("sentence_transformers.") or _kind_of(module) not in allowed_kinds:
        raise _UnsupportedError(f"the module {module['type']}")


def _kind_of(module: dict[str, Any]) -> str:
    """Return the name of the module's class."""
    return str(module["type"].rpartition(".")[2])


def _read_layer(checkpoint: Checkpoint, module: dict[str, Any]) -> Layer:
    kind = _kind_of(module)
    file = f"{module['path']}/config.json"
    config = {}
    # Most Normalize modules have no file, which a cache cannot always tell while the hub is out of reach.
    if kind != "Normalize" or checkpoint.seems_to_have(file):
        config = checkpoint.read_json(file)

    for name in ("module_input_name", "module_output_name"):
        if config.get(name) not in (None, "sentence_embedding"):
            raise _UnsupportedError(f"a {kind} module whose {name} is {config[name]}")
    return Layer(kind, module["path"], config)


def _pooling_modes(pooling: dict[str, Any]) -> tuple[str, ...]:
    flagged_modes = [mode for flag, mode in _POOLING_MODES.items() if pooling.get(flag)]
    modes = pooling.get("pooling_mode") or flagged_modes or "mean"
    if isinstance(modes, str):
        modes = [modes]

    for mode in modes:
        if mode not in _POOLING_MODES.values():
            raise _UnsupportedError(f"the pooling mode {mode}")
    return tuple(modes)


def _transformer_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the Transformer module's settings, together with the arguments that it loads its parts with."""
    settings: dict[str, Any] = {}
    for family in _FAMILIES:
        settings = _optional_json(checkpoint, f"sentence_{family}_config.json")
        if settings:
            break

    for name in _LOADING_ARGUMENTS:
        settings |= settings.pop(name, None) or {}

    for name, value in settings.items():
        is_known = name in _APPLIED_SETTINGS or name in _HARMLESS_SETTINGS
        if not is_known and value != _DEFAULT_SETTINGS.get(name):
            raise _UnsupportedError(f"the setting {name}={value!r:.60}")
    return settings


def _message_format(settings: dict[str, Any]) -> str | None:
    """Return the format in which a text goes through the chat template, or None if it goes in as it is."""
    if "modality_config" not in settings:
        return None
    modalities = settings["modality_config"]
    modality = modalities.get("message") or modalities["text"]

    method = modality["method"]
    output = modality["method_output_name"]
    if method != "forward" or output != "last_hidden_state":
        raise _UnsupportedError(f"the output {output} of the model's {method}")

    if "message" not in modalities:
        return None
    message_format = modality.get("format", "auto")
    if message_format not in ("flat", "structured"):
        raise _UnsupportedError(f"messages in the format {message_format}")
    return str(message_format)


def _template_arguments(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments for the chat template. Any that would change how a text is tokenized is refused."""
    processing = settings.get("processing_kwargs") or {}
    arguments = dict(processing.get("chat_template") or {})
    arguments.pop("restore_suffix", None)  # It is for texts that are cut.

    tokenizer_settings = list(processing.get("text") or ())
    tokenizer_settings += processing.get("common") or ()
    tokenizer_settings += arguments.keys() & {"max_length", "padding", "truncation"}
    if tokenizer_settings:
        raise _UnsupportedError(f"the setting {tokenizer_settings[0]} in processing_kwargs")
    return arguments
