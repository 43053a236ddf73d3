"""Turn a local model's output into a reply: generated tokens into text, and log-probabilities into label scores."""

import json
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from ...engine import Reply, Request
from ...engine.backend import Call
from ...engine.errors import FailedError
from ...engine.parsing.answers import USED_UP, first_stop
from ...engine.parsing.choices import scored
from ...engine.parsing.reasoning import MARKERS, TAGS, Split, open_tag, split_reasoning
from ...engine.request import replace_reply
from .begun_json import begun_json
from .chat_template import ControlTokens
from .encoders import token_bytes
from .tokenizer import ChatTokenizer
from .tool_markup import ADDRESSED_CALL, BARE_CALL, ToolCall, UnreadableCallError, read_calls
from .tools import as_json, forced_calls, must_call, parameters_of, tool_choice

_TAG_TOKENS = 12
"""How many of a prompt's last tokens are searched for a reasoning tag, which may be spelt in several."""
NOT_FINITE = "The model's logits are not finite; try --dtype bfloat16 or float32."
Node = tuple[int, ...]
"""An inner node of the trie: a proper prefix of some choice's tokens. The root is empty, and is the prompt's end."""


class Step(NamedTuple):
    """The log-probability of a token that was sampled, and the likeliest tokens in its place with theirs."""

    logprob: float
    top: Sequence[tuple[int, float]]


class OutputReader:
    """Both backends read their tokens with this, so they cannot differ in it."""

    def __init__(self, tokenizer: ChatTokenizer, eos_ids: frozenset[int]) -> None:
        self._tokenizer, self._eos_ids = tokenizer, eos_ids
        self._special_text = ControlTokens(tokenizer.special.values()).pattern
        self._shown = lru_cache(maxsize=256)(self._special_tokens_in)

    def reply(self, call: Call, output: Sequence[int], cached_tokens: int | None, steps: Sequence[Step] = ()) -> Reply:
        ended = bool(output) and output[-1] in self._eos_ids
        reasoning, answer = self._split(call, output[:-1] if ended else output)
        text = answer or ""
        end = first_stop(text, call.request)
        reply = Reply(
            text=begun_json(call.request) + text[:end],
            finish_reason="stop" if ended or end is not None else "length",
            prompt_tokens=len(call.tokens),
            cached_tokens=cached_tokens,
            output_tokens=len(output),
            reasoning=reasoning,
            error=USED_UP if answer is None else None,
            token_logprobs=self._logprobs_json(output, steps) if steps else None,
            dropped_settings=self._not_applied(call.request),
        )
        return self._with_calls(call, reply, output[:-1] if ended else output) if call.request.tools else reply

    def _logprobs_json(self, output: Sequence[int], steps: Sequence[Step]) -> str:
        """OpenAI's -9999 stands for -inf, which JSON lacks."""

        def entry(token: int, logprob: float) -> dict[str, object]:
            text = self._tokenizer.decode([token], self._tokenizer.special)
            fields: dict[str, object] = {"token": text, "logprob": max(logprob, -9999.0)}
            if "\N{REPLACEMENT CHARACTER}" in text:  # The token is a part of a character.
                fields["bytes"] = token_bytes(self._tokenizer.native.convert_ids_to_tokens(token))
            return fields

        pairs = zip(output, steps, strict=False)
        entries = [
            entry(token, own) | {"top_logprobs": [entry(*rival) for rival in top]} for token, (own, top) in pairs
        ]
        return json.dumps(entries, ensure_ascii=False)

    def _not_applied(self, request: Request) -> str | None:
        """The names of the fields that the model has no place for, and that are no reason to refuse a row."""
        names = list(request.json_setting("host_fields") or ())
        if "description" in (request.json_setting("schema_options") or ()):
            names.append("description")
        if request.tools or request.chat_template_kwargs or any(message.extras_json for message in request.messages):
            names += self._not_in_prompt(request)
        return ",".join(sorted(names)) or None

    def _not_in_prompt(self, request: Request) -> list[str]:
        """The names of the fields that the chat template leaves out."""
        template = self._tokenizer.for_request(request).template
        if template is None:
            return []
        names = []
        if not template.reads_reasoning and any("reasoning_content" in message.extras for message in request.messages):
            names.append("reasoning_content")
        if template.drops_parameters(request.messages):
            names.append("tools.parameters")
        for variable in request.json_setting("chat_template_kwargs") or ():
            if not template.reads_variable(variable):
                names.append(f"chat_template_kwargs.{variable}")
        return names

    def _with_calls(self, call: Call, reply: Reply, output: Sequence[int]) -> Reply:
        request = call.request
        choice = tool_choice(request)
        if choice == "none":
            return reply
        try:
            if must_call(request):
                text, calls = "", forced_calls(request, reply.text)
            else:
                text, calls = self._written_calls(call, output)
        except UnreadableCallError as cause:
            fault = "was cut off" if reply.finish_reason == "length" else "cannot be read"
            return replace_reply(reply, error=f"The reply has a tool call that {fault} ({cause}).")
        if not calls:
            return reply
        if request.parallel_tool_calls is False:
            calls = calls[:1]
        finish_reason = "tool_calls"
        if isinstance(choice, dict) or reply.finish_reason == "length":  # OpenAI ends a named call with `stop`.
            finish_reason = reply.finish_reason
        tool_calls = as_json(calls, call.key)
        return replace_reply(reply, text=text, tool_calls=tool_calls, finish_reason=finish_reason, error=None)

    def _written_calls(self, call: Call, output: Sequence[int]) -> tuple[str, list[ToolCall]]:
        """The answer without its calls, and the calls. The marks around a call may be special tokens."""
        whole = self._opened(call) + self._tokenizer.decode(output, self._tokenizer.special)
        parameters = parameters_of(call.request.tools)
        may_be_open = self._tokenizer.reasons
        if addressed := ADDRESSED_CALL.search(whole):
            text = split_reasoning(whole[: addressed.start()], may_be_open=may_be_open).answer or ""
            _, calls = read_calls(whole[addressed.start() :], parameters)
        else:
            answer = split_reasoning(whole, may_be_open=may_be_open).answer or ""
            answer = answer[: first_stop(answer, call.request)]
            bare = BARE_CALL.match(answer)
            if call.request.json_schema and not (bare and bare[1] in parameters):
                return answer, []  # The reply is held to that schema, so any mark in it is part of a value.
            text, calls = read_calls(answer, parameters)
        text = self._special_text.sub("", text)
        return text if text.strip() else "", calls

    def has_stopped(self, call: Call, output: Sequence[int]) -> bool:
        """Whether the last output token completes a stop string in the answer."""
        if not (stops := call.request.stop):
            return False
        # A token is at least one byte, so a new match lies in this many. Only a hit is worth decoding everything.
        recent = self._tokenizer.decode(output[-max(len(stop.encode()) for stop in stops) - 8 :], self._shown(stops))
        if first_stop(recent, call.request) is None:
            return False
        answer = self._split(call, output).answer or ""
        may_yet_reason = self._tokenizer.reasons and not answer.strip()
        return not may_yet_reason and first_stop(answer, call.request) is not None

    def _split(self, call: Call, output: Sequence[int]) -> Split:
        text = self._opened(call) + self._tokenizer.decode(output, self._shown(call.request.stop))
        return split_reasoning(text, may_be_open=self._tokenizer.reasons)

    def _opened(self, call: Call) -> str:
        """The reasoning tag that the prompt leaves open: by the chat template, by a prefill, or as a raw prompt."""
        last = call.request.messages[-1]
        if last.role == "assistant":
            return open_tag(last.text) if last.text.lstrip().startswith(tuple(TAGS)) else ""
        ending = self._tokenizer.decode(call.tokens[-_TAG_TOKENS:], self._tokenizer.special).rstrip()
        return next((tag for tag in TAGS if ending.endswith(tag)), "")

    def _special_tokens_in(self, stops: tuple[str, ...] | None) -> frozenset[int]:
        """The special tokens to keep when decoding: those that mark reasoning, or are part of a stop string."""
        special = self._tokenizer.special.items()
        return frozenset(
            token for token, text in special if text in MARKERS or any(text in stop for stop in stops or ())
        )


