"""Builds a study's report page from scripted models with no run folder, so that a test can afford many runs."""

import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pyarrow as pa

from fanshot.engine import Reply
from fanshot.engine.report.blocks import Section
from fanshot.engine.solving import solve
from fanshot.engine.store.results import schema_of


class _Items(list):
    """A list of items that stands in for a folder's stored items."""

    def read_data(self, positions):
        return ((self[position].id, self[position].data) for position in positions)


class _ScriptedModel:
    """Answers the requests of one item with a script."""

    def __init__(self, script, item):
        self._script = script
        self._item = item

    async def complete(self, request):
        texts = [message.text for message in request.messages]
        return Reply(self._script(self._item, texts), "stop")


async def page_in_memory(page, study, items, config, draws, scripts):
    """Solve the items with each script, and return what the function `page` makes of that run.

    `scripts` maps a model's label to a function that takes the item and the conversation's texts, and returns a reply.
    """
    items = _Items(items)
    models = [await _solve_all(study, items, draws, label, script) for label, script in scripts.items()]
    folder = SimpleNamespace(path=Path("nowhere"), read_items=lambda name: items)
    manifest = SimpleNamespace(config=config, versions={})
    run = SimpleNamespace(name="run", folder=folder, manifest=manifest, models=models, running=False)

    # These two sections read the run folder, so they are left empty.
    empty_sections = {"reply_browser": lambda *arguments: "", "usage_section": lambda runs: Section("Usage", [])}
    with patch.multiple(sys.modules[page.__module__], **empty_sections):
        return page([run])


async def _solve_all(study, items, draws, label, script):
    """Return one model's results, in the form in which a report reads them."""
    rows = []
    for item in items:
        for row in await solve(study, item, _ScriptedModel(script, item)):
            rows.append({**item.data, "id": item.id, "model": label, **row})

    model_spec = SimpleNamespace(label=label, pins={})
    job = SimpleNamespace(draws=draws, items=None, identity={}, context_limit=None, model=model_spec)
    return SimpleNamespace(label=label, job=job, rows=pa.Table.from_pylist(rows, schema_of(study)))
