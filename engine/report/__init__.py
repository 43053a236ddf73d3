"""What every study's summary and report are made of. The names in `__all__` are public, for a task's `page`.

A task's `page` function takes stored runs and returns a `Page`, which is then written as files. Read in this order:

1. `runs.py`: a stored run, as a report gets it.
2. `blocks.py`: the parts of a page.
3. `usage.py`, `replies.py`, `methods.py` and `model_pairs.py`: sections that several studies share.
4. `page.py`, `tables.py` and `figures.py`: writing a page as HTML, CSV, LaTeX, SVG and PNG.

`stats.py` and `groups.py` do the arithmetic. `status.py` and `terminal.py` serve the summary that a command prints.
"""

from .blocks import Figure, Finding, Page, Section, Table, columns, count, decimal, percent, proportion
from .replies import reply_browser
from .runs import RunData
from .usage import notices, usage_section

__all__ = [
    "Figure",
    "Finding",
    "Page",
    "RunData",
    "Section",
    "Table",
    "columns",
    "count",
    "decimal",
    "notices",
    "percent",
    "proportion",
    "reply_browser",
    "usage_section",
]
