import csv
import io
from xml.etree import ElementTree

import pytest

from fanshot.engine import UsageError
from fanshot.engine.report.blocks import BLANK, Figure, Table, Value, columns, percent
from fanshot.engine.report.figures import label, render
from fanshot.engine.report.page import ReportFolder
from fanshot.engine.report.tables import to_csv, to_latex


def table_of(*rows):
    return Table("t", "Title", "50% sure", columns("Name", "=Score"), rows)


def test_csv_keeps_numbers_and_disarms_formulas():
    table = table_of(["=1+1", Value("-0.12", -0.125, (-0.2, 0.1), "9 of 10")], [" @a,\n", BLANK])
    assert list(csv.reader(io.StringIO(to_csv(table)))) == [
        ["Name", "'=Score", "'=Score low", "'=Score high", "'=Score note"],
        ["'=1+1", "-0.125", "-0.2", "0.1", "9 of 10"],
        ["' @a,\\n", "", "", "", ""],
    ]


def test_latex_keeps_text_as_text():
    latex = to_latex(table_of(["[\\input{x}] & $a_b^^5c$ #~%", Value("0.50", 0.5, (0.4, 0.6), strong=True)]))
    assert (
        r"{[}\textbackslash{}input\{x\}{]} \& \$a\_b\textasciicircum{}\textasciicircum{}5c\$ \#\textasciitilde{}\% "
        r"& \textbf{0.50} {\scriptsize {[}0.40, 0.60{]}} \\"
    ) in latex.splitlines()
    assert r"50\% sure" in latex


def test_a_figure_reads_no_text_as_mathematics_or_markup():
    images = render(Figure("f", "", "", (3, 1), lambda canvas: canvas.text(0, 0, label("$\\frac{$ <b> --> \0"))))
    assert "$\\frac{$ <b> --> \\x00" in ElementTree.fromstring(images.svg).itertext()
    assert images.png.startswith(b"\x89PNG")


def test_a_rate_is_never_rounded_to_none_or_all():
    assert [percent(part, 1000).text for part in (0, 1, 999, 1000)] == ["0%", "<1%", ">99%", "100%"]


def test_only_the_reports_own_stale_files_are_removed(tmp_path):
    folder = ReportFolder(tmp_path)
    folder.write({"tables/old.csv": b"", "index.html": b"one"}, "first")
    (tmp_path / "tables/mine.csv").touch()
    folder.write({"tables/new.csv": b"", "index.html": b"two"}, "second")
    assert sorted(path.name for path in (tmp_path / "tables").iterdir()) == ["mine.csv", "new.csv"]
    assert [folder.is_current(sources) for sources in ("first", "second")] == [False, True]
    (tmp_path / "tables/new.csv").unlink()
    assert not folder.is_current("second")


def test_someone_elses_page_is_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(UsageError, match="not a fanshot report"):
        ReportFolder(tmp_path).write({"index.html": b""}, "")
    assert (tmp_path / "index.html").read_text() == "mine"
