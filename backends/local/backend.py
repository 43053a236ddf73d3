"""The base class of `hf:` and `vllm:`: a model's identity, dtype and limits, all known before its weights load."""

import hashlib
import logging
from collections.abc import Container
from typing import Any

import torch
from transformers import AutoConfig, AutoTokenizer

from ...engine import Reply, Request, RequestError, UsageError
from ...engine.errors import unknown
from ...engine.parsing.reasoning import TAGS
from ...engine.request import EMBEDDINGS
from ...engine.sampling import SETTINGS
from .begun_json import begun_json
from .chat_template import ChatTemplate
from .checkpoint import Checkpoint, files_hash
from .earlier_calls import has_wrong_calls
from .generation_settings import GenerationSettings, token_ids
from .output import OutputReader
from .sentence_folder import MODULES, SentenceFolder, model_kind
from .sentence_tokenizer import SentenceTokenizer
from .sources import Sources
from .tokenizer import ChatTokenizer
from .tools import named_tool_is_missing, reply_schema, tool_choice

log = logging.getLogger(__name__)

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


_TEMPLATE_SETTINGS = ("tools", "tool_choice", "parallel_tool_calls", "reasoning_effort", "chat_template_kwargs")
"""Both backends apply these alike, through the chat template and a schema."""
_SCHEMA_BEFORE_REASONING = "A JSON Schema holds from a reply's first token, before any reasoning"


