"""Hide credentials in a provider's error messages, which may repeat one in part or in another encoding."""

import base64
import binascii
import re
from collections.abc import Iterable
from functools import lru_cache
from html.entities import codepoint2name
from urllib.parse import unquote

MASK = "***"
_MIN_PART_CHARS = 4
"""A shorter part of a header, such as the `b` of `a=b`, is no secret, and masking it would garble the message."""
_MIN_DISTINCT_CHARS = 6
"""A shorter secret could occur inside an ordinary word, so it is masked only where it stands alone."""
_FRAGMENT_CHARS = 12
"""Any run of this many characters from a secret is masked, since a server may cut a value short."""
_SCHEME = re.compile(r"^[A-Za-z]+ +(?=\S)")
_SEPARATORS = re.compile(r"""[\s;,&"']+""")


def masked(text: str, secrets: Iterable[str]) -> str:
    """Return the text with each secret, and each secret part of one, replaced by three asterisks."""
    spans = []
    for secret in secrets:
        for part in _parts_of(secret):
            spans += [match.span() for match in _spellings_of(part).finditer(text)]
            if " " not in part:  # The words of a longer value are parts of their own.
                spans += _fragments_in(text, part)
    return _with_spans_masked(text, spans)


def _with_spans_masked(text: str, spans: list[tuple[int, int]]) -> str:
    """Replace each span of the text by a mask. Spans that overlap or touch share one."""
    pieces = []
    hidden_until = -1
    for start, end in sorted(spans):
        if start > hidden_until:
            pieces += [text[max(hidden_until, 0) : start], MASK]
        hidden_until = max(hidden_until, end)
    pieces.append(text[max(hidden_until, 0) :])
    return "".join(pieces)


@lru_cache(maxsize=64)
def _parts_of(secret: str) -> frozenset[str]:
    """Return the whole value and what a server finds by parsing it: a token, a cookie's value or a password."""
    credentials = _SCHEME.sub("", secret)
    texts = [credentials, unquote(credentials)]
    if secret.lower().startswith("basic "):
        texts.append(_decoded_login(credentials))

    parts = set(texts)
    for text in texts:
        for field in _SEPARATORS.split(text):
            value = field.partition("=")[2]
            if not value.strip("="):  # The field has no name. It may end with the padding of base64.
                value = field
            parts.update([value, *value.split(":")])

    parts = {part for part in parts if len(part) >= _MIN_PART_CHARS}
    if credentials:
        parts.update([secret, credentials])
    return frozenset(parts)


def _decoded_login(text: str) -> str:
    try:
        return base64.b64decode(text).decode(errors="ignore")
    except binascii.Error:
        return ""


@lru_cache(maxsize=256)
def _spellings_of(secret: str) -> re.Pattern[str]:
    """Return a pattern for the secret as it is, escaped for a URL, JSON or HTML, and in base64 or hexadecimal."""
    escaped = "".join(map(_spellings_of_character, secret))
    if len(secret) < _MIN_DISTINCT_CHARS:
        return re.compile(rf"(?:(?<!\w)|(?<=%[0-9a-f]{{2}})){escaped}(?!\w)", re.IGNORECASE)
    encodings = [secret.encode().hex(), *_in_base64(secret.encode())]
    encodings.sort(key=len, reverse=True)
    return re.compile("|".join([escaped, *map(re.escape, encodings)]), re.IGNORECASE)


def _spellings_of_character(character: str) -> str:
    if character.isalnum():
        return character
    code = ord(character)
    spellings = [
        rf"\\{{0,3}}{re.escape(character)}",
        rf"%(?:25)?{code:02x}",
        rf"\\{{1,2}}u{code:04x}",
        rf"&#0*{code};",
        rf"&#x0*{code:x};",
    ]
    if code in codepoint2name:
        spellings.append(f"&{codepoint2name[code]};")
    if character in " +":
        spellings.append("[ +]")
    return f"(?:{'|'.join(spellings)})"


def _in_base64(secret: bytes) -> set[str]:
    """Return the secret's spellings in base64.

    Base64 codes three bytes at a time, so a secret inside a longer text has one of three spellings.
    """
    spellings = set()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        spellings.add(encode(secret).decode().rstrip("="))
        for skipped in range(3):
            rest = secret[skipped:]
            whole_groups = rest[: len(rest) - len(rest) % 3]
            spellings.add(encode(whole_groups).decode())
    return {spelling for spelling in spellings if len(spelling) >= _MIN_DISTINCT_CHARS}


def _fragments_in(text: str, secret: str) -> list[tuple[int, int]]:
    """Return the spans of the text that hold `_FRAGMENT_CHARS` consecutive characters of the secret."""
    fragments = {secret[start : start + _FRAGMENT_CHARS] for start in range(len(secret) - _FRAGMENT_CHARS + 1)}
    if not fragments:
        return []
    starts = [start for start in range(len(text)) if text[start : start + _FRAGMENT_CHARS] in fragments]
    return [(start, start + _FRAGMENT_CHARS) for start in starts]
