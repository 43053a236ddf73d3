import json
import logging
from random import Random

import pytest
from scripted import Scripted, rows_in, run_jobs

from fanshot.backends import load
from fanshot.engine import Message, Request, UsageError
from fanshot.engine.backend import ModelSpec
from fanshot.engine.keys import request_key
from fanshot.engine.spec import Job
from fanshot.engine.store.folder import RunFolder
from fanshot.engine.study import ONE_REPLY, UNASKABLE
from fanshot.engine.tables import columns
from fanshot.engine.tables.template import Template
from fanshot.engine.tasks.prompts.row import SharedPart, read_schema
from fanshot.engine.tasks.prompts.table import PromptTable

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        lines = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / "in").write_text(lines)
        return PromptTable(tmp_path / "in", **options).read()

    return read


def requests(table):
    return [item.request for item in table.read(range(len(table)))]


def texts(table):
    return [[(message.role, message.text) for message in request.messages] for request in requests(table)]


async def run(folder, table, backend):
    job = Job(ModelSpec(label="toy", backend="scripted", arguments={}), backend, table)
    await run_jobs(RunFolder(folder), ONE_REPLY, [job], {})
    return rows_in(folder)


def test_ids_stay_as_written_and_are_else_the_count_of_rows(read):
    table = read('{"id": 1.10, "prompt": "a"}\n\n{"prompt": "b"}\n{"id": "007 ", "prompt": 1e5}')
    assert [(item.id, item.request.messages[0].text) for item in table.read(range(3))] == [
        ("1.10", "a"),
        ("2", "b"),
        ("007", "1e5"),
    ]


def test_braces_in_a_cell_are_text(read):
    template = Template.read('{{"a": "{Review Text}"}} {n}')
    table = read("review_text;N\n{n} {{ {0.__class__};007", template=template)
    assert texts(table) == [[("user", '{"a": "{n} {{ {0.__class__}"} 007')]]


def test_a_template_file_reads_the_same_however_it_was_saved(read, tmp_path):
    (tmp_path / "t.txt").write_bytes("Café:\r\n{text}\r\n".encode("utf-16"))
    assert texts(read("text\na", template=Template.read(str(tmp_path / "t.txt")))) == [[("user", "Café:\na")]]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("no column", "neither a file nor"),
        ('a\n{"b": 1} {text}', "line 2: { encloses no column's name"),
        ("{{text}}", "names no column"),
        ("{txt}", r"line 1: there is no column 'txt' \('text' is the nearest\); mend --template"),
    ],
)
def test_a_bad_template_is_refused(read, template, cause):
    with pytest.raises(UsageError, match=cause):
        read("text\na", template=Template.read(template))


def test_the_shared_part_changes_no_key_and_groups_are_found_behind_it(read):
    prefix, groups = "Examples.\n" * 50, [f"group {n} " * 40 for n in range(2)]
    prompts = [f"{groups[n % 2]}{n}" for n in range(6)]
    table = read([{"prompt": prompt} for prompt in prompts], shared=SharedPart("Be brief.", prefix))
    whole = [Request([Message("system", "Be brief."), Message("user", prefix + prompt)]) for prompt in prompts]
    assert [request_key({}, r) for r in requests(table)] == [request_key({}, r) for r in whole]
    assert table.grouped().tolist() == [0, 2, 4, 1, 3, 5]
    assert str([batch.to_pylist() for batch in table.batches()]).count("Examples.") == 50


def test_a_row_sets_its_own_settings(read, caplog):
    caplog.set_level(logging.INFO)
    rows = 'prompt;Max tokens;temperature;stop;system;samples\na;16.0;0,5;"[""x"", ""y""]";Hi;2\nb;;;"\n";;\n'
    own = [Message("system", "Hi"), Message("user", "a")]
    assert requests(read(rows, settings={"max_tokens": 9, "seed": 1})) == [
        *(Request(own, max_tokens=16, temperature=0.5, stop=["x", "y"], seed=1, sample=n) for n in range(2)),
        Request("b", max_tokens=9, stop="\n", seed=1),
    ]
    assert "Rows set their own max_tokens, temperature, stop, samples, system" in caplog.text
    assert requests(read("temperature\n25", template=Template.read("Is {temperature} warm?"))) == [
        Request("Is 25 warm?")
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"id": "a", "prompt": "x"}, "the id 'a' is already used on line 1"),
        ({"text": "x"}, 'it has no "prompt" or "messages"'),
        ({"prompt": "x", "messages": HELLO}, "it has both"),
        ({"prompt": ["x"]}, '"prompt" must be text'),
        ({"messages": []}, '"messages" must be a list of one or more'),
        ({"messages": [{"role": "usr", "content": "x"}]}, "message 1 has the role 'usr'"),
        ({"messages": [{"role": "user"}]}, "message 1: a message needs"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "message 1: a part of a message must be",
        ),
        ({"messages": [{"role": "system", "content": "x"}, *HELLO], "system": "y"}, "it has a system message"),
        ({"prompt": "x", "max_tokens": "1,000"}, "max_tokens must be a whole number"),
        ({"prompt": "x", "temperature": "warm"}, "temperature must be a number"),
        ({"prompt": "x", "top_p": 2}, "top_p must be from 0 to 1"),
        ({"prompt": "x", "samples": 0}, "samples must be from 1"),
        ({"prompt": "x", "json_schema": "[]"}, "json_schema must be a JSON object"),
        ({"custom_id": "a", "body": {"messages": HELLO}}, "the id 'a' is already used"),
    ],
)
def test_a_bad_row_is_named(read, caplog, row, cause):
    good, bad = read([{"id": "a", "prompt": "x"}, row]).read(range(2))
    assert UNASKABLE not in good.data
    assert cause in bad.data[UNASKABLE]
    assert f"in, line 2: {cause}" in caplog.text


