"""The base class of `hf:` and `vllm:`: a model's identity, dtype and limits, all known before its weights load."""

import hashlib
import logging
import math
from collections.abc import Container, Sequence
from datetime import date
from functools import cached_property
from typing import Any, ClassVar

import torch
from pydantic_core import to_json

from ...engine import Message, Reply, Request, RequestError, UsageError
from ...engine.backend import Backend, Call, Tokenizer
from ...engine.errors import FailedError, unknown
from ...engine.request import EMBEDDINGS, TOKENS
from ...engine.sampling import SETTINGS
from .checkpoint import Checkpoint, files_hash
from .generation_settings import GenerationSettings, token_ids
from .grammar import begun_json
from .model_config import DTYPES, default_dtype, longest_context, quantization_of, read_config, saved_dtype
from .options import LocalOptions
from .output import OutputReader
from .sentence_folder import SentenceFolder, gives_embeddings
from .sentence_tokenizer import SentenceTokenizer
from .sources import Sources
from .token_prompts import TokenIdReader
from .tokenizer import ChatTokenizer, read_tokenizer
from .tools import reply_schema, tool_choice

log = logging.getLogger(__name__)

_TEMPLATE_SETTINGS = ("tools", "tool_choice", "parallel_tool_calls", "reasoning_effort", "chat_template_kwargs")
"""Both backends apply these settings alike, through the chat template and a schema."""
_SCHEMA_BEFORE_REASONING = "A JSON Schema holds from a reply's first token, before any reasoning"