class LocalBackend:
    applied_settings: Container[str]
    """The other sampling settings that it applies. A request that sets any further one is refused."""

    def __init__(
        self, backend: str, sources: Sources, config: Any, dtype: str, thinking: bool, raw: bool, on_gpu: bool
    ) -> None:
        if dtype not in ("auto", *DTYPES):
            raise unknown("dtype", dtype, ["auto", *DTYPES])
        self.checkpoint, self.adapter, self.config = sources.weights, sources.adapter, config
        self.dtype = _default_dtype(self.config, on_gpu) if dtype == "auto" else dtype
        self.format_1_dtype = self.dtype if on_gpu else "float32"
        """The dtype that `auto` meant in run folders of format 1."""

        name, tokenizer, vocabulary = sources.pins["name"], sources.pins.get("tokenizer"), sources.vocabulary
        self.embedder = SentenceFolder.read(self.checkpoint) if _is_embedder(self.checkpoint, config) else None
        """What its files say, if the model gives embeddings and no text."""
        if self.embedder and self.adapter:
            raise UsageError(f"{name} gives embeddings, and takes no adapter; merge it into the model.")

        loaded = read_tokenizer(vocabulary)
        has_own_template = bool(loaded.chat_template)
        self.tokenizer: ChatTokenizer
        if self.embedder:
            self.tokenizer = SentenceTokenizer(loaded, self.embedder)
        else:
            if not has_own_template and config.get_text_config() is not config:
                loaded.chat_template = _processor_template(vocabulary)
            self.tokenizer = ChatTokenizer(loaded, thinking=thinking, raw=raw)
        if tokenizer and len(loaded) > self.config.get_text_config().vocab_size:
            log.warning(
                "The tokenizer %s has more tokens than %s, so it may not be one that suits it.", tokenizer, name
            )
        template = self.tokenizer.template
        if thinking and not (template and (template.arguments or _knows_reasoning(template))):
            raise UsageError(f"The chat template of {name} has no switch for thinking; leave --thinking out.")
        self._generation = GenerationSettings()
        if not self.embedder:  # An embedder has no such file, which the cache may not know while the hub is offline.
            self._generation = GenerationSettings.read(self.checkpoint, config)
        self.eos_ids = self._eos_ids()
        self._output = OutputReader(self.tokenizer, self.eos_ids)

        self.identity: dict[str, Any] = {"backend": backend, **sources.identity, "dtype": self.dtype}
        rendering: dict[str, Any] = {}
        if template:
            rendering = {"chat_template": hashlib.sha256(template.source.encode()).hexdigest(), **template.arguments}
        further_files = self.embedder.identity if self.embedder else _named_templates(vocabulary)
        self.identity |= rendering | further_files
        if raw:
            self.identity["raw"] = True
        self._has_processors_template = bool(template) and not has_own_template
        self._unknown_to_format_2 = further_files | rendering if self._has_processors_template else further_files
        self.pins: dict[str, Any] = {**sources.pins, "dtype": self.dtype}

    @property
    def format_2_identity(self) -> dict[str, Any]:
        """Run folders up to format 2 know nothing of a model's modules, further templates or processor's template."""
        return {name: value for name, value in self.identity.items() if name not in self._unknown_to_format_2}

    @property
    def reasons(self) -> bool:
        return self.tokenizer.reasons

    def vet(self, request: Request) -> None:
        """Raise RequestError for a request that this model cannot serve."""
        backend = self.identity["backend"]
        if (request.endpoint == EMBEDDINGS) != bool(self.embedder):
            raise RequestError(
                "The model gives only embeddings."
                if self.embedder
                else "The model writes text, and gives no embeddings."
            )
        self._generation.vet(request)
        for name in SETTINGS.keys() & request.settings.keys():
            if name not in self.applied_settings and name not in _TEMPLATE_SETTINGS:
                raise RequestError(f"{backend}: cannot apply the setting {name}; leave it out, or use another backend.")
        if any('"images"' in message.extras_json and "images" in message.extras for message in request.messages):
            raise RequestError(f"{backend}: runs models on text alone; images need a hosted model.")
        if max(map(int, request.json_setting("logit_bias") or [0])) >= self.config.get_text_config().vocab_size:
            raise RequestError("logit_bias names a token that the model lacks.")
        if request.tools or any(message.extras_json for message in request.messages):
            self._vet_tools(request)
        if (request.chat_template_kwargs or request.reasoning_effort) and reply_schema(request):
            template = self.tokenizer.for_request(request).template
            if template and (template.opens_reasoning or template.is_told_to_think):
                raise RequestError(f"{_SCHEMA_BEFORE_REASONING}; leave out the setting that turns reasoning on.")

    def _vet_tools(self, request: Request) -> None:
        if request.custom_tool:
            raise RequestError(f"A local model takes only functions, and {request.custom_tool} is a custom tool.")
        if named_tool_is_missing(request):
            raise RequestError("tool_choice names a function that is not among the tools.")
        if tool_choice(request) == "auto" and not self.tokenizer.writes_known_calls:
            raise RequestError(
                "The model's chat template has no form of tool calls that fanshot reads; "
                "set tool_choice to required or to a function, or use another model."
            )
        schema = reply_schema(request)
        if schema and schema != request.json_schema:
            if begun_json(request):
                raise RequestError("The last message begins a JSON answer, so no tool can be called; leave one out.")
            try:
                self.vet_schema(schema)
            except UsageError as error:
                raise RequestError(f"The tool call cannot be forced. {error}") from None

    def wrong_in_format_2(self, request: Request, reply: Reply) -> bool:
        """Whether that format missed the chat template, or got the reply's start, end or calls wrong.

        The tokenizer judges the rest.
        """
        missed_the_template = self._has_processors_template and not request.endpoint
        missed_the_start = not reply.text.startswith(begun_json(request))
        missed_the_end = not request.choices and any(stop in reply.text for stop in self._generation.stop_strings)
        return missed_the_template or missed_the_start or missed_the_end or has_wrong_calls(request, reply)

    def vet_schema(self, schema: str) -> None:
        if self.reasons:
            remedy = "leave --thinking out, or use a model that can answer at once"
            raise UsageError(f"{_SCHEMA_BEFORE_REASONING}; {remedy}.")

    def _weights_bytes(self) -> int | None:
        """In memory, where weights that are not quantized have this backend's dtype."""
        stored, saved_dtype = self.checkpoint.weights_bytes(), self.config.dtype or self.config.get_text_config().dtype
        if stored is None or quantization_of(self.config) or not isinstance(saved_dtype, torch.dtype):
            return stored
        return stored * DTYPES[self.dtype].itemsize // saved_dtype.itemsize

    def _eos_ids(self) -> frozenset[int]:
        """All end tokens. Models list them in up to three places, and chat models often list several."""
        configured = getattr(self.config.get_text_config(), "eos_token_id", None)
        return token_ids(self.tokenizer.eos_id) | token_ids(configured) | self._generation.end_tokens

    def _context_limit(self, max_model_len: int | None) -> int | None:
        """The longest context that the model allows, or a shorter one that the user asked for."""
        native = longest_text(self.config, self.tokenizer)
        if native and max_model_len and max_model_len > native:
            raise UsageError(f"--max-model-len {max_model_len} is above this model's context of {native}; lower it.")
        return max_model_len or native


