"""A backend that answers at once, so that a benchmark measures only fanshot."""

from ....engine import Backend, Call, Reply


class InstantBackend(Backend):
    """Replies to every request with its own name."""

    capacity = 1024

    def __init__(self, name: str = "Yes") -> None:
        self.identity = {"backend": "instant", "name": name}
        self._text = name

    async def complete(self, call: Call) -> Reply:
        return Reply(self._text, "stop", 1000, 990, 1)
