import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanshot.engine import Message, Request
from fanshot.engine.keys import request_key

MODEL = {"backend": "hf", "name": "m", "revision": "r"}


def key(*arguments, model=MODEL, **settings):
    return request_key(model, Request(*arguments, **settings))


def test_the_hashed_bytes_never_change():
    stream = (
        b"\xffsystem\xfeBe brief.\xffuser\xfeH\xc3\xa9"
        b'\xfd{"model":{"backend":"hf","name":"m","revision":"r"},"settings":{"max_tokens":3,"temperature":0.0}}'
    )
    messages = [Message("system", "Be brief."), Message("user", "Hé")]
    assert key(messages, max_tokens=3, temperature=0) == hashlib.sha256(stream).hexdigest()


def test_all_that_can_change_an_answer_changes_the_key():
    settings = [{"max_tokens": 2}, {"temperature": 0}, {"temperature": 1}, {"top_p": 0.5}, {"stop": "x"}]
    keys = [
        key("a"),
        key("b"),
        key([Message("system", "a")]),
        key([Message("user", "a"), Message("user", "")]),
        key([Message("use", "ra")]),
        *(key("a", **setting) for setting in [*settings, {"seed": 0}, {"seed": 1}, {"sample": 1}]),
        *(key("a", model={**MODEL, field: "other"}) for field in MODEL),
    ]
    assert len(set(keys)) == len(keys)


def test_spelling_does_not_change_the_key():
    assert key("a") == key([{"content": "a", "role": "user"}], stop=[], sample=0, model=dict(reversed(MODEL.items())))
    assert key("a", temperature=0) == key("a", temperature=-0.0)
    assert key("a", stop=["x", "y", "x"]) == key("a", stop=("y", "x"))


@given(st.lists(st.lists(st.text(max_size=5), min_size=1, max_size=4), min_size=1, max_size=3))
def test_marks_do_not_change_the_key_and_survive_storage(turns):
    marked = Request([Message("user", tuple(parts) if parts[1:] else parts[0]) for parts in turns])
    assert request_key(MODEL, marked) == key([Message("user", "".join(parts)) for parts in turns])
    assert Request.from_spans(marked.spans, marked.settings) == marked


@pytest.mark.parametrize(
    ("messages", "settings", "cause"),
    [
        ([], {}, "at least one message"),
        ("\ud800", {}, "surrogate"),
        ([{"role": "user", "content": 7}], {}, "must be text"),
        ("a", {"max_tokens": 0}, "max_tokens"),
        ("a", {"temperature": -1}, "temperature"),
        ("a", {"temperature": float("nan")}, "temperature"),
        ("a", {"top_p": 1.5}, "top_p"),
        ("a", {"stop": [""]}, "stop"),
    ],
)
def test_a_senseless_request_is_refused(messages, settings, cause):
    with pytest.raises(ValueError, match=cause):
        Request(messages, **settings)