def _is_embedder(checkpoint: Checkpoint, config: Any) -> bool:
    """Some embedding models name a language model's class in their configuration. So do rerankers, which are one."""
    writes_text = any(name.endswith(("CausalLM", "LMHeadModel", "Generation")) for name in config.architectures or ())
    if writes_text:
        return checkpoint.seems_to_have(MODULES) and model_kind(checkpoint) == "SentenceTransformer"
    return checkpoint.has(MODULES)


def _named_templates(checkpoint: Checkpoint) -> dict[str, str]:
    """A hash of a folder's further chat templates, which its fingerprint leaves out."""
    if checkpoint.commit:
        return {}
    files = sorted(checkpoint.path("additional_chat_templates").glob("*.jinja"))
    return {"named_templates": files_hash(files)} if files else {}


def _processor_template(checkpoint: Checkpoint) -> str | None:
    """Some multimodal models have their chat template in a file that only transformers' processors read."""
    if not checkpoint.seems_to_have("chat_template.json"):
        return None
    return checkpoint.read_json("chat_template.json").get("chat_template")


def read_tokenizer(checkpoint: Checkpoint) -> Any:
    tokenizer = checkpoint.read("tokenizer", AutoTokenizer.from_pretrained, trust_remote_code=False)
    if not tokenizer.encode("a", add_special_tokens=False):  # transformers makes one up where it finds no files.
        raise UsageError(f"{checkpoint.location} has no tokenizer; name one with --tokenizer.")
    return tokenizer


def longest_text(config: Any, tokenizer: ChatTokenizer) -> int | None:
    """The model's context, or the lower limit that a sentence-transformers folder sets."""
    limits = [longest_context(config)]
    if isinstance(tokenizer, SentenceTokenizer):
        limits.append(tokenizer.most_tokens)
    return min((limit for limit in limits if limit and limit > 0), default=None)


def longest_context(config: Any) -> int | None:
    text = config.get_text_config()
    names = ("max_position_embeddings", "max_seq_len", "seq_length", "max_sequence_length", "model_max_length")
    native: int | None = next(filter(None, (getattr(text, name, None) for name in names)), None)
    rope = getattr(text, "rope_parameters", None) or {}
    if native and rope.get("rope_type", rope.get("type")) == "yarn" and rope.get("factor"):
        return max(native, int(rope["factor"] * rope.get("original_max_position_embeddings", native)))
    return native


def read_config(checkpoint: Checkpoint) -> Any:
    return checkpoint.read("configuration", AutoConfig.from_pretrained, trust_remote_code=False)


def quantization_of(config: Any) -> dict[str, Any] | None:
    """How the checkpoint's weights are quantized, if they are."""
    return getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(), "quantization_config", None
    )


def _knows_reasoning(template: ChatTemplate) -> bool:
    """Whether the template has reasoning tags. Such a model may reason with no switch, and `thinking` gives it room."""
    return template.opens_reasoning or any(tag in template.source for tag in TAGS.values())


def cpu_has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 natively. Others widen it to float32, which saves memory but no time."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def _default_dtype(config: Any, on_gpu: bool) -> str:
    """The dtype that `auto` picks."""
    if not on_gpu:
        saved = config.dtype or config.get_text_config().dtype
        return "bfloat16" if saved == torch.bfloat16 and cpu_has_bfloat16() else "float32"
    old_gpu = torch.cuda.get_device_capability() < (8, 0)
    return "float16" if old_gpu or config.dtype == torch.float16 else "bfloat16"
