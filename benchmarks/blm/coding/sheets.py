"""The coding sheet that people fill in, and the codes that a run folder keeps from it."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ....engine import UsageError
from ....engine.store.disk import replacing
from ....engine.tables import open_table
from ....engine.tables.cells import is_formula, text_of
from ....engine.tables.files import write_new
from ....engine.tables.records import MissingColumnError
from .judge import Explanation
from .scheme import MEANINGS, Coding, solution

_FOLDER, _GUIDE, _NOT_ASKED = "codes", "guide", "n/a"
_CELL_CHARACTERS = 30_000  # Excel holds 32,767.
_VALUES = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "1,00", "x", "y", "yes", "true", "vero"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "0,00", "n", "no", "false", "falso"), False),
}
_STORED = TypeAdapter(dict[str, dict[str, bool]])


def write_blank_sheet(explanations: Sequence[Explanation], path: Path) -> None:
    """It names no model and shows no judge's code, and its order is that of hashes."""
    codes = [code for code in MEANINGS if any(code in explanation.codes for explanation in explanations)]
    sink = io.StringIO()
    writer = csv.writer(sink)
    writer.writerow(["id", "puzzle", "explanation", *codes])
    writer.writerow([_GUIDE, "", "Enter 1 if the explanation does this, else 0:", *(MEANINGS[code] for code in codes)])
    for name, explanation in sorted(_by_id(explanations).items()):
        cells = ("" if code in explanation.codes else _NOT_ASKED for code in codes)
        writer.writerow([name, _inert(solution(explanation.puzzle)), _inert(explanation.text), *cells])
    write_new(path, sink.getvalue().encode("utf-8-sig"))  # Without the mark, Excel garbles accents.


def read_sheet(path: Path, explanations: Sequence[Explanation], encoding: str | None = None) -> dict[str, Coding]:
    """By the explanation's key. A blank cell is not coded."""
    known, codings = _by_id(explanations), dict[str, Coding]()
    for place, cells in _rows(path, encoding):
        name = cells["id"].lower()
        filled = {code: cells[code] for code in MEANINGS if cells.get(code, "").lower() not in ("", _NOT_ASKED)}
        if name == _GUIDE or not filled:
            continue
        if not (explanation := known.get(name)):
            raise UsageError(f"{place}: this run has no explanation {name[:40]!r}; check the folder, or mend the id.")
        for code, value in filled.items():
            if code not in explanation.codes:
                raise UsageError(f"{place}: {code} does not apply to this puzzle; put {_NOT_ASKED} back.")
            if value.lower() not in _VALUES:
                raise UsageError(f"{place}: {code} is {value[:40]!r}; enter 1 or 0, or leave it blank.")
        coding = {code: _VALUES[value.lower()] for code, value in filled.items()}
        if codings.setdefault(explanation.key, coding) != coding:
            raise UsageError(f"{place}: an earlier row gives {name} other codes; keep one of the two.")
    if not codings:
        raise UsageError(f"No code is filled in in {path}; enter 1 or 0 under the codes.")
    return codings


def store_codes(folder: Path, coder: str, codings: Mapping[str, Coding]) -> bool:
    """Return whether they replace earlier codes of that coder."""
    path = folder / _FOLDER / f"{coder}.json"
    existed = path.exists()
    with replacing(path) as file:
        file.write(json.dumps(codings, indent=1).encode())
    return existed


def coder_of(sheet: Path) -> str:
    return re.sub(r"[^\w.-]+", "-", sheet.stem)[:50].strip(".-") or "coder"


def stored_codes(folder: Path) -> dict[str, Mapping[str, Coding]]:
    """By coder, then by the explanation's key."""
    found: dict[str, Mapping[str, Coding]] = {}
    for path in sorted((folder / _FOLDER).glob("[!.]*.json")):
        try:
            found[path.stem] = _STORED.validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise UsageError(f"{path} is damaged; import its sheet again, or delete it.") from None
    return found


def _by_id(explanations: Sequence[Explanation]) -> dict[str, Explanation]:
    """A spreadsheet would take a bare run of hex digits, such as 12e4, for a number."""
    return {f"x{explanation.key[:12]}": explanation for explanation in explanations}


def _inert(text: str) -> str:
    """Text that fits a cell, and that a spreadsheet will not run as a formula."""
    text = re.sub(r"[\x00-\x08\x0b-\x1f]", "", text).strip()
    if len(text) > _CELL_CHARACTERS:
        text = f"{text[: _CELL_CHARACTERS // 2]}\n[… cut to fit a cell …]\n{text[-_CELL_CHARACTERS // 2 :]}"
    return ("'" if is_formula(text) else "") + text


def _rows(path: Path, encoding: str | None) -> Iterator[tuple[str, dict[str, str]]]:
    """Each with its place."""
    try:
        layouts = [["id", code] for code in MEANINGS]
        # A coder may have left a filter on, and the rows that it hides are coded too.
        table = open_table(path, *layouts, encoding=encoding, ragged=True, include_hidden=True)
        for record in table.records():
            yield table.place(record.number), {name: text_of(cell).strip() for name, cell in record.cells.items()}
    except MissingColumnError as error:
        raise UsageError(f"{error}; fill in a sheet from --export.") from None
