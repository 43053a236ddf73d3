"""What is typed is taken as it was meant, or refused before anything is asked."""

from pathlib import Path

import openpyxl
import pytest
from commands import invoke
from echo import Echo
from scripted import Scripted

from fanshot.engine import Engine, UsageError, classify, open_run, run_prompts

RUN = ("run", "rows.csv", "--model", "scripted:toy")
CLASSIFY = ("classify", "--examples", "rows.csv", "--inputs", "rows.csv", "--model", "scripted:toy")


@pytest.fixture(autouse=True)
def asked(tmp_path, monkeypatch):
    """The requests that reach the model, in a folder with a table and a system message."""
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("prompt,text,label\nHi,red,warm\nHo,blue,cold\nHa,pink,warm\nHu,grey,cold\nHe,tan,\n")
    Path("sys.txt").write_text("Be brief.\\n\n")
    requests = []
    complete = Scripted.complete

    async def noting(backend, call):
        requests.append(call.request)
        return await complete(backend, call)

    monkeypatch.setattr(Scripted, "complete", noting)
    return requests


def sweep(*lines, top=""):
    Path("sweep.toml").write_text("\n".join([top, 'models = ["scripted:toy"]', "[[studies]]", *lines]))
    return invoke("sweep", "sweep.toml")


def test_a_system_message_is_read_from_the_file_that_it_names(asked):
    invoke(*RUN, "--system", "sys.txt", "--out", "command")
    sweep('command = "run"', 'file = "rows.csv"', 'system = "sys.txt"')
    run_prompts(Scripted(), ["Hi"], system="sys.txt", out="text")
    run_prompts(Scripted(), ["Hi"], system=Path("sys.txt"), out="path")
    assert {request.messages[0].text for request in asked} == {"Be brief.\\n"}


def test_an_instruction_is_read_from_the_file_that_it_names(asked):
    invoke(*CLASSIFY, "--instruction", "sys.txt")
    assert "Be brief." in "".join(turn.text for turn in asked[0].messages)


@pytest.mark.parametrize("name", ["prompt.txt", "my prompt.md", "./sys", "@sys.txt", "s3://bucket/system"])
def test_a_name_of_no_file_is_not_sent_as_text(asked, name):
    calls = [
        lambda: invoke(*RUN, "--system", name),
        lambda: invoke(*CLASSIFY, "--instruction", name),
        lambda: sweep('command = "run"', 'file = "rows.csv"', f'system = "{name}"'),
        lambda: run_prompts(Scripted(), ["Hi"], system=name, out="run"),
    ]
    for call in calls:
        with pytest.raises(UsageError, match=r"there is no file|is an address"):
            call()
    with pytest.raises(UsageError, match="a file that exists"):
        run_prompts(Scripted(), ["Hi"], system=Path("missing"), out="run")
    assert not asked


@pytest.mark.parametrize("text", ["/no_think", "yes/no", "You write the file named README.md", "Brief"])
def test_text_that_is_no_name_is_sent(asked, text):
    invoke(*RUN, "--system", text)
    assert asked[0].messages[0].text == text


@pytest.mark.parametrize(
    "arguments",
    [
        (*RUN, "--system", "A {text}", "--system=B {text}"),
        (*RUN, "--budget", "1", "--budget", "100"),
        (*RUN, "-o", "a.csv", "--output", "b.csv"),
        (*RUN, "--off-peak", "--any-hour"),
        (*RUN, "--extra-body", "a.b=1", "--extra-body", '{"a": {"b": 2}}'),
        (*RUN, "--engine-arg", "max-num-seqs=1", "--engine-arg", "max_num_seqs=2"),
        (*RUN, "--header", "X-Team: a", "--header", "x-team: b"),
        (*CLASSIFY, "--examples", "other.csv"),
        ("export", "run", "--format", "csv", "--format", "tsv"),
    ],
)
def test_two_values_for_one_option_are_refused(asked, arguments):
    with pytest.raises(UsageError, match="more than once, with different values"):
        invoke(*arguments)
    assert not asked


def test_a_row_that_a_resume_cannot_mend_is_not_sent_to_resume(capfd):
    Path("rows.csv").write_text("prompt,note\nHi,a\n,b\n")
    assert invoke(*RUN) == 3
    assert "repeat the command" in capfd.readouterr().out.splitlines()[-1]


