"""A study's page from scripted models, with no run folder, so that a test can afford many runs."""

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
    def read_data(self, positions):
        return ((self[position].id, self[position].data) for position in positions)


class _Script:
    def __init__(self, script, item):
        self._script, self._item = script, item

    async def complete(self, request):
        return Reply(self._script(self._item, [message.text for message in request.messages]), "stop")


async def page_in_memory(page, study, items, config, draws, scripts):
    """`scripts` are by label. Each takes the item and the conversation's texts, and returns the reply."""
    items, schema, models = _Items(items), schema_of(study), []
    for label, script in scripts.items():
        rows = [
            {**item.data, "id": item.id, "model": label, **row}
            for item in items
            for row in await solve(study, item, _Script(script, item))
        ]
        model_spec = SimpleNamespace(label=label, pins={})
        job = SimpleNamespace(draws=draws, items=None, identity={}, context_limit=None, model=model_spec)
        models.append(SimpleNamespace(label=label, job=job, rows=pa.Table.from_pylist(rows, schema)))
    folder = SimpleNamespace(path=Path("nowhere"), read_items=lambda name: items)
    manifest = SimpleNamespace(config=config, versions={})
    run = SimpleNamespace(name="run", folder=folder, manifest=manifest, models=models, running=False)
    stored = {"reply_browser": lambda *arguments: "", "usage_section": lambda runs: Section("Usage", [])}
    with patch.multiple(sys.modules[page.__module__], **stored):
        return page([run])
