"""Runs the commands in a JSON list, and prints the most bytes that Python held plus the most that Arrow did."""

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
    print(tracemalloc.get_traced_memory()[1] + pa.default_memory_pool().max_memory())
