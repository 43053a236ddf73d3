"""The study: an item for each language, sample of examples, encoding, wording, prompt style and test string."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...engine import Message, Request, UsageError
from ...engine.backend import Tokenizer
from ...engine.errors import distinct, known
from ...engine.study import THINKING_TOKENS, Completer, Item, Row, Study
from .data import Example, Source, find_source, generated_note
from .encodings import TOKENS_PER_SYMBOL, SymbolMap, draw_symbol_map
from .languages import LANGUAGES
from .languages.language import Language
from .prompts import (
    LABELS,
    PAPER_STYLES,
    STYLES,
    TEMPLATES,
    PromptStyle,
    examples_part,
    first_word,
    instruction_part,
    words_in,
)
from .samples import NEGATIVE_KINDS, VARIABLE_PARTS, Sample, choose_tests, draw_sample, familiar_test_shares
from .scratch.training_set import TrainingSet

PAPER_SETTINGS = {"max_tokens": 1000, "temperature": 0.2, "top_p": 1.0, "seed": 42}
TRAINED = "trained"
"""What the `prompt` column holds for the transformer that is trained on the examples."""
_MIN_TRAINING_SHOTS = 4


async def solve(item: Item, model: Completer) -> list[Row]:
    """Ask for the label of one test string, and score the reply."""
    reply = await model.complete(item.request)

    if item.data["prompt"] == TRAINED:
        style = STYLES["probability"]
    else:
        style = STYLES[item.data["prompt"]]

    answer = reply.answer
    asks_for_one_token = style.max_tokens is not None and not style.is_scored
    if asks_for_one_token and item.request.max_tokens != style.max_tokens:
        answer = first_word(answer)  # The model was given room to reason first.
    predicted = style.read_label(answer)

    probability = None
    if reply.probabilities:
        probability = reply.probabilities[1]
    return [Row(reply, {"predicted": predicted, "correct": predicted == item.data["gold"], "probability": probability})]


STUDY = Study(
    "flare",
    solve,
    columns=[
        pa.field("gold", pa.int64()),
        pa.field("predicted", pa.int64()),
        pa.field("correct", pa.bool_()),
        pa.field("probability", pa.float64()),
        pa.field("language", pa.string()),
        pa.field("encoding", pa.string()),
        pa.field("prompt", pa.string()),
        pa.field("template", pa.string()),
        pa.field("shots", pa.int64()),
        pa.field("seed", pa.int64()),
        pa.field("length", pa.int64()),
        pa.field("kind", pa.string()),
        pa.field("member", pa.bool_()),
        pa.field("string", pa.string()),
        pa.field("training_seed", pa.int64()),
    ],
    placeholder="1",
    default_settings=PAPER_SETTINGS,
    notes=generated_note,
)


class Sweep:
    """All that one run of the study asks.

    Making a sweep checks every name and reads every file, so that a mistake shows before any model loads.

    Args:
        languages: The names of the languages. The default is `own` if that is given, and otherwise FLaRe's 18.
        encodings: Some of `TOKENS_PER_SYMBOL`.
        prompts: Some of `STYLES`.
        templates: The names of built-in templates, or the paths of template files.
        shots: The number of examples in a prompt, or several numbers to compare.
        seeds: Each seed repeats the sweep with fresh draws. With none, it runs once by the paper's protocol.
        vary: The parts that a seed draws afresh.
        tests: The number of test strings for each language.
        negatives: One of `NEGATIVE_KINDS`.
        data: A folder in FLaRe's layout, or None to generate the strings.
        own: A language of the user's own.
        settings: Sampling settings that replace the paper's.

    Raises:
        UsageError: A name is unknown, a file is malformed, or a split has too few strings.
    """

    def __init__(
        self,
        *,
        languages: Sequence[str] | None = None,
        encodings: Sequence[str] = tuple(TOKENS_PER_SYMBOL),
        prompts: Sequence[str] = PAPER_STYLES,
        templates: Sequence[str] = ("default",),
        shots: int | Sequence[int] = 100,
        seeds: Sequence[int] = (),
        vary: Sequence[str] = VARIABLE_PARTS,
        tests: int = 100,
        negatives: str = "all",
        data: Path | None = None,
        own: Language | None = None,
        settings: Mapping[str, Any] = PAPER_SETTINGS,
    ) -> None:
        if isinstance(shots, int):
            shots = [shots]
        self.encodings = known("encoding", encodings, TOKENS_PER_SYMBOL)
        self.prompts = known("prompt", prompts, STYLES)
        self.vary = known("part to vary", vary, VARIABLE_PARTS)
        [self.negatives] = known("kind of negative", [negatives], NEGATIVE_KINDS)
        self.templates = TEMPLATES.load_all(templates)
        self.shots = distinct("number of shots", shots)
        self.seeds = list(dict.fromkeys(seeds))
        self.tests = tests
        self.data = data
        self.settings = {**PAPER_SETTINGS, **settings}
        self._own_language = own

        self._sources = self._find_sources(languages)
        self._samples = self._draw_samples()
        self._test_strings = {name: choose_tests(source, tests, negatives) for name, source in self._sources.items()}
        self._verdicts = self._check_test_strings()
        self._familiar_shares = familiar_test_shares(self._samples, self._test_strings)

    @property
    def config(self) -> dict[str, Any]:
        """What the run folder records about the sweep."""
        data = None
        if self.data and any(source.folder for source in self._sources.values()):
            data = str(self.data.resolve())

        own_language = None
        if self._own_language:
            own_language = self._sources[self._own_language.name].as_json()

        return {
            "languages": list(self._sources),
            "encodings": self.encodings,
            "prompts": self.prompts,
            "templates": {template.name: template.sections for template in self.templates},
            "shots": self.shots,
            "seeds": self.seeds,
            "vary": self.vary,
            "tests": self.tests,
            "negatives": self.negatives,
            "data": data,
            "own_language": own_language,
            "familiar_tests": self._familiar_shares,
            **self.settings,
        }

    def symbol_maps(self, tokenizer: Tokenizer | None) -> dict[str, SymbolMap]:
        """Draw a symbol map for each language, or for each language and seed if the symbols are varied."""
        # The words of unused built-in templates are reserved too, so that choosing a template changes no map.
        reserved: set[str] = set()
        for template in [*TEMPLATES.load_all(TEMPLATES.built_in), *self.templates]:
            reserved.update(words_in(template))

        symbol_maps = {}
        for sample in self._samples:
            name = self._symbol_map_name(sample)
            if name in symbol_maps:
                continue
            seed = self.settings["seed"]
            if self._has_own_symbols(sample):
                seed = sample.seed
            symbol_maps[name] = draw_symbol_map(self._sources[sample.language], tokenizer, reserved, int(seed))
        return symbol_maps

    def draws(self, symbol_maps: Mapping[str, SymbolMap]) -> dict[str, Any]:
        """Return the random draws that the run folder records for one model."""
        return {
            "symbol_maps": {name: asdict(symbol_map) for name, symbol_map in symbol_maps.items()},
            "samples": [sample.as_json() for sample in self._samples],
        }

    def items(self, symbol_maps: Mapping[str, SymbolMap], *, thinking: bool = False) -> Iterator[Item]:
        """Yield the items for an LLM. One that is `thinking` gets room to reason before an immediate answer."""
        for sample, encoding, template in product(self._samples, self.encodings, self.templates):
            symbol_map = symbol_maps[self._symbol_map_name(sample)]
            examples = [(example.label, symbol_map.encode(example.symbols, encoding)) for example in sample.examples]
            prefix = examples_part(template, examples)

            for prompt in self.prompts:
                instruction = instruction_part(template, prompt)
                setting = {"encoding": encoding, "prompt": prompt, "template": template.name}
                for test in self._test_strings[sample.language]:
                    message = Message("user", (prefix, instruction, " " + symbol_map.encode(test.symbols, encoding)))
                    request = self._request(message, STYLES[prompt], thinking=thinking)
                    yield self._item(sample, setting, test, request)

    def training_items(self, training_seeds: Sequence[int]) -> Iterator[Item]:
        """Yield the items for a model that is trained on the examples, and that reads the symbols themselves."""
        if min(self.shots) < _MIN_TRAINING_SHOTS:
            raise UsageError("Training and validation need two examples of each label; use --shots 4 or more.")

        for sample, training_seed in product(self._samples, training_seeds):
            split_seed = sample.seed
            if split_seed is None:
                split_seed = self.settings["seed"]
            examples = [(example.label, example.symbols) for example in sample.examples]
            training_set = TrainingSet(self._sources[sample.language].alphabet, split_seed, examples, training_seed)

            setting = {"encoding": "symbols", "prompt": TRAINED, "template": None, "training_seed": training_seed}
            for test in self._test_strings[sample.language]:
                yield self._item(sample, setting, test, training_set.request(test.symbols))

    def _find_sources(self, names: Sequence[str] | None) -> dict[str, Source]:
        own = {}
        if self._own_language:
            own[self._own_language.name] = self._own_language

        if names is None:
            names = list(own or LANGUAGES)
        names = distinct("language", [*names, *own])
        return {name: find_source(name, {**LANGUAGES, **own}, self.data, self.settings["seed"]) for name in names}

    def _draw_samples(self) -> list[Sample]:
        seeds: Sequence[int | None] = self.seeds
        if not seeds:
            seeds = [None]
        return [
            draw_sample(source, shots, seed, self.vary, self.negatives)
            for source, seed, shots in product(self._sources.values(), seeds, self.shots)
        ]

    def _check_test_strings(self) -> dict[tuple[str, int], bool | None]:
        """Return the exact checker's verdict on each test string, by language and row."""
        verdicts = {}
        for name, tests in self._test_strings.items():
            for test in tests:
                verdicts[name, test.row] = self._sources[name].is_member(test.symbols)
        return verdicts

    def _has_own_symbols(self, sample: Sample) -> bool:
        return sample.seed is not None and "symbols" in self.vary

    def _symbol_map_name(self, sample: Sample) -> str:
        if self._has_own_symbols(sample):
            return f"{sample.language}/seed-{sample.seed}"
        return sample.language

    def _request(self, message: Message, style: PromptStyle, *, thinking: bool) -> Request:
        if style.is_scored:
            return Request([message], choices=LABELS)

        settings = dict(self.settings)
        if style.max_tokens and thinking:
            settings["max_tokens"] = max(THINKING_TOKENS, settings["max_tokens"])
        elif style.max_tokens:
            settings["max_tokens"] = style.max_tokens
        return Request([message], **settings)

    def _item(self, sample: Sample, setting: Mapping[str, Any], test: Example, request: Request) -> Item:
        data = {
            "language": sample.language,
            "shots": sample.shots,
            "seed": sample.seed,
            **setting,
            "gold": test.label,
            "length": len(test.symbols),
            "kind": test.kind,
            "string": " ".join(test.symbols),
            "member": self._verdicts[sample.language, test.row],
        }
        return Item(self._item_id(sample, setting, test), request, data)

    def _item_id(self, sample: Sample, setting: Mapping[str, Any], test: Example) -> str:
        """Return an id that names the optional axes only where the sweep uses them, and ends in the test's row."""
        parts = [sample.language, setting["encoding"], setting["prompt"]]
        if len(self.templates) > 1 and setting["template"]:
            parts.append(setting["template"])
        if len(self.shots) > 1:
            parts.append(f"{sample.shots}-shot")
        if self.seeds:
            parts.append(f"seed-{sample.seed}")
        if "training_seed" in setting:
            parts.append(f"training-{setting['training_seed']}")
        parts.append(str(test.row))
        return "/".join(parts)
