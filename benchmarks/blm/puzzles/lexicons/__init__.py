"""The words of the puzzles, in groups within which every combination makes sense."""

from typing import NamedTuple

Words = tuple[str, ...]
"""Entries of a lexicon. `english.py` and `italian.py` say how an entry is written."""
Frame = tuple[Words, ...]
"""For each slot of a sentence, the entries that can fill it."""


class Change(NamedTuple):
    """A verb of change, the states before and after it, and an adverb for the manner in which it happens."""

    verb: str
    initial: str
    final: str
    manner: str

    @property
    def states(self) -> Words:
        return self.initial, self.final


class Domain(NamedTuple):
    """Things (themes) that undergo the same changes, and people (agents) who would bring those about.

    The changes must span at least four pairs of states, to supply the options of a hard answer set.

    The paper's distractors put an agent in a theme's state, so agents are adults and no state is a colour.
    """

    agents: Words
    themes: Words
    changes: tuple[Change, ...]

    @property
    def states(self) -> Words:
        """Every state of the domain's changes, once each."""
        states: list[str] = []
        for change in self.changes:
            states += change.states
        return tuple(dict.fromkeys(states))


def entries(text: str) -> Words:
    """Split a comma-separated list of entries."""
    return tuple(text.split(", "))


def frame(*slots: str) -> Frame:
    """Build a frame from a comma-separated list of entries for each slot."""
    return tuple(map(entries, slots))


def domain(agents: str, themes: str, *changes: Change) -> Domain:
    """Build a domain from comma-separated lists of agents and themes."""
    return Domain(entries(agents), entries(themes), changes)
