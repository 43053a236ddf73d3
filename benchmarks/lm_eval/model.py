"""`FanshotLM`: the model that lm-eval calls."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, Unpack

from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import postprocess_generated_text

from ...engine import Backend, Item, Request, UsageError
from ...engine.api.carrying_out import carry_out
from ...engine.keys import digest
from ...engine.loading.opening import model_spec_of, with_folders_keys
from ...engine.options import RunKeywords, RunOptions
from ...engine.store.folder import RunFolder
from ...engine.store.paths import local_path
from ...engine.wording import counted, printable
from ...engine.wrapped_backend import as_backend
from .answering import Answering, CarryOut, ResultRow
from .generation import Generation
from .hosted_rules import HostedRules

if TYPE_CHECKING:
    from .local_rules import LocalRules

log = logging.getLogger(__name__)

_TokenizedPair = tuple[tuple[str, str], list[int], list[int]]
"""A context and a continuation, and then the ids of each."""
_LOCAL_ARGUMENTS = ("max_length", "add_bos_token", "prefix_token_id", "enable_thinking", "chat_template_args")
MODEL_ARGUMENTS = (*_LOCAL_ARGUMENTS, "think_end_token")


class FanshotLM(TemplateLM):
    """A fanshot model for `lm_eval.simple_evaluate`. Shared prefixes are computed once, and every reply is stored.

    Args:
        model: A model from `load`. A hosted one serves only tasks that generate.
        out: The run folder. Repeating an evaluation asks only what it has not stored.
        model_args: Those of lm-eval's `hf` arguments that shape prompts and replies: `max_length`, `add_bos_token`,
            `prefix_token_id`, `enable_thinking`, `chat_template_args` and `think_end_token`.
        runner: Carries out each of the evaluation's runs. The default is what `run_prompts` does.
        **keywords: The options of the run, such as `budget_usd` and `progress`.

    Raises:
        UsageError: An argument is wrong.

    Example:
        model = FanshotLM(load("hf:HuggingFaceTB/SmolLM2-135M-Instruct"), out="runs/mmlu")
        results = lm_eval.simple_evaluate(model, tasks=["mmlu"], num_fewshot=5)
    """

    def __init__(
        self,
        model: Backend,
        *,
        out: str | os.PathLike[str],
        model_args: Mapping[str, Any] | None = None,
        runner: CarryOut = carry_out,
        **keywords: Unpack[RunKeywords],
    ) -> None:
        super().__init__()
        options = RunOptions.model_validate(keywords)
        if options.shard or options.output:
            raise UsageError("lm-eval needs every reply and writes its own files, so it takes no shard and no output.")

        backend = as_backend(model)
        folder = RunFolder(local_path(out))
        self._spec, self._backend = with_folders_keys(folder, model_spec_of(backend), backend)
        self._answering = Answering(self._backend, folder.path, options, runner)

        arguments = dict(model_args or {})
        self._think_end_token = arguments.pop("think_end_token", None)
        if not isinstance(self._think_end_token, str | None):
            raise UsageError("think_end_token must be the text that ends the reasoning, such as </think>.")
        self._rules = _rules_for(self._backend, arguments)
        self.tokenizer = getattr(self._rules, "tokenizer", None)
        self._scored_instances: Sequence[Instance] = ()

    # The three kinds of request

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = True) -> list[tuple[float, bool]]:
        """Return each continuation's log-likelihood, and whether greedy decoding would write it."""
        self._local_rules()
        _refuse_media(requests, argument_count=2)
        self._scored_instances = requests
        return list(super().loglikelihood(requests, disable_tqdm=disable_tqdm))

    def _loglikelihood_tokens(self, requests: list[_TokenizedPair], **options: Any) -> list[tuple[float, bool]]:
        """Score the pairs that lm-eval has tokenized. The continuations of one context become one request's choices."""
        items = _ItemList("loglikelihood")
        pairs = zip(self._scored_instances, requests, strict=True)
        for (_, context), group in groupby(pairs, lambda pair: (_name_of(pair[0]), pair[1][1])):
            instances, tokenized = zip(*group, strict=True)
            continuations = [continuation for _, _, continuation in tokenized]
            with _naming(instances[0]):
                items.add(instances[0], self._local_rules().scoring_request(context, continuations))

        scores: list[tuple[float, bool]] = []
        for row in self._answering.rows_for(items):
            scores += zip(row["logprobs"], row["is_greedy"], strict=True)
        return scores

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = True) -> list[float]:
        """Return each whole text's log-likelihood. One that is longer than the context is scored in windows."""
        _refuse_media(requests, argument_count=1)
        items = _ItemList("rolling")
        window_counts = []
        for instance in requests:
            windows = list(self._local_rules().window_requests(instance.args[0]))
            window_counts.append(len(windows))
            for window in windows:
                items.add(instance, window)

        logprobs = (row["logprobs"][0] for row in self._answering.rows_for(items))
        return [sum(islice(logprobs, count)) for count in window_counts]

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = True) -> list[str]:
        """Return each prompt's continuation, up to the first of its stop strings."""
        _refuse_media(requests, argument_count=2)
        items = _ItemList("generation")
        stops = []
        draws: Counter[bytes] = Counter()
        for instance in requests:
            prompt, generation_kwargs = instance.args
            with _naming(instance):
                generation = Generation.read(generation_kwargs, self._rules.end_text)
                request = self._rules.generation_request(prompt, generation)
            if self._think_end_token and self.tokenizer:  # A stop string inside the reasoning must not end the reply.
                request = request.without("stop")
            if generation.is_sampled:  # A task's `repeats` are separate draws.
                key = digest({"draw": True}, request)
                if draws[key]:
                    request = request.with_sample(draws[key])
                draws[key] += 1
            items.add(instance, request)
            stops.append(generation.until)

        rows = self._answering.rows_for(items)
        _warn_of_unusable(rows)
        return [self._text_of(row, until) for row, until in zip(rows, stops, strict=True)]

    def _text_of(self, row: ResultRow, until: list[str]) -> str:
        if row["status"] != "ok":
            return ""
        return str(postprocess_generated_text(row["text"], until, self._think_end_token))

    # What else lm-eval asks of a model

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> Any:
        return self._rules.prompt_of(chat_history, begins_reply=add_generation_prompt)

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        return self._local_rules().encode(string, add_special_tokens)

    @property
    def eot_token_id(self) -> int:
        return int(self._local_rules().tokenizer.eos_token_id)

    @property
    def prefix_token_id(self) -> int:
        return self._local_rules().prefix_token

    @property
    def max_length(self) -> int:
        return self._local_rules().max_length

    @property
    def tokenizer_name(self) -> str:
        """The name under which `--cache_requests` keeps prompts that a chat template has shaped."""
        if self.tokenizer is None:
            return "fanshot-messages"
        return str(self.tokenizer.name_or_path).replace("/", "__")

    def get_model_info(self) -> dict[str, Any]:
        """Return what lm-eval's results record of the model: all that can change its answers."""
        return {"fanshot_model": self._spec.label, "fanshot_identity": dict(self._backend.identity)}

    def _local_rules(self) -> "LocalRules":
        if isinstance(self._rules, HostedRules):
            raise UsageError(
                f"A task needs log-likelihoods, which {self._spec.label} does not give; use hf: or vllm:, or a task "
                "that generates, such as mmlu_generative."
            )
        return self._rules