class LocalBackend(Backend):
    """A model whose weights run on this machine. Making one reads its configuration and tokenizer, but no weights."""

    holds_weights = True
    identity: dict[str, Any]
    pins: dict[str, Any]
    tokenizer: ChatTokenizer
    backend_name: ClassVar[str]
    """`hf` or `vllm`."""
    applied_settings: Container[str]
    """The sampling settings that the subclass applies. A request that sets any further one is refused."""

    def __init__(self, name: str, options: LocalOptions, *, on_gpu: bool) -> None:
        """Find the model's files, and read all that its requests' keys and prompts depend on.

        Args:
            name: The folder or hub name of a model, or of a LoRA adapter.
            options: The user's options.
            on_gpu: Whether the model will run on a GPU, which decides the default dtype.

        Raises:
            UsageError: The model cannot be found or read, or an option does not suit it.
        """
        self.on_gpu = on_gpu
        self.sources = Sources.find(name, options)
        self.checkpoint = self.sources.weights
        self.adapter = self.sources.adapter
        self.config = self._read_config()
        self.dtype = _choose_dtype(options.dtype, self.config, on_gpu)

        self.sentence_folder = self._read_sentence_folder()
        """How a text becomes a vector, if the model gives embeddings and no text."""
        self.uses_processor_template = False
        """Whether the chat template comes from the file of a multimodal model's processor."""
        self.tokenizer = self._load_tokenizer(options)
        self.context_limit = self._choose_context_limit(options.max_model_len)

        self.generation = GenerationSettings()
        if not self.sentence_folder:  # An embedder has no such file, which an offline cache may not know.
            self.generation = GenerationSettings.read(self.checkpoint, self.config)
        self.eos_ids = self._find_eos_ids()
        self._output = OutputReader(self.tokenizer, self.eos_ids)

        self.pins = {**self.sources.pins, "dtype": self.dtype}
        self.identity = {"backend": self.backend_name, **self.sources.identity, "dtype": self.dtype}
        self.identity |= self.template_identity() | self.further_files_identity()
        if options.raw:
            self.identity["raw"] = True

    @cached_property
    def reasons(self) -> bool:  # type: ignore[override]
        return self.tokenizer.reasons

    @cached_property
    def vocabulary_size(self) -> int:
        """How many tokens the model has an embedding for."""
        return int(self.config.get_text_config().vocab_size)

    def template_identity(self) -> dict[str, Any]:
        """Return the part of the identity that covers the chat template and its switch for reasoning."""
        template = self.tokenizer.template
        if template is None:
            return {}
        return {"chat_template": hashlib.sha256(template.source.encode()).hexdigest(), **template.variables}

    def further_files_identity(self) -> dict[str, str]:
        """Return a hash of the files that a folder's fingerprint leaves out. A hub repository's commit covers them."""
        if self.sentence_folder:
            return self.sentence_folder.identity
        if not self.sources.tokenizer.is_folder:
            return {}

        named_templates = sorted(self.sources.tokenizer.path("additional_chat_templates").glob("*.jinja"))
        if not named_templates:
            return {}
        return {"named_templates": files_hash(named_templates)}

    def tokenizer_for(self, request: Request, day: date | None) -> Tokenizer:
        if request.endpoint == TOKENS:
            return TokenIdReader(self.tokenizer, self.vocabulary_size)
        return self.tokenizer.on_day(day).for_request(request)

    def tokenize_together(self, conversations: Sequence[Sequence[Message]], day: date | None) -> list[list[int]]:
        return self.tokenizer.on_day(day).prompts_tokens(conversations)

    def vet(self, request: Request) -> None:
        """Raise RequestError for a request that this model cannot serve."""
        asks_for_embedding = request.endpoint == EMBEDDINGS
        if self.sentence_folder and not asks_for_embedding:
            raise RequestError("The model gives only embeddings.")
        if asks_for_embedding and not self.sentence_folder:
            raise RequestError("The model writes text, and gives no embeddings.")

        if request.endpoint == TOKENS and request.settings.keys() & _TEMPLATE_SETTINGS:
            raise RequestError("Token ids have no chat template to take tools or other variables.")

        self.generation.check_request(request)
        self._check_settings(request)

        messages_with_extras = [message for message in request.messages if message.extras_json]
        for message in messages_with_extras:
            if '"images"' in message.extras_json and "images" in message.extras:  # The first test saves parsing.
                raise RequestError(f"{self.backend_name}: runs models on text alone; images need a hosted model.")
        if request.tools or messages_with_extras:
            self._check_tools(request)

        may_turn_reasoning_on = request.chat_template_kwargs or request.reasoning_effort
        if may_turn_reasoning_on and reply_schema(request):
            template = self.tokenizer.for_request(request).template
            if template and (template.opens_reasoning or template.is_told_to_think):
                raise RequestError(f"{_SCHEMA_BEFORE_REASONING}; leave out the setting that turns reasoning on.")

    def vet_schema(self, schema: str) -> None:
        """Raise UsageError if the model's replies cannot be held to this JSON Schema."""
        if self.reasons:
            remedy = "leave --thinking out, or use a model that can answer at once"
            raise UsageError(f"{_SCHEMA_BEFORE_REASONING}; {remedy}.")

    def _check_settings(self, request: Request) -> None:
        for name in SETTINGS.keys() & request.settings.keys():
            if name not in self.applied_settings and name not in _TEMPLATE_SETTINGS:
                raise RequestError(
                    f"{self.backend_name}: cannot apply the setting {name}; leave it out, or use another backend."
                )

        for token in request.json_setting("logit_bias") or ():
            if int(token) >= self.vocabulary_size:
                raise RequestError("logit_bias names a token that the model lacks.")

    def _check_tools(self, request: Request) -> None:
        if request.custom_tool:
            raise RequestError(f"A local model takes only functions, and {request.custom_tool} is a custom tool.")
        if tool_choice(request) == "auto" and not self.tokenizer.writes_known_calls:
            raise RequestError(
                "The model's chat template has no form of tool calls that fanshot reads; "
                "set tool_choice to required or to a function, or use another model."
            )

        schema = reply_schema(request)
        if not schema or schema == request.json_schema:
            return
        if begun_json(request):
            raise RequestError("The last message begins a JSON answer, so no tool can be called; leave one out.")
        try:
            self.vet_schema(schema)
        except UsageError as error:
            raise RequestError(f"The tool call cannot be forced. {error}") from None

    def _read_config(self) -> Any:
        return read_config(self.checkpoint)

    def _read_sentence_folder(self) -> SentenceFolder | None:
        if not gives_embeddings(self.checkpoint, self.config.architectures):
            return None
        folder = SentenceFolder.read(self.checkpoint)
        if self.adapter:
            name = self.sources.pins["name"]
            raise UsageError(f"{name} gives embeddings, and takes no adapter; merge it into the model.")
        return folder

    def _load_tokenizer(self, options: LocalOptions) -> ChatTokenizer:
        name = self.sources.pins["name"]
        tokenizer: ChatTokenizer
        if self.sentence_folder:
            tokenizer = SentenceTokenizer(read_tokenizer(self.sources.tokenizer), self.sentence_folder)
        else:
            tokenizer = self._load_chat_tokenizer(options)

        if self.sources.has_other_tokenizer and len(tokenizer.native) > self.vocabulary_size:
            message = "The tokenizer %s has more tokens than %s, so it may not be one that suits it."
            log.warning(message, self.sources.tokenizer.location, name)
        if options.thinking and not (tokenizer.template and tokenizer.template.knows_reasoning):
            raise UsageError(f"The chat template of {name} has no switch for thinking; leave --thinking out.")
        return tokenizer

    def _load_chat_tokenizer(self, options: LocalOptions) -> ChatTokenizer:
        native = read_tokenizer(self.sources.tokenizer)
        is_multimodal = self.config.get_text_config() is not self.config
        if is_multimodal and not native.chat_template:
            native.chat_template = _processor_template(self.sources.tokenizer)
            self.uses_processor_template = bool(native.chat_template) and not options.raw
        return ChatTokenizer(native, thinking=options.thinking, raw=options.raw)

    def _choose_context_limit(self, max_model_len: int | None) -> int | None:
        """Return the longest context that the model allows, or a shorter one that the user asked for."""
        if isinstance(self.tokenizer, SentenceTokenizer):
            longest = self.tokenizer.max_text_tokens(self.config)
        else:
            longest = longest_context(self.config)
        if longest and longest < 0:  # Some models write that for no limit.
            longest = None

        if longest and max_model_len and max_model_len > longest:
            raise UsageError(f"--max-model-len {max_model_len} is above this model's context of {longest}; lower it.")
        return max_model_len or longest

    def _find_eos_ids(self) -> frozenset[int]:
        """Return all end tokens. Models list them in up to three places, and chat models often list several."""
        configured = getattr(self.config.get_text_config(), "eos_token_id", None)
        return token_ids(self.tokenizer.eos_id) | token_ids(configured) | self.generation.end_tokens

    def _weights_bytes(self) -> int | None:
        """Return the size of the weights in memory, where those that are not quantized have this backend's dtype."""
        stored_bytes = self.checkpoint.weights_bytes()
        stored_dtype = saved_dtype(self.config)
        if stored_bytes is None or quantization_of(self.config) or not isinstance(stored_dtype, torch.dtype):
            return stored_bytes
        return stored_bytes * DTYPES[self.dtype].itemsize // stored_dtype.itemsize


def embedding_reply(call: Call, vector: list[float]) -> Reply:
    """Return the reply whose text is this vector as JSON."""
    if not all(map(math.isfinite, vector)):
        raise FailedError("The embedding is not finite; try --dtype float32.")
    return Reply(to_json(vector).decode(), "stop", len(call.tokens), output_tokens=0)


def _choose_dtype(asked: str, config: Any, on_gpu: bool) -> str:
    if asked == "auto":
        return default_dtype(config, on_gpu=on_gpu)
    if asked not in DTYPES:
        raise unknown("dtype", asked, ["auto", *DTYPES])
    return asked


def _processor_template(checkpoint: Checkpoint) -> str | None:
    """Return the chat template that some multimodal models have in a file which only transformers' processors read."""
    if not checkpoint.seems_to_have("chat_template.json"):
        return None
    return checkpoint.read_json("chat_template.json").get("chat_template")
