"""One declaration checks a value from a flag, a sweep file and Python."""

from pathlib import Path

import numpy as np
import pytest
from commands import invoke

from fanshot import UsageError, load
from fanshot.backends.api.options import ApiOptions
from fanshot.backends.vllm.options import VllmOptions
from fanshot.engine.items.shards import Shard
from fanshot.engine.options import RunOptions


def test_values_arrive_as_their_types():
    options = RunOptions(shard="1/4", output="out.csv", concurrency=np.int64(3), budget_usd=None)
    assert (options.shard, options.output, options.concurrency) == (Shard(1, 4), Path("out.csv"), 3)
    assert ApiOptions(price="$1, 0.5,2").price == [1, 0.5, 2]
    assert VllmOptions(engine_args=["--max-num-seqs=4"]) == VllmOptions(engine_args={"max-num-seqs": 4})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rpm": 0}, "rpm must be above 0, not 0."),
        ({"rpm": "60"}, "rpm must be a number, not '60'."),
        ({"thinking": "no"}, "thinking must be true or false, not 'no'."),
        ({"max_model_len": 0}, "max_model_len must be 1 or more, not 0."),
        ({"rp": 1}, "Unknown openai option 'rp'; did you mean 'rpm'?"),
        ({"headers": {"X-Key": ["secret"]}}, "headers must be text, as names with their values."),
    ],
)
def test_a_wrong_keyword_is_one_plain_error_that_shows_no_secret(keywords, message):
    with pytest.raises(UsageError) as error:
        load("openai:a", **keywords)
    assert str(error.value) == message


def test_an_error_names_the_option_as_the_user_wrote_it(tmp_path):
    with pytest.raises(UsageError, match=r"^--memory must be a number of GiB above 0, not -1"):
        invoke("flare", "--model", "hf:a", "--memory", -1)

    (tmp_path / "s.toml").write_text('[[models]]\nname = "hf:a"\nmemory = -1\n')
    with pytest.raises(UsageError, match="line 3: memory must be a number of GiB above 0, not -1"):
        invoke("sweep", tmp_path / "s.toml")

    with pytest.raises(UsageError, match=r"^memory_gib must be a number of GiB above 0, not -1"):
        load("hf:a", memory_gib=-1)


def test_none_reaches_a_users_own_backend():
    assert load("sleeper:0", capacity=None).capacity is None


def test_a_whole_float_is_a_whole_number():
    assert RunOptions(concurrency=1e2).concurrency == 100
