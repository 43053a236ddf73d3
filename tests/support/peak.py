"""Runs the commands in a JSON list, and prints the sum of Python's and Arrow's peak memory, in bytes."""

import json
import sys
import tracemalloc

import pyarrow as pa
from commands import invoke

if __name__ == "__main__":
    import fanshot.cli.app  # noqa: F401  Tracing the imports would be slow.

    tracemalloc.start()
    for command in json.loads(sys.argv[1]):
        assert invoke(*command) == 0, command

    _, python_bytes = tracemalloc.get_traced_memory()
    arrow_bytes = pa.default_memory_pool().max_memory()
    print(python_bytes + arrow_bytes)
