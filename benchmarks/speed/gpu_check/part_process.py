"""The process of one part of `fanshot gpu-check`.

`supervisor` runs this module with three arguments: the part's name, the setup as JSON, and the file for the figures.
A part is an async generator that takes the setup and a temporary folder, and yields some figures at a time. They are
written at once, so they outlast a part that crashes or is stopped.
"""

import json
import logging
import pkgutil
import sys
from logging.handlers import BufferingHandler
from pathlib import Path

from ....engine.threads import run_to_end
from .supervisor import PARTS
from .workloads import Figures, Setup

_MAX_WARNINGS = 1000


async def _run_part(name: str, setup: Setup, out: Path) -> None:
    """Run one part. Its warnings join its figures, because they tell of a kernel or a graph that failed its check."""
    warnings = BufferingHandler(_MAX_WARNINGS)
    warnings.setLevel(logging.WARNING)
    logging.getLogger("fanshot").addHandler(warnings)
    figures: Figures = {}

    def write_figures() -> None:
        figures["warnings"] = sorted({record.getMessage() for record in warnings.buffer})
        draft = out.with_suffix(".draft")
        draft.write_text(json.dumps(figures))
        draft.replace(out)

    scratch = out.with_name("scratch")
    scratch.mkdir()
    part = pkgutil.resolve_name(f"{__package__}.{PARTS[name].function}")
    try:
        async for new_figures in part(setup, scratch):
            figures.update(new_figures)
            write_figures()
    finally:
        write_figures()


if __name__ == "__main__":
    run_to_end(_run_part(sys.argv[1], Setup(**json.loads(sys.argv[2])), Path(sys.argv[3])))
