"""A sentence-transformers model in torch: the transformer, the pooling of its tokens' states, and the later layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoModelForTextEncoding

from ...engine import UsageError
from ...engine.errors import describe
from .checkpoint import Checkpoint
from .sentence_folder import Layer
from .sentence_tokenizer import SentenceTokenizer

_ENCODER_DECODER_TYPES = ("t5", "mt5", "umt5")
"""Of these models, only the encoder is loaded."""


class SentenceModel:
    """Gives the vectors that sentence-transformers' `encode` gives."""

    def __init__(self, tokenizer: SentenceTokenizer, dtype: torch.dtype, device: torch.device) -> None:
        """Load the model of the tokenizer's folder, and check that it can embed a text."""
        self._folder = tokenizer.folder
        self._unpooled_tokens = tokenizer.unpooled_tokens
        checkpoint = self._folder.checkpoint
        self.transformer = _load_transformer(checkpoint, dtype).to(device)
        try:
            self._layers = [_load_layer(checkpoint, layer, device) for layer in self._folder.layers]
            self.embed([tokenizer.text_tokens("a")])
        except Exception as error:
            raise UsageError(f"Cannot embed a text with {checkpoint.location} ({describe(error)}).") from error

    @torch.inference_mode()
    def embed(self, texts: Sequence[list[int]]) -> list[list[float]]:
        """Return the vector of each text, given its tokens."""
        rows = [torch.tensor(tokens, device=self.transformer.device) for tokens in texts]
        input_ids = pad_sequence(rows, batch_first=True)  # Padding goes on the right, where it shifts no position.
        attention_mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        output = self.transformer(input_ids=input_ids, attention_mask=attention_mask)

        pooled = []
        for tokens, padded_states in zip(texts, output.last_hidden_state, strict=True):
            states = padded_states[self._unpooled_tokens : len(tokens)].float()  # (tokens, hidden)
            by_mode = [_pool(states, mode, self._unpooled_tokens) for mode in self._folder.pooling_modes]
            pooled.append(torch.cat(by_mode))

        vectors = torch.stack(pooled)
        for layer in self._layers:
            vectors = layer(vectors)
        return list(vectors[:, : self._folder.max_dimensions].tolist())


def _pool(states: Tensor, mode: str, first_position: int) -> Tensor:
    """Return one vector for the states of a text's tokens, the first of which is at `first_position`."""
    token_count = len(states)
    if token_count == 0:
        raise ValueError("the text has no tokens beyond the model's prompt")

    if mode == "cls":
        return states[0]
    if mode == "lasttoken":
        return states[-1]
    if mode == "max":
        return states.amax(dim=0)
    if mode == "mean":
        return states.mean(dim=0)
    if mode == "mean_sqrt_len_tokens":
        return states.sum(dim=0).div(token_count**0.5)

    # The mode is `weightedmean`, in which a token's weight is its position, counted from 1.
    weights = torch.arange(token_count, device=states.device) + first_position + 1.0
    return weights @ states / weights.sum()


def _load_transformer(checkpoint: Checkpoint, dtype: torch.dtype) -> Any:
    model_class: Any = AutoModel
    if checkpoint.read_json("config.json").get("model_type") in _ENCODER_DECODER_TYPES:
        model_class = AutoModelForTextEncoding
    model, loading_info = checkpoint.read(
        "weights", model_class.from_pretrained, dtype=dtype, trust_remote_code=False, output_loading_info=True
    )

    # transformers fills missing weights at random. BERT's pooler is not used.
    missing = sorted(name for name in loading_info["missing_keys"] if not name.startswith("pooler."))
    if missing:
        raise UsageError(f"The weights of {checkpoint.location} lack {missing[0]}; name a complete model.")

    model.config.use_cache = False
    return model


class _Dense(nn.Module):
    """sentence-transformers' Dense module. Its members have the names that their weights are saved under."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        in_features = config["in_features"]
        out_features = config["out_features"]
        self.linear = nn.Linear(in_features, out_features, bias=config.get("bias", True))
        self.activation_function = _activation(config.get("activation_function", "torch.nn.Tanh"))

        self.residual: nn.Module | None = None
        if config.get("use_residual") and in_features == out_features:
            self.residual = nn.Identity()
        elif config.get("use_residual"):
            self.residual = nn.Linear(in_features, out_features, bias=False)

    def forward(self, vectors: Tensor) -> Any:
        output = self.activation_function(self.linear(vectors))
        if self.residual is not None:
            output = output + self.residual(vectors)
        return output


class _LayerNorm(nn.Module):
    """sentence-transformers' LayerNorm module."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config["dimension"])

    def forward(self, vectors: Tensor) -> Any:
        return self.norm(vectors)


_LAYERS_WITH_WEIGHTS = {"Dense": _Dense, "LayerNorm": _LayerNorm}


def _activation(path: str) -> nn.Module:
    """Return the activation of this name. It must be one of torch's own, so that a model cannot name code to run."""
    module_class = getattr(nn, path.rpartition(".")[2], None)
    if not (path.startswith("torch.nn.") and isinstance(module_class, type) and issubclass(module_class, nn.Module)):
        raise ValueError(f"its activation function {path} is not one of torch.nn")
    return module_class()


def _load_layer(checkpoint: Checkpoint, layer: Layer, device: torch.device) -> Callable[[Tensor], Tensor]:
    if layer.kind == "Normalize":
        return partial(nn.functional.normalize, dim=-1)
    module: nn.Module = _LAYERS_WITH_WEIGHTS[layer.kind](layer.config)

    safetensors_file = f"{layer.folder}/model.safetensors"
    if checkpoint.seems_to_have(safetensors_file):
        weights = load_file(checkpoint.path(safetensors_file))
    else:
        weights = torch.load(checkpoint.path(f"{layer.folder}/pytorch_model.bin"), "cpu", weights_only=True)
    module.load_state_dict(weights)
    return module.to(device).eval()
