"""Finding members of a language that has only a checker."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from itertools import chain, count, islice, product
from random import Random

from .language import MAX_LENGTHS, String, random_string

_SHORTEST, _RANDOM, _GROWN = 20_000, 4_000, 60_000
_KEPT_A_LENGTH = 200


class MemberSearch:
    """It tries the shortest strings and random ones, and grows members by insertions. So it is not uniform."""

    def __init__(self, alphabet: String, contains: Callable[[String], bool]) -> None:
        self._alphabet, self._contains = alphabet, contains

    def sample(self, rng: Random, max_length: int) -> String:
        return rng.choice(self._members[rng.choice([n for n in sorted(self._members) if n <= max_length])])

    @cached_property
    def _members(self) -> dict[int, list[String]]:
        rng, longest = Random("flare search"), max(MAX_LENGTHS.values())
        members: defaultdict[int, list[String]] = defaultdict(list)
        lengths: list[int] = []
        seen: set[String] = set()

        def consider(string: String) -> None:
            if len(string) <= longest and string not in seen and self._contains(string):
                seen.add(string)
                if not (alike := members[len(string)]):
                    lengths.append(len(string))
                alike.append(string)
                if len(alike) > _KEPT_A_LENGTH:
                    alike.pop(rng.randrange(len(alike)))

        for string in islice(chain.from_iterable(product(self._alphabet, repeat=n) for n in count()), _SHORTEST):
            consider(string)
        for _ in range(_RANDOM):
            consider(random_string(rng, rng.randint(0, rng.choice(list(MAX_LENGTHS.values()))), self._alphabet))
        for _ in range(_GROWN if members else 0):
            length = rng.choice(lengths[-1:] if rng.random() < 0.5 else lengths)  # The newest is the frontier.
            consider(self._grown(rng.choice(members[length]), rng))
        return dict(members)

    def _grown(self, string: String, rng: Random) -> String:
        """With up to three insertions, some of them repeats, or with a pair placed as in a mirror image or a copy."""
        at, symbol, size = rng.randint(0, len(string) // 2), (rng.choice(self._alphabet),), len(string)
        if twin := rng.choice([0, 0, size - at, at + (size + 1) // 2]):
            return string[:at] + symbol + string[at:twin] + symbol + string[twin:]
        for _ in range(rng.randint(1, 3)):
            at, size = rng.randint(0, len(string)), rng.choice([1, 1, 2])
            repeated = string[at : at + size] if rng.random() < 0.5 else ()
            string = string[:at] + (repeated or random_string(rng, size, self._alphabet)) + string[at:]
        return string
