"""A hosted reply that continues JSON which the request has begun is checked as one value."""

import pytest
from hosted import PLAIN, completion, run
from scripted import items_of

SCHEMA = {"type": "object", "properties": {"label": {"enum": ["billing"]}}, "required": ["label"]}
WHOLE = '{"label": "billing"}'


@pytest.mark.parametrize(
    ("written", "status", "text"),
    [('billing"}', "ok", WHOLE), (WHOLE, "ok", WHOLE), ('login"}', "unusable", 'login"}')],
)
async def test_the_rest_of_a_value_is_joined_to_its_beginning(server, tmp_path, written, status, text):
    server.inject("complete", completion(written))
    messages = [{"role": "user", "content": "Label it."}, {"role": "assistant", "content": '{"label": "'}]
    [row] = await run(tmp_path, PLAIN, items_of([messages], json_schema=SCHEMA))
    assert (row["status"], row["text"]) == (status, text)