def embedding_reply(call: Call, vector: list[float]) -> Reply:
    if not all(map(math.isfinite, vector)):
        raise FailedError("The embedding is not finite; try --dtype float32.")
    return Reply(json.dumps(vector), "stop", len(call.tokens), output_tokens=0)


class ChoiceTree:
    """A request's choices (labels) as a trie of tokens, so that their common prefixes are computed once."""

    def __init__(self, choices: Sequence[Sequence[int]]) -> None:
        self._choices = [tuple(choice) for choice in choices]
        self._logprobs: dict[tuple[int, ...], float] = {}
        self.branches: dict[Node, list[int]] = {}
        """The tokens that can follow each node, with the nodes in depth-first order."""
        for *node, token in sorted({prefix for choice in self._choices for prefix in _prefixes(choice)}):
            self.branches.setdefault(tuple(node), []).append(token)
        self.unscored = set(self.branches)

    def record(self, node: Node, logprobs: Iterable[float]) -> None:
        """Store the log-probabilities of a node's branches, unless it has them already."""
        if node in self.unscored:
            self._logprobs.update(zip(((*node, token) for token in self.branches[node]), logprobs, strict=True))
            self.unscored.remove(node)

    def reply(self, call: Call, cached_tokens: int | None) -> Reply:
        """With each choice's log-probability. Its output tokens are the positions where the output head was applied."""
        totals = [sum(self._logprobs[prefix] for prefix in _prefixes(choice)) for choice in self._choices]
        if any(map(math.isnan, totals)):
            raise FailedError(NOT_FINITE)
        assert call.request.choices is not None
        reply = Reply("", "stop", len(call.tokens), cached_tokens, output_tokens=len(self.branches))
        return scored(reply, call.request.choices, totals)


def _prefixes(choice: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [choice[:length] for length in range(1, len(choice) + 1)]
