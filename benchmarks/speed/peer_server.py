"""The loop of a peer's own process, which `peer_client` starts. It needs nothing but the standard library.

It reads lines of JSON from standard input, and answers each with one line. The first line sets up the model. Each later
line is one timed run, which begins with an empty prefix cache.
"""

import json
import logging
import os.path
import sys
from collections.abc import Callable, Sequence
from logging.handlers import BufferingHandler
from typing import Any


def serve(load: Callable[..., Any], modules: Sequence[str] = ()) -> None:
    """Answer until standard input closes.

    Args:
        load: It takes the first line's fields, and returns an object whose method `run` takes each later line's.
        modules: Those whose versions go into reports.
    """
    # The answers keep the real standard output. What the peer prints goes to standard error, which is the log.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    warnings = BufferingHandler(capacity=100)
    logging.getLogger("fanshot").addHandler(warnings)

    system = load(**json.loads(sys.stdin.readline()))
    versions = {name: sys.modules[name].__version__ for name in modules}
    started = {"versions": versions, "warnings": [record.getMessage() for record in warnings.buffer]}
    print(json.dumps(started), file=answers, flush=True)

    for line in sys.stdin:
        answer = system.run(**json.loads(line))
        print(json.dumps(answer), file=answers, flush=True)


def common_prefix(prompts: list[list[int]]) -> list[int]:
    """Return the tokens with which all the prompts begin."""
    return list(os.path.commonprefix(prompts))  # noqa: RUF071
