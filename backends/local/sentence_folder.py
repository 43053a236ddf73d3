"""What the files of a sentence-transformers model say about how a text becomes a vector.

Whatever they ask for is either in `SentenceFolder` or refused by name. Reading them needs no torch.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from ...engine import UsageError
from ...engine.errors import describe
from .checkpoint import Checkpoint, files_hash

MODULES = "modules.json"
_MODEL_SETTINGS = "config_sentence_transformers.json"
_MODULE_FILES = ("config.json", "model.safetensors", "pytorch_model.bin")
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
_LAYERS = ("Dense", "LayerNorm", "Normalize", "Dropout")
_LOADING_ARGUMENTS = (
    "model_args",
    "model_kwargs",
    "tokenizer_args",
    "processor_kwargs",
    "config_args",
    "config_kwargs",
)
_READ_SETTINGS = {"max_seq_length", "model_max_length", "do_lower_case", "modality_config", "processing_kwargs"}
_HARMLESS_SETTINGS = {
    "attn_implementation", "document_length", "dtype", "padding_side", "query_expansion", "query_length", "torch_dtype",
    "truncation_side", "trust_remote_code", "unpad_inputs", "use_cache",
}  # fmt: skip
"""These change no vector of `encode` beyond rounding. Padding is masked, and no text is cut."""
_USUAL_SETTINGS = {"transformer_task": "feature-extraction", "module_output_name": "token_embeddings"}


class Layer(NamedTuple):
    """A module that is applied to the pooled vector."""

    kind: str
    folder: str
    config: dict[str, Any]


@dataclass(frozen=True)
class SentenceFolder:
    checkpoint: Checkpoint
    prompt: str
    """The default prompt, which goes before every text."""
    lower_case: bool
    message_format: str | None
    """`flat` or `structured`, if a text goes through the chat template as a user's message."""
    template_arguments: dict[str, Any]
    most_tokens: int | None
    """`max_seq_length`. If it is None, the tokenizer has the limit."""
    pooling_modes: tuple[str, ...]
    pools_prompt: bool
    layers: tuple[Layer, ...]
    most_dimensions: int | None
    """`truncate_dim`."""

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        try:
            return cls._read(checkpoint)
        except NotImplementedError as part:
            raise UsageError(f"{checkpoint.location} makes its embeddings with {part}, which fanshot lacks.") from None
        except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
            raise UsageError(f"Cannot read the modules of {checkpoint.location} ({describe(error)}).") from error

    @classmethod
    def _read(cls, checkpoint: Checkpoint) -> Self:
        """Raises NotImplementedError with the name of a module or setting that cannot be honoured."""
        kind = model_kind(checkpoint)
        if kind != "SentenceTransformer":
            raise NotImplementedError(f"the model type {kind}")
        pooling, layers = _read_modules(checkpoint)
        model = _optional_json(checkpoint, _MODEL_SETTINGS)
        transformer = _transformer_settings(checkpoint)
        prompt_name = model.get("default_prompt_name")
        prompts = {None: "", "query": "", "document": "", **(model.get("prompts") or {})}
        return cls(
            checkpoint=checkpoint,
            prompt=prompts[prompt_name] or "",
            lower_case=bool(transformer.get("do_lower_case")),
            message_format=_message_format(transformer),
            template_arguments=_template_arguments(transformer),
            most_tokens=transformer.get("model_max_length") or transformer.get("max_seq_length"),
            pooling_modes=_pooling_modes(pooling),
            pools_prompt=pooling.get("include_prompt", True),
            layers=layers,
            most_dimensions=model.get("truncate_dim"),
        )

    @property
    def identity(self) -> dict[str, str]:
        """A hash of the files that a folder's fingerprint leaves out. A hub repository's commit covers them."""
        if self.checkpoint.commit:
            return {}
        root = Path(self.checkpoint.location)
        files = [root / MODULES, root / _MODEL_SETTINGS, *sorted(root.glob("sentence_*_config.json"))]
        for module in json.loads((root / MODULES).read_bytes())[1:]:
            files += [root / module["path"] / name for name in _MODULE_FILES]
        return {"pooling": files_hash(files)}

    def does_more_than_pool(self, text: str) -> bool:
        """Whether this text is changed on its way in, or its vector on the way out. Format 2 did neither."""
        is_lowered = self.lower_case and text != text.lower()
        return bool(self.prompt or self.message_format or is_lowered or self.most_dimensions)


