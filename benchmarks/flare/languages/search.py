"""Finding members of a language that has a checker and no sampler."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count, islice, product
from random import Random

from .language import MAX_LENGTHS, String, random_string

# How many candidates each stage of the search tries.
_SHORTEST_TRIES = 20_000
_RANDOM_TRIES = 4_000
_GROWN_TRIES = 60_000
_MAX_KEPT_PER_LENGTH = 200
_MAX_LENGTH = max(MAX_LENGTHS.values())


def strings_by_length(alphabet: String) -> Iterator[String]:
    """Yield every string over an alphabet, the shortest first."""
    for length in count():
        yield from product(alphabet, repeat=length)


class MemberSearch:
    """A sampler that draws from the members which one search has found.

    The search tries the shortest strings, then random ones, and then grows the members that it has by insertions. So
    the draws are not uniform, and can miss whole families of members.
    """

    def __init__(self, alphabet: String, contains: Callable[[String], bool]) -> None:
        self._alphabet = alphabet
        self._contains = contains

    def sample(self, rng: Random, max_length: int) -> String:
        """Draw a length that has a known member, and then a member. Raise IndexError if none is short enough."""
        lengths = [length for length in sorted(self._members_by_length) if length <= max_length]
        return rng.choice(self._members_by_length[rng.choice(lengths)])

    @cached_property
    def _members_by_length(self) -> dict[int, list[String]]:
        rng = Random("flare search")
        members: dict[int, list[String]] = {}
        lengths: list[int] = []  # In the order in which they were found.
        seen: set[String] = set()

        def consider(string: String) -> None:
            if len(string) > _MAX_LENGTH or string in seen or not self._contains(string):
                return
            seen.add(string)
            if len(string) not in members:
                members[len(string)] = []
                lengths.append(len(string))
            kept = members[len(string)]
            kept.append(string)
            if len(kept) > _MAX_KEPT_PER_LENGTH:
                kept.pop(rng.randrange(len(kept)))

        for string in islice(strings_by_length(self._alphabet), _SHORTEST_TRIES):
            consider(string)

        for _ in range(_RANDOM_TRIES):
            max_length = rng.choice(list(MAX_LENGTHS.values()))
            consider(random_string(rng, rng.randint(0, max_length), self._alphabet))
        if not members:
            return members

        for _ in range(_GROWN_TRIES):
            parent_lengths = lengths
            if rng.random() < 0.5:
                parent_lengths = lengths[-1:]  # The newest length is the likeliest to lead further.
            parent = rng.choice(members[rng.choice(parent_lengths)])
            consider(self._grow(parent, rng))
        return members

    def _grow(self, string: String, rng: Random) -> String:
        """Insert one symbol twice, as a mirror image or a copy would have it, or else make a few free insertions."""
        first = rng.randint(0, len(string) // 2)
        symbol = rng.choice(self._alphabet)
        mirrored = len(string) - first
        copied = first + (len(string) + 1) // 2
        second = rng.choice([0, 0, mirrored, copied])
        if second == 0:
            return self._insert_freely(string, rng)
        return (*string[:first], symbol, *string[first:second], symbol, *string[second:])

    def _insert_freely(self, string: String, rng: Random) -> String:
        """Make up to three insertions, each of random symbols or of a repeat of the symbols that follow."""
        for _ in range(rng.randint(1, 3)):
            position = rng.randint(0, len(string))
            size = rng.choice([1, 1, 2])
            inserted: String = ()
            if rng.random() < 0.5:
                inserted = string[position : position + size]
            if not inserted:
                inserted = random_string(rng, size, self._alphabet)
            string = string[:position] + inserted + string[position:]
        return string
