"""A backend that replies with its prompt, so that a test's table says what the model answers."""

from scripted import Scripted

from fanshot.engine import Reply, run_prompts


class Echo(Scripted):
    """Replies with the last message of the request."""

    async def complete(self, call):
        self.calls.append(call)
        return Reply(call.request.messages[-1].text, "stop")


def scored(folder, replies_and_golds, **options):
    """Return the rows of a run in which each reply is scored against the gold answer beside it."""
    rows = [{"prompt": reply, "answer": gold} for reply, gold in replies_and_golds]
    return run_prompts(Echo(), rows, out=folder, gold="answer", progress=False, **options).to_pylist()
