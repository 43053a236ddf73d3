"""Ask each request once, remember the reply, and turn a study's items into one table.

The names in `__all__` are the public interface. docs/architecture.md is the map of the rest, which may change.
"""

from .api import classify, open_run, run_prompts, run_prompts_async, run_study, stream_prompts
from .backend import Backend, Call
from .engine import Engine
from .errors import BudgetError, ContextOverflowError, FanshotError, FatalError, RequestError, UsageError
from .message import Message
from .reply import Reply
from .request import Request
from .run import Run
from .study import Completer, Item, Row, Study
from .tasks.task import Command, Dataset, Task

__all__ = [
    "Backend", "BudgetError", "Call", "Command", "Completer", "ContextOverflowError", "Dataset", "Engine",
    "FanshotError", "FatalError", "Item", "Message", "Reply", "Request", "RequestError", "Row", "Run", "Study", "Task",
    "UsageError", "classify", "open_run", "run_prompts", "run_prompts_async", "run_study", "stream_prompts",
]  # fmt: skip
