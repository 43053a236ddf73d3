"""Turn the tokens that a local model generated into a reply, with its reasoning, tool calls and log-probabilities."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from transformers.convert_slow_tokenizer import bytes_to_unicode

from ...engine import Reply, Request
from ...engine.backend import Call
from ...engine.parsing.answers import USED_UP, first_stop
from ...engine.parsing.reasoning import MARKERS, TAGS, Split, open_tag, split_reasoning
from ...engine.reply import replace_reply
from ...engine.request import TOKENS
from .control_tokens import ControlTokens
from .grammar import begun_json
from .tokenizer import ChatTokenizer
from .tool_markup import ADDRESSED_CALL, BARE_CALL, ToolCall, UnreadableCallError, read_calls
from .tools import calls_as_json, forced_calls, must_call, parameters_of, tool_choice

_TAG_TOKENS = 12
"""How many of a prompt's last tokens are searched for a reasoning tag, which may be spelt in several."""
_STOP_MARGIN_TOKENS = 8
"""How many tokens beyond a stop string's length are decoded in the quick search for it."""
_MIN_LOGPROB = -9999.0
"""OpenAI writes this for minus infinity, which JSON lacks."""
_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
_BYTE_OF_LETTER = {letter: byte for byte, letter in bytes_to_unicode().items()}


class TokenLogprobs(NamedTuple):
    """The log-probabilities at one position of the output."""

    sampled: float
    """That of the token which was sampled."""
    top: Sequence[tuple[int, float]]
    """The likeliest tokens, each with its own."""


