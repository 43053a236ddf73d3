"""Estimating token counts, for a model whose tokenizer is not at hand."""

import re
from functools import lru_cache
from itertools import islice

# A word is a token. Longer runs of letters are rarely words, and take about one token for two letters.
_TOKEN = re.compile(r" ?[A-Za-z]{1,10}(?![A-Za-z])(?<![A-Za-z]{11})| ?[A-Za-z]{1,2}|\d{1,3}| ?[^\s\d]|\s+")
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{1,3}|[^\W\u3040-\u9fff\uac00-\ud7af]{1,20}")
"""Three characters count as one in the scripts that put no spaces between words."""


@lru_cache(maxsize=256)  # A prefix comes with every request.
def estimated_tokens(text: str) -> int:
    """Return roughly how many tokens the text takes."""
    return _TOKEN.subn("", text)[1]


@lru_cache(maxsize=256)
def fewest_tokens(text: str) -> int:
    """Return a lower bound on the text's tokens: three for four words, which is less than any tokenizer takes."""
    return 3 * _WORD.subn("", text)[1] // 4


def first_tokens(text: str, count: int) -> str:
    """Return the start of the text that takes about `count` tokens."""
    following = next(islice(_TOKEN.finditer(text), count, None), None)
    if following is None:
        return text
    return text[: following.start()]