def test_a_file_in_which_no_row_has_a_prompt_is_refused(read):
    with pytest.raises(UsageError, match=r"in, line 1: there is no column 'prompt'.*give a --template"):
        read([{"text": "x"}, {"text": "y"}])


def test_an_openai_batch_line_is_read_as_it_is(read):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}
    body = {
        "model": "any",
        "messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}],
        "max_completion_tokens": 7,
        "n": 2,
        "frequency_penalty": 0.0,
        "reasoning_effort": "low",
        "user": "someone",
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}},
    }
    line = {"custom_id": "r1", "method": "POST", "url": "/v1/chat/completions", "body": body}
    table = read([line], extra_body={"reasoning_effort": "low"})
    own = {"json_schema": body["response_format"], "host_fields": {"user": "someone"}, "frequency_penalty": 0}
    assert [(item.id, item.request) for item in table.read(range(len(table)))] == [
        ("r1", Request("a\nb", max_tokens=7, temperature=1, **own, sample=n)) for n in range(2)
    ]
    from_option = Request("a", json_schema=read_schema(json.dumps(body["response_format"])))
    assert json.loads(from_option.json_schema) == json.loads(requests(table)[0].json_schema) == schema


async def test_columns_are_carried_and_only_new_rows_are_asked(read, tmp_path):
    rows = "ID;Prompt;Text;Zip Code;\nb;two;NA;007;x\na;one;null;1e5;\n"
    await run(tmp_path / "run", read(rows, settings={"samples": 2}), Scripted())
    grown = read(rows.replace("\na;", "\nc;three;;;\na;"), settings={"samples": 2})
    results = await run(tmp_path / "run", grown, backend := Scripted())
    assert [call.request.messages[0].text for call in backend.calls] == ["three"] * 2
    assert len({row["key"] for row in results}) == 6
    names = ["id", "sample", "Prompt", "input_text", "Zip Code", "column_5"]
    assert [[row[name] for name in names] for row in results] == [
        [name, sample, *cells]
        for name, *cells in [
            ("b", "two", "NA", "007", "x"),
            ("c", "three", "", "", None),
            ("a", "one", "null", "1e5", None),
        ]
        for sample in range(2)
    ]


def test_a_huge_prompt_column_is_not_repeated_in_the_results(read, monkeypatch):
    monkeypatch.setattr(columns, "_BULKY_CHARACTERS", 10)
    [batch] = read("prompt,n\nsix ch,1\nsix ch,2\na,3").carried.batches()
    assert batch.to_pydict() == {"n": ["1", "2", "3"]}


async def test_2000_shuffled_prompts_compute_each_of_20_prefixes_once(read, tiny, tmp_path):
    rng = Random(0)
    prefixes = [" ".join(rng.choices(["cat", "dog", "sun", "map"], k=80)) + "\n" for _ in range(20)]
    rows = [{"prompt": f"{prefixes[n % 20]}{n}", "group": n % 20} for n in range(2000)]
    rng.shuffle(rows)
    backend = load(f"hf:{tiny()}", memory_gib=0.002)  # Too little for all 20.
    results = await run(tmp_path / "run", read(rows, settings={"max_tokens": 1}), backend)
    assert [row["prompt"] for row in results] == [row["prompt"] for row in rows]
    computing = [row["group"] for row in results if row["prompt_tokens"] - row["cached_tokens"] > 40]
    assert sorted(computing) == list(range(20))


def test_under_a_template_every_column_is_data(read):
    table = read(
        "text,System,Stop,Samples,Temperature\nHello,Linux,Main St,3,21", template=Template.read("Sum up: {text}")
    )
    assert requests(table) == [Request("Sum up: Hello", sample=0)]
    assert table.carried.schema.names == ["input_text", "System", "Stop", "Samples", "Temperature"]


def test_a_batch_line_has_openais_defaults_unless_the_command_gives_others(read):
    lines = [{"custom_id": "a", "body": {"messages": HELLO}}]
    assert requests(read(lines)) == [Request("Hello", temperature=1, sample=0)]
    assert requests(read(lines))[0].max_tokens is None
    assert requests(read(lines, settings={"temperature": 0})) == [Request("Hello", temperature=0, sample=0)]


@pytest.mark.parametrize(("temperature", "draws"), [(1, 10), (0, 2)])
def test_equal_rows_are_separate_draws_if_they_are_sampled(read, temperature, draws):
    def keys(rows, samples):
        table = read([{"prompt": "Hello"}] * rows, settings={"temperature": temperature, "samples": samples})
        return {request_key({}, request) for request in requests(table)}

    assert len(keys(5, 2)) == draws
    assert keys(1, 1) <= keys(5, 1) <= keys(5, 2) <= keys(6, 3)
