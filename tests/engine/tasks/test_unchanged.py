import os
import shutil
from pathlib import Path

import pytest
from commands import fanshot

from fanshot.engine import UsageError
from fanshot.engine.loading.opening import ModelGroup
from fanshot.engine.sampling import SETTINGS
from fanshot.engine.tables.records import InputTable
from fanshot.engine.tasks.commands import make_specs
from fanshot.engine.tasks.task import Command, find_task

FILES = {
    "in.csv": "text,label,size\ngood,yes,1\nbad,no,2\n",
    "examples.csv": "text,label\nfine,yes\npoor,no\n",
    "prefix.txt": "Shared. ",
    "template.txt": "Say {text}",
}
OPTIONS = {
    "run": {"file": Path("in.csv"), "template": "template.txt", "prefix_file": Path("prefix.txt")},
    "classify": {"examples": Path("examples.csv"), "inputs": Path("in.csv"), "template": "template.txt"},
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A folder with those files, and a run of each command under that command's name."""
    folder = tmp_path_factory.mktemp("finished")
    (work := folder / "work").mkdir()
    for name, text in FILES.items():
        (work / name).write_text(text)
    shared = ["--template", "template.txt", "--model", "scripted:toy"]
    fanshot("run", "in.csv", "--prefix-file", "prefix.txt", *shared, "--out", "run", cwd=work)
    fanshot("classify", "--examples", "examples.csv", "--inputs", "in.csv", *shared, "--out", "classify", cwd=work)
    return work.rename(folder / "pristine")


@pytest.fixture(autouse=True)
def _inside_a_copy(finished, monkeypatch):
    shutil.rmtree(work := finished.with_name("work"), ignore_errors=True)
    monkeypatch.chdir(shutil.copytree(finished, work))


@pytest.fixture
def passes(monkeypatch):
    """The name of a table for each pass over it."""
    names, records = [], InputTable.all_records
    monkeypatch.setattr(InputTable, "all_records", lambda table: names.append(table.name) or records(table))
    return names


def asked_by(command, model=("scripted:toy",), out=None, **changes):
    settings = {name: changes.pop(name) for name in SETTINGS if name in changes}
    models = ModelGroup({name: name for name in model})
    [spec] = make_specs(
        [Command(find_task(command), OPTIONS[command] | changes, settings, [models], out or Path(command))]
    )
    return spec.config, [([batch.to_pylist() for batch in job.items.batches()], job.draws) for job in spec.jobs]


@pytest.mark.parametrize("command", OPTIONS)
def test_a_repeated_command_asks_the_same_without_reading_its_tables(command, passes):
    repeated = asked_by(command)
    assert not passes
    assert repeated == asked_by(command, out=Path("new"))
    assert "in.csv" in passes


@pytest.mark.parametrize(
    ("command", "file", "old", "new"),
    [
        ("run", "in.csv", "good", "gold"),
        ("run", "in.csv", "1", "3"),
        ("run", "prefix.txt", "Shared", "Common"),
        ("run", "template.txt", "Say", "Cry"),
        ("classify", "in.csv", "good", "gold"),
        ("classify", "examples.csv", "fine", "nice"),
        ("classify", "template.txt", "Say", "Cry"),
    ],
)
def test_an_edit_is_seen_though_size_and_time_stay(command, file, old, new):
    [(before, _)], stat = asked_by(command)[1], Path(file).stat()
    Path(file).write_text(FILES[file].replace(old, new))
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = asked_by(command)
    assert after == asked_by(command, out=Path("new"))
    assert after[1][0][0] != before


@pytest.mark.parametrize(
    ("command", "change"),
    [
        ("run", {"system": "Be brief."}),
        ("run", {"samples": 2}),
        ("run", {"max_tokens": 3}),
        ("run", {"model": ["scripted:toy", "scripted:other"]}),
        ("classify", {"seed": 1}),
        ("classify", {"instruction": "Sort."}),
        ("classify", {"method": "generation"}),
        ("classify", {"model": ["scripted:toy", "sleeper:0"]}),
    ],
)
def test_other_options_and_new_models_have_the_tables_read(command, change, passes):
    changed = asked_by(command, **change)
    assert passes
    assert changed == asked_by(command, **change, out=Path("new"))


def test_damaged_items_are_made_again():
    before = asked_by("run")
    next(Path("run/items").iterdir()).write_bytes(b"damaged")
    assert asked_by("run") == before


def test_a_table_that_changes_while_it_is_read_is_refused(monkeypatch):
    records = InputTable.all_records

    def edited(table):
        yield from records(table)
        Path("in.csv").write_text(FILES["in.csv"].replace("good", "gold"))

    monkeypatch.setattr(InputTable, "all_records", edited)
    with pytest.raises(UsageError, match=r"in\.csv changed while it was read"):
        asked_by("run", out=Path("new"))
