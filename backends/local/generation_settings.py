"""What a checkpoint's generation settings say about the tokens of a reply.

Its end tokens, stop strings and banned tokens are applied. Its sampling defaults, such as `temperature`, `num_beams`,
`max_length` and the token that is forced at that length, are left to the request. Any other rule that transformers
would apply is refused by name.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

from ...engine import Request, RequestError, UsageError
from ...engine.backend import Call
from ...engine.errors import describe
from .checkpoint import Checkpoint

_BAN = -100
"""The logit bias that keeps a token out of a reply."""
_UNAPPLIED: dict[str, Any] = {
    "begin_suppress_tokens": [],
    "exponential_decay_length_penalty": None,
    "forced_bos_token_id": None,
    "guidance_scale": 1,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "sequence_bias": [],
    "token_healing": False,
    "watermarking_config": None,
}
"""Each rule that neither backend applies, with the value at which it does nothing."""


@dataclass(frozen=True)
class GenerationSettings:
    file: str = "generation_config.json"
    end_tokens: frozenset[int] = frozenset()
    stop_strings: tuple[str, ...] = ()
    banned_tokens: tuple[int, ...] = ()
    unapplied: tuple[str, ...] = ()

    @classmethod
    def read(cls, checkpoint: Checkpoint, config: Any) -> Self:
        file = "generation_config.json"
        if not checkpoint.has(file):
            file = "config.json"  # Older checkpoints have the settings there, where transformers looks next.
        try:
            return cls._of(file, checkpoint.read_json(file), config)
        except TypeError as error:
            raise UsageError(f"Cannot read {file} of {checkpoint.location} ({describe(error)}).") from error

    @classmethod
    def _of(cls, file: str, settings: dict[str, Any], config: Any) -> Self:
        unapplied = [name for name, neutral in _UNAPPLIED.items() if settings.get(name) not in (None, neutral)]
        if (settings.get("min_length") or 0) > 1:  # It counts the prompt, which has at least one token.
            unapplied.append("min_length")

        stop_strings = settings.get("stop_strings") or ()
        if isinstance(stop_strings, str):
            stop_strings = [stop_strings]

        end_tokens = token_ids(settings.get("eos_token_id"))
        banned = list(settings.get("suppress_tokens") or ())
        for word in settings.get("bad_words_ids") or ():
            if len(word) > 1:
                unapplied.append("bad_words_ids of several tokens")
            elif end_tokens.isdisjoint(word):  # transformers takes no end token for a bad word.
                banned += word
        known = [token for token in banned if token < config.get_text_config().vocab_size]
        return cls(file, end_tokens, tuple(stop_strings), tuple(known), tuple(unapplied))

    def vet(self, request: Request) -> None:
        """Raise RequestError if the request is for generated text, and a rule would be ignored."""
        if self.unapplied and not request.choices:
            raise RequestError(
                f"The model's {self.file} sets {self.unapplied[0]}, which fanshot cannot apply; "
                "take it out of a copy of the model's folder."
            )

    def applied_to(self, call: Call) -> Call:
        """The call with the stop strings and the banned tokens. The request's own bias for a token comes first."""
        request = call.request
        if request.choices or not (self.banned_tokens or self.stop_strings):
            return call
        settings = dict(request.settings)
        if self.stop_strings:
            settings["stop"] = (*(request.stop or ()), *self.stop_strings)
        if self.banned_tokens:
            bans = dict.fromkeys(map(str, self.banned_tokens), _BAN)
            settings["logit_bias"] = bans | (request.json_setting("logit_bias") or {})
        return replace(call, request=Request(request.messages, **settings))


def token_ids(setting: int | list[int] | None) -> frozenset[int]:
    """The tokens of a setting that names one, several or none."""
    if isinstance(setting, int):
        return frozenset([setting])
    return frozenset(setting or ())
