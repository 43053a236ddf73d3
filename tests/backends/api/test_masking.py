"""A credential that an error repeats is masked, whichever part of it and in whichever encoding."""

import base64
import html
import json
import string
from urllib.parse import quote, quote_plus

import pytest
from commands import invoke, write_prompts
from hosted import PLAIN, completion, everything_in, hosted, run, short
from hypothesis import given, settings
from hypothesis import strategies as st
from standin import Canned

from fanshot.backends.api.errors import ErrorResponse

TOKEN = "Zm9v/YmFy+cXV4<7Kp2>w9Lq=="
ENCODINGS = [
    str,
    str.lower,
    quote,
    quote_plus,
    lambda text: quote(quote(text, safe=""), safe=""),
    html.escape,
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    lambda text: text.encode().hex(),
    lambda text: base64.b64encode(text.encode()).decode().rstrip("="),
]


def said(header, message):
    name, _, value = header.partition(": ")
    return str(hosted(PLAIN, headers={name: value}).remote.explain(ErrorResponse(400, {"message": message})))


@pytest.mark.parametrize("echo", ["No session SECRET.", "Bad cookie sid%3DSECRET%3B%20a%3Db"])
def test_a_cookies_value_reaches_no_file_and_no_screen(server, tmp_path, capsys, caplog, echo):
    server.inject("complete", Canned(400, {"error": {"message": echo}}))
    prompts, out = write_prompts(tmp_path / "in.jsonl", "ab"), tmp_path / "run"
    invoke("run", prompts, "--model", PLAIN, "--header", "cookie: sid=SECRET; a=b", "--out", out)
    invoke("report", out)
    everywhere = f"{everything_in(out)}{capsys.readouterr()}{caplog.text}"
    assert ("***" in everywhere, "SECRET" in everywhere) == (True, False)


@pytest.mark.parametrize(
    ("header", "message", "shown"),
    [
        ("cookie: sid=SECRET; a=b", "A b is no SECRET", "A b is no ***"),
        ('cookie: a=b; sid="s3cr3t"', "sid s3cr3t is unknown", "sid *** is unknown"),
        ("cookie: sid=s%3Aabc%2Fdef", "No session s:abc/def here", "No session *** here"),
        ("authorization: Basic " + base64.b64encode(b"me:hunter22").decode(), "Not hunter22", "Not ***"),
        (f"authorization: Bearer {TOKEN}", f"Bearer token {TOKEN[:16]}... expired", "Bearer token ***... expired"),
        ("x-team: ab", "ab is about to go", "*** is about to go"),
    ],
)
def test_the_secret_part_of_a_header_is_masked_and_no_more(header, message, shown):
    assert said(header, message) == f'The provider said 400: "{shown}"'


def test_a_secret_inside_a_longer_text_in_base64_is_masked():
    for before in ("", "a", "ab"):
        coded = base64.b64encode(f"{before}{TOKEN}!".encode()).decode()
        assert coded[8:-8] not in said(f"x-token: {TOKEN}", coded)


@settings(max_examples=30)
@given(st.text(string.punctuation + "abXY12", min_size=8, max_size=30).map("Q{}7".format), st.sampled_from(ENCODINGS))
def test_any_value_in_any_encoding_is_masked(value, encoded):
    assert said(f"x-token: {value}", f"Saw {encoded(value)} there") == 'The provider said 400: "Saw *** there"'


def test_a_failure_inside_a_reply_is_masked_too():
    broken = {"choices": [{"message": {"content": ""}, "finish_reason": "error", "error": {"code": TOKEN}}]}
    with pytest.raises(Exception, match=r"broke its answer off \(\*\*\*\)"):
        hosted(PLAIN, headers={"x-token": TOKEN}).remote.read(broken)


def test_a_servers_escape_sequences_are_shown_as_text():
    assert said("x-team: ab", "\x1b[2JGone") == 'The provider said 400: "\\x1b[2JGone"'


async def test_a_key_that_a_gateway_repeats_as_the_reply_is_not_stored(server, tmp_path):
    server.inject("complete", completion(f"Invalid key: {server.key}"))
    rows = await run(tmp_path, PLAIN, short(1))
    assert rows[0]["text"] == "Invalid key: ***"
    assert server.key.encode() not in everything_in(tmp_path)
