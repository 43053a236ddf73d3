"""What a checkpoint's generation_config.json says about the tokens of a reply.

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

_SETTINGS_FILE = "generation_config.json"
_BANNING_BIAS = -100
"""The logit bias that keeps a token out of a reply."""
_UNSUPPORTED_RULES: dict[str, Any] = {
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
    """A model's own rules for its replies. By default there are none."""

    file: str = _SETTINGS_FILE
    """The file that they were read from."""
    end_tokens: frozenset[int] = frozenset()
    stop_strings: tuple[str, ...] = ()
    banned_tokens: tuple[int, ...] = ()
    unsupported_rules: tuple[str, ...] = ()
    """The names of the rules that the model sets, and that fanshot cannot apply."""

    @classmethod
    def read(cls, checkpoint: Checkpoint, config: Any) -> Self:
        """Read the checkpoint's settings. `config` is transformers' configuration of the model."""
        file = _SETTINGS_FILE
        if not checkpoint.has(file):
            file = "config.json"  # Older checkpoints have the settings there, where transformers looks next.
        settings = checkpoint.read_json(file)

        try:
            end_tokens = token_ids(settings.get("eos_token_id"))
            return cls(
                file=file,
                end_tokens=end_tokens,
                stop_strings=_stop_strings(settings),
                banned_tokens=_banned_tokens(settings, end_tokens, config),
                unsupported_rules=_unsupported_rules(settings),
            )
        except TypeError as error:
            raise UsageError(f"Cannot read {file} of {checkpoint.location} ({describe(error)}).") from error

    def check_request(self, request: Request) -> None:
        """Raise RequestError if the request is for generated text, and one of the model's rules would be ignored."""
        if self.unsupported_rules and not request.choices:
            raise RequestError(
                f"The model's {self.file} sets {self.unsupported_rules[0]}, which fanshot cannot apply; "
                "take it out of a copy of the model's folder."
            )

    def apply_to(self, call: Call) -> Call:
        """Return the call with the model's stop strings and banned tokens. A request's own bias for a token wins."""
        request = call.request
        if request.choices or not (self.banned_tokens or self.stop_strings):
            return call

        settings = dict(request.settings)
        if self.stop_strings:
            own_stops = request.stop or ()
            settings["stop"] = (*own_stops, *self.stop_strings)
        if self.banned_tokens:
            bans = {str(token): _BANNING_BIAS for token in self.banned_tokens}
            own_bias = request.json_setting("logit_bias") or {}
            settings["logit_bias"] = bans | own_bias
        return replace(call, request=Request(request.messages, **settings))


def token_ids(setting: int | list[int] | None) -> frozenset[int]:
    """Return the tokens of a setting that names one, several or none."""
    if isinstance(setting, int):
        return frozenset([setting])
    return frozenset(setting or ())


def _stop_strings(settings: dict[str, Any]) -> tuple[str, ...]:
    stop_strings = settings.get("stop_strings") or ()
    if isinstance(stop_strings, str):
        return (stop_strings,)
    return tuple(stop_strings)


def _banned_tokens(settings: dict[str, Any], end_tokens: frozenset[int], config: Any) -> tuple[int, ...]:
    banned = list(settings.get("suppress_tokens") or ())
    for word in settings.get("bad_words_ids") or ():
        if len(word) == 1 and end_tokens.isdisjoint(word):  # transformers never bans an end token as a bad word.
            banned += word
    return tuple(token for token in banned if token < config.get_text_config().vocab_size)


def _unsupported_rules(settings: dict[str, Any]) -> tuple[str, ...]:
    rules = [name for name, neutral in _UNSUPPORTED_RULES.items() if settings.get(name) not in (None, neutral)]

    min_length = settings.get("min_length") or 0
    if min_length > 1:  # It counts the prompt, which has at least one token.
        rules.append("min_length")

    bad_words = settings.get("bad_words_ids") or ()
    if any(len(word) > 1 for word in bad_words):
        rules.append("bad_words_ids of several tokens")
    return tuple(rules)
