"""Requests with choices, and their replies, through keys and storage."""

import math

import pytest
from scripted import Scripted, items_of, plan_of, run_study

from fanshot.engine import Reply, Request, RequestError
from fanshot.engine.keys import key_array, request_key
from fanshot.engine.parsing.choices import matched
from fanshot.engine.solving import solve
from fanshot.engine.store.journal import Journal, Kind
from fanshot.engine.store.records import add_reply, add_rows, stored_reply, stored_rows
from fanshot.engine.study import Row, Study

INF = math.inf


async def surest(item, model):
    reply = await model.complete(item.request)
    assert reply.text == item.request.choices[reply.probabilities.index(max(reply.probabilities))]
    return [Row(reply)]


STUDY = Study("choices", surest)


@pytest.mark.parametrize("choices", [[], "ab", ["a", ""], [0, 1], ["a", "\ud800"]])
def test_choices_are_one_or_more_texts(choices):
    with pytest.raises(ValueError, match=r"choices must be|surrogate"):
        Request("Which?", choices=choices)


def test_choices_and_their_order_are_in_the_key_and_sampling_is_not():
    def key(**settings):
        return request_key({}, Request("Which?", **settings))

    sampling = {"max_tokens": 9, "temperature": 1, "top_p": 0.5, "stop": "x", "seed": 1, "sample": 2}
    assert key(choices=["a", "b"], **sampling) == key(choices=("a", "b"))
    assert len({key(choices=["a", "b"]), key(choices=["b", "a"]), key(max_tokens=1)}) == 3


@pytest.mark.parametrize(
    ("logprobs", "expected"),
    [(None, None), ((-INF, -INF), None), ((-INF, -3), (0, 1)), ((-2000, -2000 + math.log(3)), (0.25, 0.75))],
)
def test_probabilities_are_normalised_over_the_choices(logprobs, expected):
    assert Reply("", "stop", logprobs=logprobs).probabilities == (expected and pytest.approx(expected))


@pytest.mark.parametrize(
    ("top", "text", "logprobs"),
    [
        ({"p": -1, "positive": -2, "neutral": -3}, "positive", (-2, -3, -INF)),
        ({"The": -0.1, "neg": -3, "ne": -4, "negat": -9, " positive": -10}, "negative", (-INF, -INF, -3)),
        ({"The": -0.1, "": -2, "Positive": -3}, "", (-INF, -INF, -INF)),
    ],
)
def test_a_choice_gets_its_own_token_or_else_the_likeliest_that_begins_it_alone(top, text, logprobs):
    request = Request("Which?", choices=["positive", "neutral", "negative"])
    reply = matched(Reply("The", "length", top_logprobs=tuple(top.items())), request)
    assert (reply.text, reply.finish_reason, reply.logprobs) == (text, "stop", logprobs)


def test_a_likeliest_token_that_begins_two_choices_is_an_error_and_a_refusal_is_not():
    request = Request("Which?", choices=["fine", "unhappy", "unsure"])
    with pytest.raises(RequestError, match="'unhappy' and 'unsure' apart"):
        matched(Reply("un", "length", top_logprobs=(("un", -0.1), ("fine", -3))), request)
    assert matched(Reply("", "content_filter"), request) == Reply("", "content_filter", logprobs=(-INF,) * 3)


async def test_scores_are_read_back_equal(tmp_path):
    reply = Reply("a", "stop", key="ab" * 32, logprobs=(-0.1, -INF), top_logprobs=(("a", -0.1), ("a", -7.0)))

    class Fixed:
        async def complete(self, request):
            return reply

    journal = Journal(tmp_path)
    add_reply(journal, reply)
    add_rows(journal, bytes(32), await solve(STUDY, *items_of(["Which?"], choices=["a", "b"]), Fixed()))
    await journal.close()
    assert stored_reply(Journal(tmp_path), reply.key) == reply
    [[row]] = stored_rows(Journal(tmp_path), key_array([bytes(32)]), Kind.FINISHED)
    assert row["logprobs"] == [-0.1, -INF]


async def test_the_longest_choice_is_the_output_allowance_in_plans_and_runs(tmp_path):
    items = items_of(["one two", "one two three"], choices=["yes", "not at all"], max_tokens=99)
    backend = Scripted(max_model_len=4)  # The last token of a choice takes no room.
    plan = await plan_of(tmp_path, STUDY, items, backend)
    assert (plan.max_output_tokens, plan.context_needed, plan.overflow, plan.errors) == (3, 5, ["1"], {})
    rows = await run_study(tmp_path, STUDY, items, backend)
    assert [row["status"] for row in rows] == ["ok", "context_overflow"]
    assert "logprobs" not in rows[0]
    assert await run_study(tmp_path, STUDY, items, backend) == rows
    assert [call.request for call in backend.calls] == [items[0].request]
