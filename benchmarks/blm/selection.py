"""Decides which puzzles a run asks, and which it shows as solved examples."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

from ...engine import UsageError
from ...engine.errors import known
from ...engine.report.groups import grouped
from .files import read_puzzles
from .puzzle import Kind, Puzzle
from .puzzles import ANSWER_SETS, DEFAULT_PROBLEMS, LANGUAGES_OF, LEXICAL_TYPES, answer_sets_of, generate

MAX_SHOTS = 60
"""This many generated puzzles of each kind are set aside as examples, whether or not they are shown.

The tests therefore do not depend on the number of examples, nor the examples on the number of tests.
"""
_DEFAULT_ITEMS = 20
_DEFAULT_TYPES = ("I", "III")
_LANGUAGES = ("en", "it")

Names = Sequence[str] | None
"""The names that the user gave for an option, or None if the option was not given."""


class PuzzleSet(NamedTuple):
    """The puzzles of one kind: those that are asked, and those that are shown as solved examples."""

    kind: Kind
    tests: Sequence[Puzzle]
    examples: Sequence[Puzzle]


@dataclass(frozen=True)
class Selection:
    """The user's choice of puzzles. A field that is None takes its default or, with a file, all that the file holds."""

    problems: Names = None
    languages: Names = None
    types: Names = None
    answers: Names = None
    items: int | None = None
    """The number of puzzles to ask of each kind."""
    shots: int = 0
    """The number of solved examples to show of each kind."""
    data: Path | None = None
    """A file of puzzles. Without one, they are generated."""
    encoding: str | None = None

    def puzzles(self, seed: int) -> list[PuzzleSet]:
        """Generate or read the puzzles, and return one set for each kind.

        Raises:
            UsageError: A name is unknown, the file cannot be read, or there are too few puzzles.
        """
        if self.data:
            return self._read_sets(self.data, seed)
        if self.shots > MAX_SHOTS:
            raise UsageError(f"There are {MAX_SHOTS} solved examples of a kind; lower --shots.")
        return self._generate_sets(seed)

    def _generate_sets(self, seed: int) -> list[PuzzleSet]:
        languages = chosen("language", self.languages, _LANGUAGES)
        types = chosen("lexical type", self.types, LEXICAL_TYPES, default=_DEFAULT_TYPES)
        answer_sets = chosen("answer set", self.answers, ANSWER_SETS, default=["paper"])
        problems = chosen("problem", self.problems, LANGUAGES_OF, default=DEFAULT_PROBLEMS)
        if self.problems is not None:
            for problem in problems:
                _check_has_puzzles(problem, languages, answer_sets)

        count = MAX_SHOTS + (self.items or _DEFAULT_ITEMS)
        sets = []
        for problem, language, lexical_type, answer_set in product(problems, languages, types, answer_sets):
            if language not in LANGUAGES_OF[problem] or answer_set not in answer_sets_of(problem):
                continue
            kind = Kind(problem, language, lexical_type, answer_set)
            try:
                puzzles = generate(problem, language, lexical_type, answer_set, count, seed)
            except UsageError:
                # The count in the generator's own message would include the examples.
                raise UsageError(f"There are not that many {kind.name} puzzles; lower --items to 500.") from None
            sets.append(PuzzleSet(kind, tests=puzzles[MAX_SHOTS:], examples=puzzles[: self.shots]))
        return sets

    def _read_sets(self, path: Path, seed: int) -> list[PuzzleSet]:
        """Read a file's puzzles. The last ones of each kind are its examples."""
        puzzles_by_kind = grouped(read_puzzles(path, seed, self.encoding), lambda puzzle: puzzle.kind)
        sets = []
        for kind in self._filter_kinds(list(puzzles_by_kind), path):
            puzzles = puzzles_by_kind[kind]
            examples = list(reversed(puzzles))[: self.shots]
            example_contexts = {example.context for example in examples}
            tests = [puzzle for puzzle in puzzles if puzzle.context not in example_contexts]
            if not tests:
                raise UsageError(f"The examples would use up the {kind.name} puzzles in {path}; lower --shots.")
            sets.append(PuzzleSet(kind, tests[: self.items], examples))
        return sets

    def _filter_kinds(self, kinds: list[Kind], path: Path) -> list[Kind]:
        """Return those of a file's kinds that match every option that was given."""
        names_by_field = {
            "problem": self.problems,
            "language": self.languages,
            "lexical_type": self.types,
            "answer_set": self.answers,
        }
        for field, names in names_by_field.items():
            if names is None:
                continue
            what = field.replace("_", " ")
            in_file = dict.fromkeys(getattr(kind, field) for kind in kinds)
            in_file.pop(None, None)
            if not in_file:
                raise UsageError(f"{path} does not give each puzzle's {what}, so that cannot be chosen.")
            wanted = chosen(what, names, in_file)
            kinds = [kind for kind in kinds if getattr(kind, field) in wanted]
        return kinds


def _check_has_puzzles(problem: str, languages: Sequence[str], answer_sets: Sequence[str]) -> None:
    """Check that the other options do not rule out a problem that the user named."""
    if set(languages).isdisjoint(LANGUAGES_OF[problem]):
        raise UsageError(f"There are no {problem} puzzles in {', '.join(languages)}; widen --languages.")
    if set(answer_sets).isdisjoint(answer_sets_of(problem)):
        raise UsageError(f"There is no {answer_sets[0]} answer set for {problem} puzzles; widen --answers.")


def chosen(what: str, names: Names, choices: Collection[str], default: Names = None) -> list[str]:
    """Return the choices that the user named, ignoring case. With no names, return the default, or else all choices.

    Raises:
        UsageError: A name is not among the choices. The message calls it a `what`.
    """
    if names is not None:
        spellings = {choice.lower(): choice for choice in choices}
        return known(what, [spellings.get(name.lower(), name) for name in names], choices)
    if default is not None:
        return list(default)
    return list(choices)