class OutputReader:
    """Reads a model's output tokens. Both backends use it, so they cannot differ in how they read them."""

    def __init__(self, tokenizer: ChatTokenizer, eos_ids: frozenset[int]) -> None:
        self._tokenizer = tokenizer
        self._eos_ids = eos_ids
        self._special_token_pattern = ControlTokens(tokenizer.special.values()).pattern
        self._token_text = lru_cache(maxsize=None)(self._decode_token)  # A reply's `top_logprobs` name thousands.
        self._shown_special_tokens = lru_cache(maxsize=256)(self._find_shown_special_tokens)

    def reply(
        self, call: Call, output: Sequence[int], cached_tokens: int | None, logprobs: Sequence[TokenLogprobs] = ()
    ) -> Reply:
        """Return the reply to a call.

        Args:
            call: What the model was asked.
            output: The tokens that it generated, with the end token if it wrote one.
            cached_tokens: How many of the prompt's tokens came from the KV cache.
            logprobs: One entry for each output token, if the request asks for them.
        """
        if call.request.endpoint == TOKENS:
            return self._verbatim_reply(call, output, cached_tokens, logprobs)

        has_end_token = bool(output) and output[-1] in self._eos_ids
        text_tokens = output
        if has_end_token:
            text_tokens = output[:-1]

        reasoning, answer = self._split_reasoning(call, text_tokens)
        error = None
        if answer is None:
            answer = ""
            error = USED_UP

        stop_position = first_stop(answer, call.request)
        finish_reason = "length"
        if has_end_token or stop_position is not None:
            finish_reason = "stop"

        reply = Reply(
            text=begun_json(call.request) + answer[:stop_position],
            finish_reason=finish_reason,
            prompt_tokens=len(call.tokens),
            cached_tokens=cached_tokens,
            output_tokens=len(output),
            reasoning=reasoning,
            error=error,
            token_logprobs=self._logprobs_json(output, logprobs),
            dropped_settings=self._dropped_settings(call.request),
        )
        if tool_choice(call.request) == "none":
            return reply
        return self._with_tool_calls(call, reply, text_tokens)

    def has_stopped(self, call: Call, output: Sequence[int]) -> bool:
        """Return whether the last output token completes a stop string in the answer."""
        stops = call.request.stop
        if not stops:
            return False

        # A token is at least one byte, so a new match lies in this many. Only a hit is worth decoding everything.
        recent_tokens = max(len(stop.encode()) for stop in stops) + _STOP_MARGIN_TOKENS
        recent_text = self._tokenizer.decode(output[-recent_tokens:], self._shown_special_tokens(stops))
        if first_stop(recent_text, call.request) is None:
            return False
        if call.request.endpoint == TOKENS:
            return True

        answer = self._split_reasoning(call, output).answer or ""
        may_yet_reason = self._tokenizer.reasons and not answer.strip()
        return not may_yet_reason and first_stop(answer, call.request) is not None

    def _verbatim_reply(
        self, call: Call, output: Sequence[int], cached_tokens: int | None, logprobs: Sequence[TokenLogprobs]
    ) -> Reply:
        """Return the output as transformers decodes it, with its reasoning and the stop string that ended it."""
        finish_reason = "length"
        if output[-1] in self._eos_ids or self.has_stopped(call, output):
            finish_reason = "stop"
        return Reply(
            text=self._tokenizer.native.decode(list(output), skip_special_tokens=True),
            finish_reason=finish_reason,
            prompt_tokens=len(call.tokens),
            cached_tokens=cached_tokens,
            output_tokens=len(output),
            token_logprobs=self._logprobs_json(output, logprobs),
        )

    def _split_reasoning(self, call: Call, output: Sequence[int]) -> Split:
        generated = self._tokenizer.decode(output, self._shown_special_tokens(call.request.stop))
        return split_reasoning(self._open_reasoning_tag(call) + generated, may_be_open=self._tokenizer.reasons)

    def _open_reasoning_tag(self, call: Call) -> str:
        """Return the reasoning tag that the chat template, a prefill or a raw prompt leaves open, or an empty text."""
        last = call.request.messages[-1]
        if last.role == "assistant":
            if last.text.lstrip().startswith(tuple(TAGS)):
                return open_tag(last.text)
            return ""

        ending = self._decode_all(call.tokens[-_TAG_TOKENS:]).rstrip()
        for tag in TAGS:
            if ending.endswith(tag):
                return tag
        return ""

    def _find_shown_special_tokens(self, stops: tuple[str, ...] | None) -> frozenset[int]:
        """Return the special tokens to keep when decoding: those that mark reasoning, or are part of a stop string."""
        shown = set()
        for token, text in self._tokenizer.special.items():
            if text in MARKERS or any(text in stop for stop in stops or ()):
                shown.add(token)
        return frozenset(shown)

    def _decode_all(self, tokens: Sequence[int]) -> str:
        """Return the text with all its special tokens."""
        return self._tokenizer.decode(tokens, self._tokenizer.special)

    def _decode_token(self, token: int) -> str:
        return self._decode_all([token])

    def _logprobs_json(self, output: Sequence[int], logprobs: Sequence[TokenLogprobs]) -> str | None:
        """Return the log-probabilities in OpenAI's form, or None if there are none."""
        if not logprobs:
            return None
        entries = []
        for token, position in zip(output, logprobs, strict=False):
            entry = self._logprob_entry(token, position.sampled)
            entry["top_logprobs"] = [self._logprob_entry(other, logprob) for other, logprob in position.top]
            entries.append(entry)
        return json.dumps(entries, ensure_ascii=False)

    def _logprob_entry(self, token: int, logprob: float) -> dict[str, object]:
        text = self._token_text(token)
        entry: dict[str, object] = {"token": text, "logprob": max(logprob, _MIN_LOGPROB)}
        if "\N{REPLACEMENT CHARACTER}" in text:  # The token is a part of a character.
            entry["bytes"] = _token_bytes(self._tokenizer.native.convert_ids_to_tokens(token))
        return entry

    def _dropped_settings(self, request: Request) -> str | None:
        """Return the names of the fields that the model has no place for, and that are no reason to refuse a row."""
        names = list(request.json_setting("host_fields") or ())
        if "description" in (request.json_setting("schema_options") or ()):
            names.append("description")
        if request.tools or request.chat_template_kwargs or any(message.extras_json for message in request.messages):
            names += self._dropped_by_template(request)
        return ",".join(sorted(names)) or None

    def _dropped_by_template(self, request: Request) -> list[str]:
        template = self._tokenizer.for_request(request).template
        if template is None:
            return []

        names = []
        if not template.reads_reasoning and any("reasoning_content" in message.extras for message in request.messages):
            names.append("reasoning_content")
        if template.layout_for(request.messages).drops_parameters:  # Some templates follow no `$ref`, for one.
            names.append("tools.parameters")
        for variable in request.json_setting("chat_template_kwargs") or ():
            if not template.reads_variable(variable):
                names.append(f"chat_template_kwargs.{variable}")
        return names

    def _with_tool_calls(self, call: Call, reply: Reply, output: Sequence[int]) -> Reply:
        """Return the reply with the calls that it makes moved from its text to `tool_calls`."""
        request = call.request
        was_cut_off = reply.finish_reason == "length"
        try:
            if must_call(request):
                text = ""
                calls = forced_calls(request, reply.text)
            else:
                text, calls = self._read_written_calls(call, output)
        except UnreadableCallError as cause:
            if was_cut_off:
                return replace_reply(reply, error=f"The reply has a tool call that was cut off ({cause}).")
            return replace_reply(reply, error=f"The reply has a tool call that cannot be read ({cause}).")

        if not calls:
            return reply
        if request.parallel_tool_calls is False:
            calls = calls[:1]

        finish_reason = "tool_calls"
        names_a_function = isinstance(tool_choice(request), dict)
        if was_cut_off or names_a_function:  # OpenAI ends a named call with `stop`.
            finish_reason = reply.finish_reason
        tool_calls = calls_as_json(calls, call.key)
        return replace_reply(reply, text=text, tool_calls=tool_calls, finish_reason=finish_reason, error=None)

    def _read_written_calls(self, call: Call, output: Sequence[int]) -> tuple[str, list[ToolCall]]:
        """Return the answer without the calls that the model wrote in its own markup, and those calls."""
        whole = self._open_reasoning_tag(call) + self._decode_all(output)  # A call's marks may be special tokens.
        parameters = parameters_of(call.request.tools)

        addressed = ADDRESSED_CALL.search(whole)
        if addressed:
            text = self._answer_in(whole[: addressed.start()])
            _, calls = read_calls(whole[addressed.start() :], parameters)
        else:
            answer = self._answer_in(whole)
            answer = answer[: first_stop(answer, call.request)]
            bare_call = BARE_CALL.match(answer)
            calls_a_tool = bare_call is not None and bare_call[1] in parameters
            if call.request.json_schema and not calls_a_tool:
                return answer, []  # The reply is held to that schema, so any mark in it is part of a value.
            text, calls = read_calls(answer, parameters)

        text = self._special_token_pattern.sub("", text)
        if not text.strip():
            return "", calls
        return text, calls

    def _answer_in(self, text: str) -> str:
        return split_reasoning(text, may_be_open=self._tokenizer.reasons).answer or ""


def _token_bytes(spelling: str) -> list[int]:
    """Return a token's bytes, given its spelling in the vocabulary: SentencePiece's `<0xE8>`, or BPE's letters."""
    byte_token = _BYTE_TOKEN.fullmatch(spelling)
    if byte_token:
        return [int(byte_token[1], 16)]
    if all(letter in _BYTE_OF_LETTER for letter in spelling):
        return [_BYTE_OF_LETTER[letter] for letter in spelling]
    return list(spelling.encode())
