"""One model's items: the held-out examples, and then the inputs."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from ...request import Request
from ...study import SUPPORTING, Item
from .evidence import VOTERS, Evidence, Packed
from .examples import Example, Prompter, without_outsized
from .folds import assign_folds, choose_held_out, labels_by_key, text_key, without_fold
from .lexical import Lexicon, Matches
from .rows import InputRow, InputRows
from .study import BASELINES

_NEAREST_CHARACTERS = 1000
_PROMPT_ID_DIGITS = 16


@dataclass(frozen=True)
class Recipe:
    """How one model is asked."""

    prompter: Prompter
    nearest: int
    """The number of nearest examples that follow the prefix."""
    may_show_fewer: bool
    """Whether those end at a length, so that long texts keep their room and speed."""
    blends: bool
    shared_data: Mapping[str, Any]


class ItemMaker:
    def __init__(self, examples: Sequence[Example], shown: Sequence[Example], labels: Sequence[str], seed: int) -> None:
        """`shown` are those of the examples that the prefix has."""
        self.evidence = Evidence(examples, labels, seed)
        self._examples = examples
        self._shown = shown
        self._labels = labels
        self._seed = seed
        self._labels_by_key = labels_by_key(examples)
        self._shown_keys = {text_key(example.text) for example in shown}

    @cached_property
    def held_out(self) -> list[Example]:
        """The examples that a model is asked about. One whose fold is the whole prefix would leave no prompt."""
        chosen = choose_held_out(without_outsized(self._examples), self._shown, self._seed)
        return [example for example in chosen if self._prefix_without(example)]

    def needs_a_model(self, rows: InputRows) -> bool:
        return any(self._needs_asking(row, rows) for row in chain.from_iterable(rows.chunks()))

    def items(self, rows: InputRows, recipe: Recipe) -> Iterator[Item]:
        if recipe.blends:
            yield from self._held_out_items(recipe)
        for chunk in rows.chunks():
            to_ask = [row for row in chunk if self._needs_asking(row, rows)]
            asked = {item.id: item for item in self._asked_items(to_ask, recipe)}
            for row in chunk:
                yield asked.get(row.id) or self._unasked_item(row, recipe)

    def _needs_asking(self, row: InputRow, rows: InputRows) -> bool:
        """A row that is an example, and has that example's label, needs no other.

        But where every row has a label, the table is a test. Such a row is then asked, unless the prefix shows it.
        """
        if row.fault:
            return False
        if row.gold is None:
            return True
        key = text_key(row.text)
        if row.gold not in self._labels_by_key.get(key, ()):
            return True
        return key not in self._shown_keys and not rows.has_unlabelled

    def _unasked_item(self, row: InputRow, recipe: Recipe) -> Item:
        data = self._data_of(row) | (row.fault or {"copied": True})
        return Item(row.id, recipe.prompter.request(row.text), data)

    def _data_of(self, row: InputRow) -> dict[str, Any]:
        return {"gold": row.gold, "in_prefix": text_key(row.text) in self._shown_keys, "copied": False}

    def _asked_items(self, rows: Sequence[InputRow], recipe: Recipe) -> Iterator[Item]:
        if not rows:
            return
        matches = self._matches([row.text for row in rows], recipe)
        baselines = self._baselines(rows, matches)
        evidence = self._evidence_on(rows, matches) if recipe.blends else None
        prefix_digest = hashlib.sha256(ascii((recipe.prompter.instruction, self._shown)).encode()).hexdigest()
        for number, row in enumerate(rows):
            nearest = _nearest_to_show(matches, number, recipe)
            data = {**recipe.shared_data, **self._data_of(row), **baselines[number]}
            if evidence:
                data["evidence"] = evidence[number]
            if row.gold is not None:
                digest = hashlib.sha256(ascii((prefix_digest, nearest, row.text)).encode())
                data["prompt_id"] = digest.hexdigest()[:_PROMPT_ID_DIGITS]
            yield Item(row.id, recipe.prompter.request(row.text, nearest), data)

    def _evidence_on(self, rows: Sequence[InputRow], matches: Matches) -> list[Packed]:
        """A row that will be scored gets no evidence from a classifier that was trained on it."""
        evidence = self.evidence.for_matches(matches)
        seen = [number for number, row in enumerate(rows) if row.gold is not None and self._is_example(row)]
        held_out = self.evidence.for_held_out([rows[number].text for number in seen])
        for number in seen:
            evidence[number] = held_out[rows[number].text]
        return evidence

    def _baselines(self, rows: Sequence[InputRow], matches: Matches) -> list[dict[str, str]]:
        """Each row's baselines, if it has a label to score them against, and they were not trained on it."""
        found: list[dict[str, str]] = [{} for _ in rows]
        if all(row.gold is None for row in rows):
            return found
        of_prefix = matches
        if len(self._shown) < len(self._examples):
            of_prefix = Matches(lambda: self._prefix_lexicon, matches.texts, 0)
        for number, row in enumerate(rows):
            if row.gold is None:
                continue
            found[number][BASELINES[0]] = self._labels[of_prefix.margins[number].argmax()]
            if of_prefix is not matches and not self._is_example(row):
                found[number][BASELINES[1]] = self._labels[matches.margins[number].argmax()]
        return found

    def _held_out_items(self, recipe: Recipe) -> Iterator[Item]:
        texts = [example.text for example in self.held_out]
        matches = self._matches(texts, recipe)
        evidence = self.evidence.for_held_out(texts)
        for number, example in enumerate(self.held_out):
            request = self._held_out_request(example, _nearest_to_show(matches, number, recipe), recipe)
            data = {**recipe.shared_data, SUPPORTING: example.label, "gold": None, "evidence": evidence[example.text]}
            # An input's id is printable text, which a no-break space is not. So the two cannot clash.
            yield Item(f"held-out\N{NO-BREAK SPACE}example {number + 1}", request, data)

    def _held_out_request(self, example: Example, nearest: Sequence[Example], recipe: Recipe) -> Request:
        prompter = replace(recipe.prompter, examples=self._prefix_without(example))
        return prompter.request(example.text, nearest)

    def _prefix_without(self, example: Example) -> Sequence[Example]:
        """If the prefix has this example, its whole fold is taken out, so that a few prefixes serve all of them."""
        fold = self._prefix_folds.get(text_key(example.text))
        if fold is None:
            return self._shown
        return without_fold(self._shown, self._prefix_folds, fold)

    def _matches(self, texts: Sequence[str], recipe: Recipe) -> Matches:
        return Matches(lambda: self.evidence.lexicon, texts, max(recipe.nearest, VOTERS))

    def _is_example(self, row: InputRow) -> bool:
        return text_key(row.text) in self._labels_by_key

    @cached_property
    def _prefix_folds(self) -> dict[str, int]:
        return assign_folds(self._shown, self._seed, may_empty_a_class=True)

    @cached_property
    def _prefix_lexicon(self) -> Lexicon:
        return Lexicon(self._shown, self._labels)


def _nearest_to_show(matches: Matches, number: int, recipe: Recipe) -> list[Example]:
    if not recipe.nearest:
        return []
    nearest = []
    characters = 0
    for example, _ in matches.neighbours[number][: recipe.nearest]:
        characters += len(example.text)
        if recipe.may_show_fewer and characters > _NEAREST_CHARACTERS:
            break
        nearest.append(example)
    return nearest
