"""What every study's report is made of. The names in `__all__` are public, for a task's `page`."""

from .blocks import Figure, Finding, Page, Section, Table, columns, count, decimal, percent, proportion
from .replies import reply_browser
from .runs import RunData
from .usage import notices, usage_section

__all__ = [
    "Figure", "Finding", "Page", "RunData", "Section", "Table", "columns", "count", "decimal", "notices", "percent",
    "proportion", "reply_browser", "usage_section",
]  # fmt: skip
