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
from .sentence_folder import Layer, SentenceFolder
from .sentence_tokenizer import SentenceTokenizer

_ENCODER_ALONE = ("t5", "mt5", "umt5")


class SentenceModel:
    def __init__(
        self, folder: SentenceFolder, tokenizer: SentenceTokenizer, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._folder = folder
        self._unpooled_tokens = tokenizer.unpooled_tokens
        self._transformer = _load_transformer(folder.checkpoint, dtype).to(device)
        try:
            self._layers = [_load_layer(folder.checkpoint, layer, device) for layer in folder.layers]
            self.embed([tokenizer.text_tokens("a")])
        except Exception as error:
            raise UsageError(f"Cannot embed a text with {folder.checkpoint.location} ({describe(error)}).") from error

    @torch.inference_mode()
    def embed(self, texts: Sequence[list[int]]) -> list[list[float]]:
        """The vector of each text's tokens. Padding goes on the right, where it shifts no position."""
        rows = [torch.tensor(tokens, device=self._transformer.device) for tokens in texts]
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        output = self._transformer(input_ids=pad_sequence(rows, batch_first=True), attention_mask=mask)
        pooled = []
        for tokens, states in zip(texts, output.last_hidden_state, strict=True):
            own = states[self._unpooled_tokens : len(tokens)].float()  # (tokens, hidden)
            pooled.append(torch.cat([_pool(own, mode, self._unpooled_tokens) for mode in self._folder.pooling_modes]))
        vectors = torch.stack(pooled)
        for layer in self._layers:
            vectors = layer(vectors)
        return list(vectors[:, : self._folder.most_dimensions].tolist())


def _pool(states: Tensor, mode: str, first_position: int) -> Tensor:
    if not len(states):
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
        return states.sum(dim=0).div(len(states) ** 0.5)
    weights = torch.arange(len(states), device=states.device) + first_position + 1.0
    return weights @ states / weights.sum()


def _load_transformer(checkpoint: Checkpoint, dtype: torch.dtype) -> Any:
    auto: Any = AutoModel
    if checkpoint.read_json("config.json").get("model_type") in _ENCODER_ALONE:
        auto = AutoModelForTextEncoding
    model, report = checkpoint.read(
        "weights", auto.from_pretrained, dtype=dtype, trust_remote_code=False, output_loading_info=True
    )
    # transformers fills missing weights at random. BERT's pooler is not used.
    missing = sorted(name for name in report["missing_keys"] if not name.startswith("pooler."))
    if missing:
        raise UsageError(f"The weights of {checkpoint.location} lack {missing[0]}; name a complete model.")
    model.config.use_cache = False
    return model


class _Dense(nn.Module):
    """Its members have the names that their weights are saved under."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        sizes = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*sizes, bias=config.get("bias", True))
        self.activation_function = _activation(config.get("activation_function", "torch.nn.Tanh"))
        self.residual: nn.Module | None = None
        if config.get("use_residual") and sizes[0] == sizes[1]:
            self.residual = nn.Identity()
        elif config.get("use_residual"):
            self.residual = nn.Linear(*sizes, bias=False)

    def forward(self, vectors: Tensor) -> Any:
        output = self.activation_function(self.linear(vectors))
        if self.residual is not None:
            output = output + self.residual(vectors)
        return output


class _LayerNorm(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config["dimension"])

    def forward(self, vectors: Tensor) -> Any:
        return self.norm(vectors)


def _activation(path: str) -> nn.Module:
    """Only one of torch's own modules, so that a model's files cannot name code to run."""
    kind = getattr(nn, path.rpartition(".")[2], None)
    if not (path.startswith("torch.nn.") and isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise ValueError(f"its activation function {path} is not one of torch.nn")
    return kind()


def _load_layer(checkpoint: Checkpoint, layer: Layer, device: torch.device) -> Callable[[Tensor], Tensor]:
    if layer.kind == "Normalize":
        return partial(nn.functional.normalize, dim=-1)
    module: nn.Module = {"Dense": _Dense, "LayerNorm": _LayerNorm}[layer.kind](layer.config)
    safe_file = f"{layer.folder}/model.safetensors"
    if checkpoint.seems_to_have(safe_file):
        weights = load_file(checkpoint.path(safe_file))
    else:
        weights = torch.load(checkpoint.path(f"{layer.folder}/pytorch_model.bin"), "cpu", weights_only=True)
    module.load_state_dict(weights)
    return module.to(device).eval()
