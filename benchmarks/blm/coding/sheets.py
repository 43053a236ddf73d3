"""Lets people code the explanations: writes a blank sheet, reads a filled one, and keeps its codes in the folder."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ....engine import UsageError
from ....engine.store.disk import replacing
from ....engine.store.folder import RunFolder
from ....engine.tables import open_table
from ....engine.tables.cells import is_formula, text_of
from ....engine.tables.files import write_new
from ....engine.tables.records import MissingColumnError
from .explanations import Explanation
from .scheme import MEANINGS, Coding, solution

_GUIDE_ID = "guide"
"""The id of the row that defines the codes."""
_NOT_APPLICABLE = "n/a"
_MAX_CELL_CHARACTERS = 30_000  # Excel holds 32,767.
_TRUE_SPELLINGS = ("1", "1.0", "1,0", "1.00", "1,00", "x", "y", "yes", "true", "vero")
_FALSE_SPELLINGS = ("0", "0.0", "0,0", "0.00", "0,00", "n", "no", "false", "falso")
_STORED_CODINGS = TypeAdapter(dict[str, dict[str, bool]])


def write_blank_sheet(explanations: Sequence[Explanation], path: Path) -> None:
    """Write a CSV file with a row for each explanation and a column for each code.

    The coding is blind: the sheet names no model, shows none of the judge's codes, and is sorted by a hash.
    """
    applicable_codes: set[str] = set()
    for explanation in explanations:
        applicable_codes.update(explanation.codes)
    codes = [code for code in MEANINGS if code in applicable_codes]
    definitions = [MEANINGS[code] for code in codes]

    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(["id", "puzzle", "explanation", *codes])
    writer.writerow([_GUIDE_ID, "", "Enter 1 if the explanation does this, else 0:", *definitions])
    for row_id, explanation in sorted(_by_row_id(explanations).items()):
        cells = dict.fromkeys(codes, _NOT_APPLICABLE)
        cells.update(dict.fromkeys(explanation.codes, ""))
        writer.writerow([row_id, _cell(solution(explanation.puzzle)), _cell(explanation.text), *cells.values()])

    # Without a byte-order mark, Excel garbles accents.
    write_new(path, output.getvalue().encode("utf-8-sig"))


def _by_row_id(explanations: Sequence[Explanation]) -> dict[str, Explanation]:
    # The `x` keeps a spreadsheet from taking hex digits, such as 12e4, for a number.
    return {f"x{explanation.key[:12]}": explanation for explanation in explanations}


def _cell(text: str) -> str:
    """Return text that fits a spreadsheet's cell, has no control characters, and will not be run as a formula."""
    text = re.sub(r"[\x00-\x08\x0b-\x1f]", "", text).strip()
    if len(text) > _MAX_CELL_CHARACTERS:
        half = _MAX_CELL_CHARACTERS // 2
        text = f"{text[:half]}\n[… cut to fit a cell …]\n{text[-half:]}"
    if is_formula(text):
        return f"'{text}"
    return text


def read_sheet(path: Path, explanations: Sequence[Explanation], encoding: str | None = None) -> dict[str, Coding]:
    """Return the codings in a filled sheet, by the key of each explanation. A blank cell counts as not coded.

    Raises:
        UsageError: The sheet has no codes, or a row is faulty. The message names the row.
    """
    explanation_by_id = _by_row_id(explanations)
    codings: dict[str, Coding] = {}
    for place, cells in _read_rows(path, encoding):
        row_id = cells["id"].lower()
        filled = {code: cells[code] for code in MEANINGS if cells.get(code, "").lower() not in ("", _NOT_APPLICABLE)}
        if row_id == _GUIDE_ID or not filled:
            continue

        explanation = explanation_by_id.get(row_id)
        if explanation is None:
            raise UsageError(f"{place}: this run has no explanation {row_id[:40]!r}; check the folder, or mend the id.")
        coding = _parse_coding(filled, explanation, place)
        if explanation.key in codings and codings[explanation.key] != coding:
            raise UsageError(f"{place}: an earlier row gives {row_id} other codes; keep one of the two.")
        codings[explanation.key] = coding

    if not codings:
        raise UsageError(f"No code is filled in in {path}; enter 1 or 0 under the codes.")
    return codings


def _read_rows(path: Path, encoding: str | None) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row's place in the file, for error messages, and its cells."""
    # The sheet needs its ids and at least one code.
    layouts = [["id", code] for code in MEANINGS]
    try:
        # A coder may have left a filter on, and the rows that it hides are coded too.
        table = open_table(path, *layouts, encoding=encoding, ragged=True, include_hidden=True)
        for record in table.records():
            cells = {name: text_of(cell).strip() for name, cell in record.cells.items()}
            yield table.place(record.number), cells
    except MissingColumnError as error:
        raise UsageError(f"{error}; fill in a sheet from --export.") from None


def _parse_coding(filled: Mapping[str, str], explanation: Explanation, place: str) -> Coding:
    coding = {}
    for code, value in filled.items():
        if code not in explanation.codes:
            raise UsageError(f"{place}: {code} does not apply to this puzzle; put {_NOT_APPLICABLE} back.")
        if value.lower() in _TRUE_SPELLINGS:
            coding[code] = True
        elif value.lower() in _FALSE_SPELLINGS:
            coding[code] = False
        else:
            raise UsageError(f"{place}: {code} is {value[:40]!r}; enter 1 or 0, or leave it blank.")
    return coding


def coder_of(sheet: Path) -> str:
    """Return the coder's name, which is the sheet's file name made safe for a file of our own."""
    safe_name = re.sub(r"[^\w.-]+", "-", sheet.stem)
    return safe_name[:50].strip(".-") or "coder"


def store_codes(folder: Path, coder: str, codings: Mapping[str, Coding]) -> bool:
    """Store one coder's codings in a run folder, and return whether they replace earlier ones."""
    path = RunFolder(folder).annotations / f"{coder}.json"
    existed = path.exists()
    with replacing(path) as file:
        file.write(json.dumps(codings, indent=1).encode())
    return existed


def stored_codes(folder: Path) -> dict[str, Mapping[str, Coding]]:
    """Return the codings that a run folder holds, by coder and then by the key of each explanation."""
    codings_by_coder: dict[str, Mapping[str, Coding]] = {}
    for path in sorted(RunFolder(folder).annotations.glob("[!.]*.json")):
        try:
            codings_by_coder[path.stem] = _STORED_CODINGS.validate_json(path.read_bytes())
        except (OSError, ValidationError):
            raise UsageError(f"{path} is damaged; import its sheet again, or delete it.") from None
    return codings_by_coder
