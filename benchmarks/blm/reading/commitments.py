"""Keeps track of the options that a reply stands by, as it takes one stance after another.

A verdict settles all that came before it. What comes after can unsettle it, by putting forward a rival, by casting
doubt on it, or by taking it back.
"""

from .stances import Act, Stance

_VERDICT_FIRMNESS = {Act.LEANS: 1, Act.CONCLUDES: 2, Act.MARKS: 3}
"""The acts that give a verdict, and how firm each is."""
_MIN_OPTIONS_IN_A_REVIEW = 3
"""A reply that names this many other options after its verdict is taken to be explaining why they lose."""


class Commitments:
    """The state of a reply after the stances that it has taken so far. Options are held by their letters."""

    def __init__(self) -> None:
        self.verdict: Act | None = None
        """The act that gave the current verdict, if there is one."""
        self.chosen: set[str] = set()
        """The options of that verdict. Without a verdict, the options that were approved."""
        self.dismissed: set[str] = set()
        """The options that were ruled out at any point."""
        self.was_withdrawn = False
        """Whether the reply took back a verdict."""

        self._rivals: set[str] = set()
        """Options that were put forward beside the chosen ones, and not dismissed since."""
        self._named_after_verdict: set[str] = set()
        """The other options that the reply has named since its verdict."""
        self._described_after_verdict: set[str] = set()
        """Those among them that it has not spoken against."""
        self._runners_up: set[str] = set()
        """The options that it has called a lesser answer. They become rivals if it questions the verdict."""
        self._is_in_doubt = False
        """Whether the reply has begun to question its choice. Any option that it then names is a rival."""
        self._last_named: frozenset[str] = frozenset()

    @property
    def has_standing_verdict(self) -> bool:
        """Whether the reply has given a verdict and has not begun to question it."""
        return self.verdict is not None and not self._is_in_doubt

    def open_options(self) -> set[str]:
        """Return the options that the reply has chosen, and those that it has left standing beside them.

        A change of mind can be worded in any way, but it has to name the new option. So an option that is singled
        out after the verdict stays open, whatever is said of it, unless the reply speaks against it.
        """
        letters = self.chosen | self._rivals
        if len(self._named_after_verdict) < _MIN_OPTIONS_IN_A_REVIEW:
            letters |= self._described_after_verdict
        return letters

    def take(self, stance: Stance) -> None:
        """Update the state with the reply's next stance."""
        if stance.letters:
            self._last_named = stance.letters
        letters = self._last_named

        if stance.act is Act.SWITCHES and self.verdict is None:
            return
        if stance.act is Act.RANKS_LOWER:
            self._runners_up |= letters
        if self.verdict is not None:
            self._named_after_verdict |= letters - self.chosen

        act = self._interpret(stance.act)
        if act in _VERDICT_FIRMNESS:
            self._give_verdict(act, stance.letters)
        elif act in (Act.APPROVES, Act.SUPPOSES, Act.HEADS):
            self._approve(act, letters)
        elif act is Act.BACKS:
            self._rivals |= letters
        elif act is Act.RECONSIDERS:
            self._is_in_doubt = bool(self.chosen)
            self._rivals |= self._runners_up
        elif act is Act.RETRACTS:
            self._dismiss(frozenset(self.chosen))
        elif act is Act.REJECTS:
            self._dismiss(letters)
        elif act in (Act.OBJECTS, Act.QUALIFIES):
            self._object_to(act, letters)
        elif act is Act.FAULTS:
            self._find_fault(letters)
        else:
            self._mention(act, letters)

    def _interpret(self, act: Act) -> Act:
        """Turn an act whose meaning depends on what came before into one whose meaning does not."""
        if act is Act.SWITCHES:
            return Act.RETRACTS
        if act is Act.DENIES:
            # A bare `not` is enough to drop an option on the way to a verdict, but not to show that a verdict stands.
            if self.has_standing_verdict:
                return Act.DESCRIBES
            return Act.FAULTS
        if act is Act.RANKS_LOWER:
            # A second choice loses to a verdict that stands. Without one, it is the option on offer.
            if self.has_standing_verdict:
                return Act.FAULTS
            return Act.APPROVES
        return act

    def _give_verdict(self, act: Act, letters: frozenset[str]) -> None:
        """Replace any earlier verdict, unless the new one is the weaker and nothing led up to the change."""
        is_weaker = self.verdict is not None and _VERDICT_FIRMNESS[act] < _VERDICT_FIRMNESS[self.verdict]
        confirms = bool(letters) and letters <= self.chosen
        if is_weaker and not confirms and not self._is_in_doubt:
            self._rivals |= letters
            return

        # Repeating a verdict in weaker words does not make it weaker.
        if not (is_weaker and confirms):
            self.verdict = act
        self.chosen = set(letters)
        self._rivals = set()
        self._named_after_verdict = set()
        self._described_after_verdict = set()
        self._runners_up = set()
        self._is_in_doubt = False

    def _approve(self, act: Act, letters: frozenset[str]) -> None:
        """Choose the options if there is no verdict. Otherwise they can only stand beside it."""
        if self.verdict is None:
            self.chosen |= letters
        elif act is Act.APPROVES or self._is_in_doubt:
            self._rivals |= letters
        elif act is Act.HEADS:
            self._described_after_verdict |= letters - self.chosen

    def _object_to(self, act: Act, letters: frozenset[str]) -> None:
        """Dismiss options that were merely put forward. A firm verdict survives, but an objection puts it in doubt."""
        is_about_firm_verdict = self.verdict in (Act.MARKS, Act.CONCLUDES) and letters & self.chosen
        if not is_about_firm_verdict:
            self._dismiss(letters)
        elif act is Act.OBJECTS:
            self._is_in_doubt = True

    def _find_fault(self, letters: frozenset[str]) -> None:
        """Dismiss the options, except a chosen one. While the reply is in doubt, it is the other way round."""
        if not self._is_in_doubt:
            self._dismiss(letters - self.chosen)
        elif letters & self.chosen:
            self._dismiss(letters)
        else:
            self._rivals |= letters

    def _mention(self, act: Act, letters: frozenset[str]) -> None:
        """Note options that the reply names without speaking for or against them."""
        if self.has_standing_verdict:
            if act is Act.DESCRIBES:
                self._described_after_verdict |= letters - self.chosen
        elif self.chosen:
            self._rivals |= letters

    def _dismiss(self, letters: frozenset[str]) -> None:
        self.dismissed |= letters
        self._rivals -= letters
        self._described_after_verdict -= letters
        if not letters & self.chosen:
            return

        self.chosen -= letters
        if not self.chosen:
            self.was_withdrawn = self.verdict is not None
            self.verdict = None
            self._is_in_doubt = False
