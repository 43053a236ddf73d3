"""A loopback stand-in for every hosted API that fanshot speaks.

It shares no code and no price table with fanshot, so that its bill can judge fanshot's. A rule that a provider
has and an SDK's types do not show is marked with its source.

Read it in this order:

1. `server` has `StandIn`, which a test holds. `rules` and `faults` have what the test can change.
2. `gateway` receives every HTTP call, and passes it to `live` or to a provider's batch API, built on `batches`.
3. `account` checks, answers and bills one request, with `models`, `tokens`, `caches` and `answers`.
4. `providers` has each provider's own form of requests, replies and errors.
5. `least_bill` computes the lower bound that tests compare bills with.
"""

from .answers import answer
from .faults import Canned
from .least_bill import least_bill_usd
from .rules import Rules
from .server import StandIn
from .tools import calling

__all__ = ["Canned", "Rules", "StandIn", "answer", "calling", "least_bill_usd"]