class _ItemList(list[Item]):
    """The items of one call, each named after its task and document, as in `loglikelihood/mmlu_anatomy/7`."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._counts: Counter[str] = Counter()

    def add(self, instance: Instance, request: Request) -> None:
        item_id = f"{self._kind}/{_name_of(instance)}"
        self._counts[item_id] += 1
        if self._counts[item_id] > 1:
            item_id += f"/{self._counts[item_id]}"
        self.append(Item(item_id, request, {"sample": request.sample or 0}))


def _rules_for(backend: Backend, arguments: Mapping[str, Any]) -> "LocalRules | HostedRules":
    for name in arguments:
        if name not in _LOCAL_ARGUMENTS:
            raise UsageError(
                f"fanshot takes no model argument {name}, only {', '.join(MODEL_ARGUMENTS)}; "
                "use its own options, such as --dtype and --adapter, for the rest."
            )

    model: Any = getattr(backend, "wrapped", backend)  # On Ray, the model that each replica runs is wrapped.
    if not hasattr(model, "checkpoint"):
        if arguments:
            raise UsageError(f"The model argument {min(arguments)} is only for hf: and vllm:; leave it out.")
        return HostedRules()

    from .local_rules import LocalArguments, LocalRules

    return LocalRules(model, LocalArguments(**arguments))


def _name_of(instance: Instance) -> str:
    return f"{instance.task_name}/{instance.doc_id}"


@contextmanager
def _naming(instance: Instance) -> Iterator[None]:
    """Say in an error which document it is about."""
    try:
        yield
    except (UsageError, ValueError) as error:
        raise UsageError(f"Document {instance.doc_id} of {instance.task_name} cannot be asked. {error}") from None


def _refuse_media(instances: Sequence[Instance], argument_count: int) -> None:
    for instance in instances:
        if len(instance.args) > argument_count:
            raise UsageError(f"The task {instance.task_name} has images or sound, and fanshot evaluates only on text.")


def _warn_of_unusable(rows: Sequence[ResultRow]) -> None:
    reasons = [row["error"] for row in rows if row["status"] != "ok"]
    if reasons:
        replies = counted(len(reasons), "reply", "replies")
        log.warning("lm-eval gets an empty text for %s with no answer. The first: %s", replies, printable(reasons[0]))
