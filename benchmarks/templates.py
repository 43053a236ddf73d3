"""The wording of a study's prompts, read from template files.

A template file is a series of sections. Each is a heading line such as `[question]`, and the text under it.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..engine.errors import UsageError, distinct, unknown
from ..engine.tables.files import read_lines
from ..engine.wording import listed

DEFAULT = "default"
_HEADING = re.compile(r"\s*\[\s*([A-Za-z][\w -]*?)\s*\]\s*")
_PLACEHOLDER = re.compile(r"\{\s*(\w+)\s*\}")


@dataclass(frozen=True)
class Template:
    """One wording of a study's prompts, with the text of every section."""

    name: str
    sections: Mapping[str, str]


@dataclass(frozen=True)
class Templates:
    """The templates of one study.

    The default template has every section, and supplies those that another template leaves out.
    """

    folder: Path
    built_in: Sequence[str]
    """The names of the templates in `folder`."""
    placeholders: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each section that has any, the names in braces that its text must hold."""

    def load(self, name: str = DEFAULT) -> Template:
        """Return the built-in template of this name, or else the template in the file at this path.

        Raises:
            UsageError: There is no such template, or the file is malformed.
        """
        default_sections = _read_built_in(self.folder / f"{DEFAULT}.txt")
        if name in self.built_in:
            return Template(name, default_sections | _read_built_in(self.folder / f"{name}.txt"))

        path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises for an unknown user)
        is_bare_name = not path.suffix and len(path.parts) == 1
        if is_bare_name and not path.exists():
            raise unknown("template", name, self.built_in)

        sections = _read_sections(path, allowed=list(default_sections))
        self._check_placeholders(path, sections)
        return Template(path.stem, default_sections | sections)

    def load_all(self, names: Sequence[str]) -> list[Template]:
        """Load several templates, and check that the results can tell them apart by name."""
        templates = [self.load(name) for name in distinct("template", names)]
        if len({template.name for template in templates}) < len(templates):
            raise UsageError("Two templates have one name, which the results could not tell apart; rename a file.")
        return templates

    def described(self, names: Sequence[str]) -> str:
        """Say for a methods paragraph who wrote these templates. No built-in template is taken from a paper."""
        built_in = [f"“{name}”" for name in names if name in self.built_in]
        files = [f"“{name}”" for name in names if name not in self.built_in]

        sentences = []
        if built_in:
            sentences.append(f"The wording was fanshot's own ({listed(built_in)}), and not the paper's.")
        if files:
            sentences.append(
                f"Our own template files ({listed(files)}) gave a wording, with fanshot's for any section they lack."
            )
        return " ".join(sentences)

    def changes(self, template: Template) -> dict[str, str]:
        """Return the sections of a template that differ from the default's."""
        default_sections = self.load().sections
        return {name: text for name, text in template.sections.items() if text != default_sections[name]}

    def _check_placeholders(self, path: Path, sections: Mapping[str, str]) -> None:
        for section, required in self.placeholders.items():
            if section not in sections:
                continue
            found = {name.lower() for name in _PLACEHOLDER.findall(sections[section])}
            if found != set(required):
                names = " and ".join(f"{{{name}}}" for name in required)
                raise UsageError(f"{path}: the text under [{section}] must have {names}, and no other name in braces.")


def fill_placeholders(text: str, **values: str) -> str:
    """Replace each name in braces by its value. Braces inside a value stay as they are."""
    return _PLACEHOLDER.sub(lambda match: values[match[1].lower()], text)


@cache
def _read_built_in(path: Path) -> dict[str, str]:
    return _read_sections(path, allowed=[])


def _read_sections(path: Path, allowed: Sequence[str]) -> dict[str, str]:
    """Return the text of each section in a file. If `allowed` is empty, a section may have any name."""
    expected = ", ".join(f"[{name}]" for name in allowed)
    section_lines: dict[str, list[str]] = {}
    section = None

    for number, line in read_lines(path):
        heading = _HEADING.fullmatch(line)
        if heading:
            section = re.sub(r"[ _-]+", "-", heading[1].lower())
            is_unknown = allowed and section not in allowed
            if is_unknown or section in section_lines:
                raise UsageError(
                    f"{path}, line {number}: expected each of {expected} at most once, not [{heading[1]}]."
                )
            section_lines[section] = []
        elif section is not None:
            section_lines[section].append(line.rstrip())
        elif line.strip():
            raise UsageError(f"{path}, line {number}: a template's text goes under the lines {expected}.")

    texts = {name: "\n".join(lines).strip() for name, lines in section_lines.items()}
    if not texts or "" in texts.values():
        raise UsageError(f"{path} is empty or has an empty section; write text under any of {expected}.")
    return texts
