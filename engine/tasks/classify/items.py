"""Making one model's items: first the held-out examples, on which the blend is fitted, and then the inputs."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from ...study import SUPPORTING, Item
from .evidence import VOTERS, Evidence, PackedEvidence
from .examples import Example, without_outsized
from .folds import assign_folds, choose_held_out, labels_by_key, text_key, without_fold
from .lexical import Matches, TfidfIndex
from .prompter import Prompter
from .rows import InputRow, InputRows
from .study import BASELINES

_MAX_NEAREST_CHARACTERS = 1000
_PROMPT_ID_DIGITS = 16


@dataclass(frozen=True)
class Recipe:
    """How one model is asked.

    Attributes:
        prompter: Writes the requests.
        nearest: The number of nearest examples that follow the prefix.
        may_show_fewer: Whether their total length is limited, so that long texts keep their room and their speed.
        is_blended: Whether the items carry evidence, and held-out examples are asked too.
        shared_data: Data that every item that is asked carries.
    """

    prompter: Prompter
    nearest: int
    may_show_fewer: bool
    is_blended: bool
    shared_data: Mapping[str, Any]


class ItemMaker:
    """Makes the items of any model from one set of examples, so that the classifiers are trained only once."""

    def __init__(self, examples: Sequence[Example], shown: Sequence[Example], labels: Sequence[str], seed: int) -> None:
        """Keep the examples. `shown` are those of them that the prefix has."""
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
        """Say whether any of the rows has to be asked."""
        return any(self._needs_asking(row, rows) for row in chain.from_iterable(rows.chunks()))

    def items(self, rows: InputRows, recipe: Recipe) -> Iterator[Item]:
        """Yield the held-out examples' items, if there is a blend, and then one item for each row, in order."""
        if recipe.is_blended:
            yield from self._held_out_items(recipe)
        for chunk in rows.chunks():
            to_ask = [row for row in chunk if self._needs_asking(row, rows)]
            asked = {item.id: item for item in self._asked_items(to_ask, recipe)}
            for row in chunk:
                if row.id in asked:
                    yield asked[row.id]
                else:
                    yield self._unasked_item(row, recipe)

    def _needs_asking(self, row: InputRow, rows: InputRows) -> bool:
        """Say whether the model is asked about this row.

        A row that is an example, and has that example's label, keeps that label unasked. But where every row has a
        label, the table is a test set. Such a row is then asked, unless the prefix shows it.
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
        """Return the item of a row that is faulty, or whose label is copied from an example."""
        data = self._basic_data(row)
        if row.fault:
            data |= row.fault
        else:
            data["copied"] = True
        return Item(row.id, recipe.prompter.request(row.text), data)

    def _basic_data(self, row: InputRow) -> dict[str, Any]:
        return {"gold": row.gold, "in_prefix": text_key(row.text) in self._shown_keys, "copied": False}

    def _asked_items(self, rows: Sequence[InputRow], recipe: Recipe) -> Iterator[Item]:
        if not rows:
            return
        matches = self._matches([row.text for row in rows], recipe)
        baselines = self._baselines(rows, matches)
        evidence = None
        if recipe.is_blended:
            evidence = self._evidence_on(rows, matches)
        prefix_digest = _digest((recipe.prompter.instruction, self._shown))

        for number, row in enumerate(rows):
            nearest = _nearest_to_show(matches, number, recipe)
            data = {**recipe.shared_data, **self._basic_data(row), **baselines[number]}
            if evidence:
                data["evidence"] = evidence[number]
            if row.gold is not None:  # Two models are compared on the rows whose prompt ids are equal.
                data["prompt_id"] = _digest((prefix_digest, nearest, row.text))[:_PROMPT_ID_DIGITS]
            yield Item(row.id, recipe.prompter.request(row.text, nearest), data)

    def _evidence_on(self, rows: Sequence[InputRow], matches: Matches) -> list[PackedEvidence]:
        """Return each row's evidence. A row that will be scored gets none from a classifier that was trained on it."""
        evidence = self.evidence.for_matches(matches)
        trained_on = [number for number, row in enumerate(rows) if row.gold is not None and self._is_example(row)]
        held_out_evidence = self.evidence.for_held_out([rows[number].text for number in trained_on])
        for number in trained_on:
            evidence[number] = held_out_evidence[rows[number].text]
        return evidence

    def _baselines(self, rows: Sequence[InputRow], matches: Matches) -> list[dict[str, str]]:
        """Return the baselines' labels for each row, by column.

        Only a row with a gold label gets any. The baseline on all examples is left out where the prefix has them all,
        and for a row that it was trained on.
        """
        prefix_column, all_column = BASELINES
        has_spare_examples = len(self._shown) < len(self._examples)
        prefix_matches = matches
        if has_spare_examples:
            prefix_matches = Matches(lambda: self._prefix_index, matches.texts, neighbour_count=0)

        baselines = []
        for number, row in enumerate(rows):
            labels = {}
            if row.gold is not None:
                labels[prefix_column] = self._labels[prefix_matches.margins[number].argmax()]
                if has_spare_examples and not self._is_example(row):
                    labels[all_column] = self._labels[matches.margins[number].argmax()]
            baselines.append(labels)
        return baselines

    def _held_out_items(self, recipe: Recipe) -> Iterator[Item]:
        texts = [example.text for example in self.held_out]
        matches = self._matches(texts, recipe)
        evidence = self.evidence.for_held_out(texts)

        for number, example in enumerate(self.held_out):
            prompter = replace(recipe.prompter, examples=self._prefix_without(example))
            request = prompter.request(example.text, _nearest_to_show(matches, number, recipe))
            data = {**recipe.shared_data, SUPPORTING: example.label, "gold": None, "evidence": evidence[example.text]}
            # An input's id is printable text, which a no-break space is not. So the two cannot clash.
            yield Item(f"held-out\N{NO-BREAK SPACE}example {number + 1}", request, data)

    def _prefix_without(self, example: Example) -> Sequence[Example]:
        """Return the prefix's examples without this one.

        Its whole fold is taken out with it, so that a few prefixes serve all the held-out examples.
        """
        fold = self._prefix_folds.get(text_key(example.text))
        if fold is None:
            return self._shown
        return without_fold(self._shown, self._prefix_folds, fold)

    def _matches(self, texts: Sequence[str], recipe: Recipe) -> Matches:
        return Matches(lambda: self.evidence.index, texts, max(recipe.nearest, VOTERS))

    def _is_example(self, row: InputRow) -> bool:
        return text_key(row.text) in self._labels_by_key

    @cached_property
    def _prefix_folds(self) -> dict[str, int]:
        return assign_folds(self._shown, self._seed, may_empty_a_class=True)

    @cached_property
    def _prefix_index(self) -> TfidfIndex:
        return TfidfIndex(self._shown, self._labels)


def _nearest_to_show(matches: Matches, number: int, recipe: Recipe) -> list[Example]:
    """Return the examples that follow the prefix in the prompt for the text with this number, the nearest first."""
    if not recipe.nearest:
        return []
    nearest = []
    characters = 0
    for example, _ in matches.neighbours[number][: recipe.nearest]:
        characters += len(example.text)
        if recipe.may_show_fewer and characters > _MAX_NEAREST_CHARACTERS:
            break
        nearest.append(example)
    return nearest


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
