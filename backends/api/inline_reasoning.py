"""Learn from a server's replies whether its model reasons inside their text, as many open models do."""

from ...engine.hosted.faults import TransientError
from ...engine.parsing.answers import has_reasoned, is_stopped_in_reasoning, strip_reasoning
from ...engine.reply import Reply, replace_reply
from ...engine.request import Request
from .settings import RequestSettings


class InlineReasoning:
    """Follows one model's replies for reasoning between tags such as `<think>`."""

    def __init__(self, settings: RequestSettings) -> None:
        self._settings = settings
        provider = settings.provider
        self._template_opens_tag = provider.facts.always_reasons and not provider.first_party
        """Whether the server's chat template may begin each reply inside a reasoning tag."""

    def check_stops(self, request: Request, reply: Reply, *, sent_stops: bool) -> TransientError | None:
        """Learn from a reply whether stop strings can be sent, which they cannot if the model reasons.

        Returns:
            An error that has the call repeated, if a stop string ended the model's reasoning.
        """
        settings = self._settings
        is_undecided = settings.sends_stops is None
        if not request.stop or not (sent_stops or is_undecided):
            return None

        split_reply = strip_reasoning(reply)
        if has_reasoned(split_reply):
            settings.sends_stops = False
        elif is_undecided:
            settings.sends_stops = True

        if sent_stops and is_stopped_in_reasoning(split_reply):
            return TransientError("A stop string ended the model's reasoning.", wait_seconds=0)
        return None

    def with_open_reasoning(self, reply: Reply) -> Reply:
        """Take a reply for all reasoning if the template opened the tag, and the reply was cut before closing it."""
        if has_reasoned(strip_reasoning(reply)):
            self._template_opens_tag = "</think>" in reply.text and "<think>" not in reply.text
        elif self._template_opens_tag and reply.finish_reason == "length":
            return replace_reply(reply, text="", reasoning=reply.text)
        return reply
