"""The sample of calls that a local backend may ask to see before a job."""

from scripted import Scripted, items_of, plan_of, run_study

from fanshot.engine import Message, Request, Row, Study
from fanshot.engine.study import ONE_REPLY


class Previewing(Scripted):
    wants_preview = True

    def __init__(self):
        super().__init__()
        self.previews = []

    def preview(self, calls):
        self.events.append("preview")
        self.previews.append([call.request.messages[-1].text for call in calls])


async def test_a_plan_and_a_run_show_the_same_neighbours_from_all_over_the_job_before_the_start(tmp_path):
    items = items_of([f"{number:03}" for number in range(400)], max_tokens=4)
    backend = Previewing()
    await plan_of(tmp_path / "plan", ONE_REPLY, items, backend)
    await run_study(tmp_path / "run", ONE_REPLY, items, backend)

    expected = [f"{start + offset:03}" for start in range(0, 400, 50) for offset in range(4)]
    assert backend.previews == [expected, expected]
    assert backend.events[:3] == ["preview", "preview", "start"]


async def test_a_preview_has_neither_later_turns_nor_stored_replies(tmp_path):
    async def converse(item, model):
        reply = await model.complete(item.request)
        messages = [*item.request.messages, Message("assistant", reply.text), Message("user", "And then?")]
        return [Row(await model.complete(Request(messages, max_tokens=4)))]

    study = Study("chat", converse)
    backend = Previewing()
    await run_study(tmp_path, study, items_of(["a", "b"], max_tokens=4), backend)
    await run_study(tmp_path, study, items_of(["a", "b", "c"], max_tokens=4), backend)
    assert backend.previews == [["a", "b"], ["c"]]
