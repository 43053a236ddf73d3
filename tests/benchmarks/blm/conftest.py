"""Fixtures that run the BLM study on scripted players."""

import re
from dataclasses import replace

import pytest
from scripted import Scripted, run_jobs

from fanshot.benchmarks.blm.coding.judge import judge_items
from fanshot.benchmarks.blm.design import Design
from fanshot.benchmarks.blm.prompts import default_wording
from fanshot.benchmarks.blm.selection import Selection
from fanshot.benchmarks.blm.study import STUDY
from fanshot.engine.backend import ModelSpec
from fanshot.engine.items.table import ItemTable
from fanshot.engine.report.runs import read_run
from fanshot.engine.spec import Job
from fanshot.engine.store.folder import RunFolder


class Player(Scripted):
    """Says what `script(puzzle, messages)` returns, for the last puzzle whose candidates are in the first message."""

    def __init__(self, name, script, design, **options):
        super().__init__(name, **options)
        self._script = script
        self._puzzles = [puzzle for group in design.sets for puzzle in group.tests]

    async def complete(self, call):
        reply = await super().complete(call)
        messages = call.request.messages
        candidates = re.findall(r":\n(?:[A-Z]\. .*\n)+", messages[0].text)[-1]
        [puzzle] = [puzzle for puzzle in self._puzzles if default_wording().layout(puzzle, ()).endswith(candidates)]
        if call.request.choices:
            return reply
        return replace(reply, text=self._script(puzzle, messages))


@pytest.fixture
def design_of():
    """A function that makes a small English design."""

    def make(problems=("agreement",), types=("III",), items=6, shots=0, answers=None, **protocol):
        return Design(Selection(problems, ["en"], types, answers, items, shots), **protocol)

    return make


@pytest.fixture
def play(tmp_path):
    """A function that runs a design on scripts, given by label, and returns the run as a report reads it."""

    async def run(design, *, judge=None, folder="run", context_limit=None, **scripts):
        def job(label, script, items, **options):
            model_spec = ModelSpec(label=label, backend="scripted", arguments={})
            return Job(model_spec, Player(label, script, design, **options), ItemTable.build(items), design.draws)

        jobs = [job(label, script, design.items, max_model_len=context_limit) for label, script in scripts.items()]
        judges = []
        if judge:
            judges.append(job("j (judge)", judge, lambda: judge_items(jobs, 0)))

        target = RunFolder(tmp_path / folder)
        await run_jobs(target, STUDY, jobs + judges, design.config)
        return read_run(target, target.read_manifest(), target.read_results(), None)

    return run
