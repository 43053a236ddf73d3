"""The engine asks each request once, remembers the reply, and turns a study's items into one table.

The names in `__all__` are public. The files beside this one are the core, which is best read in this order:

1. What is asked: `request.py` (with `message.py` and `sampling.py`), `reply.py`, `keys.py`, `study.py`, `errors.py`.
2. Who answers: `backend.py`, and `calls.py`, which turns a request into a call to a backend.
3. Asking once: `model.py`, whose `complete` every request goes through, and `local.py`.
4. A job: `spec.py`, `item_queue.py`, `solving.py`, and `scheduler.py`, which has the one loop.
5. A command: `engine.py` opens a folder, `recording.py` writes it, and `runner.py` orders the jobs.
6. As you need them: `options.py`, `plan.py`, `features.py`, and a backend's lifetime in `lazy_backend.py` and
   `kept_weights.py`.

The core also has `items/`, `parsing/`, `store/`, `loading/`, `streaming/` and `message_forms/`. It imports none of the
features, which are `hosted/`, `tables/`, `openai_format/`, `tasks/`, `report/` and `migrations/`. `api/` joins them all
into the calls that programs make.
"""

from .api.functions import classify, open_run, run_prompts, run_prompts_async, run_study, stream_prompts
from .api.run import Run
from .backend import Backend, Call
from .engine import Engine
from .errors import BudgetError, ContextOverflowError, FanshotError, FatalError, RequestError, UsageError
from .message import Message
from .reply import Reply
from .request import Request
from .study import Completer, Item, Row, Study
from .tasks.task import Command, Dataset, Task

__all__ = [
    "Backend", "BudgetError", "Call", "Command", "Completer", "ContextOverflowError", "Dataset", "Engine",
    "FanshotError", "FatalError", "Item", "Message", "Reply", "Request", "RequestError", "Row", "Run", "Study", "Task",
    "UsageError", "classify", "open_run", "run_prompts", "run_prompts_async", "run_study", "stream_prompts",
]  # fmt: skip
