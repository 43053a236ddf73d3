"""A page as its files: one self-contained index.html, and each table and figure on its own."""

import hashlib
from base64 import b64encode
from importlib.resources import files

from .blocks import Figure, Page, Table, Value
from .figures import render
from .tables import column_groups, to_csv, to_latex

INDEX = "index.html"


def page_files(page: Page) -> dict[str, bytes]:
    """By relative path, with the page itself last."""
    written: dict[str, bytes] = {}
    for block in page.blocks():
        if isinstance(block, Table):
            written[f"tables/{block.name}.csv"] = to_csv(block).encode()
            written[f"tables/{block.name}.tex"] = to_latex(block).encode()
        elif isinstance(block, Figure):
            written[f"figures/{block.name}.svg"], written[f"figures/{block.name}.png"] = render(block)
    return {**written, INDEX: _html(page, written).encode(errors="backslashreplace")}


def _html(page: Page, written: dict[str, bytes]) -> str:
    from jinja2 import Environment, StrictUndefined

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    script = _asset("browser.js")
    return environment.from_string(_asset("page.html")).render(
        page=page,
        sections=[section for section in page.sections if section.blocks],
        style=_asset("page.css"),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        kind=lambda block: type(block).__name__,
        svg_base64=lambda figure: b64encode(written[f"figures/{figure.name}.svg"]).decode(),
        column_groups=column_groups,
        tint=_tint,
    )


def _tint(value: Value) -> str:
    return f"rgb({'47 124 214' if value.shade > 0 else '224 88 62'}/{min(1, abs(value.shade)) * 0.55:.2f})"


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
