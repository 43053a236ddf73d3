"""What runs inside a side's process. As a module, it calls the function that its arguments name.

It imports little, because its own start counts toward a yardstick's time.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

READING = Path("stopwatch.txt")
"""The file in the scratch folder that holds the timed block's seconds on the clock, and then those of the CPU."""


@contextmanager
def stopwatch() -> Iterator[None]:
    """Time the block, which leaves out the imports and the set-up before it."""
    start = time.perf_counter()
    cpu_start = time.process_time()
    yield
    seconds = time.perf_counter() - start
    cpu_seconds = time.process_time() - cpu_start
    READING.write_text(f"{seconds} {cpu_seconds}")


if __name__ == "__main__":
    module_name, function_name, *arguments = sys.argv[1:]
    getattr(import_module(module_name), function_name)(*arguments)
