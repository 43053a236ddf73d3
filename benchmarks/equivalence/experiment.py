"""The experiment: an item for each instance of each condition and of its controls."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from random import Random
from typing import Any

from ...engine import Message, Request, UsageError
from ...engine.errors import known
from ...engine.study import DEFAULT_LIMIT, THINKING_TOKENS, Item
from .design import SETS, Design, Trial, Words
from .stimuli import BUILT_IN_LISTS, CONDITIONS, EMBEDDED_CONDITIONS, FIXED_WORDS, Stimuli, read_lists
from .vectors import WordVectors
from .wording import GOES_WITH, TEMPLATES, Wording

NO_TRAINING = "no-training"
SHUFFLED_FEEDBACK = "shuffled-feedback"
CONTROLS = (NO_TRAINING, SHUFFLED_FEEDBACK)
DEFAULT_MAX_TOKENS = 32


class Experiment:
    """All that one run of the study asks.

    Making an experiment checks every name and reads the word lists, so that a mistake shows before any model loads.

    Args:
        design: The procedure of each instance.
        conditions: Some of `CONDITIONS`. The default is all that the design allows, or with `words` all that use them.
        controls: Some of `CONTROLS`, to run beside each condition.
        instances: The number of conversations in each condition.
        words: A file of the user's own word lists.
        template: The name of a built-in template, or the path of a template file.
        settings: Sampling settings. Their `seed` also draws the words and the trials.

    Raises:
        UsageError: A name is unknown, a file is malformed, or the arguments do not go together.
    """

    def __init__(
        self,
        design: Design,
        *,
        conditions: Sequence[str] | None = None,
        controls: Sequence[str] | None = None,
        instances: int = 100,
        words: Path | None = None,
        template: str = "default",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.design = design
        self.instances = instances

        if conditions is None and words:
            conditions = EMBEDDED_CONDITIONS
        elif conditions is None:
            conditions = [condition for condition in CONDITIONS if self._allows(condition)]
        self.conditions = known("condition", conditions, CONDITIONS)
        self.controls: list[str] = []
        if controls is not None:
            self.controls = known("control", controls, CONTROLS)

        settings = settings or {}
        self.settings = {"max_tokens": DEFAULT_MAX_TOKENS, **settings}
        self._has_default_limit = "max_tokens" not in settings
        self.seed = settings.get("seed", 0)

        self._word_lists = read_lists(words or BUILT_IN_LISTS)
        self._template = TEMPLATES.load(template)
        self._wording = Wording.from_sections(self._template.sections)

        self._check_template(template)
        self._check_conditions(has_own_words=words is not None)

    @property
    def words_to_embed(self) -> list[str]:
        """Every word of the lists if a condition draws from them, and otherwise none."""
        words = []
        if any(condition in EMBEDDED_CONDITIONS for condition in self.conditions):
            for word_list in self._word_lists.values():
                words += word_list
        return words

    @property
    def config(self) -> dict[str, Any]:
        """What the run folder records about the experiment."""
        word_lists = None
        if self.words_to_embed:
            word_lists = self._word_lists
        return {
            "conditions": self.conditions,
            "controls": self.controls,
            "instances": self.instances,
            "seed": self.seed,
            "design": asdict(self.design),
            "template": self._template.name,
            "wording": {"introduction": self._introduction, **self._wording._asdict()},
            "words": word_lists,
            **self.settings,
        }

    def items(self, vectors: WordVectors | None, *, thinking: bool = False) -> Iterator[Item]:
        """Yield an item for each instance. A control has the words and the trials of the instance with its number.

        Args:
            vectors: The vectors of `words_to_embed`, or None if there are none.
            thinking: Whether the model reasons before it answers, and so needs a higher default limit on a reply.
        """
        stimuli = Stimuli(self.design.classes, list(self._word_lists.values()), vectors)
        opening = Message("user", (f"{self._introduction}\n\n", ""))
        settings = dict(self.settings)
        if thinking and self._has_default_limit:
            settings["max_tokens"] = THINKING_TOKENS

        for condition, control, instance in product(self.conditions, [None, *self.controls], range(self.instances)):
            if instance > 0 and self._instances_are_identical(condition, control):
                continue
            rng = Random(f"{self.seed}/{condition}/{instance}")
            words = stimuli.draw(condition, instance, rng)

            data: dict[str, Any] = {
                "condition": condition,
                "control": control,
                "instance": instance,
                DEFAULT_LIMIT: self._has_default_limit,
                "wording": self._wording,
            }
            if vectors and condition in EMBEDDED_CONDITIONS:
                for set_name in SETS:
                    data[distance_column(set_name)] = vectors.distance(words[set_name])
            data["design"] = asdict(self.design)
            data["trials"] = self._draw_trials(words, control, rng)
            yield Item(_item_id(condition, control, instance), Request([opening], **settings, sample=instance), data)

    @property
    def _introduction(self) -> str:
        if self.design.non_matching:
            return self._template.sections["non-matching"]
        return self._template.sections["introduction"]

    def _allows(self, condition: str) -> bool:
        return self.design.classes == 2 or condition not in FIXED_WORDS

    def _check_template(self, name: str) -> None:
        """Refuse a template of the user's whose introduction would silently go unused."""
        if not self.design.non_matching or name == GOES_WITH:
            return
        changed = TEMPLATES.changes(self._template)
        if "introduction" in changed and "non-matching" not in changed:
            raise UsageError(f"--non-matching does not use [introduction]; write [non-matching] in {name}.")

    def _check_conditions(self, *, has_own_words: bool) -> None:
        for condition in self.conditions:
            if not self._allows(condition):
                raise UsageError(f"The {condition} condition has two classes; leave it or --classes out.")
        if has_own_words and not self.words_to_embed:
            raise UsageError("--words serves the categories and distance conditions; name one in --conditions.")

        min_words = self.design.classes
        if "distance" in self.conditions:
            min_words += 1  # Otherwise the near words and the far words would be the same.
        for name, word_list in self._word_lists.items():
            if len(word_list) < min_words:
                raise UsageError(
                    f"The list {name!r} is too short for these conditions; give it {min_words} words or more."
                )

    def _instances_are_identical(self, condition: str, control: str | None) -> bool:
        """Check whether all instances would be the same prompts, answered greedily, and so be one observation."""
        if self.design.running_tests or self.settings.get("temperature"):
            return False
        return condition in FIXED_WORDS and control == NO_TRAINING

    def _draw_trials(self, words: Words, control: str | None, rng: Random) -> dict[str, list[Trial]]:
        """Return the trials by phase. All three are drawn first, so that a control shares them with its instance."""
        training = self.design.training(words, rng)
        criterion = self.design.criterion_probes(words, rng)
        tests = self.design.test_probes(words, rng)

        if control == NO_TRAINING:
            training = []
        elif control == SHUFFLED_FEEDBACK:
            training = [trial._replace(rewarded=rng.choice(trial.comparisons)) for trial in training]
        if self.design.criterion == "last-attempt" and training:
            criterion = []
        return {"train": training, "criterion": criterion, "test": tests}


def distance_column(set_name: str) -> str:
    """Return the name of the column that holds the distance between a set's words."""
    return f"{set_name.lower()}_distance"


def _item_id(condition: str, control: str | None, instance: int) -> str:
    if control:
        return f"{condition}/{control}/{instance}"
    return f"{condition}/{instance}"