def test_a_hidden_row_is_asked_on_request(asked):
    book = openpyxl.Workbook()
    for text in ("prompt", "Shown", "Hidden"):
        book.active.append([text])
    book.active.row_dimensions[3].hidden = True
    book.save("rows.xlsx")
    for options, texts in (([], ["Shown"]), (["--include-hidden"], ["Shown", "Hidden"])):
        invoke("run", "rows.xlsx", "--model", "scripted:toy", *options)
        assert [request.messages[0].text for request in asked] == texts


def test_the_same_value_may_be_given_twice():
    assert invoke(*RUN, "--seed", "1", "--seed", "1", "--json", "--json") == 0


def test_an_escape_in_a_stop_is_its_character(asked):
    invoke(*RUN, "--limit", 1, "--stop", r"\n", "--stop", r"\nuser:", "--stop", r"\\t", "--stop", r'["\n\n", "END"]')
    sweep('command = "run"', 'file = "rows.csv"', "limit = 1", top=r"stop = '\n'")
    assert [set(request.stop) for request in asked] == [{"\n", "\nuser:", r"\t", "\n\n", "END"}, {"\n"}]


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        (r"Q:\n{text}\n\nA:\tnow\nanswer:", "Q:\nred\n\nA:\tnow\nanswer:"),
        (r"{text} \neq 2 \times \theta, in \boxed", r"red \neq 2 \times \theta, in \boxed"),
        (r"{text}\n\rVert \rule \title{{a}}", "red\n\\rVert \\rule \\title{a}"),
        ("{text}\nEnd lines with \\n", "red\nEnd lines with \\n"),
        (r"{text}: write '\\n'", r"red: write '\n'"),
    ],
)
def test_an_escape_in_a_template_is_its_character(asked, typed, sent):
    invoke(*RUN, "--limit", 1, "--template", typed)
    assert asked[0].messages[0].text == sent


@pytest.mark.parametrize(
    "typed",
    [
        r"Look in C:\new\table first.",
        r'Join the lines with "\n".',
        r"Look in .\tests first.",
        r"Look in \\server\new first.",
        r"Read data\train.csv first.",
        r"Match \d+\t\w+ in each line.",
        r"Match [^\n]+ in each line.",
        r"Use \draw and \node in the figure.",
    ],
)
def test_a_backslash_that_may_be_meant_either_way_is_refused(typed):
    with pytest.raises(UsageError, match="unclear whether --system"):
        invoke(*RUN, "--system", typed)


@pytest.mark.parametrize("line", [r'system = "Use \boxed"', r'system = "2 \times 3"', r'extract = "\b[A-D]\b"'])
def test_a_backslash_that_toml_has_read_as_an_escape_is_refused(asked, line):
    with pytest.raises(UsageError, match="use single quotes"):
        sweep('command = "run"', 'file = "rows.csv"', line)
    assert not asked


def test_an_address_is_refused_wherever_a_path_goes(asked, tmp_path):
    run_prompts(Echo(), ["Hi"], out="run")
    address = "s3://bucket/out.parquet"
    calls = [
        lambda: invoke(*RUN, "--out", "s3://bucket/run", "-o", address),
        lambda: invoke(*RUN, "-o", address),
        lambda: invoke("run", "hf://datasets/a/b.csv", "--model", "scripted:toy"),
        lambda: invoke("export", "run", "--out", address),
        lambda: invoke("report", "run", "--out", "gs://bucket/report"),
        lambda: invoke("report", "run", address),
        lambda: invoke("blm", "--export", address),
        lambda: sweep('command = "run"', 'file = "rows.csv"', top=f'out = "{address}"'),
        lambda: sweep('command = "run"', f'file = "{address}"'),
        lambda: run_prompts(Scripted(), ["Hi"], out=Path(address)),
        lambda: run_prompts(Scripted(), ["Hi"], out="other", output=address),
        lambda: classify(Scripted(), address, "rows.csv", out="other"),
        lambda: open_run(address),
        lambda: open_run("run").export(address),
        lambda: open_run("run").report(out="file:///report"),
        lambda: Engine(address),
    ]
    for call in calls:
        with pytest.raises(UsageError, match=r"address that begins with \w+:// is not supported"):
            call()
    assert not asked
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rows.csv", "run", "sweep.toml", "sys.txt"]
