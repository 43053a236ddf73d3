"""The generator for the causative alternation, after the paper's Figure 5.

The eight rows are four pairs, and each pair tells of one event:

    1-2 and 5-6: The chemist opened the jar on purpose. The jar opened suddenly.  (transitive, intransitive)
    3-4 and 7-8: The jar was closed. The jar is open.                             (initial state, final state)
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from ..puzzle import Option
from . import english, italian
from .draft import MULTIPLE, Dice, Draft, broken_rules, sentence
from .lexicons import Change, Domain, causative_en, causative_it

_PRESENT_OPTIONS = 6
"""How many of a hard answer set's eight options have row 7's subject and the present tense."""


class Event(NamedTuple):
    """An agent deliberately changes the state of a theme."""

    domain: Domain
    change: Change
    theme: str
    agent: str
    intent: str

    @property
    def words(self) -> tuple[str, ...]:
        return (self.agent, self.theme, self.change.verb, *self.change.states)


@dataclass(frozen=True)
class Causative:
    """The causative problem in one language."""

    domains: Sequence[Domain]
    intents: Sequence[str]
    """Adverbs that say that the agent acted on purpose."""
    write_change: Callable[[Event], tuple[str, str]]
    """Writes an event's transitive and intransitive sentences."""
    write_state: Callable[[str, str, bool], str]
    """Writes a sentence from a subject, a state, and whether it is in the past."""

    def drafts(self, lexical_type: str, answer_set: str, context_dice: Dice, answer_dice: Dice) -> Iterator[Draft]:
        """Yield one draft for each possible first event, in a random order."""
        all_events = []
        for domain in self.domains:
            for words in product(domain.changes, domain.themes, domain.agents, self.intents):
                all_events.append(Event(domain, *words))

        for opening in context_dice.shuffled(all_events):
            events = [opening]
            while len(events) < 4:
                events.append(_next_event(lexical_type, events, all_events, context_dice))

            first_action, first_result, second_action, last = events
            context = (
                *self.write_change(first_action),
                self.write_state(first_result.theme, first_result.change.initial, True),
                self.write_state(first_result.theme, first_result.change.final, False),
                *self.write_change(second_action),
                self.write_state(last.theme, last.change.initial, True),
            )
            if answer_set == "paper":
                distractors = self._paper_distractors(events)
            else:
                distractors = self._hard_distractors(last, answer_dice)
            yield Draft(context, self.write_state(last.theme, last.change.final, False), distractors)

    def _paper_distractors(self, events: list[Event]) -> list[Option]:
        first_action, first_result, second_action, last = events
        return [
            self._option(last, first_action.agent, first_result.change.final, past=False, kind="first-agent"),
            self._option(last, first_result.theme, first_result.change.final, past=True, kind="first-theme"),
            self._option(last, second_action.agent, last.change.final, past=False, kind="agent"),
            self._option(last, last.theme, last.change.final, past=True, kind="tense"),
        ]

    def _hard_distractors(self, last: Event, dice: Dice) -> list[Option]:
        """Return distractors among which no surface cue finds the right option.

        The right option always has row 7's subject and `is`, so most of the distractors must have them too. An option
        with row 7's state or tense shares more words with that row than the right option does, so only half of the
        puzzles have any.
        """
        echoes_row_7 = dice.pick((True, False))
        states = [last.change.final]
        if echoes_row_7:
            states.append(last.change.initial)
        states += dice.shuffled(state for state in last.domain.states if state not in last.change.states)
        states = states[:_PRESENT_OPTIONS]
        distractors = [self._option(last, last.theme, state, past=False) for state in states[1:]]

        # Two more have another subject or tense. They take any state on offer, so that a vote among the options does
        # not single out the right state.
        other_themes = dice.shuffled(theme for theme in last.domain.themes if theme != last.theme)
        distractors.append(self._option(last, other_themes[0], dice.pick(states), past=False))
        if echoes_row_7:
            distractors.append(self._option(last, last.theme, dice.pick(states), past=True))
        else:
            distractors.append(self._option(last, other_themes[1], dice.pick(states), past=False))
        return distractors

    def _option(self, last: Event, subject: str, state: str, *, past: bool, kind: str | None = None) -> Option:
        """Return a wrong option for a puzzle whose rows 7 and 8 tell of `last`. By default its fault is its kind."""
        breaks = broken_rules({"subject": subject != last.theme, "tense": past, "state": state != last.change.final})
        default_kind = MULTIPLE
        if len(breaks) == 1:
            default_kind = breaks[0]
        return Option(self.write_state(subject, state, past), kind or default_kind, breaks)


def _next_event(lexical_type: str, events: list[Event], all_events: Sequence[Event], dice: Dice) -> Event:
    """Return the event behind the next pair of rows. Row 5 starts on new words in every lexical type."""
    previous = events[-1]
    if len(events) == 2 or lexical_type == "III":
        return _unrelated_event(events, all_events, dice)
    if lexical_type == "II":
        used_themes = {event.theme for event in events}
        new_theme = dice.pick([theme for theme in previous.domain.themes if theme not in used_themes])
        return previous._replace(theme=new_theme)
    return previous


def _unrelated_event(events: list[Event], all_events: Sequence[Event], dice: Dice) -> Event:
    """Draw an event that shares no word with `events`."""
    used_words: set[str] = set()
    for event in events:
        used_words.update(event.words)

    while True:
        candidate = dice.pick(all_events)
        if used_words.isdisjoint(candidate.words):
            return candidate


def _english_change(event: Event) -> tuple[str, str]:
    theme = english.phrase(event.theme)
    transitive = sentence(english.phrase(event.agent), event.change.verb, theme, event.intent)
    intransitive = sentence(theme, event.change.verb, event.change.manner)
    return transitive, intransitive


def _english_state(subject: str, state: str, past: bool) -> str:
    copula = "was" if past else "is"
    return sentence(english.phrase(subject), copula, state)


def _italian_change(event: Event) -> tuple[str, str]:
    theme = italian.phrase(event.theme)
    participle = event.change.verb
    agreeing_participle = italian.agreeing(participle, plural=False, feminine=italian.is_feminine(event.theme))
    transitive = sentence(italian.phrase(event.agent), "ha", participle, theme, event.intent)
    intransitive = sentence(theme, "si è", agreeing_participle, event.change.manner)
    return transitive, intransitive


def _italian_state(subject: str, state: str, past: bool) -> str:
    copula = "era" if past else "è"
    agreeing_state = italian.agreeing(state, plural=False, feminine=italian.is_feminine(subject))
    return sentence(italian.phrase(subject), copula, agreeing_state)


ENGLISH = Causative(causative_en.DOMAINS, causative_en.INTENTS, _english_change, _english_state)
ITALIAN = Causative(causative_it.DOMAINS, causative_it.INTENTS, _italian_change, _italian_state)
