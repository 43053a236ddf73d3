"""Choose the seed that a host is sent for one sample of a request."""

import hashlib

_DERIVED_SEEDS = 1 << 31
"""Every host takes a seed below this."""


def seed_to_send(seed: int, sample: int | None, allowed: range) -> int:
    """Return the seed for this sample. The first sample gets the user's own seed, if the host allows it.

    The other samples count up from a hash of that seed. Counting up from the seed itself would give seeds 1 and 2
    nearly the same draws.
    """
    if not sample and seed in allowed:
        return seed
    start = int.from_bytes(hashlib.sha256(str(seed).encode()).digest())
    return (start + (sample or 0)) % _DERIVED_SEEDS
