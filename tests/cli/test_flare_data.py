"""Downloading and auditing data, and the presets that use it."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import pytest
from commands import fanshot, fanshot_json, refusal
from hosted import SMOL
from scripted import rows_in

from fanshot.backends import load
from fanshot.benchmarks.flare import LANGUAGES
from fanshot.benchmarks.flare.data import generate
from fanshot.benchmarks.flare.options import Axes
from fanshot.benchmarks.flare.task import PAPER_MODEL_OPTIONS
from fanshot.engine import UsageError
from fanshot.engine.loading.opening import BackendPool, ModelGroup, open_models
from fanshot.engine.store.folder import RunFolder


@pytest.fixture
def release(tmp_path):
    for name, language in LANGUAGES.items():
        examples = list(islice(generate(language, "train", 0), 80))
        for folder in (tmp_path / "release" / name, tmp_path / "release" / name / "datasets/test"):
            folder.mkdir(parents=True)
            (folder / "main.tok").write_text("".join(" ".join(e.symbols) + "\n" for e in examples))
            (folder / "labels.txt").write_text("".join(f"{e.label}\n" for e in examples))
            (folder / "num-edits.txt").write_text("".join("\n" for e in examples if not e.label))
    return tmp_path / "release"


@pytest.fixture
def mirror(release):
    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            server.paths.append(self.path)

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=release))
    server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_broken_download_carries_on_and_then_serves_the_pilot(release, mirror, tmp_path):
    options = {"env": {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}}
    pilot = [
        "flare",
        "--preset",
        "pilot",
        "--model",
        "scripted:toy",
        "--shots",
        4,
        "--tests",
        2,
        "--out",
        tmp_path / "run",
    ]
    labels = release / "majority/datasets/test/labels.txt"
    sound = labels.read_text()
    labels.write_text("<html>Sign in</html>")
    assert "does not hold FLaRe's data" in fanshot("download", "--mirror", mirror.url, code=2, **options).stderr
    assert "run `fanshot download`" in refusal(*pilot, **options)

    labels.write_text(sound)
    folder = tmp_path / fanshot("download", "--mirror", mirror.url, **options).stdout.strip()
    assert (mirror.paths.count("/first/main.tok"), mirror.paths.count("/majority/main.tok")) == (1, 2)
    files = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert files == {path.relative_to(release): path.read_bytes() for path in release.rglob("*") if path.is_file()}

    assert "averaged over templates" in fanshot(*pilot, **options).stdout
    rows = rows_in(tmp_path / "run")
    assert [len({row[axis] for row in rows}) for axis in ("language", "encoding", "template", "prompt")] == [2, 6, 6, 1]
    assert json.loads((tmp_path / "run/run.json").read_text())["config"]["data"] == str(folder)


def test_an_audit_finds_a_flipped_label(release):
    assert fanshot_json("audit", release)["wrong"] == 0
    labels = release / "parity/datasets/test/labels.txt"
    lines = labels.read_text().split()
    one, zero = lines.index("1"), lines.index("0")
    lines[one], lines[zero] = "0", "1"
    labels.write_text("\n".join(lines))
    found = fanshot("audit", release, code=1).stdout
    assert f"parity, test: 1 wrongly labelled 0 (lines {one + 1})" in found
    assert f"parity, test: 1 wrongly labelled 1 (lines {zero + 1})" in found


def test_the_preset_sets_the_dtype_of_local_models_only(tmp_path):
    names = {name: name for name in (f"hf:{SMOL}", "scratch:transformer", "openai:a")}
    model_specs = [
        model_spec
        for model_spec, _ in open_models(ModelGroup(names), PAPER_MODEL_OPTIONS, RunFolder(tmp_path), BackendPool())
    ]
    limits = [
        (model_spec.arguments.get("dtype"), model_spec.arguments.get("max_model_len")) for model_spec in model_specs
    ]
    assert limits == [("float16", None), (None, None), (None, None)]
    [(_, backend)] = open_models(
        ModelGroup(backends=[load(f"hf:{SMOL}")]), PAPER_MODEL_OPTIONS, RunFolder(tmp_path), BackendPool()
    )
    assert backend.pins["dtype"] == "float16"


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        ({"shots": ["10,x"]}, "--shots takes whole"),
        ({"shots": ["0"]}, "from 1 up"),
        ({"vary": ["order"]}, "give --seeds"),
    ],
)
def test_bad_axes_are_refused(axes, cause):
    with pytest.raises(UsageError, match=cause):
        Axes(**axes).arguments(None)