def model_kind(checkpoint: Checkpoint) -> str:
    """sentence-transformers saves rerankers and sparse encoders in the same layout, under other names."""
    return str(_optional_json(checkpoint, _MODEL_SETTINGS).get("model_type", "SentenceTransformer"))


def _optional_json(checkpoint: Checkpoint, file: str) -> dict[str, Any]:
    if checkpoint.has(file):
        return checkpoint.read_json(file)
    return {}


def _read_modules(checkpoint: Checkpoint) -> tuple[dict[str, Any], tuple[Layer, ...]]:
    """The pooling's settings, and the layers after it."""
    modules = json.loads(checkpoint.path(MODULES).read_bytes())
    expected = [("Transformer",), ("Pooling",), *[_LAYERS] * len(modules)]
    found = []
    for module, kinds in zip(modules, expected, strict=False):
        kind = module["type"].rpartition(".")[2]
        if not module["type"].startswith("sentence_transformers.") or kind not in kinds:
            raise NotImplementedError(f"the module {module['type']}")
        found.append((kind, module["path"]))
    if len(found) < 2:
        raise NotImplementedError("a transformer that has no Pooling module after it")
    (_, transformer_folder), (_, pooling_folder), *later = found
    if transformer_folder not in ("", "."):
        raise NotImplementedError(f"a transformer in the subfolder {transformer_folder}")
    layers = [_read_layer(checkpoint, kind, folder) for kind, folder in later if kind != "Dropout"]
    return checkpoint.read_json(f"{pooling_folder}/config.json"), tuple(layers)


def _read_layer(checkpoint: Checkpoint, kind: str, folder: str) -> Layer:
    file = f"{folder}/config.json"
    config = {}
    # Most Normalize modules have no file, which a cache cannot always tell while the hub is out of reach.
    if kind != "Normalize" or checkpoint.seems_to_have(file):
        config = checkpoint.read_json(file)
    for name in ("module_input_name", "module_output_name"):
        if config.get(name) not in (None, "sentence_embedding"):
            raise NotImplementedError(f"a {kind} module whose {name} is {config[name]}")
    return Layer(kind, folder, config)


def _pooling_modes(config: dict[str, Any]) -> tuple[str, ...]:
    flagged = [mode for flag, mode in _POOLING_MODES.items() if config.get(flag)]
    modes = config.get("pooling_mode") or flagged or "mean"
    if isinstance(modes, str):
        modes = [modes]
    for mode in modes:
        if mode not in _POOLING_MODES.values():
            raise NotImplementedError(f"the pooling mode {mode}")
    return tuple(modes)


def _transformer_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """The Transformer module's settings, together with the arguments that it loads its parts with."""
    settings: dict[str, Any] = {}
    for family in _FAMILIES:
        settings = _optional_json(checkpoint, f"sentence_{family}_config.json")
        if settings:
            break
    for name in _LOADING_ARGUMENTS:
        settings |= settings.pop(name, None) or {}
    for name, value in settings.items():
        if name not in _READ_SETTINGS | _HARMLESS_SETTINGS and value != _USUAL_SETTINGS.get(name):
            raise NotImplementedError(f"the setting {name}={value!r:.60}")
    return settings


def _message_format(settings: dict[str, Any]) -> str | None:
    if "modality_config" not in settings:
        return None
    modalities = settings["modality_config"]
    route = modalities.get("message") or modalities["text"]
    if (route["method"], route["method_output_name"]) != ("forward", "last_hidden_state"):
        raise NotImplementedError(f"the output {route['method_output_name']} of the model's {route['method']}")
    if "message" not in modalities:
        return None
    if route.get("format") not in ("flat", "structured"):
        raise NotImplementedError(f"messages in the format {route.get('format', 'auto')}")
    return str(route["format"])


def _template_arguments(settings: dict[str, Any]) -> dict[str, Any]:
    processing = settings.get("processing_kwargs") or {}
    arguments = dict(processing.get("chat_template") or {})
    arguments.pop("restore_suffix", None)  # It is for texts that are cut.
    tokenizing = [*(processing.get("text") or ()), *(processing.get("common") or ())]
    tokenizing += arguments.keys() & {"max_length", "padding", "truncation"}
    if tokenizing:
        raise NotImplementedError(f"the setting {tokenizing[0]} in processing_kwargs")
    return arguments
