"""Ask each request once, remember the reply, and turn a study's items into one table.

The names in `__all__` are the public interface. Everything else in this package may change.
"""

from .backend import Backend, Call
from .blocking import run_prompts, run_study
from .core import Engine
from .errors import BudgetError, ContextOverflowError, FanshotError, FatalError, RequestError, UsageError
from .request import Message, Reply, Request
from .study import Completer, Item, Row, Study

__all__ = [
    "Backend",
    "BudgetError",
    "Call",
    "Completer",
    "ContextOverflowError",
    "Engine",
    "FanshotError",
    "FatalError",
    "Item",
    "Message",
    "Reply",
    "Request",
    "RequestError",
    "Row",
    "Study",
    "UsageError",
    "run_prompts",
    "run_study",
]
