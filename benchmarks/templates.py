"""A study's wording, as a file of sections: a line such as `[question]`, and the text under it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..engine import UsageError
from ..engine.errors import distinct, unknown
from ..engine.tables.files import read_lines
from ..engine.wording import listed

DEFAULT = "default"
_HEADING = re.compile(r"\s*\[\s*([A-Za-z][\w -]*?)\s*\]\s*")
_PLACE = re.compile(r"\{\s*(\w+)\s*\}")


class Template(NamedTuple):
    name: str
    sections: Mapping[str, str]


@dataclass(frozen=True)
class Templates:
    """One study's. Its default template has every section, and fills in those that another leaves out."""

    folder: Path
    built_in: Sequence[str]
    places: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By section, the names in braces that its text must have."""

    def load(self, name: str = DEFAULT) -> Template:
        """A built-in one, or a file."""
        default = _built_in(self.folder / f"{DEFAULT}.txt")
        if name in self.built_in:
            return Template(name, default | _built_in(self.folder / f"{name}.txt"))
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises for an unknown user)
        if not path.exists() and not path.suffix and len(path.parts) == 1:
            raise unknown("template", name, self.built_in)
        sections = _read_sections(path, list(default))
        for section, needed in self.places.items():
            if section in sections and {n.lower() for n in _PLACE.findall(sections[section])} != set(needed):
                places = " and ".join(f"{{{place}}}" for place in needed)
                raise UsageError(f"{path}: the text under [{section}] must have {places}, and no other name in braces.")
        return Template(path.stem, default | sections)

    def load_all(self, names: Sequence[str]) -> list[Template]:
        templates = list(map(self.load, distinct("template", names)))
        if len({template.name for template in templates}) < len(templates):
            raise UsageError("Two templates have one name, which the results could not tell apart; rename a file.")
        return templates

    def described(self, names: Sequence[str]) -> str:
        """Say for a methods paragraph whose words these templates are. None of the built-in ones is a paper's."""
        ours = [f"“{name}”" for name in names if name in self.built_in]
        files = [f"“{name}”" for name in names if name not in self.built_in]
        sentences = []
        if ours:
            sentences.append(f"The wording was fanshot's own ({listed(ours)}), and not the paper's.")
        if files:
            sentences.append(
                f"Our own template files ({listed(files)}) gave a wording, with fanshot's for any section they lack."
            )
        return " ".join(sentences)

    def changes(self, template: Template) -> dict[str, str]:
        """Its sections that differ from the default's."""
        default = self.load().sections
        return {name: text for name, text in template.sections.items() if text != default[name]}


def filled(text: str, **values: str) -> str:
    """Braces in the values stay text."""
    return _PLACE.sub(lambda place: values[place[1].lower()], text)


@cache
def _built_in(path: Path) -> dict[str, str]:
    return _read_sections(path, None)


def _read_sections(path: Path, names: Sequence[str] | None) -> dict[str, str]:
    sections: dict[str, list[str]] = {}
    expected = ", ".join(f"[{name}]" for name in names or ())
    for number, line in read_lines(path):
        if heading := _HEADING.fullmatch(line):
            name = re.sub(r"[ _-]+", "-", heading[1].lower())
            if (names and name not in names) or name in sections:
                raise UsageError(
                    f"{path}, line {number}: expected each of {expected} at most once, not [{heading[1]}]."
                )
            sections[name] = []
        elif sections:
            sections[next(reversed(sections))].append(line.rstrip())
        elif line.strip():
            raise UsageError(f"{path}, line {number}: a template's text goes under the lines {expected}.")
    texts = {name: "\n".join(lines).strip() for name, lines in sections.items()}
    if not (texts and all(texts.values())):
        raise UsageError(f"{path} is empty or has an empty section; write text under any of {expected}.")
    return texts
