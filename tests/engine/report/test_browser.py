import asyncio
import json
from dataclasses import replace

from learners import Learner
from scripted import Scripted, run_jobs

from fanshot.benchmarks.equivalence import conversation
from fanshot.benchmarks.equivalence.design import Design
from fanshot.benchmarks.equivalence.experiment import Experiment
from fanshot.benchmarks.flare.study import STUDY, Sweep
from fanshot.engine import open_run
from fanshot.engine.backend import ModelSpec
from fanshot.engine.items.table import ItemTable
from fanshot.engine.spec import Job
from fanshot.engine.store.folder import RunFolder

HOSTILE = '</script><img id="planted" src="planted.png" onerror="window.planted=true"><!-- $\\frac{$ & {{ 7*7 }}'


class Hostile(Scripted):
    async def complete(self, call):
        return replace(await super().complete(call), text=HOSTILE + "w" * 300)


def choose(chromium, name, value):
    menu = f"document.querySelector('select[name={name}]')"
    chromium.evaluate(f"{menu}.value = {json.dumps(value)}; {menu}.dispatchEvent(new Event('change')); queue")


def test_the_page_works_offline_at_both_widths_and_keeps_hostile_text_as_text(chromium, tmp_path):
    sweep, backend = (
        Sweep(languages=["first", "parity"], encodings=["many-one", "one-one"], shots=4, tests=6),
        Hostile(),
    )
    maps = sweep.symbol_maps(backend.tokenizer)
    items = ItemTable.build(lambda: sweep.items(maps))
    job = Job(ModelSpec(label=HOSTILE, backend="scripted", arguments={}), backend, items, sweep.draws(maps))
    asyncio.run(run_jobs(RunFolder(tmp_path / "run"), STUDY, [job], sweep.config))
    alone = open_run(tmp_path / "run").report().rename(tmp_path / "alone.html")
    wanted = [item for item in sweep.items(maps) if item.id.startswith("parity/one-one/reasoning/")][2]

    for width in (1280, 390):
        chromium.open(alone, width)
        chromium.evaluate("document.querySelectorAll('details').forEach((block) => (block.open = true)); queue")
        for name, value in {"language": "parity", "encoding": "one-one", "prompt": "reasoning"}.items():
            choose(chromium, name, value)
        chromium.evaluate("rowList.selectedIndex = 2; rowList.dispatchEvent(new Event('change')); queue")

        shown = chromium.evaluate("[...document.querySelectorAll('#detail pre')].map((pre) => pre.textContent)")
        assert shown == [wanted.request.messages[0].text, HOSTILE + "w" * 300]
        assert chromium.evaluate("document.querySelector('#detail b').textContent") == "unintelligible"
        assert HOSTILE in chromium.evaluate("document.querySelector('#table-best').textContent")
        assert chromium.evaluate("!window.planted")
        assert chromium.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        assert chromium.evaluate("document.documentElement.scrollWidth") <= width
        asked = {event["request"]["url"] for event in chromium.seen("Network.requestWillBeSent")}
        assert {url for url in asked if not url.startswith(("data:", "blob:"))} == {alone.as_uri()}
        assert not chromium.seen("Runtime.exceptionThrown") + chromium.seen("Log.entryAdded")


def test_a_probe_is_shown_after_the_turns_that_it_forks_from(chromium, tmp_path):
    experiment, backend = Experiment(Design(trials=4), conditions=["random"], instances=2), Learner("ideal")
    job = Job(
        ModelSpec(label="ideal", backend="learner", arguments={}),
        backend,
        ItemTable.build(lambda: experiment.items(None)),
    )
    asyncio.run(run_jobs(RunFolder(tmp_path / "run"), conversation.STUDY, [job], experiment.config))
    chromium.open(open_run(tmp_path / "run").report(), 390)
    choose(chromium, "instance", "1")
    chromium.evaluate("rowList.selectedIndex = rowList.length - 1; rowList.dispatchEvent(new Event('change')); queue")

    last = [call for call in backend.calls if call.request.sample == 1][-1]
    assert chromium.evaluate("document.querySelector('#detail pre').textContent") == "".join(
        m.text for m in last.request.messages
    )
    assert chromium.evaluate("document.documentElement.scrollWidth") <= 390
