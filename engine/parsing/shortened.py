"""Tell from a reply's count of prompt tokens that the server cannot have read the whole prompt."""

from ..errors import ContextOverflowError
from ..request import Reply, Request
from .estimates import fewest_tokens

SMALLEST_CONTEXT = 500
"""A lower count is not a context's size. Some servers count only what they did not find in their cache."""


def require_whole_prompt(reply: Reply, request: Request) -> None:
    """Raise ContextOverflowError if the reply's count is too low for its prompt."""
    if is_below_any_count(reply.prompt_tokens or 0, request):
        raise shortened_error(reply)


def is_below_any_count(counted_tokens: int, request: Request) -> bool:
    """Whether this is fewer tokens than any tokenizer makes of the request's messages."""
    if counted_tokens < SMALLEST_CONTEXT:
        return False
    least_tokens = 0
    for message in request.messages:
        least_tokens += sum(map(fewest_tokens, message.parts))
    return counted_tokens < least_tokens


def shortened_error(reply: Reply) -> ContextOverflowError:
    return ContextOverflowError(
        f"The server shortened the prompt to {reply.prompt_tokens:,} tokens; raise its context length.", key=reply.key
    )
