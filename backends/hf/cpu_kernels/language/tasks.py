"""How threads share a kernel's work. The work is cut into numbered tasks, and a thread claims more when it is free."""

from typing import Any, TypeAlias

from numba import types

from . import compiled, intrinsic
from .pointers import INTEGERS

Tasks: TypeAlias = Any
"""Points to what the threads share: the next task's number, the number of threads, and then the kernel's operands."""
TASKS = INTEGERS
_THREADS_INDEX = 1
_OPERANDS_INDEX = 2


@intrinsic
def operands_after(typing: Any, tasks: Any, operands_class: Any) -> Any:
    """Read the kernel's operands, given their type."""
    operands_type = operands_class.instance_type

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(arguments[0], [context.get_constant(types.int64, _OPERANDS_INDEX)])
        return builder.load(builder.bitcast(address, context.get_value_type(operands_type).as_pointer()))

    return operands_type(tasks, operands_class), generate


@intrinsic
def claim(typing: Any, tasks: Any, count: Any) -> Any:
    """Take the next `count` tasks for this thread, and return the first one's number. It may be past the last task."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", arguments[0], arguments[1], "monotonic")

    return types.int64(tasks, types.int64), generate


@compiled
def thread_count(tasks: Tasks) -> int:
    threads: int = tasks[_THREADS_INDEX]
    return threads


@compiled
def claim_share(tasks: Tasks, task_count: int) -> tuple[int, int]:
    """Take a run of tasks, and return its start and its stop. It is empty when no task is left.

    The first runs are long, so that a thread reads memory in order. The last are short, so that all end together.
    """
    unclaimed = task_count - claim(tasks, 0)
    share = max(1, unclaimed // (2 * thread_count(tasks)))
    start = claim(tasks, share)
    return start, min(start + share, task_count)
