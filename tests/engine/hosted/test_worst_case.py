"""Whatever a request holds, its worst case has a token for each byte of text in the body that is sent."""

from generated import requests
from hosted import BEDROCK, GEMINI, HAIKU, LUNA, PLAIN, PRO, ROUTED_HAIKU, hosted
from hypothesis import HealthCheck, given, settings

from fanshot.engine import Request, RequestError, UsageError
from fanshot.engine.hosted.prompts import PromptSizer
from fanshot.engine.hosted.protocol import HostedCall


def text_bytes(value):
    """The size of a document's names and texts, without JSON's own punctuation."""
    if isinstance(value, dict):
        return text_bytes([*value, *value.values()])
    if isinstance(value, list):
        return sum(map(text_bytes, value))
    return len(str(value).encode())


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(keywords=requests(images=False))
def test_the_bound_covers_the_body(server, keywords):
    asked = Request(**keywords)
    for name in (PLAIN, LUNA, PRO, ROUTED_HAIKU, HAIKU, GEMINI, BEDROCK):
        backend = hosted(name)
        try:
            bound = PromptSizer(backend).measure(asked).token_bound
        except (RequestError, UsageError):
            continue
        body, _ = backend.remote.body(HostedCall(asked.with_max_tokens(300), "", []))
        assert text_bytes(body) <= bound, name
