"""A pydantic model that a host cannot enforce can be wrapped as the refusal advises, and is then still checked."""

import pytest
from hosted import MINI, bodies, hosted
from pydantic import BaseModel

from fanshot.engine import run_prompts


class Counts(BaseModel):
    by_word: dict[str, int]


@pytest.mark.parametrize(("prompts", "options"), [(["Count."], {}), ([{"text": "Count."}], {"template": "{text}"})])
def test_a_model_inside_the_wrapper_stands_for_its_schema(server, tmp_path, prompts, options):
    server.rules.answer = lambda turns: '{"by_word": {"tide": "two"}}'
    wrapper = {"schema": Counts, "strict": False}
    table = run_prompts(hosted(MINI, route="live"), prompts, out=tmp_path, json_schema=wrapper, **options)
    [body] = bodies(server)
    assert list(body["response_format"]["json_schema"]["schema"]["properties"]) == ["by_word"]
    assert table["status"].to_pylist() == ["unusable"]
