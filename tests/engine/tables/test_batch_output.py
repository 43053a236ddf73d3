import json

from fanshot.engine.openai_format.answered_rows import read_token_logprobs


def test_a_token_that_is_part_of_a_character_has_no_bytes():
    tokens = [{"token": text, "logprob": -1.0, "top_logprobs": []} for text in ("é", " \ufffd", r"bytes:\xe2\x80")]
    assert [token["bytes"] for token in read_token_logprobs({"token_logprobs": json.dumps(tokens)})] == [
        [0xC3, 0xA9],
        None,
        None,
    ]
