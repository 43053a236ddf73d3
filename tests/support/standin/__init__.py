"""A loopback stand-in for every hosted API that fanshot speaks.

It shares no code and no price table with fanshot, so that its bill can judge fanshot's. A rule that a provider
has and an SDK's types do not show is marked with its source.
"""

from .answers import answer
from .faults import Canned
from .least_bill import least_bill_usd
from .rules import Rules
from .server import StandIn
from .tools import calling

__all__ = ["Canned", "Rules", "StandIn", "answer", "calling", "least_bill_usd"]
