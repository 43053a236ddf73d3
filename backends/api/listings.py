"""Read a provider's listings of batches, files and results, page by page."""

import re
from collections.abc import AsyncGenerator, Callable
from typing import Any

from ...engine.hosted.faults import TransientError
from .client import HttpClient
from .documents import Document, text_at

MAX_PAGES = 100_000
"""A page may hold a single long result, and no batch has more requests than this."""

NextQuery = Callable[[Document], Document | None]
"""Gives the query parameters that lead from a page to the next one, or None for the last page."""

_ID = re.compile(r"((files|batches)/)?\w[\w.:-]*", re.ASCII)


async def paged(http: HttpClient, path: str, field: str, next_query: NextQuery, **query: Any) -> AsyncGenerator[Any]:
    """Yield the entries of a listing.

    Args:
        http: The provider's client.
        path: The listing's path.
        field: The field in which a page has its entries.
        next_query: Leads from a page with entries to the next page.
        **query: The query parameters of the first page.

    Raises:
        TransientError: A page is unreadable, or the pages do not end.
    """
    previous_page = None
    for _ in range(MAX_PAGES):
        page = await http.get(path, **query)
        if page == previous_page:
            break
        previous_page = page

        entries = page.get(field)
        if not isinstance(entries, list):
            raise TransientError("The provider's listing was unreadable.")
        if not entries:
            return
        for entry in entries:
            yield entry

        changes = next_query(page)
        if not changes:
            return
        query |= changes
    raise TransientError("The provider's listing had no end.")


def single_page(page: Document) -> None:
    """Lead to no further page."""


def by_cursor(parameter: str, *path: str) -> NextQuery:
    """Page through a listing whose pages have, at this path, the cursor to send as this parameter."""

    def next_query(page: Document) -> Document | None:
        cursor = text_at(page, *path)
        if not cursor:
            return None
        return {parameter: cursor}

    return next_query


def by_last_id(parameter: str) -> NextQuery:
    """Page through a listing that says `has_more`, and takes the id of the last entry as this parameter."""

    def next_query(page: Document) -> Document | None:
        if not page.get("has_more"):
            return None
        return {parameter: id_at(page["data"][-1], "id")}

    return next_query


def id_at(document: Any, *path: str) -> str:
    """Return the id at this path. It goes into later URLs, so it may hold nothing that would change their meaning."""
    value = text_at(document, *path) or ""
    if not _ID.fullmatch(value):
        raise TransientError(f"The provider's reply had no usable {path[-1]}.")
    return value
