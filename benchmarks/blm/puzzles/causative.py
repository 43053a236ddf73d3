"""The causative alternation, after the paper's Figure 5: transitive, intransitive, initial state, final state."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from ..puzzle import Option
from . import english, italian
from .draft import MULTIPLE, Dice, Draft, sentence
from .lexicons import Change, Domain, causative_en, causative_it

_PRESENT_OPTIONS = 6
"""How many of a hard set's eight options have row 7's subject and the present tense."""


class Event(NamedTuple):
    domain: Domain
    change: Change
    theme: str
    agent: str
    intent: str


@dataclass(frozen=True)
class Causative:
    domains: Sequence[Domain]
    intents: Sequence[str]
    """Adverbs that make the agent's will plain."""
    say_change: Callable[[Event], tuple[str, str]]
    """The transitive and the intransitive sentence."""
    say_state: Callable[[str, str, bool], str]
    """Takes a subject, a state, and whether it is past."""

    def drafts(self, lexical_type: str, answer_set: str, context_dice: Dice, answer_dice: Dice) -> Iterator[Draft]:
        events = [
            Event(domain, *words)
            for domain in self.domains
            for words in product(domain.changes, domain.themes, domain.agents, self.intents)
        ]
        for opening in context_dice.shuffled(events):
            pairs = [opening]
            while len(pairs) < 4:
                pairs.append(_next_pair(lexical_type, pairs, events, context_dice))
            first_cause, first, cause, last = pairs
            context = (
                *self.say_change(first_cause),
                self.say_state(first.theme, first.change.initial, True),
                self.say_state(first.theme, first.change.final, False),
                *self.say_change(cause),
                self.say_state(last.theme, last.change.initial, True),
            )
            distractors = self._paper(pairs) if answer_set == "paper" else self._hard(last, answer_dice)
            yield Draft(context, self.say_state(last.theme, last.change.final, False), distractors)

    def _paper(self, pairs: list[Event]) -> list[Option]:
        first_cause, first, cause, last = pairs
        return [
            self._option(last, first_cause.agent, first.change.final, past=False, kind="first-agent"),
            self._option(last, first.theme, first.change.final, past=True, kind="first-theme"),
            self._option(last, cause.agent, last.change.final, past=False, kind="agent"),
            self._option(last, last.theme, last.change.final, past=True, kind="tense"),
        ]

    def _hard(self, last: Event, dice: Dice) -> list[Option]:
        """Gold always has row 7's subject and `is`, so most of the distractors must have them too.

        An option with row 7's state or tense shares more of its words than gold does, so only half of the sets have
        any. The two options with another subject or tense take any state on offer, lest their votes mark the gold's.
        """
        echoes = dice.pick((True, False))
        unrelated = dice.shuffled(state for state in last.domain.states if state not in last.change.states)
        states = [last.change.final, *([last.change.initial] if echoes else []), *unrelated][:_PRESENT_OPTIONS]
        other, another, *_ = dice.shuffled(theme for theme in last.domain.themes if theme != last.theme)
        return [
            *(self._option(last, last.theme, state, past=False) for state in states[1:]),
            self._option(last, other, dice.pick(states), past=False),
            self._option(last, last.theme if echoes else another, dice.pick(states), past=echoes),
        ]

    def _option(self, last: Event, subject: str, state: str, *, past: bool, kind: str | None = None) -> Option:
        broken = {"subject": subject != last.theme, "tense": past, "state": state != last.change.final}
        breaks = tuple(filter(broken.get, broken))
        return Option(self.say_state(subject, state, past), kind or (MULTIPLE if breaks[1:] else breaks[0]), breaks)


def _next_pair(lexical_type: str, pairs: list[Event], events: Sequence[Event], dice: Dice) -> Event:
    """The event behind the next two rows."""
    last = pairs[-1]
    if len(pairs) == 2 or lexical_type == "III":
        return _unrelated(pairs, events, dice)
    if lexical_type == "II":
        used = {event.theme for event in pairs}
        return last._replace(theme=dice.pick([theme for theme in last.domain.themes if theme not in used]))
    return last


def _unrelated(pairs: list[Event], events: Sequence[Event], dice: Dice) -> Event:
    used = {word for event in pairs for word in _words(event)}
    while True:
        if used.isdisjoint(_words(event := dice.pick(events))):
            return event


def _words(event: Event) -> tuple[str, ...]:
    return (event.agent, event.theme, event.change.verb, *event.change.states)


def _english_change(event: Event) -> tuple[str, str]:
    agent, theme, verb = english.phrase(event.agent), english.phrase(event.theme), event.change.verb
    return sentence(agent, verb, theme, event.intent), sentence(theme, verb, event.change.manner)


def _english_state(subject: str, state: str, past: bool) -> str:
    return sentence(english.phrase(subject), "was" if past else "is", state)


def _italian_change(event: Event) -> tuple[str, str]:
    agent, theme, participle = italian.phrase(event.agent), italian.phrase(event.theme), event.change.verb
    agreeing = italian.agreeing(participle, False, italian.is_feminine(event.theme))
    transitive = sentence(agent, "ha", participle, theme, event.intent)
    return transitive, sentence(theme, "si è", agreeing, event.change.manner)


def _italian_state(subject: str, state: str, past: bool) -> str:
    agreeing = italian.agreeing(state, False, italian.is_feminine(subject))
    return sentence(italian.phrase(subject), "era" if past else "è", agreeing)


ENGLISH = Causative(causative_en.DOMAINS, causative_en.INTENTS, _english_change, _english_state)
ITALIAN = Causative(causative_it.DOMAINS, causative_it.INTENTS, _italian_change, _italian_state)
